//! What a manifest records of one database: its tables, their ranges of pages, and their chunks.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::format::StreamHasher;
use crate::format::layout::DatabasePaths;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    pub name: String,
    #[serde(default)]
    pub oid: u32,
    pub snapshot_at: DateTime<Utc>,
    pub locale: Locale,
    /// Present if a column has the type `money`, whose text cannot be read without this setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lc_monetary: Option<String>,
    #[serde(default)]
    pub environment: Environment,
    /// The roles that own something in it, or have a right to something.
    pub roles: Vec<String>,
    /// Present in an incremental backup, if a later backup can find out whether the server has
    /// restarted since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
    pub toc: Stored,
    pub settings: Stored,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large_objects: Option<Stored>,
    /// About how many entries the table of contents of `large_objects` has. pg_restore holds them
    /// all in memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large_object_entries: Option<u32>,
    /// What the backup lacks, or may have wrong. A restore of the whole database repeats these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub tables: Vec<Table>,
}

impl Database {
    pub fn paths(&self) -> DatabasePaths {
        DatabasePaths::new(&self.name)
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.tables.iter().flat_map(Table::chunks)
    }

    /// Each of its objects, with its path.
    pub(super) fn objects(&self) -> impl Iterator<Item = (String, &Stored)> {
        let paths = self.paths();
        let mut schema = vec![(paths.toc(), &self.toc), (paths.settings(), &self.settings)];
        if let Some(stored) = &self.large_objects {
            schema.push((paths.large_objects(), stored));
        }
        let chunks = self
            .chunks()
            .map(move |chunk| (paths.chunk(chunk.file), &chunk.stored));
        schema.into_iter().chain(chunks)
    }

    pub fn rows(&self) -> i64 {
        self.chunks().map(|chunk| chunk.rows).sum()
    }

    pub fn bytes(&self) -> i64 {
        self.objects().map(|(_, stored)| stored.bytes).sum()
    }

    /// The total that a restore or a check measures its progress against.
    pub fn bytes_to_move(&self) -> i64 {
        let rows: i64 = self.chunks().map(|chunk| chunk.text_bytes).sum();
        let large_objects = self.large_objects.as_ref().map_or(0, |stored| stored.bytes);
        rows + large_objects
    }

    pub fn reused_bytes(&self) -> i64 {
        let reused = self
            .tables
            .iter()
            .flat_map(|table| &table.ranges)
            .filter(|range| range.reused);
        reused
            .flat_map(|range| &range.chunks)
            .map(|chunk| chunk.stored.bytes)
            .sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Locale {
    pub encoding: String,
    pub collate: String,
    pub ctype: String,
}

/// What the database's functions and constraints may rest on. It is empty in the backups of the
/// first release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Environment {
    /// A few settings, such as `TimeZone`, as a new session of the backup's role had them.
    pub settings: BTreeMap<String, String>,
    /// The `search_path` of each owner that has one of its own.
    pub role_search_paths: BTreeMap<String, String>,
    /// The version of each extension.
    pub extensions: BTreeMap<String, String>,
}

/// What two backups must share for a row's position and transaction id to name the same row in
/// both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// A hash that changes when the server restarts or crashes, or the database is created again.
    pub life: String,
    /// The snapshot's next transaction id, in 64 bits.
    pub xid: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    /// The id of its `TABLE DATA` entry in `toc.dat`.
    pub entry: i32,
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// An extension's configuration table, which exists with its constraints before any row is
    /// loaded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub extension: bool,
    /// A hash of everything that decides how its rows look as text. Absent if its chunks may never
    /// be reused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    pub ranges: Vec<Range>,
}

impl Table {
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.ranges.iter().flat_map(|range| &range.chunks)
    }

    pub fn rows(&self) -> i64 {
        self.chunks().map(|chunk| chunk.rows).sum()
    }

    pub fn bytes(&self) -> i64 {
        self.chunks().map(|chunk| chunk.stored.bytes).sum()
    }

    pub fn label(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}

/// The pages from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pages {
    pub start: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Range {
    pub pages: Pages,
    /// Present if a later backup may reuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proof {
    /// The count of its visible row versions, and the sum of their hashes.
    pub versions: String,
    /// XXH3-128 of its rows as text.
    pub content: String,
    /// When those rows were last read from the server.
    pub read_at: DateTime<Utc>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chunk {
    /// The `N` of `data/N.dat.zst`.
    pub file: u64,
    pub rows: i64,
    /// The size of its rows as text.
    pub text_bytes: i64,
    pub stored: Stored,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
}

/// An object, as it is in the bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub bytes: i64,
    pub sha256: String,
}

impl Stored {
    pub fn of(content: &[u8]) -> Self {
        let mut hasher = StreamHasher::default();
        hasher.update(content);
        hasher.finish()
    }
}
