//! Decides what a schedule's status says, and whether a backup must now be verified.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::condition::{self, READY, Statement, UP_TO_DATE, VERIFIED};
use pg_api::cron::Cron;
use pg_api::health::History;
use pg_api::schedule::{Outcome, ScheduleStatus};
use pg_api::{Backup, BackupSchedule, Run, names};
use pg_core::{Failure, Reason};

/// A backup counts as missed if it has not been created this long after its due time.
pub const GRACE: SignedDuration = SignedDuration::from_mins(2);
/// How much the clocks of the control plane may differ.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// The state of the checks of the schedule's connection and store.
pub enum Checks {
    /// They passed, or they are skipped.
    Passed,
    InProgress,
    Failed(Failure),
}

/// What the reconciler found out about a schedule.
pub struct ScheduleFacts<'a> {
    /// The schedule's own backups.
    pub history: &'a History<'a>,
    /// Why the CronJob could not be applied, or why its backups cannot start.
    pub problem: Option<Failure>,
    pub checks: Checks,
    /// Why the CronJob's own pod cannot start.
    pub obstacle: Option<Failure>,
    pub failed_verification: Option<Failure>,
    /// The `Copied` condition, if the schedule makes copies.
    pub copied: Option<Statement>,
    pub now: Timestamp,
}

pub struct Update<'a> {
    pub status: ScheduleStatus,
    pub to_verify: Option<&'a Backup>,
}

pub fn next<'a>(schedule: &BackupSchedule, facts: &ScheduleFacts<'a>) -> Update<'a> {
    let before = schedule.status.clone().unwrap_or_default();
    let generation = schedule.metadata.generation;
    let is_same_spec = condition::find_ready(&before.conditions)
        .is_some_and(|ready| ready.observed_generation == generation);
    let mut status = before.clone();
    status.cron_job = Some(names::cron_job(&schedule.name_any()));

    let awaited_before = match &before.awaited_at {
        Some(time) if is_same_spec => Some(time.0),
        _ => None,
    };
    let cron = schedule.cron().ok().filter(|_| !schedule.spec.suspend);
    let awaited = cron
        .as_ref()
        .and_then(|cron| awaited_backup(cron, awaited_before, facts));
    status.awaited_at = awaited.map(Time);
    status.next_run_at = cron.and_then(|cron| cron.next_after(facts.now)).map(Time);

    status.last_success = facts.history.last_success().map(outcome);
    if let Some(failed) = facts.history.last_failure() {
        status.last_failure = Some(outcome(failed));
    }
    let new_success = new_success(&before, facts.history);
    // If a success and a new spec are seen together, the success may be the older of the two.
    if new_success.is_some() && is_same_spec {
        status.succeeded_generation = generation.unwrap_or(before.succeeded_generation);
    }
    let to_verify = count_towards_verification(schedule, &mut status, new_success);

    let mut statements = vec![readiness(facts), up_to_date(schedule, facts, awaited)];
    if let Some(failure) = &facts.failed_verification {
        statements.push(Statement::denied(VERIFIED, failure));
    }
    statements.extend(facts.copied.clone());
    status.conditions = statements
        .into_iter()
        .map(|statement| statement.condition(&before.conditions, generation, facts.now))
        .collect();
    Update { status, to_verify }
}

fn outcome(backup: &Backup) -> Outcome {
    Outcome {
        backup: backup.name_any(),
        at: Time(backup.started_at()),
    }
}

/// The earliest due time for which no Backup has been created yet.
fn awaited_backup(
    cron: &Cron,
    awaited_before: Option<Timestamp>,
    facts: &ScheduleFacts,
) -> Option<Timestamp> {
    let Some(due) = awaited_before else {
        return cron.next_after(facts.now);
    };
    let backups = facts.history.0.iter().filter(|backup| backup.is_original());
    match backups.map(|backup| backup.created_at()).max() {
        Some(created) if created + CLOCK_SKEW >= due => cron.next_after(due.max(created)),
        _ => Some(due),
    }
}

/// The newest good backup, if the status does not have it yet and it is not an import.
fn new_success<'a>(before: &ScheduleStatus, history: &History<'a>) -> Option<&'a Backup> {
    let backup = history.last_success()?;
    let is_new = before
        .last_success
        .as_ref()
        .is_none_or(|last| last.at.0 <= backup.started_at() && last.backup != backup.name_any());
    (is_new && backup.is_original()).then_some(backup)
}

/// Counts the successes between two verifications in `status`. Returns the new success if it is the
/// one to verify.
fn count_towards_verification<'a>(
    schedule: &BackupSchedule,
    status: &mut ScheduleStatus,
    new_success: Option<&'a Backup>,
) -> Option<&'a Backup> {
    let Some(verify) = &schedule.spec.verify else {
        status.unverified_left = 0;
        return None;
    };
    let skipped_between = verify.every - 1;
    status.unverified_left = status.unverified_left.min(skipped_between);
    let backup = new_success?;
    if status.unverified_left > 0 {
        status.unverified_left -= 1;
        return None;
    }
    status.unverified_left = skipped_between;
    if condition::find(backup.conditions(), VERIFIED).is_some() {
        return None;
    }
    status.last_verification = Some(backup.name_any());
    Some(backup)
}

fn readiness(facts: &ScheduleFacts) -> Statement {
    if let Some(failure) = &facts.problem {
        return Statement::denied(READY, failure);
    }
    let configured = |truth, message| Statement::new(READY, truth, "Configured", message);
    match &facts.checks {
        Checks::Failed(failure) => Statement::denied(READY, failure),
        Checks::InProgress => configured(
            None,
            "the CronJob is in place; its connection or store is being checked",
        ),
        Checks::Passed => configured(Some(true), "the CronJob is in place"),
    }
}

fn up_to_date(
    schedule: &BackupSchedule,
    facts: &ScheduleFacts,
    awaited: Option<Timestamp>,
) -> Statement {
    if schedule.spec.suspend {
        return Statement::new(UP_TO_DATE, None, "Suspended", "no backup is started");
    }
    let mut backups = facts.history.0.iter().copied();
    let unfinished = backups.find(|backup| !backup.phase().is_final() && backup.folder().is_none());
    let obstacle = unfinished.and_then(obstacle_of).or(facts.obstacle.clone());
    if let Some(obstacle) = obstacle
        && obstacle.reason != Reason::Queued
    {
        return Statement::denied(UP_TO_DATE, &obstacle);
    }
    if let Some(due) = awaited
        && facts.now >= due + GRACE
    {
        return Statement::denied(UP_TO_DATE, &missed(schedule, due, unfinished));
    }
    let Some(last) = facts.history.last_finished() else {
        let message = "no backup has finished yet";
        return Statement::new(UP_TO_DATE, None, "NoBackupYet", message);
    };
    if !last.is_good()
        && let Some(failure) = last.conditions().iter().find_map(condition::failure)
    {
        let failure = Failure {
            reason: Reason::BackupFailed,
            ..of_backup(last, failure)
        };
        return Statement::denied(UP_TO_DATE, &failure);
    }
    let message = format!("backup {:?} succeeded", last.name_any());
    Statement::new(UP_TO_DATE, Some(true), "Succeeded", message)
}

fn of_backup(backup: &Backup, failure: Failure) -> Failure {
    failure.within(&format!("backup {:?}", backup.name_any()))
}

fn obstacle_of(unfinished: &Backup) -> Option<Failure> {
    let failure = condition::failure(unfinished.ready()?)?;
    Some(of_backup(unfinished, failure))
}

fn missed(schedule: &BackupSchedule, due: Timestamp, unfinished: Option<&Backup>) -> Failure {
    let cause = format!("the backup that was due at {due} has not started");
    match unfinished {
        Some(backup) => Failure::new(
            Reason::BackupMissed,
            format!("{cause}: backup {:?} is still running", backup.name_any()),
            "run the schedule less often, or make its backups incremental",
        ),
        None => {
            let cron_job = names::cron_job(&schedule.name_any());
            let hint = format!("kubectl describe cronjob {cron_job}");
            Failure::new(Reason::BackupMissed, cause, hint)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// An hourly schedule that verifies every third backup.
    struct Scenario {
        schedule: BackupSchedule,
        backups: Vec<Backup>,
    }

    struct Reconciled {
        /// The reason of the `UpToDate` condition.
        reason: String,
        starts_verification: bool,
    }

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    impl Scenario {
        fn new() -> Self {
            let schedule = json!({
                "metadata": {"name": "s", "generation": 1},
                "spec": {
                    "cron": "@hourly",
                    "backup": {"connection": "db", "store": "s"},
                    "verify": {"every": 3},
                },
            });
            Self {
                schedule: from_value(schedule).unwrap(),
                backups: Vec::new(),
            }
        }

        fn backup(&mut self, minute: i64, phase: &str, reason: &str) {
            let ready = json!({
                "type": "Ready",
                "status": "False",
                "reason": reason,
                "message": "",
                "lastTransitionTime": at(0),
            });
            let backup = json!({
                "metadata": {"name": minute.to_string(), "creationTimestamp": at(minute)},
                "spec": {"connection": "db", "store": "s"},
                "status": {"phase": phase, "url": "s3://b/n/db/f", "conditions": [ready]},
            });
            self.backups.push(from_value(backup).unwrap());
        }

        fn reconcile(&mut self, minute: i64) -> Reconciled {
            let facts = ScheduleFacts {
                history: &History::new(&self.backups),
                problem: None,
                checks: Checks::Passed,
                obstacle: None,
                failed_verification: None,
                copied: None,
                now: at(minute),
            };
            let update = next(&self.schedule, &facts);
            let up_to_date = condition::find(&update.status.conditions, UP_TO_DATE).unwrap();
            let reconciled = Reconciled {
                reason: up_to_date.reason.clone(),
                starts_verification: update.to_verify.is_some(),
            };
            self.schedule.status = Some(update.status);
            reconciled
        }
    }

    #[test]
    fn a_schedule_is_behind_while_a_due_backup_is_missing_stuck_or_failed() {
        let mut scenario = Scenario::new();
        assert_eq!(
            [1, 61, 62, 500].map(|minute| scenario.reconcile(minute).reason),
            ["NoBackupYet", "NoBackupYet", "BackupMissed", "BackupMissed"]
        );
        scenario.backup(540, "Succeeded", "Succeeded");
        assert_eq!(
            [541, 601, 602].map(|minute| scenario.reconcile(minute).reason),
            ["Succeeded", "Succeeded", "BackupMissed"]
        );
        scenario.backup(603, "Failed", "DatabaseUnreachable");
        assert_eq!(scenario.reconcile(604).reason, "BackupFailed");
        scenario.backup(660, "Pending", "SecretNotFound");
        assert_eq!(scenario.reconcile(660).reason, "SecretNotFound");
        scenario.schedule.spec.suspend = true;
        assert_eq!(scenario.reconcile(999).reason, "Suspended");
        assert_eq!(scenario.schedule.status.unwrap().next_run_at, None);
    }

    #[test]
    fn a_new_rule_waits_for_a_success_that_is_known_to_come_after_it() {
        let mut scenario = Scenario::new();
        scenario.reconcile(1);
        scenario.schedule.metadata.generation = Some(2);
        let generations = [60, 120].map(|minute| {
            scenario.backup(minute, "Succeeded", "Succeeded");
            scenario.reconcile(minute);
            scenario
                .schedule
                .status
                .as_ref()
                .unwrap()
                .succeeded_generation
        });
        assert_eq!(generations, [0, 2]);
    }

    #[test]
    fn every_third_success_is_verified_once_whatever_retention_has_removed() {
        let mut scenario = Scenario::new();
        let verified = [1, 2, 3, 4, 5].map(|hour| {
            scenario.backups.clear();
            scenario.backup(hour * 60, "Succeeded", "Succeeded");
            [
                scenario.reconcile(hour * 60).starts_verification,
                scenario.reconcile(hour * 60 + 1).starts_verification,
            ]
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
