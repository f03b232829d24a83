//! Applies what the instances need before they start: their Leases, their permissions, their
//! PodDisruptionBudget and their Secrets.

use pg_api::{Object, PostgresCluster};

use super::{drift, first_restore, metadata, objects, secrets, volumes};
use crate::context::Context;
use crate::error::ReconcileError;
use crate::manifest::Manifest;

pub async fn ensure(cluster: &PostgresCluster, context: &Context) -> Result<(), ReconcileError> {
    for name in metadata::lease_names(cluster) {
        let lease = Manifest::of(&objects::lease(cluster, name));
        drift::ensure(context, cluster, Some(&context.caches.leases), &lease).await?;
    }
    // The other kinds are not watched. Checking them takes requests, so it is done less often.
    if !context.resyncs.is_due(cluster) {
        return Ok(());
    }
    ensure_unwatched(objects::service_account(cluster), cluster, context).await?;
    ensure_unwatched(objects::role(cluster), cluster, context).await?;
    ensure_unwatched(objects::role_binding(cluster), cluster, context).await?;
    ensure_unwatched(objects::disruption_budget(cluster), cluster, context).await?;
    let database = first_restore::app_database(cluster, context);
    let has_volumes = !volumes::claims(cluster, context).is_empty();
    secrets::ensure(cluster, database, has_volumes, context).await?;
    context.resyncs.record(cluster);
    Ok(())
}

async fn ensure_unwatched(
    object: impl Object,
    cluster: &PostgresCluster,
    context: &Context,
) -> Result<(), ReconcileError> {
    drift::ensure(context, cluster, None, &Manifest::of(&object)).await?;
    Ok(())
}
