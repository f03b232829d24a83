//! Keeping in force the settings that the protocol depends on, whatever ALTER SYSTEM says.

use std::time::{Duration, Instant};

use pg_api::cluster::record::Quorum;
use postgres_protocol::escape::escape_identifier;

use super::checkpointer::Checkpointer;
use super::program::elapsed;
use super::state::Postgres;
use crate::error::Result;
use crate::log::log;
use crate::overrides::Overrides;
use crate::protocol::Mode;
use crate::replication::standby_names;

/// After this long, every backend and WAL sender has read a new quorum.
const TIME_TO_RELOAD: Duration = Duration::from_secs(2);

impl Postgres {
    pub(super) fn apply_quorum(&mut self, quorum: Quorum) -> Result {
        self.program.former_standby_names = Some(standby_names(&self.config.quorum));
        let do_commits_wait =
            self.config.quorum.acks > 0 && self.program.checkpointer.has_read_the_quorum();
        if quorum.acks > 0 && !do_commits_wait {
            self.program.checkpointer = Checkpointer::MayNotHaveRead;
        }
        self.config.quorum = quorum.clone();
        self.reload()?;
        self.server.quorum = quorum;
        self.restart_the_proof();
        Ok(())
    }

    /// Removes what ALTER SYSTEM must not set. This also runs while the server is down, because the
    /// file may be the only trace of what was in force before a crash.
    pub(super) async fn undo_overrides(&mut self) -> Result {
        if matches!(
            self.server.mode,
            Mode::PreparingData(_) | Mode::DataPrepared(_)
        ) {
            return Ok(());
        }
        let found = self.read_overrides()?;
        if found.refused.is_empty() {
            return Ok(());
        }
        // Only the server can change the file without losing an ALTER SYSTEM of the same moment.
        if matches!(self.server.mode, Mode::Standby | Mode::Primary) {
            self.reset_in_the_server(&found.refused).await.ok();
        }
        self.program.is_reload_pending = true;
        let left = self.read_overrides()?;
        if left.refused.iter().any(|name| found.refused.contains(name)) {
            left.remove_refused()?;
        }
        log(&format!(
            "undid ALTER SYSTEM for {}, which the cluster depends on",
            found.refused.join(", ")
        ));
        Ok(())
    }

    fn read_overrides(&mut self) -> Result<Overrides> {
        let overrides = Overrides::read()?;
        if overrides.touches_the_quorum() && self.server.mode != Mode::Standby {
            self.note_a_lapse();
        }
        Ok(overrides)
    }

    async fn reset_in_the_server(&mut self, names: &[String]) -> Result {
        let reset = |name: &String| format!("ALTER SYSTEM RESET {}", escape_identifier(name));
        let statements = Vec::from_iter(names.iter().map(reset));
        self.probe.execute_each(&statements).await
    }

    /// Compares a primary's real synchronous_standby_names with what it should be.
    pub(super) fn check_the_quorum(&mut self, in_force: &str) {
        self.server.is_quorum_in_force = in_force == standby_names(&self.server.quorum);
        let is_former_value = self.program.former_standby_names.as_deref() == Some(in_force);
        let is_being_applied = is_former_value && !self.has_had_time_to_reload();
        if self.server.is_quorum_in_force || is_being_applied {
            return;
        }
        if self.server.accepts_clients {
            self.note_a_lapse();
        }
        self.program.is_reload_pending = true;
    }

    /// Returns true once every process of the primary has read the quorum. It may request a
    /// checkpoint to find that out.
    pub(super) fn confirm_the_quorum_is_read(&mut self) -> bool {
        if !self.server.is_quorum_in_force || !self.has_had_time_to_reload() {
            return false;
        }
        self.program.checkpointer.poll();
        self.program.checkpointer.has_read_the_quorum()
    }

    fn has_had_time_to_reload(&self) -> bool {
        elapsed(self.program.quorum_applied_at, Instant::now()) >= TIME_TO_RELOAD
    }

    /// Notes that commits may not have waited for the quorum.
    fn note_a_lapse(&mut self) {
        if !self.volume.state.has_quorum_lapsed {
            log(
                "synchronous_standby_names was changed, so commits may not have waited for the \
                 replicas",
            );
        }
        self.volume
            .update(|state| state.has_quorum_lapsed = true)
            .ok();
        // Even if the volume is full, the lapse must reach the Lease.
        self.volume.state.has_quorum_lapsed = true;
        self.program.former_standby_names = None;
        self.program.checkpointer = Checkpointer::MayNotHaveRead;
        self.restart_the_proof();
    }

    fn restart_the_proof(&mut self) {
        self.server.is_quorum_in_force = false;
        self.server.is_quorum_proved = false;
        self.program.quorum_applied_at = Some(Instant::now());
        self.program.quorum_proof_lsn = None;
    }
}
