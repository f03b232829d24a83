//! The protocol under faults. Each instance takes the agent's real turns. Here PostgreSQL is a list
//! of commits, and the Lease is a value with a version. Nodes are known by their index.

mod environment;
mod faults;
mod ledger;
mod postgres;
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use pg_api::cluster::parameters::Parameters;
use pg_api::cluster::record::{Holder, QuorumState, Record, Report, Request};

use self::environment::Pod;
use self::ledger::Ledger;
use super::fence::Fence;
use super::turn::Instance;
use super::{Action, Mode, ServerState, VolumeState};

const STEP: Duration = Duration::from_millis(250);
const NODES: usize = 5;
/// Longer than any wait of the protocol.
const STEPS_TO_HEAL: usize = 3000;

/// What outlasts a pod.
#[derive(Default)]
struct Volume {
    state: VolumeState,
    /// Each record of the WAL is a number of its own.
    wal: Vec<u64>,
    /// Replicas can no longer stream the records before this one.
    oldest_kept: usize,
    is_damaged: bool,
    /// The max_connections of the last primary that it was, or followed.
    needed_connections: i64,
    /// ALTER SYSTEM has emptied synchronous_standby_names, and the agent has not seen it yet.
    overrides_the_quorum: bool,
}

/// A node's network faults. They outlast its pod, and end with `Fault::Heal`.
#[derive(Default)]
struct Network {
    has_no_api: bool,
    has_no_peers: bool,
    is_slow: bool,
}

/// What ends with the server's process.
#[derive(Default)]
struct Process {
    is_hung: bool,
    max_connections: i64,
    /// What the parameters ask for. A standby may need more.
    wanted_connections: i64,
    /// Without WAL senders no replica streams, and no commit waits for one.
    has_senders: bool,
    /// The length of the WAL when the quorum last came into force.
    quorum_proof_length: usize,
    /// A client's transaction has so many subtransactions that a standby cannot start up.
    is_overflowed: bool,
}

#[derive(Default)]
struct Node {
    volume: Volume,
    network: Network,
    process: Process,
    server: ServerState,
    fence: Fence,
    instance: Instance,
    /// The parameters that its pod was made with.
    parameters: Parameters,
    /// The result of initdb, a clone or a rewind, before it is put in place.
    prepared_wal: Vec<u64>,
    is_terminating: bool,
    is_frozen: bool,
}

#[derive(Default)]
struct World {
    now: Duration,
    nodes: [Node; NODES],
    instances: usize,
    parameters: Parameters,
    request: Option<Request>,
    lease_seconds: Option<i32>,
    version: u64,
    record: Option<Record>,
    reports: BTreeMap<String, Report>,
    /// Writes to the Lease that have not arrived yet, each with the version that it expects.
    late_writes: Vec<(u64, Record)>,
    last_record: u64,
    /// The records that were written during an overflowed transaction.
    overflowed: BTreeSet<u64>,
    ledger: Ledger,
    /// What each node has done, apart from writing to the Lease.
    actions: Vec<(usize, Action)>,
}

fn name(node: usize) -> String {
    format!("db-{node}")
}

impl Node {
    fn stop_server(&mut self, state: ServerState) {
        self.server = state;
        self.process = Process::default();
    }
}

impl World {
    fn new(instances: usize) -> Self {
        let mut world = Self {
            instances,
            ..Default::default()
        };
        for n in 0..NODES {
            world.restart(n);
        }
        world.run(40, 0);
        assert!(world.is_healthy());
        world
    }

    /// A new pod takes the place of the node's.
    fn restart(&mut self, n: usize) {
        let Node {
            volume, network, ..
        } = std::mem::take(&mut self.nodes[n]);
        let instance = Instance::new(
            Holder {
                name: name(n),
                address: String::new(),
            },
            "uid".into(),
        );
        self.nodes[n] = Node {
            volume,
            network,
            instance,
            parameters: self.parameters.clone(),
            ..Default::default()
        };
    }

    /// The API server's compare-and-swap. Returns true if it succeeded.
    fn write(&mut self, version: u64, record: &Record) -> bool {
        if version != self.version {
            return false;
        }
        self.ledger
            .note_write(self.record.as_ref(), record, self.request.as_ref());
        self.version += 1;
        self.record = Some(record.clone());
        true
    }

    fn turn(&mut self, n: usize) {
        self.serve(n);
        self.observe(n);
        let is_terminating = self.nodes[n].is_terminating;
        let was_down = self.nodes[n].server.mode == Mode::Down;
        let mut instance = std::mem::take(&mut self.nodes[n].instance);
        let mut pod = Pod { world: self, n };
        let is_over = pin!(instance.turn(&mut pod, is_terminating))
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_ready();
        assert!(is_over, "nothing in the simulation waits");
        self.nodes[n].instance = instance;
        if is_terminating && was_down {
            self.restart(n);
        }
    }

    /// `first` is the node that takes the first turn of each step.
    fn run(&mut self, steps: usize, first: usize) {
        for _ in 0..steps {
            self.now += STEP;
            // Like the controller, keep the pods that the record names, or all if there is no
            // record.
            for n in (0..NODES).map(|n| (n + first) % NODES) {
                if n >= self.instances
                    && !self.is_member(n)
                    && self.nodes[n].server.mode != Mode::Primary
                {
                    self.restart(n);
                } else if !self.nodes[n].is_frozen {
                    self.turn(n);
                }
            }
            self.roll_out();
        }
    }

    /// Returns false if the condition does not become true in time.
    fn run_until(&mut self, holds: impl Fn(&Self) -> bool) -> bool {
        for _ in 0..STEPS_TO_HEAL {
            self.run(1, 0);
            if holds(self) {
                return true;
            }
        }
        false
    }

    /// Like the controller, it deletes one outdated pod at a time, and the primary's last.
    fn roll_out(&mut self) {
        let outdated = (0..self.instances).filter(|&n| self.nodes[n].parameters != self.parameters);
        let next = outdated.min_by_key(|&n| self.nodes[n].server.accepts_clients);
        if let Some(n) = next
            && self.is_complete()
        {
            self.nodes[n].is_terminating = true;
        }
    }

    /// True if a standby needs more WAL before it can start up with this node's data.
    fn cannot_start_up(&self, n: usize) -> bool {
        let volume = &self.nodes[n].volume;
        volume.state.awaits_first_startup
            || volume
                .wal
                .last()
                .is_some_and(|last| self.overflowed.contains(last))
    }

    fn is_member(&self, n: usize) -> bool {
        self.record
            .as_ref()
            .is_none_or(|record| record.members().any(|member| member == name(n)))
    }

    fn primary(&self) -> Option<usize> {
        (0..NODES).find(|&n| self.nodes[n].server.accepts_clients && !self.nodes[n].is_frozen)
    }

    /// True if there is a primary, and all other instances are in the record and stream from it.
    fn is_complete(&self) -> bool {
        let Some(primary) = self.primary().map(|p| &self.nodes[p]) else {
            return false;
        };
        let is_up = |node: &Node| {
            !node.is_terminating && node.server.mode != Mode::Down && !node.process.is_hung
        };
        self.record
            .as_ref()
            .is_some_and(|record| record.members().count() == self.instances)
            && primary.server.streaming.len() + 1 == self.instances
            && self.nodes[..self.instances].iter().all(is_up)
    }

    fn is_healthy(&self) -> bool {
        let is_as_asked =
            |node: &Node| node.parameters == self.parameters && !node.server.needs_restart;
        self.is_complete()
            && self.quorum_state() == Some(QuorumState::InForce)
            && self.nodes[..self.instances].iter().all(is_as_asked)
    }

    fn quorum_state(&self) -> Option<QuorumState> {
        self.record.as_ref().map(|record| record.quorum_state)
    }

    /// True if more volumes are lost than the record's quorum is meant to survive.
    fn has_lost_too_many_volumes(&self) -> bool {
        let Some(record) = &self.record else {
            return false;
        };
        let is_lost = |n: usize| {
            let Volume {
                state, is_damaged, ..
            } = &self.nodes[n].volume;
            // Without the primary, a standby that cannot start up cannot say what it has.
            let cannot_start_up = name(n) != record.last_primary()
                && !self.nodes[n].server.has_started_up
                && self.cannot_start_up(n);
            !state.has_data || *is_damaged || cannot_start_up
        };
        let lost = Vec::from_iter(
            (0..NODES)
                .filter(|&n| self.is_member(n) && is_lost(n))
                .map(name),
        );
        let is_primary_lost = lost.iter().any(|name| name == record.last_primary());
        let is_primary_needed =
            record.quorum_state == QuorumState::Lapsed || record.quorum.acks == 0;
        is_primary_lost && (is_primary_needed || lost.len() > 1)
    }
}
