//! A container of blobs as an object store.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use object_store::multipart::{MultipartStore, PartId};
use object_store::{ListResult, ObjectStoreExt};
use pg_core::Result;
use pg_core::store::StoreUrl;

use super::client::{Attempt, AzureClient};
use super::container::{Container, path};
use super::{copy, download, errors};
use crate::store::interface::{Download, ETag, ObjectInfo, ObjectKind, ObjectStore, Upload};
use crate::store::limits::Limits;
use crate::store::location::Location;

impl AzureClient {
    pub fn location(&self, url: &StoreUrl) -> Location {
        let container = Container {
            client: self.clone(),
            name: url.bucket.clone(),
        };
        Location::new(Arc::new(container), &url.key)
    }
}

#[async_trait]
impl ObjectStore for Container {
    fn url(&self, key: &str) -> String {
        self.store_url(key).to_string()
    }

    fn impatient(&self) -> Arc<dyn ObjectStore> {
        let mut container = self.clone();
        container.client.limits = Limits::IMPATIENT;
        Arc::new(container)
    }

    /// Every blob gets the account's default access tier.
    async fn put(&self, key: &str, body: Bytes, _: ObjectKind) -> Result<ETag> {
        let path = &path(key)?;
        let body = &body;
        let put =
            |attempt: Attempt| async move { attempt.blobs.put(path, body.clone().into()).await };
        Ok(self.send("write", key, put).await?.e_tag)
    }

    async fn get(&self, key: &str) -> Result<Option<Download>> {
        download::start(self, key).await
    }

    async fn head(&self, key: &str) -> Result<ObjectInfo> {
        let path = &path(key)?;
        let head = |attempt: Attempt| async move { attempt.blobs.head(path).await };
        let found = self.send("look at", key, head).await?;
        Ok(ObjectInfo {
            bytes: Some(found.size.cast_signed()),
            etag: found.e_tag,
        })
    }

    async fn copy(&self, from: &str, etag: &str, to: &str) -> Result<ETag> {
        copy::run(self, from, etag, to).await
    }

    /// `object_store` deletes only in batches, whose errors lack Azure's codes.
    async fn delete(&self, key: &str) -> Result<()> {
        let delete = |attempt| async move {
            let answer = self.request(&attempt, Method::DELETE, key, |_| Vec::new());
            errors::unless_missing(answer.await)
        };
        self.send("delete", key, delete).await?;
        Ok(())
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        self.list(folder, "", Some("/"), |page| page.common_prefixes)
            .await
    }

    async fn list_objects(&self, folder: &str, prefix: &str) -> Result<Vec<String>> {
        let paths_of =
            |page: ListResult| page.objects.into_iter().map(|blob| blob.location).collect();
        self.list(folder, prefix, None, paths_of).await
    }

    /// Blocks belong to their blob's name, so an upload needs no request to begin.
    async fn begin_upload(&self, key: &str) -> Result<Upload> {
        Ok(Upload {
            key: key.to_owned(),
            id: String::new(),
        })
    }

    /// It returns the block's ID.
    async fn put_part(&self, upload: &Upload, number: i32, part: Bytes) -> Result<ETag> {
        let path = &path(&upload.key)?;
        let part = &part;
        let put = |attempt: Attempt| async move {
            let index = number as usize - 1;
            attempt
                .blobs
                .put_part(path, &upload.id, index, part.clone().into())
                .await
        };
        let block = self.send("write", &upload.key, put).await?;
        Ok(Some(block.content_id))
    }

    async fn complete_upload(&self, upload: &Upload, parts: Vec<ETag>) -> Result<()> {
        let path = &path(&upload.key)?;
        let ids = parts.into_iter().flatten();
        let blocks = &Vec::from_iter(ids.map(|content_id| PartId { content_id }));
        let complete = |attempt: Attempt| async move {
            attempt
                .blobs
                .complete_multipart(path, &upload.id, blocks.clone())
                .await
        };
        self.send("write", &upload.key, complete).await?;
        Ok(())
    }

    /// Azure has no such request. It drops the blocks after seven days.
    async fn abort_upload(&self, _: &Upload) -> Result<()> {
        Ok(())
    }

    async fn unfinished_uploads(&self, _: &str) -> Result<Vec<Upload>> {
        Ok(Vec::new())
    }
}
