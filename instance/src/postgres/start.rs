//! Starting a program: the server, a script that prepares the data, or a trial of the
//! configuration.

use std::process::Command;
use std::time::Instant;

use pg_api::cluster::record::Record;

use super::program::{Program, Task};
use super::scripts;
use super::state::Postgres;
use crate::control::{self, ControlData};
use crate::error::Result;
use crate::log::log;
use crate::process::Process;
use crate::protocol::{Mode, ServerState};
use crate::requirements::Requirements;
use crate::run_files::{self, SOCKET_LOCK};
use crate::trial;
use crate::volume::{self, DATA};

/// After this many failed starts in a row, a standby finds out whether its data is the cause.
const FAILED_STARTS_BEFORE_A_TRIAL: u32 = 3;

impl Postgres {
    pub(super) fn start_script(&mut self, task: Task, mut script: Command, term: u64) -> Result {
        self.config.write()?;
        self.process = Some(Process::start(&mut script)?);
        self.server.mode = Mode::PreparingData(term);
        self.program = Program::new(task);
        Ok(())
    }

    /// True if the server keeps failing, and neither the image nor a full volume explains that.
    pub(super) fn may_be_damaged(&self) -> bool {
        self.failed_standby_starts >= FAILED_STARTS_BEFORE_A_TRIAL
            && volume::has_room()
            && control::major_mismatch(&volume::path(DATA)).is_none()
    }

    pub(super) fn start_trial(&mut self, term: u64) -> Result {
        log("the server keeps failing: trying its configuration on an empty server");
        self.process = Some(trial::start(&self.config)?);
        self.server.mode = Mode::PreparingData(term);
        self.program = Program::new(Task::Trial);
        Ok(())
    }

    /// At first the server streams from nobody, and lets no client in.
    pub(super) fn start_server(&mut self, mode: Mode, record: &Record) -> Result {
        let is_standby = mode == Mode::Standby;
        self.fit_config_to_data(is_standby)?;
        self.config.upstream = None;
        self.config.quorum = record.quorum.clone();
        self.config.lets_clients_in = false;
        self.config.write()?;
        self.volume.prepare_for_start(is_standby)?;
        std::fs::remove_file(run_files::path(SOCKET_LOCK)).ok();

        let with_recovery = self.is_recovery_pending && is_standby && record.holder.is_none();
        self.is_recovery_pending = false;
        let mut command = if with_recovery {
            scripts::recover()
        } else {
            Command::new("postgres")
        };
        command.arg("-D").arg(volume::path(DATA));
        command.args(self.config.arguments());
        self.process = Some(Process::start(&mut command)?);

        self.server = ServerState {
            mode,
            is_recovered: with_recovery,
            quorum: record.quorum.clone(),
            ..Default::default()
        };
        let now = Instant::now();
        self.program = Program {
            answered_at: Some(now),
            quorum_applied_at: Some(now),
            ..Program::new(Task::Server)
        };
        if mode == Mode::Primary {
            self.has_been_primary = true;
        }
        Ok(())
    }

    /// Raises the settings that are too low for the server to start with this data.
    fn fit_config_to_data(&mut self, is_standby: bool) -> Result {
        let data = volume::path(DATA);
        let raised_limits = if is_standby {
            self.config.limits_to_raise(&ControlData::read(&data)?)
        } else {
            Vec::new()
        };
        if raised_limits != self.config.raised_limits {
            // The last start failed because a limit was too low, and not because of damage.
            self.failed_standby_starts = 0;
        }
        self.config.raised_limits = raised_limits;
        self.config.requirements = Requirements::read(&data);
        for (name, value) in self.config.required_settings() {
            log(&format!(
                "{name} stays {value}, because the server's slots or prepared transactions \
                 need that"
            ));
        }
        Ok(())
    }
}
