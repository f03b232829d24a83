//! Reconciles a BackupSchedule: applies its CronJob, reports its status, verifies and copies new
//! backups, and prunes old ones.

mod copies;
mod cron_job;
mod current_job;
pub mod prune;
mod status;
pub mod verification;

use std::time::Duration;

use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::condition::SettingsStatus;
use pg_api::health::History;
use pg_api::schedule::ScheduleStatus;
use pg_api::{Backup, BackupSchedule, names};
use pg_core::{Failure, Reason};

use self::status::{Checks, ScheduleFacts};
use crate::caches::borrowed;
use crate::child::{self, parent};
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::{account, pull_secret};

/// How often to look at a Job of the CronJob whose pod has not started. Events are not watched.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

pub async fn reconcile(schedule: &BackupSchedule, context: &Context) -> Result<Action> {
    if schedule.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let problem = match apply_cron_job(schedule, context).await {
        Ok(()) => check_references(schedule, context).err(),
        Err(ReconcileError::Problem(failure)) => Some(failure),
        Err(ReconcileError::Api(error)) => return Err(error),
    };
    let current_job = current_job::supervise(schedule, context).await?;

    let mut backups = context.caches.backups.in_namespace_of(schedule);
    backups.retain(|backup| backup.metadata.deletion_timestamp.is_none());
    let backups = borrowed(&backups);
    let history = History::new(
        backups
            .iter()
            .copied()
            .filter(|backup| schedule.has_made(backup)),
    );
    let now = Timestamp::now();
    let stores = context.caches.stores.in_namespace_of(schedule);
    let copying = copies::next(schedule, &history, &backups, &borrowed(&stores), now);
    let facts = ScheduleFacts {
        history: &history,
        problem,
        checks: checks(schedule, &history, context),
        obstacle: current_job.obstacle,
        failed_verification: verification::failure(schedule, &history, context),
        copied: copying.statement,
        now,
    };
    let update = status::next(schedule, &facts);

    if let Some(backup) = update.to_verify {
        verification::start(schedule, backup, context).await?;
    }
    if let Some(copy) = &copying.to_start {
        context.create_if_absent(schedule, copy).await?;
    }
    if schedule.status.as_ref() != Some(&update.status) {
        context.apply_status(schedule, "", &update.status).await?;
    }
    prune::prune(schedule, &update.status, &history, &backups, context).await?;
    Ok(next_action(
        &update.status,
        copying.retry_at,
        current_job.needs_polling,
        now,
    ))
}

/// The status changes by itself when a backup becomes due, and when it counts as missed.
fn next_action(
    status: &ScheduleStatus,
    next_copy_at: Option<Timestamp>,
    needs_polling: bool,
    now: Timestamp,
) -> Action {
    let due_at = status.next_run_at.as_ref().map(|time| time.0);
    let missed_at = status.awaited_at.as_ref().map(|at| at.0 + status::GRACE);
    let mut waits: Vec<_> = [due_at, missed_at, next_copy_at]
        .into_iter()
        .flatten()
        .filter_map(|time| Duration::try_from(time.duration_since(now)).ok())
        .collect();
    if needs_polling {
        waits.push(POLL_INTERVAL);
    }
    match waits.into_iter().min() {
        Some(wait) => Action::requeue(wait),
        None => Action::await_change(),
    }
}

/// While the schedule is not valid, an existing CronJob stays as it is, so that backups continue.
async fn apply_cron_job(
    schedule: &BackupSchedule,
    context: &Context,
) -> Result<(), ReconcileError> {
    let template = &schedule.spec.backup;
    schedule.cron()?;
    template.selection.validate()?;
    template
        .method
        .admit(&template.selection, &template.reading)?;

    let name = names::cron_job(&schedule.name_any());
    let cron_jobs = context.api::<CronJob>(schedule);
    if let Some(existing) = cron_jobs.get_metadata_opt(&name).await?
        && child::parent_kind(&existing) != Some(parent::SCHEDULE)
    {
        let cause = format!("there is a CronJob {name:?} already, which kubectl pg did not create");
        let hint = "give the schedule another name";
        return Err(Failure::new(Reason::InvalidConfiguration, cause, hint).into());
    }

    let namespace = schedule.namespace().unwrap_or_default();
    account::ensure(context, &namespace, names::CREATOR_ACCOUNT, None).await?;
    let store = context.caches.stores.named(schedule, &template.store);
    let mut pod_settings = store
        .map(|store| store.spec.pod.clone())
        .unwrap_or_default();
    pull_secret::add(
        &mut pod_settings,
        &namespace,
        names::CREATOR_ACCOUNT,
        context,
    )
    .await?;
    let image = &context.options.executor_image;
    let limit_ranges = context.caches.limit_ranges.in_namespace_of(schedule);
    let cron_job = cron_job::build(schedule, &pod_settings, &limit_ranges, image);
    context.apply(&cron_job).await?;
    Ok(())
}

/// Fails unless the connection and the stores exist, and the stores accept backups.
fn check_references(schedule: &BackupSchedule, context: &Context) -> Result<(), Failure> {
    let caches = &context.caches;
    let connection = &schedule.spec.backup.connection;
    let store = &schedule.spec.backup.store;
    let missing = |reason, noun: &str, name: &str| {
        let cause = format!("there is no {noun} {name:?}");
        Failure::new(reason, cause, format!("kubectl pg {noun} add {name}"))
    };
    let Some(found) = caches.connections.named(schedule, connection) else {
        let reason = Reason::ConnectionNotFound;
        return Err(missing(reason, "connection", connection));
    };
    if !schedule.spec.backup.method.is_logical() {
        found.admit_physical()?;
    }
    let find_store = |name: &str| {
        let found = caches.stores.named(schedule, name);
        found.ok_or_else(|| missing(Reason::StoreNotFound, "store", name))
    };
    let store = find_store(store)?;
    store.admit_backup()?;
    if let Some(copy_to) = &schedule.spec.copy_to {
        store.admit_new_backups_copied_to(&*find_store(&copy_to.store)?)?;
    }
    Ok(())
}

/// A failed check does not count if a backup has succeeded since it began to fail.
fn checks(schedule: &BackupSchedule, history: &History, context: &Context) -> Checks {
    let caches = &context.caches;
    let template = &schedule.spec.backup;
    let connection = caches.connections.named(schedule, &template.connection);
    let store = caches.stores.named(schedule, &template.store);
    let statuses = [
        (
            format!("connection {:?}", template.connection),
            connection.as_ref().and_then(|found| found.status.as_ref()),
        ),
        (
            format!("store {:?}", template.store),
            store.as_ref().and_then(|found| found.status.as_ref()),
        ),
    ];
    let last_success = history.last_success();
    let last_success = last_success.map_or(Timestamp::MIN, Backup::started_at);
    let mut checks = Checks::Passed;
    for (subject, status) in statuses {
        if let Some(failure) = status.and_then(|status| status.problem_since(last_success)) {
            return Checks::Failed(failure.within(&subject));
        }
        if status.is_none_or(SettingsStatus::is_being_checked) {
            checks = Checks::InProgress;
        }
    }
    checks
}
