//! Writing one attempt at a backup. The writer bounds the memory that uploads hold, and knows what
//! to remove if the attempt fails.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use pg_core::sync::lock;
use pg_core::{Failure, Reason, Result};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::encryption::Recipients;
use crate::folder::BackupFolder;
use crate::format::chunk::Sealed;
use crate::format::layout::{self, DatabasePaths};
use crate::format::manifest::{Chunk, Manifest, Started, Stored};
use crate::format::{StreamHasher, damaged};
use crate::removal;
use crate::store::{ETag, Location, Upload};

/// The bytes of chunks that may be uploading at once. Readers of rows wait when these are used up.
const IN_FLIGHT_BYTES: usize = 32 << 20;
/// A smaller chunk counts as this large, which limits the requests to 64 at once.
const SMALLEST_CHUNK_BYTES: usize = IN_FLIGHT_BYTES / 64;
const COPIES_AT_ONCE: usize = 16;
/// Shorter than a pod's termination grace period.
pub(crate) const TIME_TO_DISCARD: Duration = Duration::from_secs(40);

pub struct BackupWriter {
    folder: BackupFolder,
    /// False in an append-only store.
    may_delete: bool,
    recipients: Recipients,
    upload_memory: Arc<Semaphore>,
    copies: Semaphore,
    last_file: AtomicU64,
    /// Every path that a write was requested for, because a request that failed may have arrived.
    written: Mutex<Vec<String>>,
    unfinished_upload: Mutex<Option<Upload>>,
}

impl BackupWriter {
    pub fn new(folder: BackupFolder, recipients: Recipients, may_delete: bool) -> Self {
        Self {
            folder,
            may_delete,
            recipients,
            upload_memory: Arc::new(Semaphore::new(IN_FLIGHT_BYTES)),
            copies: Semaphore::new(COPIES_AT_ONCE),
            last_file: AtomicU64::new(0),
            written: Mutex::default(),
            unfinished_upload: Mutex::default(),
        }
    }

    /// The place to write a path. It is remembered for [`Self::discard`].
    fn destination(&self, path: &str) -> Location {
        lock(&self.written).push(path.into());
        self.folder.location.join(path)
    }

    fn as_stored(&self, path: &str) -> String {
        layout::as_stored(path, self.recipients.are_any())
    }

    fn chunk_path(&self, paths: &DatabasePaths, file: u64) -> String {
        self.as_stored(&paths.chunk(file))
    }

    /// Numbers a chunk. No number is used twice, so a request that arrives late can never replace
    /// the object of another request.
    pub fn next_file(&self) -> u64 {
        self.last_file.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Writes the start marker.
    pub async fn begin(&self, started: &Started) -> Result<()> {
        let json = serde_json::to_vec(started).map_err(Failure::internal)?;
        let marker = self.destination(layout::STARTED).impatient();
        let result = marker.put_metadata(json).await;
        if result.is_err() {
            // This store would refuse the cleanup too, and a second error would hide the cause.
            lock(&self.written).clear();
        }
        result
    }

    pub async fn put(&self, path: &str, content: Vec<u8>) -> Result<Stored> {
        let content = self.recipients.encrypt(content)?;
        let (stored, _) = self.put_as_stored(&self.as_stored(path), content).await?;
        Ok(stored)
    }

    async fn put_as_stored(&self, path: &str, content: Vec<u8>) -> Result<(Stored, ETag)> {
        let stored = Stored::of(&content);
        let etag = self.destination(path).put_data(content).await?;
        Ok((stored, etag))
    }

    /// Waits until a chunk of this size may be sent. Hold the permit until it has been sent.
    pub async fn room_for(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let permits = bytes.clamp(SMALLEST_CHUNK_BYTES, IN_FLIGHT_BYTES) as u32;
        let memory = self.upload_memory.clone();
        memory
            .acquire_many_owned(permits)
            .await
            .map_err(Failure::internal)
    }

    pub async fn put_chunk(
        &self,
        paths: &DatabasePaths,
        file: u64,
        sealed: Sealed,
    ) -> Result<Chunk> {
        let content = self.recipients.encrypt(sealed.content)?;
        let path = self.chunk_path(paths, file);
        let (stored, etag) = self.put_as_stored(&path, content).await?;
        Ok(Chunk {
            file,
            rows: sealed.rows,
            text_bytes: sealed.text_bytes,
            stored,
            etag,
        })
    }

    /// Has the store copy chunks of an earlier backup: all of them, or none.
    pub async fn copy_chunks(
        &self,
        from: &BackupFolder,
        paths: &DatabasePaths,
        chunks: &[Chunk],
    ) -> Result<Vec<Chunk>> {
        let copies = chunks
            .iter()
            .map(|chunk| self.copy_chunk(from, paths, chunk));
        let results = join_all(copies).await;
        if self.may_delete && results.iter().any(Result::is_err) {
            for copy in results.iter().flatten() {
                let path = self.chunk_path(paths, copy.file);
                // The manifest will not list it, so a copy that stays behind does no harm.
                self.folder.location.join(&path).delete().await.ok();
            }
        }
        results.into_iter().collect()
    }

    async fn copy_chunk(
        &self,
        from: &BackupFolder,
        paths: &DatabasePaths,
        chunk: &Chunk,
    ) -> Result<Chunk> {
        let _permit = self.copies.acquire().await.map_err(Failure::internal)?;
        let source = from.location.join(&self.chunk_path(paths, chunk.file));
        // Some stores ignore the condition on a copy, so look first.
        let found = source.head().await?;
        let is_unchanged = found.bytes == Some(chunk.stored.bytes) && found.etag == chunk.etag;
        let source_etag = match found.etag {
            Some(etag) if is_unchanged => etag,
            _ => return Err(damaged(format!("{source} is not what was written"))),
        };
        let file = self.next_file();
        let destination = self.destination(&self.chunk_path(paths, file));
        let etag = destination.copy_from(&source, &source_etag).await?;
        Ok(Chunk {
            file,
            etag,
            ..chunk.clone()
        })
    }

    /// Downloads a chunk of an earlier backup. Returns its URL if it is damaged in a way that a
    /// copy would not notice: it has the recorded ETag, but other bytes.
    ///
    /// A chunk that cannot be read is not reported. Its copy will fail, and then the rows are read.
    pub async fn damaged_source(
        &self,
        from: &BackupFolder,
        paths: &DatabasePaths,
        chunk: &Chunk,
    ) -> Option<String> {
        let source = from.location.join(&self.chunk_path(paths, chunk.file));
        let mut download = source.impatient().get().await.ok()??;
        if download.etag != chunk.etag {
            return None;
        }
        let mut hasher = StreamHasher::default();
        while let Some(piece) = download.body.try_next().await.ok()? {
            hasher.update(&piece);
        }
        if hasher.finish().sha256 == chunk.stored.sha256 {
            return None;
        }
        Some(source.to_string())
    }

    /// Writes an object of about `expected_bytes`, one part at a time.
    pub async fn put_stream(
        &self,
        path: &str,
        content: impl AsyncRead + Unpin,
        expected_bytes: i64,
    ) -> Result<Stored> {
        let path = &self.as_stored(path);
        let part_size = part_size(expected_bytes);
        if !self.recipients.are_any() {
            return self.put_parts(path, content, part_size).await;
        }
        let (pipe_input, pipe_output) = tokio::io::duplex(256 << 10);
        let encrypt = self.recipients.encrypt_stream(content, pipe_input);
        let upload = self.put_parts(path, pipe_output, part_size);
        let ((), stored) = tokio::try_join!(encrypt, upload)?;
        Ok(stored)
    }

    async fn put_parts(
        &self,
        path: &str,
        mut content: impl AsyncRead + Unpin,
        part_size: usize,
    ) -> Result<Stored> {
        let mut next_part = async || {
            let mut part = Vec::with_capacity(part_size);
            let mut limited = (&mut content).take(part_size as u64);
            limited
                .read_to_end(&mut part)
                .await
                .map_err(Failure::internal)?;
            Ok::<_, Failure>(part)
        };
        let mut part = next_part().await?;
        if part.len() < part_size {
            let (stored, _) = self.put_as_stored(path, part).await?;
            return Ok(stored);
        }

        let store = self.folder.location.store();
        let upload = self.destination(path).begin_upload().await?;
        *lock(&self.unfinished_upload) = Some(upload.clone());
        let mut hasher = StreamHasher::default();
        let mut etags = Vec::new();
        while !part.is_empty() {
            hasher.update(&part);
            let number = etags.len() as i32 + 1;
            etags.push(store.put_part(&upload, number, part.into()).await?);
            part = next_part().await?;
        }
        store.complete_upload(&upload, etags).await?;
        *lock(&self.unfinished_upload) = None;
        Ok(hasher.finish())
    }

    /// Writes the manifest, which makes the folder a backup.
    pub async fn finish(&self, manifest: &Manifest) -> Result<()> {
        let json = serde_json::to_vec(manifest).map_err(Failure::internal)?;
        // A backup that this release would refuse to restore must not be called good.
        Manifest::parse(&json)?;
        self.put_manifest(json, manifest.sums()).await
    }

    pub(crate) async fn put_manifest(&self, json: Vec<u8>, sums: String) -> Result<()> {
        self.destination(layout::SUMS).put_metadata(sums).await?;
        // The first check keeps the manifest out of a folder that was swept. The second notices a
        // sweep that began in between.
        self.check_not_swept().await?;
        self.destination(layout::MANIFEST)
            .put_metadata(json)
            .await?;
        self.check_not_swept().await
    }

    /// A pod that Kubernetes has given up on may still be running, while the run's next pod sweeps
    /// its folder.
    pub(crate) async fn check_not_swept(&self) -> Result<()> {
        if !self.may_delete {
            return Ok(());
        }
        let is_swept = match self.folder.is_swept().await {
            // Keys that cannot read the folder cannot sweep it either.
            Err(failure) if failure.reason == Reason::StoreAccessDenied => false,
            result => result?,
        };
        if !is_swept {
            return Ok(());
        }
        lock(&self.written).push(layout::SWEPT.into());
        Err(Failure::new(
            Reason::StoreError,
            format!("{} was removed while it was being written", self.folder),
            "make a new backup; if no other pod had taken this one over, check the bucket's \
             lifecycle rules",
        ))
    }

    /// Removes a failed attempt.
    pub async fn discard(&self) -> Result<()> {
        let written = std::mem::take(&mut *lock(&self.written));
        self.remove_in_time(written).await
    }

    /// Removes what was written of a database that the manifest will not list.
    pub async fn discard_database(&self, paths: &DatabasePaths) -> Result<()> {
        let written = Vec::from_iter(lock(&self.written).extract_if(.., |path| paths.has(path)));
        self.remove_in_time(written).await
    }

    async fn remove_in_time(&self, written: Vec<String>) -> Result<()> {
        match tokio::time::timeout(TIME_TO_DISCARD, self.remove(written)).await {
            Ok(result) => result,
            Err(_) => Err(Failure::new(
                Reason::StoreUnreachable,
                "the store did not answer in time",
                "",
            )),
        }
    }

    async fn remove(&self, written: Vec<String>) -> Result<()> {
        let folder = self.folder.impatient();
        let unfinished_upload = lock(&self.unfinished_upload).take();
        let aborted = match unfinished_upload {
            Some(upload) => folder.location.store().abort_upload(&upload).await,
            None => Ok(()),
        };
        if self.may_delete {
            removal::delete_in_order(&folder, written).await?;
        }
        aborted
    }
}

/// The size of every part of an object. Some stores want equal parts, and some take only 1,000.
/// One part is in memory at a time, which is the reason for the upper bound.
pub(crate) fn part_size(expected_bytes: i64) -> usize {
    (expected_bytes / 500).clamp(8 << 20, 64 << 20) as usize
}
