//! One turn of an instance's loop: read the Leases, decide, act, and report. The agent and the
//! simulation both run this.

use std::collections::BTreeMap;
use std::ops::DerefMut;
use std::time::Duration;

use pg_api::cluster::record::{Board, Fault, Holder, Record, Report, Request};

use super::action::{Action, Outcome};
use super::decide::decide;
use super::fence::Fence;
use super::server_state::{Mode, ServerState};
use super::timing::RENEW_INTERVAL;
use super::view::View;
use super::volume_state::VolumeState;
use crate::error::Result;
use crate::problem::Problem;

/// The time between two turns while nothing is changing.
pub const NORMAL_PAUSE: Duration = Duration::from_millis(330);
/// A report in which only lags and positions have changed is published at most this often.
const LAG_REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// What the PostgresCluster asks of the instances.
#[derive(Default)]
pub struct DesiredState {
    /// The instances that the cluster should have.
    pub wanted: Vec<String>,
    pub request: Option<Request>,
    pub lease_seconds: Option<i32>,
}

/// All that a turn needs from outside: the clock, the API server, the volume and PostgreSQL.
pub trait Environment {
    fn now(&self) -> Duration;
    fn fence(&mut self) -> impl DerefMut<Target = Fence>;
    fn volume(&self) -> &VolumeState;
    fn server(&self) -> &ServerState;
    /// True if the server is the primary, or streams from it.
    fn is_steady(&self) -> bool;
    fn log(&mut self, message: &str);
    /// Like `log`, but it never logs the same error twice in a row.
    fn log_error(&mut self, error: &str);
    /// The desired state is `None` if the Leases can be read but the PostgresCluster cannot.
    async fn read(&mut self) -> Result<(Board, Option<DesiredState>)>;
    /// Keeps a copy of the record on the volume, and the other instances' addresses.
    fn remember(&mut self, board: &Board);
    /// Fails unless the Lease is still at `version`. Returns its new version.
    async fn compare_and_swap(&mut self, version: &str, record: &Record) -> Result<String>;
    async fn publish(&mut self, report: &Report) -> Result;
    /// Does the routine work that needs no decision, such as updating slots and passwords.
    async fn maintain(&mut self, record: Option<&Record>, wanted: &[String]) -> Result;
    async fn act(&mut self, action: Action, record: &Record) -> Result<Outcome>;
    /// Adds the fields that are for people and for the controller.
    fn complete_report(&mut self, report: Report, problem: Option<Problem>) -> Report;
}

/// What an instance remembers from one turn to the next.
#[derive(Default)]
pub struct Instance {
    me: Holder,
    /// The UID of the PostgresCluster.
    cluster: String,
    board: Option<Board>,
    desired: DesiredState,
    read_at: Option<Duration>,
    /// When the current version of the Lease was first seen.
    version_since: Duration,
    /// When the current term was first seen.
    pub term_since: Duration,
    /// The time of the last turn in which there was a primary and this server was steady.
    pub steady_at: Duration,
    reported_at: Duration,
}

impl Instance {
    pub fn new(me: Holder, cluster: String) -> Self {
        Self {
            me,
            cluster,
            ..Default::default()
        }
    }

    pub async fn turn(
        &mut self,
        environment: &mut impl Environment,
        is_terminating: bool,
    ) -> Result<Outcome> {
        let result = self.try_turn(environment, is_terminating).await;
        if let Err(error) = &result {
            environment.log_error(&error.to_string());
            self.read_at = None;
        }
        result
    }

    async fn try_turn(
        &mut self,
        environment: &mut impl Environment,
        is_terminating: bool,
    ) -> Result<Outcome> {
        self.read_if_due(environment).await?;
        let Some(board) = self.board.clone() else {
            return Ok(Outcome::Idle);
        };
        if self.desired.wanted.is_empty() {
            return Ok(Outcome::Idle);
        }
        let mut problem = self.maintain(environment, &board).await;

        let view = self.view(environment, &board, is_terminating);
        let action = decide(&view);
        let report = view.own_report();

        let mut outcome = Outcome::Idle;
        match action {
            Action::Wait(None) => {}
            Action::Wait(Some(reason)) => problem = Some(Problem::waiting(reason)),
            Action::Write(record) => outcome = self.write(environment, &board, record).await?,
            action => {
                let record = board.record.clone().unwrap_or_default();
                match environment.act(action, &record).await {
                    // The action has made the report out of date, so the next turn reports.
                    Ok(Outcome::Acted) => return Ok(Outcome::Acted),
                    Ok(Outcome::Idle) => {}
                    Err(error) => {
                        let failure = Problem::of_error(&error, Fault::Other, "its next step");
                        environment.log_error(&failure.message);
                        problem = Some(failure);
                    }
                }
            }
        }
        self.report(environment, &board, report, problem).await?;
        Ok(outcome)
    }

    /// A healthy instance reads the Leases about once in each renewal interval. Otherwise it reads
    /// them in every turn.
    async fn read_if_due(&mut self, environment: &mut impl Environment) -> Result {
        let record = self.board.as_ref().and_then(|board| board.record.as_ref());
        let has_primary = record.is_some_and(|record| record.serving().is_some());
        if has_primary && environment.is_steady() {
            self.steady_at = environment.now();
            let is_fresh = self
                .read_at
                .is_some_and(|at| environment.now() - at < RENEW_INTERVAL - NORMAL_PAUSE);
            if is_fresh {
                return Ok(());
            }
        }
        if let Err(error) = self.read(environment).await {
            // A clone belongs to the term in which it began only if that term has lasted until now.
            // An old copy of the record cannot show that.
            if matches!(environment.server().mode, Mode::DataPrepared(_)) {
                return Err(error);
            }
            environment.log_error(&error.to_string());
        }
        Ok(())
    }

    async fn read(&mut self, environment: &mut impl Environment) -> Result {
        let result = environment.read().await;
        self.read_at = Some(environment.now());
        let (board, desired) = result?;
        if let Some(desired) = desired {
            self.desired = desired;
        }
        self.update_board(environment, board);
        Ok(())
    }

    fn update_board(&mut self, environment: &mut impl Environment, board: Board) {
        let term = |board: &Board| board.record.as_ref().map(|record| record.term);
        let before = self.board.as_ref();
        if before.is_none_or(|before| term(before) != term(&board)) {
            self.term_since = environment.now();
        }
        if before.is_none_or(|before| before.version != board.version) {
            self.version_since = environment.now();
            if let Some(record) = &board.record {
                environment.fence().note_new_version(record, &self.me.name);
            }
        }
        environment.remember(&board);
        self.board = Some(board);
    }

    /// A failure is returned as a problem to report, because the turn must go on.
    async fn maintain(&self, environment: &mut impl Environment, board: &Board) -> Option<Problem> {
        let record = board.record.as_ref();
        let error = environment
            .maintain(record, &self.desired.wanted)
            .await
            .err()?;
        let problem = Problem::of_maintenance(&error);
        environment.log_error(&problem.message);
        Some(problem)
    }

    fn view<'a>(
        &'a self,
        environment: &'a mut impl Environment,
        board: &'a Board,
        is_terminating: bool,
    ) -> View<'a> {
        let now = environment.now();
        let fence = environment.fence();
        let has_promised = fence.has_promised(now);
        let primary_term = fence.primary_term;
        let may_serve = fence.may_serve(now);
        drop(fence);
        View {
            me: &self.me,
            cluster: &self.cluster,
            wanted: &self.desired.wanted,
            request: self.desired.request.as_ref(),
            lease_seconds: self.desired.lease_seconds,
            is_terminating,
            record: board.record.as_ref(),
            reports: &board.reports,
            unchanged_for: now - self.version_since,
            term_for: now - self.term_since,
            has_promised,
            primary_term,
            may_serve,
            volume: environment.volume(),
            server: environment.server(),
        }
    }

    async fn write(
        &mut self,
        environment: &mut impl Environment,
        board: &Board,
        record: Record,
    ) -> Result<Outcome> {
        let sent_at = environment.now();
        let is_allowed = environment
            .fence()
            .allow_write(&record, &self.me.name, sent_at);
        if !is_allowed {
            return Ok(Outcome::Idle);
        }
        let version = environment
            .compare_and_swap(&board.version, &record)
            .await?;
        environment.fence().note_write(&record, sent_at);

        let is_renewal = board.record.as_ref() == Some(&record);
        if !is_renewal {
            environment.log(&describe(&record));
        }
        let written = Board {
            version,
            record: Some(record),
            ..board.clone()
        };
        self.update_board(environment, written);
        Ok(if is_renewal {
            Outcome::Idle
        } else {
            Outcome::Acted
        })
    }

    async fn report(
        &mut self,
        environment: &mut impl Environment,
        board: &Board,
        mut report: Report,
        problem: Option<Problem>,
    ) -> Result {
        report.lease = board.uid.clone();
        report.address = self.me.address.clone();
        let report = environment.complete_report(report, problem);
        let published = board.reports.get(&self.me.name);
        if should_publish(&report, published, environment.now() - self.reported_at) {
            environment.publish(&report).await?;
            self.reported_at = environment.now();
            if let Some(board) = &mut self.board {
                board.reports.insert(self.me.name.clone(), report);
            }
        }
        Ok(())
    }
}

fn describe(record: &Record) -> String {
    let holder = record
        .holder
        .as_ref()
        .map_or("nobody", |holder| &holder.name);
    format!(
        "term {}: {holder} holds the Lease; commits wait for {} of {:?} ({:?})",
        record.term, record.quorum.acks, record.quorum.replicas, record.quorum_state
    )
}

/// `age` is the time since this instance last published a report.
fn should_publish(report: &Report, published: Option<&Report>, age: Duration) -> bool {
    let Some(published) = published else {
        return true;
    };
    let with_zeros =
        |numbers: &BTreeMap<String, u64>| numbers.keys().map(|name| (name.clone(), 0)).collect();
    let without_positions = |report: &Report| Report {
        lags: with_zeros(&report.lags),
        archive_slots: report.archive_slots.as_ref().map(with_zeros),
        ..report.clone()
    };
    if without_positions(report) != without_positions(published) {
        return true;
    }
    report != published && age >= LAG_REPORT_INTERVAL
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_lag(replica: &str, bytes: u64) -> Report {
        Report {
            lags: [(replica.into(), bytes)].into(),
            ..Default::default()
        }
    }

    #[test]
    fn a_change_of_lag_alone_is_published_only_every_few_seconds() {
        let published = with_lag("db-1", 1);
        let later = with_lag("db-1", 2);
        assert!(!should_publish(&later, Some(&published), Duration::ZERO));
        assert!(should_publish(
            &later,
            Some(&published),
            LAG_REPORT_INTERVAL
        ));
        assert!(!should_publish(
            &published,
            Some(&published),
            LAG_REPORT_INTERVAL
        ));
    }

    #[test]
    fn any_other_change_is_published_at_once() {
        let report = with_lag("db-1", 1);
        assert!(should_publish(&report, None, Duration::ZERO));
        assert!(should_publish(
            &report,
            Some(&with_lag("db-2", 1)),
            Duration::ZERO
        ));
    }
}
