//! `kubectl pg cluster replace`.

mod pods;
mod refusal;

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use pg_api::PostgresCluster;
use pg_api::cluster::record::Board;
use pg_api::cluster::{ClusterStatus, names};

use self::pods::{delete_at_once, pods_to_delete, stop_gracefully, unless_gone};
use self::refusal::{Refusal, refusal};
use super::name;
use super::wait::{Subject, WaitFlag};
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
        let instance = name::instance(&self.name, &self.instance);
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
        let pods = session.api::<Pod>()?;
        let all_pods = pods.list(&ListParams::default()).await?.items;
        let users = pods_to_delete(&all_pods, &claim)?;
        if !session.is_dry_run() {
            let claims = session.api::<PersistentVolumeClaim>()?;
            unless_gone(claims.delete(&claim, &DeleteParams::default()).await)?;
            for pod in users {
                let may_be_alive = pod.name_any() == instance && is_streaming(&cluster, &instance);
                if may_be_alive {
                    stop_gracefully(&pods, pod).await?;
                } else {
                    delete_at_once(&pods, pod).await?;
                }
            }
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
                Subject::Instance,
                &format!("has a new instance {instance}"),
                is_done,
            )
            .await
    }
}

fn is_streaming(cluster: &PostgresCluster, instance: &str) -> bool {
    let mut members = cluster.status.iter().flat_map(|status| &status.members);
    members.any(|member| member.name == instance && member.lag_bytes.is_some())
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

fn admit(cluster: &PostgresCluster, instance: &str, session: &Session) -> Result {
    let status = cluster.status.clone().unwrap_or_default();
    let Some(Refusal { cause, command }) = refusal(&status, instance) else {
        return Ok(());
    };
    Err(Error::new(
        format!("cannot replace {instance}: {cause}"),
        session.command(&format!("cluster {command} {}", cluster.name_any())),
    ))
}
