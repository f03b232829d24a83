//! Finding a database's previous incremental backup, in the folders beside the new one.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use futures::future::{join_all, try_join_all};
use pg_api::Reason::{BackupDamaged, BackupNotFound, UnsupportedFormat};
use pg_api::store::S3Url;
use pg_api::{Failure, Reason};

use super::Request;
use super::reuse::Doubt;
use crate::archive::Archive;
use crate::bucket::source::Source;
use crate::format::layout;
use crate::format::manifest::Database;
use crate::{Result, marks, removal};

const BATCH: usize = 16;
/// Enough to get past a week of hourly full backups.
const MAX_FOLDERS: usize = 256;
const MAX_MANIFESTS: usize = 16;

/// Remembers what it has read, for the backup's next database.
#[derive(Default)]
pub struct Previous {
    /// Names of the folders, oldest first.
    folders: Option<Vec<String>>,
    /// How many of them, from the newest on, have been looked into.
    folders_seen: usize,
    /// For each folder whose marks have been read: when it was found damaged, if it was.
    found_damaged: HashMap<String, Option<DateTime<Utc>>>,
    /// Incremental attempts whose manifests are not yet read, oldest first.
    attempts: Vec<S3Url>,
    manifests_read: usize,
    /// The newest of each database in those manifests.
    databases: Vec<(S3Url, Database)>,
}

impl Previous {
    pub async fn find(
        &mut self,
        request: &Request,
        database: &str,
    ) -> Result<(S3Url, Database), Doubt> {
        let unreadable = |failure: Failure| Doubt::PreviousUnreadable(failure.cause);
        loop {
            if let Some(at) = self
                .databases
                .iter()
                .position(|(_, found)| found.name == database)
            {
                let (url, found) = self.databases.swap_remove(at);
                let is_suspect = self
                    .may_share_damage(request, &found)
                    .await
                    .map_err(unreadable)?;
                return if is_suspect {
                    Err(Doubt::PreviousDamaged)
                } else {
                    Ok((url, found))
                };
            }
            let more = self.read_next(request).await.map_err(unreadable)?;
            if !more || self.manifests_read > MAX_MANIFESTS {
                return Err(Doubt::NoPrevious);
            }
        }
    }

    /// A bad chunk is in every backup that it was copied to, and a verification may have seen only one of them. So any
    /// backup counts that was taken since the oldest of this one's ranges was read.
    async fn may_share_damage(&mut self, request: &Request, previous: &Database) -> Result<bool> {
        let ranges = previous.tables.iter().flat_map(|table| &table.ranges);
        let Some(first_read) = ranges
            .filter_map(|range| Some(range.proof.as_ref()?.read_at))
            .min()
        else {
            return Ok(false);
        };
        let relatives = since(self.folders.as_deref().unwrap_or_default(), first_read);
        let unread = Vec::from_iter(
            relatives
                .iter()
                .filter(|name| !self.found_damaged.contains_key(*name)),
        );
        for batch in unread.chunks(BATCH) {
            let times =
                try_join_all(batch.iter().map(|name| found_damaged_at(request, name))).await?;
            self.found_damaged
                .extend(batch.iter().map(|name| name.to_string()).zip(times));
        }
        // What was read after the verdict is no copy of what it was about.
        Ok(relatives
            .iter()
            .any(|name| self.found_damaged[name].is_some_and(|at| at >= first_read)))
    }

    /// Says whether there was anything left to read.
    async fn read_next(&mut self, request: &Request) -> Result<bool> {
        let Some(url) = self.attempts.pop() else {
            return self.look_into_folders(request).await;
        };
        let manifest = match Archive::open(Source::Bucket(request.s3.clone(), url.clone())).await {
            Ok(archive) => archive.manifest,
            // It failed or is still running, or else its hashes are not to be trusted.
            Err(Failure {
                reason: BackupNotFound | BackupDamaged | UnsupportedFormat,
                ..
            }) => return Ok(true),
            Err(failure) => return Err(failure),
        };
        self.manifests_read += 1;
        for database in manifest.databases {
            if self
                .databases
                .iter()
                .all(|(_, newer)| newer.name != database.name)
            {
                self.databases.push((url.clone(), database));
            }
        }
        Ok(true)
    }

    async fn look_into_folders(&mut self, request: &Request) -> Result<bool> {
        let folders = match &mut self.folders {
            Some(folders) => folders,
            unlisted => unlisted.insert(request.s3.folders(&request.parent).await?),
        };
        let newest_first = folders.iter().rev().take(MAX_FOLDERS);
        let batch = Vec::from_iter(newest_first.skip(self.folders_seen).take(BATCH));
        self.folders_seen += batch.len();
        let starts = batch.iter().map(|name| async move {
            let url = request.parent.join(name);
            let started = removal::read_started(&request.s3, &url).await?;
            Ok(started
                .filter(|started| started.incremental)
                .map(|started| (started.started_at, url)))
        });
        let mut attempts: Vec<_> = join_all(starts)
            .await
            .into_iter()
            .filter_map(Result::transpose)
            .collect::<Result<_>>()?;
        // A folder's name has only whole seconds.
        attempts.sort_by_key(|(started_at, _)| *started_at);
        self.attempts = attempts.into_iter().map(|(_, url)| url).collect();
        Ok(!batch.is_empty())
    }
}

async fn found_damaged_at(request: &Request, folder: &str) -> Result<Option<DateTime<Utc>>> {
    let url = request.parent.join(folder);
    let paths = request.s3.paths(&url, layout::MARKS).await?;
    let verdict = marks::verdict(&Source::Bucket(request.s3.clone(), url), &paths).await?;
    let is_damage = |verdict: &marks::Verdict| verdict.reason.parse().is_ok_and(Reason::is_damage);
    Ok(verdict.filter(is_damage).map(|verdict| verdict.at))
}

/// The folders of the backup that was running at `time`, and of all later ones. `folders` are in order.
fn since(folders: &[String], time: DateTime<Utc>) -> &[String] {
    // A name has only whole seconds. One in the same second as `time` may have begun after it.
    let starts = folders.iter().filter_map(|name| layout::folder_time(name));
    let latest = starts
        .filter(|started| started.timestamp() < time.timestamp())
        .max();
    let first = folders
        .iter()
        .position(|name| layout::folder_time(name) >= latest);
    &folders[first.unwrap_or_default()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backup_that_read_a_range_and_all_later_ones_may_have_its_chunks() {
        let at = |seconds| DateTime::UNIX_EPOCH + chrono::TimeDelta::seconds(seconds);
        let folders = [(10, 0), (20, 1), (20, 2), (30, 3)]
            .map(|(time, random)| layout::folder(at(time), "b", random));
        assert_eq!(
            [5, 15, 20, 25, 35].map(|time| since(&folders, at(time)).len()),
            [4, 4, 4, 3, 1]
        );
    }
}
