//! The part of an instance's report that is for people and for the controller.

use std::time::Instant;

use pg_api::cluster::record::{Fault, Report};

use super::health::MAX_SILENCE;
use super::program::Program;
use super::state::Postgres;
use crate::declared::Applier;
use crate::probe::Status;
use crate::problem::Problem;
use crate::protocol::{Mode, ServerState};

/// Maintenance must fail this many times in a row to be a fault. A busy server can answer slowly.
const MAINTENANCE_FAILURES_FOR_A_FAULT: u32 = 5;

impl Postgres {
    pub fn complete_report(&self, report: Report, problem_of_turn: Option<Problem>) -> Report {
        let failure = self.last_failure.as_ref();
        let problem = failure
            .map(|failure| failure.problem.clone())
            .or(problem_of_turn)
            .or_else(|| self.program.maintenance_problem.clone());
        let facts = Facts {
            server: &self.server,
            program: &self.program,
            status: recent_status(&self.program, Instant::now()),
            has_data: self.volume.state.has_data,
        };
        facts.complete(report, problem)
    }
}

fn recent_status(program: &Program, now: Instant) -> Option<&Status> {
    if let Some(status) = &program.status {
        return Some(status);
    }
    let (status, answered_at) = program.last_status.as_ref()?;
    (now - *answered_at < MAX_SILENCE).then_some(status)
}

struct Facts<'a> {
    server: &'a ServerState,
    program: &'a Program,
    status: Option<&'a Status>,
    has_data: bool,
}

impl Facts<'_> {
    fn complete(&self, mut report: Report, problem: Option<Problem>) -> Report {
        report.is_primary = self.server.accepts_clients && self.server.mode == Mode::Primary;
        report.parameters = self.program.parameters.clone();
        report.declared = self.program.applier.as_ref().and_then(Applier::applied);
        if let Some(status) = self.status {
            if !status.version.is_empty() {
                report.version = Some(status.version.clone());
            }
            report.timeline = status.timeline;
            report.archive_slots = report.is_primary.then(|| status.archive_slots.clone());
            for (name, replica) in &status.replicas {
                if let Some(lag) = self.program.flush_history.lag(replica.replayed) {
                    report.lags.insert(name.clone(), lag);
                }
            }
        }
        match problem {
            Some(problem) => {
                report.fault = problem.fault.filter(|fault| self.is_lasting(*fault));
                report.message = Some(problem.message);
            }
            None => report.message = self.activity(report.is_adrift),
        }
        report
    }

    fn is_lasting(&self, fault: Fault) -> bool {
        fault != Fault::Upkeep
            || self.program.maintenance_failures >= MAINTENANCE_FAILURES_FOR_A_FAULT
    }

    /// What the instance is doing, if it is not simply running.
    fn activity(&self, is_disconnected: bool) -> Option<String> {
        let activity = match self.server.mode {
            Mode::PreparingData(_) | Mode::DataPrepared(_) => {
                return Some(format!(
                    "{} is in progress",
                    self.program.task.description()
                ));
            }
            Mode::Stopping => "its server is stopping",
            _ if !self.has_data => "it has no data yet",
            _ if self.status.is_none() => "its server is starting",
            _ if is_disconnected => "it cannot stream from the primary",
            _ => return None,
        };
        Some(activity.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::program::Task;

    fn report(mode: Mode, program: &Program, problem: Option<Problem>) -> Report {
        let facts = Facts {
            server: &ServerState {
                mode,
                ..Default::default()
            },
            program,
            status: program.status.as_ref(),
            has_data: true,
        };
        facts.complete(Report::default(), problem)
    }

    #[test]
    fn without_a_problem_the_message_says_what_the_instance_is_doing() {
        let cloning = report(Mode::PreparingData(1), &Program::new(Task::Clone), None);
        assert_eq!(
            cloning.message.unwrap(),
            "a clone of the primary is in progress"
        );

        let mut program = Program::new(Task::Server);
        let starting = report(Mode::Standby, &program, None);
        assert_eq!(starting.message.unwrap(), "its server is starting");

        program.status = Some(Status::default());
        assert_eq!(report(Mode::Standby, &program, None).message, None);
    }

    #[test]
    fn failed_maintenance_is_a_fault_only_once_it_lasts() {
        let problem = Problem::of_maintenance(&"no answer".into());
        let mut program = Program {
            maintenance_failures: MAINTENANCE_FAILURES_FOR_A_FAULT - 1,
            ..Default::default()
        };
        let early = report(Mode::Primary, &program, Some(problem.clone()));
        assert_eq!(early.fault, None);
        assert_eq!(early.message.as_ref(), Some(&problem.message));

        program.maintenance_failures += 1;
        let late = report(Mode::Primary, &program, Some(problem));
        assert_eq!(late.fault, Some(Fault::Upkeep));
    }

    #[test]
    fn the_last_status_is_reported_through_a_short_silence() {
        let now = Instant::now();
        let program = Program {
            last_status: Some((Status::default(), now)),
            ..Default::default()
        };
        assert!(recent_status(&program, now + MAX_SILENCE / 2).is_some());
        assert!(recent_status(&program, now + MAX_SILENCE).is_none());
    }
}
