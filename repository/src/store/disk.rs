//! A folder on disk as a store: each object is a file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use pg_core::{Failure, Reason, Result};
use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::interface::{self, Download, ETag, ObjectInfo, ObjectKind, ObjectStore, Upload};
use super::location::Location;

const READ_BUFFER_BYTES: usize = 256 << 10;
/// An object is written as KEY, this, and the upload's id. It is renamed once it is complete.
const UNFINISHED: &str = ".upload-";

pub fn location(folder: &Path) -> Location {
    let store = DiskStore {
        root: folder.to_owned(),
    };
    Location::new(Arc::new(store), "")
}

#[derive(Clone)]
struct DiskStore {
    root: PathBuf,
}

impl DiskStore {
    fn file(&self, key: &str) -> PathBuf {
        if key.is_empty() {
            self.root.clone()
        } else {
            self.root.join(key)
        }
    }

    /// The paths of all files in a folder, with those of unfinished uploads.
    async fn files(&self, folder: &str) -> Result<Vec<String>> {
        let mut files = Vec::new();
        let mut unlisted = vec![String::new()];
        while let Some(parent) = unlisted.pop() {
            let directory = self.file(folder).join(&parent);
            let entries = Entries::of(&directory)
                .await
                .map_err(cannot("list", &directory))?;
            let path_of = |name: &String| interface::join(&parent, name);
            files.extend(entries.files.iter().map(path_of));
            unlisted.extend(entries.folders.iter().map(path_of));
        }
        Ok(files)
    }
}

#[async_trait]
impl ObjectStore for DiskStore {
    fn url(&self, key: &str) -> String {
        self.file(key).display().to_string()
    }

    fn impatient(&self) -> Arc<dyn ObjectStore> {
        Arc::new(self.clone())
    }

    async fn put(&self, key: &str, body: Bytes, _kind: ObjectKind) -> Result<ETag> {
        let upload = self.begin_upload(key).await?;
        let part = self.put_part(&upload, 1, body).await?;
        self.complete_upload(&upload, vec![part]).await?;
        Ok(self.head(key).await?.etag)
    }

    async fn get(&self, key: &str) -> Result<Option<Download>> {
        let path = self.file(key);
        let file = match fs::File::open(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(cannot("read", &path))?,
        };
        let metadata = file.metadata().await.map_err(cannot("read", &path))?;
        let body = ReaderStream::with_capacity(file, READ_BUFFER_BYTES);
        Ok(Some(Download {
            etag: etag_of(&metadata),
            body: body.map_err(cannot("read", &path)).boxed(),
        }))
    }

    async fn head(&self, key: &str) -> Result<ObjectInfo> {
        let path = self.file(key);
        let metadata = fs::metadata(&path)
            .await
            .map_err(cannot("look at", &path))?;
        Ok(ObjectInfo {
            bytes: metadata.len().try_into().ok(),
            etag: etag_of(&metadata),
        })
    }

    async fn copy(&self, from: &str, etag: &str, to: &str) -> Result<ETag> {
        let source = self.file(from);
        if self.head(from).await?.etag.as_deref() != Some(etag) {
            let changed = io::Error::other("it has changed");
            return Err(cannot("copy", &source)(changed));
        }
        let content = fs::read(&source).await.map_err(cannot("copy", &source))?;
        self.put(to, content.into(), ObjectKind::Data).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let path = self.file(key);
        match fs::remove_file(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            removed => removed.map_err(cannot("delete", &path))?,
        }
        // As in a bucket, a folder goes with its last object. Removing any other folder fails.
        let parents = path.ancestors().skip(1);
        for folder in parents.take_while(|folder| *folder != self.root) {
            if fs::remove_dir(folder).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let directory = self.file(folder);
        let entries = Entries::of(&directory)
            .await
            .map_err(cannot("list", &directory))?;
        Ok(entries.folders)
    }

    async fn list_objects(&self, folder: &str, prefix: &str) -> Result<Vec<String>> {
        let mut paths = self.files(folder).await?;
        paths.retain(|path| path.starts_with(prefix) && as_upload(path).is_none());
        Ok(paths)
    }

    async fn begin_upload(&self, key: &str) -> Result<Upload> {
        let upload = Upload {
            key: key.to_owned(),
            id: format!("{:016x}", rand::random::<u64>()),
        };
        let path = self.file(&unfinished_key(&upload));
        let folder = path.parent().unwrap_or(&self.root);
        fs::create_dir_all(folder)
            .await
            .map_err(cannot("write", folder))?;
        fs::File::create_new(&path)
            .await
            .map_err(cannot("write", &path))?;
        Ok(upload)
    }

    async fn put_part(&self, upload: &Upload, _number: i32, part: Bytes) -> Result<ETag> {
        let path = self.file(&unfinished_key(upload));
        let append = async {
            let mut file = fs::OpenOptions::new().append(true).open(&path).await?;
            file.write_all(&part).await?;
            file.flush().await?;
            file.sync_all().await
        };
        append.await.map_err(cannot("write", &path))?;
        Ok(None)
    }

    async fn complete_upload(&self, upload: &Upload, _parts: Vec<ETag>) -> Result<()> {
        let unfinished = self.file(&unfinished_key(upload));
        let path = self.file(&upload.key);
        fs::rename(unfinished, &path)
            .await
            .map_err(cannot("write", &path))
    }

    async fn abort_upload(&self, upload: &Upload) -> Result<()> {
        self.delete(&unfinished_key(upload)).await
    }

    async fn unfinished_uploads(&self, folder: &str) -> Result<Vec<Upload>> {
        let paths = self.files(folder).await?;
        let keys = paths.iter().map(|path| interface::join(folder, path));
        Ok(keys.filter_map(|key| as_upload(&key)).collect())
    }
}

fn unfinished_key(upload: &Upload) -> String {
    format!("{}{UNFINISHED}{}", upload.key, upload.id)
}

fn as_upload(unfinished_key: &str) -> Option<Upload> {
    let (key, id) = unfinished_key.rsplit_once(UNFINISHED)?;
    if id.contains('/') {
        // It is the name of a folder that has those letters in it.
        return None;
    }
    Some(Upload {
        key: key.to_owned(),
        id: id.to_owned(),
    })
}

fn etag_of(metadata: &std::fs::Metadata) -> ETag {
    let modified = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{}-{}", metadata.len(), modified.as_nanos()))
}

fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Failure + use<> {
    let action = format!("cannot {verb} {}", path.display());
    move |error| {
        Failure::new(
            Reason::StoreError,
            format!("{action}: {error}"),
            "check the folder",
        )
    }
}

/// The names directly in a directory.
#[derive(Default)]
struct Entries {
    files: Vec<String>,
    folders: Vec<String>,
}

impl Entries {
    /// A directory that does not exist is empty, as in a bucket.
    async fn of(directory: &Path) -> io::Result<Self> {
        let mut entries = Self::default();
        let mut listing = match fs::read_dir(directory).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(entries),
            listing => listing?,
        };
        while let Some(entry) = listing.next_entry().await? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type().await?.is_dir() {
                entries.folders.push(name);
            } else {
                entries.files.push(name);
            }
        }
        Ok(entries)
    }
}
