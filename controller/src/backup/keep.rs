//! The keep mark: a copy of a Backup's `spec.keep` in the bucket, where it survives the loss of the
//! Kubernetes cluster.

use pg_api::store::StoreMode;
use pg_api::task::{Chore, Work};
use pg_api::{Backup, BackupStore, Run};
use serde_json::json;

use crate::chore::{ChoreJob, ChoreState};
use crate::context::Context;
use crate::error::Result;
use crate::events;

/// True if the mark in the bucket may differ from `spec.keep`, and this namespace may change it.
pub fn is_mark_outdated(backup: &Backup, store: &BackupStore) -> bool {
    let may_write = store.spec.mode != StoreMode::ReadOnly && !backup.is_foreign();
    if !may_write || backup.restorable_url().is_err() {
        return false;
    }
    let status = backup.status.as_ref();
    let is_marked = status.is_some_and(|status| status.kept_in_bucket == Some(true));
    if !backup.spec.keep {
        return is_marked;
    }
    // If the spec has changed since, `keep` may have been false for a while, and a Job may have
    // removed the mark.
    let marked_generation = status.and_then(|status| status.kept_generation);
    !is_marked || marked_generation != backup.metadata.generation
}

/// Starts or polls the Job that writes or removes the mark, and records its result.
pub async fn write_mark(
    backup: &Backup,
    store: &BackupStore,
    context: &Context,
) -> Result<ChoreState> {
    let url = backup.restorable_url().unwrap_or_default().to_owned();
    let keep = backup.spec.keep;
    let generation = backup.metadata.generation;
    let job = ChoreJob {
        parent_kind: Backup::NOUN,
        parent: backup,
        owner: store,
        request_id: format!("{generation:?}"),
        task: context.task(backup, &store.spec, Work::Chore(Chore::Keep { url, keep })),
    };
    let state = job.start_or_poll(context).await?;
    match &state {
        ChoreState::InProgress => {}
        ChoreState::Succeeded(_) => {
            let status = json!({"keptInBucket": keep, "keptGeneration": generation});
            context.apply_status(backup, "keep", &status).await?;
        }
        ChoreState::Failed(failure) => {
            let message = format!("cannot record spec.keep in the bucket: {}", failure.cause);
            events::publish(context, backup, &failure.reason.to_string(), &message).await;
        }
    }
    Ok(state)
}
