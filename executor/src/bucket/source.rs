//! Reading a backup's folder, from a bucket or from a copy on disk.

use std::fmt;
use std::path::PathBuf;

use aws_sdk_s3::primitives::ByteStream;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pg_api::store::S3Url;
use pg_api::{Failure, Reason};
use tokio_util::io::ReaderStream;

use super::S3;
use crate::Result;

/// How often a body may break off at the same byte.
const BODY_TRIES: usize = 10;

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
                let url = folder.join(path);
                let Some(object) = s3.get(&url, 0).await? else {
                    return Ok(None);
                };
                let download = Download {
                    s3: s3.clone(),
                    url,
                    body: object.body,
                    done: 0,
                };
                Ok(Some(
                    futures::stream::try_unfold(download, Download::next).boxed(),
                ))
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
                    Ok(file) => Ok(Some(
                        ReaderStream::with_capacity(file, 256 << 10)
                            .map_err(unreadable)
                            .boxed(),
                    )),
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
                    Err(error) => Err(unreadable(error)),
                }
            }
        }
    }

    /// A whole object, or just over `limit` bytes of one that is larger.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        let Some(mut pieces) = self.stream(path).await? else {
            return Ok(None);
        };
        // A claimed length is trusted only as far as an ordinary chunk goes.
        let mut whole = Vec::with_capacity(limit.min(crate::format::chunk::CAPACITY));
        while whole.len() <= limit
            && let Some(piece) = pieces.try_next().await?
        {
            whole.extend_from_slice(&piece);
        }
        Ok(Some(whole))
    }
}

/// An object's body, which is taken up again where it broke off.
struct Download {
    s3: S3,
    url: S3Url,
    body: ByteStream,
    done: usize,
}

impl Download {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let mut tries = 0;
        loop {
            let failure = match self.body.try_next().await {
                Ok(piece) => {
                    self.done += piece.as_ref().map_or(0, Bytes::len);
                    return Ok(piece.map(|piece| (piece, self)));
                }
                Err(error) => self.s3.no_answer("read", &self.url, &error),
            };
            tries += 1;
            let rest = if tries < BODY_TRIES {
                self.s3.get(&self.url, self.done).await?
            } else {
                None
            };
            // A store that ignores the range would make the object look damaged.
            self.body = rest
                .filter(|rest| self.done == 0 || rest.content_range.is_some())
                .ok_or(failure)?
                .body;
        }
    }
}
