//! An S3 bucket as an object store.

use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pg_core::store::{S3Url, StoreUrl};
use pg_core::{Reason, Result};

use super::client::{self, S3Client};
use super::{download, errors};
use crate::store::interface::{self, Download, ETag, ObjectInfo, ObjectKind, ObjectStore, Upload};
use crate::store::limits::Limits;
use crate::store::location::Location;
use crate::store::silence::Progress;

const ENCODED_IN_A_COPY_SOURCE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

impl S3Client {
    pub fn location(&self, url: &StoreUrl) -> Location {
        let bucket = Bucket {
            client: self.clone(),
            name: url.bucket.clone(),
        };
        Location::new(Arc::new(bucket), &url.key)
    }
}

#[derive(Clone)]
struct Bucket {
    client: S3Client,
    name: String,
}

impl Bucket {
    fn s3_url(&self, key: &str) -> S3Url {
        S3Url {
            bucket: self.name.clone(),
            key: key.to_owned(),
        }
    }

    /// Lists the keys that start with `prefix` within a folder. `keys_of` picks them from a page.
    async fn list(
        &self,
        folder: &str,
        prefix: &str,
        delimiter: Option<&str>,
        keys_of: fn(&ListObjectsV2Output) -> Vec<&str>,
    ) -> Result<Vec<String>> {
        let url = self.s3_url(folder);
        let folder_prefix = interface::join(folder, "");
        let mut request = self
            .client
            .sdk
            .list_objects_v2()
            .bucket(&self.name)
            .prefix(format!("{folder_prefix}{prefix}"))
            .set_delimiter(delimiter.map(String::from));
        let mut paths = Vec::new();
        loop {
            let page = self
                .client
                .send("list", &url, || request.clone().send())
                .await?;
            for key in keys_of(&page) {
                if let Some(path) = key.strip_prefix(&folder_prefix) {
                    paths.push(path.to_owned());
                }
            }
            // Some services end a listing with an empty token, or by repeating the last one.
            let token = page.next_continuation_token.unwrap_or_default();
            if token.is_empty() || Some(&token) == request.get_continuation_token().as_ref() {
                return Ok(paths);
            }
            request = request.continuation_token(token);
        }
    }
}

fn folder_keys(page: &ListObjectsV2Output) -> Vec<&str> {
    let prefixes = page.common_prefixes().iter();
    prefixes
        .filter_map(|found| found.prefix()?.strip_suffix('/'))
        .collect()
}

fn object_keys(page: &ListObjectsV2Output) -> Vec<&str> {
    page.contents()
        .iter()
        .filter_map(|found| found.key())
        .collect()
}

#[async_trait]
impl ObjectStore for Bucket {
    fn url(&self, key: &str) -> String {
        self.s3_url(key).to_string()
    }

    fn impatient(&self) -> Arc<dyn ObjectStore> {
        let mut bucket = self.clone();
        bucket.client.limits = Limits::IMPATIENT;
        Arc::new(bucket)
    }

    async fn put(&self, key: &str, body: Bytes, kind: ObjectKind) -> Result<ETag> {
        let options = self.client.write_options.clone();
        let storage_class = match kind {
            ObjectKind::Data => options.storage_class,
            ObjectKind::Metadata => None,
        };
        let put = |progress: &Progress| {
            self.client
                .sdk
                .put_object()
                .bucket(&self.name)
                .key(key)
                .set_content_md5(self.client.content_md5(&body))
                .set_server_side_encryption(options.server_side_encryption.clone())
                .set_ssekms_key_id(options.kms_key_id.clone())
                .set_storage_class(storage_class.clone())
                .body(client::body(body.clone(), progress))
                .send()
        };
        let written = self
            .client
            .send_with_body("write", &self.s3_url(key), put)
            .await?;
        Ok(written.e_tag)
    }

    async fn get(&self, key: &str) -> Result<Option<Download>> {
        download::start(&self.client, self.s3_url(key)).await
    }

    async fn head(&self, key: &str) -> Result<ObjectInfo> {
        let request = self.client.sdk.head_object().bucket(&self.name).key(key);
        let head = self
            .client
            .send("look at", &self.s3_url(key), || request.clone().send())
            .await?;
        Ok(ObjectInfo {
            bytes: head.content_length,
            etag: head.e_tag,
        })
    }

    async fn copy(&self, from: &str, etag: &str, to: &str) -> Result<ETag> {
        let source = format!("{}/{from}", self.name);
        let source = utf8_percent_encode(&source, ENCODED_IN_A_COPY_SOURCE).to_string();
        let options = self.client.write_options.clone();
        let request = self
            .client
            .sdk
            .copy_object()
            .bucket(&self.name)
            .key(to)
            .copy_source(source)
            .copy_source_if_match(etag)
            .set_server_side_encryption(options.server_side_encryption)
            .set_ssekms_key_id(options.kms_key_id)
            .set_storage_class(options.storage_class);
        let copied = self
            .client
            .send("copy", &self.s3_url(from), || request.clone().send())
            .await?;
        Ok(copied.copy_object_result.and_then(|result| result.e_tag))
    }

    /// There is no batch of deletions: `DeleteObjects` sends a checksum that several stores refuse.
    async fn delete(&self, key: &str) -> Result<()> {
        let request = self.client.sdk.delete_object().bucket(&self.name).key(key);
        let delete = || errors::unless_missing(request.clone().send());
        self.client.send("delete", &self.s3_url(key), delete).await
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        self.list(folder, "", Some("/"), folder_keys).await
    }

    async fn list_objects(&self, folder: &str, prefix: &str) -> Result<Vec<String>> {
        self.list(folder, prefix, None, object_keys).await
    }

    async fn begin_upload(&self, key: &str) -> Result<Upload> {
        let options = self.client.write_options.clone();
        let request = self
            .client
            .sdk
            .create_multipart_upload()
            .bucket(&self.name)
            .key(key)
            .set_server_side_encryption(options.server_side_encryption)
            .set_ssekms_key_id(options.kms_key_id)
            .set_storage_class(options.storage_class);
        let begun = self
            .client
            .send("write", &self.s3_url(key), || request.clone().send())
            .await?;
        Ok(Upload {
            key: key.to_owned(),
            id: begun.upload_id.unwrap_or_default(),
        })
    }

    async fn put_part(&self, upload: &Upload, number: i32, part: Bytes) -> Result<ETag> {
        let put = |progress: &Progress| {
            self.client
                .sdk
                .upload_part()
                .bucket(&self.name)
                .key(&upload.key)
                .upload_id(&upload.id)
                .part_number(number)
                .set_content_md5(self.client.content_md5(&part))
                .body(client::body(part.clone(), progress))
                .send()
        };
        let written = self
            .client
            .send_with_body("write", &self.s3_url(&upload.key), put)
            .await?;
        Ok(written.e_tag)
    }

    async fn complete_upload(&self, upload: &Upload, parts: Vec<ETag>) -> Result<()> {
        let mut completed = CompletedMultipartUpload::builder();
        for (number, etag) in (1..).zip(parts) {
            let part = CompletedPart::builder().part_number(number).set_e_tag(etag);
            completed = completed.parts(part.build());
        }
        let request = self
            .client
            .sdk
            .complete_multipart_upload()
            .bucket(&self.name)
            .key(&upload.key)
            .upload_id(&upload.id)
            .multipart_upload(completed.build());
        let url = self.s3_url(&upload.key);
        let completed = self.client.send("write", &url, || request.clone().send());
        let Err(failure) = completed.await else {
            return Ok(());
        };
        // If a try succeeded and its answer was lost, the next try finds no upload. No key is
        // written twice, so an object there is this upload's.
        if failure.reason == Reason::StoreError && self.head(&upload.key).await.is_ok() {
            return Ok(());
        }
        Err(failure)
    }

    async fn abort_upload(&self, upload: &Upload) -> Result<()> {
        let url = self.s3_url(&upload.key);
        let request = self
            .client
            .sdk
            .abort_multipart_upload()
            .bucket(&self.name)
            .key(&upload.key)
            .upload_id(&upload.id);
        let abort = || errors::unless_missing(request.clone().send());
        self.client.send("abort the upload of", &url, abort).await
    }

    async fn unfinished_uploads(&self, folder: &str) -> Result<Vec<Upload>> {
        let url = self.s3_url(folder);
        let prefix = interface::join(folder, "");
        let request = self
            .client
            .sdk
            .list_multipart_uploads()
            .bucket(&self.name)
            .prefix(&prefix);
        let listed = self
            .client
            .send("list the uploads in", &url, || request.clone().send())
            .await?;
        let mut uploads = Vec::new();
        for found in listed.uploads.unwrap_or_default() {
            // A service that ignores the prefix must not make us abort someone else's upload.
            if let Some(key) = found.key
                && key.starts_with(&prefix)
                && let Some(id) = found.upload_id
            {
                uploads.push(Upload { key, id });
            }
        }
        Ok(uploads)
    }
}
