//! The instance's main loop, and the real environment of its turns.

use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::names::ANNOTATION_PROMOTE;
use pg_api::cluster::record::{Board, DEFAULT_LEASE_SECONDS, Holder, Record, Report, Request};
use pg_api::cluster::{Setup, parameters};
use pg_core::sync::lock;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::Result;
use crate::leases::Leases;
use crate::log::log;
use crate::peers::{self, Shared};
use crate::postgres::Postgres;
use crate::problem::Problem;
use crate::protocol::fence::Fence;
use crate::protocol::turn::{DesiredState, Environment, Instance, NORMAL_PAUSE};
use crate::protocol::{Action, Mode, Outcome, ServerState, VolumeState};
use crate::variables;

const PAUSE_AFTER_ACTION: Duration = Duration::from_millis(10);
const SHORT_PAUSE: Duration = Duration::from_millis(100);
/// Trouble that lasts longer than this is no start or failover.
const TIME_OF_A_CHANGE: Duration = Duration::from_secs(24);
/// The most turns that a terminating instance takes after its server has stopped. A primary needs
/// them to give up the Lease.
const LAST_TURNS: u32 = 3;

struct Agent {
    name: String,
    pod_uid: String,
    leases: Leases,
    shared: Arc<Shared>,
    postgres: Postgres,
    last_error: String,
}

pub async fn run(setup: Setup) -> Result {
    if let Err(failure) = parameters::check_all(&setup.parameters) {
        log(&format!("ignoring unsafe parameters: {}", failure.cause));
    }
    let me = Holder {
        name: variables::required("POD_NAME")?,
        address: variables::required("POD_IP")?,
    };
    let shared = peers::start(&me).await?;
    let mut agent = Agent {
        name: me.name.clone(),
        pod_uid: variables::required("POD_UID")?,
        leases: Leases::new(&setup.cluster)?,
        postgres: Postgres::new(&me.name, &setup, shared.clone())?,
        shared,
        last_error: String::new(),
    };
    let mut instance = Instance::new(me, setup.uid);
    let mut termination = std::pin::pin!(termination()?);
    let mut is_terminating = false;
    let mut turns_left = LAST_TURNS;
    loop {
        *lock(&agent.shared.last_turn) = agent.now();
        agent.postgres.observe().await?;
        let was_down = agent.postgres.server.mode == Mode::Down;
        let result = instance.turn(&mut agent, is_terminating).await;
        if is_terminating && was_down {
            turns_left -= 1;
            if matches!(result, Ok(Outcome::Idle)) || turns_left == 0 {
                return Ok(());
            }
        }
        let pause = match result {
            Ok(Outcome::Acted) => PAUSE_AFTER_ACTION,
            Ok(Outcome::Idle) => {
                let now = agent.now();
                idle_pause(
                    agent.is_steady(),
                    now - instance.steady_at,
                    now - instance.term_since,
                )
            }
            Err(_) => NORMAL_PAUSE,
        };
        tokio::select! {
            () = tokio::time::sleep(pause) => {}
            () = &mut termination, if !is_terminating => is_terminating = true,
        }
    }
}

/// The result is ready once the pod is told to stop.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    // The stop signal of the official postgres image is SIGINT.
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Turns are quick during a start or a failover. They slow down again if the trouble lasts.
fn idle_pause(is_server_steady: bool, since_steady_turn: Duration, term_for: Duration) -> Duration {
    let is_changing = !is_server_steady || since_steady_turn > NORMAL_PAUSE + SHORT_PAUSE;
    let is_recent = since_steady_turn.min(term_for) < TIME_OF_A_CHANGE;
    if is_changing && is_recent {
        SHORT_PAUSE
    } else {
        NORMAL_PAUSE
    }
}

fn desired_state(cluster: &PostgresCluster, board: &Board) -> DesiredState {
    let wanted = if board.record.is_some() {
        cluster.wanted()
    } else {
        // Before there is a record, every volume must report. The controller lists a member for
        // each.
        let members = cluster.status.iter().flat_map(|status| &status.members);
        members.map(|member| member.name.clone()).collect()
    };
    let annotation = cluster.annotations().get(ANNOTATION_PROMOTE);
    DesiredState {
        wanted,
        request: annotation.and_then(|text| Request::parse(text)),
        lease_seconds: cluster
            .spec
            .lease_seconds
            .filter(|seconds| *seconds != DEFAULT_LEASE_SECONDS),
    }
}

impl Environment for Agent {
    fn now(&self) -> Duration {
        self.shared.now()
    }

    fn fence(&mut self) -> impl DerefMut<Target = Fence> {
        lock(&self.shared.fence)
    }

    fn volume(&self) -> &VolumeState {
        &self.postgres.volume.state
    }

    fn server(&self) -> &ServerState {
        &self.postgres.server
    }

    fn is_steady(&self) -> bool {
        self.postgres.is_steady()
    }

    fn log(&mut self, message: &str) {
        log(message);
        self.last_error.clear();
    }

    fn log_error(&mut self, error: &str) {
        if self.last_error != error {
            log(error);
            self.last_error = error.into();
        }
    }

    async fn read(&mut self) -> Result<(Board, Option<DesiredState>)> {
        let (board, cluster) = tokio::join!(self.leases.board(), self.leases.cluster());
        let board = board?;
        match cluster {
            Ok(cluster) => {
                self.postgres.follow_spec(&cluster);
                let desired = desired_state(&cluster, &board);
                Ok((board, Some(desired)))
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
        self.postgres.archive_slots = board.archive_slots().cloned();
        let Some(record) = &board.record else { return };
        // A full or failing volume must not keep an instance from giving up the Lease.
        let volume = &mut self.postgres.volume;
        if let Err(error) = volume.update(|state| state.note_record(record, &self.name)) {
            self.log_error(&format!("cannot write to the volume: {error}"));
        }
    }

    async fn compare_and_swap(&mut self, version: &str, record: &Record) -> Result<String> {
        self.leases.compare_and_swap(version, record).await
    }

    async fn publish(&mut self, report: &Report) -> Result {
        self.leases.publish(&self.name, report).await
    }

    async fn maintain(&mut self, record: Option<&Record>, wanted: &[String]) -> Result {
        self.postgres.maintain(record, wanted).await
    }

    async fn act(&mut self, action: Action, record: &Record) -> Result<Outcome> {
        self.postgres.act(action, record).await
    }

    fn complete_report(&mut self, mut report: Report, problem: Option<Problem>) -> Report {
        self.shared.is_ready.store(self.postgres.is_ready(), SeqCst);
        report.pod = self.pod_uid.clone();
        self.postgres.complete_report(report, problem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn turns_are_quick_only_while_the_trouble_or_the_term_is_recent() {
        assert_eq!(idle_pause(true, Duration::ZERO, HOUR), NORMAL_PAUSE);
        assert_eq!(idle_pause(false, Duration::ZERO, HOUR), SHORT_PAUSE);
        assert_eq!(idle_pause(true, SECOND, HOUR), SHORT_PAUSE);
        assert_eq!(idle_pause(false, HOUR, HOUR), NORMAL_PAUSE);
        assert_eq!(idle_pause(false, HOUR, SECOND), SHORT_PAUSE);
    }
}
