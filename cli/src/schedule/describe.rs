//! How a schedule appears in `schedule list` and `schedule describe`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::BackupSchedule;
use pg_api::condition::{self, COPIED, UP_TO_DATE, VERIFIED};
use pg_api::schedule::{Outcome, Verify};
use pg_api::verification::Depth;

use crate::backup::list::verification_state;
use crate::backup::retention::{self, KeptBackup};
use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::describe::{self, time_between};
use crate::output::list::Row;
use crate::output::table::Table;
use crate::{output, run};

const NEXT_RUNS_SHOWN: usize = 3;

impl Row for BackupSchedule {
    const COLUMNS: &[&str] = &["CRON", "CONNECTION", "STATE", "LAST-SUCCESS", "NEXT", "AGE"];
    const WIDE_COLUMNS: &[&str] = &["ZONE", "STORE", "KEEPS"];
    const LEAST_USEFUL: &[&str] = &["AGE", "CONNECTION", "CRON", "NEXT"];

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        let state = problem(self).or(condition::find(self.conditions(), UP_TO_DATE));
        let next_run = status
            .next_run_at
            .map(|next| time_between(Timestamp::now(), next.0));
        vec![
            self.spec.cron.clone(),
            self.spec.backup.connection.clone(),
            state.map(|state| state.reason.clone()).unwrap_or_default(),
            describe::age(status.last_success.map(|last| last.at)),
            next_run.unwrap_or_default(),
            describe::age(self.creation_timestamp()),
            self.spec.time_zone.clone(),
            self.spec.backup.store.clone(),
            keeps(self),
        ]
    }
}

pub async fn print(session: &Session, schedule: &BackupSchedule) -> Result {
    if !output::is_human_readable(session) {
        return output::print_object(session, schedule);
    }
    let spec = &schedule.spec;
    let status = schedule.status.clone().unwrap_or_default();
    let verified = condition::find(&status.conditions, VERIFIED);
    let state = condition::find(&status.conditions, UP_TO_DATE)
        .map(|up_to_date| format!("{}: {}", up_to_date.reason, up_to_date.message));
    let last_success = status.last_success.map(backup_and_time);
    let last_failure = status.last_failure.map(backup_and_time);
    let backups = retention::of_schedule(session, schedule)
        .await
        .unwrap_or_default();
    output::print(&describe::fields(&[
        ("Name", schedule.name_any()),
        ("Namespace", schedule.namespace().unwrap_or_default()),
        ("Problem", describe::message(problem(schedule))),
        ("Pruning", describe::message(verified)),
        ("State", state.unwrap_or_default()),
        ("Cron", format!("{} ({})", spec.cron, spec.time_zone)),
        ("Next runs", next_runs(schedule)),
        ("Connection", spec.backup.connection.clone()),
        ("Store", spec.backup.store.clone()),
        ("Keeps", keeps(schedule)),
        ("Verifies", verification(spec.verify.as_ref())),
        ("Copies to", copies(schedule)),
        (
            "Last copy",
            describe::message(condition::find(&status.conditions, COPIED)),
        ),
        ("Succeeded", last_success.unwrap_or("never".into())),
        ("Failed", last_failure.unwrap_or_default()),
        ("CronJob", status.cron_job.unwrap_or_default()),
        ("Backups", backups_table(backups)),
    ]))
}

/// The times of the next few backups, one on each line. Empty for a suspended schedule.
pub fn next_runs(schedule: &BackupSchedule) -> String {
    let cron = match schedule.cron() {
        Ok(cron) if !schedule.spec.suspend => cron,
        _ => return String::new(),
    };
    let now = Timestamp::now();
    let line = |time| format!("{} (in {})\n", cron.show(time), time_between(now, time));
    cron.runs_after(now)
        .take(NEXT_RUNS_SHOWN)
        .map(line)
        .collect()
}

/// Empty if it makes no copies.
pub fn copies(schedule: &BackupSchedule) -> String {
    match &schedule.spec.copy_to {
        Some(copy_to) => format!(
            "{}, which keeps {}",
            copy_to.store,
            schedule.retention_of_copies().describe()
        ),
        None => String::new(),
    }
}

fn keeps(schedule: &BackupSchedule) -> String {
    match &schedule.spec.backup.archive {
        Some(archive) => format!("what archive {archive:?} needs"),
        None => schedule.spec.retention.describe(),
    }
}

/// The Ready condition, if it is false.
fn problem(schedule: &BackupSchedule) -> Option<&Condition> {
    condition::find_ready(schedule.conditions()).filter(|ready| ready.status == "False")
}

fn backup_and_time(outcome: Outcome) -> String {
    let time = describe::time_and_age(Some(outcome.at));
    format!("{}, {time}", outcome.backup)
}

pub fn verification(verify: Option<&Verify>) -> String {
    let Some(verify) = verify else {
        return "nothing".into();
    };
    let method = match verify.depth {
        Depth::Full => "by restoring it",
        Depth::Quick => "by its hashes",
    };
    match verify.every {
        1 => format!("every backup, {method}"),
        every => format!("one backup in {every}, {method}"),
    }
}

fn backups_table(backups: Vec<KeptBackup>) -> String {
    let mut table = Table::with_header(&["NAME", "STATUS", "VERIFIED", "KEPT AS"]);
    for KeptBackup { backup, reason } in backups {
        table.push(vec![
            backup.name_any(),
            run::state(&backup),
            verification_state(&backup).into(),
            reason,
        ]);
    }
    table.render()
}
