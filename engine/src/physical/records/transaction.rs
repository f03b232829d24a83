//! The record that ends a transaction.

use super::blocks::Cursor;
use super::record::{
    ABORT_PREPARED, COMMIT, COMMIT_PREPARED, MANAGER_TRANSACTION, Record, TRANSACTION_KIND,
};

const ABORT: u8 = 0x20;
const HAS_FLAGS: u8 = 0x80;

/// The optional parts of the record, in the order in which it has them.
const HAS_DATABASE: u32 = 0x001;
const HAS_SUBTRANSACTIONS: u32 = 0x002;
const HAS_DROPPED_FILES: u32 = 0x004;
const HAS_DROPPED_STATISTICS: u32 = 0x100;
const HAS_INVALIDATIONS: u32 = 0x008;
const HAS_PREPARED_XID: u32 = 0x010;

#[derive(Debug, PartialEq)]
pub struct Ending {
    pub is_commit: bool,
    /// The transaction's own id, and then those of the subtransactions that end with it.
    pub xids: Vec<u32>,
}

/// Transaction ids wrap around.
pub fn precedes(xid: u32, other: u32) -> bool {
    xid.wrapping_sub(other).cast_signed() < 0
}

impl Record {
    pub fn ending(&self, major: u32) -> Option<Ending> {
        let (MANAGER_TRANSACTION, info) = self.kind() else {
            return None;
        };
        let is_commit = match info & TRANSACTION_KIND {
            COMMIT | COMMIT_PREPARED => true,
            ABORT | ABORT_PREPARED => false,
            _ => return None,
        };
        let mut data = Cursor(self.main_data()?);
        let _time = data.bytes(8)?;
        let flags = if info & HAS_FLAGS == 0 {
            0
        } else {
            data.u32()?
        };
        if flags & HAS_DATABASE != 0 {
            data.bytes(8)?;
        }
        let mut list = |flag: u32, item_bytes: usize| {
            let count = if flags & flag == 0 { 0 } else { data.u32()? };
            data.bytes(count as usize * item_bytes)
        };
        let mut xids = vec![self.xid()];
        let subtransactions = list(HAS_SUBTRANSACTIONS, 4)?.as_chunks().0;
        xids.extend(subtransactions.iter().copied().map(u32::from_le_bytes));
        if flags & HAS_PREPARED_XID != 0 {
            list(HAS_DROPPED_FILES, 12)?;
            list(HAS_DROPPED_STATISTICS, if major >= 18 { 16 } else { 12 })?;
            list(HAS_INVALIDATIONS, 16)?;
            xids[0] = data.u32()?;
        }
        Some(Ending { is_commit, xids })
    }
}
