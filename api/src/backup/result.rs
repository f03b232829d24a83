//! What a Backup says of its result: whether it can be restored, and which data it has.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_core::{Failure, Reason, version};

use super::spec::Backup;
use super::status::BaseSummary;
use crate::condition::{self, VERIFIED};
use crate::run::{Phase, Run};

impl Backup {
    /// The backup's folder, or why it cannot be restored.
    pub fn restorable_url(&self) -> Result<&str, Failure> {
        let name = self.name_any();
        let url = self
            .status
            .as_ref()
            .and_then(|status| status.url.as_deref());
        match (self.phase(), url) {
            (Phase::Succeeded, Some(url)) if self.problem() == Some(Reason::BackupGone) => {
                Err(gone(url))
            }
            (Phase::Succeeded, Some(url)) => Ok(url),
            (Phase::Pending | Phase::Running, _) => Err(Failure::new(
                Reason::BackupNotReady,
                format!("backup {name:?} has not finished"),
                format!("kubectl pg backup follow {name}"),
            )),
            _ => Err(Failure::new(
                Reason::BackupFailed,
                format!("backup {name:?} failed, so there is nothing to restore"),
                "choose one that succeeded: kubectl pg backup list",
            )),
        }
    }

    /// True if it can be restored, and is not known to be damaged.
    pub fn is_good(&self) -> bool {
        let verdict = condition::find(self.conditions(), VERIFIED)
            .and_then(|verified| verified.reason.parse().ok());
        self.restorable_url().is_ok() && !verdict.is_some_and(Reason::is_damage)
    }

    /// Why its last verification failed, if it did.
    pub fn verification_failure(&self) -> Option<Failure> {
        condition::failure(condition::find(self.conditions(), VERIFIED)?)
    }

    /// The server's major version, or 0 before the backup has succeeded.
    pub fn major(&self) -> u32 {
        let status = self.status.as_ref();
        let server_version = status.and_then(|status| status.server_version.as_deref());
        server_version.and_then(version::major).unwrap_or(0)
    }

    pub fn is_physical(&self) -> bool {
        !self.spec.method.is_logical()
    }

    /// `None` until a base backup has succeeded.
    pub fn base(&self) -> Option<&BaseSummary> {
        self.status.as_ref()?.base.as_ref()
    }

    /// Fails for a base backup, which a restore can read only as of a moment.
    pub fn admit_logical_restore(&self) -> Result<(), Failure> {
        if !self.is_physical() {
            return Ok(());
        }
        let name = self.name_any();
        Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "backup {name:?} is a base backup, which is a copy of the whole server's files"
            ),
            format!(
                "restore from its archive with --at TIME, or: kubectl pg cluster create NEW \
                 --from-backup {name}"
            ),
        ))
    }

    pub fn is_partial(&self) -> bool {
        !self.spec.selection.filter.is_empty()
            || self.status.as_ref().is_some_and(|status| status.partial)
    }

    /// When it last passed a full verification. `None` if a verification has failed since.
    pub fn verified_at(&self) -> Option<Timestamp> {
        if !self.is_good() || self.verification_failure().is_some() {
            return None;
        }
        let verified = self.status.as_ref()?.verified.as_ref()?;
        Some(verified.at.0)
    }

    /// True if a sync found it in the bucket, and it was not run here.
    pub fn is_import(&self) -> bool {
        self.spec.folder.is_some()
    }

    /// True if it refers to a folder that no sync has read yet. The folder may hold a backup.
    pub fn awaits_sync(&self) -> bool {
        self.folder().is_some()
            && !self.phase().is_final()
            && self.problem() != Some(Reason::BackupGone)
    }

    /// The database that its connection named when it was taken, if that is known.
    pub fn connection_database(&self) -> Option<&str> {
        let status = self.status.as_ref()?;
        if let Some(recorded) = &status.connection_database {
            return Some(recorded);
        }
        // An earlier release did not record it. A backup that selects no database takes that one.
        let selection = &self.spec.selection;
        if !self.is_original() || selection.all_databases || !selection.databases.is_empty() {
            return None;
        }
        Some(&status.databases.first()?.name)
    }

    /// The server's databases that it is known to lack.
    pub fn other_databases(&self) -> &[String] {
        self.status
            .as_ref()
            .and_then(|status| status.other_databases.as_deref())
            .unwrap_or_default()
    }

    /// When the backup began. Its data is from that time.
    pub fn started_at(&self) -> Timestamp {
        self.run_status()
            .and_then(|status| status.started_at.as_ref())
            .map_or(self.created_at(), |time| time.0)
    }

    /// True if all its snapshots are known to be from before `time`. Times in a status have whole
    /// seconds.
    pub fn is_from_before(&self, time: Timestamp) -> bool {
        let Some(status) = &self.status else {
            return false;
        };
        status.databases.iter().all(|database| {
            let snapshot_at = database
                .snapshot_at
                .as_ref()
                .or(status.run.completed_at.as_ref());
            snapshot_at.is_some_and(|at| at.0.as_second() < time.as_second())
        })
    }

    pub fn system_identifier(&self) -> Option<&str> {
        self.status.as_ref()?.system_identifier.as_deref()
    }
}

pub fn gone(url: &str) -> Failure {
    Failure::new(
        Reason::BackupGone,
        format!("{url} is no longer in the bucket"),
        "choose another backup: kubectl pg backup list",
    )
}

/// False if it is known to lack the database that its connection named when it was taken.
pub fn holds_its_default(backup: &Backup) -> bool {
    let Some(name) = backup.connection_database() else {
        return true;
    };
    match &backup.status {
        Some(status) if backup.written_folder().is_some() => status
            .databases
            .iter()
            .any(|database| database.name == name),
        _ => true,
    }
}

/// The newest backup in `good` that is from another server than the first one. After a disaster,
/// the first may be of an empty database, and this one may be the last with the real data.
pub fn last_of_another_server<'a>(good: &[&'a Backup]) -> Option<&'a Backup> {
    let newest = good.first()?.system_identifier()?;
    good.iter()
        .copied()
        .find(|backup| backup.system_identifier().is_some_and(|id| id != newest))
}
