//! `started.json`, `manifest.json` and `SHA256SUMS`.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use pg_core::{Failure, Reason};
use serde::{Deserialize, Serialize};

use super::damaged;
use super::layout::{self, DatabasePaths};

pub const FORMAT_VERSION: u64 = 1;
/// Room for about half a million chunks.
pub const MAX_BYTES: usize = 256 << 20;
/// All the counts of a manifest add up to no more, so no sum or percentage of them can overflow.
const MAX_COUNT: i64 = 1 << 55;

/// Whose attempt a folder is. It is `started.json`, and the start of the manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub format_version: u64,
    pub written_by: String,
    pub started_at: DateTime<Utc>,
    pub incremental: bool,
    /// Absent where the executor ran on its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// The Backup object that asked for this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub installation: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Kept as it was written, so that a field of a later release survives.
    pub spec: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    #[serde(flatten)]
    pub started: Started,
    pub completed_at: DateTime<Utc>,
    /// Whether a filter left out part of a database.
    pub partial: bool,
    /// The age public keys that its data is encrypted to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    pub server: Server,
    /// For an incremental backup: what was reused, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<String>,
    pub warnings: Vec<String>,
    pub roles: Stored,
    pub databases: Vec<Database>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    pub major: u32,
    pub version: String,
    /// Absent where the role may not read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_identifier: Option<String>,
    /// Where its WAL ended when the backup began, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_position: Option<i64>,
    /// The database that the connection named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_database: Option<String>,
    /// Its databases that are not in the backup, apart from `postgres` and templates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_databases: Option<Vec<String>>,
}

/// An object, as it is in the bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub bytes: i64,
    pub sha256: String,
}

impl Stored {
    pub fn of(content: &[u8]) -> Self {
        Self {
            bytes: content.len() as i64,
            sha256: hex::encode(openssl::sha::sha256(content)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    pub name: String,
    #[serde(default)]
    pub oid: u32,
    pub snapshot_at: DateTime<Utc>,
    pub locale: Locale,
    /// Present where a column holds `money`, whose text means nothing without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lc_monetary: Option<String>,
    /// The roles that own something in it, or have a right to something.
    pub roles: Vec<String>,
    /// Present in an incremental backup of a server that can tell its lives apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
    pub toc: Stored,
    pub settings: Stored,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large_objects: Option<Stored>,
    pub tables: Vec<Table>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Locale {
    pub encoding: String,
    pub collate: String,
    pub ctype: String,
}

/// What two backups must share for a row's position and transaction id to name the same row in both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// A hash that changes when the server restarts or crashes, or the database is made anew.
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
    /// An extension's configuration table, which exists with its constraints before any row is loaded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub extension: bool,
    /// A hash of all that decides how its stored rows print. Absent where they may never be reused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    pub ranges: Vec<Range>,
}

/// Pages from `start` up to but without `end`.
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
    /// Present where a later backup may reuse it.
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

impl Started {
    pub fn installation(&self) -> Option<&str> {
        let origin = self.origin.as_ref()?;
        Some(&origin.installation)
    }

    /// No attempt writes its manifest once this is true. An attempt with no origin has no deadline.
    pub fn is_past_deadline(&self, now: DateTime<Utc>) -> bool {
        let allowed = self.origin.as_ref().and_then(Origin::deadline);
        allowed.is_some_and(|allowed| now - self.started_at > allowed)
    }
}

/// The fields of `spec` that are part of the bucket format.
impl Origin {
    /// How long the backup was allowed to take.
    pub fn deadline(&self) -> Option<TimeDelta> {
        TimeDelta::try_seconds(self.spec["deadlineSeconds"].as_i64()?)
    }

    /// The name of the schedule that made the backup.
    pub fn schedule(&self) -> Option<&str> {
        self.spec["schedule"].as_str()
    }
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

impl Database {
    pub fn paths(&self) -> DatabasePaths {
        DatabasePaths::new(&self.name)
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.tables.iter().flat_map(Table::chunks)
    }

    fn objects(&self) -> impl Iterator<Item = (String, &Stored)> {
        let paths = self.paths();
        let fixed = [(paths.toc(), &self.toc), (paths.settings(), &self.settings)];
        let large_objects = self
            .large_objects
            .as_ref()
            .map(|stored| (paths.large_objects(), stored));
        fixed.into_iter().chain(large_objects).chain(
            self.chunks()
                .map(move |chunk| (paths.chunk(chunk.file), &chunk.stored)),
        )
    }

    pub fn rows(&self) -> i64 {
        self.chunks().map(|chunk| chunk.rows).sum()
    }

    pub fn bytes(&self) -> i64 {
        self.objects().map(|(_, stored)| stored.bytes).sum()
    }

    /// What a restore or a check counts its progress in.
    pub fn bytes_to_move(&self) -> i64 {
        self.chunks()
            .map(|chunk| chunk.text_bytes)
            .chain(self.large_objects.iter().map(|stored| stored.bytes))
            .sum()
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

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            format_version: u64,
        }
        let unreadable = |error| damaged(format!("{} cannot be read: {error}", layout::MANIFEST));
        if json.len() > MAX_BYTES {
            return Err(damaged(format!(
                "{} is larger than 256 MiB",
                layout::MANIFEST
            )));
        }
        let Version { format_version } = serde_json::from_slice(json).map_err(unreadable)?;
        if format_version != FORMAT_VERSION {
            return Err(Failure::new(
                Reason::UnsupportedFormat,
                format!(
                    "the backup has format version {format_version}, and this release reads only {FORMAT_VERSION}"
                ),
                "upgrade kubectl pg to at least the release that wrote it",
            ));
        }
        let manifest: Self = serde_json::from_slice(json).map_err(unreadable)?;
        manifest
            .validate()
            .map_err(|what| damaged(format!("{} {what}", layout::MANIFEST)))?;
        Ok(manifest)
    }

    fn validate(&self) -> Result<(), &'static str> {
        if self.databases.is_empty()
            || self
                .databases
                .iter()
                .any(|db| pg_core::names::check_database_name(&db.name).is_err())
        {
            return Err("has no database, or one with an impossible name");
        }
        let counts = self
            .databases
            .iter()
            .flat_map(Database::chunks)
            .flat_map(|chunk| [chunk.rows, chunk.text_bytes]);
        let mut counts = counts.chain(self.objects().map(|(_, stored)| stored.bytes));
        if counts
            .try_fold(0, |sum, count| {
                (0..=MAX_COUNT - sum).contains(&count).then(|| sum + count)
            })
            .is_none()
        {
            return Err("has an impossible size or count");
        }
        let mut paths = BTreeSet::new();
        if self.objects().all(|(path, _)| paths.insert(path)) {
            Ok(())
        } else {
            Err("lists an object twice")
        }
    }

    /// Every object that holds data, with its path.
    pub fn objects(&self) -> impl Iterator<Item = (String, &Stored)> {
        let all = std::iter::once((layout::ROLES.into(), &self.roles))
            .chain(self.databases.iter().flat_map(Database::objects));
        all.map(|(path, stored)| (layout::as_stored(&path, self.is_encrypted()), stored))
    }

    pub fn is_encrypted(&self) -> bool {
        !self.recipients.is_empty()
    }

    /// The content of `SHA256SUMS`.
    pub fn sums(&self) -> String {
        let sorted: BTreeMap<_, _> = self.objects().collect();
        sorted
            .iter()
            .map(|(path, stored)| format!("{}  {path}\n", stored.sha256))
            .collect()
    }

    pub fn rows(&self) -> i64 {
        self.databases.iter().map(Database::rows).sum()
    }

    pub fn bytes(&self) -> i64 {
        self.objects().map(|(_, stored)| stored.bytes).sum()
    }

    pub fn reused_bytes(&self) -> i64 {
        self.databases.iter().map(Database::reused_bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn written() -> Value {
        let chunks = vec![Chunk {
            file: 1,
            rows: 2,
            ..Default::default()
        }];
        let tables = vec![Table {
            ranges: vec![Range {
                chunks,
                ..Default::default()
            }],
            ..Default::default()
        }];
        json!({
            "formatVersion": 1, "writtenBy": "test", "incremental": false, "partial": false, "warnings": [],
            "startedAt": "2026-01-01T00:00:00Z", "completedAt": "2026-01-01T00:00:01Z",
            "server": Server::default(), "roles": Stored::default(),
            "databases": [Database { name: "../app".into(), tables, ..Default::default() }],
        })
    }

    fn parse(manifest: &Value) -> Result<Manifest, Failure> {
        Manifest::parse(manifest.to_string().as_bytes())
    }

    #[test]
    fn unknown_fields_are_ignored_and_paths_stay_in_the_folder() {
        let mut manifest = written();
        (manifest["later"], manifest["databases"][0]["later"]) = (json!(1), json!({}));
        let manifest = parse(&manifest).unwrap();
        assert_eq!(manifest.rows(), 2);
        assert!(
            manifest
                .sums()
                .contains("  databases/%2E%2E%2Fapp/data/1.dat.zst\n")
        );
    }

    #[test]
    fn a_later_format_is_refused_whatever_else_it_holds() {
        assert_eq!(
            parse(&json!({"formatVersion": 2, "databases": 7}))
                .unwrap_err()
                .reason,
            Reason::UnsupportedFormat
        );
    }

    proptest::proptest! {
        #[test]
        fn whatever_damage_parses_has_paths_in_its_folder_and_sums_that_fit(
            changes in proptest::collection::vec((proptest::arbitrary::any::<proptest::sample::Index>(), r#"[0-9./\\"e-]{1,20}"#), 1..3),
        ) {
            let mut json = written().to_string();
            for (at, text) in changes {
                json.insert_str(at.index(json.len()), &text);
            }
            if let Ok(manifest) = Manifest::parse(json.as_bytes()) {
                proptest::prop_assert!(manifest.rows() >= 0 && manifest.bytes() >= 0 && !manifest.sums().contains(".."));
            }
        }
    }

    #[test]
    fn impossible_contents_are_refused() {
        let mut negative = written();
        negative["databases"][0]["tables"][0]["ranges"][0]["chunks"][0]["rows"] = json!(-1);
        assert!(
            parse(&negative)
                .unwrap_err()
                .cause
                .contains("impossible size")
        );
        let mut twice = written();
        twice["databases"] = json!([twice["databases"][0], twice["databases"][0]]);
        assert!(parse(&twice).unwrap_err().cause.contains("twice"));
    }
}
