//! Which of a schedule's backups stay, and why. The controller acts on this plan, and `describe` prints it.

use std::collections::HashSet;

use chrono_tz::Tz;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::{BackupStatus, DatabaseSummary};
use crate::{Backup, BackupStore, Restore, Run, cron};

/// How many failed runs of a schedule stay to be looked at.
const FAILED_RUNS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
#[command(next_help_heading = "Retention (with no rule, every good backup is kept)")]
pub struct Retention {
    /// Keep this many of the newest backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    pub keep_last: Option<i32>,
    /// Keep the newest backup of each of this many hours that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    pub keep_hourly: Option<i32>,
    /// The same for days.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    pub keep_daily: Option<i32>,
    /// The same for weeks, which begin on Monday.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    pub keep_weekly: Option<i32>,
    /// The same for months.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    pub keep_monthly: Option<i32>,
    /// The same for years.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    pub keep_yearly: Option<i32>,
}

impl Retention {
    /// Each rule that is set: its name, its count, and the format that names a backup's period.
    fn rules(&self) -> Vec<(&'static str, usize, &'static str)> {
        let all = [
            ("last", self.keep_last, ""),
            ("hourly", self.keep_hourly, "%F %H:00 %Z"),
            ("daily", self.keep_daily, "%F"),
            ("weekly", self.keep_weekly, "%G-W%V"),
            ("monthly", self.keep_monthly, "%Y-%m"),
            ("yearly", self.keep_yearly, "%Y"),
        ];
        all.into_iter().filter_map(|(name, count, period)| Some((name, count?.max(1) as usize, period))).collect()
    }

    pub fn describe(&self) -> String {
        let rules: Vec<_> = self.rules().iter().map(|(name, count, _)| format!("{count} {name}")).collect();
        if rules.is_empty() { "all".into() } else { rules.join(", ") }
    }
}

/// All that a decision rests on, beside the backups themselves.
pub struct Situation<'a> {
    pub retention: &'a Retention,
    pub zone: Tz,
    pub stores: &'a [&'a BackupStore],
    pub restores: &'a [&'a Restore],
    pub installation: Option<&'a str>,
    pub now: Timestamp,
}

/// The backups newest first, each with the reasons to keep it. One with none goes.
pub fn plan<'a>(
    backups: impl IntoIterator<Item = &'a Backup>,
    situation: &Situation,
) -> Vec<(&'a Backup, Vec<String>)> {
    let mut backups: Vec<_> =
        backups.into_iter().filter(|backup| backup.metadata.deletion_timestamp.is_none()).collect();
    backups.sort_by_cached_key(|backup| std::cmp::Reverse((backup.started_at(), backup.name_any())));
    // Only a success replaces anything, and only this installation's. So while runs fail, nothing more goes.
    let is_ours = |backup: &Backup| {
        let taken_by = backup.status.as_ref().and_then(|status| status.installation.as_deref());
        !backup.is_foreign() && (situation.installation.is_none() || taken_by == situation.installation)
    };
    let newest = backups.iter().find(|backup| backup.is_good() && is_ours(backup)).copied();
    let mut rules: Vec<_> = situation.retention.rules().into_iter().map(|rule| (rule, HashSet::new())).collect();
    let (mut failed, mut has_verified, mut has_good) = (0, false, false);
    let mut reasons_for = |backup: &Backup| {
        let mut reasons = Vec::new();
        let mut because = |holds: bool, reason: &str| reasons.extend(holds.then(|| reason.to_owned()));
        because(backup.spec.keep, "marked keep");
        because(is_being_restored(backup, situation.restores), "being restored or verified");
        because(!backup.phase().is_final(), "not finished");
        if backup.phase().is_final() && backup.restorable_url().is_err() {
            failed += 1;
            because(failed <= FAILED_RUNS, "a recent failure");
        } else if backup.phase().is_final() {
            let is_replaced = newest.is_some_and(|newest| newest.uid() == backup.uid() || replaces(newest, backup));
            because(!is_replaced, "no newer backup is of the same server, databases and installation");
            because(rules.is_empty(), "there is no retention rule");
            because(!has_good && !backup.is_good(), "damaged, with no newer good one");
            if is_replaced && backup.is_good() {
                because(!std::mem::replace(&mut has_good, true), "newest");
                because(
                    backup.verified_at().is_some() && !std::mem::replace(&mut has_verified, true),
                    "newest verified",
                );
                for ((rule, count, period), seen) in &mut rules {
                    let period = cron::local(backup.started_at(), situation.zone).format(period).to_string();
                    // Two objects of one folder take one place. The other goes, and its finalizer keeps the data.
                    let key = if period.is_empty() {
                        backup.restorable_url().unwrap_or_default().into()
                    } else {
                        period.clone()
                    };
                    because(seen.len() < *count && seen.insert(key), format!("{rule} {period}").trim());
                }
            }
            if reasons.is_empty() {
                reasons.extend(refusal(backup, situation));
            }
        }
        reasons
    };
    backups.into_iter().map(|backup| (backup, reasons_for(backup))).collect()
}

pub fn is_being_restored(backup: &Backup, restores: &[&Restore]) -> bool {
    let reads_it = |restore: &&Restore| Some(&restore.spec.source.backup) == backup.metadata.name.as_ref();
    restores.iter().any(|restore| reads_it(restore) && !restore.phase().is_final())
}

fn refusal(backup: &Backup, situation: &Situation) -> Option<String> {
    match situation.stores.iter().find(|store| store.metadata.name.as_ref() == Some(&backup.spec.store)) {
        Some(store) => store.admit_deletion(backup, situation.installation, situation.now).err().map(|f| f.cause),
        None => Some(format!("there is no store {:?}", backup.spec.store)),
    }
}

/// After a disaster, an empty database may come up under the old name. It is on another server, or was made anew,
/// or at the least has no rows.
fn replaces(newer: &Backup, older: &Backup) -> bool {
    let (Some(new), Some(old)): (Option<&BackupStatus>, _) = (newer.status.as_ref(), older.status.as_ref()) else {
        return false;
    };
    let is_covered = |old: &DatabaseSummary| {
        new.databases.iter().any(|new| (&new.name, new.oid) == (&old.name, old.oid) && (new.rows > 0 || old.rows == 0))
    };
    new.system_identifier.is_some()
        && (&new.system_identifier, &new.installation) == (&old.system_identifier, &old.installation)
        && newer.spec.connection == older.spec.connection
        && !older.is_foreign()
        && (!new.partial || old.partial)
        && old.databases.iter().all(is_covered)
}

#[cfg(test)]
mod tests;
