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
        let request = s3.client.create_multipart_upload().bucket(&url.bucket).key(&url.key);
        let begun = request.send().await.map_err(|error| s3.failure("write", url, &error))?;
        Ok(Self { s3: s3.clone(), url: url.clone(), id: begun.upload_id.unwrap_or_default(), parts: Vec::new() })
    }

    pub async fn add(&mut self, part: Bytes) -> Result<()> {
        let (Self { s3, url, id, .. }, number) = (&*self, self.parts.len() as i32 + 1);
        let request = s3.client.upload_part().bucket(&url.bucket).key(&url.key).upload_id(id).part_number(number);
        let stored = request.body(part.into()).send().await.map_err(|error| s3.failure("write", url, &error))?;
        self.parts.push(CompletedPart::builder().part_number(number).set_e_tag(stored.e_tag).build());
        Ok(())
    }

    pub async fn complete(self) -> Result<()> {
        let Self { s3, url, id, parts } = self;
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
        let request = s3.client.complete_multipart_upload().bucket(&url.bucket).key(&url.key).upload_id(id);
        request.multipart_upload(parts).send().await.map(drop).map_err(|error| s3.failure("write", &url, &error))
    }

    /// Parts that are left behind are invisible, and cost money.
    pub async fn abort(self) -> Result<()> {
        let Self { s3, url, id, .. } = self;
        let request = s3.client.abort_multipart_upload().bucket(&url.bucket).key(&url.key).upload_id(id);
        request.send().await.map(drop).map_err(|error| s3.failure("abort the upload of", &url, &error))
    }
}
