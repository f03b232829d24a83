//! One record, and what it means for the server as a whole.

use chrono::{DateTime, Utc};
use pg_repository::format::physical::{Lsn, RelationFile};

use super::blocks::{LONG_DATA, ORIGIN, SHORT_DATA, TOP_TRANSACTION};
use super::{u32_at, u64_at};

/// A record's header has its length, transaction, the previous record's position, its kind, its
/// resource manager and its CRC.
pub(super) const HEADER_BYTES: usize = 24;
const XID_AT: usize = 4;
const PREVIOUS_AT: usize = 8;
const INFO_AT: usize = 16;
const MANAGER_AT: usize = 17;
const CRC_AT: usize = 20;

/// Only a message or a list of transactions can be longer, and only such a list is needed.
const MAX_BODY_BYTES: usize = 512 << 10;
const MAX_BODY_BYTES_OF_A_COMMIT: usize = 64 << 20;

const MANAGER_XLOG: u8 = 0;
pub(super) const MANAGER_TRANSACTION: u8 = 1;
const MANAGER_STORAGE: u8 = 2;
const MANAGER_DATABASE: u8 = 4;
const MANAGER_TABLESPACE: u8 = 5;
const MANAGER_RELATION_MAP: u8 = 7;
const MANAGER_STANDBY: u8 = 8;
pub(super) const MANAGER_HEAP2: u8 = 9;
pub(super) const MANAGER_HEAP: u8 = 10;

const CHECKPOINT_SHUTDOWN: u8 = 0x00;
const CHECKPOINT_ONLINE: u8 = 0x10;
const STORAGE_CREATE: u8 = 0x10;
const STORAGE_TRUNCATE: u8 = 0x20;
const DATABASE_FILE_COPY: u8 = 0x00;
const RUNNING_TRANSACTIONS: u8 = 0x10;
const XLOG_NOOP: u8 = 0x20;
const XLOG_SWITCH: u8 = 0x40;
const XLOG_PARAMETER_CHANGE: u8 = 0x60;
const WAL_LEVEL_MINIMAL: u32 = 0;
pub(super) const TRANSACTION_KIND: u8 = 0x70;
pub(super) const COMMIT: u8 = 0x00;
const PREPARE: u8 = 0x10;
pub(super) const COMMIT_PREPARED: u8 = 0x30;
pub(super) const ABORT_PREPARED: u8 = 0x40;
const TABLESPACE_CREATE: u8 = 0x00;

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH_MICROSECONDS: i64 = 946_684_800_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub start: Lsn,
    pub end: Lsn,
    pub(super) header: [u8; HEADER_BYTES],
    /// The bytes after the header. Those of a very long record are cut short.
    pub(super) body: Vec<u8>,
    /// The CRC of all the bytes after the header.
    body_crc: u32,
}

#[derive(Debug, PartialEq)]
pub enum Meaning {
    /// A transaction has told its client at this time that it is committed or prepared, or that a
    /// prepared one is rolled back.
    Commit(DateTime<Utc>),
    CreateTablespace(u32),
    /// Replay copies the files of the database `from`.
    CopyDatabase {
        from: u32,
        to: u32,
    },
    /// Replay creates the relation's file, if that is missing.
    CreateOrShorten(RelationFile),
    /// A transaction with this id, or a later one, has written nothing before the checkpoint began.
    Checkpoint {
        next_xid: u32,
    },
    /// Every earlier transaction has ended, even if a crash has left no record of that.
    OldestRunning(u32),
    /// The new content of a database's `pg_filenode.map`.
    RelationMap {
        database: u32,
        content: Vec<u8>,
    },
    /// With `wal_level = minimal`, the rows of a new table are not in the WAL.
    MinimalWal,
    Limits {
        max_prepared_transactions: u32,
        max_locks_per_transaction: u32,
    },
}

impl Record {
    pub(super) fn begin_at(&mut self, start: Lsn) {
        self.start = start;
        self.header = Default::default();
        self.body.clear();
        self.body.shrink_to(MAX_BODY_BYTES);
        self.body_crc = 0;
    }

    pub(super) fn add_to_body(&mut self, bytes: &[u8]) {
        self.body_crc = crc32c::crc32c_append(self.body_crc, bytes);
        let limit = match self.kind() {
            (MANAGER_TRANSACTION, _) => MAX_BODY_BYTES_OF_A_COMMIT,
            _ => MAX_BODY_BYTES,
        };
        let room = limit - self.body.len();
        self.body.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    /// A record with this body, as if it had been read. Its CRC is not checked.
    pub fn unchecked(manager: u8, info: u8, xid: u32, body: &[u8]) -> Self {
        let mut record = Self::default();
        record.header[XID_AT..PREVIOUS_AT].copy_from_slice(&xid.to_le_bytes());
        record.header[MANAGER_AT] = manager;
        record.header[INFO_AT] = info;
        record.add_to_body(body);
        record
    }

    /// The transaction or subtransaction that wrote it, or 0.
    pub fn xid(&self) -> u32 {
        u32_at(&self.header, XID_AT).unwrap_or_default()
    }

    /// False if it cannot change a page of a table, or have an image of one.
    pub fn may_be_about_rows(&self) -> bool {
        matches!(
            self.kind(),
            (MANAGER_XLOG | MANAGER_HEAP | MANAGER_HEAP2, _)
        )
    }

    pub(super) fn previous(&self) -> Option<Lsn> {
        u64_at(&self.header, PREVIOUS_AT).map(Lsn)
    }

    pub(super) fn has_its_crc(&self) -> bool {
        u32_at(&self.header, CRC_AT) == Some(self.crc_with(&self.header))
    }

    fn crc_with(&self, header: &[u8; HEADER_BYTES]) -> u32 {
        crc32c::crc32c_append(self.body_crc, &header[..CRC_AT])
    }

    /// The resource manager, and its kind of record.
    pub(super) fn kind(&self) -> (u8, u8) {
        (self.header[MANAGER_AT], self.header[INFO_AT] & 0xF0)
    }

    /// The rest of its segment is empty.
    pub(super) fn is_switch(&self) -> bool {
        self.kind() == (MANAGER_XLOG, XLOG_SWITCH)
    }

    /// With this header in place of its own, replay passes over the record.
    pub fn blank_header(&self) -> [u8; HEADER_BYTES] {
        let mut header = self.header;
        header[MANAGER_AT] = MANAGER_XLOG;
        header[INFO_AT] = XLOG_NOOP;
        let crc = self.crc_with(&header);
        header[CRC_AT..].copy_from_slice(&crc.to_le_bytes());
        header
    }

    pub fn meaning(&self) -> Option<Meaning> {
        match self.kind() {
            (MANAGER_TRANSACTION, kind) => {
                let time_at = match kind & TRANSACTION_KIND {
                    COMMIT | COMMIT_PREPARED | ABORT_PREPARED => 0,
                    PREPARE => 16,
                    _ => return None,
                };
                let microseconds = u64_at(self.main_data()?, time_at)?.cast_signed();
                let since_1970 = microseconds.checked_add(EPOCH_MICROSECONDS)?;
                DateTime::from_timestamp_micros(since_1970).map(Meaning::Commit)
            }
            (MANAGER_TABLESPACE, TABLESPACE_CREATE) => {
                u32_at(self.main_data()?, 0).map(Meaning::CreateTablespace)
            }
            (MANAGER_DATABASE, DATABASE_FILE_COPY) => Some(Meaning::CopyDatabase {
                to: u32_at(self.main_data()?, 0)?,
                from: u32_at(self.main_data()?, 8)?,
            }),
            (MANAGER_STORAGE, kind @ (STORAGE_CREATE | STORAGE_TRUNCATE)) => {
                let database_at = if kind == STORAGE_CREATE { 4 } else { 8 };
                Some(Meaning::CreateOrShorten(RelationFile {
                    database: u32_at(self.main_data()?, database_at)?,
                    number: u32_at(self.main_data()?, database_at + 4)?,
                }))
            }
            (MANAGER_XLOG, CHECKPOINT_SHUTDOWN | CHECKPOINT_ONLINE) => {
                let next_xid = u32_at(self.main_data()?, 24)?;
                Some(Meaning::Checkpoint { next_xid })
            }
            (MANAGER_STANDBY, RUNNING_TRANSACTIONS) => {
                u32_at(self.main_data()?, 16).map(Meaning::OldestRunning)
            }
            (MANAGER_RELATION_MAP, _) => Some(Meaning::RelationMap {
                database: u32_at(self.main_data()?, 0)?,
                content: self.main_data()?.get(12..)?.into(),
            }),
            (MANAGER_XLOG, XLOG_PARAMETER_CHANGE) => {
                let parameters = self.main_data()?;
                if u32_at(parameters, 20) == Some(WAL_LEVEL_MINIMAL) {
                    return Some(Meaning::MinimalWal);
                }
                Some(Meaning::Limits {
                    max_prepared_transactions: u32_at(parameters, 12)?,
                    max_locks_per_transaction: u32_at(parameters, 16)?,
                })
            }
            _ => None,
        }
    }

    /// The main data, for a record that refers to no page.
    pub(super) fn main_data(&self) -> Option<&[u8]> {
        let mut rest = &self.body[..];
        loop {
            rest = match *rest.first()? {
                SHORT_DATA => return rest.get(2..),
                LONG_DATA => return rest.get(5..),
                ORIGIN => rest.get(3..)?,
                TOP_TRANSACTION => rest.get(5..)?,
                _ => return None,
            };
        }
    }
}
