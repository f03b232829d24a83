//! Makes a new cluster wait until a deleted cluster of the same name is gone.
//!
//! The old instances take a while to stop, and find their Leases by name. If the new cluster's
//! Leases existed already, the old instances would report data in them that is about to be deleted.

use kube::ResourceExt;
use kube::api::ObjectMeta;
use pg_api::PostgresCluster;
use pg_api::cluster::MAX_INSTANCES;
use pg_core::{Failure, Reason};

use super::instance::{self, Instance};
use super::{metadata, stateful_set, volumes};
use crate::context::Context;

/// The object of an earlier cluster that this one must wait for, if there is one.
pub fn leftover(cluster: &PostgresCluster, context: &Context) -> Option<Failure> {
    let set = stateful_set::existing(cluster, context);
    let instances = instance::first(MAX_INSTANCES, cluster, &context.caches);
    let pods = instances.iter().filter_map(Instance::pod);
    let pods = pods.filter(|pod| metadata::is_labelled_for(*pod, cluster));
    let claims = volumes::claims(cluster, context);
    let object = first_leftover(
        &cluster.uid().unwrap_or_default(),
        set.as_ref().map(|set| &set.metadata),
        pods.map(|pod| &pod.metadata),
        claims.iter().map(|claim| &claim.metadata),
    )?;
    Some(Failure::new(
        Reason::Queued,
        format!("{object} of an earlier cluster of this name is still there"),
        format!("Kubernetes is about to delete it; if it stays: kubectl describe {object}"),
    ))
}

/// Returns KIND/NAME. An object with no owner, as `--cascade=orphan` leaves it, will not be
/// deleted. The new cluster adopts it.
fn first_leftover<'a>(
    uid: &str,
    set: Option<&ObjectMeta>,
    mut pods: impl Iterator<Item = &'a ObjectMeta>,
    mut claims: impl Iterator<Item = &'a ObjectMeta>,
) -> Option<String> {
    let is_deleted = |object: &ObjectMeta| object.deletion_timestamp.is_some();
    let is_leftover = |object: &ObjectMeta| {
        let mut owners = object.owner_references.iter().flatten();
        is_deleted(object) || owners.any(|owner| owner.uid != uid)
    };
    let describe = |kind, object: &ObjectMeta| Some(format!("{kind}/{}", object.name.as_ref()?));
    match set {
        Some(set) if is_leftover(set) => return describe("statefulset", set),
        Some(_) => return None,
        None => {}
    }
    if let Some(pod) = pods.find(|pod| is_leftover(pod)) {
        return describe("pod", pod);
    }
    describe("pvc", claims.find(|claim| is_deleted(claim))?)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_what_is_about_to_be_deleted_is_waited_for() {
        let owned = |uid| -> ObjectMeta {
            let owner = json!({"apiVersion": "", "kind": "", "name": "", "uid": uid});
            from_value(json!({"name": "x", "ownerReferences": [owner]})).unwrap()
        };
        let deleted =
            &from_value(json!({"name": "x", "deletionTimestamp": "2026-01-01T00:00:00Z"})).unwrap();
        let mine = &owned("new");
        let other = &owned("old");
        let orphan = &from_value(json!({"name": "x"})).unwrap();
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
                first_leftover("new", set, pod.into_iter(), volume.into_iter()).as_deref(),
                expected
            );
        }
    }
}
