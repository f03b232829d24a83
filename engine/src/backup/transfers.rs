//! What the readers of one database share, and the uploads and copies that they start. Those run
//! in the background, so that a reader can go on to its next range.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::FutureExt;
use futures::future::BoxFuture;
use pg_core::{Failure, Result};
use pg_repository::BackupFolder;
use pg_repository::format::chunk::Sealed;
use pg_repository::format::layout::DatabasePaths;
use pg_repository::format::manifest::{Chunk, Lineage, Range};
use rand::seq::IndexedRandom;
use tokio::sync::mpsc;

use super::attempt::Attempt;
use super::plan::TablePlan;
use super::queue::{SharedQueue, Unit};
use super::reuse::ReadReason;

/// What is to be read.
pub struct Plan {
    pub database: String,
    pub encoding: String,
    pub snapshot_at: DateTime<Utc>,
    pub lineage: Option<Lineage>,
    pub earlier: Result<Earlier, ReadReason>,
    pub tables: Vec<TablePlan>,
}

/// The previous incremental backup of the database.
pub struct Earlier {
    pub url: BackupFolder,
    pub lineage: Option<Lineage>,
}

/// What the readers of one database share.
pub struct Rows {
    plan: Plan,
    pub attempt: Arc<Attempt>,
    pub queue: SharedQueue,
    paths: DatabasePaths,
    transfers: mpsc::UnboundedSender<Transfer>,
}

impl std::ops::Deref for Rows {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

pub type Transfer = BoxFuture<'static, Result<Outcome>>;

pub enum Outcome {
    /// The range was copied from the previous backup. It has its chunks.
    Reused(Unit, Range),
    /// The range was read, for this reason. Each of its chunks is an outcome of its own.
    Read(Unit, Range, ReadReason),
    Chunk(Unit, Chunk),
    CopyFailed(Unit),
}

impl Rows {
    pub fn new(
        plan: Plan,
        attempt: Arc<Attempt>,
        queue: SharedQueue,
        transfers: mpsc::UnboundedSender<Transfer>,
    ) -> Self {
        let paths = DatabasePaths::new(&plan.database);
        Self {
            plan,
            attempt,
            queue,
            paths,
            transfers,
        }
    }

    fn send(&self, transfer: impl Future<Output = Result<Outcome>> + Send + 'static) {
        // The receiver is gone only once the backup has failed.
        self.transfers.send(transfer.boxed()).ok();
    }

    pub fn record(&self, outcome: Outcome) {
        self.send(std::future::ready(Ok(outcome)));
    }

    /// Waits only until there is room for the chunk.
    pub async fn upload(self: &Arc<Self>, unit: Unit, sealed: Sealed) -> Result<()> {
        let room = self.attempt.folder.room_for(sealed.content.len()).await?;
        let file = self.attempt.folder.next_file();
        let rows = self.clone();
        self.send(async move {
            let _room = room;
            let folder = &rows.attempt.folder;
            let chunk = folder.put_chunk(&rows.paths, file, sealed).await?;
            Ok(Outcome::Chunk(unit, chunk))
        });
        Ok(())
    }

    /// Downloads one chunk of the earlier backup's range, and names it if it is damaged.
    pub async fn damaged_chunk(&self, range: &Range) -> Option<String> {
        let from = &self.earlier.as_ref().ok()?.url;
        let chunk = range.chunks.choose(&mut rand::rng())?;
        self.attempt
            .folder
            .damaged_source(from, &self.paths, chunk)
            .await
    }

    /// Starts to copy a range's chunks from the previous backup.
    pub fn copy(self: &Arc<Self>, unit: Unit, earlier: Range) -> Result<()> {
        let Ok(earlier_backup) = &self.earlier else {
            return Err(Failure::internal("there is no backup to copy from"));
        };
        let from = earlier_backup.url.clone();
        let rows = self.clone();
        self.send(async move {
            let folder = &rows.attempt.folder;
            let Ok(chunks) = folder
                .copy_chunks(&from, &rows.paths, &earlier.chunks)
                .await
            else {
                return Ok(Outcome::CopyFailed(unit));
            };
            let range = Range {
                chunks,
                reused: true,
                ..earlier
            };
            Ok(Outcome::Reused(unit, range))
        });
        Ok(())
    }
}
