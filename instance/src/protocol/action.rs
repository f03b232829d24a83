//! The steps that an instance can take.

use pg_api::cluster::record::{Position, Quorum, Record};

use super::server_state::StopReason;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Do nothing. It has the reason, if people should see one.
    Wait(Option<String>),
    /// Write the record to the Lease, by compare-and-swap. Writing the same record renews the
    /// Lease.
    Write(Record),
    Initdb,
    /// Replace the data with a base backup of the primary.
    Clone,
    /// Run pg_rewind against the primary.
    Rewind,
    /// Make the result of initdb, a clone or a rewind the data directory. It belongs to this term.
    InstallData(u64),
    /// Make the result of a major upgrade the data directory.
    InstallUpgrade,
    StartStandby,
    StartPrimary,
    /// Run a crash recovery that no client or replica can reach, then start again as a standby.
    Recover,
    /// Note on the volume that the WAL is a prefix of the primary's, and stream from the primary.
    StartStreaming,
    StopStreaming,
    /// Note that only a clone can help, so that this is still known after the server has stopped.
    MarkDataUnusable,
    /// Promote the standby, whose WAL ends at this position. Its commits wait for this quorum.
    Promote(Position, Quorum),
    AcceptClients,
    /// Set synchronous_standby_names.
    ApplyQuorum(Quorum),
    /// Ask for a fast shutdown. Only a primary has a reason.
    Stop(Option<StopReason>),
    /// Kill the server and all its processes at once.
    Kill,
}

impl Action {
    /// Do nothing, and report no reason.
    pub const IDLE: Self = Self::Wait(None);

    pub fn wait_because(reason: impl Into<String>) -> Self {
        Self::Wait(Some(reason.into()))
    }
}

/// Whether an action or a turn changed anything. Renewing the Lease does not count as a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Acted,
    Idle,
}
