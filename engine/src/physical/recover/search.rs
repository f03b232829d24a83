//! Finds, among the WAL's records, where a recovery ends.
//!
//! It ends right after the last commit before the first one that is too late. Whatever lies between
//! those two is left out, because some of it cannot be rolled back, such as the first step of a
//! DROP DATABASE. It never ends before the base backup does.

use chrono::{DateTime, Utc};
use pg_core::{Failure, Reason, Result};
use pg_repository::format::malformed;
use pg_repository::format::physical::{BaseManifest, Lsn};

use crate::physical::records::{Meaning, Record};
use crate::physical::times;

pub struct Found {
    /// The start of the last record to replay. `None` if that is the first one too: the server does not
    /// replay the checkpoint that it starts from, and so would never reach such a target.
    pub target: Option<Lsn>,
    /// The end of that record.
    pub end: Lsn,
    pub last_commit: Option<DateTime<Utc>>,
    /// The records that create a tablespace, each with the tablespace's OID.
    pub new_tablespaces: Vec<(u32, Record)>,
    /// The highest values that the server has had.
    pub max_prepared_transactions: u32,
    pub max_locks_per_transaction: u32,
}

pub struct Search {
    found: Found,
    time: Option<DateTime<Utc>>,
    limit: Option<Lsn>,
    base_start: Lsn,
    base_end: Lsn,
    has_had_minimal_wal: bool,
    pub is_over: bool,
}

impl Search {
    /// Without a time or a limit, it ends at the last commit that it is shown.
    pub fn new(base: &BaseManifest, time: Option<DateTime<Utc>>, limit: Option<Lsn>) -> Self {
        Self {
            found: Found {
                target: None,
                end: base.start,
                last_commit: None,
                new_tablespaces: Vec::new(),
                max_prepared_transactions: base.max_prepared_transactions,
                max_locks_per_transaction: base.max_locks_per_transaction,
            },
            time,
            limit,
            base_start: base.start,
            base_end: base.end,
            has_had_minimal_wal: false,
            is_over: false,
        }
    }

    pub fn look_at(&mut self, record: &Record) -> Result<()> {
        if self.limit.is_some_and(|limit| record.start >= limit) {
            self.is_over = true;
            return Ok(());
        }
        let found = &mut self.found;
        if found.end < self.base_end {
            let is_the_first = found.end == self.base_start;
            found.target = (!is_the_first).then_some(record.start);
            found.end = record.end;
        }
        match record.meaning() {
            Some(Meaning::Commit(time)) if self.time.is_some_and(|limit| time > limit) => {
                if record.end <= self.base_end {
                    return Err(base_is_too_new());
                }
                self.is_over = true;
            }
            Some(Meaning::Commit(time)) if self.has_had_minimal_wal => {
                return Err(wal_is_minimal(time));
            }
            Some(Meaning::MinimalWal) => self.has_had_minimal_wal = true,
            Some(Meaning::Commit(time)) => {
                found.last_commit = Some(time);
                found.target = Some(record.start);
                found.end = record.end;
            }
            Some(Meaning::CreateTablespace(oid)) => {
                found.new_tablespaces.push((oid, record.clone()))
            }
            Some(Meaning::Limits {
                max_prepared_transactions: prepared,
                max_locks_per_transaction: locks,
            }) => {
                found.max_prepared_transactions = found.max_prepared_transactions.max(prepared);
                found.max_locks_per_transaction = found.max_locks_per_transaction.max(locks);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn last_commit(&self) -> Option<DateTime<Utc>> {
        self.found.last_commit
    }

    pub fn finish(mut self) -> Result<Found> {
        let end = self.found.end;
        if end < self.base_end {
            return Err(malformed("the base backup's WAL ends within a record"));
        }
        let new_tablespaces = &mut self.found.new_tablespaces;
        new_tablespaces.retain(|(_, record)| record.start < end);
        Ok(self.found)
    }
}

fn base_is_too_new() -> Failure {
    Failure::new(
        Reason::OutsideWindow,
        "the base backup has a commit from after that time, so the server's clock has been set back",
        "name an older base backup",
    )
}

fn wal_is_minimal(first_commit: DateTime<Utc>) -> Failure {
    Failure::new(
        Reason::OutsideWindow,
        "the server has run with wal_level = minimal since the base backup, so its WAL lacks rows",
        format!(
            "recover to a time before {}, or to one after a newer base backup",
            times::in_utc(first_commit)
        ),
    )
}
