//! The routine work that needs no decision of the protocol. It keeps slots, passwords, certificates
//! and settings in step with the Secrets and the instances.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use pg_api::cluster::record::Record;

use super::state::Postgres;
use super::{passwords, slots};
use crate::control::ControlData;
use crate::declared::Applier;
use crate::error::Result;
use crate::probe::Status;
use crate::problem::Problem;
use crate::protocol::{Mode, TimelineStart};
use crate::roles::RoleUpdater;
use crate::statistics;
use crate::upgrade::leftovers;
use crate::volume::{self, DATA};

const INTERVAL: Duration = Duration::from_secs(2);
/// A former primary's address stays in the Service NAME-rw for a moment. A client that connected in
/// that moment would stay connected to a replica.
const TIME_FOR_SERVICE_TO_MOVE: Duration = Duration::from_secs(3);

const END_SESSIONS_THAT_BLOCK_REPLAY: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
      AND (xact_start IS NOT NULL OR state = 'disabled')
      AND pg_last_wal_replay_lsn() < pg_last_wal_receive_lsn()";

impl Postgres {
    pub async fn maintain(&mut self, record: Option<&Record>, wanted: &[String]) -> Result {
        // A standby may need WAL from the primary to start up, and so needs the newest password.
        if self.server.following.is_some() && !self.server.has_started_up {
            self.reload()?;
        }
        let Some(record) = record else { return Ok(()) };
        self.check_for_missing_wal(record);
        let Some(status) = self.program.status.clone() else {
            return Ok(());
        };
        self.unblock_replay(&status, record).await;
        if self.server.accepts_clients && self.program.role_updater.is_none() {
            self.program.role_updater = Some(RoleUpdater::start());
            self.program.applier = Some(Applier::start(self.declared.subscribe()));
            self.program.statistics = Some(statistics::start());
        }
        if !self.is_maintenance_due(&status) {
            return Ok(());
        }

        self.program.maintained_at = Some(Instant::now());
        self.last_failure = None;
        self.failure_count = 0;
        let result = self.update_server(&status, record, wanted).await;
        match &result {
            Ok(()) => {
                self.program.maintenance_problem = None;
                self.program.maintenance_failures = 0;
            }
            Err(error) => {
                self.program.maintenance_problem = Some(Problem::of_maintenance(error));
                self.program.maintenance_failures += 1;
            }
        }
        result
    }

    /// Commits wait for this replica to reach the new timeline, so no query may delay its replay.
    async fn unblock_replay(&mut self, status: &Status, record: &Record) {
        let newest_timeline = record.epochs.last().map(|epoch| epoch.timeline);
        let has_caught_up = self.server.following.is_some() && status.timeline == newest_timeline;
        if self.server.mode != Mode::Standby || has_caught_up {
            self.program.is_replay_awaited = false;
        }
        if self.program.is_replay_awaited && !status.is_out_of_wal {
            self.probe
                .execute(END_SESSIONS_THAT_BLOCK_REPLAY)
                .await
                .ok();
        }
    }

    fn is_maintenance_due(&self, status: &Status) -> bool {
        if self.server.mode == Mode::Stopping {
            return false;
        }
        let maintained_at = self.program.maintained_at;
        let has_interval_passed = maintained_at.is_none_or(|at| at.elapsed() >= INTERVAL);
        has_interval_passed || self.is_new_primary(status) || self.should_let_readers_in()
    }

    fn is_new_primary(&self, status: &Status) -> bool {
        status.is_out_of_recovery() && self.server.timeline_start.is_none()
    }

    /// A standby lets clients in once it has streamed.
    fn should_let_readers_in(&self) -> bool {
        let Some(first_streamed_at) = self.program.first_streamed_at else {
            return false;
        };
        let may_be_in_primary_service =
            self.has_been_primary && first_streamed_at.elapsed() < TIME_FOR_SERVICE_TO_MOVE;
        self.server.mode == Mode::Standby
            && !self.config.lets_clients_in
            && !may_be_in_primary_service
    }

    async fn update_server(
        &mut self,
        status: &Status,
        record: &Record,
        wanted: &[String],
    ) -> Result {
        if self.server.mode == Mode::Standby {
            // With this setting in place, commits wait from the first moment of a promotion.
            self.config.quorum = record.quorum.clone();
            if self.should_let_readers_in() {
                self.config.lets_clients_in = true;
            }
            self.volume
                .update(|state| state.awaits_first_startup = false)?;
        }
        self.reload()?;
        self.check_raised_limits(status)?;

        let wanted_slots = if status.is_out_of_recovery() {
            slots::of_primary(&self.config.me, wanted, record)
        } else {
            BTreeSet::new()
        };
        // An error with the slots is returned later, so that it does not hold up a promotion.
        let mut slots_sql = slots::sql_to_keep(wanted_slots);
        if let Some(of_primary) = &self.archive_slots
            && self.server.mode == Mode::Standby
            && !(of_primary.is_empty() && status.archive_slots.is_empty())
        {
            slots_sql = format!("{slots_sql}; {}", slots::sql_to_copy(of_primary));
        }
        let slots_result = self.probe.execute(&slots_sql).await;
        self.update_passwords(status).await?;
        if self.is_new_primary(status) {
            self.server.timeline_start = status.timeline.map(|timeline| TimelineStart {
                timeline,
                lsn: status.replayed,
            });
        }
        slots_result?;

        self.undo_overrides().await?;
        leftovers::remove(record, wanted.len())?;
        let role_updater = self.program.role_updater.as_ref();
        if let Some(error) = role_updater.and_then(RoleUpdater::last_error) {
            return Err(
                format!("cannot update the roles of replicas and restores: {error}").into(),
            );
        }
        Ok(())
    }

    /// A server with raised limits must restart once it no longer needs them.
    fn check_raised_limits(&mut self, status: &Status) -> Result {
        self.server.needs_restart = if self.config.raised_limits.is_empty() {
            false
        } else if status.is_out_of_recovery() {
            true
        } else {
            let control = ControlData::read(&volume::path(DATA))?;
            self.config.limits_to_raise(&control) != self.config.raised_limits
        };
        Ok(())
    }

    /// A standby sets no passwords. It reads them anyway, so that it reports a missing Secret.
    async fn update_passwords(&mut self, status: &Status) -> Result {
        let passwords = passwords::read()?;
        if !status.is_out_of_recovery() || passwords == self.program.passwords {
            return Ok(());
        }
        // After a promotion the roles already have their passwords, so clients need not wait.
        if self.is_new_primary(status) && self.volume.state.promotion.is_some() {
            return Ok(());
        }
        self.probe
            .execute(&passwords::sql_to_set(&passwords))
            .await?;
        self.program.passwords = passwords;
        Ok(())
    }
}
