//! The instance's loop: look at the server and at the Leases, decide, act, and report.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use pg_api::cluster::Setup;
use pg_api::cluster::names::{ANNOTATION_PROMOTE, SETUP_VARIABLE};
use pg_api::cluster::record::{Board, Holder, Report, Request};
use tokio::signal::unix::{SignalKind, signal};

use crate::leases::Leases;
use crate::peers::Shared;
use crate::postgres::Postgres;
use crate::protocol::{self, Action, LEASE, Mode, RENEWAL, View};
use crate::{Result, lock, say, volume};

const QUICK_TURN: Duration = Duration::from_millis(100);
const CALM_TURN: Duration = Duration::from_millis(330);
/// For news that no decision rests on.
const BETWEEN_REPORTS: Duration = Duration::from_secs(5);

pub struct Agent {
    me: Holder,
    pod: String,
    setup: Setup,
    leases: Leases,
    shared: Arc<Shared>,
    postgres: Postgres,
    board: Option<Board>,
    wanted: Vec<String>,
    request: Option<Request>,
    read_at: Option<Instant>,
    version_since: Instant,
    term_since: Instant,
    /// When the last turn was in which all was as it should be.
    calm_at: Instant,
    reported_at: Instant,
    last_error: String,
}

impl Agent {
    pub async fn new() -> Result<Self> {
        let variable = |name| std::env::var(name).map_err(|_| format!("{name} is not set"));
        let (me, setup): (_, Setup) = (
            Holder { name: variable("POD_NAME")?, address: variable("POD_IP")? },
            serde_json::from_str(&variable(SETUP_VARIABLE)?)?,
        );
        let (shared, now) = (Shared::start(&me).await?, Instant::now());
        Ok(Self {
            pod: variable("POD_UID")?,
            leases: Leases::new(&setup.cluster)?,
            postgres: Postgres::new(&me.name, &setup, shared.clone())?,
            me,
            setup,
            shared,
            board: None,
            wanted: Vec::new(),
            request: None,
            read_at: None,
            version_since: now,
            term_since: now,
            calm_at: now,
            reported_at: now,
            last_error: String::new(),
        })
    }

    pub async fn run(mut self) -> Result {
        // The stock image's stop signal is SIGINT.
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (mut is_ending, mut last_tries) = (false, 3);
        loop {
            *lock(&self.shared.last_turn) = self.shared.now();
            self.postgres.observe().await?;
            let was_down = self.postgres.server.mode == Mode::Down;
            let result = self.turn(is_ending).await;
            last_tries -= i32::from(is_ending && was_down);
            if is_ending && was_down && (matches!(result, Ok(false)) || last_tries == 0) {
                return Ok(());
            }
            // Quick turns while something is under way, but not for as long as it stays wrong.
            let is_hurried = self.calm_at.elapsed() > CALM_TURN + QUICK_TURN || !self.postgres.is_calm();
            let pause = match result {
                Ok(true) => Duration::from_millis(10),
                Ok(false) if is_hurried && self.calm_at.elapsed().min(self.term_since.elapsed()) < 3 * LEASE => {
                    QUICK_TURN
                }
                Ok(false) => CALM_TURN,
                Err(error) => {
                    self.complain(&error.to_string());
                    self.read_at = None;
                    CALM_TURN
                }
            };
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                _ = terminate.recv() => is_ending = true,
                _ = interrupt.recv() => is_ending = true,
            }
        }
    }

    fn complain(&mut self, error: &str) {
        if self.last_error != error {
            say(error);
            self.last_error = error.into();
        }
    }

    /// Says whether it did anything.
    async fn turn(&mut self, is_ending: bool) -> Result<bool> {
        let is_served = self.board.as_ref().and_then(|board| board.record.as_ref()?.serving()).is_some();
        let is_calm = is_served && self.postgres.is_calm();
        if is_calm {
            self.calm_at = Instant::now();
        }
        if !is_calm || self.read_at.is_none_or(|at| at.elapsed() >= RENEWAL - CALM_TURN) {
            match self.read().await {
                // A clone is known to be of the term that it was begun in only if that term has lasted until now.
                Err(error) if matches!(self.postgres.server.mode, Mode::Worked(_)) => return Err(error),
                Err(error) => self.complain(&error.to_string()),
                Ok(()) => {}
            }
        }
        let Some(board) = self.board.clone().filter(|_| !self.wanted.is_empty()) else { return Ok(false) };
        let neglect =
            self.postgres.tend(board.record.as_ref(), &self.wanted).await.err().map(|error| error.to_string());
        neglect.iter().for_each(|error| self.complain(error));
        let (action, testimony) = {
            let (fence, now) = (lock(&self.shared.fence), self.shared.now());
            let view = View {
                me: &self.me,
                cluster: &self.setup.uid,
                wanted: &self.wanted,
                request: self.request.as_ref(),
                is_ending,
                record: board.record.as_ref(),
                reports: &board.reports,
                unchanged_for: self.version_since.elapsed(),
                term_for: self.term_since.elapsed(),
                is_pledged: fence.is_pledged(now),
                reign: fence.reign,
                may_serve: fence.may_serve(now),
                disk: &self.postgres.volume.disk,
                server: &self.postgres.server,
            };
            (protocol::decide(&view), view.testimony())
        };
        let (has_acted, why) = match action {
            Action::Wait(why) => (false, why),
            Action::Write(record) => (self.write(&board, record).await?, None),
            // The report is for the next turn, since this makes it out of date.
            action => match self.postgres.act(action, &board.record.clone().unwrap_or_default()).await {
                Ok(true) => return Ok(true),
                Ok(false) => (false, None),
                Err(error) => {
                    self.complain(&error.to_string());
                    (false, Some(format!("its next step failed: {error}")))
                }
            },
        };
        self.report(&board, testimony, why.or(neglect)).await.map(|()| has_acted)
    }

    async fn read(&mut self) -> Result {
        let (board, cluster) = tokio::join!(self.leases.board(), self.leases.cluster());
        self.read_at = Some(Instant::now());
        let board = board?;
        if let Ok(cluster) =
            cluster.inspect_err(|error| self.complain(&format!("cannot read the PostgresCluster: {error}")))
        {
            self.request = cluster.annotations().get(ANNOTATION_PROMOTE).and_then(|text| Request::parse(text));
            (self.wanted, self.postgres.config.volume_bytes) =
                (cluster.wanted(), volume::bytes(cluster.spec.storage_bytes()));
            // Before there is a record, every volume must be heard from, and the controller lists a member for each.
            if board.record.is_none() {
                self.wanted =
                    cluster.status.into_iter().flat_map(|status| status.members).map(|member| member.name).collect();
            }
        }
        self.take_in(board);
        Ok(())
    }

    fn take_in(&mut self, board: Board) {
        let term = |board: &Board| board.record.as_ref().map(|record| record.term);
        if self.board.as_ref().is_none_or(|before| term(before) != term(&board)) {
            self.term_since = Instant::now();
        }
        if self.board.as_ref().is_none_or(|before| before.version != board.version) {
            self.version_since = Instant::now();
            board.record.iter().for_each(|record| lock(&self.shared.fence).saw(record, &self.me.name));
        }
        lock(&self.shared.addresses)
            .extend(board.reports.iter().map(|(name, report)| (name.clone(), report.address.clone())));
        // A volume that is full or failing must not keep an instance from giving up its place.
        if let Some(Err(error)) =
            board.record.as_ref().map(|record| self.postgres.volume.change(|disk| disk.learn(record, &self.me.name)))
        {
            self.complain(&format!("cannot write to the volume: {error}"));
        }
        self.board = Some(board);
    }

    /// Says whether it was more than a renewal.
    async fn write(&mut self, board: &Board, record: pg_api::cluster::record::Record) -> Result<bool> {
        let sent_at = self.shared.now();
        if !lock(&self.shared.fence).about_to_write(&record, &self.me.name, sent_at) {
            return Ok(false);
        }
        let version = self.leases.swap(&board.version, &record).await?;
        lock(&self.shared.fence).wrote(&record, sent_at);
        let is_news = board.record.as_ref() != Some(&record);
        if is_news {
            let holder = record.holder.as_ref().map_or("nobody", |holder| &holder.name);
            say(&format!(
                "term {}: {holder} holds the Lease; commits wait for {} of {:?}",
                record.term, record.quorum.acks, record.quorum.replicas
            ));
        }
        self.take_in(Board { version, record: Some(record), ..board.clone() });
        self.last_error.clear();
        Ok(is_news)
    }

    async fn report(&mut self, board: &Board, testimony: Report, why: Option<String>) -> Result {
        let Self { me, pod, postgres, .. } = self;
        let own = Report { lease: board.uid.clone(), address: me.address.clone(), pod: pod.clone(), ..testimony };
        let report = postgres.describe(own, why);
        self.shared.is_ready.store(self.postgres.is_ready(), SeqCst);
        let without_figures = |report: &Report| Report {
            lags: report.lags.keys().map(|name| (name.clone(), 0)).collect(),
            ..report.clone()
        };
        let before = board.reports.get(&self.me.name);
        let is_urgent = before.map(without_figures) != Some(without_figures(&report));
        if is_urgent || before != Some(&report) && self.reported_at.elapsed() >= BETWEEN_REPORTS {
            self.leases.publish(&self.me.name, &report).await?;
            self.reported_at = Instant::now();
            self.board.iter_mut().for_each(|board| drop(board.reports.insert(self.me.name.clone(), report.clone())));
        }
        Ok(())
    }
}
