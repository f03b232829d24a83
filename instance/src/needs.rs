//! The settings that a data folder's slots and prepared transactions need. PostgreSQL does not start with less, and the
//! trial of a new configuration has none of them.

use std::fs;
use std::path::Path;

/// In a slot's `state` file, the OID of its database follows a header of 16 bytes and a name of 64.
const DATABASE_OID: std::ops::Range<usize> = 80..84;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub slots: i64,
    pub has_logical_slot: bool,
    pub prepared_transactions: i64,
}

impl Needs {
    /// What cannot be read needs nothing.
    pub fn read(data: &Path) -> Self {
        let entries = |folder: &str| {
            fs::read_dir(data.join(folder))
                .into_iter()
                .flatten()
                .flatten()
        };
        let slots = Vec::from_iter(
            entries("pg_replslot").filter_map(|slot| fs::read(slot.path().join("state")).ok()),
        );
        let is_logical = |state: &Vec<u8>| state.get(DATABASE_OID).is_some_and(|oid| oid != [0; 4]);
        Self {
            slots: slots.len() as i64,
            has_logical_slot: slots.iter().any(is_logical),
            prepared_transactions: entries("pg_twophase").count() as i64,
        }
    }
}
