//! Reconciles a Backup. `run` runs it. This module handles the rest: its finalizer, an import that
//! waits for a sync, its keep mark, the verdicts that it shares with its copies, and its deletion.

mod copy;
mod deletion;
mod finalizer;
mod keep;
mod mark;

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::backup::DeletionPolicy;
use pg_api::condition::Readiness;
use pg_api::{Backup, Phase, Run, names};
use pg_core::{Failure, Reason};
use serde_json::json;

use crate::chore::{self, ChoreState};
use crate::context::Context;
use crate::error::Result;
use crate::run;

/// A sync writes the status of an import within this time after creating the object.
const IMPORT_STATUS_DELAY: SignedDuration = SignedDuration::from_secs(5);
const MARK_RETRY_DELAY: Duration = Duration::from_secs(60);

pub async fn reconcile(backup: &Backup, context: &Context) -> Result<Action> {
    let store = context.caches.stores.named(backup, &backup.spec.store);
    let has_finalizer = backup.finalizers().contains(&names::FINALIZER.to_owned());
    if backup.metadata.deletion_timestamp.is_some() {
        if has_finalizer {
            return finalizer::finalize(backup, store.as_deref(), context).await;
        }
        return Ok(Action::await_change());
    }

    // A controller that watches only some namespaces has a Role in each. It loses that Role when
    // the namespace is deleted, and could then never remove a finalizer. So it adds none, and a
    // Backup gets one only just before it is deleted with its data.
    let may_have_finalizer = has_finalizer || context.options.watches_all_namespaces();
    let deletes_data = backup.spec.deletion_policy == DeletionPolicy::Delete;
    let wants_finalizer = deletes_data && may_have_finalizer;
    if has_finalizer != wants_finalizer {
        context.set_finalizer(backup, wants_finalizer).await?;
        return Ok(Action::await_change());
    }
    if let Some(folder) = folder_to_annotate(backup) {
        let patch = json!({"metadata": {"annotations": {names::ANNOTATION_FOLDER: folder}}});
        context.merge_patch(backup, patch).await?;
        return Ok(Action::await_change());
    }
    if backup.folder().is_some() && !backup.phase().is_final() {
        return await_sync(backup, context).await;
    }

    let action = run::reconcile(backup, context).await?;
    copy::share_verdict(backup, context).await?;

    let Some(store) = store else {
        return Ok(action);
    };
    let marking = if let Some(reason) = copy::missing_mark(backup, &store) {
        copy::write_mark(backup, &store, reason, context).await?
    } else if keep::is_mark_outdated(backup, &store) {
        keep::write_mark(backup, &store, context).await?
    } else {
        return Ok(action);
    };
    Ok(Action::requeue(match marking {
        ChoreState::Failed(_) => MARK_RETRY_DELAY,
        ChoreState::InProgress | ChoreState::Succeeded(_) => chore::POLL_INTERVAL,
    }))
}

/// The folder that the backup wrote, unless the annotation has it already. The annotation survives
/// if the object is created again without its status, and then keeps it from running again.
fn folder_to_annotate(backup: &Backup) -> Option<&str> {
    let folder = backup.written_folder()?;
    let annotated = backup.annotations().get(names::ANNOTATION_FOLDER);
    if backup.is_import() || annotated.is_some_and(|annotated| annotated == folder) {
        return None;
    }
    Some(folder)
}

/// For a Backup that names a folder in the bucket, and has no status from a sync yet.
async fn await_sync(backup: &Backup, context: &Context) -> Result<Action> {
    if backup.problem() == Some(Reason::BackupGone) {
        return Ok(Action::await_change());
    }
    let age = Timestamp::now().duration_since(backup.created_at());
    if let Ok(time_left) = Duration::try_from(IMPORT_STATUS_DELAY - age) {
        return Ok(Action::requeue(time_left));
    }
    let readiness = Readiness::Problem(Failure::new(
        Reason::NotSynced,
        "it refers to a backup that is already in the bucket, and is not run again",
        format!("kubectl pg store sync {}", backup.spec.store),
    ));
    run::report(context, backup, Phase::Pending, readiness, None).await?;
    Ok(Action::await_change())
}
