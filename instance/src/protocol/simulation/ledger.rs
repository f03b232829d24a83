//! What clients have been told is committed, and the only ways in which some of it may be lost.

use pg_api::cluster::record::{Record, Request};

#[derive(Default)]
pub struct Ledger {
    /// The WAL up to the last commit that must survive.
    pub acknowledged: Vec<u64>,
    /// Likewise with the commits that ALTER SYSTEM has let through. They must survive too, from the moment that their
    /// primary has written to the Lease again.
    pub unguarded: Vec<u64>,
    pub newest_primary_term: u64,
    /// An election has promised nothing: a person forced it, or it was of a lone replica.
    pub may_lose: bool,
    pub has_been_scaled: bool,
}

impl Ledger {
    pub fn see_write(
        &mut self,
        before: Option<&Record>,
        record: &Record,
        request: Option<&Request>,
    ) {
        let Some(before) = before else { return };
        let is_weakened = record.quorum.acks < before.quorum.acks;
        assert!(
            !is_weakened || self.has_been_scaled,
            "the quorum has shrunk by itself: {record:?}"
        );
        if let (None, Some(holder)) = (&before.holder, &record.holder) {
            let is_forced =
                request.is_some_and(|request| request.is_forced && request.term == record.term);
            self.may_lose |=
                is_forced || record.quorum.acks == 0 && holder.name != record.last_primary();
            if holder.name != record.last_primary() {
                self.unguarded.clear();
            }
        }
    }

    /// The last primary has had its chance to say that its quorum has lapsed.
    pub fn guard_all(&mut self) {
        if self.unguarded.len() > self.acknowledged.len() {
            self.acknowledged = self.unguarded.clone();
        }
    }

    pub fn see_opening(&mut self, primary: &str, term: u64, wal: &[u64]) {
        if std::mem::take(&mut self.may_lose) {
            let common = self
                .acknowledged
                .iter()
                .zip(wal)
                .take_while(|(a, b)| a == b)
                .count();
            self.acknowledged.truncate(common);
        }
        assert!(
            wal.starts_with(&self.acknowledged),
            "{primary} serves without an acknowledged commit"
        );
        self.unguarded.clear();
        self.newest_primary_term = self.newest_primary_term.max(term);
    }
}
