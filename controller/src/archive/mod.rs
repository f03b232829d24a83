//! Reconciles a WalArchive: applies its Deployment and its schedule, reports its status, and starts,
//! verifies and prunes its base backups.

mod bases;
mod deployment;
mod finalizer;
mod schedule;
mod status;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::archive::{ARCHIVING, ArchiveStatus, REPORT_INTERVAL};
use pg_api::condition::{self, READY};
use pg_api::health::History;
use pg_api::names::SLOT_FINALIZER;
use pg_api::task::Task;
use pg_api::{BackupStore, PostgresConnection, WalArchive};
use pg_core::{Failure, Reason};

use self::deployment::Archiver;
use self::status::ArchiveFacts;
use crate::caches::borrowed;
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::events;

/// How often to look at an archive that is not ready. Events are not watched.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

pub async fn reconcile(archive: &WalArchive, context: &Context) -> Result<Action> {
    if archive.metadata.deletion_timestamp.is_some() {
        return finalizer::finalize(archive, context).await;
    }
    // A controller that watches only some namespaces loses its Role when one of them is deleted, and
    // could then never remove a finalizer.
    if !finalizer::is_present(archive) && context.options.watches_all_namespaces() {
        context
            .set_finalizer_named(SLOT_FINALIZER, archive, true)
            .await?;
        return Ok(Action::await_change());
    }

    let archiver = match Box::pin(apply(archive, context)).await {
        Ok(task) => Ok(Archiver::find(archive, &task, context).await?),
        Err(ReconcileError::Problem(failure)) => Err(failure),
        Err(ReconcileError::Api(error)) => return Err(error),
    };
    let mut backups = context.caches.backups.in_namespace_of(archive);
    backups.retain(|backup| archive.has_base(backup));
    let bases = History::new(borrowed(&backups));
    let facts = ArchiveFacts {
        archiver,
        bases: &bases,
        failed_verification: verification::failure(archive, &bases, context),
        now: Timestamp::now(),
    };
    let status = status::next(archive, &facts);
    let archive = &write(archive, &status, context).await?;

    if let Some(name) = bases::needed_now(archive, &bases, facts.now) {
        context
            .create_if_absent(archive, &archive.base_backup(&name))
            .await?;
    }
    verification::start(archive, &bases, context).await?;
    bases::prune(archive, &bases, context).await?;

    let is_settled = archive.spec.suspend || condition::is_true(&status.conditions, READY);
    Ok(Action::requeue(if is_settled {
        REPORT_INTERVAL
    } else {
        POLL_INTERVAL
    }))
}

/// Returns the archiver's task. While a setting is not valid, an archiver that runs goes on as it is.
async fn apply(archive: &WalArchive, context: &Context) -> Result<Task, ReconcileError> {
    require_own_folder(archive, context)?;
    let (connection, store) = match permitted_settings(archive, context) {
        Ok(settings) => settings,
        Err(failure) => {
            deployment::delete(archive, context).await?;
            return Err(failure.into());
        }
    };
    archive.spec.settings.validate()?;
    connection.spec.validate()?;
    store.spec.validate()?;
    let task = deployment::task(archive, &connection, &store, context);
    deployment::ensure(archive, &task, context).await?;
    schedule::ensure(archive, context).await?;
    Ok(task)
}

/// Two archives of one folder would share a slot, and each would delete what the other keeps.
fn require_own_folder(archive: &WalArchive, context: &Context) -> Result<(), Failure> {
    let age = |one: &WalArchive| (one.creation_timestamp(), one.name_any());
    let all = context.caches.archives.in_namespace_of(archive);
    let older = all
        .iter()
        .find(|other| other.has_the_folder_of(archive) && age(other) < age(archive));
    match older {
        Some(older) => Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "archive {:?} has the same connection and store",
                older.name_any()
            ),
            "delete one of the two, or archive to another store",
        )),
        None => Ok(()),
    }
}

fn permitted_settings(
    archive: &WalArchive,
    context: &Context,
) -> Result<(Arc<PostgresConnection>, Arc<BackupStore>), Failure> {
    let missing = |reason, noun: &str, name: &str| {
        let cause = format!("there is no {noun} {name:?}");
        Failure::new(reason, cause, format!("kubectl pg {noun} add {name}"))
    };
    let spec = &archive.spec;
    let connection = context.caches.connections.named(archive, &spec.connection);
    let connection = connection
        .ok_or_else(|| missing(Reason::ConnectionNotFound, "connection", &spec.connection))?;
    let store = context.caches.stores.named(archive, &spec.store);
    let store = store.ok_or_else(|| missing(Reason::StoreNotFound, "store", &spec.store))?;
    connection.admit_physical()?;
    store.admit_backup()?;
    Ok((connection, store))
}

/// Writes the controller's part of the status if it has changed. Returns the archive as it is then.
async fn write(
    archive: &WalArchive,
    status: &ArchiveStatus,
    context: &Context,
) -> Result<WalArchive> {
    let mut before = archive.status.clone().unwrap_or_default();
    before.archiver = None;
    before
        .conditions
        .retain(|condition| condition.type_ != ARCHIVING);
    if before == *status {
        return Ok(archive.clone());
    }
    let written = context.apply_status(archive, "", status).await?;
    let reason_before = condition::find_ready(&before.conditions).map(|ready| &ready.reason);
    if let Some(ready) = condition::find_ready(&status.conditions)
        && reason_before != Some(&ready.reason)
    {
        let occurrence = ready.last_transition_time.0.to_string();
        let (summary, _hint) = Failure::split_message(&ready.message);
        events::publish_occurrence(context, archive, &occurrence, &ready.reason, summary).await;
    }
    Ok(written)
}
