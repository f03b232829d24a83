//! Schedules: keep the CronJob in place, say how it is going, verify new backups and prune old ones.

mod cron_job;
mod status;

use std::time::Duration;

use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use kube::runtime::controller::Action;
use pg_api::condition::{self, SettingsStatus, VERIFIED};
use pg_api::health::History;
use pg_api::retention::{self, Situation};
use pg_api::schedule::ScheduleStatus;
use pg_api::{Backup, BackupSchedule, Failure, Phase, Reason, Restore, Run, cron, names};

use self::status::{Checks, Seen};
use crate::context::{Context, Result};
use crate::job::{Unmade, diagnosis, history};
use crate::{account, events};

/// The rest follow at the next reconcile, which their going brings about.
const PRUNED_AT_ONCE: usize = 20;

pub async fn reconcile(schedule: &BackupSchedule, context: &Context) -> Result<Action> {
    if schedule.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let problem = match put_in_place(schedule, context).await {
        Ok(()) => None,
        Err(Unmade::Problem(failure)) => Some(failure),
        Err(Unmade::Api(error)) => return Err(error),
    };
    let (obstacle, is_firing) = look_at_firings(schedule, context).await?;
    let (backups, now) = (context.caches.backups.beside(schedule), Timestamp::now());
    let made = backups
        .iter()
        .map(|backup| &**backup)
        .filter(|b| schedule.has_made(b) && b.metadata.deletion_timestamp.is_none());
    let history = &History::new(made);
    let checks = checks(schedule, history, context);
    let failed_verification = failed_verification(schedule, history, context);
    let seen = Seen {
        history,
        problem,
        checks,
        obstacle,
        failed_verification,
        now,
    };
    let (status, to_verify) = status::next(schedule, &seen);
    if let Some((backup, verify)) = to_verify.zip(schedule.spec.verify.as_ref()) {
        let restore = Restore::verifying(
            backup,
            &verification_of(backup),
            verify.depth,
            Default::default(),
        );
        match context
            .beside(schedule)
            .create(&PostParams::default(), &restore)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            result => drop(result?),
        }
    }
    if schedule.status.as_ref() != Some(&status) {
        context.apply_status(schedule, "", &status).await?;
    }
    prune(schedule, &status, history, context).await?;

    let moments = [
        status.next_run_at.map(|time| time.0),
        status.awaited_at.map(|time| time.0 + status::GRACE),
    ];
    let waits = moments
        .into_iter()
        .flatten()
        .filter_map(|moment| Duration::try_from(moment.duration_since(now)).ok());
    Ok(waits
        .chain(is_firing.then_some(Duration::from_secs(10)))
        .min()
        .map_or_else(Action::await_change, Action::requeue))
}

fn verification_of(backup: &Backup) -> String {
    names::shorten(&format!("{}-verify", backup.name_any()), 253)
}

/// How the checks of its connection and its store went. A backup that has succeeded since outweighs a failed one.
fn checks(schedule: &BackupSchedule, history: &History, context: &Context) -> Checks {
    let template = &schedule.spec.backup;
    let last_success = history
        .last_success()
        .map_or(Timestamp::MIN, Backup::started_at);
    let connection = context
        .caches
        .connections
        .named(schedule, &template.connection);
    let store = context.caches.stores.named(schedule, &template.store);
    let statuses: [(&str, &String, Option<&SettingsStatus>); 2] = [
        (
            "connection",
            &template.connection,
            connection
                .as_ref()
                .and_then(|connection| connection.status.as_ref()),
        ),
        (
            "store",
            &template.store,
            store.as_ref().and_then(|store| store.status.as_ref()),
        ),
    ];
    let mut checks = Checks::Passed;
    for (noun, name, status) in statuses {
        match status.and_then(|status| status.problem_since(last_success)) {
            Some(failure) => return Checks::Failed(failure.within(&format!("{noun} {name:?}"))),
            None if status.is_none_or(SettingsStatus::is_being_checked) => {
                checks = Checks::UnderWay
            }
            None => {}
        }
    }
    checks
}

/// Either a verdict on a backup, or the schedule's last verification that ended without one or cannot start.
fn failed_verification(
    schedule: &BackupSchedule,
    history: &History,
    context: &Context,
) -> Option<Failure> {
    let without_verdict = || {
        let name = schedule
            .status
            .as_ref()?
            .last_verification
            .as_ref()
            .filter(|_| schedule.spec.verify.is_some())?;
        let at = history
            .0
            .iter()
            .position(|backup| backup.metadata.name.as_ref() == Some(name))?;
        let has_verdict =
            |backup: &&Backup| condition::find(backup.conditions(), VERIFIED).is_some();
        if history.0[..=at].iter().any(has_verdict) {
            return None;
        }
        let backup = history.0[at];
        let run = context
            .caches
            .restores
            .named(backup, &verification_of(backup))?;
        let failure = condition::failure(run.ready()?)?;
        let has_failed = run.phase() == Phase::Failed && failure.reason != Reason::Cancelled;
        (has_failed || failure.reason.needs_a_person()).then_some((backup, failure))
    };
    let (backup, failure) = history.failed_verification().or_else(without_verdict)?;
    Some(failure.within(&format!(
        "nothing is pruned, because the verification of backup {:?} failed",
        backup.name_any()
    )))
}

/// A CronJob that is there stays as it is while the schedule is not valid, so that backups go on.
async fn put_in_place(schedule: &BackupSchedule, context: &Context) -> Result<(), Unmade> {
    let template = &schedule.spec.backup;
    schedule.cron().and(template.selection.validate())?;
    let store = context.caches.stores.named(schedule, &template.store);
    let settings = store
        .as_ref()
        .map(|store| store.spec.pod.clone())
        .unwrap_or_default();
    let name = names::cron_job(&schedule.name_any());
    let there = context
        .beside::<CronJob>(schedule)
        .get_metadata_opt(&name)
        .await?;
    if there.is_some_and(|there| {
        there
            .labels()
            .get(names::LABEL_RUN_KIND)
            .is_none_or(|kind| kind != "schedule")
    }) {
        let cause = format!("there is a CronJob {name:?} already, which is not ours");
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            cause,
            "give the schedule another name",
        )
        .into());
    }
    account::ensure(
        context,
        &schedule.namespace().unwrap_or_default(),
        names::CREATOR_ACCOUNT,
        None,
    )
    .await?;
    context
        .apply(&cron_job::build(
            schedule,
            &settings,
            &context.options.executor_image,
        ))
        .await?;
    let missing = |reason, noun, name| {
        Failure::new(
            reason,
            format!("there is no {noun} {name:?}"),
            format!("kubectl pg {noun} add {name}"),
        )
    };
    let connection = context
        .caches
        .connections
        .named(schedule, &template.connection);
    connection.ok_or_else(|| {
        missing(
            Reason::ConnectionNotFound,
            "connection",
            &template.connection,
        )
    })?;
    Ok(store
        .ok_or_else(|| missing(Reason::StoreNotFound, "store", &template.store))?
        .admit_backup()?)
}

/// What keeps a firing's pod from starting, and whether there is one to look at again.
async fn look_at_firings(
    schedule: &BackupSchedule,
    context: &Context,
) -> Result<(Option<Failure>, bool)> {
    let cron_job = names::cron_job(&schedule.name_any());
    for job in context.caches.jobs.beside(schedule) {
        if job
            .owner_references()
            .iter()
            .any(|owner| owner.name == cron_job)
            && !diagnosis::is_finished(&job)
        {
            let (pod, is_lingering) = (
                context.caches.pod_of(&job),
                history::end_if_lingering(context, &job).await?.is_some(),
            );
            let obstacle = diagnosis::inspect(context, &job, pod.as_deref()).await?;
            // Its pod has the settings of when it fired. Were it left to wait, it would hold up every later firing.
            if obstacle.is_some()
                && job
                    .creation_timestamp()
                    .is_some_and(|time| time.0 + status::GRACE * 5 < Timestamp::now())
            {
                context.delete(&*job, false).await?;
            }
            return Ok((
                obstacle,
                is_lingering || !pod.is_some_and(|pod| diagnosis::has_started(&pod)),
            ));
        }
    }
    Ok((None, false))
}

async fn prune(
    schedule: &BackupSchedule,
    status: &ScheduleStatus,
    history: &History<'_>,
    context: &Context,
) -> Result {
    let Ok(zone) = cron::zone(&schedule.spec.time_zone) else {
        return Ok(());
    };
    let (stores, restores) = (
        context.caches.stores.beside(schedule),
        context.caches.restores.beside(schedule),
    );
    let situation = Situation {
        retention: &schedule.spec.retention,
        zone,
        stores: &Vec::from_iter(stores.iter().map(|store| &**store)),
        restores: &Vec::from_iter(restores.iter().map(|restore| &**restore)),
        installation: Some(&context.installation),
        now: Timestamp::now(),
    };
    let awaits_its_verdict = |backup: &&Backup| {
        let is_to_be_verified =
            schedule.spec.verify.is_some() && status.last_verification == backup.metadata.name;
        is_to_be_verified && condition::find(backup.conditions(), VERIFIED).is_none()
    };
    let mut since_last_verdict = history
        .0
        .iter()
        .take_while(|backup| backup.verified_at().is_none());
    let after_a_success = history.last_finished().is_some_and(Backup::is_good)
        && !since_last_verdict.any(awaits_its_verdict)
        && Some(status.succeeded_generation) == schedule.metadata.generation;
    let unwanted = retention::plan(history.0.iter().copied(), &situation)
        .into_iter()
        .filter(|(_, reasons)| reasons.is_empty());
    let due: Vec<_> = unwanted
        .map(|(backup, _)| backup)
        .filter(|backup| after_a_success || backup.restorable_url().is_err())
        .collect();
    for backup in due.into_iter().rev().take(PRUNED_AT_ONCE) {
        // Both requests fail if the Backup has changed, as it has if someone has just marked it.
        let doomed = if backup.restorable_url().is_ok() {
            &context.change(backup, pg_api::object::doom(backup)).await?
        } else {
            backup
        };
        context.delete(doomed, true).await?;
        events::publish(
            context,
            backup,
            "Pruned",
            &format!("schedule {:?} no longer keeps it", schedule.name_any()),
        )
        .await;
    }
    Ok(())
}
