//! All that the instance knows of its PostgreSQL, and how the server is given new settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use pg_api::cluster::Setup;

use super::program::Program;
use crate::config::Config;
use crate::error::Result;
use crate::peers::Shared;
use crate::probe::Probe;
use crate::problem::Problem;
use crate::process::Process;
use crate::protocol::ServerState;
use crate::run_files::{self, SOCKET_LOCK, Written};
use crate::volume::Volume;

pub struct Postgres {
    pub server: ServerState,
    pub volume: Volume,
    pub config: Config,
    /// The slots that a standby copies. `None` while the primary has not said which it has.
    pub archive_slots: Option<BTreeMap<String, u64>>,
    pub(super) setup: Setup,
    pub(super) shared: Arc<Shared>,
    pub(super) probe: Probe,
    pub(super) process: Option<Process>,
    pub(super) program: Program,
    /// A server in this container has been the primary.
    pub(super) has_been_primary: bool,
    /// The next start of a standby begins with a crash recovery.
    pub(super) is_recovery_pending: bool,
    /// How many times in a row a standby has exited with an error before it streamed.
    pub(super) failed_standby_starts: u32,
    pub(super) last_failure: Option<ProgramFailure>,
    /// How many programs have failed since a server last started up.
    pub(super) failure_count: u32,
}

pub struct ProgramFailure {
    pub problem: Problem,
    /// No program is started before this time.
    pub retry_at: Instant,
}

impl Postgres {
    pub fn new(me: &str, setup: &Setup, shared: Arc<Shared>) -> Result<Self> {
        Ok(Self {
            server: ServerState::default(),
            volume: Volume::open()?,
            config: Config::new(me, &setup.parameters),
            archive_slots: None,
            setup: setup.clone(),
            shared,
            probe: Probe::default(),
            process: None,
            program: Program::default(),
            has_been_primary: false,
            is_recovery_pending: false,
            failed_standby_starts: 0,
            last_failure: None,
            failure_count: 0,
        })
    }

    /// Writes the configuration files, and tells the server to read them if they have changed.
    pub(super) fn reload(&mut self) -> Result {
        if self.config.write()? == Written::Changed {
            self.program.is_reload_pending = true;
        }
        // The signal would end a server that has not made its socket yet.
        if self.program.is_reload_pending && run_files::path(SOCKET_LOCK).exists() {
            self.program.is_reload_pending = false;
            if let Some(process) = &self.process {
                process.request_reload();
            }
        }
        Ok(())
    }
}
