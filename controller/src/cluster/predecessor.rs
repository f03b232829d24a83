//! A deleted cluster's instances take a while to stop, and know their Leases by name alone. Were those of a new cluster
//! of that name there already, they would be told of data that is about to go. So the new one waits.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use pg_api::cluster::MAX_INSTANCES;
use pg_api::cluster::names::{self as ours, LABEL_CLUSTER};
use pg_api::{Failure, PostgresCluster, Reason};

use crate::context::Context;

/// What a cluster that has no Leases yet must wait for.
pub fn remains(cluster: &PostgresCluster, context: &Context) -> Option<Failure> {
    let (name, caches) = (cluster.name_any(), &context.caches);
    let set = caches.clusters.stateful_sets.named(cluster, &name);
    let pods = (0..MAX_INSTANCES)
        .filter_map(|ordinal| caches.pods.named(cluster, &ours::instance(&name, ordinal)));
    let pods = Vec::from_iter(pods.filter(|pod| pod.labels().get(LABEL_CLUSTER) == Some(&name)));
    let volumes = super::volumes(cluster, context);
    let what = first_to_go(
        &cluster.uid().unwrap_or_default(),
        set.as_ref().map(|set| &set.metadata),
        pods.iter().map(|pod| &pod.metadata),
        volumes.iter().map(|claim| &claim.metadata),
    )?;
    Some(Failure::new(
        Reason::Queued,
        format!("{what} of an earlier cluster of this name is still there"),
        format!("it is about to go; if it stays: kubectl describe {what}"),
    ))
}

/// What was left with no owner, as by `--cascade=orphan`, is not going, and is taken up.
fn first_to_go<'a>(
    uid: &str,
    set: Option<&ObjectMeta>,
    mut pods: impl Iterator<Item = &'a ObjectMeta>,
    mut volumes: impl Iterator<Item = &'a ObjectMeta>,
) -> Option<String> {
    let is_deleted = |one: &ObjectMeta| one.deletion_timestamp.is_some();
    let is_going = |one: &ObjectMeta| {
        is_deleted(one)
            || one
                .owner_references
                .iter()
                .flatten()
                .any(|owner| owner.uid != uid)
    };
    let (kind, found) = match set {
        Some(set) => ("statefulset", Some(set).filter(|set| is_going(set))?),
        None => (pods.find(|pod| is_going(pod)).map(|pod| ("pod", pod))).or_else(|| {
            volumes
                .find(|claim| is_deleted(claim))
                .map(|claim| ("pvc", claim))
        })?,
    };
    Some(format!("{kind}/{}", found.name.as_deref()?))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_what_is_on_its_way_out_is_waited_for() {
        let owned = |uid| -> ObjectMeta {
            let owner = json!({"apiVersion": "", "kind": "", "name": "", "uid": uid});
            from_value(json!({"name": "x", "ownerReferences": [owner]})).unwrap()
        };
        let deleted =
            &from_value(json!({"name": "x", "deletionTimestamp": "2026-01-01T00:00:00Z"})).unwrap();
        let (mine, other, orphan) = (
            &owned("new"),
            &owned("old"),
            &from_value(json!({"name": "x"})).unwrap(),
        );
        for (set, pod, volume, expected) in [
            (None, None, None, None),
            (None, Some(orphan), Some(orphan), None),
            (Some(orphan), Some(other), Some(orphan), None),
            (Some(mine), Some(deleted), Some(deleted), None),
            (Some(other), None, None, Some("statefulset/x")),
            (None, Some(other), None, Some("pod/x")),
            (None, Some(deleted), Some(deleted), Some("pod/x")),
            (None, None, Some(deleted), Some("pvc/x")),
        ] {
            assert_eq!(
                first_to_go("new", set, pod.into_iter(), volume.into_iter()).as_deref(),
                expected
            );
        }
    }
}
