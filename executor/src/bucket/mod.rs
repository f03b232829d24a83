//! S3: the few operations that we need, on objects of bounded size.

mod client;
mod errors;
mod multipart;
pub mod source;

use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pg_api::store::S3Url;

pub use self::multipart::Upload;
use crate::Result;

const IN_A_COPY_SOURCE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct S3 {
    client: Client,
    /// For messages.
    endpoint: String,
}

/// What S3 calls one version of an object's content.
pub type ETag = Option<String>;

impl S3 {
    /// For a run's first request. A store that has never answered is more likely misnamed than briefly away.
    pub fn impatient(&self) -> Self {
        let config = self.client.config().to_builder().retry_config(RetryConfig::standard().with_max_attempts(4));
        let limits = TimeoutConfig::builder()
            .operation_timeout(Duration::from_secs(20))
            .connect_timeout(client::CONNECT_TIMEOUT);
        Self {
            client: Client::from_conf(config.timeout_config(limits.build()).build()),
            endpoint: self.endpoint.clone(),
        }
    }

    pub async fn put(&self, url: &S3Url, body: Bytes) -> Result<ETag> {
        let request = self.client.put_object().bucket(&url.bucket).key(&url.key).body(body.into());
        Ok(request.send().await.map_err(|error| self.failure("write", url, &error))?.e_tag)
    }

    /// `None` where there is no such object.
    pub async fn get(&self, url: &S3Url) -> Result<Option<GetObjectOutput>> {
        match self.client.get_object().bucket(&url.bucket).key(&url.key).send().await {
            Ok(object) => Ok(Some(object)),
            Err(error) if error.as_service_error().is_some_and(|error| error.is_no_such_key()) => Ok(None),
            Err(error) => Err(self.failure("read", url, &error)),
        }
    }

    /// The size and the ETag of an object.
    pub async fn describe(&self, url: &S3Url) -> Result<(Option<i64>, ETag)> {
        let request = self.client.head_object().bucket(&url.bucket).key(&url.key);
        let head = request.send().await.map_err(|error| self.failure("look at", url, &error))?;
        Ok((head.content_length, head.e_tag))
    }

    /// Has S3 copy an object, provided that it still has this ETag.
    pub async fn copy(&self, from: &S3Url, etag: &str, to: &S3Url) -> Result<ETag> {
        let source = utf8_percent_encode(&format!("{}/{}", from.bucket, from.key), IN_A_COPY_SOURCE).to_string();
        let request =
            self.client.copy_object().bucket(&to.bucket).key(&to.key).copy_source(source).copy_source_if_match(etag);
        let copied = request.send().await.map_err(|error| self.failure("copy", from, &error))?;
        Ok(copied.copy_object_result.and_then(|result| result.e_tag))
    }

    pub async fn delete(&self, url: &S3Url) -> Result<()> {
        let request = self.client.delete_object().bucket(&url.bucket).key(&url.key);
        request.send().await.map(drop).map_err(|error| self.failure("delete", url, &error))
    }

    /// The names of the folders directly in `url`, in order.
    pub async fn folders(&self, url: &S3Url) -> Result<Vec<String>> {
        let prefix = url.join("").key;
        let request = self.client.list_objects_v2().bucket(&url.bucket).prefix(&prefix).delimiter("/");
        let (mut pages, mut names) = (request.into_paginator().send(), Vec::new());
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| self.failure("list", url, &error))?;
            let found = page.common_prefixes().iter().filter_map(|folder| folder.prefix()?.strip_prefix(&prefix));
            names.extend(found.map(|name| name.trim_end_matches('/').to_owned()));
        }
        names.sort();
        Ok(names)
    }
}
