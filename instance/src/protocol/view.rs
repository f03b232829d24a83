//! Everything that an instance's decision depends on.

use std::collections::BTreeMap;
use std::time::Duration;

use pg_api::cluster::record::{
    Holder, Position, QuorumState, Recollection, Record, Report, Request,
};

use super::server_state::{Mode, ServerState};
use super::timing::DISCONNECTED;
use super::volume_state::VolumeState;

pub struct View<'a> {
    pub me: &'a Holder,
    /// The UID of the PostgresCluster.
    pub cluster: &'a str,
    /// The instances that the cluster should have.
    pub wanted: &'a [String],
    pub request: Option<&'a Request>,
    /// The length that the Lease should have, if that is not the default.
    pub lease_seconds: Option<i32>,
    /// The pod is being deleted.
    pub is_terminating: bool,
    /// `None` if the Lease has no record.
    pub record: Option<&'a Record>,
    pub reports: &'a BTreeMap<String, Report>,
    /// The time since this version of the Lease was first seen.
    pub unchanged_for: Duration,
    /// The time since this term was first seen.
    pub term_for: Duration,
    /// It has promised the primary not to promote, and the promise has not expired.
    pub has_promised: bool,
    /// The term in which this process became the primary.
    pub primary_term: Option<u64>,
    /// A renewal of the Lease, or the replicas' promises, allow it to serve as the primary.
    pub may_serve: bool,
    pub volume: &'a VolumeState,
    pub server: &'a ServerState,
}

impl View<'_> {
    /// Where this instance's WAL ends, if that is known and is in the record's history.
    pub fn position(&self) -> Option<Position> {
        let record = self.record?;
        let volume = self.volume;
        if !volume.has_data || volume.system_identifier != record.system_identifier {
            return None;
        }
        let position = match volume.promotion {
            Some(promotion) => promotion.from,
            None => Position {
                term: volume.term,
                lsn: self.server.wal_end?,
            },
        };
        record.locate(position)
    }

    /// What is on the volume. It is known only if the Lease has no record and the server cannot
    /// write.
    pub fn volume_contents(&self) -> Option<Recollection> {
        let may_write = matches!(self.server.mode, Mode::Primary | Mode::Stopping);
        if self.record.is_some() || may_write {
            return None;
        }
        Some(Recollection {
            has_data: self.volume.has_data,
            record: self.volume.record.clone(),
        })
    }

    /// The part of this instance's report that the others' decisions depend on.
    pub fn own_report(&self) -> Report {
        let term = self.record.map(|record| record.term);
        let is_election = self.record.is_some_and(|record| record.serving().is_none());
        Report {
            term: term.unwrap_or(0),
            position: if is_election { self.position() } else { None },
            recollection: self.volume_contents(),
            is_adrift: self.server.disconnected_for >= DISCONNECTED
                && self.server.following == term,
            heeds_lease_seconds: true,
            ..Default::default()
        }
    }

    /// True if this instance may have commits that the record's quorum lacks, and the record does
    /// not say so.
    pub fn must_record_lapse(&self, record: &Record) -> bool {
        self.volume.has_quorum_lapsed
            && record.last_primary() == self.me.name
            && record.quorum.acks > 0
            && record.quorum_state != QuorumState::Lapsed
    }
}
