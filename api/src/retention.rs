//! Which of a schedule's backups stay, and why. The controller acts on this plan, and `describe` prints it.

use std::collections::HashMap;

use chrono_tz::Tz;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::coverage::Coverage;
use crate::health::History;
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
        all.into_iter()
            .filter_map(|(name, count, period)| Some((name, count?.max(1) as usize, period)))
            .collect()
    }

    pub fn describe(&self) -> String {
        let rules: Vec<_> = self
            .rules()
            .iter()
            .map(|(name, count, _)| format!("{count} {name}"))
            .collect();
        if rules.is_empty() {
            "all".into()
        } else {
            rules.join(", ")
        }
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
    let history = History::new(
        backups
            .into_iter()
            .filter(|backup| backup.metadata.deletion_timestamp.is_none()),
    );
    let mut stores = HashMap::new();
    let mut failures = 0;
    let mut plan = Vec::new();
    for &backup in &history.0 {
        let mut reasons = Vec::new();
        if backup.spec.keep {
            reasons.push("marked keep".into());
        }
        if is_being_restored(backup, situation.restores) {
            reasons.push("being restored or verified".into());
        }
        if !backup.phase().is_final() {
            reasons.push("not finished".into());
        } else if backup.restorable_url().is_err() {
            failures += 1;
            if failures <= FAILED_RUNS {
                reasons.push("a recent failure".into());
            }
        } else {
            let store = &backup.spec.store;
            let store = stores
                .entry(store)
                .or_insert_with(|| StorePlan::new(&history, store, situation));
            reasons.extend(store.reasons_to_keep(backup));
            if reasons.is_empty() {
                reasons.extend(refusal(backup, situation));
            }
        }
        plan.push((backup, reasons));
    }
    plan
}

/// The plan for one store, which is given that store's backups newest first.
struct StorePlan<'a> {
    /// Only the newest good backup of this installation replaces others. So while runs fail, nothing more goes.
    newest: Option<&'a Backup>,
    failed_verification: Option<&'a Backup>,
    has_passed_newest: bool,
    verified: Vec<Coverage<'a>>,
    rules: Vec<Rule<'a>>,
    zone: Tz,
}

impl<'a> StorePlan<'a> {
    fn new(all: &History<'a>, store: &str, situation: &Situation) -> Self {
        let is_ours = |backup: &Backup| {
            let taken_by = backup
                .status
                .as_ref()
                .and_then(|status| status.installation.as_deref());
            !backup.is_foreign()
                && (situation.installation.is_none() || taken_by == situation.installation)
        };
        let ours = all
            .0
            .iter()
            .copied()
            .filter(|backup| backup.spec.store == store && is_ours(backup));
        let ours = History(ours.collect());
        let rule = |(name, count, period)| Rule {
            name,
            count,
            period,
            kept: Vec::new(),
        };
        Self {
            newest: ours.last_success(),
            failed_verification: ours.failed_verification().map(|(backup, _)| backup),
            has_passed_newest: false,
            verified: Vec::new(),
            rules: situation.retention.rules().into_iter().map(rule).collect(),
            zone: situation.zone,
        }
    }

    fn reasons_to_keep(&mut self, backup: &'a Backup) -> Vec<String> {
        let is_newest = self
            .newest
            .is_some_and(|newest| std::ptr::eq(newest, backup));
        self.has_passed_newest |= is_newest;
        let newest = self
            .newest
            .filter(|_| self.has_passed_newest)
            .and_then(Coverage::of);
        let is_replaced = |coverage: &Coverage| {
            newest
                .as_ref()
                .is_some_and(|newest| newest.replaces(coverage))
        };

        let mut reasons = Vec::new();
        if is_newest {
            reasons.push("newest".into());
        }
        match Coverage::of(backup).filter(|coverage| is_newest || is_replaced(coverage)) {
            None if !backup.is_good() && !self.has_passed_newest => {
                reasons.push("damaged, with no newer good one".into());
            }
            None => reasons.push(why_not_replaced(backup, newest.as_ref())),
            Some(coverage) => reasons.extend(self.places_of(backup, &coverage)),
        }
        if self.rules.is_empty() {
            reasons.push("there is no retention rule".into());
        }
        if let Some(failed) = self.failed_verification.filter(|_| reasons.is_empty()) {
            reasons.push(format!(
                "nothing is pruned: backup {:?} failed its verification",
                failed.name_any()
            ));
        }
        reasons
    }

    /// Gives a backup each place that is still free for it.
    fn places_of(&mut self, backup: &Backup, coverage: &Coverage<'a>) -> Vec<String> {
        let mut places = Vec::new();
        if backup.verified_at().is_some()
            && !self.verified.iter().any(|newer| newer.replaces(coverage))
        {
            self.verified.push(coverage.clone());
            places.push("newest verified".into());
        }
        for rule in &mut self.rules {
            places.extend(rule.place_of(backup, coverage, self.zone));
        }
        places
    }
}

fn why_not_replaced(backup: &Backup, newest: Option<&Coverage>) -> String {
    let both = Coverage::of(backup)
        .zip(newest)
        .filter(|(older, newest)| older.server == newest.server);
    match both.and_then(|(older, newest)| newest.lacks_database_of(&older)) {
        Some(database) => format!(
            "the newest backup lacks its database {database:?}, or has it empty or made anew"
        ),
        None => "no newer backup is of the same server, filter and installation".into(),
    }
}

/// One `--keep` rule.
struct Rule<'a> {
    name: &'static str,
    count: usize,
    /// The format that names a backup's period. Empty where each backup is a period of its own.
    period: &'static str,
    /// The backups that it keeps so far, newest first, each with its period.
    kept: Vec<(String, Coverage<'a>)>,
}

impl<'a> Rule<'a> {
    /// Only the backups that replace this one count against it. One that holds less takes no place from it.
    fn place_of(&mut self, backup: &Backup, coverage: &Coverage<'a>, zone: Tz) -> Option<String> {
        let period = cron::local(backup.started_at(), zone)
            .format(self.period)
            .to_string();
        let place = format!("{} {period}", self.name).trim().to_owned();
        // Two objects of one folder take one place. The other goes, and its finalizer keeps the data.
        let key = if period.is_empty() {
            backup.restorable_url().unwrap_or_default().into()
        } else {
            period
        };
        let rivals = self
            .kept
            .iter()
            .filter(|(_, newer)| newer.replaces(coverage));
        let mut taken = Vec::from_iter(rivals.map(|(key, _)| key));
        taken.dedup();
        if taken.len() >= self.count || taken.contains(&&key) {
            return None;
        }
        // One that failed its verification may be all that there is of its period. But it takes no other's place.
        if backup.verification_failure().is_none() {
            self.kept.push((key, coverage.clone()));
        }
        Some(place)
    }
}

pub fn is_being_restored(backup: &Backup, restores: &[&Restore]) -> bool {
    let reads_it =
        |restore: &&Restore| Some(&restore.spec.source.backup) == backup.metadata.name.as_ref();
    restores
        .iter()
        .any(|restore| reads_it(restore) && !restore.phase().is_final())
}

fn refusal(backup: &Backup, situation: &Situation) -> Option<String> {
    match situation
        .stores
        .iter()
        .find(|store| store.metadata.name.as_ref() == Some(&backup.spec.store))
    {
        Some(store) => store
            .admit_deletion(backup, situation.installation, situation.now)
            .err()
            .map(|f| f.cause),
        None => Some(format!("there is no store {:?}", backup.spec.store)),
    }
}

#[cfg(test)]
mod tests;
