//! The WalArchive that a cluster's `spec.archive` asks for.

use kube::ResourceExt;
use pg_api::names::SLOT_FINALIZER;
use pg_api::{PostgresCluster, WalArchive};
use serde_json::json;

use super::{drift, metadata, schedule};
use crate::context::Context;
use crate::error::ReconcileError;
use crate::manifest::Manifest;

/// The archive is created once the cluster can be backed up.
pub async fn ensure(
    cluster: &PostgresCluster,
    can_be_backed_up: bool,
    context: &Context,
) -> Result<(), ReconcileError> {
    let cache = &context.caches.archives;
    let existing = cache.named(cluster, &cluster.name_any());
    let existing = existing.as_deref();
    let existing = existing.filter(|archive| metadata::is_labelled_for(*archive, cluster));
    let Some(settings) = &cluster.spec.archive else {
        return delete(existing, context).await;
    };
    let in_use = existing.map(|archive| &archive.spec.store);
    let store = schedule::choose_store(cluster, in_use, context)?;
    // An archive's store cannot be changed, so a new archive takes its place.
    if in_use.is_some_and(|in_use| *in_use != store) {
        return delete(existing, context).await;
    }
    if existing.is_none() && !can_be_backed_up {
        return Ok(());
    }
    let mut spec = json!(settings);
    spec["connection"] = cluster.name_any().into();
    spec["store"] = store.into();
    let wanted = Manifest::partial(metadata::named(cluster, cluster.name_any()), spec);
    drift::ensure(context, cluster, Some(cache), &wanted).await?;
    Ok(())
}

async fn delete(archive: Option<&WalArchive>, context: &Context) -> Result<(), ReconcileError> {
    if let Some(archive) = archive.filter(|archive| archive.metadata.deletion_timestamp.is_none()) {
        // A controller that watches only some namespaces has not added it.
        context
            .set_finalizer_named(SLOT_FINALIZER, archive, true)
            .await?;
        context.delete(archive).await?;
    }
    Ok(())
}
