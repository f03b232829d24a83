//! `kubectl pg cluster replace`.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::DeleteParams;
use pg_api::PostgresCluster;
use pg_api::cluster::record::Board;
use pg_api::cluster::{ClusterStatus, Member, WRITABLE, names};
use pg_api::condition;
use pg_core::text;

use super::wait::WaitFlag;
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::prompt::Confirmation;

const TIME_TO_RENEW: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kubectl pg cluster replace shop shop-1")]
pub struct Replace {
    /// The cluster's name.
    #[arg(value_parser = object_name)]
    name: String,
    /// The replica's name or number.
    instance: String,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait: WaitFlag,
}

impl Replace {
    pub async fn run(self, session: &Session) -> Result {
        let instance = match self.instance.parse() {
            Ok(ordinal) => names::instance(&self.name, ordinal),
            Err(_) => self.instance.clone(),
        };
        let claim = names::claim(&instance);
        admit(&session.get(&self.name).await?, &instance, session)?;
        let warning = format!(
            "This DELETES the volume {claim}. Then {instance} gets a new one, and clones the primary."
        );
        self.confirmation.ask(session, &warning)?;

        // The primary may have changed while the question was open.
        let cluster = session.get(&self.name).await?;
        admit(&cluster, &instance, session)?;
        require_another_live_primary(&self.name, &instance, session).await?;
        if !session.is_dry_run() {
            let claims = session.api::<PersistentVolumeClaim>()?;
            unless_gone(claims.delete(&claim, &DeleteParams::default()).await)?;
            // A lost node never confirms that its pod has ended.
            let at_once = DeleteParams::default().grace_period(0);
            unless_gone(session.api::<Pod>()?.delete(&instance, &at_once).await)?;
        }

        let mut has_begun = false;
        let is_done = |status: &ClusterStatus| {
            let member = status.members.iter().find(|member| member.name == instance);
            let is_ready = member.is_some_and(|member| member.ready);
            has_begun |= !is_ready;
            has_begun && is_ready
        };
        self.wait
            .wait_and_report(
                session,
                cluster,
                &format!("has a new instance {instance}"),
                is_done,
            )
            .await
    }
}

/// The status is old while the controller is down. So this waits to see another instance renew the Lease.
async fn require_another_live_primary(cluster: &str, instance: &str, session: &Session) -> Result {
    let leases = session.api::<Lease>()?;
    let name = names::primary_lease(cluster);
    let first_version = leases.get(&name).await?.resource_version();
    let deadline = Instant::now() + TIME_TO_RENEW;
    while Instant::now() < deadline {
        tokio::time::sleep(POLL_INTERVAL).await;
        let lease = leases.get(&name).await?;
        let board = Board::of(cluster, |wanted| (wanted == name).then_some(&lease));
        let record = board.and_then(|board| board.record).unwrap_or_default();
        if record
            .serving()
            .is_none_or(|primary| primary.name == instance)
        {
            break;
        }
        if lease.resource_version() != first_version {
            return Ok(());
        }
    }
    Err(Error::new(
        format!("cannot replace {instance}: no other instance renews the primary's Lease"),
        format!(
            "the cluster's status may be out of date: {}",
            session.command("doctor")
        ),
    ))
}

fn unless_gone<T>(result: kube::Result<T>) -> Result {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

/// Only a primary that serves is sure to have every commit that the volume has.
fn admit(cluster: &PostgresCluster, instance: &str, session: &Session) -> Result {
    let name = cluster.name_any();
    let refuse = |cause: String, command: &str| {
        let cause = format!("cannot replace {instance}: {cause}");
        Err(Error::new(
            cause,
            session.command(&format!("cluster {command} {name}")),
        ))
    };
    let status = cluster.status.clone().unwrap_or_default();
    let Some(member) = status.members.iter().find(|member| member.name == instance) else {
        let instances = text::some_of(&cluster.wanted());
        return refuse(
            format!("the cluster has only the instances {instances}"),
            "describe",
        );
    };
    if status.members.len() == 1 {
        return refuse(
            "it is the only instance, so add a replica first".into(),
            "scale --instances 2",
        );
    }
    if status.primary.as_deref() == Some(instance) {
        return refuse(
            "it is the primary, so make another the primary first".into(),
            "promote",
        );
    }
    let is_serving =
        |member: &Member| Some(&member.name) == status.primary.as_ref() && member.ready;
    if !status.members.iter().any(is_serving) {
        return refuse(
            "no primary is serving, so its volume may have the only copy of some commits".into(),
            "describe",
        );
    }
    let is_another_unready = status
        .members
        .iter()
        .any(|other| !other.ready && other.name != instance);
    if member.ready && is_another_unready && condition::is_true(&status.conditions, WRITABLE) {
        return refuse(
            "it works, and another instance does not, so commits may depend on it".into(),
            "describe",
        );
    }
    Ok(())
}
