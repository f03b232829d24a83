//! One turn of an instance: read the Leases, decide, act, and report. The agent and the simulation both run this.

use std::ops::DerefMut;
use std::time::Duration;

use pg_api::cluster::record::{Board, Fault, Holder, Record, Report, Request};

use super::fence::Fence;
use super::{Action, Mode, RENEW_INTERVAL, ServerState, View, VolumeState, decide};
use crate::Result;
use crate::trouble::Problem;

pub const NORMAL_PAUSE: Duration = Duration::from_millis(330);
/// For news that no decision depends on.
const BETWEEN_REPORTS: Duration = Duration::from_secs(5);

/// What the PostgresCluster asks of the instances.
#[derive(Default)]
pub struct DesiredState {
    pub wanted: Vec<String>,
    pub request: Option<Request>,
}

/// All that a turn needs from outside: the clock, the API server, the volume and PostgreSQL.
pub trait Environment {
    fn now(&self) -> Duration;
    fn fence(&mut self) -> impl DerefMut<Target = Fence>;
    fn disk(&self) -> &VolumeState;
    fn server(&self) -> &ServerState;
    /// True if the server is the primary, or streams from it.
    fn is_steady(&self) -> bool;
    fn say(&mut self, news: &str);
    /// Like `say`, but never the same error twice in a row.
    fn log_error(&mut self, error: &str);
    /// There are no orders if only the Leases can be read.
    async fn read(&mut self) -> Result<(Board, Option<DesiredState>)>;
    /// Keeps a copy of the record on the volume.
    fn remember(&mut self, board: &Board);
    /// Fails unless the Lease is still at `version`. Gives its new one.
    async fn swap(&mut self, version: &str, record: &Record) -> Result<String>;
    async fn publish(&mut self, report: &Report) -> Result;
    /// The upkeep that needs no decision.
    async fn maintain(&mut self, record: Option<&Record>, wanted: &[String]) -> Result;
    /// Says whether it did so.
    async fn act(&mut self, action: Action, record: &Record) -> Result<bool>;
    /// Adds to a report what is for people and for the controller.
    fn describe(&mut self, report: Report, trouble: Option<Problem>) -> Report;
}

/// What an instance remembers from one turn to the next.
#[derive(Default)]
pub struct Instance {
    me: Holder,
    /// The UID of the PostgresCluster.
    cluster: String,
    board: Option<Board>,
    orders: DesiredState,
    read_at: Option<Duration>,
    version_since: Duration,
    pub term_since: Duration,
    /// When the last turn was in which all was as it should be.
    pub calm_at: Duration,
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

    /// Says whether it did anything.
    pub async fn turn(
        &mut self,
        outside: &mut impl Environment,
        is_terminating: bool,
    ) -> Result<bool> {
        let result = self.try_turn(outside, is_terminating).await;
        if let Err(error) = &result {
            outside.log_error(&error.to_string());
            self.read_at = None;
        }
        result
    }

    async fn try_turn(
        &mut self,
        outside: &mut impl Environment,
        is_terminating: bool,
    ) -> Result<bool> {
        let is_served = self
            .board
            .as_ref()
            .and_then(|board| board.record.as_ref()?.serving())
            .is_some();
        let is_steady = is_served && outside.is_steady();
        if is_steady {
            self.calm_at = outside.now();
        }
        if !is_steady
            || self
                .read_at
                .is_none_or(|at| outside.now() - at >= RENEW_INTERVAL - NORMAL_PAUSE)
        {
            match self.read(outside).await {
                // A clone is known to be of the term that it was begun in only if that term has lasted until now.
                Err(error) if matches!(outside.server().mode, Mode::DataPrepared(_)) => {
                    return Err(error);
                }
                Err(error) => outside.log_error(&error.to_string()),
                Ok(()) => {}
            }
        }
        let Some(board) = self
            .board
            .clone()
            .filter(|_| !self.orders.wanted.is_empty())
        else {
            return Ok(false);
        };
        let tended = outside
            .maintain(board.record.as_ref(), &self.orders.wanted)
            .await;
        let neglect = tended
            .err()
            .map(|error| Problem::of_error(&*error, Fault::Upkeep, "its upkeep"));
        if let Some(neglect) = &neglect {
            outside.log_error(&neglect.message);
        }
        let (action, own_report) = self.decide(outside, &board, is_terminating);
        let mut has_acted = false;
        let mut trouble = None;
        match action {
            Action::Wait(why) => {
                trouble = why.map(|message| Problem {
                    fault: None,
                    message,
                })
            }
            Action::Write(record) => has_acted = self.write(outside, &board, record).await?,
            action => match outside
                .act(action, &board.record.clone().unwrap_or_default())
                .await
            {
                // The report is for the next turn, since this makes it out of date.
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => {
                    let failed = Problem::of_error(&*error, Fault::Other, "its next step");
                    outside.log_error(&failed.message);
                    trouble = Some(failed);
                }
            },
        }
        self.report(outside, &board, own_report, trouble.or(neglect))
            .await?;
        Ok(has_acted)
    }

    fn decide(
        &self,
        outside: &mut impl Environment,
        board: &Board,
        is_terminating: bool,
    ) -> (Action, Report) {
        let now = outside.now();
        let fence = outside.fence();
        let has_promised = fence.has_promised(now);
        let primary_term = fence.primary_term;
        let may_serve = fence.may_serve(now);
        drop(fence);
        let view = View {
            me: &self.me,
            cluster: &self.cluster,
            wanted: &self.orders.wanted,
            request: self.orders.request.as_ref(),
            is_terminating,
            record: board.record.as_ref(),
            reports: &board.reports,
            unchanged_for: now - self.version_since,
            term_for: now - self.term_since,
            has_promised,
            primary_term,
            may_serve,
            disk: outside.disk(),
            server: outside.server(),
        };
        (decide(&view), view.own_report())
    }

    async fn read(&mut self, outside: &mut impl Environment) -> Result {
        let read = outside.read().await;
        self.read_at = Some(outside.now());
        let (board, orders) = read?;
        if let Some(orders) = orders {
            self.orders = orders;
        }
        self.take_in(outside, board);
        Ok(())
    }

    fn take_in(&mut self, outside: &mut impl Environment, board: Board) {
        let term = |board: &Board| board.record.as_ref().map(|record| record.term);
        if self
            .board
            .as_ref()
            .is_none_or(|before| term(before) != term(&board))
        {
            self.term_since = outside.now();
        }
        if self
            .board
            .as_ref()
            .is_none_or(|before| before.version != board.version)
        {
            self.version_since = outside.now();
            if let Some(record) = &board.record {
                outside.fence().saw(record, &self.me.name);
            }
        }
        outside.remember(&board);
        self.board = Some(board);
    }

    /// Says whether it was more than a renewal.
    async fn write(
        &mut self,
        outside: &mut impl Environment,
        board: &Board,
        record: Record,
    ) -> Result<bool> {
        let sent_at = outside.now();
        if !outside
            .fence()
            .about_to_write(&record, &self.me.name, sent_at)
        {
            return Ok(false);
        }
        let version = outside.swap(&board.version, &record).await?;
        outside.fence().wrote(&record, sent_at);
        let is_news = board.record.as_ref() != Some(&record);
        if is_news {
            let holder = record
                .holder
                .as_ref()
                .map_or("nobody", |holder| &holder.name);
            outside.say(&format!(
                "term {}: {holder} holds the Lease; commits wait for {} of {:?} ({:?})",
                record.term, record.quorum.acks, record.quorum.replicas, record.quorum_state
            ));
        }
        self.take_in(
            outside,
            Board {
                version,
                record: Some(record),
                ..board.clone()
            },
        );
        Ok(is_news)
    }

    async fn report(
        &mut self,
        outside: &mut impl Environment,
        board: &Board,
        own_report: Report,
        trouble: Option<Problem>,
    ) -> Result {
        let own = Report {
            lease: board.uid.clone(),
            address: self.me.address.clone(),
            ..own_report
        };
        let report = outside.describe(own, trouble);
        let without_figures = |report: &Report| Report {
            lags: report.lags.keys().map(|name| (name.clone(), 0)).collect(),
            ..report.clone()
        };
        let before = board.reports.get(&self.me.name);
        let is_urgent = before.map(without_figures) != Some(without_figures(&report));
        if is_urgent
            || before != Some(&report) && outside.now() - self.reported_at >= BETWEEN_REPORTS
        {
            outside.publish(&report).await?;
            self.reported_at = outside.now();
            if let Some(board) = &mut self.board {
                board.reports.insert(self.me.name.clone(), report);
            }
        }
        Ok(())
    }
}
