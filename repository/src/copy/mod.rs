//! Copying a finished backup to another store, byte for byte. Nothing is decrypted.
//!
//! The copy's folder has the original's name, so every attempt writes the same keys. That does no
//! harm, because no object is written before its hash is known to be right.

mod original;
mod transfer;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use pg_core::{Failure, Reason, Result};
use tokio::sync::Semaphore;

pub use self::original::{AnyManifest, Original};
use crate::catalog::ConnectionFolder;
use crate::encryption::Recipients;
use crate::folder::BackupFolder;
use crate::format::layout::{COPIED, MANIFEST};
use crate::format::manifest::{self, Started};
use crate::physical::LineageFolder;
use crate::writer::{BackupWriter, TIME_TO_DISCARD};
use crate::{reader, removal};

const OBJECTS_AT_ONCE: usize = 16;

/// Is told of each number of bytes that has been copied or checked.
pub type OnProgress<'a> = &'a (dyn Fn(i64) + Sync);

pub struct BackupCopy<'a> {
    original: &'a Original,
    parent: ConnectionFolder,
    pub folder: BackupFolder,
    /// False in an append-only store.
    may_delete: bool,
}

impl<'a> BackupCopy<'a> {
    /// It sends no request yet.
    pub fn new(original: &'a Original, parent: ConnectionFolder, may_delete: bool) -> Self {
        let folder = BackupFolder::new(parent.location.join(&original.path_in_connection()));
        Self {
            original,
            parent,
            folder,
            may_delete,
        }
    }

    /// True if the folder already has the original's manifest.
    pub async fn exists(&self) -> Result<bool> {
        if !self.folder.impatient().has_manifest().await? {
            return Ok(false);
        }
        let manifest = self.folder.location.join(MANIFEST);
        match manifest.read(manifest::MAX_BYTES).await? {
            Some(json) if json != self.original.json => Err(Failure::new(
                Reason::TargetNotEmpty,
                format!("{} has another manifest than the original", self.folder),
                "delete that folder, or copy to another store",
            )),
            found => Ok(found.is_some()),
        }
    }

    /// Reads every object of a copy that exists, and compares it with its hash.
    pub async fn check(&self, on_progress: OnProgress<'_>) -> Result<()> {
        reader::check_sums(&self.folder, &self.original.manifest.sums()).await?;
        futures::stream::iter(self.original.manifest.objects())
            .map(Ok)
            .try_for_each_concurrent(OBJECTS_AT_ONCE, async |(path, stored)| {
                let count = async |piece: Bytes| on_progress(piece.len() as i64);
                reader::stream_checked(&self.folder, &path, stored, count).await
            })
            .await
    }

    /// `run` says who makes the copy. The manifest is written last.
    pub async fn write(&self, run: &Started, on_progress: OnProgress<'_>) -> Result<()> {
        // Only the original's damage may be reported as damage.
        self.prepare_lineage()
            .await
            .map_err(|failure| match failure.reason {
                Reason::BackupDamaged => Failure {
                    reason: Reason::TargetNotEmpty,
                    ..failure
                },
                _ => failure,
            })?;
        let marker = serde_json::to_vec(run).map_err(Failure::internal)?;
        let copied = self.folder.location.impatient().join(COPIED);
        copied.put_metadata(marker).await?;
        let writer = BackupWriter::new(self.folder.clone(), Recipients::default(), self.may_delete);
        writer.begin(self.original.manifest.started()).await?;
        writer.check_not_swept().await?;

        let transfer = transfer::Transfer {
            from: &self.original.folder,
            to: &self.folder,
            memory: Semaphore::new(transfer::IN_FLIGHT_BYTES),
            on_progress,
        };
        futures::stream::iter(self.original.manifest.objects())
            .map(Ok)
            .try_for_each_concurrent(OBJECTS_AT_ONCE, async |(path, stored)| {
                transfer.copy(&path, stored).await
            })
            .await?;

        self.require_every_object().await?;
        let sums = self.original.manifest.sums();
        let finished = writer.put_manifest(self.original.json.clone(), sums).await;
        // A sweep that began just before the manifest arrived would leave it, without its data.
        if finished.is_err() && self.may_delete && self.folder.is_swept().await == Ok(true) {
            self.folder.location.join(MANIFEST).delete().await?;
        }
        finished
    }

    /// Another attempt may have swept the folder, and a third one may have begun since.
    async fn require_every_object(&self) -> Result<()> {
        let present = self.folder.paths().await?;
        let mut objects = self.original.manifest.objects().into_iter();
        match objects.find(|(path, _)| present.binary_search(path).is_err()) {
            None => Ok(()),
            Some((path, _)) => Err(Failure::new(
                Reason::StoreError,
                format!("{}/{path} was removed while the copy was made", self.folder),
                "copy the backup again, and check the bucket's lifecycle rules",
            )),
        }
    }

    /// Each store numbers its lineages by itself. So a base backup must not join one that was
    /// written there, whose WAL may be of another history.
    async fn prepare_lineage(&self) -> Result<()> {
        let AnyManifest::Physical(base) = &self.original.manifest else {
            return Ok(());
        };
        let Some((name, _)) = self.folder.lineage() else {
            return Ok(());
        };
        let Some(existing) = LineageFolder::of_base(&self.folder).await? else {
            self.parent.create_lineage(&name, &base.server).await?;
            return Ok(());
        };
        if existing.identity == base.server && existing.has_only_copies().await? {
            return Ok(());
        }
        Err(Failure::new(
            Reason::NotAllowed,
            format!("{existing} has an archive or base backups of its own"),
            "take a base backup straight into that store, or copy to another one",
        ))
    }

    /// Removes a failed attempt, unless another one has finished the copy.
    pub async fn discard(&self) -> Result<()> {
        if !self.may_delete {
            return Ok(());
        }
        let folder = self.folder.impatient();
        let swept = tokio::time::timeout(TIME_TO_DISCARD, removal::sweep(&folder)).await;
        let too_slow = |_| Failure::new(Reason::StoreUnreachable, "the store did not answer", "");
        swept.map_err(too_slow)??;
        Ok(())
    }
}
