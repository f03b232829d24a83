//! Reading a blob, and resuming where its body broke off.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, GetRange, GetResult, ObjectStore};
use pg_core::Result;

use super::client::Attempt;
use super::container::{self, Container};
use super::errors;
use crate::store::interface::Download;
use crate::store::limits::BODY_TRIES;

pub(super) async fn start(container: &Container, key: &str) -> Result<Option<Download>> {
    let Some(blob) = get_from(container, key, 0).await? else {
        return Ok(None);
    };
    let etag = blob.meta.e_tag.clone();
    let body = ResumableBody {
        container: container.clone(),
        key: key.to_owned(),
        body: blob.into_stream(),
        received: 0,
    };
    let body = futures::stream::try_unfold(body, ResumableBody::next).boxed();
    Ok(Some(Download { etag, body }))
}

/// The blob from a byte on. `None` if there is no such blob.
async fn get_from(container: &Container, key: &str, offset: u64) -> Result<Option<GetResult>> {
    let path = &container::path(key)?;
    let get = |attempt: Attempt| async move {
        let options = GetOptions {
            range: (offset > 0).then_some(GetRange::Offset(offset)),
            ..Default::default()
        };
        errors::unless_missing(attempt.blobs.get_opts(path, options).await)
    };
    container.send("read", key, get).await
}

struct ResumableBody {
    container: Container,
    key: String,
    body: BoxStream<'static, object_store::Result<Bytes>>,
    received: u64,
}

impl ResumableBody {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let mut tries = 0;
        loop {
            let error = match self.body.try_next().await {
                Ok(None) => return Ok(None),
                Ok(Some(piece)) => {
                    self.received += piece.len() as u64;
                    return Ok(Some((piece, self)));
                }
                Err(error) => error,
            };
            let url = self.container.store_url(&self.key);
            let failure = errors::failure("read", &url, &self.container.client.endpoint, &error);
            tries += 1;
            if tries == BODY_TRIES {
                return Err(failure);
            }
            let rest = get_from(&self.container, &self.key, self.received).await?;
            self.body = rest.ok_or(failure)?.into_stream();
        }
    }
}
