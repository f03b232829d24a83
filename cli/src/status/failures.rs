//! The checks, backups, verifications and schedules of a connection that have failed or are stuck.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, COPIED, READY, UP_TO_DATE, VERIFIED};
use pg_api::health::History;
use pg_api::{Backup, BackupSchedule, BackupStore, PostgresConnection, Run};
use pg_core::{Failure, Reason};

use crate::output::findings::{Finding, FormatCommand};

/// A list of failures in which none is repeated.
#[derive(Default)]
pub struct Failures {
    entries: Vec<Entry>,
}

struct Entry {
    /// What has failed, such as `backup "nightly"`.
    subject: String,
    failure: Failure,
}

impl Failures {
    pub fn into_findings(self, connection: &str) -> Vec<Finding> {
        let finding = |entry: Entry| {
            let failure = entry.failure.within(&entry.subject);
            Finding::problem(connection, failure.cause, failure.hint)
        };
        self.entries.into_iter().map(finding).collect()
    }

    fn add(&mut self, subject: String, failure: Failure) {
        let is_harmless = matches!(failure.reason, Reason::Queued | Reason::Cancelled);
        let is_known = self
            .entries
            .iter()
            .any(|known| known.subject == subject && known.failure.reason == failure.reason);
        if !is_harmless && !is_known {
            self.entries.push(Entry { subject, failure });
        }
    }

    fn has(&self, reason: Reason) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.failure.reason == reason)
    }

    /// A failed check is ignored if a backup has succeeded since.
    pub fn add_checks(
        &mut self,
        connection: &PostgresConnection,
        stores: &[&BackupStore],
        history: &History,
    ) {
        let last_good = history.last_success();
        let since = last_good.map_or(Timestamp::MIN, Backup::started_at);
        if let Err(failure) = connection.spec.validate() {
            self.add("its settings".into(), failure);
        } else if let Some(status) = &connection.status
            && let Some(failure) = status.problem_since(since)
        {
            self.add("its last check".into(), failure);
        }
        if let Some(backup) = last_good
            && let Some(store) = stores
                .iter()
                .find(|store| store.name_any() == backup.spec.store)
            && let Some(status) = &store.status
            && let Some(failure) = status.problem_since(since)
        {
            self.add(format!("store {:?}", store.name_any()), failure);
        }
    }

    /// Looks at the newest unfinished backup, the newest finished one, and the verifications.
    pub fn add_backups(&mut self, history: &History, command: FormatCommand) {
        let is_unfinished =
            |backup: &&Backup| !backup.phase().is_final() && backup.folder().is_none();
        let unfinished = history.0.iter().copied().find(is_unfinished);
        for backup in [unfinished, history.last_finished()].into_iter().flatten() {
            if let Some(failure) = backup.ready().and_then(condition::failure) {
                self.add(format!("backup {:?}", backup.name_any()), failure);
            }
        }
        if let Some((backup, failure)) = history.failed_verification() {
            let name = backup.name_any();
            let verify = command(&format!("backup verify {name}"));
            let hint = format!(
                "{}\n\
                 then verify this backup or a newer one; \
                 if a schedule made it, that schedule prunes nothing until this passes: {verify}",
                failure.hint
            );
            self.add(
                format!("the verification of backup {name:?}"),
                failure.with_hint(hint.trim_start()),
            );
        }
    }

    /// A failing schedule is a problem even if other backups of the connection have succeeded.
    pub fn add_schedule(
        &mut self,
        schedule: &BackupSchedule,
        backups: &[&Backup],
        command: FormatCommand,
    ) {
        if !schedule.spec.suspend {
            let own = backups
                .iter()
                .copied()
                .filter(|backup| schedule.has_made(backup));
            self.add_backups(&History::new(own), command);
        }
        for condition_type in [READY, UP_TO_DATE, VERIFIED] {
            let found = condition::find(schedule.conditions(), condition_type);
            let Some(failure) = found.and_then(condition::failure) else {
                continue;
            };
            let is_already_reported =
                failure.reason == Reason::BackupFailed || self.has(failure.reason);
            if !is_already_reported {
                self.add(format!("schedule {:?}", schedule.name_any()), failure);
            }
        }
        if let Some(failure) =
            condition::find(schedule.conditions(), COPIED).and_then(condition::failure)
        {
            self.add(format!("schedule {:?}", schedule.name_any()), failure);
        }
    }
}
