//! Noticing a request on a half-open connection. A request fails when nothing has moved for a
//! while. Its total time has no limit, so a large upload on a slow link succeeds.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::Notify;

/// The HTTP client takes the next piece of a body when it has room for it, which shows progress.
pub(super) const PIECE_BYTES: usize = 128 << 10;

/// The progress of one request's body.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<Notify>);

impl Progress {
    /// A body that reports to this. `None` for one that is sent in a single piece.
    pub fn pieces(&self, content: &Bytes) -> Option<Pieces> {
        (content.len() > PIECE_BYTES).then(|| Pieces {
            rest: content.clone(),
            progress: self.clone(),
        })
    }

    /// Whether a piece has been sent since the last call.
    #[cfg(test)]
    pub fn has_moved(&self) -> bool {
        futures::FutureExt::now_or_never(self.0.notified()).is_some()
    }

    /// Returns once there has been no progress for `limit`.
    pub async fn stopped_for(&self, limit: Duration) {
        while tokio::time::timeout(limit, self.0.notified()).await.is_ok() {}
    }
}

#[derive(Clone)]
pub(super) struct Pieces {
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
