//! What follows when the running program exits.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::program::Task;
use super::state::{Postgres, ProgramFailure};
use crate::control::{self, ControlData};
use crate::log::log;
use crate::problem::Problem;
use crate::process::{Exit, Process};
use crate::protocol::{Mode, ServerState};
use crate::volume::{self, DATA};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_DOUBLINGS: u32 = 5;

impl Postgres {
    pub(super) fn handle_exit(&mut self, exit: Exit) {
        self.shared.may_take_writes.store(false, SeqCst);
        self.shared.is_ready.store(false, SeqCst);
        let before = std::mem::take(&mut self.server);
        let program = std::mem::take(&mut self.program);
        let process = self.process.take();

        let has_streamed = program.first_streamed_at.is_some();
        if before.mode == Mode::Standby && exit == Exit::Failure && !has_streamed {
            self.failed_standby_starts += 1;
        } else {
            self.failed_standby_starts = 0;
        }

        self.server = state_after_exit(&before, program.task, exit);
        if self.server.stop_reason.is_some() {
            let control = ControlData::read(&volume::path(DATA)).ok();
            self.server.shutdown_checkpoint =
                control.and_then(|control| control.shutdown_checkpoint());
        }
        if has_trial_passed(&before, program.task, exit) {
            log(
                "an empty server starts with the same configuration, so this one's data is damaged",
            );
            self.last_failure = None;
        }

        // If a server had started up, its exit says nothing about the next start. Also, the first
        // error in its log may be a client's.
        let had_started_up = program.maintained_at.is_some();
        if exit != Exit::Success && before.mode != Mode::Stopping && !had_started_up {
            self.note_failure(program.task, process);
        }
    }

    fn note_failure(&mut self, task: Task, process: Option<Process>) {
        let own_error = process.and_then(|process| process.first_error());
        let own_error = own_error.unwrap_or_else(|| "see its log".into());
        let cause = match control::major_mismatch(&volume::path(DATA)) {
            Some(_) if task == Task::Clone => format!(
                "{own_error}; its volume still has the data from before the upgrade, so keep it until the primary is back"
            ),
            Some(mismatch) => mismatch,
            None => own_error,
        };
        let problem = Problem::failed(task.fault(), task.description(), &cause);
        log(&problem.message);
        self.last_failure = Some(ProgramFailure {
            problem,
            retry_at: Instant::now() + retry_delay(self.failure_count),
        });
        self.failure_count += 1;
    }
}

fn has_trial_passed(before: &ServerState, task: Task, exit: Exit) -> bool {
    matches!(before.mode, Mode::PreparingData(_)) && task == Task::Trial && exit == Exit::Success
}

/// What is still known of the server after the program has exited.
fn state_after_exit(before: &ServerState, task: Task, exit: Exit) -> ServerState {
    if has_trial_passed(before, task, exit) {
        return ServerState {
            needs_clone: true,
            ..Default::default()
        };
    }
    let facts_about_the_data = ServerState {
        wal_end: before.wal_end,
        replay_end: before.replay_end,
        needs_clone: before.needs_clone,
        ..Default::default()
    };
    match before.mode {
        Mode::PreparingData(term) if exit == Exit::Success => ServerState {
            mode: Mode::DataPrepared(term),
            ..Default::default()
        },
        Mode::PreparingData(_) => facts_about_the_data,
        Mode::Stopping => ServerState {
            stop_reason: before.stop_reason.clone(),
            ..facts_about_the_data
        },
        _ => ServerState::default(),
    }
}

/// The agent's turns go on during this delay, so it is a time to compare with, and not a sleep.
fn retry_delay(earlier_failures: u32) -> Duration {
    FIRST_RETRY_DELAY * 2_u32.pow(earlier_failures.min(MAX_DOUBLINGS))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::StopReason;

    fn with_known_wal(mode: Mode) -> ServerState {
        ServerState {
            mode,
            wal_end: Some(100),
            stop_reason: Some(StopReason::Restart),
            ..Default::default()
        }
    }

    #[test]
    fn a_clone_is_ready_to_install_only_if_it_succeeded() {
        let cloning = with_known_wal(Mode::PreparingData(4));
        let succeeded = state_after_exit(&cloning, Task::Clone, Exit::Success);
        assert_eq!(succeeded.mode, Mode::DataPrepared(4));
        assert_eq!(succeeded.wal_end, None);

        let failed = state_after_exit(&cloning, Task::Clone, Exit::Failure);
        assert_eq!(failed.mode, Mode::Down);
        assert_eq!(failed.wal_end, Some(100));
    }

    #[test]
    fn the_data_is_blamed_only_if_an_empty_server_starts() {
        let trying = with_known_wal(Mode::PreparingData(4));
        let passed = state_after_exit(&trying, Task::Trial, Exit::Success);
        assert!(passed.needs_clone);
        assert_eq!(passed.mode, Mode::Down);
        assert!(!state_after_exit(&trying, Task::Trial, Exit::Failure).needs_clone);
    }

    #[test]
    fn a_requested_stop_keeps_what_is_known_and_a_crash_does_not() {
        let stopped =
            state_after_exit(&with_known_wal(Mode::Stopping), Task::Server, Exit::Success);
        assert_eq!(stopped.wal_end, Some(100));
        assert_eq!(stopped.stop_reason, Some(StopReason::Restart));

        let crashed = state_after_exit(&with_known_wal(Mode::Standby), Task::Server, Exit::Killed);
        assert_eq!(crashed.wal_end, None);
        assert_eq!(crashed.stop_reason, None);
    }

    #[test]
    fn the_delay_before_the_next_start_doubles_up_to_a_limit() {
        let delays = [0, 1, 5, 99].map(|failures| retry_delay(failures).as_millis());
        assert_eq!(delays, [200, 400, 6400, 6400]);
    }
}
