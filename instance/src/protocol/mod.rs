//! The failover protocol, as pure functions of what an instance sees. docs/failover.md gives the argument for it.

mod decide;
mod election;
pub mod fence;
#[cfg(test)]
mod simulation;
pub mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pg_api::cluster::record::{Holder, Position, Quorum, Recollection, Record, Report, Request};
use serde::{Deserialize, Serialize};

pub use self::decide::decide;

/// How long a renewal of the Lease, or a promise, binds the others.
pub const LEASE_DURATION: Duration = Duration::from_secs(8);
/// How long the primary relies on either. The difference is for clocks' rates, and for being killed.
pub const SERVING_TIME: Duration = Duration::from_secs(6);
pub const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// How long a replica, and then the primary, do without each other before they say so.
pub const DISCONNECTED: Duration = Duration::from_secs(4);

/// What an instance keeps on its volume, beside the data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeState {
    #[serde(skip)]
    pub has_data: bool,
    pub system_identifier: String,
    /// The data is a prefix of the history of this term's primary.
    pub term: u64,
    /// A promotion that was begun in a term, from a position. Unless that is on record, the data has left every known history.
    pub promotion: Option<(u64, Position)>,
    /// Cloned or rewound, and not yet opened. It may need WAL from that same primary to say how far it is.
    pub is_unproven: bool,
    /// As the primary, it may have acknowledged commits that its quorum does not have yet.
    pub has_quorum_lapsed: bool,
    pub record: Option<Record>,
}

impl VolumeState {
    /// Notes that the data is a prefix of the primary's.
    pub fn attach(&mut self, record: &Record) {
        self.term = record.term;
        self.has_quorum_lapsed = false;
    }

    /// Takes note of the latest record.
    pub fn learn(&mut self, record: &Record, me: &str) {
        if self.has_data && self.system_identifier != record.system_identifier {
            return;
        }
        if let Some((term, _)) = self.promotion.filter(|&(term, _)| {
            record
                .epochs
                .iter()
                .any(|e| e.term == term && e.primary == me)
        }) {
            (self.term, self.promotion) = (term, None);
        }
        self.record = Some(record.clone());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Down,
    /// initdb, a clone or a rewind, begun in this term.
    PreparingData(u64),
    /// That work has succeeded, and its result is not yet in place.
    DataPrepared(u64),
    Standby,
    /// From the moment that it is told to promote.
    Primary,
    Stopping,
}

/// Why a primary is being stopped in good order.
#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    Restart,
    Switchover(Option<String>),
}

#[derive(Clone, Debug, Default)]
pub struct ServerState {
    pub mode: Mode,
    /// How long it has been without an answer from PostgreSQL.
    pub silent_for: Duration,
    /// It runs with higher limits than it should, which it needed to follow an earlier primary.
    pub needs_restart: bool,
    /// The term whose primary a standby is set to stream from.
    pub following: Option<u64>,
    /// Where a standby's WAL ends, once no more can arrive.
    pub end: Option<u64>,
    /// Where its replay has come to rest. That is short of the end where the last record is incomplete.
    pub rest: Option<u64>,
    pub has_started_up: bool,
    /// This start began with [`Action::Recover`].
    pub is_recovered: bool,
    /// Only a clone can help: the primary no longer has the WAL that it needs, or its data is damaged.
    pub needs_clone: bool,
    pub disconnected_for: Duration,
    /// A primary's timeline and fork, once it is out of recovery and has its slots and passwords.
    pub timeline_start: Option<(u32, u64)>,
    pub accepts_clients: bool,
    /// What a primary's commits should wait for.
    pub quorum: Quorum,
    /// Whether the server itself says that they do.
    pub is_quorum_in_force: bool,
    /// Whether that quorum has every commit from before it applied.
    pub is_quorum_proved: bool,
    pub streaming: BTreeSet<String>,
    /// How long too few replicas have been streaming.
    pub quorum_missing_for: Duration,
    pub stop_reason: Option<StopReason>,
    /// After a clean stop, where its last record begins.
    pub floor: Option<u64>,
}

pub struct View<'a> {
    pub me: &'a Holder,
    /// The UID of the PostgresCluster.
    pub cluster: &'a str,
    pub wanted: &'a [String],
    pub request: Option<&'a Request>,
    /// The pod is being deleted.
    pub is_terminating: bool,
    /// `None` where the Lease is blank.
    pub record: Option<&'a Record>,
    pub reports: &'a BTreeMap<String, Report>,
    /// Since this version of the Lease, and this term, were first seen.
    pub unchanged_for: Duration,
    pub term_for: Duration,
    /// It has promised the primary not to promote.
    pub has_promised: bool,
    /// The term in which this process became the primary.
    pub primary_term: Option<u64>,
    pub may_serve: bool,
    pub disk: &'a VolumeState,
    pub server: &'a ServerState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// With why, where people should know.
    Wait(Option<String>),
    /// By compare-and-swap. Writing the same record renews it.
    Write(Record),
    Initdb,
    Clone,
    Rewind,
    /// Put the result of one of those three in place.
    InstallData(u64),
    StartStandby,
    StartPrimary,
    /// Start over as a standby, after a crash recovery that no client or replica can reach.
    Recover,
    /// Note that the data is a prefix of the primary's, and stream from it.
    StartStreaming,
    StopStreaming,
    /// Note that only a clone can help, so that this is still known once the server has stopped.
    MarkDataUnusable,
    Promote(Position, Quorum),
    /// Let clients in.
    AcceptClients,
    ApplyQuorum(Quorum),
    Stop(Option<StopReason>),
    /// At once, and with all its processes.
    Kill,
}

impl View<'_> {
    fn position(&self) -> Option<Position> {
        let (Self { disk, server, .. }, record) = (self, self.record?);
        let own = disk
            .promotion
            .map(|(_, from)| from)
            .or(server.end.map(|lsn| Position {
                term: disk.term,
                lsn,
            }));
        record.locate(
            own.filter(|_| disk.has_data && disk.system_identifier == record.system_identifier)?,
        )
    }

    /// The part of its report that others' decisions rest on.
    pub fn own_report(&self) -> Report {
        let is_writing = matches!(self.server.mode, Mode::Primary | Mode::Stopping);
        let recollection = Recollection {
            has_data: self.disk.has_data,
            record: self.disk.record.clone(),
        };
        Report {
            term: self.record.map_or(0, |record| record.term),
            position: self
                .position()
                .filter(|_| self.record.is_some_and(|record| record.serving().is_none())),
            recollection: (self.record.is_none() && !is_writing).then_some(recollection),
            is_adrift: self.server.disconnected_for >= DISCONNECTED
                && self.server.following == self.record.map(|record| record.term),
            ..Default::default()
        }
    }
}
