//! A Backup beyond its run: an import that awaits its status, the marks of a finished one, and its deletion.

mod deletion;

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::backup::DeletionPolicy;
use pg_api::condition::Readiness;
use pg_api::store::StoreMode;
use pg_api::task::{Chore, Work};
use pg_api::{Backup, BackupStore, Failure, Phase, Reason, Run, names, object};
use serde_json::{Value, json};

use crate::chore::{Errand, LOOK_AGAIN, State};
use crate::context::{Context, Result};
use crate::{events, run};

/// A sync writes an import's status a moment after it has made the object.
const SYNC_AT_WORK: SignedDuration = SignedDuration::from_secs(5);

pub async fn reconcile(backup: &Backup, context: &Context) -> Result<Action> {
    let store = context.caches.stores.named(backup, &backup.spec.store);
    if backup.metadata.deletion_timestamp.is_some() {
        return deletion::reconcile(backup, store.as_deref(), context).await;
    }
    if let Some(metadata) = missing_metadata(backup, context.options.watch.is_empty()) {
        return context
            .change(backup, json!({"metadata": metadata}))
            .await
            .map(|_| Action::await_change());
    }
    if backup.folder().is_some() && !backup.phase().is_final() {
        return await_sync(backup, context).await;
    }
    let next = run::reconcile(backup, context).await?;
    Ok(match store.filter(|store| needs_keep_mark(backup, store)) {
        None => next,
        Some(store) if record_keep(backup, &store, context).await?.is_ok() => {
            Action::requeue(LOOK_AGAIN)
        }
        Some(_) => Action::requeue(Duration::from_secs(60)),
    })
}

/// A controller with Roles alone loses them when a namespace is deleted, and could then never release a finalizer.
/// So it leaves none standing: there, only a deletion that is under way has one.
fn missing_metadata(backup: &Backup, may_add_finalizer: bool) -> Option<Value> {
    let has_finalizer = backup
        .finalizers()
        .iter()
        .any(|name| name == names::FINALIZER);
    if has_finalizer != (backup.spec.deletion_policy == DeletionPolicy::Delete)
        && (has_finalizer || may_add_finalizer)
    {
        return Some(json!({"finalizers": object::finalizers_with_ours(backup, !has_finalizer)}));
    }
    let written = backup
        .written_folder()
        .filter(|_| backup.spec.folder.is_none())?;
    let noted = backup.annotations().get(names::ANNOTATION_FOLDER);
    noted
        .is_none_or(|noted| noted != written)
        .then(|| json!({"annotations": {names::ANNOTATION_FOLDER: written}}))
}

async fn await_sync(backup: &Backup, context: &Context) -> Result<Action> {
    if backup.problem() == Some(Reason::BackupGone) {
        return Ok(Action::await_change());
    }
    if let Ok(left) =
        Duration::try_from(SYNC_AT_WORK - Timestamp::now().duration_since(backup.created_at()))
    {
        return Ok(Action::requeue(left));
    }
    let cause = "it stands for a backup in the bucket, and is not run again";
    let waiting = Failure::new(
        Reason::NotSynced,
        cause,
        format!("kubectl pg store sync {}", backup.spec.store),
    );
    run::report(
        context,
        backup,
        Phase::Pending,
        Readiness::Problem(waiting),
        false,
    )
    .await
    .map(|()| Action::await_change())
}

fn needs_keep_mark(backup: &Backup, store: &BackupStore) -> bool {
    let (recorded, generation) = backup.status.as_ref().map_or((None, None), |status| {
        (status.kept_in_bucket, status.kept_generation)
    });
    // In between, a release may have reached the bucket.
    let is_stale = if backup.spec.keep {
        recorded != Some(true) || generation != backup.metadata.generation
    } else {
        recorded == Some(true)
    };
    let may_write = store.spec.mode != StoreMode::ReadOnly && !backup.is_foreign();
    is_stale && backup.restorable_url().is_ok() && may_write
}

/// Takes the next step in writing `spec.keep` to the bucket, where it outlives the cluster.
async fn record_keep(
    backup: &Backup,
    store: &BackupStore,
    context: &Context,
) -> Result<Result<(), Failure>> {
    let (url, keep) = (
        backup.restorable_url().unwrap_or_default().into(),
        backup.spec.keep,
    );
    let task = context.task(backup, &store.spec, Work::Chore(Chore::Keep { url, keep }));
    let request = &format!("{:?}", backup.metadata.generation);
    match (Errand {
        noun: Backup::NOUN,
        subject: backup,
        owner: store,
        request,
        task,
    })
    .drive(context)
    .await?
    {
        State::UnderWay => {}
        State::Over(Ok(_)) => drop(
            context
                .apply_status(
                    backup,
                    "keep",
                    &json!({"keptInBucket": keep, "keptGeneration": backup.metadata.generation}),
                )
                .await?,
        ),
        State::Over(Err(failure)) => {
            events::publish(
                context,
                backup,
                &failure.reason.to_string(),
                &format!("cannot record keep: {}", failure.cause),
            )
            .await;
            return Ok(Err(failure));
        }
    }
    Ok(Ok(()))
}
