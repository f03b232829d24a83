//! The property test of the protocol, and one test for each case that needs a special rule.

use pg_api::cluster::record::QuorumState;
use proptest::prelude::*;

use super::faults::{self, Fault::*};
use super::{NODES, World};
use crate::protocol::{Action, Mode, StopReason};

impl World {
    #[track_caller]
    fn assert_heals(&mut self) {
        self.inject(Heal, 0);
        assert!(self.run_until(Self::is_healthy), "{}", self.describe());
    }

    fn describe(&self) -> String {
        let nodes = self.nodes.iter().map(|node| {
            let state = &node.volume.state;
            format!(
                "\n{} records, term {}, {:?}, {:?}",
                node.volume.wal.len(),
                state.term,
                state.promotion,
                node.server
            )
        });
        format!(
            "{:?}\n{:?}{}",
            self.record,
            self.reports,
            nodes.collect::<String>()
        )
    }

    fn has_done(&self, n: usize, action: Action) -> bool {
        self.actions.contains(&(n, action))
    }
}

/// Three healthy instances with db-0 as their primary, and an empty list of actions.
fn three() -> World {
    let mut world = World::new(3);
    world.actions.clear();
    world
}

fn cases() -> u32 {
    std::env::var("PROPTEST_CASES").map_or(300, |cases| cases.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: cases(), ..Default::default() })]

    #[test]
    fn no_interleaving_of_faults_loses_a_commit_or_lets_two_serve_and_each_heals(
        instances in 1..=NODES,
        faults in faults::random(),
    ) {
        let mut world = World::new(instances);
        for &(fault, target, steps) in &faults {
            let node = if target < NODES { target } else { world.primary().unwrap_or(0) };
            world.inject(fault, node);
            world.run(steps, target);
        }
        world.inject(Heal, 0);
        world.run(200, 0);
        let has_lost_a_volume = faults.iter().any(|(fault, ..)| matches!(fault, Wipe | Damage));
        let is_settled = |world: &World| {
            world.is_healthy() || (has_lost_a_volume && world.has_lost_too_many_volumes())
        };
        prop_assert!(world.run_until(is_settled), "{}", world.describe());
    }
}

#[test]
fn a_primary_serves_without_the_api_server_only_while_all_its_replicas_promise() {
    let mut world = three();
    world.inject(ApiDown, 0);
    world.run(400, 0);
    assert_eq!(world.primary(), Some(0));
    world.inject(CutFromPeers, 2);
    world.run(25, 0);
    assert_eq!(world.primary(), None);
}

#[test]
fn a_primary_with_an_empty_volume_follows_and_one_replica_of_two_is_not_enough() {
    let mut world = three();
    world.inject(Freeze, 2);
    world.inject(Wipe, 0);
    world.run(400, 0);
    assert_eq!(world.primary(), None);
    world.assert_heals();
    assert_ne!(world.primary(), Some(0));
}

#[test]
fn scaling_down_does_not_leave_the_succession_to_a_replica_that_is_away() {
    let mut world = three();
    world.inject(Freeze, 1);
    world.inject(Scale(2), 0);
    world.run(40, 0);
    assert!(world.record.as_ref().unwrap().quorum.replicas.is_empty());
    world.assert_heals();
}

#[test]
fn a_lone_primary_that_has_lost_its_volume_leaves_the_choice_to_a_person() {
    let mut world = World::new(2);
    world.inject(Scale(1), 0);
    world.run(40, 0);
    world.inject(Wipe, 0);
    world.inject(Scale(2), 0);
    world.run(200, 0);
    assert_eq!(world.primary(), None);
    world.request_promotion(1, true);
    world.assert_heals();
    assert_eq!(world.primary(), Some(1));
}

#[test]
fn a_hung_server_is_killed_whether_it_leads_follows_or_is_stopping() {
    for (n, is_deleted) in [(0, false), (1, false), (1, true)] {
        let mut world = three();
        world.inject(Hang, n);
        if is_deleted {
            world.inject(Delete, n);
        }
        world.assert_heals();
        assert!(world.has_done(n, Action::Kill));
        assert_eq!(world.has_done(n, Action::Stop(None)), is_deleted);
    }
}

#[test]
fn a_server_that_hangs_in_its_promotion_is_killed() {
    let mut world = three();
    world.inject(Delete, 0);
    let is_promoting = |world: &World, n: usize| world.nodes[n].server.mode == Mode::Primary;
    assert!(world.run_until(|world| is_promoting(world, 1) || is_promoting(world, 2)));
    let promoting = if is_promoting(&world, 1) { 1 } else { 2 };
    world.inject(Hang, promoting);
    world.assert_heals();
    assert!(world.has_done(promoting, Action::Kill));
}

#[test]
fn a_hung_replica_does_not_hold_up_an_election_for_ever() {
    let mut world = three();
    world.inject(Hang, 1);
    world.inject(Wipe, 0);
    world.assert_heals();
}

#[test]
fn a_replica_is_cloned_again_when_its_wal_is_gone_or_its_data_is_damaged() {
    let mut world = three();
    world.inject(CutFromPeers, 1);
    world.run(10, 0);
    world.inject(RemoveWal, 0);
    world.assert_heals();
    world.inject(Damage, 2);
    world.assert_heals();
    assert!(world.has_done(1, Action::Clone) && world.has_done(2, Action::Clone));
}

#[test]
fn the_last_primary_recovers_when_no_standby_can_start_up() {
    let mut world = three();
    world.inject(Overflow, 0);
    world.run(10, 0);
    world.inject(CrashAll, 0);
    world.assert_heals();
    assert!(world.has_done(0, Action::Recover));
}

#[test]
fn a_standby_that_cannot_start_up_after_a_failover_is_cloned_again() {
    let mut world = World::new(5);
    world.inject(Overflow, 0);
    world.run(10, 0);
    world.inject(Freeze, 0);
    world.inject(CrashServer, 4);
    world.actions.clear();
    assert!(
        world.run_until(|world| world.has_done(4, Action::Clone)),
        "{}",
        world.describe()
    );
    world.assert_heals();
}

#[test]
fn a_lower_limit_restarts_the_new_primary_once_more() {
    let mut world = three();
    world.inject(Parameter("max_connections", "50"), 0);
    world.assert_heals();
    assert!(world.has_done(
        world.primary().unwrap(),
        Action::Stop(Some(StopReason::Restart))
    ));
    assert!(
        world.nodes[..3]
            .iter()
            .all(|node| node.process.max_connections == 50)
    );
}

#[test]
fn a_stored_parameter_that_would_end_replication_causes_no_failover() {
    let mut world = three();
    world.inject(Parameter("max_wal_senders", "0"), 0);
    world.assert_heals();
    world.run(400, 0);
    assert_eq!(
        world.record.as_ref().unwrap().term,
        2,
        "the rollout has one switchover"
    );
}

#[test]
fn after_alter_system_only_the_primary_can_succeed_itself_until_the_replicas_have_caught_up() {
    let mut world = three();
    world.inject(CutFromPeers, 0);
    world.inject(AlterSystem, 0);
    world.run(2, 0);
    assert_eq!(world.quorum_state(), Some(QuorumState::Lapsed));
    world.inject(Freeze, 0);
    world.run(400, 0);
    assert_eq!(world.primary(), None);
    assert!(
        world.reports["db-1"]
            .message
            .as_ref()
            .unwrap()
            .contains("synchronous_standby_names")
    );
    world.assert_heals();
    assert_eq!(world.primary(), Some(0));

    world.inject(Freeze, 0);
    assert!(
        world.run_until(|world| world.primary().is_some()),
        "the quorum counts again"
    );
}

#[test]
fn a_quorum_that_an_earlier_release_never_checked_is_not_trusted_over_its_primary() {
    let mut world = three();
    world.nodes[0].process.has_senders = false;
    world.run(8, 0);
    // That release drops the field whenever it writes the record.
    world.record.as_mut().unwrap().quorum_state = QuorumState::Unchecked;
    world.version += 1;
    world.inject(Restart, 0);
    world.assert_heals();
    assert_eq!(world.primary(), Some(0));
}

#[test]
fn a_new_primary_that_is_lost_before_any_replica_has_passed_its_fork_is_replaced() {
    let mut world = three();
    world.inject(Delete, 0);
    let new_primary = |world: &World| {
        (1..3).find(|&n| world.record.as_ref().unwrap().last_primary() == super::name(n))
    };
    assert!(world.run_until(|world| new_primary(world).is_some()));
    let lost = new_primary(&world).unwrap();
    world.inject(Freeze, lost);
    assert!(
        world.run_until(|world| world.primary().is_some()),
        "{}",
        world.describe()
    );
    world.assert_heals();
    assert!(world.has_done(lost, Action::Clone));
}
