//! All that the instance knows of its PostgreSQL, and how the server is given new settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use pg_api::PostgresCluster;
use pg_api::cluster::Setup;
use pg_api::cluster::parameters::{self, reload};
use pg_api::names::spec_digest;
use tokio::sync::watch;

use super::program::Program;
use crate::config::Config;
use crate::declared::Declared;
use crate::error::Result;
use crate::peers::Shared;
use crate::probe::Probe;
use crate::problem::Problem;
use crate::process::Process;
use crate::protocol::ServerState;
use crate::run_files::{self, SOCKET_LOCK, Written};
use crate::volume::{self, Volume};

pub struct Postgres {
    pub server: ServerState,
    pub volume: Volume,
    pub config: Config,
    /// The slots that a standby copies. `None` while the primary has not said which it has.
    pub archive_slots: Option<BTreeMap<String, u64>>,
    pub(super) setup: Setup,
    pub(super) declared: watch::Sender<Option<Declared>>,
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
            declared: watch::Sender::new(None),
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

    /// Takes what needs no restart. The next maintenance applies it.
    pub fn follow_spec(&mut self, cluster: &PostgresCluster) {
        self.config.volume_bytes = volume::size(cluster.spec.storage_bytes());
        if let Some(tried) = cluster
            .status
            .as_ref()
            .and_then(|status| status.parameters.as_ref())
        {
            let reloaded = reload::after_reload(&self.setup.parameters, tried);
            self.config.parameters = parameters::only_safe(&reloaded);
        }
        self.declared.send_replace(Declared::of(cluster));
    }

    /// Writes the configuration files, and tells the server to read them if they have changed.
    pub(super) fn reload(&mut self) -> Result {
        if self.config.write()? == Written::Changed {
            self.program.is_reload_pending = true;
        }
        self.program.parameters = Some(spec_digest(&self.config.parameters));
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
