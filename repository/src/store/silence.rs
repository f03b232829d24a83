//! Noticing a request on a half-open connection. A request fails when nothing has moved for a
//! while. Its total time has no limit, so a large upload on a slow link succeeds.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use aws_sdk_s3::primitives::{ByteStream, SdkBody};
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::Notify;

/// The HTTP client takes the next piece of a body when it has room for it, which shows progress.
const PIECE_BYTES: usize = 128 << 10;

/// The progress of one request's body.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<Notify>);

impl Progress {
    /// A body that reports to this. The SDK still sees its content, and so signs its hash.
    pub fn body(&self, content: Bytes) -> ByteStream {
        if content.len() <= PIECE_BYTES {
            return content.into();
        }
        let pieces = Pieces {
            rest: content.clone(),
            progress: self.clone(),
        };
        let in_pieces = move |_| SdkBody::from_body_1_x(pieces.clone());
        ByteStream::new(SdkBody::from(content).map_preserve_contents(in_pieces))
    }

    /// Returns once there has been no progress for `limit`.
    pub async fn stopped_for(&self, limit: Duration) {
        while tokio::time::timeout(limit, self.0.notified()).await.is_ok() {}
    }
}

#[derive(Clone)]
struct Pieces {
    rest: Bytes,
    progress: Progress,
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.rest.is_empty() {
            return Poll::Ready(None);
        }
        self.progress.0.notify_one();
        let length = self.rest.len().min(PIECE_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_large_body_can_be_signed_and_reports_each_piece() {
        let content = Bytes::from_iter((0..=u8::MAX).cycle().take(2 * PIECE_BYTES + 1));
        let progress = Progress::default();
        let body = progress.body(content.clone()).into_inner();
        assert_eq!(body.bytes(), Some(&content[..]));
        assert_eq!(body.content_length(), Some(content.len() as u64));

        let mut stream = ByteStream::new(body);
        let mut pieces = Vec::new();
        while let Some(piece) = stream.try_next().await.unwrap() {
            assert!(progress.0.notified().now_or_never().is_some());
            pieces.push(piece);
        }
        assert_eq!(pieces.len(), 3);
        assert_eq!(pieces.concat(), content);
    }
}
