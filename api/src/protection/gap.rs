//! Why a backup that succeeded may still not protect its connection.

use pg_core::Reason;

use super::subject::Subject;
use crate::backup::Backup;
use crate::condition::CheckedContents;
use crate::coverage::Coverage;
use crate::run::Run;
use crate::store::BackupStore;

/// Why a backup that succeeded does not protect a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    OtherDatabase,
    OtherServer,
    /// The database has been dropped and created again, or replaced.
    EarlierDatabase,
    Partial,
    StoreDeleted,
    /// Its store now names another bucket or prefix.
    StoreMoved,
    /// The last check of its store did not find it.
    NotInBucket,
}

/// Why a backup does not hold the subject's data, if it does not. What is unknown does not count
/// against it.
pub(super) fn gap_of_data(coverage: &Coverage, subject: &Subject) -> Option<Gap> {
    let mut oid_in_backup = None;
    if let Some(name) = subject.database {
        let Some(database) = coverage.database(name) else {
            return Some(Gap::OtherDatabase);
        };
        oid_in_backup = Some(database.oid);
    }
    if are_known_to_differ(subject.server, coverage.server) {
        Some(Gap::OtherServer)
    } else if are_known_to_differ(subject.oid, oid_in_backup) {
        Some(Gap::EarlierDatabase)
    } else if !coverage.extent.includes(subject.extent) {
        Some(Gap::Partial)
    } else {
        None
    }
}

fn are_known_to_differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

/// Why a backup that succeeded cannot be reached through its store, if it cannot.
pub fn gap_of_store(backup: &Backup, stores: &[&BackupStore]) -> Option<Gap> {
    let coverage = Coverage::of(backup)?;
    let store = stores.iter().find(|store| {
        store.metadata.name.as_deref() == Some(coverage.store)
            && store.metadata.namespace == backup.metadata.namespace
    });
    let Some(store) = store else {
        return Some(Gap::StoreDeleted);
    };
    let root = store.spec.root();
    if !root.is_ok_and(|root| root.to_string() == coverage.root) {
        return Some(Gap::StoreMoved);
    }
    let status = store.status.as_ref()?;
    let problem = status.problem_since(backup.created_at());
    let has_no_bucket = problem.is_some_and(|problem| problem.reason == Reason::BucketNotFound);
    let is_not_listed = status
        .contents
        .as_ref()
        .is_some_and(|listed| listed.lacks(backup));
    let was_checked_since = backup.completed_at().is_some_and(|completed_at| {
        status
            .check
            .as_ref()
            .is_some_and(|check| check.at.0 > completed_at)
    });
    (is_not_listed || (has_no_bucket && was_checked_since)).then_some(Gap::NotInBucket)
}

impl CheckedContents {
    /// True if the backup had finished before this listing, but the newest folder in the listing is
    /// older, or there is none. The listing has no base backups.
    pub fn lacks(&self, backup: &Backup) -> bool {
        if backup.is_physical() {
            return false;
        }
        let completed_at = backup.completed_at();
        let existed_before_listing =
            completed_at.is_some_and(|at| at.max(backup.created_at()) < self.at.0);
        let folder = backup
            .written_folder()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or_default();
        let newest = self.newest.get(&backup.spec.connection);
        existed_before_listing
            && newest.is_none_or(|newest| newest.as_str() < Self::time_in(folder))
    }
}
