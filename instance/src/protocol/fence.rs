//! Fencing by time: until when a primary may serve, and until when a replica must not promote.
//! Times come from this process's monotonic clock, and are never compared with another's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pg_api::cluster::record::Record;

use super::timing::serving_time;

#[derive(Debug, Default)]
pub struct Fence {
    /// The term in which this process became the primary.
    pub primary_term: Option<u64>,
    /// When the last successful renewal was sent.
    renewed_at: Option<Duration>,
    /// The shortest length that the Lease may have, whichever of this primary's writes have arrived.
    /// For a replica, the length that it last saw.
    pub lease: Duration,
    /// Every replica that the Lease may name, whichever of this primary's writes have arrived.
    pub voters: BTreeSet<String>,
    /// For each replica, the last promise that it gave.
    promises: BTreeMap<String, Promise>,

    /// The current term, if another instance is its primary.
    term_of_other_primary: Option<u64>,
    promised_until: Duration,
    /// This replica has tried to declare this version of the Lease expired. The write may still
    /// arrive, so it must promise no more.
    has_declared_expiry: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Promise {
    asked_at: Duration,
    lease: Duration,
}

impl Fence {
    /// Call this for each new version of the Lease that has a record.
    pub fn note_new_version(&mut self, record: &Record, me: &str) {
        self.term_of_other_primary = match record.serving() {
            Some(primary) if primary.name != me => Some(record.term),
            _ => None,
        };
        if self.term_of_other_primary.is_some() {
            self.lease = record.lease();
        }
        self.has_declared_expiry = false;
    }

    /// Call this before each write to the Lease. If it returns false, the write must not be sent.
    #[must_use]
    pub fn allow_write(&mut self, record: &Record, me: &str, now: Duration) -> bool {
        if record.serving().is_some_and(|primary| primary.name == me) {
            if self.primary_term != Some(record.term) {
                self.primary_term = Some(record.term);
                self.renewed_at = None;
                self.promises.clear();
            }
            self.lease = self.lease.min(record.lease());
            self.voters.extend(record.quorum.replicas.clone());
            return true;
        }
        let declares_expiry = record.holder.is_none() && self.term_of_other_primary.is_some();
        if !declares_expiry {
            return true;
        }
        if !self.has_promised(now) {
            self.has_declared_expiry = true;
        }
        self.has_declared_expiry
    }

    /// Call this after each successful write to the Lease.
    pub fn note_write(&mut self, record: &Record, sent_at: Duration) {
        if self.primary_term == Some(record.term) && record.serving().is_some() {
            self.renewed_at = Some(sent_at);
            self.lease = record.lease();
            self.voters = record.quorum.replicas.clone();
        }
    }

    /// `lease` is how long the replica has promised to wait.
    pub fn note_promise(&mut self, replica: &str, term: u64, asked_at: Duration, lease: Duration) {
        if self.primary_term == Some(term) {
            let last = self.promises.entry(replica.into()).or_default();
            *last = Promise { asked_at, lease }.max(*last);
        }
    }

    /// True if the primary has a recent renewal, or a recent promise from every replica.
    pub fn may_serve(&self, now: Duration) -> bool {
        let Some(renewed_at) = &self.renewed_at else {
            return false;
        };
        let is_renewed = now < *renewed_at + serving_time(self.lease);
        // A replica that restarts forgets its promise, and waits only for the Lease's present length.
        let holds = |promise: &Promise| {
            now < promise.asked_at + serving_time(promise.lease.min(self.lease))
        };
        let has_promised = |voter: &String| self.promises.get(voter).is_some_and(holds);
        is_renewed || self.voters.iter().all(has_promised)
    }

    /// Promises the primary of this term not to promote for the time `lease`. Returns false if it cannot.
    pub fn promise(&mut self, term: u64, now: Duration, lease: Duration) -> bool {
        if self.term_of_other_primary != Some(term) || self.has_declared_expiry {
            return false;
        }
        self.promised_until = (now + lease).max(self.promised_until);
        true
    }

    pub fn has_promised(&self, now: Duration) -> bool {
        now < self.promised_until
    }
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::record::{Epoch, Holder, Quorum};

    use super::*;

    #[test]
    fn a_shorter_lease_also_shortens_earlier_renewals_and_promises_as_soon_as_it_is_sent() {
        let second = Duration::from_secs;
        let with_lease = |seconds| Record {
            holder: Some(Holder {
                name: "db-0".into(),
                ..Default::default()
            }),
            epochs: vec![Epoch::default()],
            quorum: Quorum::of(["db-1".to_owned()].into()),
            lease_seconds: Some(seconds),
            ..Default::default()
        };
        let mut fence = Fence::default();
        assert!(fence.allow_write(&with_lease(60), "db-0", second(0)));
        fence.note_write(&with_lease(60), second(0));
        fence.note_promise("db-1", 0, second(0), second(60));
        assert!(fence.may_serve(second(44)));

        assert!(fence.allow_write(&with_lease(4), "db-0", second(1)));
        assert!(fence.may_serve(second(2)));
        assert!(!fence.may_serve(second(3)));
    }
}
