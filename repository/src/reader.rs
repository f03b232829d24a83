//! A finished backup, opened for reading. Nothing from it is used before its hash is checked.

use std::collections::HashMap;

use bytes::Bytes;
use futures::TryStreamExt;
use pg_core::{Failure, Reason, Result};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::encryption::Identities;
use crate::folder::{BackupFolder, MAX_STARTED_BYTES};
use crate::format::layout::{self, MANIFEST, STARTED, SUMS};
use crate::format::manifest::{self, Database, Manifest, Stored};
use crate::format::toc::{self, Toc};
use crate::format::{StreamHasher, damaged, malformed};

/// PostgreSQL's largest row is 1 GB, and a chunk can have one such row after its other rows.
const MAX_OBJECT_BYTES: i64 = (1 << 30) + (32 << 20);

pub struct BackupReader {
    pub folder: BackupFolder,
    pub manifest: Manifest,
    identities: Identities,
}

impl BackupReader {
    pub async fn open(folder: BackupFolder) -> Result<Self> {
        let manifest = Manifest::parse(&read_manifest(&folder).await?)?;
        check_sums(&folder, &manifest.sums()).await?;
        Ok(Self {
            folder,
            manifest,
            identities: Identities::default(),
        })
    }

    pub fn with_keys(self, identities: Identities) -> Self {
        Self { identities, ..self }
    }

    /// False for an encrypted backup without a private key: only its hashes can be checked.
    pub fn can_read_content(&self) -> bool {
        !self.manifest.is_encrypted() || self.identities.are_any()
    }

    /// A whole object, checked and decrypted.
    pub async fn read(&self, path: &str, expected: &Stored) -> Result<Vec<u8>> {
        let path = &layout::as_stored(path, self.manifest.is_encrypted());
        if expected.bytes > MAX_OBJECT_BYTES {
            return Err(damaged(format!("{path} is larger than any that we write")));
        }
        let content = read_checked(&self.folder, path, expected).await?;
        if !self.manifest.is_encrypted() {
            return Ok(content);
        }
        self.identities
            .decrypt(path, &content, &self.manifest.recipients)
    }

    /// For an object that is too large to hold in memory. Its hash is known only at the end, so
    /// what `consume` does must be easy to undo.
    pub async fn stream(
        &self,
        path: &str,
        expected: &Stored,
        mut consume: impl AsyncFnMut(Bytes),
    ) -> Result<()> {
        if !self.manifest.is_encrypted() {
            return self.stream_as_stored(path, expected, consume).await;
        }
        let path = &layout::as_stored(path, true);
        let (mut pipe_input, pipe_output) = tokio::io::duplex(256 << 10);
        let fetch = self.stream_as_stored(path, expected, async move |piece: Bytes| {
            // This fails only once decryption has failed. The download goes on, to get the hash.
            pipe_input.write_all(&piece).await.ok();
        });
        let decrypt = async {
            let decrypted = self.identities.decrypt_stream(path, pipe_output).await?;
            let mut pieces = ReaderStream::with_capacity(decrypted, 64 << 10)
                .map_err(|error| damaged(format!("{path}: {error}")));
            while let Some(piece) = pieces.try_next().await? {
                consume(piece).await;
            }
            Ok(())
        };
        let (fetched, decrypted) = tokio::join!(fetch, decrypt);
        // A wrong hash explains a failure to decrypt, so it is reported first.
        fetched?;
        decrypted
    }

    /// Like [`Self::stream`], with no decryption.
    pub async fn stream_as_stored(
        &self,
        path: &str,
        expected: &Stored,
        consume: impl AsyncFnMut(Bytes),
    ) -> Result<()> {
        stream_checked(&self.folder, path, expected, consume).await
    }

    /// A database's table of contents, once it is known to list the same chunks as the manifest.
    pub async fn toc(&self, database: &Database) -> Result<Toc> {
        let path = database.paths().toc();
        if database.toc.bytes > toc::MAX_BYTES as i64 {
            return Err(damaged(format!("{path} is larger than 512 MiB")));
        }
        let content = self.read(&path, &database.toc).await?;
        let toc = Toc::parse(&content).map_err(|error| malformed(format!("{path}: {error}")))?;
        if !lists_the_same_chunks(&toc, database) {
            return Err(malformed(format!("{path} and {MANIFEST} disagree")));
        }
        Ok(toc)
    }
}

/// The content of a folder's `manifest.json`.
pub(crate) async fn read_manifest(folder: &BackupFolder) -> Result<Vec<u8>> {
    let location = &folder.location;
    // A small request comes first, to tell a store that does not answer from a slow one.
    let start_marker = location.impatient().join(STARTED);
    let was_started = start_marker.read(MAX_STARTED_BYTES).await?.is_some();
    let Some(json) = location.join(MANIFEST).read(manifest::MAX_BYTES).await? else {
        let why = if was_started {
            "it was never finished, or has been deleted"
        } else {
            "there is none in that folder"
        };
        return Err(Failure::new(
            Reason::BackupNotFound,
            format!("{folder} has no {MANIFEST}: {why}"),
            "give the folder of a finished backup, whose name starts with its date",
        ));
    };
    Ok(json)
}

pub(crate) async fn check_sums(folder: &BackupFolder, expected: &str) -> Result<()> {
    let Some(sums) = folder.location.join(SUMS).read(expected.len()).await? else {
        return Err(missing(SUMS));
    };
    if sums != expected.as_bytes() {
        return Err(damaged(format!("{SUMS} and {MANIFEST} disagree")));
    }
    Ok(())
}

/// An object as it is stored, once it is known to have its hash.
pub(crate) async fn read_checked(
    folder: &BackupFolder,
    path: &str,
    expected: &Stored,
) -> Result<Vec<u8>> {
    let object = folder.location.join(path);
    let Some(content) = object.read(expected.bytes as usize).await? else {
        return Err(missing(path));
    };
    compare(path, &Stored::of(&content), expected)?;
    Ok(content)
}

/// Passes an object on as it is stored, and then compares it with its hash.
pub(crate) async fn stream_checked(
    folder: &BackupFolder,
    path: &str,
    expected: &Stored,
    mut consume: impl AsyncFnMut(Bytes),
) -> Result<()> {
    let Some(mut download) = folder.location.join(path).get().await? else {
        return Err(missing(path));
    };
    let mut hasher = StreamHasher::default();
    while let Some(piece) = download.body.try_next().await? {
        hasher.update(&piece);
        if hasher.bytes() > expected.bytes {
            break;
        }
        consume(piece).await;
    }
    compare(path, &hasher.finish(), expected)
}

/// In our table of contents, each chunk is an entry with data. Each table is a `TABLE DATA` entry
/// without data, which depends on the entries of its chunks.
fn lists_the_same_chunks(toc: &Toc, database: &Database) -> bool {
    let chunk_entries = toc.entries.iter().filter(|entry| entry.has_data);
    let files: HashMap<_, _> = chunk_entries
        .map(|entry| (entry.id, entry.file()))
        .collect();
    let table_entries: Vec<_> = toc
        .entries
        .iter()
        .filter(|entry| entry.is("TABLE DATA") && !entry.has_data)
        .collect();
    if files.len() != database.chunks().count() || table_entries.len() != database.tables.len() {
        return false;
    }
    table_entries
        .iter()
        .zip(&database.tables)
        .all(|(entry, table)| {
            let in_toc = entry
                .dependencies
                .iter()
                .filter_map(|id| files.get(id))
                .map(|file| file.to_vec());
            let in_manifest = table
                .chunks()
                .map(|chunk| layout::chunk_in_toc(chunk.file).into_bytes());
            entry.id == table.entry && in_toc.eq(in_manifest)
        })
}

pub(crate) fn missing(path: &str) -> Failure {
    damaged(format!("{path} is missing"))
}

pub(crate) fn compare(path: &str, found: &Stored, expected: &Stored) -> Result<()> {
    if found.bytes < expected.bytes {
        return Err(damaged(format!(
            "{path} has only {} of its {} bytes",
            found.bytes, expected.bytes
        )));
    }
    if found != expected {
        return Err(damaged(format!("{path} does not match its SHA-256")));
    }
    Ok(())
}
