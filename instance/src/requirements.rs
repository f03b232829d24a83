//! What a data directory's replication slots and prepared transactions require of the settings.
//! PostgreSQL does not start with less. The trial of a new configuration cannot find this out,
//! because its server is empty.

use std::fs::{self, DirEntry};
use std::ops::Range;
use std::path::Path;

/// In a slot's `state` file, the OID of its database follows a header of 16 bytes and a name of 64.
const DATABASE_OID: Range<usize> = 80..84;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requirements {
    pub slots: i64,
    pub has_logical_slot: bool,
    pub prepared_transactions: i64,
}

impl Requirements {
    /// Files that cannot be read are ignored.
    pub fn read(data: &Path) -> Self {
        let slot_states: Vec<Vec<u8>> = entries(&data.join("pg_replslot"))
            .iter()
            .filter_map(|slot| fs::read(slot.path().join("state")).ok())
            .collect();
        Self {
            slots: slot_states.len() as i64,
            has_logical_slot: slot_states.iter().any(|state| is_logical(state)),
            prepared_transactions: entries(&data.join("pg_twophase")).len() as i64,
        }
    }
}

fn entries(folder: &Path) -> Vec<DirEntry> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.filter_map(Result::ok).collect(),
        Err(_) => Vec::new(),
    }
}

/// Only a logical slot belongs to a database.
fn is_logical(slot_state: &[u8]) -> bool {
    slot_state
        .get(DATABASE_OID)
        .is_some_and(|oid| oid != [0; 4])
}
