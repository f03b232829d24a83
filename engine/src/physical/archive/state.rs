//! What an archiver tells of itself while it runs.

use chrono::{DateTime, Utc};
use pg_core::Failure;
use pg_repository::format::physical::Lsn;

use crate::physical::events::Recent;

#[derive(Clone, Debug, Default)]
pub struct State {
    /// What it stores now, or stored last.
    pub stretch: Option<Stretch>,
    /// The last time up to which the store is known to have all that the server had written.
    pub caught_up_at: Option<DateTime<Utc>>,
    /// The WAL that the server has, and the store lacks.
    pub lag_bytes: u64,
    /// The WAL that the server keeps for the slot.
    pub slot_bytes: u64,
    /// Why nothing is being stored.
    pub problem: Option<Failure>,
    pub last_gap_at: Option<DateTime<Utc>>,
    pub recent: Recent,
    /// From this time on, the index of events lacks none.
    pub indexed_since: Option<DateTime<Utc>>,
    pub index_problems: Vec<String>,
}

/// WAL of one timeline that was stored on one connection. No byte is missing from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    /// Each stretch has another one.
    pub id: u64,
    /// The lineage's name.
    pub lineage: String,
    pub timeline: u32,
    pub end: Lsn,
    /// The latest time that one of its objects claims.
    pub complete_until: DateTime<Utc>,
}
