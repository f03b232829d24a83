//! Which backups count for a connection. This is the one place that decides it.

mod gap;
mod subject;

use std::collections::HashSet;

use kube::ResourceExt;

use self::gap::gap_of_data;
pub use self::gap::{Gap, gap_of_store};
pub use self::subject::Subject;
use crate::backup::Backup;
use crate::connection::PostgresConnection;
use crate::coverage::{Coverage, Extent};
use crate::history::History;
use crate::store::BackupStore;

/// A connection's backups, sorted into those that count for it and those that do not.
pub struct Protection<'a> {
    pub subject: Subject<'a>,
    /// The backups that protect it, and the failed or unfinished runs that would have.
    pub history: History<'a>,
    /// Its other good backups, newest first, each with the reason why it does not count.
    pub passed_over: Vec<(&'a Backup, Gap)>,
}

impl<'a> Protection<'a> {
    /// If `stores` is `None`, every backup is assumed to be reachable.
    pub fn of(
        connection: &'a PostgresConnection,
        backups: impl IntoIterator<Item = &'a Backup>,
        stores: Option<&[&BackupStore]>,
    ) -> Self {
        let name = connection.name_any();
        let is_its_own = |backup: &&Backup| {
            backup.spec.connection == name
                && backup.metadata.namespace == connection.metadata.namespace
                && !backup.is_foreign()
        };
        let own = History::new(backups.into_iter().filter(is_its_own));
        let subject = Subject::of(connection, &own);
        let mut counted = Vec::new();
        let mut passed_over = Vec::new();
        for backup in own.0 {
            let gap = match Coverage::of(backup) {
                Some(coverage) => {
                    gap_of_data(&coverage, &subject).or_else(|| gap_of_store(backup, stores?))
                }
                // A copy that is missing takes nothing away from its original.
                None if backup.is_copy() => continue,
                None if Extent::of(backup).includes(subject.extent) => None,
                None => Some(Gap::Partial),
            };
            match gap {
                None => counted.push(backup),
                Some(gap) if backup.is_good() => passed_over.push((backup, gap)),
                Some(_) => {}
            }
        }
        Self {
            subject,
            history: History(counted),
            passed_over,
        }
    }
}

impl<'a> History<'a> {
    /// The backups that count for the connection, whether or not their stores can still reach them.
    pub fn of_connection(
        backups: impl IntoIterator<Item = &'a Backup>,
        connection: &PostgresConnection,
    ) -> Self {
        let mut backups = Vec::from_iter(backups);
        // The protection borrows from the connection, and the result must not. So the backups are
        // matched by their addresses.
        let protection = Protection::of(connection, backups.iter().copied(), None);
        let counted: HashSet<_> = protection
            .history
            .0
            .into_iter()
            .map(std::ptr::from_ref)
            .collect();
        backups.retain(|&backup| counted.contains(&std::ptr::from_ref(backup)));
        Self::new(backups)
    }
}

impl Protection<'_> {
    /// How many stores have the newest good backup. An archive's base backups are not copied, so
    /// they count only if there is no other.
    pub fn copies(&self) -> usize {
        let good = self.history.0.iter().filter(|backup| backup.is_good());
        let not_of_an_archive = good.clone().find(|backup| backup.spec.archive.is_none());
        let Some(newest) = not_of_an_archive.or(good.clone().next()) else {
            return 0;
        };
        let copies = good.filter(|backup| backup.has_the_data_of(newest));
        let urls: HashSet<_> = copies.flat_map(|backup| backup.restorable_url()).collect();
        urls.len()
    }
}
