//! Whole nodes are lost, while clients write. `make node-faults` runs many seeds.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{
    Bucket, Cluster, Namespace, Node, NodeFault, Pod, Workers, Writers, run, seeds, wait_for,
    wait_until,
};

const NOW: &str = "SELECT to_json(clock_timestamp()) #>> '{}'";

#[test]
fn the_service_moves_before_kubernetes_notices_a_lost_node_and_one_command_replaces_its_instance() {
    let _workers = Workers::add(1);
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "--instances 1");
    let lost = Node::of(&cluster.pods()[0]);
    lost.cordon();
    Node::first().uncordon();
    cluster.pg("scale").words("--instances 3").ok();
    let writers = Writers::start(&cluster);
    cluster
        .pg("replace")
        .words("0 --yes")
        .fails(&["it is the primary"]);

    lost.act("power-off");
    cluster.writable_from(2);
    writers.assert_sound(&cluster);
    let old_primary = namespace.get("pod/db-0");
    assert!(old_primary["metadata"]["deletionTimestamp"].is_null());
    assert!(old_primary["metadata"]["labels"]["kubectl-pg.dev/role"].is_null());

    cluster
        .pg("replace")
        .words("db-0 --yes")
        .ok()
        .says(&["has a new instance db-0"]);
    assert_eq!(cluster.healthy_from(2)["readyInstances"], 3);
    writers.assert_sound(&cluster);
}

/// Whose node it is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Primary,
    Replica,
    Leader,
    Archiver,
    PrimaryAndLeader,
}

const VICTIMS: [Victim; 5] = [
    Victim::Primary,
    Victim::Replica,
    Victim::Leader,
    Victim::Archiver,
    Victim::PrimaryAndLeader,
];

fn archiver(namespace: &Namespace) -> Pod {
    wait_for("the archiver", || {
        let pods = namespace.list("pods -l kubectl-pg.dev/run-kind=archive");
        let mut pods = pods.into_iter().map(Pod::from);
        pods.find(|pod| pod.is_running() && !pod.is_terminating())
    })
}

fn node_of(victim: Victim, cluster: &Cluster) -> Node {
    let (primary, replicas) = cluster.primary_and_replicas();
    match victim {
        Victim::Primary => Node::of(&primary),
        Victim::Replica => Node::of(&replicas[0]),
        Victim::Leader => Node::of(&Pod::leader()),
        Victim::Archiver => Node::of(&archiver(cluster.namespace)),
        Victim::PrimaryAndLeader => {
            let node = Node::of(&Pod::leader());
            if let Some(replica) = replicas.iter().find(|replica| Node::of(replica) == node) {
                cluster.pg("promote").arg(replica.name()).ok();
            }
            node
        }
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn after_any_fault_of_a_node_no_commit_is_lost_no_two_serve_the_archive_is_whole_and_all_heals() {
    let workers = Workers::add(3);
    workers.move_the_controller();
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.store("s3", &bucket.url(), "");
    let cluster = Cluster::create(&namespace, "db", "--archive");
    let mut nodes = Vec::from_iter(cluster.pods().iter().map(|pod| Node::of(pod).0));
    nodes.sort();
    assert_eq!(nodes, ["node1", "node2", "node3"]);
    let writers = Writers::start(&cluster);

    for seed in seeds(&[0, 9, 18, 3]) {
        let started_at = Instant::now();
        let fault = NodeFault::ALL[seed % NodeFault::ALL.len()];
        let victim = VICTIMS[seed % VICTIMS.len()];
        // A brief fault ends about when the Lease runs out. Any other lasts until writes are back.
        let is_brief = seed / (NodeFault::ALL.len() * VICTIMS.len()) % 2 == 1;
        let moment =
            Duration::from_millis(StdRng::seed_from_u64(seed as u64).random_range(3_000..11_000));
        let node = node_of(victim, &cluster);
        let term = cluster.term();
        let has_the_primary = Node::of(&cluster.primary_and_replicas().0) == node;
        println!("seed {seed}: {fault:?} of {}, with the {victim:?}", node.0);

        // A server that was frozen can commit in the instant before its watchdog runs. Only the quorum
        // stops that.
        writers.test_fencing(fault != NodeFault::Freeze);
        fault.begin(&node);
        if is_brief || !has_the_primary {
            std::thread::sleep(moment);
        }
        if !is_brief {
            cluster.writable_from(term + i64::from(has_the_primary));
            writers.wait_for_writes();
        }
        fault.end(&node);

        writers.wait_for_writes();
        // The status lags, so health counts only once every instance has a later row.
        writers.wait_for_a_row_everywhere(&cluster, seed);
        cluster.healthy_from(term);
        let commits = writers.assert_sound(&cluster);
        let windows = namespace.wait_for_window("db", &cluster.session().sql(NOW));
        assert_eq!(windows.len(), 1, "the archive has a gap: {windows:?}");
        println!(
            "seed {seed}: term {}, all {commits} commits, {:.0?}",
            cluster.term(),
            started_at.elapsed()
        );
    }

    drop(writers);
    let ledger = "SELECT count(*), sum(id) FROM ledger";
    let mut session = cluster.session();
    session.sql("REVOKE INSERT ON ledger FROM app");
    let rows = session.sql(&format!("LOCK ledger; {ledger}"));
    namespace.wait_for_window("db", &session.sql(NOW));
    let copy = Cluster::create(&namespace, "copy", "--instances 1 --from db --at latest");
    assert_eq!(copy.session().sql(ledger), rows);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_archiver_and_a_trial_whose_node_stays_lost_go_on_elsewhere() {
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    namespace.store("s3", &bucket.url(), "");
    let cluster = Cluster::create(&namespace, "db", "--instances 1");

    let _workers = Workers::add(1);
    cluster.pg("set").words("--archive").ok();
    let lost = Node::of(&archiver(&namespace));
    namespace.wait_for_condition("pgarchive/db", "Ready", "Healthy");
    // The trial's pod is placed on the node before Kubernetes notices the loss.
    lost.act("power-off");
    cluster
        .pg("set")
        .words("--parameter work_mem=7MB --no-wait")
        .ok();
    wait_until("the trial's pod", || {
        let mut pods = namespace.list("pods").into_iter().map(Pod::from);
        pods.any(|pod| {
            pod.name().starts_with("db-trial-") && pod.object["spec"]["nodeName"] == lost.0
        })
    });
    Node::first().uncordon();

    cluster.healthy_from(1);
    let mut session = cluster.session();
    assert_eq!(session.sql("SHOW work_mem"), "7MB");
    session.sql("CREATE TABLE later ()");
    let now = session.sql(NOW);
    session.sql("DROP TABLE later");
    assert_eq!(namespace.wait_for_window("db", &now).len(), 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn two_instances_go_to_two_zones_even_if_one_zone_has_most_nodes() {
    let _workers = Workers::add(3);
    Node::first().uncordon();
    let zone = "topology.kubernetes.io/zone";
    run(&format!(
        "kubectl label --overwrite nodes node node1 node2 {zone}=large"
    ))
    .ok();
    let namespace = Namespace::new();
    for name in ["one", "two", "three"] {
        let cluster = Cluster::create(&namespace, name, "--instances 2");
        let nodes = Vec::from_iter(cluster.pods().iter().map(Node::of));
        let in_the_small_zone = nodes.iter().filter(|node| **node == Node::worker(3));
        assert_eq!(in_the_small_zone.count(), 1, "{nodes:?}");
    }
    run(&format!("kubectl label node node {zone}-")).ok();
}
