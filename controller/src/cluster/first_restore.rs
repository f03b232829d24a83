//! The restore of `spec.fromBackup` into a new cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pg_api::cluster::names::{self, APP_ROLE};
use pg_api::cluster::record::Record;
use pg_api::names::LABEL_MANAGED_BY;
use pg_api::object::is_owned_by;
use pg_api::{Backup, Phase, PostgresCluster, Restore, Run, condition};
use pg_core::{Failure, Reason};
use serde_json::{Value, json};

use super::progress::Progress;
use super::{drift, metadata};
use crate::caches::borrowed;
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::manifest::Manifest;

/// On a claim: the name of the backup that was restored into its cluster.
const ANNOTATION_RESTORED: &str = "kubectl-pg.dev/restored";

fn restorable_backup(
    cluster: &PostgresCluster,
    name: &str,
    context: &Context,
) -> Result<Arc<Backup>, Failure> {
    let Some(backup) = context.caches.backups.named(cluster, name) else {
        return Err(Failure::new(
            Reason::BackupNotFound,
            format!("there is no backup {name:?}"),
            "kubectl pg backup list, or kubectl pg store sync",
        ));
    };
    backup.restorable_url()?;
    let hint = "create the cluster again, and also give it spec.recovery";
    backup
        .admit_logical_restore()
        .map_err(|failure| failure.with_hint(hint))?;
    Ok(backup)
}

/// The database that the cluster's Secrets name. Of a backup's databases that is `app`, or else the
/// largest. It is `postgres` only if the backup has no other. After a recovery, it is the database of
/// the source's connection.
pub fn app_database(cluster: &PostgresCluster, context: &Context) -> Result<String, Failure> {
    if let Some(database) = &cluster.spec.database {
        return Ok(database.clone());
    }
    if let Some(recovery) = &cluster.spec.recovery {
        let backups = context.caches.backups.in_namespace_of(cluster);
        let base = recovery.base(cluster.spec.from_backup.as_deref(), &borrowed(&backups))?;
        return Ok(base.connection_database().unwrap_or(APP_ROLE).into());
    }
    let Some(backup) = &cluster.spec.from_backup else {
        return Ok(APP_ROLE.into());
    };
    let backup = restorable_backup(cluster, backup, context)?;
    let databases = backup.status.iter().flat_map(|status| &status.databases);
    let best = databases.max_by_key(|database| {
        let name = &database.name;
        (name == APP_ROLE, name != "postgres", database.bytes)
    });
    Ok(best.map_or(APP_ROLE, |database| &database.name).into())
}

/// The backup that is still to be restored, if any. After the restore, this marks the claims.
///
/// Nothing is ever restored into volumes that an earlier cluster has left. Their data is accepted
/// if that cluster was created from the same backup.
pub async fn pending_backup(
    cluster: &PostgresCluster,
    record: Option<&Record>,
    claims: &[Arc<PersistentVolumeClaim>],
    context: &Context,
) -> Result<Option<Arc<Backup>>, ReconcileError> {
    let (Some(backup), None) = (&cluster.spec.from_backup, &cluster.spec.recovery) else {
        return Ok(None);
    };
    let status = cluster.status.as_ref();
    if status.is_some_and(|status| status.restored) {
        mark_as_restored(claims, backup, context).await?;
        return Ok(None);
    }
    let has_earlier_clusters_data =
        record.is_some_and(|record| Some(&record.founder) != cluster.metadata.uid.as_ref());
    if !has_earlier_clusters_data {
        return Ok(Some(restorable_backup(cluster, backup, context)?));
    }
    if claims.iter().any(|claim| is_restored_from(claim, backup)) {
        return Ok(None);
    }
    let cause = format!(
        "backup {backup:?} is NOT restored: the volumes have the data of an earlier cluster of \
         this name"
    );
    let hint = "give the new cluster another name; to keep that data, delete this one and create \
                it without a backup";
    Err(Failure::new(Reason::TargetNotEmpty, cause, hint).into())
}

fn is_restored_from(claim: &PersistentVolumeClaim, backup: &str) -> bool {
    let restored = claim.annotations().get(ANNOTATION_RESTORED);
    restored.is_some_and(|restored| restored == backup)
}

async fn mark_as_restored(
    claims: &[Arc<PersistentVolumeClaim>],
    backup: &str,
    context: &Context,
) -> Result {
    for claim in claims {
        if !is_restored_from(claim, backup) {
            let patch = json!({"metadata": {"annotations": {ANNOTATION_RESTORED: backup}}});
            context.merge_patch(claim.as_ref(), patch).await?;
        }
    }
    Ok(())
}

/// Creates the Restore once all instances are ready, and returns its state.
pub async fn start_or_poll(
    cluster: &PostgresCluster,
    backup: &Backup,
    all_are_ready: bool,
    context: &Context,
) -> Result<Progress, ReconcileError> {
    if let Some(restore) = existing(cluster, context) {
        return Ok(progress_of(&restore)?);
    }
    if all_are_ready {
        let spec = json!({
            "source": {"backup": backup.name_any(), "allDatabases": true},
            "target": {"connection": cluster.name_any()},
        });
        drift::ensure(context, cluster, None, &manifest(cluster, spec)).await?;
    }
    Ok(Progress::InProgress)
}

pub fn existing(cluster: &PostgresCluster, context: &Context) -> Option<Arc<Restore>> {
    let name = names::restore(&cluster.name_any());
    let restore = context.caches.restores.named(cluster, &name)?;
    is_owned_by(restore.as_ref(), cluster).then_some(restore)
}

pub fn progress_of(restore: &Restore) -> Result<Progress, Failure> {
    match restore.phase() {
        Phase::Succeeded => Ok(Progress::Done),
        Phase::Failed => Err(failure_of(restore)),
        Phase::Pending | Phase::Running => Ok(Progress::InProgress),
    }
}

fn failure_of(restore: &Restore) -> Failure {
    let name = restore.name_any();
    let failure = restore.ready().and_then(condition::failure);
    let failure = failure.unwrap_or_else(|| Failure::internal("it gave no reason"));
    let hint = format!(
        "{}; to try again: kubectl delete pgrestore {name}",
        failure.hint
    );
    failure.within(&format!("restore {name:?}")).with_hint(hint)
}

pub fn manifest(cluster: &PostgresCluster, spec: Value) -> Manifest<Restore> {
    let mut metadata = metadata::named(cluster, names::restore(&cluster.name_any()));
    // Old failed runs that have this label are deleted. This one would then be created again.
    let labels = metadata.labels.get_or_insert_default();
    labels.remove(LABEL_MANAGED_BY);
    Manifest::partial(metadata, spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_has_only_fields_of_a_restore_and_is_not_cleaned_up_after_a_failure() {
        let spec = json!({"source": {"backup": "nightly", "allDatabases": true}});
        let manifest = manifest(&PostgresCluster::new("db", Default::default()), spec);
        let restore = manifest.to_object().unwrap();
        assert!(manifest.is_satisfied_by(&restore));
        assert!(!restore.labels().contains_key(LABEL_MANAGED_BY));
    }
}
