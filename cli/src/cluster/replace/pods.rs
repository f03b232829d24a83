//! Removing the pods that keep a volume claim from being deleted.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use pg_api::names::{LABEL_MANAGED_BY, MANAGED_BY};

use crate::error::{Error, Result};

const TIME_TO_STOP: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A lost node never confirms that its pod has ended.
pub async fn delete_at_once(pods: &Api<Pod>, pod: &Pod) -> Result {
    let at_once = DeleteParams::default().grace_period(0);
    unless_gone(pods.delete(&pod.name_any(), &at_once).await)
}

/// A server that outlived its pod would go on acknowledging commits under its successor's name.
pub async fn stop_gracefully(pods: &Api<Pod>, pod: &Pod) -> Result {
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
pub fn pods_to_delete<'a>(pods: &'a [Pod], claim: &str) -> Result<Vec<&'a Pod>> {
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

pub fn unless_gone<T>(result: kube::Result<T>) -> Result {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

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
