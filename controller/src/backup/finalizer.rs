//! The finalizer that deletes a Backup's data. It does what `deletion` decides.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;
use pg_api::condition::{self, DATA_DELETED, Statement};
use pg_api::task::{Chore, Work};
use pg_api::{Backup, BackupStore, Run};
use pg_core::Failure;
use serde_json::json;

use super::deletion::{self, DeletionFacts, Outcome, Step};
use super::keep;
use crate::caches::borrowed;
use crate::chore::{self, ChoreJob, ChoreState};
use crate::context::Context;
use crate::error::Result;
use crate::events;

const RETRY_DELAY: Duration = Duration::from_secs(30);

/// For a Backup that is being deleted, and has our finalizer.
pub async fn finalize(
    backup: &Backup,
    store: Option<&BackupStore>,
    context: &Context,
) -> Result<Action> {
    let now = Timestamp::now();
    let state = delete_data(backup, store, now, context).await?;
    match deletion::outcome(backup, state, now) {
        Outcome::Wait => return Ok(Action::requeue(chore::POLL_INTERVAL)),
        Outcome::Retry(statement) => {
            report(backup, statement, now, context).await?;
        }
        Outcome::RemoveFinalizer(statement) => {
            let backup = report(backup, statement, now, context).await?;
            context.set_finalizer(&backup, false).await?;
        }
    }
    Ok(Action::requeue(RETRY_DELAY))
}

async fn delete_data(
    backup: &Backup,
    store: Option<&BackupStore>,
    now: Timestamp,
    context: &Context,
) -> Result<ChoreState> {
    let backups = context.caches.backups.in_namespace_of(backup);
    let restores = context.caches.restores.in_namespace_of(backup);
    let facts = DeletionFacts {
        store,
        has_job: store.is_some_and(|store| deletion_job(backup, store, context).exists(context)),
        backups: &borrowed(&backups),
        restores: &borrowed(&restores),
        installation: &context.installation,
        now,
    };
    match deletion::next_step(backup, &facts) {
        Step::NothingToDelete => Ok(ChoreState::Succeeded(String::from("it had no data").into())),
        Step::Refuse(failure) => Ok(ChoreState::Failed(failure)),
        Step::WaitForRestore => Ok(ChoreState::InProgress),
        Step::RemoveKeepMark(store) => match keep::write_mark(backup, store, context).await? {
            ChoreState::Failed(failure) => Ok(ChoreState::Failed(failure)),
            // The deletion itself starts at a later reconcile.
            ChoreState::InProgress | ChoreState::Succeeded(_) => Ok(ChoreState::InProgress),
        },
        Step::Delete(store) => {
            let job = deletion_job(backup, store, context);
            job.start_or_poll(context).await
        }
    }
}

/// The store owns the Job, because the Backup is about to disappear.
fn deletion_job<'a>(
    backup: &'a Backup,
    store: &'a BackupStore,
    context: &Context,
) -> ChoreJob<'a, Backup, BackupStore> {
    let url = backup.restorable_url().unwrap_or_default().to_owned();
    ChoreJob {
        parent_kind: Backup::NOUN,
        parent: backup,
        owner: store,
        request_id: String::new(),
        task: context.task(backup, &store.spec, Work::Chore(Chore::Delete { url })),
    }
}

/// Writes the `DataDeleted` condition and an Event, unless the condition already says the same.
/// Returns the Backup as it is afterwards.
async fn report(
    backup: &Backup,
    statement: Statement,
    now: Timestamp,
    context: &Context,
) -> Result<Backup> {
    let condition = statement.condition(backup.conditions(), backup.metadata.generation, now);
    if condition::find(backup.conditions(), DATA_DELETED) == Some(&condition) {
        return Ok(backup.clone());
    }
    let (summary, _hint) = Failure::split_message(&condition.message);
    let message = match condition.status.as_str() {
        "True" => summary.to_owned(),
        _ => format!("the data is not deleted: {summary}"),
    };
    events::publish(context, backup, &condition.reason, &message).await;
    let status = json!({"conditions": [condition]});
    context.apply_status(backup, "deletion", &status).await
}
