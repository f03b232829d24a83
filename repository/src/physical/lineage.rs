//! The folder of one server's history: its WAL, and the base backups that the WAL applies to.

use std::collections::BTreeSet;
use std::fmt;

use chrono::{DateTime, Utc};
use pg_core::{Failure, Reason, Result};
use serde::{Deserialize, Serialize};

use super::base::BaseReader;
use super::packing::{self, Packed};
use crate::catalog::ConnectionFolder;
use crate::encryption::Recipients;
use crate::folder::BackupFolder;
use crate::format::damaged;
use crate::format::layout::{self, MANIFEST};
use crate::format::physical::{
    Base, FORMAT_VERSION, History, Identity, Inventory, Lsn, WalObject, require_known_version,
};
use crate::marks;
use crate::store::Location;

const PHYSICAL: &str = "_physical";
const DESCRIPTION: &str = "lineage.json";
const BASES: &str = "base";
const WAL: &str = "wal";
const PIECES: &str = "pieces";
const GAPS: &str = "gaps";
const DAMAGED: &str = "damaged";
const MAX_SMALL_FILE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    format_version: u64,
    #[serde(flatten)]
    identity: Identity,
}

/// WAL that the server had removed before it was archived.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub from: Lsn,
    pub to: Lsn,
    pub found_at: DateTime<Utc>,
}

/// It is displayed as its URL.
#[derive(Clone)]
pub struct LineageFolder {
    pub(super) location: Location,
    pub identity: Identity,
}

impl fmt::Display for LineageFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl ConnectionFolder {
    pub async fn lineages(&self) -> Result<Vec<LineageFolder>> {
        let physical = self.location.join(PHYSICAL);
        let mut lineages = Vec::new();
        for name in physical.impatient().folders().await? {
            if layout::is_folder_name(&name) {
                lineages.extend(LineageFolder::open(physical.join(&name)).await?);
            }
        }
        Ok(lineages)
    }

    /// Two writers that create the same name describe it in the same way, so they need no lock.
    pub async fn create_lineage(&self, name: &str, identity: &Identity) -> Result<LineageFolder> {
        let location = self.location.join(PHYSICAL).join(name);
        let description = Description {
            format_version: FORMAT_VERSION,
            identity: identity.clone(),
        };
        let json = serde_json::to_vec(&description).map_err(Failure::internal)?;
        location.join(DESCRIPTION).put_metadata(json).await?;
        Ok(LineageFolder {
            location,
            identity: description.identity,
        })
    }
}

impl LineageFolder {
    /// `None` if the folder is no lineage.
    async fn open(location: Location) -> Result<Option<Self>> {
        let file = location.join(DESCRIPTION);
        let Some(json) = file.read(MAX_SMALL_FILE_BYTES).await? else {
            return Ok(None);
        };
        let unreadable = |error| damaged(format!("{file} cannot be read: {error}"));
        let value: serde_json::Value = serde_json::from_slice(&json).map_err(unreadable)?;
        require_known_version(value["formatVersion"].as_u64().unwrap_or(FORMAT_VERSION))?;
        let description: Description = serde_json::from_value(value).map_err(unreadable)?;
        Ok(Some(Self {
            location,
            identity: description.identity,
        }))
    }

    /// The folder that holds its base backups, and the attempts at one.
    pub fn bases(&self) -> ConnectionFolder {
        ConnectionFolder::new(self.location.join(BASES))
    }

    /// `None` for a base backup that has been copied out of its lineage.
    pub async fn of_base(base: &BackupFolder) -> Result<Option<Self>> {
        let bases = base.location.parent().filter(|bases| bases.name() == BASES);
        match bases.and_then(|bases| bases.parent()) {
            Some(location) => Self::open(location).await,
            None => Ok(None),
        }
    }

    pub fn name(&self) -> &str {
        self.location.name()
    }

    /// True if it has no WAL, and each of its base backups was copied here from another store.
    pub(crate) async fn has_only_copies(&self) -> Result<bool> {
        for folder in [PIECES, WAL] {
            if !self.location.join(folder).paths("").await?.is_empty() {
                return Ok(false);
            }
        }
        for base in self.bases().list().await? {
            if base.has_manifest().await? && base.copied().await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A folder for a new attempt at a base backup. Nothing is written yet.
    pub fn new_base(&self, started_at: DateTime<Utc>, name: &str) -> BackupFolder {
        self.base(&layout::folder(started_at, name, rand::random()))
    }

    pub fn base(&self, name: &str) -> BackupFolder {
        BackupFolder::new(self.location.join(BASES).join(name))
    }

    pub async fn inventory(&self) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        self.add_bases(&mut inventory).await?;
        let damaged = self.location.join(DAMAGED).paths("").await?;
        // A slice is written before its pieces are deleted. Listing in the reverse order cannot miss
        // both.
        for folder in [PIECES, WAL] {
            for name in self.location.join(folder).paths("").await? {
                if damaged.contains(&name) {
                    continue;
                }
                let object = WalObject::parse(&name, self.identity.wal_segment_bytes);
                if let Some(object) = object.filter(|object| self.folder_of(object) == folder) {
                    inventory.wal.push(object);
                } else if let Some(history) = self.read_history(folder, &name).await? {
                    inventory.histories.insert(history.timeline, history);
                }
            }
        }
        Ok(inventory)
    }

    async fn add_bases(&self, inventory: &mut Inventory) -> Result<()> {
        let paths = BTreeSet::from_iter(self.location.join(BASES).paths("").await?);
        let suffix = format!("/{MANIFEST}");
        let names = paths.iter().filter_map(|path| path.strip_suffix(&suffix));
        for name in names.filter(|name| layout::is_folder_name(name)) {
            let folder = self.base(name);
            let manifest = match BaseReader::open(folder.clone()).await {
                Ok(reader) => reader.manifest,
                Err(failure) if is_about_the_content(&failure) => {
                    let complaint = format!("{folder} is passed over: {}", failure.cause);
                    inventory.complaints.push(complaint);
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            let own_path = |path: &String| Some(path.strip_prefix(name)?.strip_prefix('/')?.into());
            let own_paths: Vec<String> = paths.iter().filter_map(own_path).collect();
            let verdict = folder.verdict_among(&own_paths).await?;
            let found = verdict.and_then(|verdict| verdict.failure_reason());
            let mut objects = manifest.objects().map(|(path, _)| path);
            let missing = objects.find(|path| !paths.contains(&format!("{name}/{path}")));
            drop(objects);
            if let Some(path) = missing {
                let complaint = format!("{folder} is passed over: {path} is missing");
                inventory.complaints.push(complaint);
            } else if found == Some(Reason::BackupDamaged) {
                let complaint = format!("{folder} is passed over: a verification found it damaged");
                inventory.complaints.push(complaint);
            } else if manifest.server != self.identity {
                let complaint = format!("{folder} is passed over: it is of another server");
                inventory.complaints.push(complaint);
            } else {
                inventory.bases.push(Base {
                    name: name.into(),
                    manifest,
                    is_pinned: marks::is_kept(&own_paths),
                });
            }
        }
        Ok(())
    }

    /// `None` if the file is no history file.
    async fn read_history(&self, folder: &str, name: &str) -> Result<Option<History>> {
        let digits = name.strip_suffix(".history");
        let timeline = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let is_ours = |timeline: &u32| folder == WAL && History::file_name(*timeline) == name;
        let Some(timeline) = timeline.filter(is_ours) else {
            return Ok(None);
        };
        let file = self.location.join(WAL).join(name);
        let content = file.read(MAX_SMALL_FILE_BYTES).await?.unwrap_or_default();
        let history = History::parse(timeline, &String::from_utf8_lossy(&content));
        Ok(history.filter(|history| history.timelines().count() > 1))
    }

    pub async fn put_history(&self, history: &History) -> Result<()> {
        let name = History::file_name(history.timeline);
        let file = self.location.join(WAL).join(&name);
        file.put_metadata(history.text()).await
    }

    fn folder_of(&self, object: &WalObject) -> &'static str {
        if object.is_whole(self.identity.wal_segment_bytes) {
            WAL
        } else {
            PIECES
        }
    }

    fn path_of(&self, object: &WalObject) -> String {
        let name = object.name(self.identity.wal_segment_bytes);
        let name = layout::as_stored(&name, object.is_encrypted);
        format!("{}/{name}", self.folder_of(object))
    }

    /// `wal` is the object's content.
    pub async fn put_wal(
        &self,
        object: &WalObject,
        wal: &[u8],
        recipients: &Recipients,
    ) -> Result<()> {
        let content = recipients.encrypt(packing::compress(wal)?)?;
        let location = self.location.join(&self.path_of(object));
        // A piece is soon deleted, and some storage classes charge for a month in any case.
        if self.folder_of(object) == PIECES {
            return location.put_metadata(content).await;
        }
        location.put_data(content).await?;
        Ok(())
    }

    pub async fn delete_wal(&self, objects: &[WalObject]) -> Result<()> {
        let paths = objects.iter().map(|object| self.path_of(object));
        self.location.delete_all(paths.collect()).await
    }

    /// `None` if the object is gone, as a piece is once its slice is whole.
    pub async fn fetch_wal(&self, object: &WalObject) -> Result<Option<Packed>> {
        let path = self.path_of(object);
        let plain_bytes = object.bytes() as usize;
        let limit = packing::max_stored_bytes(plain_bytes);
        let stored = self.location.join(&path).read(limit).await?;
        Ok(stored.map(|stored| Packed {
            path,
            stored,
            plain_bytes,
            recipients: object.is_encrypted.then(Vec::new),
            sha256: Some(object.sha256.clone()),
        }))
    }

    /// The archive's WAL in the same segment as this object, as it is now.
    pub async fn wal_around(&self, object: &WalObject) -> Result<Vec<WalObject>> {
        let size = self.identity.wal_segment_bytes;
        let segment = size.file_name(object.timeline, object.start);
        let mut names = self.location.join(PIECES).paths(&segment).await?;
        names.extend(self.location.join(WAL).paths(&segment).await?);
        let objects = names.iter().filter_map(|name| WalObject::parse(name, size));
        Ok(objects.collect())
    }

    /// From now on the object counts as missing. Nothing is deleted.
    pub async fn mark_damaged(&self, object: &WalObject) -> Result<()> {
        let name = object.name(self.identity.wal_segment_bytes);
        let name = layout::as_stored(&name, object.is_encrypted);
        let mark = self.location.join(DAMAGED).join(&name);
        mark.put_metadata(Vec::new()).await
    }

    pub async fn record_gap(&self, gap: &Gap) -> Result<()> {
        let json = serde_json::to_vec(gap).map_err(Failure::internal)?;
        let name = format!("{:016X}-{:016X}.json", gap.from.0, gap.to.0);
        self.location
            .join(GAPS)
            .join(&name)
            .put_metadata(json)
            .await
    }
}

fn is_about_the_content(failure: &Failure) -> bool {
    let is_unreadable = [Reason::UnsupportedFormat, Reason::InvalidConfiguration];
    failure.reason.is_damage() || is_unreadable.contains(&failure.reason)
}

/// True for `_physical/LINEAGE/base/FOLDER`.
pub(crate) fn is_path_of_a_base(path: &str) -> bool {
    let parts = Vec::from_iter(path.split('/'));
    matches!(parts[..], [PHYSICAL, lineage, BASES, folder]
        if layout::is_folder_name(lineage) && layout::is_folder_name(folder))
}

impl ConnectionFolder {
    /// The path of each base backup's folder, from this one on.
    pub(crate) async fn base_paths(&self) -> Result<Vec<String>> {
        let physical = self.location.join(PHYSICAL);
        let mut paths = Vec::new();
        for lineage in physical.folders().await? {
            for name in physical.join(&lineage).join(BASES).folders().await? {
                paths.push(format!("{PHYSICAL}/{lineage}/{BASES}/{name}"));
            }
        }
        paths.retain(|path| is_path_of_a_base(path));
        Ok(paths)
    }
}

impl BackupFolder {
    /// For a base backup: the name of its lineage, and the folder that has that lineage.
    pub fn lineage(&self) -> Option<(String, ConnectionFolder)> {
        let bases = self
            .location
            .parent()
            .filter(|bases| bases.name() == BASES)?;
        let lineage = bases.parent()?;
        let physical = lineage
            .parent()
            .filter(|physical| physical.name() == PHYSICAL)?;
        let connection = ConnectionFolder::new(physical.parent()?);
        Some((lineage.name().into(), connection))
    }

    /// The same place, as what a recovery starts from.
    pub fn as_source(&self) -> ConnectionFolder {
        ConnectionFolder::new(self.location.clone())
    }
}

/// The path of a base backup's folder, below that of its connection.
pub(crate) fn path_of_a_base(lineage: &str, name: &str) -> String {
    format!("{PHYSICAL}/{lineage}/{BASES}/{name}")
}
