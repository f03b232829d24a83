//! Reading an object, and resuming where its body broke off.

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::primitives::ByteStream;
use bytes::Bytes;
use futures::StreamExt;
use pg_core::Result;
use pg_core::store::S3Url;

use super::client::S3Client;
use crate::store::interface::Download;
use crate::store::limits::BODY_TRIES;

pub(super) async fn start(client: &S3Client, url: S3Url) -> Result<Option<Download>> {
    let Some(object) = get_from(client, &url, 0).await? else {
        return Ok(None);
    };
    let body = ResumableBody {
        client: client.clone(),
        url,
        body: object.body,
        received: 0,
    };
    Ok(Some(Download {
        etag: object.e_tag,
        body: futures::stream::try_unfold(body, ResumableBody::next).boxed(),
    }))
}

/// The object from a byte on. `None` if there is no such object.
async fn get_from(
    client: &S3Client,
    url: &S3Url,
    offset: usize,
) -> Result<Option<GetObjectOutput>> {
    let mut request = client.sdk.get_object().bucket(&url.bucket).key(&url.key);
    if offset > 0 {
        request = request.range(format!("bytes={offset}-"));
    }
    let get = || async {
        match request.clone().send().await {
            Ok(object) => Ok(Some(object)),
            Err(error) => match error.as_service_error() {
                Some(refusal) if refusal.is_no_such_key() => Ok(None),
                _ => Err(error),
            },
        }
    };
    client.send("read", url, get).await
}

struct ResumableBody {
    client: S3Client,
    url: S3Url,
    body: ByteStream,
    received: usize,
}

impl ResumableBody {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let mut tries = 0;
        loop {
            let failure = match self.body.try_next().await {
                Ok(None) => return Ok(None),
                Ok(Some(piece)) => {
                    self.received += piece.len();
                    return Ok(Some((piece, self)));
                }
                Err(error) => self.client.operation("read", &self.url).no_answer(&error),
            };
            tries += 1;
            if tries == BODY_TRIES {
                return Err(failure);
            }
            let Some(rest) = get_from(&self.client, &self.url, self.received).await? else {
                return Err(failure);
            };
            // A store that ignores the range starts over, which would make the object look damaged.
            if self.received > 0 && rest.content_range.is_none() {
                return Err(failure);
            }
            self.body = rest.body;
        }
    }
}
