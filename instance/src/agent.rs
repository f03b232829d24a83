//! The instance's loop, and the real surroundings of its turns.

use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::names::ANNOTATION_PROMOTE;
use pg_api::cluster::record::{Board, Holder, Record, Report, Request};
use pg_api::cluster::{Setup, parameters};
use tokio::signal::unix::{SignalKind, signal};

use crate::leases::Leases;
use crate::peers::Shared;
use crate::postgres::Postgres;
use crate::protocol::fence::Fence;
use crate::protocol::turn::{DesiredState, Environment, Instance, NORMAL_PAUSE};
use crate::protocol::{Action, LEASE_DURATION, Mode, ServerState, VolumeState};
use crate::trouble::Problem;
use crate::{Result, lock, say, variable, volume};

const SHORT_PAUSE: Duration = Duration::from_millis(100);

struct Agent {
    name: String,
    pod: String,
    leases: Leases,
    shared: Arc<Shared>,
    postgres: Postgres,
    last_error: String,
}

pub async fn run(setup: Setup) -> Result {
    if let Err(failure) = parameters::check_all(&setup.parameters) {
        say(&format!("ignoring what is not safe: {}", failure.cause));
    }
    let me = Holder {
        name: variable("POD_NAME")?,
        address: variable("POD_IP")?,
    };
    let shared = Shared::start(&me).await?;
    let mut agent = Agent {
        name: me.name.clone(),
        pod: variable("POD_UID")?,
        leases: Leases::new(&setup.cluster)?,
        postgres: Postgres::new(&me.name, &setup, shared.clone())?,
        shared,
        last_error: String::new(),
    };
    let mut instance = Instance::new(me, setup.uid);
    let mut terminate = signal(SignalKind::terminate())?;
    // The stock image's stop signal is SIGINT.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut is_terminating = false;
    let mut last_tries = 3;
    loop {
        *lock(&agent.shared.last_turn) = agent.now();
        agent.postgres.observe().await?;
        let was_down = agent.postgres.server.mode == Mode::Down;
        let result = instance.turn(&mut agent, is_terminating).await;
        if is_terminating && was_down {
            last_tries -= 1;
            if matches!(result, Ok(false)) || last_tries == 0 {
                return Ok(());
            }
        }
        // Quick turns while something is under way, but not for as long as it stays wrong.
        let unwell_for = agent.now() - instance.calm_at;
        let is_hurried = unwell_for > NORMAL_PAUSE + SHORT_PAUSE || !agent.is_steady();
        let is_recent = unwell_for.min(agent.now() - instance.term_since) < 3 * LEASE_DURATION;
        let pause = match result {
            Ok(true) => Duration::from_millis(10),
            Ok(false) if is_hurried && is_recent => SHORT_PAUSE,
            Ok(false) | Err(_) => NORMAL_PAUSE,
        };
        tokio::select! {
            () = tokio::time::sleep(pause) => {}
            _ = terminate.recv() => is_terminating = true,
            _ = interrupt.recv() => is_terminating = true,
        }
    }
}

fn orders(cluster: &PostgresCluster, board: &Board) -> DesiredState {
    // Before there is a record, every volume must be heard from, and the controller lists a member for each.
    let members = cluster
        .status
        .iter()
        .flat_map(|status| &status.members)
        .map(|member| member.name.clone());
    DesiredState {
        wanted: if board.record.is_some() {
            cluster.wanted()
        } else {
            members.collect()
        },
        request: cluster
            .annotations()
            .get(ANNOTATION_PROMOTE)
            .and_then(|text| Request::parse(text)),
    }
}

impl Environment for Agent {
    fn now(&self) -> Duration {
        self.shared.now()
    }

    fn fence(&mut self) -> impl DerefMut<Target = Fence> {
        lock(&self.shared.fence)
    }

    fn disk(&self) -> &VolumeState {
        &self.postgres.volume.disk
    }

    fn server(&self) -> &ServerState {
        &self.postgres.server
    }

    fn is_steady(&self) -> bool {
        self.postgres.is_steady()
    }

    fn say(&mut self, news: &str) {
        say(news);
        self.last_error.clear();
    }

    fn log_error(&mut self, error: &str) {
        if self.last_error != error {
            say(error);
            self.last_error = error.into();
        }
    }

    async fn read(&mut self) -> Result<(Board, Option<DesiredState>)> {
        let (board, cluster) = tokio::join!(self.leases.board(), self.leases.cluster());
        let board = board?;
        match cluster {
            Ok(cluster) => {
                self.postgres.config.volume_bytes = volume::bytes(cluster.spec.storage_bytes());
                let orders = orders(&cluster, &board);
                Ok((board, Some(orders)))
            }
            Err(error) => {
                self.log_error(&format!("cannot read the PostgresCluster: {error}"));
                Ok((board, None))
            }
        }
    }

    fn remember(&mut self, board: &Board) {
        let addresses = board
            .reports
            .iter()
            .map(|(name, report)| (name.clone(), report.address.clone()));
        lock(&self.shared.addresses).extend(addresses);
        let Some(record) = &board.record else { return };
        // A volume that is full or failing must not keep an instance from giving up its place.
        if let Err(error) = self
            .postgres
            .volume
            .change(|disk| disk.learn(record, &self.name))
        {
            self.log_error(&format!("cannot write to the volume: {error}"));
        }
    }

    async fn swap(&mut self, version: &str, record: &Record) -> Result<String> {
        self.leases.swap(version, record).await
    }

    async fn publish(&mut self, report: &Report) -> Result {
        self.leases.publish(&self.name, report).await
    }

    async fn maintain(&mut self, record: Option<&Record>, wanted: &[String]) -> Result {
        self.postgres.maintain(record, wanted).await
    }

    async fn act(&mut self, action: Action, record: &Record) -> Result<bool> {
        self.postgres.act(action, record).await
    }

    fn describe(&mut self, report: Report, trouble: Option<Problem>) -> Report {
        self.shared.is_ready.store(self.postgres.is_ready(), SeqCst);
        self.postgres.describe(
            Report {
                pod: self.pod.clone(),
                ..report
            },
            trouble,
        )
    }
}
