//! An object of unknown size, written in parts. Only the dump of large objects needs this.

use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use pg_api::store::S3Url;

use super::S3;
use crate::Result;

#[derive(Clone)]
pub struct Upload {
    s3: S3,
    url: S3Url,
    id: String,
    parts: Vec<CompletedPart>,
}

impl Upload {
    /// The size for all parts of an object of about `expected` bytes. Some stores want them equal, and some take
    /// only 1,000. One part is in memory at a time, hence the upper bound.
    pub fn part_size(expected: i64) -> usize {
        (expected / 500).clamp(8 << 20, 64 << 20) as usize
    }

    pub async fn begin(s3: &S3, url: &S3Url) -> Result<Self> {
        let request = s3
            .client
            .create_multipart_upload()
            .bucket(&url.bucket)
            .key(&url.key);
        let request = request
            .set_server_side_encryption(s3.server_side.clone())
            .set_ssekms_key_id(s3.kms_key.clone());
        let request = request.set_storage_class(s3.storage_class.clone());
        let begun = s3.insist("write", url, || request.clone().send()).await?;
        Ok(Self {
            s3: s3.clone(),
            url: url.clone(),
            id: begun.upload_id.unwrap_or_default(),
            parts: Vec::new(),
        })
    }

    pub async fn add(&mut self, part: Bytes) -> Result<()> {
        let (Self { s3, url, id, .. }, number) = (&*self, self.parts.len() as i32 + 1);
        let send = || {
            let request = s3
                .client
                .upload_part()
                .bucket(&url.bucket)
                .key(&url.key)
                .upload_id(id)
                .part_number(number);
            request
                .set_content_md5(s3.md5(&part))
                .body(part.clone().into())
                .send()
        };
        let stored = s3.insist("write", url, send).await?;
        self.parts.push(
            CompletedPart::builder()
                .part_number(number)
                .set_e_tag(stored.e_tag)
                .build(),
        );
        Ok(())
    }

    pub async fn complete(self) -> Result<()> {
        let Self { s3, url, id, parts } = self;
        let parts = CompletedMultipartUpload::builder()
            .set_parts(Some(parts))
            .build();
        let request = s3
            .client
            .complete_multipart_upload()
            .bucket(&url.bucket)
            .key(&url.key)
            .upload_id(id);
        s3.insist("write", &url, || {
            request.clone().multipart_upload(parts.clone()).send()
        })
        .await
        .map(drop)
    }

    /// Parts that are left behind are invisible, and cost money.
    pub async fn abort(self) -> Result<()> {
        let Self { s3, url, id, .. } = self;
        let request = s3
            .client
            .abort_multipart_upload()
            .bucket(&url.bucket)
            .key(&url.key)
            .upload_id(id);
        s3.impatient()
            .insist("abort the upload of", &url, || request.clone().send())
            .await
            .map(drop)
    }

    /// Those that were begun in a folder, and never completed.
    pub async fn unfinished(s3: &S3, folder: &S3Url) -> Result<Vec<Self>> {
        let request = s3
            .client
            .list_multipart_uploads()
            .bucket(&folder.bucket)
            .prefix(folder.join("").key);
        let listed = s3
            .insist("list the uploads in", folder, || request.clone().send())
            .await?
            .uploads
            .unwrap_or_default();
        let upload = |found: aws_sdk_s3::types::MultipartUpload| {
            let url = S3Url {
                bucket: folder.bucket.clone(),
                key: found
                    .key
                    .filter(|key| key.starts_with(&folder.join("").key))?,
            };
            Some(Self {
                s3: s3.clone(),
                url,
                id: found.upload_id?,
                parts: Vec::new(),
            })
        };
        Ok(listed.into_iter().filter_map(upload).collect())
    }
}
