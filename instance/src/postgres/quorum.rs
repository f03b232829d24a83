//! Keeping in force the settings that the protocol depends on, whatever ALTER SYSTEM says.

use std::time::{Duration, Instant};

use pg_api::cluster::record::Quorum;

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{Postgres, since};
use crate::overrides::Overrides;
use crate::protocol::Mode;
use crate::{Result, config, probe, say};

/// By then every backend and WAL sender has read a new quorum.
pub const RELOAD: Duration = Duration::from_secs(2);

/// Commits wait only once the checkpointer has read that synchronous_standby_names is no longer empty, and a busy one
/// reads nothing until its checkpoint ends. It has read it when a checkpoint that was asked for since then has ended.
#[derive(Default)]
pub enum Checkpointer {
    #[default]
    HasRead,
    MayNotHaveRead,
    Asked(oneshot::Receiver<()>),
}

impl Checkpointer {
    /// Call this only after the reload. It never waits: the checkpoint runs beside the turns.
    pub fn has_read_the_quorum(&mut self) -> bool {
        match self {
            Self::HasRead => {}
            Self::MayNotHaveRead => {
                let (done, answer) = oneshot::channel();
                tokio::spawn(async move { checkpoint().await.map(|()| done.send(())) });
                *self = Self::Asked(answer);
            }
            Self::Asked(answer) => match answer.try_recv() {
                Ok(()) => *self = Self::HasRead,
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Closed) => *self = Self::MayNotHaveRead,
            },
        }
        matches!(self, Self::HasRead)
    }
}

async fn checkpoint() -> Result<(), tokio_postgres::Error> {
    probe::connect("postgres")
        .await?
        .batch_execute("CHECKPOINT")
        .await
}

impl Postgres {
    pub(super) fn apply(&mut self, quorum: Quorum) -> Result {
        self.run.former_standby_names = Some(config::standby_names(&self.config.quorum));
        let has_waited =
            self.config.quorum.acks > 0 && matches!(self.run.checkpointer, Checkpointer::HasRead);
        if quorum.acks > 0 && !has_waited {
            self.run.checkpointer = Checkpointer::MayNotHaveRead;
        }
        self.config.quorum = quorum.clone();
        self.reload()?;
        self.server.quorum = quorum;
        self.restart_the_proof();
        Ok(())
    }

    /// It also runs while the server is down, since the file may be the only trace of what was in force before a crash.
    pub(super) fn undo_overrides(&mut self) -> Result {
        if matches!(
            self.server.mode,
            Mode::PreparingData(_) | Mode::DataPrepared(_)
        ) {
            return Ok(());
        }
        let overrides = Overrides::read()?;
        if overrides.refused.is_empty() {
            return Ok(());
        }
        if overrides.touches_the_quorum() && self.server.mode != Mode::Standby {
            self.note_a_lapse();
        }
        overrides.remove_refused()?;
        say(&format!(
            "undid ALTER SYSTEM for {}, which the cluster depends on",
            overrides.refused.join(", ")
        ));
        self.run.owes_a_reload = true;
        Ok(())
    }

    /// Compares what a primary's commits really wait for with what they should.
    pub(super) fn check_the_quorum(&mut self, in_force: &str) {
        self.server.is_quorum_in_force = in_force == config::standby_names(&self.server.quorum);
        let is_being_applied = since(self.run.applied_at) < RELOAD
            && self.run.former_standby_names.as_deref() == Some(in_force);
        if self.server.is_quorum_in_force || is_being_applied {
            return;
        }
        if self.server.accepts_clients {
            self.note_a_lapse();
        }
        self.run.owes_a_reload = true;
    }

    fn note_a_lapse(&mut self) {
        if !self.volume.disk.has_quorum_lapsed {
            say(
                "synchronous_standby_names was changed, so commits may not have waited for the replicas",
            );
        }
        // If the volume is full, the Lease must still hear of it.
        self.volume
            .change(|disk| disk.has_quorum_lapsed = true)
            .ok();
        self.volume.disk.has_quorum_lapsed = true;
        self.run.former_standby_names = None;
        self.run.checkpointer = Checkpointer::MayNotHaveRead;
        self.restart_the_proof();
    }

    fn restart_the_proof(&mut self) {
        self.server.is_quorum_in_force = false;
        self.server.is_quorum_proved = false;
        self.run.applied_at = Some(Instant::now());
        self.run.barrier = None;
    }
}
