//! The task of the Restore that recovers a new cluster's first volume.
//!
//! Anyone who may restore can write such a Restore. So all that it does comes from the cluster's spec.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pg_api::cluster::names;
use pg_api::task::{Recover, Task, Work};
use pg_api::verification::Verification;
use pg_api::{PostgresCluster, Restore};
use pg_core::{Failure, Reason};

use crate::caches::borrowed;
use crate::context::Context;

/// On a claim that was made for a recovery: [`UNFINISHED`], and then the UID of its cluster.
pub const ANNOTATION_RECOVERY: &str = "kubectl-pg.dev/recovery";
pub const UNFINISHED: &str = "unfinished";
/// WAL of an extension's own kind needs that extension's library.
const PARAMETER_FOR_REPLAY: &str = "shared_preload_libraries";

pub fn is_unfinished(claim: &PersistentVolumeClaim) -> bool {
    claim
        .annotations()
        .get(ANNOTATION_RECOVERY)
        .is_some_and(|state| state == UNFINISHED)
}

pub fn task(restore: &Restore, cluster_name: &str, context: &Context) -> Result<Task, Failure> {
    let caches = &context.caches;
    let claim_name = names::first_claim(cluster_name);
    let claim = caches.claims.named(restore, &claim_name);
    let is_awaited = restore.name_any() == names::restore(cluster_name)
        && claim.is_some_and(|claim| is_unfinished(&claim));
    let cluster = caches
        .clusters
        .named(restore, cluster_name)
        .filter(|_| is_awaited);
    let Some((cluster, wanted)) = cluster
        .as_ref()
        .and_then(|cluster| Some((cluster, cluster.spec.recovery.as_ref()?)))
    else {
        return Err(Failure::new(
            Reason::NotAllowed,
            format!("no cluster {cluster_name:?} is waiting for this recovery"),
            "kubectl pg cluster create NEW --from CONNECTION --at TIME",
        ));
    };

    let backups = caches.backups.in_namespace_of(restore);
    let base = wanted.base(cluster.spec.from_backup.as_deref(), &borrowed(&backups))?;
    let store_name = &base.spec.store;
    let Some(store) = caches.stores.named(restore, store_name) else {
        let cause = format!("there is no store {store_name:?}");
        return Err(Failure::new(
            Reason::StoreNotFound,
            cause,
            format!("kubectl pg store add {store_name}"),
        ));
    };
    store.spec.validate()?;
    store.admit_import(base.source_namespace())?;

    let recover = Recover {
        backup: base.name_any(),
        url: base.restorable_url()?.into(),
        takes_any_base: cluster.spec.from_backup.is_none(),
        wanted: wanted.clone(),
        claim: claim_name,
        cluster_uid: cluster.uid().unwrap_or_default(),
    };
    let mut task = context.task(restore, &store.spec, Work::Recover(recover));
    task.connection.verification = server_of(cluster);
    // The volume may be bound to this pod's node, and the first instance must run there.
    let pod = &mut task.store.pod;
    let of_instances = &cluster.spec.pod;
    pod.node_selector = of_instances.node_selector.clone();
    pod.tolerations = of_instances.tolerations.clone();
    pod.image_pull_secrets
        .extend(of_instances.image_pull_secrets.clone());
    Ok(task)
}

fn server_of(cluster: &PostgresCluster) -> Verification {
    let mut parameters = cluster.spec.parameters.clone();
    parameters.retain(|name, _| name.eq_ignore_ascii_case(PARAMETER_FOR_REPLAY));
    let mut resources = cluster.spec.pod.resources.clone();
    if let Some(resources) = &mut resources {
        resources
            .limits
            .retain(|name, _| name == "cpu" || name == "memory");
        resources
            .requests
            .retain(|name, _| name == "cpu" || name == "memory");
    }
    Verification {
        image: Some(cluster.image()),
        run_as_user: cluster.spec.run_as_user.unwrap_or(names::DEFAULT_USER),
        parameters,
        resources,
        ..Default::default()
    }
}
