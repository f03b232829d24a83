//! What connections and stores share. Both are settings that a Job can check.

pub mod add;
pub mod check;
pub mod delete;
pub mod describe;

use pg_api::condition::SettingsStatus;
use pg_api::{Backup, BackupSchedule, BackupStore, PostgresConnection, names};

use crate::kind::Kind;

/// A connection or a store.
pub trait Settings: Kind {
    fn status(&self) -> Option<&SettingsStatus>;

    fn spec_digest(&self) -> String;

    /// The name of the object of this kind that the backup uses.
    fn name_in_backup(backup: &Backup) -> &str;

    /// True if the schedule uses the object of this kind and this name.
    fn is_used_by(name: &str, schedule: &BackupSchedule) -> bool;
}

impl Settings for PostgresConnection {
    fn status(&self) -> Option<&SettingsStatus> {
        self.status.as_ref()
    }

    fn spec_digest(&self) -> String {
        names::spec_digest(&self.spec)
    }

    fn name_in_backup(backup: &Backup) -> &str {
        &backup.spec.connection
    }

    fn is_used_by(name: &str, schedule: &BackupSchedule) -> bool {
        schedule.spec.backup.connection == name
    }
}

impl Settings for BackupStore {
    fn status(&self) -> Option<&SettingsStatus> {
        self.status.as_ref()
    }

    fn spec_digest(&self) -> String {
        names::spec_digest(&self.spec)
    }

    fn name_in_backup(backup: &Backup) -> &str {
        &backup.spec.store
    }

    fn is_used_by(name: &str, schedule: &BackupSchedule) -> bool {
        let copy_to = schedule.spec.copy_to.as_ref();
        schedule.spec.backup.store == name || copy_to.is_some_and(|copy_to| copy_to.store == name)
    }
}
