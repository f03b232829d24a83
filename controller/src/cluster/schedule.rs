//! The BackupSchedule that a cluster's `spec.backupSchedule` asks for.

use kube::ResourceExt;
use pg_api::cron::Cron;
use pg_api::{BackupSchedule, PostgresCluster, names};
use pg_core::{Failure, Reason};
use serde_json::json;

use super::drift::{self, Ensured};
use super::metadata;
use crate::context::Context;
use crate::error::ReconcileError;
use crate::manifest::Manifest;

/// The schedule is created once the cluster can be backed up. Its first backup starts at once.
pub async fn ensure(
    cluster: &PostgresCluster,
    can_be_backed_up: bool,
    context: &Context,
) -> Result<(), ReconcileError> {
    let cache = &context.caches.schedules;
    let existing = cache.named(cluster, &cluster.name_any());
    let existing = existing.as_deref();
    let existing = existing.filter(|schedule| metadata::is_labelled_for(*schedule, cluster));
    let Some(cron) = &cluster.spec.backup_schedule else {
        if let Some(unwanted) = existing {
            context.delete(unwanted).await?;
        }
        return Ok(());
    };
    Cron::parse(cron, cluster.spec.time_zone())?;
    let in_use = existing.map(|schedule| &schedule.spec.backup.store);
    let store = choose_store(cluster, in_use, context)?;
    if existing.is_none() && !can_be_backed_up {
        return Ok(());
    }
    let wanted = manifest(cluster, cron, &store);
    if drift::ensure(context, cluster, Some(cache), &wanted).await? == Ensured::Created {
        let schedule = wanted.to_object().map_err(Failure::internal)?;
        let suffix = names::digest(&cluster.uid().unwrap_or_default(), 5);
        let first = schedule.backup(&format!("{}-first-{suffix}", cluster.name_any()));
        context.create_if_absent(cluster, &first).await?;
    }
    Ok(())
}

/// The store in the spec, or else the one that is in use, or else the only one that takes backups.
pub fn choose_store(
    cluster: &PostgresCluster,
    in_use: Option<&String>,
    context: &Context,
) -> Result<String, Failure> {
    if let Some(store) = cluster.spec.backup_store.as_ref().or(in_use) {
        return Ok(store.clone());
    }
    let mut stores = context.caches.stores.in_namespace_of(cluster);
    stores.retain(|store| store.admit_backup().is_ok());
    match stores.as_slice() {
        [only] => Ok(only.name_any()),
        [] => Err(Failure::new(
            Reason::StoreNotFound,
            "there is no store for its backups",
            "kubectl pg store add NAME --url s3://BUCKET --secret SECRET",
        )),
        _ => Err(Failure::new(
            Reason::InvalidConfiguration,
            "the namespace has several stores",
            "name one in spec.backupStore",
        )),
    }
}

fn manifest(cluster: &PostgresCluster, cron: &str, store: &str) -> Manifest<BackupSchedule> {
    let spec = json!({
        "cron": cron,
        "timeZone": cluster.spec.backup_time_zone,
        "verify": cluster.spec.backup_verify,
        "backup": {
            "connection": cluster.name_any(),
            "store": store,
            "allDatabases": true,
            "incremental": true,
        },
        "retention": cluster.spec.backup_retention,
    });
    Manifest::partial(metadata::named(cluster, cluster.name_any()), spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_has_only_fields_of_a_schedule() {
        let mut cluster = PostgresCluster::new("db", Default::default());
        cluster.spec.backup_retention.keep_last = Some(3);
        let manifest = manifest(&cluster, "@daily", "s3");
        assert!(manifest.is_satisfied_by(&manifest.to_object().unwrap()));
    }
}
