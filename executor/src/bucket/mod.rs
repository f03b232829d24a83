//! S3: the few operations that we need, on objects of bounded size.

mod client;
mod errors;
mod multipart;
pub mod source;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::types::{ServerSideEncryption, StorageClass};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pg_api::Reason;
use pg_api::store::S3Url;

pub use self::multipart::Upload;
use crate::Result;

const IN_A_COPY_SOURCE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');
/// How long a request is tried again. The SDK's own retries are off: they draw on a budget that an outage uses up.
const PATIENCE: Duration = Duration::from_secs(180);
const LITTLE_PATIENCE: Duration = Duration::from_secs(8);
const DELETES_AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct S3 {
    client: Client,
    /// For messages.
    endpoint: String,
    is_patient: bool,
    server_side: Option<ServerSideEncryption>,
    kms_key: Option<String>,
    /// That of data. What describes a backup stays in the default class.
    storage_class: Option<StorageClass>,
    /// Set once the store seems to ask for Content-MD5, as a bucket with object lock does. It is not free to compute.
    wants_md5: Arc<AtomicBool>,
}

/// What S3 calls one version of an object's content.
pub type ETag = Option<String>;

impl S3 {
    /// For a run's first request. A store that has never answered is more likely misnamed than briefly away.
    pub fn impatient(&self) -> Self {
        Self {
            is_patient: false,
            ..self.clone()
        }
    }

    /// Sends a request until the store answers it, or has been away for too long.
    async fn insist<T, E, F>(&self, verb: &str, url: &S3Url, send: impl Fn() -> F) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let (start, mut pause, mut tries) = (Instant::now(), Duration::from_millis(100), 0);
        let (patience, fewest_tries, each) = match self.is_patient {
            true => (PATIENCE, 3, Duration::from_secs(300)),
            false => (LITTLE_PATIENCE, 1, Duration::from_secs(10)),
        };
        loop {
            let had_md5 = self.wants_md5.load(Relaxed);
            // The SDK's futures are large, and would be part of every future that awaits them.
            let error = match tokio::time::timeout(each, Box::pin(send())).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(late) => SdkError::timeout_error(late),
            };
            if !had_md5 && errors::may_want_md5(&error) {
                self.wants_md5.store(true, Relaxed);
                continue;
            }
            tries += 1;
            let failure = self.failure(verb, url, &error);
            if failure.reason != Reason::StoreUnreachable
                || tries >= fewest_tries && start.elapsed() + pause > patience
            {
                return Err(failure);
            }
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            pause = (pause * 2).min(Duration::from_secs(5));
        }
    }

    fn md5(&self, body: &[u8]) -> Option<String> {
        let digest = self
            .wants_md5
            .load(Relaxed)
            .then(|| openssl::hash::hash(openssl::hash::MessageDigest::md5(), body))?;
        Some(openssl::base64::encode_block(&digest.ok()?))
    }

    pub async fn put_record(&self, url: &S3Url, body: Bytes) -> Result<()> {
        Self {
            storage_class: None,
            ..self.clone()
        }
        .put(url, body)
        .await
        .map(drop)
    }

    pub async fn put(&self, url: &S3Url, body: Bytes) -> Result<ETag> {
        let send = || {
            let request = self
                .client
                .put_object()
                .bucket(&url.bucket)
                .key(&url.key)
                .set_content_md5(self.md5(&body));
            let request = request
                .set_server_side_encryption(self.server_side.clone())
                .set_ssekms_key_id(self.kms_key.clone());
            request
                .set_storage_class(self.storage_class.clone())
                .body(body.clone().into())
                .send()
        };
        Ok(self.insist("write", url, send).await?.e_tag)
    }

    /// The object from a byte on. `None` where there is no such object.
    pub async fn get(&self, url: &S3Url, from: usize) -> Result<Option<GetObjectOutput>> {
        let request = self
            .client
            .get_object()
            .bucket(&url.bucket)
            .key(&url.key)
            .set_range((from > 0).then(|| format!("bytes={from}-")));
        let send = || async {
            match request.clone().send().await {
                Err(error)
                    if error
                        .as_service_error()
                        .is_some_and(|error| error.is_no_such_key()) =>
                {
                    Ok(None)
                }
                result => result.map(Some),
            }
        };
        self.insist("read", url, send).await
    }

    /// The size and the ETag of an object.
    pub async fn describe(&self, url: &S3Url) -> Result<(Option<i64>, ETag)> {
        let request = self.client.head_object().bucket(&url.bucket).key(&url.key);
        let head = self
            .insist("look at", url, || request.clone().send())
            .await?;
        Ok((head.content_length, head.e_tag))
    }

    /// Has S3 copy an object, provided that it still has this ETag.
    pub async fn copy(&self, from: &S3Url, etag: &str, to: &S3Url) -> Result<ETag> {
        let source =
            utf8_percent_encode(&format!("{}/{}", from.bucket, from.key), IN_A_COPY_SOURCE)
                .to_string();
        let request = self
            .client
            .copy_object()
            .bucket(&to.bucket)
            .key(&to.key)
            .copy_source(source)
            .copy_source_if_match(etag);
        let request = request
            .set_server_side_encryption(self.server_side.clone())
            .set_ssekms_key_id(self.kms_key.clone());
        let request = request.set_storage_class(self.storage_class.clone());
        Ok(self
            .insist("copy", from, || request.clone().send())
            .await?
            .copy_object_result
            .and_then(|result| result.e_tag))
    }

    pub async fn delete(&self, url: &S3Url) -> Result<()> {
        let request = self
            .client
            .delete_object()
            .bucket(&url.bucket)
            .key(&url.key);
        self.insist("delete", url, || request.clone().send())
            .await
            .map(drop)
    }

    /// One by one, since `DeleteObjects` sends a checksum that several stores refuse.
    pub async fn delete_all(&self, urls: Vec<S3Url>) -> Result<()> {
        futures::stream::iter(urls)
            .map(Ok)
            .try_for_each_concurrent(
                DELETES_AT_ONCE,
                |url| async move { self.delete(&url).await },
            )
            .await
    }

    /// The names of the folders directly in `url`, in order.
    pub async fn folders(&self, url: &S3Url) -> Result<Vec<String>> {
        self.list(url, "", true).await
    }

    /// The paths of the objects in a folder, at any depth, that begin with `start`, in order.
    pub async fn paths(&self, folder: &S3Url, start: &str) -> Result<Vec<String>> {
        self.list(folder, start, false).await
    }

    async fn list(&self, folder: &S3Url, start: &str, of_folders: bool) -> Result<Vec<String>> {
        let (inside, mut names) = (folder.join("").key, Vec::new());
        let request = self
            .client
            .list_objects_v2()
            .bucket(&folder.bucket)
            .prefix(format!("{inside}{start}"));
        let mut request = request.set_delimiter(of_folders.then(|| "/".into()));
        loop {
            let page = self
                .insist("list", folder, || request.clone().send())
                .await?;
            let folders = page
                .common_prefixes()
                .iter()
                .filter_map(|found| found.prefix()?.strip_suffix('/'));
            let objects = page
                .contents()
                .iter()
                .filter_map(|found| found.key())
                .filter(|_| !of_folders);
            names.extend(
                folders
                    .chain(objects)
                    .filter_map(|key| key.strip_prefix(&inside))
                    .map(String::from),
            );
            match page.next_continuation_token.filter(|token| {
                !token.is_empty() && Some(token) != request.get_continuation_token().as_ref()
            }) {
                Some(token) => request = request.continuation_token(token),
                None => break,
            }
        }
        names.sort();
        Ok(names)
    }
}
