//! Which instance may take the Lease when nobody holds it.

use std::collections::BTreeMap;
use std::time::Duration;

use pg_api::cluster::record::{Position, Quorum, QuorumState, Record, Resignation};
use pg_core::text;

use super::action::Action;
use super::view::View;

/// How long an instance that could be promoted waits for a preferred one to take the Lease.
const WAIT_FOR_PREFERRED: Duration = Duration::from_secs(5);
/// How long it waits for the instance that a person asked for. That one was streaming a moment
/// ago, and may only have WAL to replay.
const WAIT_FOR_REQUESTED: Duration = Duration::from_secs(15);
/// How long an instance that may lack commits waits for the last primary to come back.
const WAIT_FOR_LAST_PRIMARY: Duration = Duration::from_secs(30);

/// The record that ends the current term and starts an election: nobody holds the Lease.
pub fn next_term(record: &Record, resignation: Option<Resignation>) -> Record {
    Record {
        revision: record.revision + 1,
        term: record.term + 1,
        holder: None,
        resignation,
        handover: None,
        ..record.clone()
    }
}

/// The last primary takes the place of the promoted instance among the replicas.
pub fn quorum_after_promotion(record: &Record, promoted: &str) -> Quorum {
    Quorum {
        replicas: record
            .members()
            .filter(|name| *name != promoted)
            .map(String::from)
            .collect(),
        acks: record.quorum.acks,
    }
}

/// The next step of an instance whose WAL ends at `position`, and that receives no more.
pub fn take_part(view: &View, record: &Record, position: Position) -> Action {
    let take_the_lease = Action::Write(Record {
        revision: record.revision + 1,
        holder: Some(view.me.clone()),
        ..record.clone()
    });
    let is_forced = view.request.is_some_and(|request| {
        request.is_forced && request.instance == view.me.name && request.term == record.term
    });
    if is_forced {
        return take_the_lease;
    }
    let candidate = Candidate::new(view, record, position);
    if !candidate.is_eligible() {
        return Action::Wait(candidate.reason_to_wait());
    }
    if candidate.is_preferred() || view.term_for >= candidate.time_to_wait_for_others() {
        take_the_lease
    } else {
        Action::IDLE
    }
}

/// This instance, compared with the others that have reported in this term.
struct Candidate<'a> {
    view: &'a View<'a>,
    record: &'a Record,
    position: Position,
    /// Where each instance's WAL ends, including this one's.
    positions: BTreeMap<&'a str, Position>,
    /// Where the last primary's last record begins, if it shut down cleanly.
    shutdown_checkpoint: Option<u64>,
    /// The instance that the last primary chose to take over.
    successor: Option<&'a str>,
}

impl<'a> Candidate<'a> {
    fn new(view: &'a View<'a>, record: &'a Record, position: Position) -> Self {
        let mut positions = BTreeMap::new();
        for (name, report) in view.reports {
            if report.term == record.term
                && let Some(reported) = report.position
            {
                positions.insert(name.as_str(), reported);
            }
        }
        positions.insert(view.me.name.as_str(), position);
        let resignation = record.resignation.as_ref();
        Self {
            view,
            record,
            position,
            positions,
            shutdown_checkpoint: resignation.and_then(|resignation| resignation.floor),
            successor: resignation.and_then(|resignation| resignation.successor.as_deref()),
        }
    }

    fn is_eligible(&self) -> bool {
        let is_member = self.record.members().any(|name| name == self.view.me.name);
        let has_every_commit = self.has_all_wal_of_last_primary()
            || (self.is_as_far_as_enough_replicas() && self.may_trust_the_quorum());
        is_member && (has_every_commit || self.may_promote_without_proof())
    }

    fn has_all_wal_of_last_primary(&self) -> bool {
        let is_past_its_shutdown = self
            .shutdown_checkpoint
            .is_some_and(|checkpoint| self.position.lsn > checkpoint);
        self.is_in_last_epoch()
            && (self.is_as_far_as(self.record.last_primary()) || is_past_its_shutdown)
    }

    /// True if this instance has at least as much WAL as enough replicas. "Enough" means that one of
    /// them is sure to have every acknowledged commit.
    fn is_as_far_as_enough_replicas(&self) -> bool {
        let quorum = &self.record.quorum;
        let not_ahead = quorum
            .replicas
            .iter()
            .filter(|name| self.is_as_far_as(name));
        not_ahead.count() >= quorum.needed()
    }

    fn may_trust_the_quorum(&self) -> bool {
        let is_last_primary_lost =
            !self.has_last_primary_reported() && self.view.term_for >= WAIT_FOR_LAST_PRIMARY;
        match self.record.quorum_state {
            // If enough replicas have not passed the last fork, the last primary has acknowledged
            // nothing. It is waited for anyway, because it would have to be cloned again.
            QuorumState::InForce => {
                self.is_in_last_epoch() || (is_last_primary_lost && !self.is_any_replica_ahead())
            }
            QuorumState::Unchecked => {
                self.is_in_last_epoch() && is_last_primary_lost && !self.must_be_past_the_shutdown()
            }
            QuorumState::Lapsed => false,
        }
    }

    /// If commits wait for no replica, nothing can be proved, and a failover may lose some.
    fn may_promote_without_proof(&self) -> bool {
        let is_best_available = self.record.resignation.is_none()
            && !self.has_last_primary_reported()
            && !self.is_any_replica_ahead();
        let has_waited =
            self.view.term_for >= WAIT_FOR_LAST_PRIMARY && !self.must_be_past_the_shutdown();
        self.record.quorum.acks == 0 && self.is_in_last_epoch() && (is_best_available || has_waited)
    }

    /// True if the quorum is unchecked and the primary shut down cleanly. An instance that is not
    /// past the shutdown checkpoint is then known to lack WAL, so waiting does not make it
    /// eligible.
    fn must_be_past_the_shutdown(&self) -> bool {
        self.record.quorum_state == QuorumState::Unchecked && self.shutdown_checkpoint.is_some()
    }

    /// True if it takes the Lease at once, while other eligible instances wait.
    fn is_preferred(&self) -> bool {
        let me = &self.view.me.name;
        let is_first_choice = match self.successor {
            Some(successor) => successor == me,
            // A primary that has failed may well fail again. It goes first only if it crashed and
            // its commits waited for no replica.
            None if me == self.record.last_primary() => {
                self.record.quorum.acks == 0 && self.shutdown_checkpoint.is_none()
            }
            None => true,
        };
        is_first_choice && !self.is_any_replica_ahead() && self.view.wanted.contains(me)
    }

    fn time_to_wait_for_others(&self) -> Duration {
        match self.view.request {
            Some(request) if self.successor == Some(&request.instance) => WAIT_FOR_REQUESTED,
            _ => WAIT_FOR_PREFERRED,
        }
    }

    /// `None` if all have reported, because another instance can then take the Lease.
    fn reason_to_wait(&self) -> Option<String> {
        let absent: Vec<&str> = self
            .record
            .members()
            .filter(|name| !self.positions.contains_key(name))
            .collect();
        if absent.is_empty() {
            return None;
        }
        let lapse = match self.record.quorum_state {
            QuorumState::Lapsed => "synchronous_standby_names was changed on the last primary, so ",
            QuorumState::InForce | QuorumState::Unchecked => "",
        };
        Some(format!(
            "{lapse}no available instance is sure to have every acknowledged commit; \
             waiting for {}",
            text::some_of(&absent)
        ))
    }

    /// True if it has WAL that the last primary wrote.
    fn is_in_last_epoch(&self) -> bool {
        let last = self.record.epochs.last();
        last.is_some_and(|epoch| epoch.term == self.position.term)
    }

    fn has_last_primary_reported(&self) -> bool {
        self.positions.contains_key(self.record.last_primary())
    }

    /// False if the other instance has not reported.
    fn is_as_far_as(&self, other: &str) -> bool {
        let theirs = self.positions.get(other);
        theirs.is_some_and(|theirs| self.position >= *theirs)
    }

    fn is_any_replica_ahead(&self) -> bool {
        let replicas = self.record.quorum.replicas.iter();
        replicas
            .filter_map(|name| self.positions.get(name.as_str()))
            .any(|theirs| *theirs > self.position)
    }
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::record::{Epoch, Holder, Request};

    use super::*;
    use crate::protocol::server_state::ServerState;
    use crate::protocol::volume_state::VolumeState;

    /// db-0 has chosen db-1 as its successor, and both replicas have all its WAL.
    fn seconds_to_take_over(me: &str, asked_for: Option<&str>) -> Option<u64> {
        let wanted = ["db-0", "db-1", "db-2"].map(String::from);
        let record = Record {
            term: 2,
            epochs: vec![Epoch {
                term: 1,
                primary: "db-0".into(),
                timeline: 1,
                fork: 0,
            }],
            quorum: Quorum::of(wanted[1..].iter().cloned().collect()),
            resignation: Some(Resignation {
                floor: Some(100),
                successor: Some("db-1".into()),
            }),
            ..Default::default()
        };
        let request = asked_for.map(|name| Request {
            instance: name.into(),
            term: 1,
            is_forced: false,
        });
        (0..60).find(|&second| {
            let view = View {
                me: &Holder {
                    name: me.into(),
                    address: String::new(),
                },
                cluster: "uid",
                wanted: &wanted,
                request: request.as_ref(),
                lease_seconds: None,
                is_terminating: false,
                record: Some(&record),
                reports: &BTreeMap::new(),
                unchanged_for: Duration::from_secs(second),
                term_for: Duration::from_secs(second),
                has_promised: false,
                primary_term: None,
                may_serve: false,
                volume: &VolumeState::default(),
                server: &ServerState::default(),
            };
            matches!(
                take_part(&view, &record, Position { term: 1, lsn: 200 }),
                Action::Write(_)
            )
        })
    }

    #[test]
    fn the_successor_takes_the_lease_at_once() {
        assert_eq!(seconds_to_take_over("db-1", None), Some(0));
        assert_eq!(seconds_to_take_over("db-1", Some("db-1")), Some(0));
    }

    #[test]
    fn the_successor_is_waited_for_longer_if_a_person_chose_it() {
        assert_eq!(seconds_to_take_over("db-2", None), Some(5));
        assert_eq!(seconds_to_take_over("db-2", Some("db-2")), Some(5));
        assert_eq!(seconds_to_take_over("db-2", Some("db-1")), Some(15));
    }
}
