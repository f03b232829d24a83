//! `kubectl pg schedule create`.

use kube::ResourceExt;
use pg_api::BackupSchedule;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::cron::Cron;
use pg_api::retention::Retention;
use pg_api::schedule::{BackupScheduleSpec, Verify, default_time_zone};
use pg_api::verification::Depth;

use super::describe::next_runs;
use crate::backup::template::TemplateFlags;
use crate::error::{Error, Result};
use crate::flags::{number_in, object_name};
use crate::kubernetes::Session;
use crate::output::{self, describe};
use crate::overwrite::{OverwriteFlag, created_or_changed};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  kubectl pg schedule create nightly --cron '0 4 * * *' \\
    --time-zone Europe/Berlin --keep-daily 7 --keep-weekly 4 --keep-monthly 12 --verify
  kubectl pg schedule create hourly --cron @hourly --incremental \\
    --keep-last 24 --verify-every 24";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The schedule's name. The names of its backups begin with it.
    #[arg(value_parser = object_name)]
    name: String,
    /// When to back up: MINUTE HOUR DAY MONTH WEEKDAY, or @hourly, @daily, @weekly, @monthly or
    /// @yearly.
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The time zone of --cron, and of the days that the --keep rules count.
    #[arg(long, value_name = "ZONE", default_value_t = default_time_zone())]
    time_zone: String,
    /// Verify every backup by restoring it.
    #[arg(long)]
    verify: bool,
    /// Verify the first backup, and then every Nth.
    #[arg(long, value_name = "N", value_parser = number_in(1..=10_000))]
    verify_every: Option<i32>,
    /// Verify only the hashes of a backup's files, and do not restore it.
    #[arg(long)]
    verify_quick: bool,
    #[command(flatten)]
    overwrite: OverwriteFlag,
    #[command(flatten)]
    template: TemplateFlags,
    #[command(flatten)]
    retention: Retention,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        let cron = self.cron.split_whitespace().collect::<Vec<_>>().join(" ");
        Cron::parse(&cron, &self.time_zone)?;
        let verify = self.verification();
        let spec = BackupScheduleSpec {
            cron,
            time_zone: self.time_zone,
            suspend: false,
            backup: self.template.template(session).await?,
            retention: self.retention,
            verify,
        };
        let schedule = BackupSchedule::new(&self.name, spec);
        let schedule = self
            .overwrite
            .save_with(session, schedule, replacement)
            .await?;
        report(session, &schedule)
    }

    fn verification(&self) -> Option<Verify> {
        if !self.verify && !self.verify_quick && self.verify_every.is_none() {
            return None;
        }
        let depth = if self.verify_quick {
            Depth::Quick
        } else {
            Depth::Full
        };
        Some(Verify {
            every: self.verify_every.unwrap_or(1),
            depth,
        })
    }
}

/// What `--overwrite` writes in place of an existing schedule.
fn replacement(existing: &BackupSchedule, mut new: BackupSchedule) -> Result<BackupSchedule> {
    refuse_if_owned(existing)?;
    // Only `schedule resume` ends a suspension.
    new.spec.suspend = existing.spec.suspend;
    Ok(new)
}

/// The controller would undo a change.
pub fn refuse_if_owned(existing: &BackupSchedule) -> Result {
    if let Some(owner) = existing.labels().get(LABEL_CLUSTER) {
        let name = existing.name_any();
        return Err(Error::new(
            format!("schedule {name:?} is part of cluster {owner:?}"),
            format!("change it there: kubectl pg cluster set {owner} --help"),
        ));
    }
    if let Some(owner) = &existing.spec.backup.archive {
        let name = existing.name_any();
        return Err(Error::new(
            format!("schedule {name:?} is part of archive {owner:?}"),
            format!("change it there: kubectl pg archive set {owner} --help"),
        ));
    }
    Ok(())
}

pub fn report(session: &Session, schedule: &BackupSchedule) -> Result {
    let name = schedule.name_any();
    output::changed(session, schedule, created_or_changed(schedule))?;
    if schedule.spec.suspend {
        let resume = session.command(&format!("schedule resume {name}"));
        terminal::warn(&format!("it is still suspended; to resume it: {resume}"));
    }
    if !output::is_human_readable(session) {
        return Ok(());
    }
    let mut fields = vec![
        ("Next runs", next_runs(schedule)),
        ("Keeps", schedule.spec.retention.describe()),
    ];
    if !session.is_dry_run() {
        let run = session.command(&format!("schedule run {name}"));
        fields.push(("To run now", run));
    }
    output::print(&describe::fields(&fields))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::schedule;

    #[test]
    fn an_overwritten_schedule_has_the_new_settings_and_stays_suspended() {
        let existing = schedule("nightly", json!({"spec": {"suspend": true}}));
        let new = schedule("nightly", json!({"spec": {"cron": "@hourly"}}));
        let written = replacement(&existing, new).unwrap();
        assert_eq!(written.spec.cron, "@hourly");
        assert!(written.spec.suspend);
    }

    #[test]
    fn the_schedule_of_a_cluster_is_not_overwritten() {
        let labels = json!({LABEL_CLUSTER: "shop"});
        let existing = schedule("shop", json!({"metadata": {"labels": labels}}));
        let error = replacement(&existing, schedule("shop", json!({}))).unwrap_err();
        let cause = error.explanation().unwrap().cause;
        assert_eq!(cause, r#"schedule "shop" is part of cluster "shop""#);
    }
}
