//! Reading a backup's folder, from a bucket or from a copy on disk.

use std::fmt;
use std::path::PathBuf;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pg_api::store::S3Url;
use pg_api::{Failure, Reason};
use tokio_util::io::ReaderStream;

use super::S3;
use crate::Result;

/// The SDK retries a request, but not a body that breaks off.
const BODY_TRIES: usize = 3;

#[derive(Clone)]
pub enum Source {
    Bucket(S3, S3Url),
    Disk(PathBuf),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bucket(_, url) => url.fmt(f),
            Self::Disk(folder) => folder.display().fmt(f),
        }
    }
}

impl Source {
    pub fn impatient(&self) -> Self {
        match self {
            Self::Bucket(s3, url) => Self::Bucket(s3.impatient(), url.clone()),
            Self::Disk(_) => self.clone(),
        }
    }

    /// `None` where there is no such object.
    pub async fn stream(&self, path: &str) -> Result<Option<BoxStream<'static, Result<Bytes>>>> {
        match self {
            Self::Bucket(s3, folder) => {
                let (s3, url) = (s3.clone(), folder.join(path));
                Ok(s3.get(&url).await?.map(|mut object| {
                    let pieces = futures::stream::poll_fn(move |cx| std::pin::Pin::new(&mut object.body).poll_next(cx));
                    pieces.map_err(move |error| s3.no_answer("read", &url, &error)).boxed()
                }))
            }
            Self::Disk(folder) => {
                let file = folder.join(path);
                let opened = tokio::fs::File::open(&file).await;
                let unreadable = move |error| {
                    Failure::new(
                        Reason::StoreError,
                        format!("cannot read {}: {error}", file.display()),
                        "check the folder",
                    )
                };
                match opened {
                    Ok(file) => Ok(Some(ReaderStream::with_capacity(file, 256 << 10).map_err(unreadable).boxed())),
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
                    Err(error) => Err(unreadable(error)),
                }
            }
        }
    }

    /// A whole object, or just over `limit` bytes of one that is larger.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        let mut tries = 1;
        'object: loop {
            let Some(mut pieces) = self.stream(path).await? else { return Ok(None) };
            // A claimed length is trusted only as far as an ordinary chunk goes.
            let mut whole = Vec::with_capacity(limit.min(crate::format::chunk::CAPACITY));
            while whole.len() <= limit {
                match pieces.try_next().await {
                    Ok(Some(piece)) => whole.extend_from_slice(&piece),
                    Ok(None) => break,
                    Err(_) if tries < BODY_TRIES => {
                        tries += 1;
                        continue 'object;
                    }
                    Err(failure) => return Err(failure),
                }
            }
            return Ok(Some(whole));
        }
    }
}
