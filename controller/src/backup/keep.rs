//! The keep mark: a copy of a Backup's `spec.keep` in the bucket, where it survives the loss of the
//! Kubernetes cluster.

use pg_api::task::Chore;
use pg_api::{Backup, BackupStore};
use serde_json::json;

use super::mark::{self, Mark};
use crate::chore::ChoreState;
use crate::context::Context;
use crate::error::Result;

/// True if the mark in the bucket may differ from `spec.keep`, and this namespace may change it.
pub fn is_mark_outdated(backup: &Backup, store: &BackupStore) -> bool {
    if !mark::may_write(backup, store) {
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
    let mark = Mark {
        subject: "spec.keep",
        request_id: format!("{generation:?}"),
        chore: Chore::Keep { url, keep },
    };
    let state = mark.write(backup, store, context).await?;
    if matches!(state, ChoreState::Succeeded(_)) {
        let status = json!({"keptInBucket": keep, "keptGeneration": generation});
        context.apply_status(backup, "keep", &status).await?;
    }
    Ok(state)
}
