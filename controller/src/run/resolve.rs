//! Builds an executor's task from the objects that a run refers to. This is where the rules of
//! connections and stores about what a run may do are enforced.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::core::DeserializeGuard;
use kube::{Api, ResourceExt};
use pg_api::backup::BackupSpec;
use pg_api::task::{Task, Work};
use pg_api::{Backup, BackupStore, Object, Phase, PostgresConnection, Restore, Run};
use pg_core::{Failure, Reason};

use super::recovery;
use crate::caches::{Cache, Caches};
use crate::context::Context;
use crate::error::ReconcileError;
use crate::queue::Queued;
use crate::unreadable;

const LIST_BACKUPS: &str = "see which backups exist: kubectl pg backup list";

pub trait Resolve: Queued {
    /// The cache of this kind of run.
    fn cache(caches: &Caches) -> &Cache<Self>;

    fn resolve(
        &self,
        context: &Context,
    ) -> impl Future<Output = Result<Task, ReconcileError>> + Send;
}

impl Resolve for Backup {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.backups
    }

    async fn resolve(&self, context: &Context) -> Result<Task, ReconcileError> {
        if let Some(original) = &self.spec.copy_of {
            return task_of_copy(self, original, context).await;
        }
        let connection = valid_connection(context, self, &self.spec.connection).await?;
        let store = valid_store(context, self, &self.spec.store).await?;
        store.admit_backup()?;
        self.spec
            .method
            .admit(&self.spec.selection, &self.spec.reading)?;
        if self.is_physical() {
            connection.admit_physical()?;
        }
        Ok(Task {
            connection: connection.spec,
            ..context.task(self, &store.spec, Work::Backup(self.spec.clone()))
        })
    }
}

/// It needs no connection: a backup can be copied after its server is gone.
async fn task_of_copy(
    copy: &Backup,
    name: &str,
    context: &Context,
) -> Result<Task, ReconcileError> {
    let original = readable_backup(context, copy, name).await?;
    let from = valid_store(context, copy, &original.spec.store).await?;
    let to = valid_store(context, copy, &copy.spec.store).await?;
    original.admit_copy(&from, &to)?;
    // Under another connection's name, it could be restored where its own may not.
    let BackupSpec {
        connection, method, ..
    } = &original.spec;
    if *connection != copy.spec.connection || *method != copy.spec.method {
        let cause = format!("backup {name:?} has connection {connection:?} and method {method}");
        let hint = "give the copy the same";
        return Err(Failure::new(Reason::InvalidConfiguration, cause, hint).into());
    }
    // The copy would find that one's folder still whole, and take it for its own.
    let is_in_the_way = |other: &&Arc<Backup>| {
        other.metadata.deletion_timestamp.is_some()
            && other.spec.store == copy.spec.store
            && other.has_the_data_of(&original)
    };
    let in_namespace = context.caches.backups.in_namespace_of(copy);
    if let Some(other) = in_namespace.iter().find(is_in_the_way) {
        let cause = format!("the earlier copy {:?} is being deleted", other.name_any());
        let hint = "it starts automatically after that";
        return Err(Failure::new(Reason::BackupNotReady, cause, hint).into());
    }
    let work = Work::Copy {
        url: original.restorable_url()?.into(),
        from: Box::new(from.spec),
        spec: copy.spec.clone(),
    };
    Ok(context.task(copy, &to.spec, work))
}

async fn readable_backup(
    context: &Context,
    run: &impl Run,
    name: &str,
) -> Result<Backup, ReconcileError> {
    let backup: Backup = fetch(context, run, name, Reason::BackupNotFound, LIST_BACKUPS).await?;
    backup.restorable_url()?;
    if backup.metadata.deletion_timestamp.is_some() {
        let cause = format!("backup {name:?} is being deleted");
        return Err(Failure::new(Reason::BackupGone, cause, LIST_BACKUPS).into());
    }
    Ok(backup)
}

impl Resolve for Restore {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.restores
    }

    async fn resolve(&self, context: &Context) -> Result<Task, ReconcileError> {
        self.spec.admit_start(Timestamp::now())?;
        if let Some(cluster) = &self.spec.target.cluster {
            return Ok(recovery::task(self, cluster, context)?);
        }
        let backup = readable_backup(context, self, &self.spec.source.backup).await?;
        let url = backup.restorable_url()?.to_owned();
        let store = valid_store(context, self, &backup.spec.store).await?;
        let folder = backup.written_folder().unwrap_or_default();
        let source_namespace = folder.split('/').next().unwrap_or_default();
        store.admit_import(source_namespace)?;

        if let Some(inspection) = self.spec.target.inspect.clone() {
            admit_source(&backup, inspection.history.is_some())?;
            return Ok(context.task(self, &store.spec, Work::Inspect { url, inspection }));
        }
        let Some(depth) = self.spec.target.verify else {
            admit_source(&backup, self.spec.reads_the_archive())?;
            let target = restore_target(context, self, &backup).await?;
            refuse_a_second_undo(self, &context.caches.restores.in_namespace_of(self))?;
            let work = restore_work(self, &backup, url, &target);
            let is_masked = target.spec.restore.mask.is_some();
            let mut task = Task {
                masked_by: is_masked.then(|| target.name_any()),
                connection: target.spec,
                ..context.task(self, &store.spec, work)
            };
            // The throwaway server must be like the one that was archived.
            if task.work.replays()
                && let Some(source) =
                    fetch_if_present::<PostgresConnection>(context, self, &backup.spec.connection)
                        .await?
            {
                task.connection.verification = source.spec.verification;
            }
            return Ok(task);
        };

        let work = Work::Verify {
            backup: backup.name_any(),
            url,
            major: backup.major(),
            depth,
            jobs: self.spec.run.jobs,
            method: backup.spec.method,
        };
        let mut task = context.task(self, &store.spec, work);
        // The connection is optional: a backup can be verified after its server is gone.
        let connection =
            fetch_if_present::<PostgresConnection>(context, self, &backup.spec.connection);
        if let Some(connection) = connection.await? {
            task.connection = connection.spec;
        }
        Ok(task)
    }
}

fn admit_source(backup: &Backup, needs_an_archive: bool) -> Result<(), Failure> {
    if !needs_an_archive {
        return backup.admit_logical_restore();
    }
    if backup.is_physical() {
        return Ok(());
    }
    Err(Failure::new(
        Reason::InvalidConfiguration,
        format!(
            "backup {:?} is logical, so it has only its own moment",
            backup.name_any()
        ),
        "name a base backup of an archive",
    ))
}

/// It would bring back the rows that were deleted on purpose since the first.
fn refuse_a_second_undo(restore: &Restore, others: &[Arc<Restore>]) -> Result<(), Failure> {
    let spec = &restore.spec;
    let has_undone_it = |other: &&Arc<Restore>| {
        let is_alike = other.spec.undo == spec.undo && other.spec.target == spec.target;
        is_alike
            && spec.undo.is_some()
            && !other.spec.manner.plan
            && other.phase() == Phase::Succeeded
    };
    let Some(first) = others.iter().find(has_undone_it) else {
        return Ok(());
    };
    let name = first.name_any();
    let namespace = first.namespace().unwrap_or_default();
    Err(Failure::new(
        Reason::CannotUndo,
        format!("restore {name:?} has undone this event already, so nothing was changed"),
        format!(
            "if you do want it undone again, first run: kubectl delete pgrestore {name} -n {namespace}"
        ),
    ))
}

fn restore_work(
    restore: &Restore,
    backup: &Backup,
    url: String,
    target: &PostgresConnection,
) -> Work {
    let spec = restore.spec.clone();
    if spec.reads_the_archive() {
        Work::RestoreFromArchive {
            url,
            major: backup.major(),
            connection: target.name_any(),
            spec,
        }
    } else if spec.manner.plan {
        Work::Plan { url, spec }
    } else {
        Work::Restore { url, spec }
    }
}

/// The connection to restore into, if it allows this restore.
async fn restore_target(
    context: &Context,
    restore: &Restore,
    backup: &Backup,
) -> Result<PostgresConnection, ReconcileError> {
    let source = &backup.spec.connection;
    let target = restore.spec.target.connection.as_ref().unwrap_or(source);
    let connection = valid_connection(context, restore, target).await?;
    connection.admit_restore(source)?;
    if restore.spec.manner.replace {
        connection.admit_replacement()?;
    }
    if restore.spec.manner.missing_rows {
        connection.admit_changed_rows()?;
    }
    if restore.spec.undo.is_some() && target != source {
        let cause =
            format!("the event happened in connection {source:?}, so it is undone only there");
        let hint = "leave out target.connection";
        return Err(Failure::new(Reason::NotAllowed, cause, hint).into());
    }
    Ok(connection)
}

async fn valid_connection(
    context: &Context,
    run: &impl Run,
    name: &str,
) -> Result<PostgresConnection, ReconcileError> {
    let hint = format!("kubectl pg connection add {name} --secret SECRET");
    let connection: PostgresConnection =
        fetch(context, run, name, Reason::ConnectionNotFound, &hint).await?;
    let validity = connection.spec.validate();
    validity.map_err(|failure| failure.within(&format!("connection {name:?}")))?;
    Ok(connection)
}

async fn valid_store(
    context: &Context,
    run: &impl Run,
    name: &str,
) -> Result<BackupStore, ReconcileError> {
    let hint = format!("kubectl pg store add {name} --url s3://BUCKET --secret SECRET");
    let store: BackupStore = fetch(context, run, name, Reason::StoreNotFound, &hint).await?;
    let validity = store.spec.validate();
    validity.map_err(|failure| failure.within(&format!("store {name:?}")))?;
    Ok(store)
}

/// Reads an object in the run's namespace from the API server. `reason` and `hint` describe the
/// failure if it does not exist.
async fn fetch<K: Object>(
    context: &Context,
    run: &impl Run,
    name: &str,
    reason: Reason,
    hint: &str,
) -> Result<K, ReconcileError> {
    if let Some(object) = fetch_if_present(context, run, name).await? {
        return Ok(object);
    }
    let kind = K::kind(&());
    let namespace = run.namespace().unwrap_or_default();
    let cause = format!("there is no {kind} {name:?} in namespace {namespace:?}");
    Err(Failure::new(reason, cause, hint).into())
}

async fn fetch_if_present<K: Object>(
    context: &Context,
    run: &impl Run,
    name: &str,
) -> Result<Option<K>, ReconcileError> {
    let namespace = run.namespace().unwrap_or_default();
    let api = Api::<DeserializeGuard<K>>::namespaced(context.client.clone(), &namespace);
    match api.get_opt(name).await? {
        Some(DeserializeGuard(Ok(object))) => Ok(Some(object)),
        Some(DeserializeGuard(Err(invalid))) => Err(unreadable::failure::<K>(&invalid).into()),
        None => Ok(None),
    }
}
