//! Finding a database's previous incremental backup, in the folders beside the new one.

use futures::future::join_all;
use pg_api::Failure;
use pg_api::Reason::{BackupDamaged, BackupNotFound, UnsupportedFormat};
use pg_api::store::S3Url;

use super::Request;
use super::reuse::Doubt;
use crate::archive::Archive;
use crate::bucket::source::Source;
use crate::format::manifest::Database;
use crate::{Result, removal};

const BATCH: usize = 16;
/// Enough to get past a week of hourly full backups.
const MAX_FOLDERS: usize = 256;
const MAX_MANIFESTS: usize = 16;

/// Remembers what it has read, for the backup's next database.
#[derive(Default)]
pub struct Previous {
    /// Names of the folders not yet looked into, oldest first.
    folders: Option<Vec<String>>,
    /// Incremental attempts whose manifests are not yet read, oldest first.
    attempts: Vec<S3Url>,
    manifests_read: usize,
    /// The newest of each database in those manifests.
    databases: Vec<(S3Url, Database)>,
}

impl Previous {
    pub async fn find(&mut self, request: &Request, database: &str) -> Result<(S3Url, Database), Doubt> {
        loop {
            if let Some(at) = self.databases.iter().position(|(_, found)| found.name == database) {
                return Ok(self.databases.swap_remove(at));
            }
            let more = self.read_next(request).await.map_err(|failure| Doubt::PreviousUnreadable(failure.cause))?;
            if !more || self.manifests_read > MAX_MANIFESTS {
                return Err(Doubt::NoPrevious);
            }
        }
    }

    /// Says whether there was anything left to read.
    async fn read_next(&mut self, request: &Request) -> Result<bool> {
        let Some(url) = self.attempts.pop() else { return self.look_into_folders(request).await };
        let manifest = match Archive::open(Source::Bucket(request.s3.clone(), url.clone())).await {
            Ok(archive) => archive.manifest,
            // It failed or is still running, or else its hashes are not to be trusted.
            Err(Failure { reason: BackupNotFound | BackupDamaged | UnsupportedFormat, .. }) => return Ok(true),
            Err(failure) => return Err(failure),
        };
        self.manifests_read += 1;
        for database in manifest.databases {
            if self.databases.iter().all(|(_, newer)| newer.name != database.name) {
                self.databases.push((url.clone(), database));
            }
        }
        Ok(true)
    }

    async fn look_into_folders(&mut self, request: &Request) -> Result<bool> {
        let folders = match &mut self.folders {
            Some(folders) => folders,
            unlisted => {
                let mut all = request.s3.folders(&request.parent).await?;
                unlisted.insert(all.split_off(all.len().saturating_sub(MAX_FOLDERS)))
            }
        };
        let batch = folders.split_off(folders.len().saturating_sub(BATCH));
        let starts = batch.iter().map(|name| async move {
            let url = request.parent.join(name);
            let started = removal::read_started(&request.s3, &url).await?;
            Ok(started.filter(|started| started.incremental).map(|started| (started.started_at, url)))
        });
        let mut attempts: Vec<_> =
            join_all(starts).await.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        // A folder's name has only whole seconds.
        attempts.sort_by_key(|(started_at, _)| *started_at);
        self.attempts = attempts.into_iter().map(|(_, url)| url).collect();
        Ok(!batch.is_empty())
    }
}
