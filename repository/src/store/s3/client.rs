//! A client of one S3 service, which sends each request until the service answers.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::types::{ServerSideEncryption, StorageClass};
use openssl::hash::{MessageDigest, hash};
use pg_core::retry::Retry;
use pg_core::store::S3Url;
use pg_core::{Failure, Reason, Result};

use super::errors::{self, Operation};

/// How long a request may take, and how long it is tried again.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    retry: Retry,
    each_try: Duration,
}

impl Limits {
    pub const IMPATIENT: Self = Self {
        retry: Retry::for_up_to(Duration::from_secs(8)),
        each_try: Duration::from_secs(10),
    };

    pub fn with_patience(patience: Duration) -> Self {
        Self {
            retry: Retry::for_up_to(patience).at_least(3),
            each_try: Duration::from_secs(300),
        }
    }
}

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
        let attempt = || async {
            let had_md5 = self.wants_md5.load(Ordering::Relaxed);
            let mut result = self.send_once(&request).await;
            if !had_md5 && result.as_ref().is_err_and(errors::may_want_md5) {
                self.wants_md5.store(true, Ordering::Relaxed);
                result = self.send_once(&request).await;
            }
            result.map_err(|error| self.operation(verb, url).failure(&error))
        };
        self.limits.retry.run(is_transient, attempt).await
    }

    async fn send_once<T, E, F>(&self, request: &impl Fn() -> F) -> Result<T, SdkError<E>>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        // The SDK's futures are large. Without the box, so would be each future that awaits one.
        let answer = Box::pin(request());
        match tokio::time::timeout(self.limits.each_try, answer).await {
            Ok(result) => result,
            Err(elapsed) => Err(SdkError::timeout_error(elapsed)),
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

fn is_transient(failure: &Failure) -> bool {
    failure.reason == Reason::StoreUnreachable
}
