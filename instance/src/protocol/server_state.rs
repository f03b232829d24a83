//! What the protocol knows of the instance's PostgreSQL. None of it outlasts the container.

use std::collections::BTreeSet;
use std::time::Duration;

use pg_api::cluster::record::Quorum;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Down,
    /// initdb, a clone, a rewind or a trial of the configuration is running. It began in this term.
    PreparingData(u64),
    /// initdb, a clone or a rewind has succeeded, and its result is not yet the data directory.
    DataPrepared(u64),
    Standby,
    /// A standby is in this mode from the moment that it is told to promote.
    Primary,
    Stopping,
}

/// Why a primary is shut down cleanly.
#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    Restart,
    /// It has the name of the successor, if one was chosen.
    Switchover(Option<String>),
}

/// A primary's timeline, and the last position that it replayed before it began to write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimelineStart {
    pub timeline: u32,
    pub lsn: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ServerState {
    pub mode: Mode,
    /// How long PostgreSQL has not answered.
    pub silent_for: Duration,
    /// It runs with higher limits than the parameters ask for, because an earlier primary had them.
    pub needs_restart: bool,

    /// The term whose primary a standby is configured to stream from.
    pub following: Option<u64>,
    /// Where a standby's WAL ends. It is set only when no more WAL can arrive.
    pub wal_end: Option<u64>,
    /// Where a standby's replay has stopped. It is before `wal_end` if the last record is
    /// incomplete.
    pub replay_end: Option<u64>,
    /// The standby has reached a consistent state, and has answered a query.
    pub has_started_up: bool,
    /// This start began with `Action::Recover`.
    pub is_recovered: bool,
    /// The primary no longer has the WAL that this standby needs, or the standby's data is damaged.
    pub needs_clone: bool,
    /// How long a standby has tried to stream without success.
    pub disconnected_for: Duration,

    /// It is set once a primary has left recovery and has its slots and passwords.
    pub timeline_start: Option<TimelineStart>,
    /// The primary lets clients in.
    pub accepts_clients: bool,
    /// What a primary's commits should wait for.
    pub quorum: Quorum,
    /// The server's synchronous_standby_names matches `quorum`.
    pub is_quorum_in_force: bool,
    /// `quorum` also has every commit from before it was applied.
    pub is_quorum_proved: bool,
    /// The replicas that stream from this primary.
    pub streaming: BTreeSet<String>,
    /// How long too few replicas have been streaming for a commit to succeed.
    pub quorum_missing_for: Duration,
    pub stop_reason: Option<StopReason>,
    /// After a primary's clean shutdown, where the last record of its WAL begins.
    pub shutdown_checkpoint: Option<u64>,
}
