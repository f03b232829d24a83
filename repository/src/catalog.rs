//! Finding backups. This is the only module that walks a store, whose layout is
//! `PREFIX/NAMESPACE/CONNECTION/FOLDER`.

use std::fmt;

use chrono::{DateTime, Utc};
use pg_core::{Failure, Reason, Result, names};

use crate::folder::BackupFolder;
use crate::format::layout;
use crate::format::manifest::Manifest;
use crate::physical::is_path_of_a_base;
use crate::reader::BackupReader;
use crate::store::Location;

/// Everything under a store's prefix. It is displayed as its URL.
#[derive(Clone)]
pub struct Catalog {
    pub(crate) root: Location,
}

impl fmt::Display for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.fmt(f)
    }
}

impl Catalog {
    pub fn new(root: Location) -> Self {
        Self { root }
    }

    /// The same catalog, for requests that should fail within seconds if the store does not answer.
    pub fn impatient(&self) -> Self {
        Self::new(self.root.impatient())
    }

    /// The folders directly under the prefix. If the prefix is right, they are namespaces.
    pub async fn top_folders(&self) -> Result<Vec<String>> {
        self.root.folders().await
    }

    /// The names of the connections that have a folder in this namespace.
    pub async fn connections(&self, namespace: &str) -> Result<Vec<String>> {
        let mut connections = self.root.join(namespace).folders().await?;
        connections.retain(|name| names::is_object_name(name));
        Ok(connections)
    }

    pub fn connection(&self, namespace: &str, connection: &str) -> ConnectionFolder {
        ConnectionFolder::new(self.root.join(namespace).join(connection))
    }

    /// The path of each backup's folder in a namespace, as `NAMESPACE/CONNECTION/FOLDER`.
    pub async fn folder_paths(&self, namespace: &str) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for connection in self.impatient().connections(namespace).await? {
            for folder in self.connection(namespace, &connection).list().await? {
                paths.push(format!("{namespace}/{connection}/{}", folder.name()));
            }
        }
        Ok(paths)
    }

    /// As [`Self::folder_paths`], for base backups. Their FOLDER has several parts.
    pub async fn base_paths(&self, namespace: &str) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for connection in self.impatient().connections(namespace).await? {
            for path in self.connection(namespace, &connection).base_paths().await? {
                paths.push(format!("{namespace}/{connection}/{path}"));
            }
        }
        Ok(paths)
    }

    /// `path` is `NAMESPACE/CONNECTION/FOLDER`.
    pub fn folder(&self, path: &str) -> BackupFolder {
        BackupFolder::new(self.root.join(path))
    }

    /// The folder at a URL, if it is a backup's folder within this namespace. Whoever marks or
    /// deletes a folder finds it this way, so that nothing else in the bucket can be touched.
    pub fn folder_in_namespace(&self, namespace: &str, url: &str) -> Result<BackupFolder> {
        let own = self.root.join(namespace);
        if let Some(path) = url.strip_prefix(&format!("{own}/"))
            && let Some((connection, folder)) = path.split_once('/')
            && names::is_object_name(connection)
            && (layout::is_folder_name(folder) || is_path_of_a_base(folder))
        {
            return Ok(BackupFolder::new(own.join(path)));
        }
        Err(Failure::new(
            Reason::NotAllowed,
            format!("{url} is not a backup in {own}"),
            "the store's bucket or prefix has changed, or the backup belongs to another namespace",
        ))
    }
}

/// The folder that holds the backups of one connection. For the standalone executor, it is the
/// folder that `--to` names.
#[derive(Clone)]
pub struct ConnectionFolder {
    pub(crate) location: Location,
}

impl ConnectionFolder {
    pub fn new(location: Location) -> Self {
        Self { location }
    }

    /// The same place, taken as the folder of one backup.
    pub fn as_backup(&self) -> BackupFolder {
        BackupFolder::new(self.location.clone())
    }

    /// The same folder, for requests that should fail within seconds if the store does not answer.
    pub fn impatient(&self) -> Self {
        Self::new(self.location.impatient())
    }

    /// A folder for a new attempt. Nothing is written yet.
    pub fn new_attempt(&self, started_at: DateTime<Utc>, name: &str) -> BackupFolder {
        let folder = layout::folder(started_at, name, rand::random());
        BackupFolder::new(self.location.join(&folder))
    }

    /// The folders of all attempts, finished or not, oldest first.
    pub async fn list(&self) -> Result<Vec<BackupFolder>> {
        let mut names = self.location.folders().await?;
        names.retain(|name| layout::is_folder_name(name));
        let folder = |name: &String| BackupFolder::new(self.location.join(name));
        Ok(names.iter().map(folder).collect())
    }

    /// The backup that a run with this name and UID has finished, if there is one.
    pub async fn find_finished(
        &self,
        name: &str,
        uid: &str,
    ) -> Result<Option<(BackupFolder, Manifest)>> {
        for folder in self.list().await?.into_iter().rev() {
            if !layout::may_be_folder_of(folder.name(), name) {
                continue;
            }
            let manifest = match BackupReader::open(folder.clone()).await {
                Ok(reader) => reader.manifest,
                Err(failure) if failure.reason == Reason::StoreUnreachable => return Err(failure),
                Err(_) => continue,
            };
            let origin = manifest.started.origin.as_ref();
            if origin.is_some_and(|origin| origin.uid == uid) {
                return Ok(Some((folder, manifest)));
            }
        }
        Ok(None)
    }
}
