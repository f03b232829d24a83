//! The protocol under random interleavings of faults. PostgreSQL is a list of commits here, and the Lease a value with a version.

use std::collections::BTreeMap;
use std::time::Duration;

use pg_api::cluster::record::{Holder, Record, Report, Request};
use proptest::prelude::*;

use super::fence::Fence;
use super::{Action, Disk, Mode, Server, View, decide};

const STEP: Duration = Duration::from_millis(250);
const NODES: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Restart,
    CrashServer,
    Freeze,
    CutFromApi,
    CutFromPeers,
    CutFromAll,
    ApiDown,
    /// Its writes to the Lease arrive late, and it never hears whether they did.
    SlowWrites,
    Wipe,
    Delete,
    Scale(usize),
    Promote,
    LoseLease,
    Heal,
}

#[derive(Default)]
struct Node {
    disk: Disk,
    /// Each record of the WAL is a number of its own.
    wal: Vec<u64>,
    fetched: Vec<u64>,
    server: Server,
    fence: Fence,
    seen: Option<(u64, Option<Record>, BTreeMap<String, Report>)>,
    version_since: Duration,
    term_since: Duration,
    /// The length of the WAL when the quorum was applied.
    barrier: usize,
    is_ending: bool,
    is_frozen: bool,
    has_no_api: bool,
    has_no_peers: bool,
    is_slow: bool,
}

#[derive(Default)]
struct World {
    now: Duration,
    nodes: [Node; NODES],
    instances: usize,
    request: Option<Request>,
    version: u64,
    record: Option<Record>,
    reports: BTreeMap<String, Report>,
    late: Vec<(u64, Record)>,
    last_record: u64,
    /// The commits that were acknowledged while the record promised to keep them.
    acknowledged: Vec<u64>,
    newest_reign: u64,
}

fn name(node: usize) -> String {
    format!("db-{node}")
}

impl World {
    fn write(&mut self, version: u64, record: &Record) -> bool {
        let matches = version == self.version;
        if matches {
            if record.quorum.acks == 0 {
                self.acknowledged.clear();
            }
            (self.version, self.record) = (version + 1, Some(record.clone()));
        }
        matches
    }

    fn reachable(&self, from: usize, holder: &Holder) -> Option<usize> {
        let is_up = |node: usize| !self.nodes[node].is_frozen && !self.nodes[node].has_no_peers;
        (0..NODES)
            .find(|&to| name(to) == holder.name && is_up(from) && is_up(to) && self.nodes[to].server.birth.is_some())
    }

    fn log(&mut self, n: usize) {
        self.last_record += 1;
        self.nodes[n].wal.push(self.last_record);
    }

    fn kill(&mut self, n: usize) {
        self.nodes[n].server = Server::default();
    }

    fn restart(&mut self, n: usize) {
        let Node { disk, wal, has_no_api, has_no_peers, is_slow, .. } = std::mem::take(&mut self.nodes[n]);
        self.nodes[n] = Node { disk, wal, has_no_api, has_no_peers, is_slow, ..Default::default() };
    }

    fn strike(&mut self, fault: Fault, n: usize) {
        let node = &mut self.nodes[n];
        match fault {
            Fault::Restart => self.restart(n),
            Fault::CrashServer => self.kill(n),
            Fault::Freeze => node.is_frozen = true,
            Fault::CutFromApi => node.has_no_api = true,
            Fault::CutFromPeers => node.has_no_peers = true,
            Fault::CutFromAll => (node.has_no_api, node.has_no_peers) = (true, true),
            Fault::ApiDown => self.nodes.iter_mut().for_each(|node| node.has_no_api = true),
            Fault::SlowWrites => node.is_slow = true,
            Fault::Wipe => {
                (node.disk, node.wal) = Default::default();
                self.restart(n);
            }
            Fault::Delete => node.is_ending = true,
            Fault::Scale(instances) => self.instances = instances,
            Fault::Promote => {
                self.request = self.record.as_ref().map(|record| Request {
                    instance: name(n),
                    term: record.term,
                    is_forced: false,
                })
            }
            Fault::LoseLease => (self.version, self.record, self.reports) = (self.version + 1, None, BTreeMap::new()),
            Fault::Heal => {
                for node in &mut self.nodes {
                    (node.is_frozen, node.has_no_api, node.has_no_peers, node.is_slow) = Default::default();
                }
                for (version, record) in std::mem::take(&mut self.late) {
                    self.write(version, &record);
                }
            }
        }
    }

    /// A commit, replication, and promises. A primary that has just thawed gets this far before its watchdog runs.
    fn serve(&mut self, p: usize) {
        let Some(term) = self.nodes[p].fence.reign.filter(|_| self.nodes[p].server.mode == Mode::Primary) else {
            return;
        };
        if self.nodes[p].server.is_open {
            self.log(p);
        }
        let (wal, holder, now) =
            (self.nodes[p].wal.clone(), Holder { name: name(p), address: String::new() }, self.now);
        self.nodes[p].server.streaming.clear();
        for r in Vec::from_iter((0..NODES).filter(|&r| r != p && self.reachable(r, &holder).is_some())) {
            if self.nodes[r].fence.pledge(term, now) {
                self.nodes[p].fence.was_promised(&name(r), term, now);
            }
            // Each replica misses some rounds, so that they differ.
            if self.nodes[r].server.following == Some(term) {
                self.nodes[r].server.adrift_for = Duration::ZERO;
                if !(self.last_record + r as u64).is_multiple_of(3) || self.nodes[p].is_ending {
                    assert!(
                        wal.starts_with(&self.nodes[r].wal),
                        "{} follows a history that it is not part of",
                        name(r)
                    );
                    (self.nodes[r].wal, self.nodes[r].disk.is_unproven) = (wal.clone(), false);
                }
                self.nodes[p].server.streaming.insert(name(r));
            }
        }
        let Node { server, barrier, .. } = &self.nodes[p];
        let holding = |length| {
            (0..NODES)
                .filter(|&r| {
                    server.quorum.replicas.contains(&name(r))
                        && server.streaming.contains(&name(r))
                        && self.nodes[r].wal.len() >= length
                })
                .count()
        };
        let (is_acknowledged, is_proved, is_short) = (
            holding(wal.len()) >= server.quorum.acks,
            holding(*barrier) >= server.quorum.acks,
            holding(0) < server.quorum.acks,
        );
        if server.is_open && is_acknowledged && server.quorum.acks > 0 {
            assert_eq!(term, self.newest_reign, "a deposed primary has acknowledged a commit");
            if self.record.as_ref().is_some_and(|record| record.quorum.acks > 0) {
                self.acknowledged = wal;
            }
        }
        let server = &mut self.nodes[p].server;
        (server.is_quorum_proved, server.short_for) =
            (is_proved, if is_short { server.short_for + STEP } else { Duration::ZERO });
    }

    fn turn(&mut self, n: usize) {
        self.serve(n);
        let (now, me, node) = (self.now, Holder { name: name(n), address: String::new() }, &mut self.nodes[n]);
        if node.server.is_open && !node.fence.may_serve(now) {
            node.server = Server::default();
        }
        if node.server.mode == Mode::Standby && node.server.following.is_none() && !node.disk.is_unproven {
            (node.server.end, node.server.rest) = (Some(node.wal.len() as u64), Some(node.wal.len() as u64));
        }
        node.server.adrift_for += if node.server.following.is_some() { STEP } else { Duration::ZERO };
        if !node.has_no_api {
            let before = node.seen.replace((self.version, self.record.clone(), self.reports.clone()));
            if before.as_ref().is_none_or(|before| before.0 != self.version) {
                node.version_since = now;
                self.record.iter().for_each(|record| node.fence.saw(record, &me.name));
            }
            if before.and_then(|before| before.1).map(|record| record.term)
                != self.record.as_ref().map(|record| record.term)
            {
                node.term_since = now;
            }
            self.record.iter().for_each(|record| node.disk.learn(record, &me.name));
        }
        let Some((version, record, reports)) = node.seen.clone() else { return };
        let view = View {
            me: &me,
            cluster: "uid",
            wanted: &Vec::from_iter((0..self.instances).map(name)),
            request: self.request.as_ref(),
            is_ending: node.is_ending,
            record: record.as_ref(),
            reports: &reports,
            unchanged_for: now - node.version_since,
            term_for: now - node.term_since,
            is_pledged: node.fence.is_pledged(now),
            reign: node.fence.reign,
            may_serve: node.fence.may_serve(now),
            disk: &node.disk,
            server: &node.server,
        };
        let action = decide(&view);
        if !node.has_no_api {
            self.reports.insert(me.name.clone(), view.testimony());
        }
        let is_over = node.is_ending && node.server.mode == Mode::Down;
        self.act(n, action, version, &record.unwrap_or_default());
        if is_over {
            self.restart(n);
        }
    }

    fn act(&mut self, n: usize, action: Action, version: u64, record: &Record) {
        let source = record.serving().and_then(|holder| self.reachable(n, holder)).map(|p| self.nodes[p].wal.clone());
        let (now, node) = (self.now, &mut self.nodes[n]);
        match action {
            Action::Wait(_) => {}
            Action::Write(new) if !node.fence.about_to_write(&new, &name(n), now) || node.has_no_api => {}
            Action::Write(new) if node.is_slow => self.late.push((version, new)),
            Action::Write(new) => {
                if self.write(version, &new) {
                    self.nodes[n].fence.wrote(&new, now);
                    self.nodes[n].disk.learn(&new, &name(n));
                }
            }
            Action::Found => (node.fetched, node.server.mode) = (vec![0], Mode::Worked(0)),
            Action::Clone | Action::Rewind => {
                if let Some(wal) = source {
                    (node.disk.has_data, node.disk.is_unproven) = (false, action == Action::Rewind);
                    (node.fetched, node.server) =
                        (wal, Server { mode: Mode::Worked(record.term), ..Default::default() });
                }
            }
            Action::Adopt(term) => {
                node.disk = Disk { has_data: true, term, promotion: None, ..node.disk.clone() };
                (node.wal, node.server) = (std::mem::take(&mut node.fetched), Server::default());
            }
            Action::StartStandby => node.server = Server { mode: Mode::Standby, ..Default::default() },
            Action::StartPrimary => {
                node.server = Server {
                    mode: Mode::Primary,
                    birth: Some((1, 0)),
                    quorum: record.quorum.clone(),
                    ..Default::default()
                }
            }
            Action::Attach => {
                (node.disk.term, node.server.following, node.server.end) = (record.term, Some(record.term), None)
            }
            Action::Detach => (node.server.following, node.server.adrift_for) = Default::default(),
            Action::Promote(from, quorum) => {
                node.disk.promotion = Some((record.term, from));
                node.server = Server {
                    mode: Mode::Primary,
                    birth: Some((1, node.wal.len() as u64)),
                    quorum,
                    ..Default::default()
                };
                self.log(n);
            }
            Action::Open => {
                node.server.is_open = true;
                assert!(node.wal.starts_with(&self.acknowledged), "{} serves without an acknowledged commit", name(n));
                self.newest_reign = self.newest_reign.max(record.term);
                let serving = self.nodes.iter().filter(|node| node.server.is_open && node.fence.may_serve(now));
                assert_eq!(serving.count(), 1, "two primaries may serve");
            }
            Action::Apply(quorum) => {
                (node.server.quorum, node.server.is_quorum_proved, node.barrier) = (quorum, false, node.wal.len())
            }
            Action::Stop(parting) => {
                let floor = parting.is_some().then(|| node.wal.len() as u64 - 1);
                node.server =
                    Server { parting, floor, end: node.server.end, rest: node.server.rest, ..Default::default() };
            }
            Action::Kill | Action::Recover => self.kill(n),
        }
    }

    fn run(&mut self, steps: usize, first: usize) {
        for _ in 0..steps {
            self.now += STEP;
            // As the controller does, it keeps the pods that the record names, or all while there is none.
            for n in (0..NODES).map(|n| (n + first) % NODES) {
                let is_named =
                    self.record.as_ref().is_none_or(|record| record.members().any(|member| member == name(n)));
                if n >= self.instances && !is_named && self.nodes[n].server.mode != Mode::Primary {
                    self.restart(n);
                } else if !self.nodes[n].is_frozen {
                    self.turn(n);
                }
            }
        }
    }

    fn new(instances: usize) -> Self {
        let mut world = Self { instances, ..Default::default() };
        world.run(40, 0);
        assert!(world.is_healthy());
        world
    }

    fn primary(&self) -> Option<usize> {
        (0..NODES).find(|&n| self.nodes[n].server.is_open && !self.nodes[n].is_frozen)
    }

    fn is_healthy(&self) -> bool {
        let members = self.record.as_ref().map_or(0, |record| record.members().count());
        self.primary().is_some_and(|p| self.nodes[p].server.streaming.len() + 1 == self.instances)
            && members == self.instances
    }
}

fn faults() -> impl Strategy<Value = Vec<(Fault, usize, usize)>> {
    use Fault::*;
    let plain = vec![
        Restart,
        CrashServer,
        Freeze,
        CutFromApi,
        CutFromPeers,
        CutFromAll,
        ApiDown,
        SlowWrites,
        Wipe,
        Delete,
        Promote,
        LoseLease,
        Heal,
        Heal,
        Heal,
    ];
    let fault = prop_oneof![10 => prop::sample::select(plain), 1 => (1..=NODES).prop_map(Scale)];
    // A target beyond the last node means the primary.
    prop::collection::vec((fault, 0..2 * NODES, prop_oneof![0..6_usize, 0..60_usize]), 1..14)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: std::env::var("PROPTEST_CASES").map_or(300, |cases| cases.parse().unwrap()), ..Default::default() })]

    #[test]
    fn no_interleaving_of_faults_loses_a_commit_or_lets_two_serve_and_each_heals(instances in 1..=NODES, faults in faults()) {
        let mut world = World::new(instances);
        for &(fault, target, steps) in &faults {
            world.strike(fault, if target < NODES { target } else { world.primary().unwrap_or(0) });
            world.run(steps, target);
        }
        world.strike(Fault::Heal, 0);
        world.run(300, 0);
        let has_lost_a_volume = faults.iter().any(|(fault, ..)| matches!(fault, Fault::Wipe));
        prop_assert!(has_lost_a_volume || world.is_healthy(), "{:?}\n{:?}", world.record, world.nodes.each_ref().map(|node| (&node.server, node.disk.term, node.wal.len())));
    }
}

#[test]
fn a_primary_serves_without_the_api_server_only_while_all_its_replicas_promise() {
    let mut world = World::new(3);
    world.strike(Fault::ApiDown, 0);
    world.run(400, 0);
    assert_eq!(world.primary(), Some(0));
    world.strike(Fault::CutFromPeers, 2);
    world.run(25, 0);
    assert_eq!(world.primary(), None);
}

#[test]
fn a_primary_with_an_empty_volume_follows_and_one_replica_of_two_is_not_enough() {
    let mut world = World::new(3);
    world.strike(Fault::Freeze, 2);
    world.strike(Fault::Wipe, 0);
    world.run(400, 0);
    assert_eq!(world.primary(), None);
    world.strike(Fault::Heal, 0);
    world.run(80, 0);
    assert!(world.is_healthy() && world.primary() != Some(0));
}

#[test]
fn scaling_down_does_not_leave_the_succession_to_a_replica_that_is_away() {
    let mut world = World::new(3);
    world.strike(Fault::Freeze, 1);
    world.strike(Fault::Scale(2), 0);
    world.run(40, 0);
    assert!(world.record.as_ref().unwrap().quorum.replicas.is_empty());
    world.strike(Fault::Heal, 0);
    world.run(40, 0);
    assert!(world.is_healthy());
}

#[test]
fn a_lone_primary_that_has_lost_its_volume_leaves_the_choice_to_a_person() {
    let mut world = World::new(2);
    world.strike(Fault::Scale(1), 0);
    world.run(40, 0);
    world.strike(Fault::Wipe, 0);
    world.strike(Fault::Scale(2), 0);
    world.run(200, 0);
    assert_eq!(world.primary(), None);
    world.request = Request::parse("db-1@2!");
    world.run(40, 0);
    assert!(world.is_healthy() && world.primary() == Some(1));
}
