//! `kubectl pg schedule create`.

use kube::ResourceExt;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::retention::Retention;
use pg_api::schedule::BackupScheduleSpec;
use pg_api::{BackupSchedule, BackupStore};

use super::describe::{copies, next_runs};
use super::flags::ScheduleFlags;
use crate::backup::template::TemplateFlags;
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::{self, describe};
use crate::overwrite::{OverwriteFlag, created_or_changed};
use crate::{policy, terminal};

const EXAMPLES: &str = "\
Examples:
  kubectl pg schedule create nightly --cron '0 4 * * *' \\
    --time-zone Europe/Berlin --keep-daily 7 --keep-weekly 4 --keep-monthly 12 --verify
  kubectl pg schedule create hourly --cron @hourly --incremental \\
    --keep-last 24 --verify-every 24
  kubectl pg schedule create nightly --cron @daily --store s3 --keep-daily 7 \\
    --copy-to azure --copy-keep daily=30,monthly=12";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The schedule's name. The names of its backups begin with it.
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    schedule: ScheduleFlags,
    #[command(flatten)]
    overwrite: OverwriteFlag,
    #[command(flatten)]
    template: TemplateFlags,
    #[command(flatten)]
    retention: Retention,
}

impl Create {
    pub async fn run(mut self, session: &Session) -> Result {
        let cron = self.schedule.cron()?;
        let copy_to = self.schedule.copies()?;
        if let Some(copy_to) = &copy_to {
            self.template
                .choose_store_besides(session, &copy_to.store)
                .await?;
        }
        let spec = BackupScheduleSpec {
            cron,
            verify: self.schedule.verification(),
            time_zone: self.schedule.time_zone,
            suspend: false,
            backup: self.template.template(session).await?,
            retention: self.retention,
            copy_to,
        };
        if let Some(copy_to) = &spec.copy_to
            && !session.is_client_dry_run()
        {
            admit_copies(session, &spec.backup.store, &copy_to.store).await?;
        }
        let schedule = BackupSchedule::new(&self.name, spec);
        let schedule = self
            .overwrite
            .save_with(session, schedule, replacement)
            .await?;
        report(session, &schedule)
    }
}

pub async fn admit_copies(session: &Session, from: &str, to: &str) -> Result {
    let from: BackupStore = session.get(from).await?;
    let to: BackupStore = session.get(to).await?;
    from.admit_new_backups_copied_to(&to)?;
    if !from.spec.encryption.recipients.is_empty() && to.spec.encryption.identity.is_none() {
        let set = format!("store set {} --identity-secret SECRET", to.name_any());
        let set = session.command(&set);
        terminal::warn(&format!(
            "the copies are encrypted, so to restore one you need: {set}"
        ));
    }
    Ok(())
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
    policy::refuse_change(existing)?;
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
        ("Copies to", copies(schedule)),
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
