//! Counts what each transaction does, record by record, and tells of it when it commits.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use pg_repository::format::physical::{Lsn, RelationFile};

use super::catalog_row::{Catalog, Row};
use super::catalogs::Catalogs;
use super::transaction::{Counts, Transaction, Work};
use crate::physical::records::{Action, Ending, Meaning, Record, RowChange, precedes};

pub struct Follower {
    pub(super) catalogs: Catalogs,
    pub(super) major: u32,
    /// A transaction that deletes and updates fewer rows is not told of, unless it changes a catalog.
    pub min_rows: i64,
    running: HashMap<u32, Work>,
    /// An earlier transaction may have written WAL before the follower began.
    first_whole_xid: Option<u32>,
    /// Where each DROP DATABASE began, by the database's OID.
    drops_begun: HashMap<u32, Lsn>,
}

impl Follower {
    pub fn new(major: u32, min_rows: i64) -> Self {
        Self {
            catalogs: Catalogs::default(),
            major,
            min_rows,
            running: HashMap::new(),
            first_whole_xid: None,
            drops_begun: HashMap::new(),
        }
    }

    /// No transaction from this one on has written WAL that the follower does not get.
    pub(super) fn trust_from(&mut self, xid: u32) {
        if self
            .first_whole_xid
            .is_none_or(|first| precedes(xid, first))
        {
            self.first_whole_xid = Some(xid);
        }
    }

    /// True for a file that is known to be that of a catalog, a TOAST table or a materialized view.
    pub fn is_not_of_a_table(&self, file: RelationFile) -> bool {
        super::transaction::is_not_of_a_table(&self.catalogs, file, self.major)
    }

    /// The OID of the relation that had this file at the last commit.
    pub fn relation_in(&self, file: RelationFile) -> Option<u32> {
        self.catalogs.relation_in(file).map(Row::key)
    }

    pub fn look_at(&mut self, record: &Record) -> Option<Transaction> {
        if record.may_be_about_rows() && self.look_at_pages(record).is_none() && record.xid() != 0 {
            self.running.entry(record.xid()).or_default().has_unknown = true;
        }
        let meaning = record.meaning();
        if let Some(ending) = record.ending(self.major) {
            let work = self.end(&ending);
            return match meaning {
                Some(Meaning::Commit(time)) if ending.is_commit => {
                    self.commit(work, ending.xids[0], record.start, time)
                }
                _ => None,
            };
        }
        match meaning? {
            Meaning::Checkpoint { next_xid } => self.trust_from(next_xid),
            Meaning::OldestRunning(oldest) => {
                self.running.retain(|xid, _| !precedes(*xid, oldest));
                // Ids wrap around, so the limit must not fall far behind.
                let first = self.first_whole_xid.as_mut()?;
                if precedes(*first, oldest) {
                    *first = oldest;
                }
            }
            Meaning::CopyDatabase { from, to } => self.catalogs.copy_database(from, to),
            Meaning::RelationMap { database, content } => {
                self.catalogs.follow_mapped(database, &content)
            }
            _ => {}
        }
        None
    }

    /// `None` if the record cannot be read.
    fn look_at_pages(&mut self, record: &Record) -> Option<()> {
        let parts = record.parts(self.major)?;
        for block in parts.blocks.iter().filter(|block| block.is_in_main_fork) {
            if let Some(image) = &block.image
                && self.catalogs.catalog_in(block.file).is_some()
            {
                self.catalogs
                    .add_page(block.file, block.number, &image.page()?, record.start);
            }
        }
        let has_image = parts
            .blocks
            .first()
            .is_some_and(|block| block.image.is_some());
        for change in record.row_changes(&parts)? {
            match self.catalogs.catalog_in(change.file) {
                Some(catalog) => self.change_catalog(catalog, &change, has_image, record),
                None => self.count(&change, record),
            }
        }
        Some(())
    }

    fn change_catalog(
        &mut self,
        catalog: Catalog,
        change: &RowChange,
        has_image: bool,
        record: &Record,
    ) {
        let versions = self
            .catalogs
            .change(catalog, change, has_image, record.start);
        if change.action != Action::Overwrite {
            self.running
                .entry(record.xid())
                .or_default()
                .catalog_changes
                .push(versions);
        } else if let Some(row) = versions.new
            && catalog == Catalog::Database
            && row.is_half_dropped(self.major)
        {
            self.drops_begun.entry(row.key()).or_insert(record.start);
        }
    }

    fn count(&mut self, change: &RowChange, record: &Record) {
        let is_deleted = match change.action {
            Action::Delete => true,
            Action::Update | Action::UpdateOfKey | Action::MoveOut => false,
            Action::Insert | Action::Withdraw | Action::Overwrite => return,
        };
        let work = self.running.entry(record.xid()).or_default();
        work.add(Counts {
            file: change.file,
            is_deleted,
            first_at: record.start,
            rows: 1,
        });
    }

    fn end(&mut self, ending: &Ending) -> Work {
        let parts = ending
            .xids
            .iter()
            .filter_map(|xid| self.running.remove(xid));
        parts.reduce(Work::join).unwrap_or_default()
    }

    fn commit(
        &mut self,
        mut work: Work,
        xid: u32,
        lsn: Lsn,
        time: DateTime<Utc>,
    ) -> Option<Transaction> {
        let began_unseen = self
            .first_whole_xid
            .is_none_or(|first| precedes(xid, first));
        let is_small = work.rows() < self.min_rows && work.catalog_changes.is_empty();
        if is_small && !began_unseen && !work.has_unknown {
            return None;
        }
        work.sort();
        let mut transaction = Transaction::of(&work, &self.catalogs, self.major, lsn, time);
        transaction.began_unseen = began_unseen;
        if transaction.drops_database {
            transaction.harm_begins = self
                .drops_begun
                .remove(&transaction.database_oid)
                .unwrap_or(lsn);
        }
        for versions in work.catalog_changes {
            self.catalogs.commit(versions, lsn);
        }
        Some(transaction)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn deletion(xid: u32, file: u32) -> Record {
        let mut body = vec![0, 0, 0, 0];
        body.extend([1663, 5, file, 0].map(u32::to_le_bytes).concat());
        body.extend([255, 8, 0, 0, 0, 0, 1, 0, 0, 0]);
        Record::unchecked(10, 0x10, xid, &body)
    }

    fn ending(xid: u32, info: u8, subtransactions: &[u32]) -> Record {
        let mut body = vec![254, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0];
        body.extend((subtransactions.len() as u32).to_le_bytes());
        body.extend(subtransactions.iter().flat_map(|xid| xid.to_le_bytes()));
        Record::unchecked(1, 0x80 | info, xid, &body)
    }

    proptest! {
        #[test]
        fn only_the_rows_of_the_committed_subtransactions_count(
            writers in prop::collection::vec(100..106_u32, 0..300),
        ) {
            let mut follower = Follower::new(18, 0);
            for xid in &writers {
                follower.look_at(&deletion(*xid, 16400));
            }
            prop_assert!(follower.look_at(&ending(102, 0x20, &[103])).is_none());

            let transaction = follower.look_at(&ending(100, 0, &[101, 104])).unwrap();

            let expected = writers.iter().filter(|xid| [100, 101, 104].contains(xid)).count();
            prop_assert_eq!(transaction.changed_rows(), expected as i64);
            prop_assert!(follower.running.keys().all(|xid| *xid == 105));
        }

        #[test]
        fn no_record_makes_it_panic(
            kinds in prop::collection::vec((prop::sample::select(&[0, 1, 7, 9, 10][..]), any::<u8>()), 20),
            lengths in (0..60_u8, 0..60_u8, any::<u8>()),
            rest in prop::collection::vec(prop_oneof![0..30_u8, any::<u8>()], 0..200),
            catalog in prop::sample::select(&Catalog::ALL[..]),
        ) {
            let mut body = vec![0, 0x10, lengths.0, 0, lengths.1, 0, 0, 0, lengths.2 & 0xFE];
            body.extend([1663, 5, catalog as u32, 0].map(u32::to_le_bytes).concat());
            body.extend([255, 0]);
            body.extend(&rest);
            let mut follower = Follower::new(17, 0);
            for (manager, info) in kinds {
                follower.look_at(&Record::unchecked(manager, info, 9, &body));
                follower.look_at(&Record::unchecked(manager, info, 9, &rest));
            }
            prop_assert!(follower.look_at(&ending(9, 0, &[])).is_some());
        }
    }
}
