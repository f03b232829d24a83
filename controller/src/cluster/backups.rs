//! A cluster's dealings with backups: its connection, the backup that it begins with, and its schedule.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube::api::PostParams;
use pg_api::cluster::names::{self as ours, APP_ROLE};
use pg_api::cluster::record::Record;
use pg_api::{
    Backup, BackupSchedule, Failure, Phase, PostgresCluster, PostgresConnection, Reason, Restore,
    Run, condition, names,
};
use serde_json::json;

use super::Pods;
use super::drift::repair;
use super::objects::{self, RestoreLogin};
use crate::context::Context;
use crate::job::Unmade;

fn source(cluster: &PostgresCluster, context: &Context) -> Result<Option<Arc<Backup>>, Failure> {
    let Some(name) = &cluster.spec.from_backup else {
        return Ok(None);
    };
    let missing = || {
        Failure::new(
            Reason::BackupNotFound,
            format!("there is no backup {name:?}"),
            "kubectl pg backup list, or kubectl pg store sync",
        )
    };
    let backup = context
        .caches
        .backups
        .named(cluster, name)
        .ok_or_else(missing)?;
    backup.restorable_url()?;
    Ok(Some(backup))
}

/// For the Secrets.
pub fn database(cluster: &PostgresCluster, context: &Context) -> Result<String, Failure> {
    if let Some(name) = &cluster.spec.database {
        return Ok(name.clone());
    }
    let Some(backup) = source(cluster, context)? else {
        return Ok(APP_ROLE.into());
    };
    let all = backup.status.iter().flat_map(|status| &status.databases);
    Ok(all
        .max_by_key(|one| (one.name == APP_ROLE, one.name != "postgres", one.bytes))
        .map_or(APP_ROLE.into(), |one| one.name.clone()))
}

/// On a volume: the backup that was restored into its cluster.
const ANNOTATION_RESTORED: &str = "kubectl-pg.dev/restored";

/// Volumes that an earlier cluster left are never restored into. They will do if that cluster had the same backup.
async fn is_restored(
    cluster: &PostgresCluster,
    record: Option<&Record>,
    volumes: &[Arc<PersistentVolumeClaim>],
    context: &Context,
) -> Result<bool, Unmade> {
    let Some(backup) = &cluster.spec.from_backup else {
        return Ok(true);
    };
    let is_marked = |claim: &Arc<PersistentVolumeClaim>| {
        claim.annotations().get(ANNOTATION_RESTORED) == Some(backup)
    };
    if cluster
        .status
        .as_ref()
        .is_some_and(|status| status.restored)
    {
        for claim in volumes.iter().filter(|claim| !is_marked(claim)) {
            context
                .change(
                    &**claim,
                    json!({"metadata": {"annotations": {ANNOTATION_RESTORED: backup}}}),
                )
                .await?;
        }
        return Ok(true);
    }
    let is_inherited =
        record.is_some_and(|record| Some(&record.founder) != cluster.metadata.uid.as_ref());
    if is_inherited && !volumes.iter().any(is_marked) {
        let cause = format!(
            "backup {backup:?} is NOT restored: the volumes have the data of an earlier cluster of this name"
        );
        let hint = "give the new cluster another name; to keep that data, delete this one and create it without a backup";
        return Err(Failure::new(Reason::TargetNotEmpty, cause, hint).into());
    }
    Ok(is_inherited)
}

/// On the connection of a cluster whose restores have been no superuser's from the start.
const ANNOTATION_LIMITED: &str = "kubectl-pg.dev/limited-restores";

/// False for a connection that an earlier release made. Its restores may need the superuser, so they keep it.
fn has_limited_restores(there: Option<&PostgresConnection>) -> bool {
    there.is_none_or(|connection| connection.annotations().contains_key(ANNOTATION_LIMITED))
}

fn restore_login(
    cluster: &str,
    there: Option<&PostgresConnection>,
    is_role_made: bool,
) -> RestoreLogin<'static> {
    let secret = there.and_then(|connection| connection.spec.restore.secret.as_ref());
    let is_admins_choice =
        secret.is_some_and(|secret| secret.name != ours::restore_secret(cluster));
    let is_ours_to_set = has_limited_restores(there) && !is_admins_choice;
    if is_role_made && is_ours_to_set {
        RestoreLogin::Limited
    } else {
        RestoreLogin::Unmanaged
    }
}

/// Says whether the cluster has the data that it is to begin with.
pub async fn publish(
    cluster: &PostgresCluster,
    record: Option<&Record>,
    volumes: &[Arc<PersistentVolumeClaim>],
    pods: &Pods,
    is_whole: bool,
    context: &Context,
) -> Result<bool, Unmade> {
    let (caches, is_restored) = (
        &context.caches,
        is_restored(cluster, record, volumes, context).await?,
    );
    let backup = if is_restored {
        None
    } else {
        source(cluster, context)?
    };
    let there = caches.connections.named(cluster, &cluster.name_any());
    let is_role_made = pods
        .iter()
        .filter_map(|(_, pod)| pod.as_deref())
        .all(objects::has_restore_login);
    let login = match &backup {
        Some(backup) => RestoreLogin::FirstRestore(&backup.spec.connection),
        None => restore_login(&cluster.name_any(), there.as_deref(), is_role_made),
    };
    let mut connection = objects::connection(cluster, &login);
    if has_limited_restores(there.as_deref()) {
        connection["metadata"]["annotations"][ANNOTATION_LIMITED] = json!("true");
    }
    repair(context, cluster, Some(&caches.connections), connection).await?;
    let (Some(backup), name) = (backup, ours::restore(&cluster.name_any())) else {
        return Ok(true);
    };
    match caches
        .restores
        .named(cluster, &name)
        .filter(|restore| pg_api::object::is_owned_by(&**restore, cluster))
    {
        Some(restore) if restore.phase() == Phase::Failed => {
            let failure = restore
                .ready()
                .and_then(condition::failure)
                .unwrap_or_else(|| Failure::internal("it gave no reason"));
            let hint = format!(
                "{}; to try again: kubectl delete pgrestore {name}",
                failure.hint
            );
            Err(failure
                .within(&format!("restore {name:?}"))
                .with_hint(hint)
                .into())
        }
        Some(restore) => Ok(restore.phase() == Phase::Succeeded),
        None if is_whole => {
            let spec = json!({"source": {"backup": backup.name_any(), "allDatabases": true}, "target": {"connection": cluster.name_any()}});
            let mut metadata = objects::metadata(cluster, name);
            // With this label, one that has failed would be cleared away in time, and so be made again.
            metadata["labels"][names::LABEL_MANAGED_BY].take();
            repair::<Restore>(
                context,
                cluster,
                None,
                json!({"metadata": metadata, "spec": spec}),
            )
            .await
            .map(|_| false)
        }
        None => Ok(false),
    }
}

/// A schedule begins once there is something to back up, and with a backup.
pub async fn schedule(
    cluster: &PostgresCluster,
    may_begin: bool,
    context: &Context,
) -> Result<(), Unmade> {
    let (name, caches) = (cluster.name_any(), &context.caches);
    let there = caches
        .schedules
        .named(cluster, &name)
        .filter(|one| one.labels().get(ours::LABEL_CLUSTER) == Some(&name));
    let Some(cron) = &cluster.spec.backup_schedule else {
        return if let Some(unwanted) = there {
            Ok(context.delete(&*unwanted, false).await?)
        } else {
            Ok(())
        };
    };
    pg_api::cron::Cron::parse(cron, "UTC")?;
    let mut stores = caches.stores.beside(cluster);
    stores.retain(|store| store.admit_backup().is_ok());
    let store = match (
        cluster
            .spec
            .backup_store
            .as_ref()
            .or(there.as_ref().map(|one| &one.spec.backup.store)),
        &stores[..],
    ) {
        (Some(named), _) => named.clone(),
        (None, [only]) => only.name_any(),
        (None, []) => {
            let hint = "kubectl pg store add NAME --url s3://BUCKET --secret SECRET";
            return Err(Failure::new(
                Reason::StoreNotFound,
                "there is no store for its backups",
                hint,
            )
            .into());
        }
        (None, _) => {
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                "the namespace has several stores",
                "name one in spec.backupStore",
            )
            .into());
        }
    };
    if there.is_none() && !may_begin {
        return Ok(());
    }
    let wanted = objects::schedule(cluster, cron, &store);
    if repair(context, cluster, Some(&caches.schedules), wanted.clone()).await? {
        let schedule: BackupSchedule = serde_json::from_value(wanted).map_err(Failure::internal)?;
        let first = schedule.backup(&format!(
            "{name}-first-{}",
            names::digest(&cluster.uid().unwrap_or_default(), 5)
        ));
        match context
            .beside(cluster)
            .create(&PostParams::default(), &first)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            result => drop(result?),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(is_new: bool, secret: Option<&str>) -> PostgresConnection {
        let annotations = is_new.then(|| json!({ANNOTATION_LIMITED: "true"}));
        let spec = json!({"secret": {"name": "s"}, "restore": {"secret": secret.map(|name| json!({"name": name}))}});
        serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn a_new_cluster_restores_as_the_limited_role_unless_the_admin_has_chosen_a_login() {
        let login = |there: PostgresConnection| restore_login("db", Some(&there), true);
        assert_eq!(restore_login("db", None, false), RestoreLogin::Unmanaged);
        assert_eq!(restore_login("db", None, true), RestoreLogin::Limited);
        assert_eq!(login(connection(true, None)), RestoreLogin::Limited);
        assert_eq!(
            login(connection(true, Some("db-pg-restore"))),
            RestoreLogin::Limited
        );
        assert_eq!(
            login(connection(true, Some("db-superuser"))),
            RestoreLogin::Unmanaged
        );
        assert_eq!(login(connection(false, None)), RestoreLogin::Unmanaged);
    }
}
