//! Carrying out the protocol's actions. None waits for long: each starts something, and later turns
//! see how it went.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use pg_api::cluster::record::{Position, Quorum, Record};

use super::program::Task;
use super::scripts;
use super::state::Postgres;
use crate::config::Upstream;
use crate::error::Result;
use crate::log::log;
use crate::process;
use crate::protocol::{Action, Mode, Outcome, Promotion, ServerState, StopReason};

const END_CLIENT_SESSIONS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

impl Postgres {
    pub async fn act(&mut self, action: Action, record: &Record) -> Result<Outcome> {
        if starts_a_program(&action) && self.is_waiting_to_retry() {
            return Ok(Outcome::Idle);
        }
        let holder = record.holder.as_ref();
        let primary_address = holder.map_or("", |holder| &holder.address);
        log(&format!("term {}: {action:?}", record.term));
        match action {
            Action::Wait(_) | Action::Write(_) => return Ok(Outcome::Idle),
            Action::Initdb => {
                let script = if self.setup.is_recovered {
                    scripts::adopt(&self.setup.uid)
                } else {
                    scripts::initdb(self.setup.database.as_deref())
                };
                self.start_script(Task::Initdb, script, 0)?;
            }
            Action::Clone => {
                let script =
                    scripts::clone(primary_address, self.volume.state.has_former_data(record));
                self.start_script(Task::Clone, script, record.term)?;
            }
            Action::Rewind => {
                self.start_script(Task::Rewind, scripts::rewind(primary_address), record.term)?;
            }
            Action::InstallData(term) => self.install_data(term, record)?,
            Action::InstallUpgrade => self.volume.install_upgrade(record)?,
            Action::StartStandby if record.serving().is_some() && self.may_be_damaged() => {
                self.start_trial(record.term)?;
            }
            Action::StartStandby => self.start_server(Mode::Standby, record)?,
            Action::StartPrimary => self.start_server(Mode::Primary, record)?,
            Action::StartStreaming => self.start_streaming(primary_address, record)?,
            Action::StopStreaming => self.stop_streaming()?,
            Action::MarkDataUnusable => self.server.needs_clone = true,
            Action::Promote(from, quorum) => self.promote(record.term, from, quorum).await?,
            Action::AcceptClients => self.accept_clients()?,
            Action::ApplyQuorum(quorum) => self.apply_quorum(quorum)?,
            Action::Stop(reason) => self.stop(reason).await,
            Action::Recover => {
                process::kill_all();
                self.server.mode = Mode::Stopping;
                self.is_recovery_pending = true;
            }
            Action::Kill if self.process.is_none() => self.server = ServerState::default(),
            Action::Kill => {
                process::kill_all();
                self.note_stopping(None);
            }
        }
        Ok(Outcome::Acted)
    }

    fn is_waiting_to_retry(&self) -> bool {
        let failure = self.last_failure.as_ref();
        failure.is_some_and(|failure| Instant::now() < failure.retry_at)
    }

    fn install_data(&mut self, term: u64, record: &Record) -> Result {
        // initdb runs before there is a record.
        let is_from_a_primary = record.term > 0;
        self.volume
            .update(|state| state.awaits_first_startup = is_from_a_primary)?;
        self.volume.install_data(term)?;
        self.server = ServerState::default();
        Ok(())
    }

    fn start_streaming(&mut self, address: &str, record: &Record) -> Result {
        self.volume.update(|state| state.follow(record))?;
        self.program.segment_query = None;
        self.program.segment_queried_at = Some(Instant::now());
        self.program.is_replay_awaited = true;
        self.server.following = Some(record.term);
        self.server.wal_end = None;
        self.server.replay_end = None;
        self.config.upstream = Some(Upstream {
            address: address.into(),
            term: record.term,
        });
        self.reload()
    }

    fn stop_streaming(&mut self) -> Result {
        self.config.upstream = None;
        self.reload()?;
        self.server.following = None;
        self.program.is_replay_awaited = true;
        Ok(())
    }

    async fn promote(&mut self, term: u64, from: Position, quorum: Quorum) -> Result {
        self.volume
            .update(|state| state.promotion = Some(Promotion { term, from }))?;
        self.config.lets_clients_in = false;
        self.apply_quorum(quorum)?;
        // A query, or a backup's locks, can delay replay for as long as
        // max_standby_streaming_delay.
        self.probe.execute(END_CLIENT_SESSIONS).await?;
        self.server.mode = Mode::Primary;
        self.server.wal_end = None;
        self.has_been_primary = true;
        let result = self.probe.execute("SELECT pg_promote(false)").await;
        if result.is_err() {
            // It is not known whether the promotion has begun.
            process::kill_all();
        }
        result
    }

    fn accept_clients(&mut self) -> Result {
        // The watchdog must be on before the first client can connect.
        self.shared.may_take_writes.store(true, SeqCst);
        self.config.lets_clients_in = true;
        self.reload()?;
        self.server.accepts_clients = true;
        Ok(())
    }

    async fn stop(&mut self, reason: Option<StopReason>) {
        if reason.is_some() {
            // This shortens the primary's shutdown checkpoint, during which nobody can write.
            self.probe.execute("CHECKPOINT").await.ok();
        }
        if let Some(process) = &self.process {
            process.request_fast_shutdown();
        }
        self.note_stopping(reason);
    }

    fn note_stopping(&mut self, reason: Option<StopReason>) {
        self.server.mode = Mode::Stopping;
        self.server.stop_reason = reason;
        // From here on, `silent_for` measures how long the shutdown takes.
        self.program.answered_at = Some(Instant::now());
    }
}

fn starts_a_program(action: &Action) -> bool {
    matches!(
        action,
        Action::Initdb
            | Action::Clone
            | Action::Rewind
            | Action::StartStandby
            | Action::StartPrimary
    )
}
