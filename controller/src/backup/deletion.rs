//! The finalizer that deletes a Backup's data. In any doubt the data stays, and the finalizer always lets go.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::backup::DeletionPolicy;
use pg_api::condition::{self, DATA_DELETED, Statement};
use pg_api::task::{Chore, Work};
use pg_api::{Backup, BackupStore, Failure, Reason, Run, names, object, retention};
use serde_json::json;

use crate::chore::{Errand, LOOK_AGAIN, State};
use crate::context::{Context, Result};
use crate::events;

/// How long a deletion that fails is tried again.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1);

pub async fn reconcile(
    backup: &Backup,
    store: Option<&BackupStore>,
    context: &Context,
) -> Result<Action> {
    if !backup
        .finalizers()
        .iter()
        .any(|name| name == names::FINALIZER)
    {
        return Ok(Action::await_change());
    }
    let (now, since) = (
        Timestamp::now(),
        backup
            .metadata
            .deletion_timestamp
            .as_ref()
            .map(|time| time.0),
    );
    let is_late = since.is_some_and(|since| now.duration_since(since) > PATIENCE);
    let (statement, is_last) = match delete(backup, store, context).await? {
        State::UnderWay if !is_late => return Ok(Action::requeue(LOOK_AGAIN)),
        State::UnderWay => (
            Statement::new(
                DATA_DELETED,
                None,
                "DeadlineExceeded",
                "the deletion did not end in time",
            ),
            true,
        ),
        State::Over(Ok(done)) => (
            Statement::new(DATA_DELETED, Some(true), "Deleted", done.summary),
            true,
        ),
        State::Over(Err(failure)) => (
            Statement::denied(DATA_DELETED, &failure),
            is_late || is_for_good(&failure),
        ),
    };
    let said = statement.condition(backup.conditions(), backup.metadata.generation, now);
    let mut backup = backup.clone();
    if condition::find(backup.conditions(), DATA_DELETED) != Some(&said) {
        let cause = Failure::split_message(&said.message).0;
        let words = if said.status == "True" {
            cause.into()
        } else {
            format!("the data is not deleted: {cause}")
        };
        events::publish(context, &backup, &said.reason, &words).await;
        backup = context
            .apply_status(&backup, "deletion", &json!({"conditions": [said]}))
            .await?;
    }
    if is_last {
        context
            .change(
                &backup,
                json!({"metadata": {"finalizers": object::finalizers_with_ours(&backup, false)}}),
            )
            .await?;
    }
    Ok(Action::requeue(Duration::from_secs(30)))
}

fn is_for_good(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::NotAllowed
            | Reason::StoreNotFound
            | Reason::NotSynced
            | Reason::InvalidConfiguration
            | Reason::UnsupportedFormat
    )
}

async fn delete(backup: &Backup, store: Option<&BackupStore>, context: &Context) -> Result<State> {
    let refuse = |reason, cause: String| {
        Ok(State::Over(Err(Failure::new(
            reason,
            cause,
            "kubectl pg store sync brings the object back",
        ))))
    };
    if backup.awaits_sync() {
        return refuse(
            Reason::NotSynced,
            "no sync had found its folder, so nothing in the bucket was touched".into(),
        );
    }
    // A run that is under way removes its own folder when its Job goes.
    let Ok(url) = backup.restorable_url() else {
        return Ok(State::Over(Ok(String::from("it had no data").into())));
    };
    let Some(store) = store else {
        return refuse(
            Reason::StoreNotFound,
            format!("there is no store {:?}", backup.spec.store),
        );
    };
    let task = context.task(
        backup,
        &store.spec,
        Work::Chore(Chore::Delete { url: url.into() }),
    );
    let errand = Errand {
        noun: Backup::NOUN,
        subject: backup,
        owner: store,
        request: "",
        task,
    };
    // What has begun cannot be refused any more.
    if context
        .caches
        .jobs
        .named(backup, &errand.job_name())
        .is_some()
    {
        return errand.drive(context).await;
    }
    if backup.spec.deletion_policy == DeletionPolicy::Retain {
        return refuse(Reason::NotAllowed, "its deletionPolicy is Retain".into());
    }
    let needs_it = |other: &Backup| {
        other.restorable_url() == Ok(url) && other.metadata.deletion_timestamp.is_none()
    };
    if let Some(twin) = context
        .caches
        .backups
        .beside(backup)
        .iter()
        .find(|other| needs_it(other))
    {
        return refuse(
            Reason::NotAllowed,
            format!("backup {:?} stands for the same folder", twin.name_any()),
        );
    }
    if let Err(failure) =
        store.admit_deletion(backup, Some(&context.installation), Timestamp::now())
    {
        return Ok(State::Over(Err(failure)));
    }
    let restores = context.caches.restores.beside(backup);
    if retention::is_being_restored(
        backup,
        &Vec::from_iter(restores.iter().map(|restore| &**restore)),
    ) {
        return Ok(State::UnderWay);
    }
    if super::needs_keep_mark(backup, store) {
        return Ok(super::record_keep(backup, store, context)
            .await?
            .map_or_else(|failure| State::Over(Err(failure)), |()| State::UnderWay));
    }
    errand.drive(context).await
}
