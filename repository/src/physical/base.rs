//! Writing and reading the folder of one base backup.

use chrono::DateTime;
use pg_core::{Failure, Result};

use super::packing::{self, Packed};
use crate::encryption::Recipients;
use crate::folder::BackupFolder;
use crate::format::layout;
use crate::format::manifest::{Started, Stored};
use crate::format::physical::{
    BaseChunk, BaseManifest, BaseWal, Lsn, Part, SegmentSize, WalObject,
};
use crate::reader;
use crate::writer::BackupWriter;

pub struct BaseWriter {
    objects: BackupWriter,
    is_encrypted: bool,
}

impl BaseWriter {
    pub fn new(folder: BackupFolder, recipients: Recipients, may_delete: bool) -> Self {
        Self {
            is_encrypted: recipients.are_any(),
            objects: BackupWriter::new(folder, recipients, may_delete),
        }
    }

    pub async fn begin(&self, started: &Started) -> Result<()> {
        self.objects.begin(started).await
    }

    pub async fn put_chunk(&self, part: Part, number: usize, plain: Vec<u8>) -> Result<BaseChunk> {
        let plain_bytes = plain.len() as u32;
        let stored = self.put(&part.chunk_path(number), plain).await?;
        Ok(BaseChunk {
            plain_bytes,
            stored,
            relation: None,
        })
    }

    pub async fn put_wal(
        &self,
        size: SegmentSize,
        timeline: u32,
        start: Lsn,
        wal: Vec<u8>,
    ) -> Result<BaseWal> {
        let object = WalObject {
            timeline,
            start,
            end: start + wal.len() as u64,
            complete_until: DateTime::UNIX_EPOCH,
            sha256: WalObject::hash(&wal),
            is_encrypted: self.is_encrypted,
        };
        let stored = self.put(&format!("wal/{}", object.name(size)), wal).await?;
        Ok(BaseWal { object, stored })
    }

    async fn put(&self, path: &str, plain: Vec<u8>) -> Result<Stored> {
        let compressing = tokio::task::spawn_blocking(move || packing::compress(&plain));
        let compressed = compressing.await.map_err(Failure::internal)??;
        self.objects.put(path, compressed).await
    }

    /// Writes the manifest, which makes the folder a backup.
    pub async fn finish(&self, manifest: &BaseManifest) -> Result<()> {
        let json = serde_json::to_vec(manifest).map_err(Failure::internal)?;
        // A backup that this release would refuse to recover must not be called good.
        BaseManifest::parse(&json)?;
        self.objects.put_manifest(json, manifest.sums()).await
    }

    /// Removes a failed attempt.
    pub async fn discard(&self) -> Result<()> {
        self.objects.discard().await
    }
}

pub struct BaseReader {
    pub folder: BackupFolder,
    pub manifest: BaseManifest,
}

impl BaseReader {
    pub async fn open(folder: BackupFolder) -> Result<Self> {
        let manifest = BaseManifest::parse(&reader::read_manifest(&folder).await?)?;
        reader::check_sums(&folder, &manifest.sums()).await?;
        Ok(Self { folder, manifest })
    }

    /// True if the folder has a manifest that says so. Whatever else is wrong, opening it will tell.
    pub async fn is_base_backup(folder: &BackupFolder) -> Result<bool> {
        let manifest = folder.location.impatient().join(layout::MANIFEST);
        let json = manifest.read(crate::format::manifest::MAX_BYTES).await?;
        Ok(json.is_some_and(|json| crate::format::manifest::is_physical(&json)))
    }

    /// `path` is the one that the manifest gives with the chunk.
    pub async fn fetch_chunk(&self, path: &str, chunk: &BaseChunk) -> Result<Packed> {
        self.fetch(path, &chunk.stored, chunk.plain_bytes as usize)
            .await
    }

    pub async fn fetch_wal(&self, wal: &BaseWal) -> Result<Packed> {
        let path = self.manifest.wal_path(&wal.object);
        self.fetch(&path, &wal.stored, wal.object.bytes() as usize)
            .await
    }

    async fn fetch(&self, path: &str, expected: &Stored, plain_bytes: usize) -> Result<Packed> {
        let is_encrypted = self.manifest.is_encrypted();
        let path = layout::as_stored(path, is_encrypted);
        Ok(Packed {
            stored: reader::read_checked(&self.folder, &path, expected).await?,
            path,
            plain_bytes,
            recipients: is_encrypted.then(|| self.manifest.recipients.clone()),
            sha256: None,
        })
    }
}
