//! Reconciles a BackupStore: validates it, checks that a Job can reach its bucket, and syncs it.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::condition::{self, Answered, SYNCED};
use pg_api::task::{Chore, Work};
use pg_api::{BackupStore, Run, names};
use pg_core::{Failure, Reason};

use super::check::is_new_request;
use super::status::StatusUpdate;
use crate::child::parent;
use crate::chore::{self, ChoreJob, ChoreState};
use crate::context::Context;
use crate::error::Result;

pub async fn reconcile(store: &BackupStore, context: &Context) -> Result<Action> {
    let mut update = StatusUpdate::new(store, store.status.as_ref(), store.spec.validate());
    update.doubted_at = bucket_last_missed_at(store, context);
    let task = context.task(store, &store.spec, Work::Chore(Chore::CheckStore));
    let check_wait = update
        .check_if_due(parent::STORE, &store.spec, task, context)
        .await?;
    let sync_wait = sync_if_due(store, &mut update, context).await?;
    let wait = [check_wait, sync_wait].into_iter().flatten().min();
    update.write(wait, context).await
}

/// When a run or a sync last found no bucket. Only a check takes the store's backups out
/// of what `status` and `latest` count on.
fn bucket_last_missed_at(store: &BackupStore, context: &Context) -> Option<Timestamp> {
    let caches = &context.caches;
    let is_in_store = |name: &String| {
        let backup = caches.backups.named(store, name);
        backup.is_some_and(|backup| backup.spec.store == store.name_any())
    };
    let mut times = Vec::new();
    for restore in caches.restores.in_namespace_of(store) {
        if found_no_bucket(&*restore) && is_in_store(&restore.spec.source.backup) {
            times.extend(restore.completed_at());
        }
    }
    for backup in caches.backups.in_namespace_of(store) {
        if found_no_bucket(&*backup)
            && (backup.spec.store == store.name_any()
                || backup.spec.copy_of.iter().any(is_in_store))
        {
            times.extend(backup.completed_at());
        }
    }
    if let Some(status) = &store.status
        && let Some(failure) =
            condition::find(&status.conditions, SYNCED).and_then(condition::failure)
        && failure.reason == Reason::BucketNotFound
    {
        times.extend(status.sync.as_ref().map(|sync| sync.at.0));
    }
    times.into_iter().max()
}

fn found_no_bucket(run: &impl Run) -> bool {
    run.problem() == Some(Reason::BucketNotFound)
}

/// Starts or polls a sync that is due, and records its result. Returns when to look again.
async fn sync_if_due(
    store: &BackupStore,
    update: &mut StatusUpdate<'_, BackupStore>,
    context: &Context,
) -> Result<Option<Duration>> {
    let request = store.annotations().get(names::ANNOTATION_SYNC);
    let request = request.cloned().unwrap_or_default();
    let last = update.status.sync.as_ref();
    let wait = until_due(&request, last, store.spec.sync_interval_seconds, update.now);
    if wait != Some(Duration::ZERO) {
        return Ok(wait);
    }
    let result = match start_or_poll_sync(store, &request, last, context).await? {
        ChoreState::InProgress => return Ok(Some(chore::POLL_INTERVAL)),
        ChoreState::Succeeded(done) => Ok(done),
        ChoreState::Failed(failure) => Err(failure),
    };
    // After a sync of this namespace's own folder, the listing of the last check is out of date.
    if result.is_ok() && requested_namespace(&request).is_none() {
        update.status.contents = None;
    }
    update.set_result(SYNCED, result);
    update.status.sync = Some(Answered {
        request,
        at: Time(update.now),
    });
    Ok(None)
}

/// The time until the next sync, or `None` if none is planned.
fn until_due(
    request: &str,
    last: Option<&Answered>,
    interval_seconds: Option<i64>,
    now: Timestamp,
) -> Option<Duration> {
    if is_new_request(request, last) {
        return Some(Duration::ZERO);
    }
    let last_second = last.map_or(0, |last| last.at.0.as_second());
    let seconds_left = last_second + interval_seconds? - now.as_second();
    Some(Duration::from_secs(seconds_left.try_into().unwrap_or(0)))
}

/// A request of the form `ID/NAMESPACE` asks for a sync of that namespace's folder only.
fn requested_namespace(request: &str) -> Option<&str> {
    let (_, namespace) = request.split_once('/')?;
    Some(namespace)
}

async fn start_or_poll_sync(
    store: &BackupStore,
    request: &str,
    last: Option<&Answered>,
    context: &Context,
) -> Result<ChoreState> {
    let namespaces = match requested_namespace(request) {
        Some(namespace) if is_new_request(request, last) => vec![namespace.to_owned()],
        _ => {
            let own = store.namespace().into_iter();
            own.chain(store.spec.import_from.clone()).collect()
        }
    };
    if let Err(failure) = admit_sync(store, &namespaces) {
        return Ok(ChoreState::Failed(failure));
    }
    let last_sync = last.map(|last| last.at.0);
    let job = ChoreJob {
        parent_kind: parent::STORE,
        parent: store,
        owner: store,
        request_id: format!("{request}/{last_sync:?}"),
        task: context.task(store, &store.spec, Work::Chore(Chore::Sync { namespaces })),
    };
    job.start_or_poll(context).await
}

fn admit_sync(store: &BackupStore, namespaces: &[String]) -> Result<(), Failure> {
    store.spec.validate()?;
    for namespace in namespaces {
        store.admit_import(namespace)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sync_is_due_for_each_new_request_and_after_each_interval() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let last = Answered {
            request: "a".into(),
            at: Time(at(100)),
        };
        let due = |request, last, interval| {
            until_due(request, last, interval, at(130)).map(|wait| wait.as_secs())
        };
        assert_eq!(due("", None, None), None);
        assert_eq!(due("a", Some(&last), None), None);
        assert_eq!(due("a", None, None), Some(0));
        assert_eq!(due("b", Some(&last), Some(60)), Some(0));
        assert_eq!(due("", None, Some(60)), Some(0));
        assert_eq!(due("a", Some(&last), Some(60)), Some(30));
    }
}
