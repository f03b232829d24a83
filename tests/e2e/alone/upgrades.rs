//! A major upgrade loses its node or its controller, while clients write.

use serde_json::Value;

use crate::harness::{
    Bucket, Cluster, Namespace, Node, NodeFault, Pod, SYSTEM, UpgradeStep, Workers, Writers,
    assert_says, run, wait_until,
};

const MAJOR: &str = "SELECT current_setting('server_version_num')::int / 10000";

fn is_running_pg_upgrade(record: &Value) -> bool {
    record["holder"]["name"] == "upgrade"
}

fn is_handing_over(record: &Value) -> bool {
    record["handover"]["Prepared"].is_object()
}

fn has_switched(record: &Value) -> bool {
    record["upgraded"].is_object()
}

fn begin_an_upgrade(cluster: &Cluster) {
    cluster
        .pg("upgrade")
        .words("--yes --no-backup --no-wait --version 18")
        .ok();
    cluster.running_pod_of("upgrade");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_lost_node_leaves_the_old_major_serving_and_after_the_switch_the_new_one_comes_back() {
    let _workers = Workers::add(3);
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "--version 17");
    let writers = Writers::start(&cluster);

    let cases = [
        (NodeFault::Partition, UpgradeStep::Copy),
        (NodeFault::Freeze, UpgradeStep::PgUpgrade),
        (NodeFault::PowerOff, UpgradeStep::Switch),
        (NodeFault::PowerOff, UpgradeStep::PgUpgrade),
    ];
    for (number, (fault, step)) in cases.into_iter().enumerate() {
        let (primary, _) = cluster.primary_and_replicas();
        let node = Node::of(&primary);
        let term = cluster.term();
        begin_an_upgrade(&cluster);
        let cut_off = cluster.bring_an_upgrade_to(step, &primary);
        fault.begin(&node);
        drop(cut_off);

        cluster.writable_from(term + 1);
        writers.assert_sound(&cluster);
        assert_eq!(cluster.session().sql(MAJOR), "17");
        let failure = namespace.wait_for_condition(&cluster.object, "Ready", "UpgradeFailed");
        assert_says(&failure, &["stays on 17", "the node of its Job was lost"]);

        let is_gone_for_good = number == cases.len() - 1;
        if is_gone_for_good {
            cluster.pg("replace").arg(primary.name()).arg("--yes").ok();
        }
        fault.end(&node);
        writers.wait_for_a_row_everywhere(&cluster, number);
        namespace.wait_for(&cluster.object, "its instances", |found| {
            found["status"]["readyInstances"] == 3
        });
        println!(
            "{fault:?} of {} at {step:?}: {} commits",
            node.0,
            writers.assert_sound(&cluster)
        );
    }

    cluster.pg("promote").ok();

    // The upgrade needs no new pod on the primary's node.
    let node = Node::of(&cluster.primary_and_replicas().0);
    node.cordon();
    begin_an_upgrade(&cluster);
    wait_until("the switch", || has_switched(&cluster.record()));
    NodeFault::PowerOff.begin(&node);
    namespace.wait_for_condition(&cluster.object, "Ready", "NoPrimary");
    NodeFault::PowerOff.end(&node);
    node.uncordon();
    writers.wait_for_a_row_everywhere(&cluster, cases.len());
    cluster.healthy_from(1);
    writers.assert_sound(&cluster);
    assert_eq!(cluster.session().sql(MAJOR), "18");
}

fn kill_the_controller() {
    let leader = Pod::leader();
    leader.destroy();
    wait_until("another leader", || Pod::leader().name() != leader.name());
}

fn scale_the_controller(replicas: &Value) {
    run(&format!(
        "kubectl scale deployment/pg-controller -n {SYSTEM} --replicas {replicas}"
    ))
    .ok();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn without_a_controller_the_old_major_serves_and_a_new_controller_goes_on_at_any_step() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.store("s3", &bucket.url(), "");
    let cluster = Cluster::create(&namespace, "db", "--version 17");
    let writers = Writers::start(&cluster);

    let controller = run(&format!(
        "kubectl get deployment/pg-controller -n {SYSTEM} -o json"
    ))
    .json();
    begin_an_upgrade(&cluster);
    scale_the_controller(&0.into());
    wait_until("the handover", || is_handing_over(&cluster.record()));
    wait_until("the Job to give up", || {
        !is_running_pg_upgrade(&cluster.record())
    });
    wait_until("a primary", || cluster.record()["holder"].is_object());
    scale_the_controller(&controller["spec"]["replicas"]);
    writers.assert_sound(&cluster);
    assert_eq!(cluster.session().sql(MAJOR), "17");
    let failure = namespace.wait_for_condition(&cluster.object, "Ready", "UpgradeFailed");
    assert_says(&failure, &["did not start with the new image in time"]);

    cluster
        .pg("upgrade")
        .words("--yes --no-wait --version 18")
        .ok();
    cluster.running_pod_of("check-upgrade");
    kill_the_controller();
    wait_until("the backup", || !namespace.list("pgbackup").is_empty());
    kill_the_controller();
    wait_until("the handover", || is_handing_over(&cluster.record()));
    kill_the_controller();
    wait_until("the switch", || has_switched(&cluster.record()));
    kill_the_controller();

    cluster.healthy_from(1);
    writers.assert_sound(&cluster);
    assert_eq!(cluster.session().sql(MAJOR), "18");
    assert_eq!(namespace.list("pgbackup").len(), 1);
}
