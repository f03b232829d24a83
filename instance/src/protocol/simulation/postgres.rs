//! The simulated PostgreSQL: what it does by itself, what the agent sees of it, and what each
//! action does to it.

use std::time::Duration;

use pg_api::cluster::parameters::value;
use pg_api::cluster::record::Record;

use super::{NODES, Node, STEP, Volume, World, name};
use crate::config::Config;
use crate::protocol::{Action, Mode, Outcome, Promotion, ServerState, TimelineStart, VolumeState};

impl Node {
    /// What the agent's real configuration makes of a parameter.
    fn setting(&self, parameter: &str, default: i64) -> i64 {
        let config = Config::new("", &self.parameters);
        config
            .parameters
            .get(parameter)
            .and_then(|text| value::integer(text))
            .unwrap_or(default)
    }

    fn start(&mut self, server: ServerState) {
        self.stop_server(server);
        self.process.max_connections = self.setting("max_connections", 100);
        self.process.wanted_connections = self.process.max_connections;
        self.process.has_senders = self.setting("max_wal_senders", 10) > 0;
        if self.server.mode == Mode::Standby {
            self.process.max_connections = self
                .process
                .max_connections
                .max(self.volume.needed_connections);
        }
    }
}

impl World {
    /// True if the server of `from` can talk to the primary `to`.
    fn reaches(&self, from: usize, to: usize) -> bool {
        let is_up = |n: usize| !self.nodes[n].is_frozen && !self.nodes[n].network.has_no_peers;
        from != to && is_up(from) && is_up(to) && self.nodes[to].server.timeline_start.is_some()
    }

    fn append_wal(&mut self, n: usize) {
        self.last_record += 1;
        self.nodes[n].volume.wal.push(self.last_record);
        if self.nodes[n].process.is_overflowed {
            self.overflowed.insert(self.last_record);
        }
    }

    /// One round of a primary's work: promises, a commit, and replication. A primary that has just
    /// been unfrozen gets this far before its watchdog runs.
    pub fn serve(&mut self, p: usize) {
        let primary = &self.nodes[p];
        if primary.server.mode != Mode::Primary {
            return;
        }
        let Some(term) = primary.fence.primary_term else {
            return;
        };
        let replicas = Vec::from_iter((0..NODES).filter(|&r| self.reaches(r, p)));
        for &r in &replicas {
            let lease = self.nodes[p].fence.lease;
            let replica = &mut self.nodes[r].fence;
            if replica.lease == lease && replica.promise(term, self.now, lease) {
                self.nodes[p]
                    .fence
                    .note_promise(&name(r), term, self.now, lease);
            }
        }
        if self.nodes[p].process.is_hung {
            return;
        }
        if self.nodes[p].server.accepts_clients {
            self.append_wal(p);
        }
        self.nodes[p].server.streaming.clear();
        for r in replicas {
            if self.nodes[r].server.following == Some(term) && self.stream(p, r) {
                self.nodes[p].server.streaming.insert(name(r));
            }
        }
        self.acknowledge(p, term);
    }

    /// Sends WAL from the primary `p` to the replica `r`. Returns true if the replica streams.
    fn stream(&mut self, p: usize, r: usize) -> bool {
        let [primary, replica] = self.nodes.get_disjoint_mut([p, r]).unwrap();
        if replica.process.is_hung || !primary.process.has_senders {
            return false;
        }
        if replica.volume.wal.len() < primary.volume.oldest_kept {
            replica.server.needs_clone = true;
            return false;
        }
        replica.volume.needed_connections = primary.process.max_connections;
        if replica.process.max_connections < primary.process.max_connections {
            replica.stop_server(ServerState::default());
            return false;
        }
        replica.server.disconnected_for = Duration::ZERO;
        // Each replica misses some rounds, so that they differ.
        if !(self.last_record + r as u64).is_multiple_of(3) || primary.is_terminating {
            let missing = primary.volume.wal.strip_prefix(&replica.volume.wal[..]);
            replica
                .volume
                .wal
                .extend(missing.expect("a replica follows a history that it is not part of"));
            replica.volume.state.awaits_first_startup = false;
        }
        true
    }

    fn acknowledge(&mut self, p: usize, term: u64) {
        let Node {
            server,
            volume,
            process,
            ..
        } = &self.nodes[p];
        let quorum_has = |length: usize| {
            let counts = |r: &usize| {
                server.quorum.replicas.contains(&name(*r)) && server.streaming.contains(&name(*r))
            };
            let having = (0..NODES)
                .filter(counts)
                .filter(|&r| self.nodes[r].volume.wal.len() >= length);
            having.count() >= server.quorum.acks
        };
        let is_newest = term == self.ledger.newest_primary_term;
        let waits = server.quorum.acks > 0 && process.has_senders;
        if server.accepts_clients && volume.overrides_the_quorum {
            if is_newest
                && self
                    .record
                    .as_ref()
                    .is_some_and(|record| record.term == term)
            {
                self.ledger.unprotected = volume.wal.clone();
            }
        } else if server.accepts_clients && (!waits || quorum_has(volume.wal.len())) {
            assert!(
                is_newest || !waits,
                "a deposed primary has acknowledged a commit"
            );
            if is_newest {
                self.ledger.acknowledged = volume.wal.clone();
            }
        }
        let is_proved = quorum_has(process.quorum_proof_length);
        let is_quorum_missing = !quorum_has(0);
        let server = &mut self.nodes[p].server;
        server.is_quorum_proved = is_proved;
        server.quorum_missing_for = if is_quorum_missing {
            server.quorum_missing_for + STEP
        } else {
            Duration::ZERO
        };
    }

    /// The watchdog, and what the agent finds out before each turn.
    pub fn observe(&mut self, n: usize) {
        let cannot_start_up = self.cannot_start_up(n);
        let node = &mut self.nodes[n];
        if node.server.accepts_clients && !node.fence.may_serve(self.now) {
            node.stop_server(ServerState::default());
        }
        let Node {
            server,
            volume,
            process,
            ..
        } = node;
        let was_overridden = std::mem::take(&mut volume.overrides_the_quorum);
        if was_overridden && server.mode != Mode::Standby {
            volume.state.has_quorum_lapsed = true;
            server.is_quorum_proved = false;
            process.quorum_proof_length = volume.wal.len();
        }
        let is_starting_up = server.mode == Mode::Standby && !server.has_started_up;
        if process.is_hung || is_starting_up && cannot_start_up {
            server.silent_for += STEP;
            return;
        }
        server.silent_for = Duration::ZERO;
        let is_raised = process.max_connections > process.wanted_connections;
        match server.mode {
            Mode::Standby => {
                server.has_started_up = true;
                server.needs_restart =
                    is_raised && process.max_connections > volume.needed_connections;
                if server.following.is_some() {
                    server.disconnected_for += STEP;
                } else {
                    server.wal_end = Some(volume.wal.len() as u64);
                    server.replay_end = server.wal_end;
                }
            }
            Mode::Primary => {
                server.is_quorum_in_force = true;
                server.needs_restart = is_raised;
                volume.needed_connections = process.max_connections;
                if server.is_quorum_proved {
                    volume.state.has_quorum_lapsed = false;
                }
                if server.timeline_start.is_none() {
                    server.timeline_start = Some(TimelineStart {
                        timeline: 1,
                        lsn: volume.wal.len() as u64,
                    });
                    self.append_wal(n);
                }
            }
            _ => {}
        }
    }

    pub fn act(&mut self, n: usize, action: Action, record: &Record) -> Outcome {
        let node = &mut self.nodes[n];
        match action {
            Action::InstallUpgrade => unreachable!("no simulated upgrade is completed"),
            Action::Wait(_) | Action::Write(_) => return Outcome::Idle,
            Action::Initdb => {
                node.prepared_wal = vec![0];
                node.server.mode = Mode::DataPrepared(0);
                assert!(
                    self.nodes.iter().all(|node| !node.volume.state.has_data),
                    "initdb runs though there is data"
                );
                self.ledger = super::Ledger {
                    has_been_scaled: self.ledger.has_been_scaled,
                    ..Default::default()
                };
            }
            Action::Clone | Action::Rewind => {
                return self.copy_from_primary(n, action == Action::Rewind, record);
            }
            Action::InstallData(term) => {
                let state = VolumeState {
                    has_data: true,
                    term,
                    promotion: None,
                    has_quorum_lapsed: false,
                    ..node.volume.state.clone()
                };
                node.volume = Volume {
                    state,
                    wal: std::mem::take(&mut node.prepared_wal),
                    ..Default::default()
                };
                node.stop_server(ServerState::default());
            }
            Action::StartStandby if node.volume.is_damaged => {
                node.server.needs_clone = record.serving().is_some();
                return Outcome::Idle;
            }
            Action::StartStandby => node.start(ServerState {
                mode: Mode::Standby,
                ..Default::default()
            }),
            Action::StartPrimary if node.volume.is_damaged => return Outcome::Idle,
            Action::StartPrimary => {
                node.start(ServerState {
                    mode: Mode::Primary,
                    quorum: record.quorum.clone(),
                    ..Default::default()
                });
                node.process.quorum_proof_length = node.volume.wal.len();
            }
            Action::Recover => {
                node.start(ServerState {
                    mode: Mode::Standby,
                    is_recovered: true,
                    ..Default::default()
                });
                self.append_wal(n);
            }
            Action::StartStreaming => {
                node.volume.state.follow(record);
                node.server.following = Some(record.term);
                node.server.wal_end = None;
                node.server.replay_end = None;
            }
            Action::StopStreaming => {
                node.server.following = None;
                node.server.disconnected_for = Duration::ZERO;
            }
            Action::MarkDataUnusable => node.server.needs_clone = true,
            Action::Promote(from, quorum) => {
                node.volume.state.promotion = Some(Promotion {
                    term: record.term,
                    from,
                });
                node.server = ServerState {
                    mode: Mode::Primary,
                    quorum,
                    ..Default::default()
                };
                node.process.quorum_proof_length = node.volume.wal.len() + 1;
            }
            Action::AcceptClients => {
                node.server.accepts_clients = true;
                self.ledger
                    .note_new_primary(&name(n), record.term, &node.volume.wal);
                let serving = self
                    .nodes
                    .iter()
                    .filter(|node| node.server.accepts_clients && node.fence.may_serve(self.now));
                assert_eq!(serving.count(), 1, "two primaries may serve");
            }
            Action::ApplyQuorum(quorum) => {
                node.server.quorum = quorum;
                node.server.is_quorum_proved = false;
                node.process.quorum_proof_length = node.volume.wal.len();
            }
            Action::Stop(_) if node.process.is_hung => {
                node.server = ServerState {
                    mode: Mode::Stopping,
                    ..Default::default()
                };
            }
            Action::Stop(stop_reason) => {
                let shutdown_checkpoint = stop_reason
                    .is_some()
                    .then(|| node.volume.wal.len() as u64 - 1);
                let ServerState {
                    wal_end,
                    replay_end,
                    needs_clone,
                    ..
                } = node.server;
                node.stop_server(ServerState {
                    stop_reason,
                    shutdown_checkpoint,
                    wal_end,
                    replay_end,
                    needs_clone,
                    ..Default::default()
                });
            }
            Action::Kill => node.stop_server(ServerState::default()),
        }
        Outcome::Acted
    }

    /// The old data is touched only once the primary has answered.
    fn copy_from_primary(&mut self, n: usize, is_rewind: bool, record: &Record) -> Outcome {
        let is_source = |&p: &usize| name(p) == record.last_primary() && self.reaches(n, p);
        let Some(p) = (0..NODES)
            .find(is_source)
            .filter(|&p| !self.nodes[p].process.is_hung)
        else {
            return Outcome::Idle;
        };
        self.nodes[n].prepared_wal = self.nodes[p].volume.wal.clone();
        let node = &mut self.nodes[n];
        node.volume.state.has_data = false;
        node.volume.state.awaits_first_startup = is_rewind;
        node.stop_server(ServerState {
            mode: Mode::DataPrepared(record.term),
            ..Default::default()
        });
        Outcome::Acted
    }
}
