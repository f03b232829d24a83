//! The finalizer that drops an archive's replication slot. It is always removed in the end.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::archive::SLOT_DROPPED;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::condition::{self, Statement};
use pg_api::names::SLOT_FINALIZER;
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Chore, Task, Work};
use pg_api::{PostgresConnection, WalArchive};
use pg_core::{Failure, Reason};
use serde_json::json;

use super::deployment;
use crate::child::parent;
use crate::chore::{self, ChoreJob, ChoreState};
use crate::context::Context;
use crate::error::Result;
use crate::{events, lifecycle};

const TIMEOUT: SignedDuration = SignedDuration::from_hours(1);
const RETRY_DELAY: Duration = Duration::from_secs(30);

pub fn is_present(archive: &WalArchive) -> bool {
    archive
        .finalizers()
        .iter()
        .any(|name| name == SLOT_FINALIZER)
}

pub async fn finalize(archive: &WalArchive, context: &Context) -> Result<Action> {
    if !is_present(archive) {
        return Ok(Action::await_change());
    }
    let now = Timestamp::now();
    let deleted_at = archive.metadata.deletion_timestamp.as_ref();
    let has_timed_out = deleted_at.is_some_and(|at| now.duration_since(at.0) > TIMEOUT);
    let result = match drop_slot(archive, now, context).await? {
        ChoreState::InProgress if !has_timed_out => {
            return Ok(Action::requeue(chore::POLL_INTERVAL));
        }
        ChoreState::InProgress => Err(Failure::new(
            Reason::DeadlineExceeded,
            "it did not end in time",
            "",
        )),
        ChoreState::Succeeded(done) => Ok(done.summary),
        ChoreState::Failed(failure) => Err(failure),
    };
    let is_permanent = |failure: &Failure| {
        matches!(
            failure.reason,
            Reason::NotAllowed | Reason::ConnectionNotFound
        )
    };
    let is_over = has_timed_out || result.as_ref().err().is_none_or(is_permanent);
    let archive = report(archive, result, now, context).await?;
    if is_over {
        context
            .set_finalizer_named(SLOT_FINALIZER, &archive, false)
            .await?;
    }
    Ok(Action::requeue(RETRY_DELAY))
}

async fn drop_slot(archive: &WalArchive, now: Timestamp, context: &Context) -> Result<ChoreState> {
    // An archiver that still runs would make the slot again.
    deployment::delete(archive, context).await?;
    let pods = deployment::pods(archive, context);
    if !pods
        .iter()
        .all(|pod| lifecycle::has_ended_or_is_lost(pod, now))
    {
        return Ok(ChoreState::InProgress);
    }
    let others = context.caches.archives.in_namespace_of(archive);
    let has_the_slot = |other: &WalArchive| {
        other.has_the_folder_of(archive) && other.metadata.deletion_timestamp.is_none()
    };
    if let Some(other) = others.iter().find(|other| has_the_slot(other)) {
        let summary = format!("the slot stays, for archive {:?}", other.name_any());
        return Ok(ChoreState::Succeeded(summary.into()));
    }
    let connection = context
        .caches
        .connections
        .named(archive, &archive.spec.connection);
    let Some(connection) =
        connection.filter(|connection| connection.metadata.deletion_timestamp.is_none())
    else {
        if archive.labels().contains_key(LABEL_CLUSTER) {
            return Ok(ChoreState::Succeeded(
                String::from("its cluster is deleted").into(),
            ));
        }
        let cause = format!("there is no connection {:?}", archive.spec.connection);
        return Ok(ChoreState::Failed(Failure::new(
            Reason::ConnectionNotFound,
            cause,
            "",
        )));
    };
    if let Err(failure) = connection.admit_physical() {
        return Ok(ChoreState::Failed(failure));
    }
    job(archive, &connection, context)
        .start_or_poll(context)
        .await
}

/// The connection owns the Job, because the archive is about to disappear.
fn job<'a>(
    archive: &'a WalArchive,
    connection: &'a PostgresConnection,
    context: &Context,
) -> ChoreJob<'a, WalArchive, PostgresConnection> {
    let store = context.caches.stores.named(archive, &archive.spec.store);
    let store = BackupStoreSpec {
        pod: store
            .map(|store| store.spec.pod.clone())
            .unwrap_or_default(),
        ..Default::default()
    };
    let work = Work::Chore(Chore::DropSlot {
        slot: archive.slot(),
    });
    ChoreJob {
        parent_kind: parent::ARCHIVE,
        parent: archive,
        owner: connection,
        request_id: String::new(),
        task: Task {
            connection: connection.spec.clone(),
            ..context.task(archive, &store, work)
        },
    }
}

/// Writes the condition and an Event, unless the condition says the same. Returns the archive as it is then.
async fn report(
    archive: &WalArchive,
    result: Result<String, Failure>,
    now: Timestamp,
    context: &Context,
) -> Result<WalArchive> {
    let statement = match result {
        Ok(summary) => Statement::new(SLOT_DROPPED, Some(true), "Dropped", summary),
        Err(failure) => {
            let by_hand = format!(
                "on the server, run: SELECT pg_drop_replication_slot('{}')",
                archive.slot()
            );
            let failure = failure.within("the slot is NOT dropped, and still keeps WAL");
            Statement::denied(SLOT_DROPPED, &failure.with_hint(by_hand))
        }
    };
    let condition = statement.condition(archive.conditions(), archive.metadata.generation, now);
    if condition::find(archive.conditions(), SLOT_DROPPED) == Some(&condition) {
        return Ok(archive.clone());
    }
    events::publish(context, archive, &condition.reason, &condition.message).await;
    context
        .apply_status(archive, "deletion", &json!({"conditions": [condition]}))
        .await
}
