//! The two sides of the bargain in time: until when a primary may serve, and until when a replica must not promote.
//! Times are read from one process's monotonic clock, and never compared with another's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pg_api::cluster::record::Record;

use super::{LEASE_DURATION, SERVING_TIME};

#[derive(Debug, Default)]
pub struct Fence {
    pub primary_term: Option<u64>,
    /// When the last renewal that succeeded was sent.
    renewed_at: Option<Duration>,
    /// All that the Lease may name as replicas, whichever of our writes have arrived.
    pub voters: BTreeSet<String>,
    /// When each was asked for the last promise that it gave.
    promises: BTreeMap<String, Duration>,
    /// The term that this replica sees a primary in.
    pledgeable: Option<u64>,
    pledged_until: Duration,
    /// It has tried to declare this version of the Lease expired, and that write may yet arrive.
    has_given_up: bool,
}

impl Fence {
    /// For each new version of the Lease that has a record.
    pub fn saw(&mut self, record: &Record, me: &str) {
        self.pledgeable = record
            .serving()
            .filter(|holder| holder.name != me)
            .map(|_| record.term);
        self.has_given_up = false;
    }

    /// Must come before each write, which may be sent only if this allows it.
    pub fn about_to_write(&mut self, record: &Record, me: &str, now: Duration) -> bool {
        if record.serving().is_some_and(|holder| holder.name == me) {
            if self.primary_term.replace(record.term) != Some(record.term) {
                (self.renewed_at, self.promises) = Default::default();
            }
            self.voters.extend(record.quorum.replicas.clone());
        } else if record.holder.is_none() && self.pledgeable.is_some() {
            self.has_given_up |= !self.has_promised(now);
            return self.has_given_up;
        }
        true
    }

    pub fn wrote(&mut self, record: &Record, sent_at: Duration) {
        if self.primary_term == Some(record.term) && record.serving().is_some() {
            (self.renewed_at, self.voters) = (Some(sent_at), record.quorum.replicas.clone());
        }
    }

    pub fn note_promise(&mut self, by: &str, term: u64, asked_at: Duration) {
        if self.primary_term == Some(term) {
            let last = self.promises.entry(by.into()).or_default();
            *last = asked_at.max(*last);
        }
    }

    pub fn may_serve(&self, now: Duration) -> bool {
        let holds = |since: &Duration| now < *since + SERVING_TIME;
        self.renewed_at.is_some_and(|at| {
            holds(&at)
                || self
                    .voters
                    .iter()
                    .all(|voter| self.promises.get(voter).is_some_and(holds))
        })
    }

    /// Promises the primary of this term not to promote for a while, if it still can.
    pub fn promise(&mut self, term: u64, now: Duration) -> bool {
        let can = self.pledgeable == Some(term) && !self.has_given_up;
        if can {
            self.pledged_until = now + LEASE_DURATION;
        }
        can
    }

    pub fn has_promised(&self, now: Duration) -> bool {
        now < self.pledged_until
    }
}
