//! What can happen to a simulated cluster.

use pg_api::cluster::record::{Record, Request};
use pg_api::cluster::upgrade::Handover;
use proptest::prelude::*;

use super::{NODES, Network, Volume, World, name};
use crate::protocol::{Mode, ServerState};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Restart,
    CrashServer,
    CrashAll,
    Freeze,
    /// The server answers nothing until it is killed. Its agent goes on.
    Hang,
    CutFromApi,
    CutFromPeers,
    CutFromAll,
    ApiDown,
    /// Its writes to the Lease arrive late, and it never hears whether they did.
    SlowWrites,
    Wipe,
    /// Its server dies, and can never start again with this data.
    Damage,
    /// A primary removes all the WAL that it has so far.
    RemoveWal,
    /// A client begins a transaction with many subtransactions.
    Overflow,
    /// Someone empties synchronous_standby_names, and reloads.
    AlterSystem,
    /// A value of `spec.parameters`, as an earlier release may have stored it.
    Parameter(&'static str, &'static str),
    Delete,
    Scale(usize),
    Promote,
    LoseLease,
    LeaseSeconds(Option<i32>),
    /// The Job of a major upgrade asks the primary to stop, and dies.
    RequestHandover,
    Heal,
}

use Fault::*;

impl World {
    pub fn inject(&mut self, fault: Fault, n: usize) {
        let node = &mut self.nodes[n];
        let is_running = matches!(node.server.mode, Mode::Standby | Mode::Primary);
        match fault {
            Restart => self.restart(n),
            CrashServer => node.stop_server(ServerState::default()),
            CrashAll => (0..NODES).for_each(|n| self.restart(n)),
            Freeze => node.is_frozen = true,
            Hang => node.process.is_hung = is_running,
            CutFromApi => node.network.has_no_api = true,
            CutFromPeers => node.network.has_no_peers = true,
            CutFromAll => {
                node.network.has_no_api = true;
                node.network.has_no_peers = true;
            }
            ApiDown => self
                .nodes
                .iter_mut()
                .for_each(|node| node.network.has_no_api = true),
            SlowWrites => node.network.is_slow = true,
            Wipe => {
                node.volume = Volume::default();
                self.restart(n);
            }
            Damage => {
                node.volume.is_damaged = node.volume.state.has_data;
                node.stop_server(ServerState::default());
            }
            RemoveWal => node.volume.oldest_kept = node.volume.wal.len(),
            Overflow => node.process.is_overflowed = node.server.accepts_clients,
            AlterSystem => node.volume.overrides_the_quorum = is_running,
            Parameter(name, value) => {
                self.parameters.insert(name.into(), value.into());
            }
            Delete => node.is_terminating = true,
            Scale(instances) => {
                self.instances = instances;
                self.ledger.has_been_scaled = true;
            }
            Promote => self.request_promotion(n, false),
            LoseLease => {
                self.version += 1;
                self.record = None;
                self.reports.clear();
            }
            LeaseSeconds(seconds) => self.lease_seconds = seconds,
            RequestHandover => {
                if let Some(record) = self
                    .record
                    .clone()
                    .filter(|record| record.serving().is_some())
                {
                    let requested = Record {
                        revision: record.revision + 1,
                        handover: Some(Handover::Requested),
                        ..record
                    };
                    self.write(self.version, &requested);
                }
            }
            Heal => self.heal(),
        }
    }

    pub fn request_promotion(&mut self, n: usize, is_forced: bool) {
        self.request = self.record.as_ref().map(|record| Request {
            instance: name(n),
            term: record.term,
            is_forced,
        });
    }

    fn heal(&mut self) {
        // A primary with no replica is never killed for hanging, because nothing could replace it.
        let is_alone = self
            .record
            .as_ref()
            .is_none_or(|record| record.quorum.replicas.is_empty());
        for node in &mut self.nodes {
            node.is_frozen = false;
            node.network = Network::default();
            node.process.is_overflowed = false;
            match node.server.mode {
                Mode::Primary if is_alone => node.process.is_hung = false,
                // Nor is a standby that has not started up, because it may be replaying much WAL.
                Mode::Standby if is_alone || !node.server.has_started_up => {
                    node.process.is_hung = false
                }
                _ => {}
            }
        }
        for (version, record) in std::mem::take(&mut self.late_writes) {
            self.write(version, &record);
        }
    }
}

/// Random faults, each with its target node and the number of steps until the next fault. A target
/// beyond the last node means the primary.
pub fn random() -> impl Strategy<Value = Vec<(Fault, usize, usize)>> {
    let plain = vec![
        Restart,
        CrashServer,
        CrashAll,
        Freeze,
        Hang,
        CutFromApi,
        CutFromPeers,
        CutFromAll,
        ApiDown,
        SlowWrites,
        Wipe,
        Damage,
        RemoveWal,
        Overflow,
        AlterSystem,
        AlterSystem,
        Delete,
        Promote,
        LoseLease,
        RequestHandover,
    ];
    let parameters = vec![
        Parameter("max_connections", "50"),
        Parameter("max_connections", "200"),
        Parameter("max_wal_senders", "0"),
    ];
    let fault = prop_oneof![
        20 => prop::sample::select(plain),
        4 => prop::sample::select(vec![None, Some(3), Some(20)]).prop_map(LeaseSeconds),
        2 => prop::sample::select(parameters),
        2 => (1..=NODES).prop_map(Scale),
        4 => Just(Heal),
    ];
    let steps = prop_oneof![4 => 0..6_usize, 4 => 0..60_usize, 1 => 0..200_usize];
    prop::collection::vec((fault, 0..2 * NODES, steps), 1..14)
}
