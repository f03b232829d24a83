//! What clients have been told is committed, and the only ways in which some of it may be lost.

use pg_api::cluster::record::{Record, Request};

#[derive(Default)]
pub struct Ledger {
    /// The WAL up to the last commit that must survive.
    pub acknowledged: Vec<u64>,
    /// The WAL including the commits that did not wait, because of ALTER SYSTEM. They too must
    /// survive, from the moment that their primary has written to the Lease again.
    pub unprotected: Vec<u64>,
    pub newest_primary_term: u64,
    /// An election had no proof: a person forced it, or it promoted a lone replica.
    pub may_lose_commits: bool,
    pub has_been_scaled: bool,
}

impl Ledger {
    pub fn note_write(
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
            let is_unproved = record.quorum.acks == 0 && holder.name != record.last_primary();
            if is_forced || is_unproved {
                self.may_lose_commits = true;
            }
            if holder.name != record.last_primary() {
                self.unprotected.clear();
            }
        }
    }

    /// The last primary has had its chance to say that its quorum has lapsed.
    pub fn protect_all(&mut self) {
        if self.unprotected.len() > self.acknowledged.len() {
            self.acknowledged = self.unprotected.clone();
        }
    }

    pub fn note_new_primary(&mut self, primary: &str, term: u64, wal: &[u64]) {
        if std::mem::take(&mut self.may_lose_commits) {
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
        self.unprotected.clear();
        self.newest_primary_term = self.newest_primary_term.max(term);
    }
}
