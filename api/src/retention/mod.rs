//! Which of a schedule's backups stay, and why. The controller acts on this plan, and `describe`
//! prints it.

mod rules;

use std::collections::HashMap;

use chrono_tz::Tz;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_core::Reason;

pub use self::rules::Retention;
use self::rules::Rule;
use crate::backup::Backup;
use crate::coverage::Coverage;
use crate::history::History;
use crate::restore::Restore;
use crate::run::Run;
use crate::schedule::BackupSchedule;
use crate::store::BackupStore;

/// How many failed runs of a schedule are kept, so that people can look at them.
const FAILED_RUNS: usize = 5;

/// Everything that the plan depends on, other than the backups.
pub struct Situation<'a> {
    pub retention: &'a Retention,
    pub zone: Tz,
    pub stores: &'a [&'a BackupStore],
    pub restores: &'a [&'a Restore],
    pub installation: Option<&'a str>,
    pub now: Timestamp,
}

/// The backups, newest first, each with the reasons to keep it. A backup with no reason is deleted.
pub fn plan<'a>(
    backups: impl IntoIterator<Item = &'a Backup>,
    situation: &Situation,
) -> Vec<(&'a Backup, Vec<String>)> {
    let is_being_deleted = |backup: &Backup| backup.metadata.deletion_timestamp.is_some();
    let history = History::new(
        backups
            .into_iter()
            .filter(|backup| !is_being_deleted(backup)),
    );
    let mut stores = HashMap::new();
    let mut failures = 0;
    let mut plan = Vec::new();
    for &backup in &history.0 {
        let mut reasons = Vec::new();
        if backup.spec.keep {
            reasons.push("pinned".into());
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
            let store_plan = stores
                .entry(store)
                .or_insert_with(|| StorePlan::new(&history, store, situation));
            reasons.extend(store_plan.reasons_to_keep(backup));
            if reasons.is_empty() {
                let Situation {
                    stores,
                    installation,
                    now,
                    ..
                } = *situation;
                reasons.extend(refusal_of_store(backup, stores, installation, now));
            }
        }
        plan.push((backup, reasons));
    }
    plan
}

/// The same for a schedule's copies. `backups` are all those of its namespace.
pub fn plan_of_copies<'a>(
    schedule: &BackupSchedule,
    backups: &[&'a Backup],
    situation: &Situation,
) -> Vec<(&'a Backup, Vec<String>)> {
    if schedule.spec.copy_to.is_none() {
        return Vec::new();
    }
    let all = || backups.iter().copied();
    let originals = History::new(all().filter(|backup| schedule.has_made(backup))).0;
    let newest_verified = originals
        .iter()
        .find(|backup| backup.verified_at().is_some());
    let situation = Situation {
        retention: schedule.retention_of_copies(),
        ..*situation
    };
    let mut plan = plan(
        all().filter(|backup| schedule.has_copied(backup)),
        &situation,
    );
    for (copy, reasons) in &mut plan {
        if copy.is_good() && newest_verified.is_some_and(|one| one.has_the_data_of(copy)) {
            reasons.push("copy of the newest verified".into());
        }
    }
    plan
}

/// The plan for one store. It must be given that store's backups newest first.
struct StorePlan<'a> {
    /// Only the newest good backup of this installation replaces others. So while runs fail, no
    /// more backups are deleted.
    newest: Option<&'a Backup>,
    failed_verification: Option<&'a Backup>,
    has_reached_newest: bool,
    /// The backups that are kept so far as the newest verified one of their data.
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
        let mut judged = History(ours.0.clone());
        judged
            .0
            .retain(|backup| !backup.was_copied() || says_something_of_its_store(backup));
        Self {
            newest: ours.last_success(),
            failed_verification: judged.failed_verification().map(|(backup, _)| backup),
            has_reached_newest: false,
            verified: Vec::new(),
            rules: situation.retention.rules(),
            zone: situation.zone,
        }
    }

    fn reasons_to_keep(&mut self, backup: &'a Backup) -> Vec<String> {
        let is_newest = self
            .newest
            .is_some_and(|newest| std::ptr::eq(newest, backup));
        let mut reasons = Vec::new();
        if is_newest {
            self.has_reached_newest = true;
            reasons.push("newest".into());
        }
        // The newest good backup replaces nothing that is newer than itself.
        let newest = match self.newest {
            Some(newest) if self.has_reached_newest => Coverage::of(newest),
            _ => None,
        };
        let is_replaced = |coverage: &Coverage| {
            newest
                .as_ref()
                .is_some_and(|newest| newest.replaces(coverage))
        };
        match Coverage::of(backup) {
            Some(coverage) if is_newest || is_replaced(&coverage) => {
                reasons.extend(self.reasons_of_rules(backup, &coverage))
            }
            _ if !backup.is_good() && !self.has_reached_newest => {
                reasons.push("damaged, with no newer good one".into())
            }
            _ => reasons.push(why_not_replaced(backup, newest.as_ref())),
        }
        if self.rules.is_empty() {
            reasons.push("there is no retention rule".into());
        }
        if reasons.is_empty()
            && let Some(failed) = self.failed_verification
        {
            reasons.push(format!(
                "nothing is pruned: backup {:?} failed its verification",
                failed.name_any()
            ));
        }
        reasons
    }

    /// The rules that keep this backup. It uses up one place in each of them.
    fn reasons_of_rules(&mut self, backup: &Backup, coverage: &Coverage<'a>) -> Vec<String> {
        let mut reasons = Vec::new();
        if backup.verified_at().is_some()
            && !self.verified.iter().any(|newer| newer.replaces(coverage))
        {
            self.verified.push(coverage.clone());
            reasons.push("newest verified".into());
        }
        for rule in &mut self.rules {
            reasons.extend(rule.keep(backup, coverage, self.zone));
        }
        reasons
    }
}

/// False for a copy whose content failed, or that is gone. No schedule verifies copies, so that would
/// stop the pruning for ever. The originals tell whether a fault of the content is over.
fn says_something_of_its_store(copy: &Backup) -> bool {
    let failure = copy.verification_failure();
    let is_gone = failure.is_some_and(|failure| failure.reason == Reason::BackupNotFound);
    !is_gone && copy.failure_of_content().is_none()
}

fn why_not_replaced(backup: &Backup, newest: Option<&Coverage>) -> String {
    let Some(newest) = newest else {
        return "no newer good backup replaces it".into();
    };
    if let Some(older) = Coverage::of(backup)
        && older.server == newest.server
        && let Some(database) = newest.lacks_database_of(&older)
    {
        return format!(
            "in the newest backup, its database {database:?} is missing, empty or a new one"
        );
    }
    "the newest backup is of another server, filter or installation".into()
}

pub fn is_being_restored(backup: &Backup, restores: &[&Restore]) -> bool {
    let reads_it =
        |restore: &&Restore| Some(&restore.spec.source.backup) == backup.metadata.name.as_ref();
    restores
        .iter()
        .any(|restore| reads_it(restore) && !restore.phase().is_final())
}

/// Why the backup's store does not allow it to be deleted, if it does not.
pub(crate) fn refusal_of_store(
    backup: &Backup,
    stores: &[&BackupStore],
    installation: Option<&str>,
    now: Timestamp,
) -> Option<String> {
    let name = &backup.spec.store;
    let store = stores
        .iter()
        .find(|store| store.metadata.name.as_ref() == Some(name));
    let Some(store) = store else {
        return Some(format!("there is no store {name:?}"));
    };
    let refusal = store.admit_deletion(backup, installation, now).err()?;
    Some(refusal.cause)
}

#[cfg(test)]
mod tests;
