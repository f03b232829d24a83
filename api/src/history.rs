//! A list of backups in order of age, and the questions that are asked of one.

use std::cmp::Reverse;
use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use pg_core::{Failure, Reason};

use crate::backup::Backup;
use crate::condition::{self, VERIFIED};
use crate::run::{Phase, Run};

/// Some backups, newest first.
pub struct History<'a>(pub Vec<&'a Backup>);

impl<'a> History<'a> {
    /// Backups are sorted by their start, because their data is from that time. A backup comes
    /// before its copies.
    pub fn new(backups: impl IntoIterator<Item = &'a Backup>) -> Self {
        let mut backups = Vec::from_iter(backups);
        backups.sort_by_key(|backup| {
            Reverse((
                backup.started_at(),
                backup.is_original(),
                backup.created_at(),
                &backup.metadata.name,
            ))
        });
        Self(backups)
    }

    fn newest(&self, wanted: impl Fn(&Backup) -> bool) -> Option<&'a Backup> {
        self.0.iter().copied().find(|backup| wanted(backup))
    }

    pub fn last_success(&self) -> Option<&'a Backup> {
        self.newest(Backup::is_good)
    }

    pub fn last_failure(&self) -> Option<&'a Backup> {
        self.newest(|backup| backup.phase() == Phase::Failed)
    }

    pub fn last_finished(&self) -> Option<&'a Backup> {
        self.newest(|backup| backup.phase().is_final())
    }

    pub fn last_verified_at(&self) -> Option<Timestamp> {
        self.0
            .iter()
            .filter_map(|backup| backup.verified_at())
            .max()
    }

    /// The newest backup that failed its verification, unless a newer one of its store and method
    /// has passed the same kind of test. Until one has, the newer backups may have the same fault.
    pub fn failed_verification(&self) -> Option<(&'a Backup, Failure)> {
        let mut stores_with_full_pass = HashSet::new();
        let mut stores_with_hash_pass = HashSet::new();
        for &backup in &self.0 {
            if backup.restorable_url().is_err() {
                continue;
            }
            let store = (&backup.spec.store, backup.spec.method);
            if let Some(failure) = backup.verification_failure() {
                let shows_in_hashes = matches!(
                    failure.reason,
                    Reason::BackupDamaged | Reason::BackupNotFound
                );
                let is_cleared = stores_with_full_pass.contains(&store)
                    || (shows_in_hashes && stores_with_hash_pass.contains(&store));
                // A mirror is seldom verified. So a failure that a copy has from its original is
                // cleared by a full verification in any store.
                let is_inherited = backup.is_import()
                    || (backup.is_copy() && backup.failure_of_content().is_some());
                let is_outdated_copy = is_inherited && !stores_with_full_pass.is_empty();
                if !is_cleared && !is_outdated_copy {
                    return Some((backup, failure));
                }
            } else if backup.verified_at().is_some() {
                stores_with_full_pass.insert(store);
            } else if condition::find(backup.conditions(), VERIFIED).is_some() {
                stores_with_hash_pass.insert(store);
            }
        }
        None
    }
}
