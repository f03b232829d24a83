//! One schedule in full: when it runs, how it has gone, and why each backup is kept.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, UP_TO_DATE, VERIFIED};
use pg_api::health::History;
use pg_api::retention::{self, Situation};
use pg_api::schedule::Outcome;
use pg_api::verification::Depth;
use pg_api::{Backup, BackupSchedule, BackupStore, Restore, cron, text};
use serde_json::json;

use crate::error::Result;
use crate::kubernetes::Session;
use crate::{backup, output, run};

pub async fn print(session: &Session, schedule: &BackupSchedule) -> Result {
    if output::formatted(session, &[json!(schedule)], false)? {
        return Ok(());
    }
    let (spec, status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
    let outcome = |outcome: Option<Outcome>| {
        outcome.map(|last| format!("{}, {}", last.backup, output::moment(Some(last.at))))
    };
    let verify = spec.verify.as_ref().map(|verify| {
        let which = if verify.every == 1 {
            "every backup".into()
        } else {
            format!("one backup in {}", verify.every)
        };
        format!(
            "{which}, {}",
            if verify.depth == Depth::Full {
                "by restoring it"
            } else {
                "by its hashes"
            }
        )
    });
    let state = condition::find(&status.conditions, UP_TO_DATE)
        .map(|said| format!("{}: {}", said.reason, said.message));
    let row = |(backup, why): (Backup, String)| {
        vec![
            backup.name_any(),
            run::state(&backup),
            backup::verified(&backup),
            why,
        ]
    };
    let backups: Vec<_> = retention(session, schedule)
        .await
        .unwrap_or_default()
        .into_iter()
        .map(row)
        .collect();
    let header = (!backups.is_empty()).then(|| {
        ["NAME", "STATUS", "VERIFIED", "KEPT AS"]
            .map(String::from)
            .to_vec()
    });
    output::print(&output::fields(&[
        ("Name", schedule.name_any()),
        ("Namespace", schedule.namespace().unwrap_or_default()),
        (
            "Problem",
            output::said(
                condition::find_ready(&status.conditions).filter(|ready| ready.status == "False"),
            ),
        ),
        (
            "Pruning",
            output::said(condition::find(&status.conditions, VERIFIED)),
        ),
        ("State", state.unwrap_or_default()),
        ("Cron", format!("{} ({})", spec.cron, spec.time_zone)),
        ("Next runs", next_runs(schedule)),
        ("Connection", spec.backup.connection.clone()),
        ("Store", spec.backup.store.clone()),
        ("Keeps", spec.retention.describe()),
        ("Verifies", verify.unwrap_or("nothing".into())),
        (
            "Succeeded",
            outcome(status.last_success).unwrap_or("never".into()),
        ),
        ("Failed", outcome(status.last_failure).unwrap_or_default()),
        ("CronJob", status.cron_job.unwrap_or_default()),
        (
            "Backups",
            output::table(header.into_iter().chain(backups).collect()),
        ),
    ]))
}

/// Three, a line each.
pub fn next_runs(schedule: &BackupSchedule) -> String {
    let (Ok(cron), now, false) = (schedule.cron(), Timestamp::now(), schedule.spec.suspend) else {
        return String::new();
    };
    let line = |time| {
        format!(
            "{} (in {})\n",
            cron.show(time),
            text::duration(now.duration_until(time).as_secs())
        )
    };
    cron.runs_after(now).take(3).map(line).collect()
}

/// The schedule's backups, newest first, each with why it is kept.
pub async fn retention(
    session: &Session,
    schedule: &BackupSchedule,
) -> Result<Vec<(Backup, String)>> {
    let (backups, stores, restores) = tokio::try_join!(
        session.list::<Backup>(),
        session.list::<BackupStore>(),
        session.list::<Restore>()
    )?;
    let history = History::new(backups.iter().filter(|backup| schedule.has_made(backup)));
    // Only the controller knows its own id, but whatever was run here and not imported has it.
    let run_here = history
        .0
        .iter()
        .filter(|backup| backup.spec.folder.is_none());
    let installation = run_here
        .filter_map(|backup| backup.status.as_ref()?.installation.as_deref())
        .next();
    let situation = Situation {
        retention: &schedule.spec.retention,
        zone: cron::zone(&schedule.spec.time_zone)?,
        stores: &Vec::from_iter(&stores),
        restores: &Vec::from_iter(&restores),
        installation: installation.or(Some("")),
        now: Timestamp::now(),
    };
    let words = |reasons: Vec<String>| {
        if reasons.is_empty() {
            "only until the next success".into()
        } else {
            reasons.join(", ")
        }
    };
    Ok(retention::plan(history.0, &situation)
        .into_iter()
        .map(|(backup, reasons)| (backup.clone(), words(reasons)))
        .collect())
}
