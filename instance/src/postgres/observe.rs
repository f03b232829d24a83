//! Bringing the protocol's picture of the server up to date, before each turn.

use std::time::{Duration, Instant};

use super::program::{Program, elapsed};
use super::state::Postgres;
use crate::error::Result;
use crate::probe::{Answer, Status};
use crate::process::Process;
use crate::protocol::{Mode, ServerState};

/// Replay has stopped if it does not move for this long. In this time the server looks for more
/// WAL several times.
const REPLAY_STOPPED: Duration = Duration::from_secs(1);

impl Postgres {
    pub async fn observe(&mut self) -> Result {
        if let Some(exit) = self.process.as_mut().and_then(Process::poll_exit) {
            self.handle_exit(exit);
        }
        self.volume.check_for_data()?;
        // An error here must not end the agent. Maintenance tries again, and reports it.
        self.undo_overrides().await.ok();
        if matches!(self.server.mode, Mode::Standby | Mode::Primary) {
            self.observe_server().await?;
        }
        self.server.silent_for = elapsed(self.program.answered_at, Instant::now());
        Ok(())
    }

    async fn observe_server(&mut self) -> Result {
        if self.program.is_reload_pending {
            self.reload()?;
        }
        let previous = self.program.status.take();
        match self.probe.status().await {
            Answer::Status(status) => {
                self.program.answered_at = Some(Instant::now());
                self.note_status(status, previous.as_ref());
            }
            Answer::Refused => self.program.answered_at = Some(Instant::now()),
            Answer::Silent => {}
        }
        if self.server.is_quorum_proved {
            // If this fails, the lapse only lasts longer.
            self.volume
                .update(|state| state.has_quorum_lapsed = false)
                .ok();
        }
        Ok(())
    }

    fn note_status(&mut self, status: Status, previous: Option<&Status>) {
        if self.server.mode == Mode::Primary {
            self.check_the_quorum(&status.standby_names);
            if self.confirm_the_quorum_is_read() && self.program.quorum_proof_lsn.is_none() {
                self.program.quorum_proof_lsn = status.flushed;
            }
            update_primary(&mut self.server, &mut self.program, &status, Instant::now());
        } else {
            update_standby(
                &mut self.server,
                &mut self.program,
                &status,
                previous,
                Instant::now(),
            );
        }
        self.program.last_status = Some((status.clone(), Instant::now()));
        self.program.status = Some(status);
    }
}

/// `previous` is the status of the turn before this one.
fn update_standby(
    server: &mut ServerState,
    program: &mut Program,
    status: &Status,
    previous: Option<&Status>,
    now: Instant,
) {
    server.has_started_up = true;

    // The startup process may read new settings a moment after this session does. So the end of
    // the WAL counts only if it is the same in two turns.
    let is_end_unchanged =
        previous.is_some_and(|previous| previous.final_wal_end == status.final_wal_end);
    server.wal_end = if is_end_unchanged && server.following.is_none() {
        status.final_wal_end
    } else {
        None
    };

    let has_replayed_more = previous.is_none_or(|previous| previous.replayed != status.replayed);
    if has_replayed_more || server.wal_end.is_none() {
        program.replay_moved_at = Some(now);
    }
    let has_replay_stopped =
        status.is_out_of_wal && elapsed(program.replay_moved_at, now) >= REPLAY_STOPPED;
    server.replay_end = has_replay_stopped.then_some(status.replayed);

    let is_streaming = status.timeline.is_some();
    if is_streaming && program.first_streamed_at.is_none() {
        program.first_streamed_at = Some(now);
    }
    if is_streaming || server.following.is_none() {
        program.connected_at = Some(now);
    }
    server.disconnected_for = elapsed(program.connected_at, now);
}

fn update_primary(server: &mut ServerState, program: &mut Program, status: &Status, now: Instant) {
    if let Some(flushed) = status.flushed {
        program.flush_history.add(now, flushed);
    }
    server.streaming = status.replicas.keys().cloned().collect();

    let quorum = &server.quorum;
    let has_quorum_flushed = |lsn: u64| {
        let members = quorum
            .replicas
            .iter()
            .filter_map(|name| status.replicas.get(name));
        members.filter(|replica| replica.flushed >= lsn).count() >= quorum.acks
    };
    let is_quorum_streaming = has_quorum_flushed(0);
    if is_quorum_streaming || !server.accepts_clients {
        program.connected_at = Some(now);
    }
    server.is_quorum_proved = program.quorum_proof_lsn.is_some_and(has_quorum_flushed);
    server.quorum_missing_for = elapsed(program.connected_at, now);
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::record::Quorum;

    use super::*;
    use crate::probe::ReplicaProgress;

    const SECOND: Duration = Duration::from_secs(1);

    fn detached_at(lsn: u64) -> Status {
        Status {
            replayed: lsn,
            final_wal_end: Some(lsn),
            is_out_of_wal: true,
            ..Default::default()
        }
    }

    fn primary_with(replicas: &[(&str, u64)]) -> Status {
        let mut status = Status::default();
        for &(name, flushed) in replicas {
            let progress = ReplicaProgress {
                flushed,
                replayed: 0,
            };
            status.replicas.insert(name.into(), progress);
        }
        status
    }

    fn primary_of_three() -> ServerState {
        ServerState {
            quorum: Quorum::of(["db-1".into(), "db-2".into()].into()),
            accepts_clients: true,
            ..Default::default()
        }
    }

    #[test]
    fn the_end_of_the_wal_counts_once_it_is_the_same_in_two_turns() {
        let mut server = ServerState::default();
        let mut program = Program::default();
        let status = detached_at(100);
        let now = Instant::now();

        update_standby(&mut server, &mut program, &status, None, now);
        assert_eq!(server.wal_end, None);
        update_standby(
            &mut server,
            &mut program,
            &status,
            Some(&detached_at(90)),
            now,
        );
        assert_eq!(server.wal_end, None);
        update_standby(&mut server, &mut program, &status, Some(&status), now);
        assert_eq!(server.wal_end, Some(100));
        assert_eq!(server.replay_end, None);
        update_standby(
            &mut server,
            &mut program,
            &status,
            Some(&status),
            now + SECOND,
        );
        assert_eq!(server.replay_end, Some(100));
    }

    #[test]
    fn a_standby_that_should_stream_has_no_wal_end_and_counts_the_time_without_streaming() {
        let mut server = ServerState::default();
        let mut program = Program::default();
        let status = detached_at(100);
        let now = Instant::now();
        update_standby(&mut server, &mut program, &status, None, now);

        server.following = Some(1);
        update_standby(
            &mut server,
            &mut program,
            &status,
            Some(&status),
            now + 5 * SECOND,
        );
        assert_eq!(server.wal_end, None);
        assert_eq!(server.disconnected_for, 5 * SECOND);
    }

    #[test]
    fn only_members_of_the_quorum_can_prove_it() {
        let mut server = primary_of_three();
        let mut program = Program {
            quorum_proof_lsn: Some(100),
            ..Default::default()
        };
        let now = Instant::now();

        let member_is_behind = primary_with(&[("db-1", 99), ("db-3", 200)]);
        update_primary(&mut server, &mut program, &member_is_behind, now);
        assert!(!server.is_quorum_proved);
        update_primary(
            &mut server,
            &mut program,
            &primary_with(&[("db-1", 100)]),
            now,
        );
        assert!(server.is_quorum_proved);
    }

    #[test]
    fn a_primary_counts_the_time_since_enough_replicas_streamed() {
        let mut server = primary_of_three();
        let mut program = Program::default();
        let now = Instant::now();

        update_primary(
            &mut server,
            &mut program,
            &primary_with(&[("db-2", 1)]),
            now,
        );
        update_primary(
            &mut server,
            &mut program,
            &primary_with(&[]),
            now + 3 * SECOND,
        );
        assert_eq!(server.quorum_missing_for, 3 * SECOND);
    }
}
