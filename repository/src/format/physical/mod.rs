//! The format of base backups and of the WAL archive, as docs/format.md describes it.

mod base;
mod chain;
mod expiry;
mod history;
mod inventory;
mod position;
mod relation_file;
mod wal_object;

use serde::{Deserialize, Serialize};

pub(crate) use self::base::require_known_version;
pub use self::base::{BaseChunk, BaseManifest, BaseWal, Contents, METHOD, Part, Stream};
pub use self::chain::{Chain, Link};
pub use self::history::History;
pub use self::inventory::{Base, Inventory, Route, Window};
pub use self::position::{Lsn, SegmentSize};
pub use self::relation_file::RelationFile;
pub use self::wal_object::WalObject;

/// The version of everything under `_physical`. It is counted apart from that of logical backups.
pub const FORMAT_VERSION: u64 = 1;

/// What all the WAL of a lineage has in common. It is the content of `lineage.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub system_identifier: String,
    pub major: u32,
    pub wal_segment_bytes: SegmentSize,
}
