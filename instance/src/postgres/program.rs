//! What is known of the one program that is running. It is forgotten when the program exits.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use pg_api::cluster::record::Fault;
use tokio_util::task::AbortOnDropHandle;

use super::checkpointer::Checkpointer;
use super::passwords::Password;
use super::segments::Segment;
use crate::declared::Applier;
use crate::lag::FlushHistory;
use crate::probe::Status;
use crate::problem::Problem;
use crate::roles::RoleUpdater;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Task {
    #[default]
    Server,
    Initdb,
    Clone,
    Rewind,
    /// An empty server, with the configuration of one that keeps failing.
    Trial,
}

impl Task {
    /// The controller and the plugin of an earlier release look for the first two in a message.
    pub fn description(self) -> &'static str {
        match self {
            Self::Server | Self::Trial => "starting the server",
            Self::Initdb => "the first setup",
            Self::Clone => "a clone of the primary",
            Self::Rewind => "a rewind to the primary",
        }
    }

    pub fn fault(self) -> Fault {
        match self {
            Self::Server | Self::Trial => Fault::Start,
            Self::Initdb => Fault::Initdb,
            Self::Clone => Fault::Clone,
            Self::Rewind => Fault::Rewind,
        }
    }
}

#[derive(Default)]
pub struct Program {
    pub task: Task,
    /// The server's status in this turn, if it gave one.
    pub status: Option<Status>,
    /// The last status that it gave, and when. Reports use it, so that one slow answer does not
    /// show.
    pub last_status: Option<(Status, Instant)>,
    pub answered_at: Option<Instant>,
    /// When a standby last streamed or began to try, or when a primary last had its quorum.
    pub connected_at: Option<Instant>,
    pub is_reload_pending: bool,

    pub first_streamed_at: Option<Instant>,
    /// When a standby last replayed anything, or could have received more WAL.
    pub replay_moved_at: Option<Instant>,
    /// An election, or a new primary's commits, may be waiting for this standby's replay.
    pub is_replay_awaited: bool,
    /// The thread in which a standby asks for the primary's oldest WAL segment.
    pub segment_query: Option<JoinHandle<Option<Segment>>>,
    pub segment_queried_at: Option<Instant>,

    pub flush_history: FlushHistory,
    pub quorum_applied_at: Option<Instant>,
    /// When the quorum has flushed the WAL up to here, it has all commits from before it applied.
    pub quorum_proof_lsn: Option<u64>,
    pub checkpointer: Checkpointer,
    /// The synchronous_standby_names from before the quorum was last applied.
    pub former_standby_names: Option<String>,

    pub maintained_at: Option<Instant>,
    /// The passwords that were last set on this server.
    pub passwords: Vec<Password>,
    pub role_updater: Option<RoleUpdater>,
    pub applier: Option<Applier>,
    pub statistics: Option<AbortOnDropHandle<()>>,
    /// The digest of the parameters that the server was last told to read.
    pub parameters: Option<String>,
    /// Why the last maintenance failed. It is reported until the next one.
    pub maintenance_problem: Option<Problem>,
    /// How many times in a row maintenance has failed.
    pub maintenance_failures: u32,
}

impl Program {
    pub fn new(task: Task) -> Self {
        Self {
            task,
            ..Default::default()
        }
    }

    /// True if the server said in this turn that it is out of recovery, or that it streams.
    pub fn is_writing_or_streaming(&self) -> bool {
        let status = self.status.as_ref();
        status.is_some_and(|status| status.timeline.is_some())
    }
}

/// The time from `moment` to `now`, or zero if there has been no such moment.
pub fn elapsed(moment: Option<Instant>, now: Instant) -> Duration {
    moment.map_or(Duration::ZERO, |moment| now - moment)
}
