//! Applies a cluster's object if it is missing or has drifted. It writes nothing otherwise.

use kube::api::Patch;
use kube::{Resource, ResourceExt};
use pg_api::{Object, PostgresCluster};
use pg_core::{Failure, Reason};

use super::metadata;
use crate::caches::Cache;
use crate::context::{Context, apply_params};
use crate::error::ReconcileError;
use crate::manifest::Manifest;

#[derive(PartialEq)]
pub enum Ensured {
    Created,
    Existed,
}

/// Without a cache, or if the cached object differs, the object is read from the API server.
pub async fn ensure<K: Object>(
    context: &Context,
    cluster: &PostgresCluster,
    cache: Option<&Cache<K>>,
    wanted: &Manifest<K>,
) -> Result<Ensured, ReconcileError> {
    let cached = cache.and_then(|cache| cache.named(cluster, wanted.name()));
    if cached.is_some_and(|cached| wanted.is_satisfied_by(&cached)) {
        return Ok(Ensured::Existed);
    }
    let api = context.api::<K>(cluster);
    let live = api.get_opt(wanted.name()).await?;
    if let Some(live) = &live {
        check_ownership(cluster, live)?;
        if wanted.is_satisfied_by(live) {
            return Ok(Ensured::Existed);
        }
    }
    let patch = Patch::Apply(wanted.to_patch());
    api.patch(wanted.name(), &apply_params("cluster"), &patch)
        .await?;
    Ok(match live {
        Some(_) => Ensured::Existed,
        None => Ensured::Created,
    })
}

/// The controller never changes an object that belongs to someone else.
fn check_ownership<K: Object>(cluster: &PostgresCluster, live: &K) -> Result<(), Failure> {
    let subject = format!("{} {:?}", K::kind(&()), live.name_any());
    let owner = live
        .owner_references()
        .iter()
        .find(|owner| owner.kind == PostgresCluster::kind(&()) && owner.name == cluster.name_any());
    match owner {
        Some(owner) if Some(&owner.uid) == cluster.metadata.uid.as_ref() => Ok(()),
        Some(_) => Err(Failure::new(
            Reason::Queued,
            format!("{subject} of an earlier cluster of this name is still there"),
            "Kubernetes is about to delete it",
        )),
        None if metadata::is_labelled_for(live, cluster) => Ok(()),
        None => Err(name_conflict(cluster, &subject)),
    }
}

/// The hint gives two choices, because only the user knows which of the two objects is in use.
pub fn name_conflict(cluster: &PostgresCluster, subject: &str) -> Failure {
    let name = cluster.name_any();
    let namespace = cluster.namespace().unwrap_or_default();
    Failure::new(
        Reason::InvalidConfiguration,
        format!("there is a {subject} already, which is not this cluster's"),
        format!(
            "if nothing needs that object, delete it. Or, if the cluster has no data yet, delete \
             the cluster and create it with another name: kubectl pg cluster delete {name} \
             -n {namespace}"
        ),
    )
}
