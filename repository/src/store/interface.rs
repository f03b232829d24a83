//! The operations that every kind of store provides.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use pg_core::Result;

/// The store's name for one version of an object's content. Some stores give none.
pub type ETag = Option<String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    /// Rows and schemas. They go in the storage class that the store's settings name.
    Data,
    /// A manifest, a marker or a mark. These are small and read often, so they stay in the default
    /// storage class.
    Metadata,
}

pub struct ObjectInfo {
    pub bytes: Option<i64>,
    pub etag: ETag,
}

pub struct Download {
    pub etag: ETag,
    pub body: BoxStream<'static, Result<Bytes>>,
}

/// An object that is being written in parts. No listing shows it until it is complete.
#[derive(Clone, Debug)]
pub struct Upload {
    pub key: String,
    pub id: String,
}

/// One bucket, or anything that behaves like one.
///
/// A key is a path with no slash at either end. A folder is the key of what its objects' keys
/// start with, and the empty key is the top folder. An object appears whole or not at all. A store
/// retries transient errors itself, so an error that it returns is final.
#[async_trait]
pub trait ObjectStore: Send + Sync {
    /// How messages and statuses name a key.
    fn url(&self, key: &str) -> String;

    /// The same store, which gives up after seconds and not after minutes. A run's first request
    /// uses it: a store that has never answered is more likely misconfigured than briefly away.
    fn impatient(&self) -> Arc<dyn ObjectStore>;

    async fn put(&self, key: &str, body: Bytes, kind: ObjectKind) -> Result<ETag>;

    /// `None` if there is no such object.
    async fn get(&self, key: &str) -> Result<Option<Download>>;

    /// Fails if there is no such object.
    async fn head(&self, key: &str) -> Result<ObjectInfo>;

    /// Copies an object within the store, if it still has this ETag.
    async fn copy(&self, from: &str, etag: &str, to: &str) -> Result<ETag>;

    /// Succeeds if there is no such object.
    async fn delete(&self, key: &str) -> Result<()>;

    /// The names of the folders directly in a folder, in any order.
    async fn list_folders(&self, folder: &str) -> Result<Vec<String>>;

    /// The paths within a folder, at any depth, that start with `prefix`, in any order.
    async fn list_objects(&self, folder: &str, prefix: &str) -> Result<Vec<String>>;

    async fn begin_upload(&self, key: &str) -> Result<Upload>;

    /// Parts are numbered from 1, and are sent in order.
    async fn put_part(&self, upload: &Upload, number: i32, part: Bytes) -> Result<ETag>;

    /// `parts` is what [`Self::put_part`] returned for each part.
    async fn complete_upload(&self, upload: &Upload, parts: Vec<ETag>) -> Result<()>;

    async fn abort_upload(&self, upload: &Upload) -> Result<()>;

    /// The uploads in a folder that were neither completed nor aborted. Their parts cost money.
    async fn unfinished_uploads(&self, folder: &str) -> Result<Vec<Upload>>;
}

/// The key of a path within a folder.
pub(super) fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() {
        path.to_owned()
    } else {
        format!("{folder}/{path}")
    }
}
