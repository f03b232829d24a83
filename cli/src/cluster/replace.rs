//! `kubectl pg cluster replace`.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use pg_api::PostgresCluster;
use pg_api::cluster::record::Board;
use pg_api::cluster::{ClusterStatus, Member, names};
use pg_api::names::{LABEL_MANAGED_BY, MANAGED_BY};
use pg_core::text;

use super::name;
use super::wait::{Subject, WaitFlag};
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::prompt::Confirmation;

const TIME_TO_RENEW: Duration = Duration::from_secs(15);
const TIME_TO_STOP: Duration = Duration::from_secs(60);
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
                    // A lost node never confirms that its pod has ended.
                    let at_once = DeleteParams::default().grace_period(0);
                    unless_gone(pods.delete(&pod.name_any(), &at_once).await)?;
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

/// A server that outlived its pod would go on acknowledging commits under its successor's name.
async fn stop_gracefully(pods: &Api<Pod>, pod: &Pod) -> Result {
    let name = pod.name_any();
    unless_gone(pods.delete(&name, &DeleteParams::default()).await)?;
    let deadline = Instant::now() + TIME_TO_STOP;
    while Instant::now() < deadline {
        let now_there = pods.get_opt(&name).await?;
        if now_there.is_none_or(|found| found.uid() != pod.uid()) {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Err(Error::new(
        format!("the node of {name} has not confirmed that its pod has stopped"),
        "if the node is lost, make sure that it is off, and run this command again",
    ))
}

/// A claim stays for as long as any pod names it, even a pod that has ended. Beside the instance's own,
/// a failed upgrade leaves such pods.
fn pods_to_delete<'a>(pods: &'a [Pod], claim: &str) -> Result<Vec<&'a Pod>> {
    let users = Vec::from_iter(pods.iter().filter(|pod| names_the_claim(pod, claim)));
    let is_ours = |pod: &Pod| {
        pod.labels()
            .get(LABEL_MANAGED_BY)
            .is_some_and(|by| by == MANAGED_BY)
    };
    if let Some(other) = users.iter().find(|pod| !is_ours(pod)) {
        return Err(Error::new(
            format!("pod {} uses the volume {claim} too", other.name_any()),
            "delete that pod first",
        ));
    }
    Ok(users)
}

fn names_the_claim(pod: &Pod, claim: &str) -> bool {
    let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    let mut claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
    claims.any(|named| named.claim_name == claim)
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

struct Refusal {
    cause: String,
    /// The verb of `cluster` that helps, with its flags.
    command: &'static str,
}

/// Only a primary that serves is sure to have every commit that the volume has.
fn refusal(status: &ClusterStatus, instance: &str) -> Option<Refusal> {
    let refuse = |cause: &str, command| {
        Some(Refusal {
            cause: cause.into(),
            command,
        })
    };
    let members = &status.members;
    let Some(member) = members.iter().find(|member| member.name == instance) else {
        let names = Vec::from_iter(members.iter().map(|member| &member.name));
        let cause = format!(
            "the cluster has only the instances {}",
            text::some_of(&names)
        );
        return refuse(&cause, "describe");
    };
    if members.len() == 1 {
        return refuse(
            "it is the only instance, so add a replica first",
            "scale --instances 2",
        );
    }
    if status.primary.as_deref() == Some(instance) {
        return refuse(
            "it is the primary, so make another the primary first",
            "promote",
        );
    }
    let is_serving =
        |member: &Member| Some(&member.name) == status.primary.as_ref() && member.ready;
    if !members.iter().any(is_serving) {
        return refuse(
            "no primary is serving, so its volume may have the only copy of some commits",
            "describe",
        );
    }
    if !member.ready && member.lag_bytes.is_some() {
        return refuse(
            "its pod is not ready, but its server still acknowledges commits; if its node is lost, power the node off first",
            "describe",
        );
    }
    if member.ready && members.iter().any(|other| !other.ready) {
        return refuse(
            "it works, and another instance does not, so commits may depend on it",
            "describe",
        );
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const WORKING: (bool, Option<i64>) = (true, Some(0));
    const DOWN: (bool, Option<i64>) = (false, None);
    const WITHOUT_A_KUBELET: (bool, Option<i64>) = (false, Some(0));

    /// Each state says if the instance is ready, and its lag. `db-0` is the primary.
    fn cause(states: &[(bool, Option<i64>)], instance: &str) -> String {
        let member = |(ordinal, &(ready, lag))| json!({"name": format!("db-{ordinal}"), "role": "", "ready": ready, "lagBytes": lag});
        let members = Vec::from_iter(states.iter().enumerate().map(member));
        let status = ClusterStatus {
            primary: Some("db-0".into()),
            members: from_value(json!(members)).unwrap(),
            ..Default::default()
        };
        refusal(&status, instance).map_or("none".into(), |refusal| refusal.cause)
    }

    #[test]
    fn a_volume_that_commits_may_depend_on_is_kept() {
        assert!(
            cause(&[WORKING, WITHOUT_A_KUBELET, WORKING], "db-1").contains("still acknowledges")
        );
        assert_eq!(cause(&[WORKING, WORKING, WORKING], "db-1"), "none");
        assert_eq!(cause(&[WORKING, DOWN, DOWN], "db-1"), "none");
        assert!(cause(&[WORKING, WORKING, WORKING], "db-0").contains("it is the primary"));
        assert!(cause(&[DOWN, DOWN, WORKING], "db-1").contains("no primary is serving"));
        assert!(cause(&[WORKING, WORKING, DOWN], "db-1").contains("may depend on it"));
        assert!(cause(&[WORKING, WORKING, DOWN, DOWN], "db-1").contains("may depend on it"));
    }

    #[test]
    fn all_our_pods_on_the_volume_are_deleted_and_never_a_pod_of_someone_else() {
        let pod = |name: &str, manager: &str, claim: &str| -> Pod {
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
            from_value(json!({
                "metadata": {"name": name, "labels": {LABEL_MANAGED_BY: manager}},
                "spec": {"containers": [], "volumes": [volume]},
            }))
            .unwrap()
        };
        let pods = [
            pod("db-1", MANAGED_BY, "one"),
            pod("db-upgrade", MANAGED_BY, "one"),
            pod("db-2", MANAGED_BY, "two"),
            pod("inspector", "Helm", "two"),
        ];
        assert_eq!(pods_to_delete(&pods, "one").unwrap(), [&pods[0], &pods[1]]);
        let refusal = pods_to_delete(&pods, "two").unwrap_err();
        let cause = refusal.explanation().unwrap().cause;
        assert!(cause.contains("pod inspector uses the volume"));
    }
}
