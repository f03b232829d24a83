//! What a schedule's status should say, and whether a backup is now to be verified.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::condition::{self, READY, Statement, UP_TO_DATE, VERIFIED};
use pg_api::health::History;
use pg_api::schedule::{Outcome, ScheduleStatus};
use pg_api::{Backup, BackupSchedule, Failure, Reason, Run, names};

/// How long after its due time a backup may take to appear.
pub const GRACE: SignedDuration = SignedDuration::from_mins(2);

/// Of the schedule's connection and store.
pub enum Checks {
    /// Or there are to be none.
    Passed,
    UnderWay,
    Failed(Failure),
}

pub struct Seen<'a> {
    pub history: &'a History<'a>,
    /// Why the CronJob is not in place, or its backups cannot start.
    pub problem: Option<Failure>,
    pub checks: Checks,
    /// Why the CronJob's own pod cannot start.
    pub obstacle: Option<Failure>,
    pub failed_verification: Option<Failure>,
    pub now: Timestamp,
}

pub fn next<'a>(
    schedule: &BackupSchedule,
    seen: &Seen<'a>,
) -> (ScheduleStatus, Option<&'a Backup>) {
    let (before, generation) = (
        schedule.status.clone().unwrap_or_default(),
        schedule.metadata.generation,
    );
    let outcome = |backup: &Backup| Outcome {
        backup: backup.name_any(),
        at: Time(backup.started_at()),
    };
    let cron = schedule.cron().ok().filter(|_| !schedule.spec.suspend);
    let next_after = |time| cron.as_ref()?.next_after(time);
    let is_same_spec = condition::find_ready(&before.conditions)
        .is_some_and(|ready| ready.observed_generation == generation);
    let started = seen
        .history
        .0
        .iter()
        .filter(|backup| backup.spec.folder.is_none())
        .map(|backup| backup.created_at())
        .max();
    let awaited = match before
        .awaited_at
        .as_ref()
        .map(|time| time.0)
        .filter(|_| is_same_spec && cron.is_some())
    {
        // The clocks of the control plane may differ a little.
        Some(due) if started.is_none_or(|started| started + SignedDuration::from_secs(5) < due) => {
            Some(due)
        }
        Some(due) => next_after(due.max(started.unwrap_or(due))),
        None => next_after(seen.now),
    };
    let success = seen.history.last_success();
    let is_new = |backup: &&Backup| {
        before
            .last_success
            .as_ref()
            .is_none_or(|last| last.at.0 <= backup.started_at() && last.backup != backup.name_any())
    };
    let new_success = success
        .filter(is_new)
        .filter(|backup| backup.spec.folder.is_none());
    let every = schedule
        .spec
        .verify
        .as_ref()
        .map_or(0, |verify| verify.every);
    let left = before.unverified_left.min(every - 1);
    let to_verify = new_success
        .filter(|backup| left == 0 && condition::find(backup.conditions(), VERIFIED).is_none());
    let verified = seen
        .failed_verification
        .as_ref()
        .map(|failure| Statement::denied(VERIFIED, failure));
    let statements = [readiness(seen), up_to_date(schedule, seen, awaited)]
        .into_iter()
        .chain(verified);
    let status = ScheduleStatus {
        conditions: statements
            .map(|said| said.condition(&before.conditions, generation, seen.now))
            .collect(),
        cron_job: Some(names::cron_job(&schedule.name_any())),
        last_success: success.map(outcome),
        last_failure: seen
            .history
            .last_failure()
            .map(outcome)
            .or(before.last_failure.clone()),
        next_run_at: next_after(seen.now).map(Time),
        awaited_at: awaited.map(Time),
        // A success that is seen together with a new spec may well be the older of the two.
        succeeded_generation: new_success
            .and(generation)
            .filter(|_| is_same_spec)
            .unwrap_or(before.succeeded_generation),
        last_verification: to_verify
            .map(ResourceExt::name_any)
            .or(before.last_verification.clone()),
        unverified_left: new_success
            .map_or(left, |_| if left == 0 { every - 1 } else { left - 1 })
            .max(0),
    };
    (status, to_verify)
}

fn readiness(seen: &Seen) -> Statement {
    let configured = |truth, message| Statement::new(READY, truth, "Configured", message);
    match (&seen.problem, &seen.checks) {
        (Some(failure), _) | (None, Checks::Failed(failure)) => Statement::denied(READY, failure),
        (None, Checks::UnderWay) => configured(
            None,
            "the CronJob is in place; its connection or store is being checked",
        ),
        (None, Checks::Passed) => configured(Some(true), "the CronJob is in place"),
    }
}

fn up_to_date(schedule: &BackupSchedule, seen: &Seen, awaited: Option<Timestamp>) -> Statement {
    let denied = |failure: Failure| Statement::denied(UP_TO_DATE, &failure);
    let of = |backup: &Backup, failure: Failure| {
        failure.within(&format!("backup {:?}", backup.name_any()))
    };
    let unfinished = seen
        .history
        .0
        .iter()
        .find(|backup| !backup.phase().is_final() && backup.folder().is_none());
    let stuck =
        unfinished.and_then(|backup| Some(of(backup, condition::failure(backup.ready()?)?)));
    if schedule.spec.suspend {
        return Statement::new(UP_TO_DATE, None, "Suspended", "no backup is started");
    }
    if let Some(failure) = stuck
        .or(seen.obstacle.clone())
        .filter(|failure| failure.reason != Reason::Queued)
    {
        return denied(failure);
    }
    if let Some(due) = awaited.filter(|&due| seen.now >= due + GRACE) {
        let (why, hint) = match unfinished {
            Some(backup) => (
                format!(": backup {:?} is still running", backup.name_any()),
                "make the schedule rarer, or its backups incremental".into(),
            ),
            None => (
                String::new(),
                format!(
                    "kubectl describe cronjob {}",
                    names::cron_job(&schedule.name_any())
                ),
            ),
        };
        return denied(Failure::new(
            Reason::BackupMissed,
            format!("the backup that was due at {due} has not started{why}"),
            hint,
        ));
    }
    let Some(last) = seen.history.last_finished() else {
        return Statement::new(
            UP_TO_DATE,
            None,
            "NoBackupYet",
            "no backup has finished yet",
        );
    };
    match last
        .conditions()
        .iter()
        .find_map(condition::failure)
        .filter(|_| !last.is_good())
    {
        Some(failure) => denied(Failure {
            reason: Reason::BackupFailed,
            ..of(last, failure)
        }),
        None => Statement::new(
            UP_TO_DATE,
            Some(true),
            "Succeeded",
            format!("backup {:?} succeeded", last.name_any()),
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    struct Story {
        schedule: BackupSchedule,
        backups: Vec<Backup>,
    }

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    impl Story {
        fn new() -> Self {
            let spec = json!({"cron": "@hourly", "backup": {"connection": "db", "store": "s"}, "verify": {"every": 3}});
            Self {
                schedule: from_value(
                    json!({"metadata": {"name": "s", "generation": 1}, "spec": spec}),
                )
                .unwrap(),
                backups: Vec::new(),
            }
        }

        fn backup(&mut self, minute: i64, phase: &str, reason: &str) {
            let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": at(0)});
            let status = json!({"phase": phase, "url": "s3://b/n/db/f", "conditions": [ready]});
            let metadata = json!({"name": minute.to_string(), "creationTimestamp": at(minute)});
            self.backups.push(
                from_value(json!({"metadata": metadata, "spec": {"connection": "db", "store": "s"}, "status": status}))
                    .unwrap(),
            );
        }

        /// The reason of `UpToDate`, and whether a backup is to be verified.
        fn look(&mut self, minute: i64) -> (String, bool) {
            let history = &History::new(&self.backups);
            let (status, to_verify) = next(
                &self.schedule,
                &Seen {
                    history,
                    problem: None,
                    checks: Checks::Passed,
                    obstacle: None,
                    failed_verification: None,
                    now: at(minute),
                },
            );
            (
                self.schedule.status.insert(status).conditions[1]
                    .reason
                    .clone(),
                to_verify.is_some(),
            )
        }
    }

    #[test]
    fn a_schedule_is_behind_while_a_due_backup_is_missing_stuck_or_failed() {
        let mut story = Story::new();
        assert_eq!(
            [1, 61, 62, 500].map(|minute| story.look(minute).0),
            ["NoBackupYet", "NoBackupYet", "BackupMissed", "BackupMissed"]
        );
        story.backup(540, "Succeeded", "Succeeded");
        assert_eq!(
            [541, 601, 602].map(|minute| story.look(minute).0),
            ["Succeeded", "Succeeded", "BackupMissed"]
        );
        story.backup(603, "Failed", "DatabaseUnreachable");
        assert_eq!(story.look(604).0, "BackupFailed");
        story.backup(660, "Pending", "SecretNotFound");
        assert_eq!(story.look(660).0, "SecretNotFound");
        story.schedule.spec.suspend = true;
        assert_eq!(story.look(999).0, "Suspended");
        assert_eq!(story.schedule.status.unwrap().next_run_at, None);
    }

    #[test]
    fn a_new_rule_waits_for_a_success_that_is_known_to_come_after_it() {
        let mut story = Story::new();
        story.look(1);
        story.schedule.metadata.generation = Some(2);
        let generations = [60, 120].map(|minute| {
            story.backup(minute, "Succeeded", "Succeeded");
            story.look(minute);
            story.schedule.status.as_ref().unwrap().succeeded_generation
        });
        assert_eq!(generations, [0, 2]);
    }

    #[test]
    fn every_third_success_is_verified_once_whatever_retention_has_removed() {
        let mut story = Story::new();
        let verified = [1, 2, 3, 4, 5].map(|hour| {
            story.backups.clear();
            story.backup(hour * 60, "Succeeded", "Succeeded");
            [story.look(hour * 60).1, story.look(hour * 60 + 1).1]
        });
        assert_eq!(
            verified,
            [
                [true, false],
                [false; 2],
                [false; 2],
                [true, false],
                [false; 2]
            ]
        );
    }
}
