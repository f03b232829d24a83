//! A client of one S3 service, which sends each request until the service answers.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::{ByteStream, SdkBody};
use aws_sdk_s3::types::{ServerSideEncryption, StorageClass};
use bytes::Bytes;
use openssl::hash::{MessageDigest, hash};
use pg_core::store::S3Url;
use pg_core::{Result, text};

use super::errors::{self, Operation};
use crate::store::limits::{Limits, is_transient};
use crate::store::silence::Progress;

/// What each request that creates an object asks for.
#[derive(Clone, Default)]
pub(super) struct WriteOptions {
    pub server_side_encryption: Option<ServerSideEncryption>,
    pub kms_key_id: Option<String>,
    pub storage_class: Option<StorageClass>,
}

#[derive(Clone)]
pub struct S3Client {
    pub(super) sdk: aws_sdk_s3::Client,
    /// For messages.
    pub(super) endpoint: String,
    pub(super) limits: Limits,
    pub(super) write_options: WriteOptions,
    /// Set once the service seems to ask for Content-MD5, as a bucket with object lock does. The
    /// hash takes time to compute, so other services do not get it.
    pub(super) wants_md5: Arc<AtomicBool>,
}

impl S3Client {
    pub(super) fn operation<'a>(&'a self, verb: &'a str, url: &'a S3Url) -> Operation<'a> {
        Operation {
            verb,
            url,
            endpoint: &self.endpoint,
        }
    }

    /// Sends a request until the service answers it, or has been away for too long.
    pub(super) async fn send<T, E, F>(
        &self,
        verb: &str,
        url: &S3Url,
        request: impl Fn() -> F,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        self.send_with_body(verb, url, |_| request()).await
    }

    /// As `send`, for a request that takes its body from [`body`].
    pub(super) async fn send_with_body<T, E, F>(
        &self,
        verb: &str,
        url: &S3Url,
        request: impl Fn(&Progress) -> F,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let silent_tries = AtomicU32::new(0);
        let attempt = || async {
            let had_md5 = self.wants_md5.load(Ordering::Relaxed);
            let mut result = self.send_once(&request, &silent_tries).await;
            if !had_md5 && result.as_ref().is_err_and(errors::may_want_md5) {
                self.wants_md5.store(true, Ordering::Relaxed);
                result = self.send_once(&request, &silent_tries).await;
            }
            result.map_err(|error| self.operation(verb, url).failure(&error))
        };
        self.limits.retry.run(is_transient, attempt).await
    }

    async fn send_once<T, E, F>(
        &self,
        request: &impl Fn(&Progress) -> F,
        silent_tries: &AtomicU32,
    ) -> Result<T, SdkError<E>>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let progress = Progress::default();
        let limit = self
            .limits
            .silence_after(silent_tries.load(Ordering::Relaxed));
        // The SDK's futures are large. Without the box, so would be each future that awaits one.
        let answer = Box::pin(request(&progress));
        tokio::select! {
            biased;
            result = answer => result,
            () = progress.stopped_for(limit) => {
                silent_tries.fetch_add(1, Ordering::Relaxed);
                let limit = text::duration(limit.as_secs() as i64);
                Err(SdkError::timeout_error(format!("nothing moved for {limit}")))
            }
        }
    }

    /// The value of the Content-MD5 header, if the service wants it.
    pub(super) fn content_md5(&self, body: &[u8]) -> Option<String> {
        if !self.wants_md5.load(Ordering::Relaxed) {
            return None;
        }
        let digest = hash(MessageDigest::md5(), body).ok()?;
        Some(openssl::base64::encode_block(&digest))
    }
}

/// A body that reports its progress. The SDK still sees its content, and so signs its hash.
pub(super) fn body(content: Bytes, progress: &Progress) -> ByteStream {
    let Some(pieces) = progress.pieces(&content) else {
        return content.into();
    };
    let in_pieces = move |_| SdkBody::from_body_1_x(pieces.clone());
    ByteStream::new(SdkBody::from(content).map_preserve_contents(in_pieces))
}
#[cfg(test)]
mod tests {
    use pg_core::retry::DEFAULT_PATIENCE;

    use super::*;
    use crate::store::silence::PIECE_BYTES;

    #[test]
    fn silence_is_noticed_within_a_minute_and_a_slow_service_gets_a_longer_last_try() {
        let limits = Limits::with_patience(DEFAULT_PATIENCE);
        let seconds = [0, 1, 2].map(|tries| limits.silence_after(tries).as_secs());
        assert_eq!(seconds, [30, 30, 120]);
    }

    #[tokio::test]
    async fn a_large_body_can_be_signed_and_reports_each_piece() {
        let content = Bytes::from_iter((0..=u8::MAX).cycle().take(2 * PIECE_BYTES + 1));
        let progress = Progress::default();
        let body = body(content.clone(), &progress).into_inner();
        assert_eq!(body.bytes(), Some(&content[..]));
        assert_eq!(body.content_length(), Some(content.len() as u64));

        let mut stream = ByteStream::new(body);
        let mut pieces = Vec::new();
        while let Some(piece) = stream.try_next().await.unwrap() {
            assert!(progress.has_moved());
            pieces.push(piece);
        }
        assert_eq!(pieces.len(), 3);
        assert_eq!(pieces.concat(), content);
    }
}
