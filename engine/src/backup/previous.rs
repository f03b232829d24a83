//! Finding a database's previous incremental backup, among the backups of the same connection.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use futures::future::try_join_all;
use pg_core::{Failure, Reason, Result};
use pg_repository::format::layout;
use pg_repository::format::manifest::Database;
use pg_repository::{BackupFolder, BackupReader, ConnectionFolder};

use super::reuse::ReadReason;

/// How many folders are looked into at once.
const BATCH: usize = 16;
/// Enough to get past a week of hourly full backups.
const MAX_FOLDERS: usize = 256;
const MAX_MANIFESTS: usize = 16;

/// Remembers what it has read, for the backup's next database.
#[derive(Default)]
pub struct Previous {
    /// Oldest first. `None` until they have been listed.
    folders: Option<Vec<BackupFolder>>,
    /// How many of them, from the newest on, have been looked into.
    folders_seen: usize,
    /// By name, for each folder whose marks have been read: when it was found damaged, if it was.
    found_damaged: HashMap<String, Option<DateTime<Utc>>>,
    /// Incremental attempts whose manifests have not been read yet, oldest first.
    attempts: Vec<BackupFolder>,
    manifests_read: usize,
    /// The newest backup of each database in those manifests.
    databases: Vec<(BackupFolder, Database)>,
}

impl Previous {
    pub async fn find(
        &mut self,
        parent: &ConnectionFolder,
        database: &str,
    ) -> Result<(BackupFolder, Database), ReadReason> {
        let unreadable = |failure: Failure| ReadReason::PreviousUnreadable(failure.cause);
        let Some((folder, found)) = self.search(parent, database).await.map_err(unreadable)? else {
            return Err(ReadReason::NoPrevious);
        };
        if self.may_share_damage(&found).await.map_err(unreadable)? {
            return Err(ReadReason::PreviousDamaged);
        }
        Ok((folder, found))
    }

    async fn search(
        &mut self,
        parent: &ConnectionFolder,
        database: &str,
    ) -> Result<Option<(BackupFolder, Database)>> {
        if self.folders.is_none() {
            self.folders = Some(parent.list().await?);
        }
        loop {
            let mut known = self.databases.iter();
            if let Some(index) = known.position(|(_, found)| found.name == database) {
                return Ok(Some(self.databases.swap_remove(index)));
            }
            if let Some(attempt) = self.attempts.pop() {
                self.read_manifest(attempt).await?;
            } else {
                let batch = self.next_batch();
                if batch.is_empty() {
                    return Ok(None);
                }
                self.attempts = incremental_attempts(batch).await?;
            }
            if self.manifests_read > MAX_MANIFESTS {
                return Ok(None);
            }
        }
    }

    /// The newest folders that have not been looked into.
    fn next_batch(&mut self) -> Vec<BackupFolder> {
        let newest_first = self.folders.iter().flatten().rev().take(MAX_FOLDERS);
        let batch: Vec<_> = newest_first
            .skip(self.folders_seen)
            .take(BATCH)
            .cloned()
            .collect();
        self.folders_seen += batch.len();
        batch
    }

    async fn read_manifest(&mut self, folder: BackupFolder) -> Result<()> {
        let manifest = match BackupReader::open(folder.clone()).await {
            Ok(reader) => reader.manifest,
            // It failed, or is still running, or its hashes cannot be trusted.
            Err(Failure {
                reason: Reason::BackupNotFound | Reason::BackupDamaged | Reason::UnsupportedFormat,
                ..
            }) => return Ok(()),
            Err(failure) => return Err(failure),
        };
        self.manifests_read += 1;
        for database in manifest.databases {
            let has_newer = self
                .databases
                .iter()
                .any(|(_, newer)| newer.name == database.name);
            if !has_newer {
                self.databases.push((folder.clone(), database));
            }
        }
        Ok(())
    }

    /// A bad chunk is in every backup that it was copied to, and a verification may have seen only
    /// one of them. So damage counts in any backup taken since this one's oldest range was read.
    async fn may_share_damage(&mut self, previous: &Database) -> Result<bool> {
        let ranges = previous.tables.iter().flat_map(|table| &table.ranges);
        let proofs = ranges.filter_map(|range| range.proof.as_ref());
        let Some(first_read) = proofs.map(|proof| proof.read_at).min() else {
            return Ok(false);
        };
        let folders = self.folders.as_deref().unwrap_or_default();
        let names: Vec<_> = folders.iter().map(BackupFolder::name).collect();
        let related = &folders[first_running_at(&names, first_read)..];

        let is_unread = |folder: &&BackupFolder| !self.found_damaged.contains_key(folder.name());
        let unread: Vec<_> = related.iter().filter(is_unread).collect();
        for batch in unread.chunks(BATCH) {
            let times = try_join_all(batch.iter().map(|folder| found_damaged_at(folder))).await?;
            for (folder, time) in batch.iter().zip(times) {
                self.found_damaged.insert(folder.name().to_owned(), time);
            }
        }
        // Rows that were read after a verdict cannot be a copy of the chunk that it found damaged.
        let mut verdict_times = related
            .iter()
            .filter_map(|folder| self.found_damaged[folder.name()]);
        Ok(verdict_times.any(|time| time >= first_read))
    }
}

/// Those of the folders whose attempts were incremental, oldest first.
async fn incremental_attempts(folders: Vec<BackupFolder>) -> Result<Vec<BackupFolder>> {
    let markers = try_join_all(folders.iter().map(BackupFolder::started)).await?;
    let mut attempts = Vec::new();
    for (folder, marker) in folders.into_iter().zip(markers) {
        if let Some(started) = marker
            && started.incremental
        {
            attempts.push((started.started_at, folder));
        }
    }
    // The order of their names is not enough, since a name has only whole seconds.
    attempts.sort_by_key(|(started_at, _)| *started_at);
    Ok(attempts.into_iter().map(|(_, folder)| folder).collect())
}

async fn found_damaged_at(folder: &BackupFolder) -> Result<Option<DateTime<Utc>>> {
    let Some(verdict) = folder.verdict().await? else {
        return Ok(None);
    };
    let is_damage = verdict.failure_reason().is_some_and(Reason::is_damage);
    Ok(is_damage.then_some(verdict.at))
}

/// The index of the first folder whose backup may have been running at `time`. `names` are sorted.
fn first_running_at(names: &[&str], time: DateTime<Utc>) -> usize {
    // A name has only whole seconds. A backup of the same second as `time` may have begun after it.
    let starts = names.iter().filter_map(|name| layout::folder_time(name));
    let earlier_starts = starts.filter(|started| started.timestamp() < time.timestamp());
    let last_start = earlier_starts.max();
    let first = names
        .iter()
        .position(|name| layout::folder_time(name) >= last_start);
    first.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backup_that_read_a_range_and_all_later_ones_may_have_its_chunks() {
        let at = |seconds| DateTime::UNIX_EPOCH + chrono::TimeDelta::seconds(seconds);
        let names = [(10, 0), (20, 1), (20, 2), (30, 3)]
            .map(|(time, random)| layout::folder(at(time), "b", random));
        let names = names.each_ref().map(String::as_str);
        for (time, first) in [(5, 0), (15, 0), (20, 0), (25, 1), (35, 3)] {
            assert_eq!(first_running_at(&names, at(time)), first, "at {time}");
        }
    }
}
