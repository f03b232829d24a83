//! The manifest of a base backup.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use pg_core::{Failure, Reason, Result};
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::history::History;
use super::position::Lsn;
use super::relation_file::RelationFile;
use super::wal_object::WalObject;
use super::{FORMAT_VERSION, Identity};
use crate::format::damaged;
use crate::format::layout::{self, MANIFEST};
use crate::format::manifest::{Started, Stored};

/// The manifest's `method`. That of a logical backup has none.
pub const METHOD: &str = "Physical";
const MAX_OBJECT_BYTES: i64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BaseManifest {
    #[serde(flatten)]
    pub started: Started,
    pub method: String,
    pub completed_at: DateTime<Utc>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    pub warnings: Vec<String>,
    pub server: Identity,
    pub history: History,
    /// Where replay begins.
    pub start: Lsn,
    /// The files are consistent once the WAL up to here is replayed.
    pub end: Lsn,
    /// The backup's own WAL has every commit up to this time, and no later commit lies before `end`.
    /// For a standby, it is the time of the last commit that it had replayed.
    pub consistent_at: DateTime<Utc>,
    pub max_prepared_transactions: u32,
    pub max_locks_per_transaction: u32,
    #[serde(default)]
    pub contents: Contents,
    pub streams: Vec<Stream>,
    pub wal: Vec<BaseWal>,
}

/// What people choose a backup by. A recovery needs none of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Contents {
    pub server_version: String,
    /// The OIDs of the databases, by their names. Templates are left out.
    pub databases: BTreeMap<String, u32>,
    /// The database that the backup's connection named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_database: Option<String>,
}

/// One of the things that the server sends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    /// A tar file of the data directory.
    Main,
    /// A tar file of the tablespace with this OID.
    Tablespace(u32),
    /// The file that pg_verifybackup reads.
    BackupManifest,
}

impl Part {
    /// Chunks are numbered from 0, and their names sort in that order.
    pub fn chunk_path(self, number: usize) -> String {
        match self {
            Self::Main => format!("data/main/{number:08}.zst"),
            Self::Tablespace(oid) => format!("data/{oid}/{number:08}.zst"),
            Self::BackupManifest => format!("backup_manifest/{number:08}.zst"),
        }
    }
}

/// A part is the concatenation of its chunks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub part: Part,
    pub chunks: Vec<BaseChunk>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BaseChunk {
    pub plain_bytes: u32,
    pub stored: Stored,
    /// Set if the chunk has nothing but a part of one large file of this relation. Without all such
    /// chunks, the others are still a tar file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relation: Option<RelationFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaseWal {
    #[serde(flatten)]
    pub object: WalObject,
    pub stored: Stored,
}

impl BaseManifest {
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Kind {
            format_version: u64,
            method: Option<String>,
        }
        let unreadable = |error| damaged(format!("{MANIFEST} cannot be read: {error}"));
        let kind: Kind = serde_json::from_slice(json).map_err(unreadable)?;
        if kind.method.as_deref() != Some(METHOD) {
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                "that is a logical backup, and not a base backup",
                "restore it with the command restore",
            ));
        }
        require_known_version(kind.format_version)?;
        let manifest: Self = serde_json::from_slice(json).map_err(unreadable)?;
        manifest
            .validate()
            .map_err(|what| damaged(format!("{MANIFEST} {what}")))?;
        Ok(manifest)
    }

    fn validate(&self) -> Result<(), &'static str> {
        let size = self.server.wal_segment_bytes;
        let has_possible_wal = self.wal.iter().all(|wal| wal.object.is_possible(size));
        if !self.history.is_possible() || !has_possible_wal || self.start >= self.end {
            return Err("has an impossible position");
        }
        if self.own_chain().end < self.end {
            return Err("lacks some of the backup's own WAL");
        }
        let has_main = |stream: &Stream| stream.part == Part::Main && !stream.chunks.is_empty();
        if !self.streams.iter().any(has_main) {
            return Err("has no data directory");
        }
        let plain_sizes = self.chunks().map(|(_, chunk)| i64::from(chunk.plain_bytes));
        let mut sizes = plain_sizes.chain(self.objects().map(|(_, stored)| stored.bytes));
        if !sizes.all(|bytes| (0..=MAX_OBJECT_BYTES).contains(&bytes)) {
            return Err("has an impossible size");
        }
        let paths = BTreeSet::from_iter(self.objects().map(|(path, _)| path));
        if paths.len() != self.objects().count() {
            return Err("lists an object twice");
        }
        Ok(())
    }

    /// The backup's own WAL, from the start of its first segment.
    pub fn own_chain(&self) -> Chain<'_> {
        let from = self.server.wal_segment_bytes.segment_start(self.start);
        Chain::follow(self.wal.iter().map(|wal| &wal.object), &self.history, from)
    }

    pub fn has_tablespaces(&self) -> bool {
        let is_tablespace = |stream: &Stream| matches!(stream.part, Part::Tablespace(_));
        self.streams.iter().any(is_tablespace)
    }

    pub fn is_encrypted(&self) -> bool {
        !self.recipients.is_empty()
    }

    pub fn wal_path(&self, object: &WalObject) -> String {
        format!("wal/{}", object.name(self.server.wal_segment_bytes))
    }

    /// Every chunk, with its path.
    pub fn chunks(&self) -> impl Iterator<Item = (String, &BaseChunk)> {
        self.streams.iter().flat_map(Stream::with_paths)
    }

    /// Every object that holds data, with its path as it is stored.
    pub fn objects(&self) -> impl Iterator<Item = (String, &Stored)> {
        let chunks = self.chunks().map(|(path, chunk)| (path, &chunk.stored));
        let wal = self.wal.iter();
        let wal = wal.map(|wal| (self.wal_path(&wal.object), &wal.stored));
        let all = chunks.chain(wal);
        all.map(|(path, stored)| (layout::as_stored(&path, self.is_encrypted()), stored))
    }

    /// The content of `SHA256SUMS`.
    pub fn sums(&self) -> String {
        let sorted = BTreeMap::from_iter(self.objects());
        let line = |(path, stored): (String, &Stored)| format!("{}  {path}\n", stored.sha256);
        sorted.into_iter().map(line).collect()
    }

    pub fn bytes(&self) -> i64 {
        self.objects().map(|(_, stored)| stored.bytes).sum()
    }
}

impl Stream {
    pub fn with_paths(&self) -> impl Iterator<Item = (String, &BaseChunk)> {
        let numbered = self.chunks.iter().enumerate();
        numbered.map(|(number, chunk)| (self.part.chunk_path(number), chunk))
    }
}

pub(crate) fn require_known_version(version: u64) -> Result<()> {
    if version == FORMAT_VERSION {
        return Ok(());
    }
    Err(Failure::new(
        Reason::UnsupportedFormat,
        format!(
            "the archive has format version {version}, and this release reads only {FORMAT_VERSION}"
        ),
        "upgrade kubectl pg to at least the release that wrote it",
    ))
}

#[cfg(any(test, feature = "samples"))]
impl BaseManifest {
    /// A backup of the first timeline, which is consistent at `second` of the year 1970.
    pub fn sample(end: u64, second: i64) -> Self {
        let time = DateTime::from_timestamp(second, 0).unwrap_or_default();
        Self {
            started: Started {
                format_version: FORMAT_VERSION,
                written_by: "a test".into(),
                started_at: time,
                incremental: false,
                origin: None,
            },
            method: METHOD.into(),
            completed_at: time,
            recipients: Vec::new(),
            warnings: Vec::new(),
            server: Identity {
                system_identifier: "7".into(),
                major: 18,
                wal_segment_bytes: super::SegmentSize::USUAL,
            },
            history: History::first(),
            start: Lsn(end - 1),
            end: Lsn(end),
            consistent_at: time,
            max_prepared_transactions: 0,
            max_locks_per_transaction: 64,
            contents: Contents::default(),
            streams: vec![Stream {
                part: Part::Main,
                chunks: vec![BaseChunk {
                    plain_bytes: 0,
                    relation: None,
                    stored: Stored::of(b""),
                }],
            }],
            wal: vec![BaseWal {
                object: WalObject::sample(1, 0, end, 0),
                stored: Stored::of(b""),
            }],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_that_cannot_be_recovered_is_refused_with_the_cause() {
        let parse = |change: fn(&mut BaseManifest)| {
            let mut manifest = BaseManifest::sample(100, 1);
            change(&mut manifest);
            BaseManifest::parse(&serde_json::to_vec(&manifest).unwrap())
        };
        assert_eq!(parse(|_| {}), Ok(BaseManifest::sample(100, 1)));
        let cause = |change| parse(change).unwrap_err().cause;
        assert!(cause(|one| one.end = Lsn(101)).contains("lacks some of the backup's own WAL"));
        assert!(cause(|one| one.streams.clear()).contains("no data directory"));
        assert!(cause(|one| one.wal[0].object.sha256 = "../x".into()).contains("impossible"));
        assert!(cause(|one| one.streams[0].chunks[0].plain_bytes = 1 << 30).contains("size"));
        assert!(cause(|one| one.started.format_version = 2).contains("format version 2"));
    }
}
