//! A connection's notifications. The controller decides what to say, and a Job says it: the controller
//! reads no Secret, and calls no tenant's URL. No backup waits for that Job.

mod decide;
mod facts;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pg_api::notification::{Delivery, NoticeEvent, Notifications};
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Chore, Done, Work};
use pg_api::{PostgresConnection, names};
use pg_core::{Failure, Reason};

use self::facts::Facts;
use crate::caches::borrowed;
use crate::child::parent;
use crate::chore::{self, ChoreJob, ChoreState};
use crate::context::Context;
use crate::error::Result;

/// The pauses between the tries for one notice.
const PAUSES: [SignedDuration; 4] = [
    SignedDuration::from_secs(15),
    SignedDuration::from_mins(1),
    SignedDuration::from_mins(5),
    SignedDuration::from_mins(15),
];

#[derive(Default)]
pub struct Outcome {
    /// For the connection's status.
    pub notifications: Option<Notifications>,
    /// The result of a try that has just ended.
    pub delivery: Option<Result<Done, Failure>>,
    /// When to look again.
    pub wait: Option<Duration>,
}

/// A notice is first written to the status, and sent at a later reconcile. So a restart of the
/// controller neither loses nor repeats it.
pub async fn reconcile(
    connection: &PostgresConnection,
    store: BackupStoreSpec,
    context: &Context,
) -> Result<Outcome> {
    let Some(secret) = &connection.spec.notify_secret else {
        return Ok(Outcome::default());
    };
    let now = Timestamp::now();
    let before = connection
        .status
        .as_ref()
        .and_then(|status| status.notifications.as_ref());
    let Some(pending) = before.and_then(|before| before.pending.as_ref()) else {
        let notifications = decide::next(before, &facts(connection, context), now);
        return Ok(Outcome {
            notifications: Some(notifications),
            ..Default::default()
        });
    };
    let mut outcome = Outcome {
        notifications: before.cloned(),
        ..Default::default()
    };
    if let Ok(time_left) = Duration::try_from(pending.due_at.0.duration_since(now)) {
        outcome.wait = Some(time_left);
        return Ok(outcome);
    }

    let chore = Chore::Notify {
        secret: secret.clone(),
        notice: pending.notice.clone(),
    };
    let job = ChoreJob {
        parent_kind: parent::CONNECTION,
        parent: connection,
        owner: connection,
        request_id: names::spec_digest(&before),
        task: context.task(connection, &store, Work::Chore(chore)),
    };
    let result = match job.start_or_poll(context).await? {
        ChoreState::InProgress => {
            outcome.wait = Some(chore::POLL_INTERVAL);
            return Ok(outcome);
        }
        ChoreState::Succeeded(done) => Ok(done),
        ChoreState::Failed(failure) => Err(failure),
    };
    let retry = result
        .as_ref()
        .err()
        .and_then(|failure| next_try(pending, failure, now));
    outcome.notifications.get_or_insert_default().pending = retry;
    // A success is for the ping URL alone, and there may be none.
    let has_told_nobody = result.as_ref().is_ok_and(|done| done.summary.is_empty());
    outcome.delivery = (!has_told_nobody).then_some(result);
    Ok(outcome)
}

/// A late ping of a success would only hold up what is to be said next.
fn next_try(pending: &Delivery, failure: &Failure, now: Timestamp) -> Option<Delivery> {
    if failure.reason == Reason::EndpointRefused || pending.notice.event == NoticeEvent::Succeeded {
        return None;
    }
    let pause = PAUSES.get(pending.failures as usize)?;
    Some(Delivery {
        notice: pending.notice.clone(),
        due_at: Time(now + *pause),
        failures: pending.failures + 1,
    })
}

fn facts(connection: &PostgresConnection, context: &Context) -> Facts {
    let caches = &context.caches;
    Facts::of(
        connection,
        &borrowed(&caches.backups.in_namespace_of(connection)),
        &borrowed(&caches.schedules.in_namespace_of(connection)),
        &borrowed(&caches.archives.in_namespace_of(connection)),
    )
}
