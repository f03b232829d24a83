//! An attempt's folder in the bucket. It bounds the memory of uploads in flight, and knows what to remove on failure.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pg_api::store::S3Url;
use pg_api::{Failure, Reason};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Request;
use crate::bucket::{ETag, S3, Upload};
use crate::encryption::Recipients;
use crate::format::chunk::Sealed;
use crate::format::layout::{self, DatabasePaths};
use crate::format::manifest::{Chunk, Manifest, Started, Stored};
use crate::tracker::lock;
use crate::{Result, removal};

/// The bytes of chunks that may be on their way at once. Readers wait when it is used up.
const IN_FLIGHT: usize = 32 << 20;
/// What the smallest chunk counts as, which allows 64 requests at once.
const SMALLEST: usize = IN_FLIGHT / 64;
const COPIES_AT_ONCE: usize = 16;
/// Within the pod's grace period.
const TIME_TO_DISCARD: Duration = Duration::from_secs(40);

pub struct Folder {
    s3: S3,
    url: S3Url,
    may_delete: bool,
    recipients: Recipients,
    room: Arc<Semaphore>,
    copies: Semaphore,
    last_file: AtomicU64,
    /// Every path that a request was made for, since one that failed may have arrived.
    written: Mutex<Vec<String>>,
    unfinished: Mutex<Option<Upload>>,
}

impl Folder {
    pub fn new(request: &Request, url: S3Url) -> Self {
        Self {
            s3: request.s3.clone(),
            url,
            may_delete: request.may_delete,
            recipients: request.recipients.clone(),
            room: Arc::new(Semaphore::new(IN_FLIGHT)),
            copies: Semaphore::new(COPIES_AT_ONCE),
            last_file: AtomicU64::new(0),
            written: Mutex::default(),
            unfinished: Mutex::default(),
        }
    }

    fn claim(&self, path: &str) -> S3Url {
        lock(&self.written).push(path.into());
        self.url.join(path)
    }

    fn stored_as(&self, path: &str) -> String {
        layout::as_stored(path, self.recipients.are_any())
    }

    /// Numbers a chunk. No number is used twice, so a request that arrives late can never replace another's object.
    pub fn next_file(&self) -> u64 {
        self.last_file.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub async fn begin(&self, started: &Started) -> Result<()> {
        let json = serde_json::to_vec(started).map_err(Failure::internal)?;
        let written = self
            .s3
            .impatient()
            .put_record(&self.claim(layout::STARTED), json.into())
            .await;
        // A store that refuses this would refuse the tidying up too, and that would only blur the cause.
        written.inspect_err(|_| lock(&self.written).clear())
    }

    pub async fn put(&self, path: &str, content: Vec<u8>) -> Result<Stored> {
        Ok(self
            .put_as_it_is(&self.stored_as(path), self.recipients.encrypt(content)?)
            .await?
            .0)
    }

    async fn put_as_it_is(&self, path: &str, content: Vec<u8>) -> Result<(Stored, ETag)> {
        Ok((
            Stored::of(&content),
            self.s3.put(&self.claim(path), content.into()).await?,
        ))
    }

    /// Waits until a chunk of this size may be sent. The permit must be held until it has been.
    pub async fn room_for(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.room
            .clone()
            .acquire_many_owned(bytes.clamp(SMALLEST, IN_FLIGHT) as u32)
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
        let (stored, etag) = self
            .put_as_it_is(&self.stored_as(&paths.chunk(file)), content)
            .await?;
        Ok(Chunk {
            file,
            rows: sealed.rows,
            text_bytes: sealed.text_bytes,
            stored,
            etag,
        })
    }

    /// Has S3 copy an earlier backup's chunks: all of them, or none.
    pub async fn copy_chunks(
        &self,
        from: &S3Url,
        paths: &DatabasePaths,
        chunks: &[Chunk],
    ) -> Result<Vec<Chunk>> {
        let results = futures::future::join_all(
            chunks
                .iter()
                .map(|chunk| self.copy_chunk(from, paths, chunk)),
        )
        .await;
        if self.may_delete && results.iter().any(Result::is_err) {
            for copy in results.iter().flatten() {
                // The manifest will not list it, so one that stays behind does no harm.
                self.s3
                    .delete(&self.url.join(&self.stored_as(&paths.chunk(copy.file))))
                    .await
                    .ok();
            }
        }
        results.into_iter().collect()
    }

    async fn copy_chunk(
        &self,
        from: &S3Url,
        paths: &DatabasePaths,
        chunk: &Chunk,
    ) -> Result<Chunk> {
        let _turn = self.copies.acquire().await.map_err(Failure::internal)?;
        let source = from.join(&self.stored_as(&paths.chunk(chunk.file)));
        // Some stores ignore the condition on a copy, so look first.
        let (size, etag) = self.s3.describe(&source).await?;
        let Some(etag) = etag
            .filter(|etag| size == Some(chunk.stored.bytes) && Some(etag) == chunk.etag.as_ref())
        else {
            return Err(crate::format::damaged(format!(
                "{source} is not what was written"
            )));
        };
        let file = self.next_file();
        let etag = self
            .s3
            .copy(
                &source,
                &etag,
                &self.claim(&self.stored_as(&paths.chunk(file))),
            )
            .await?;
        Ok(Chunk {
            file,
            etag,
            ..chunk.clone()
        })
    }

    /// Names an earlier backup's chunk that would be copied, since it has its recorded ETag, and yet has other bytes.
    /// One that cannot be read is left to the copy, which has the range read if it fails too.
    pub async fn damaged_source(
        &self,
        from: &S3Url,
        paths: &DatabasePaths,
        chunk: &Chunk,
    ) -> Option<S3Url> {
        let url = from.join(&self.stored_as(&paths.chunk(chunk.file)));
        let mut object = self.s3.impatient().get(&url, 0).await.ok()??;
        if object.e_tag != chunk.etag {
            return None;
        }
        let mut hash = openssl::sha::Sha256::new();
        while let Some(piece) = object.body.try_next().await.ok()? {
            hash.update(&piece);
        }
        (hex::encode(hash.finish()) != chunk.stored.sha256).then_some(url)
    }

    /// Writes an object of about `expected` bytes, a part at a time. `each_part` is told the size of each.
    pub async fn put_stream<F: Future<Output = ()>>(
        &self,
        path: &str,
        content: impl AsyncRead + Unpin,
        expected: i64,
        each_part: impl Fn(usize) -> F,
    ) -> Result<Stored> {
        if !self.recipients.are_any() {
            return self.put_parts(path, content, expected, each_part).await;
        }
        let (path, (input, encrypted)) = (&self.stored_as(path), tokio::io::duplex(256 << 10));
        Ok(tokio::try_join!(
            self.recipients.encrypt_stream(content, input),
            self.put_parts(path, encrypted, expected, each_part)
        )?
        .1)
    }

    async fn put_parts<F: Future<Output = ()>>(
        &self,
        path: &str,
        mut content: impl AsyncRead + Unpin,
        expected: i64,
        each_part: impl Fn(usize) -> F,
    ) -> Result<Stored> {
        let size = Upload::part_size(expected);
        let mut next_part = async || {
            let mut part = Vec::with_capacity(size);
            (&mut content)
                .take(size as u64)
                .read_to_end(&mut part)
                .await
                .map_err(Failure::internal)?;
            each_part(part.len()).await;
            Ok::<_, Failure>(part)
        };
        let mut part = next_part().await?;
        if part.len() < size {
            return Ok(self.put_as_it_is(path, part).await?.0);
        }
        let mut upload = Upload::begin(&self.s3, &self.claim(path)).await?;
        *lock(&self.unfinished) = Some(upload.clone());
        let (mut hash, mut bytes) = (openssl::sha::Sha256::new(), 0);
        while !part.is_empty() {
            hash.update(&part);
            bytes += part.len() as i64;
            upload.add(part.into()).await?;
            part = next_part().await?;
        }
        upload.complete().await?;
        *lock(&self.unfinished) = None;
        Ok(Stored {
            bytes,
            sha256: hex::encode(hash.finish()),
        })
    }

    pub async fn finish(&self, manifest: &Manifest) -> Result<()> {
        let json = serde_json::to_vec(manifest).map_err(Failure::internal)?;
        // A backup that this release would refuse to restore must not pass for good.
        Manifest::parse(&json)?;
        self.s3
            .put_record(&self.claim(layout::SUMS), manifest.sums().into())
            .await?;
        // The first check spares a swept folder its manifest. The second sees a sweep that began in between.
        self.check_not_swept().await?;
        self.s3
            .put_record(&self.claim(layout::MANIFEST), json.into())
            .await?;
        self.check_not_swept().await
    }

    /// A pod that the cluster has given up may still be running, while the run's next pod sweeps its folder.
    async fn check_not_swept(&self) -> Result<()> {
        if !self.may_delete {
            return Ok(());
        }
        match removal::is_swept(&self.s3, &self.url).await {
            Ok(false) => Ok(()),
            Ok(true) => {
                self.claim(layout::SWEPT);
                let cause = format!("{} was removed while it was being written", self.url);
                let hint = "make a new backup; if no other pod had taken this one over, check the bucket's lifecycle rules";
                Err(Failure::new(Reason::StoreError, cause, hint))
            }
            // Keys that cannot look into the folder cannot sweep it either.
            Err(failure) if failure.reason == Reason::StoreAccessDenied => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    /// Removes a failed attempt.
    pub async fn discard(&self) -> Result<()> {
        let too_slow = |_| {
            Failure::new(
                Reason::StoreUnreachable,
                "the store did not answer in time",
                "",
            )
        };
        tokio::time::timeout(TIME_TO_DISCARD, self.remove_all())
            .await
            .map_err(too_slow)?
    }

    async fn remove_all(&self) -> Result<()> {
        let (unfinished, written) = (
            lock(&self.unfinished).take(),
            std::mem::take(&mut *lock(&self.written)),
        );
        let aborted = if let Some(upload) = unfinished {
            upload.abort().await
        } else {
            Ok(())
        };
        if self.may_delete {
            removal::in_order(&self.s3.impatient(), &self.url, &written).await?;
        }
        aborted
    }
}
