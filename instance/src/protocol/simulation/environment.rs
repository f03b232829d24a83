//! What a simulated instance's turn sees of the world.

use std::ops::DerefMut;
use std::time::Duration;

use pg_api::cluster::record::{Board, Record, Report};

use super::{NODES, Node, World, name};
use crate::error::Result;
use crate::problem::Problem;
use crate::protocol::fence::Fence;
use crate::protocol::turn::{DesiredState, Environment};
use crate::protocol::{Action, Outcome, ServerState, VolumeState};

pub struct Pod<'a> {
    pub world: &'a mut World,
    pub n: usize,
}

impl Pod<'_> {
    fn node(&self) -> &Node {
        &self.world.nodes[self.n]
    }

    fn reach_the_api(&self) -> Result {
        if self.node().network.has_no_api {
            Err("the API server does not answer".into())
        } else {
            Ok(())
        }
    }
}

impl Environment for Pod<'_> {
    fn now(&self) -> Duration {
        self.world.now
    }

    fn fence(&mut self) -> impl DerefMut<Target = Fence> {
        &mut self.world.nodes[self.n].fence
    }

    fn volume(&self) -> &VolumeState {
        &self.node().volume.state
    }

    fn server(&self) -> &ServerState {
        &self.node().server
    }

    fn is_steady(&self) -> bool {
        let server = self.server();
        let is_streaming = server.following.is_some() && server.disconnected_for <= super::STEP;
        server.silent_for.is_zero() && (server.accepts_clients || is_streaming)
    }

    fn log(&mut self, _: &str) {}

    fn log_error(&mut self, _: &str) {}

    async fn read(&mut self) -> Result<(Board, Option<DesiredState>)> {
        self.reach_the_api()?;
        let World {
            version,
            record,
            reports,
            instances,
            request,
            ..
        } = &*self.world;
        let board = Board {
            uid: String::new(),
            version: version.to_string(),
            record: record.clone(),
            reports: reports.clone(),
        };
        // While there is no record, the controller lists an instance for every volume.
        let count = if record.is_some() { *instances } else { NODES };
        let desired = DesiredState {
            wanted: (0..count).map(name).collect(),
            request: request.clone(),
            lease_seconds: self.world.lease_seconds,
        };
        Ok((board, Some(desired)))
    }

    fn remember(&mut self, board: &Board) {
        if let Some(record) = &board.record {
            self.world.nodes[self.n]
                .volume
                .state
                .note_record(record, &name(self.n));
        }
    }

    async fn compare_and_swap(&mut self, version: &str, record: &Record) -> Result<String> {
        self.reach_the_api()?;
        if self.node().network.is_slow {
            self.world
                .late_writes
                .push((version.parse()?, record.clone()));
            return Err("the API server does not answer".into());
        }
        if !self.world.write(version.parse()?, record) {
            return Err("the Lease has changed".into());
        }
        if record.last_primary() == name(self.n) && self.volume().has_data {
            self.world.ledger.protect_all();
        }
        Ok(self.world.version.to_string())
    }

    async fn publish(&mut self, report: &Report) -> Result {
        self.reach_the_api()?;
        self.world.reports.insert(name(self.n), report.clone());
        Ok(())
    }

    async fn maintain(&mut self, _: Option<&Record>, _: &[String]) -> Result {
        Ok(())
    }

    async fn act(&mut self, action: Action, record: &Record) -> Result<Outcome> {
        self.world.actions.push((self.n, action.clone()));
        Ok(self.world.act(self.n, action, record))
    }

    fn complete_report(&mut self, report: Report, problem: Option<Problem>) -> Report {
        Report {
            message: problem.map(|problem| problem.message),
            ..report
        }
    }
}
