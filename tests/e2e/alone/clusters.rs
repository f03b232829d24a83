//! The controller writes nothing for a healthy cluster, and can be installed without clusters.

use serde_json::Value;

use crate::harness::{
    Cluster, IMAGE, Namespace, Pod, SYSTEM, Scene, Writers, assert_says,
    assert_serves_the_shipped_metrics, run, testbed, unique,
};

/// The controller's writes, from the API server's audit log. Dry runs do not count: they are how
/// the controller asks whether a Secret exists.
fn writes_in(namespace: &Namespace) -> Vec<String> {
    let path = format!("{}/log/controller-writes.json", testbed("CLUSTER_STATE"));
    let log = std::fs::read_to_string(path).unwrap();
    let entries = log
        .lines()
        .filter(|line| line.contains(&namespace.name))
        .filter_map(|line| serde_json::from_str(line).ok());
    let requests = entries.map(|entry: Value| format!("{} {}", entry["verb"], entry["requestURI"]));
    requests
        .filter(|request| !request.contains("dryRun=All"))
        .collect()
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_healthy_cluster_is_reconciled_a_hundred_times_with_no_write() {
    let namespace = Namespace::new();
    let leader = Pod::leader();
    let cluster = Cluster::create(&namespace, "db", "--instances 2");
    let reconciles = || {
        let metrics = leader.fetch("metrics");
        let name = r#"kubectl_pg_reconciles_total{kind="PostgresCluster",result="success"} "#;
        let value = metrics.lines().find_map(|line| line.strip_prefix(name));
        value.unwrap().parse::<u64>().unwrap()
    };
    namespace.wait_for(&cluster.object, "no lag", |found| {
        found["status"]["members"][1]["lagBytes"] == 0
    });
    namespace.wait_for_reason("pgconnection/db", "Configured");
    // WAL that is on its way to the replica must not change the status.
    let _writers = Writers::start(&cluster);
    let before = writes_in(&namespace);
    let goal = reconciles() + 100;
    let status = cluster.status();
    assert!(
        before
            .iter()
            .any(|request| request.contains("/statefulsets/db"))
    );
    while reconciles() < goal {
        let nudged = namespace.kubectl(&format!(
            "annotate -o json --overwrite {} nudge={}",
            cluster.object,
            unique("n")
        ));
        assert_eq!(nudged.json()["status"], status);
    }
    assert_eq!(writes_in(&namespace)[before.len()..], [""; 0]);

    let metrics = leader.fetch("metrics");
    assert_serves_the_shipped_metrics(&metrics, |name| name.starts_with("kubectl_pg_cluster_"));
    let of = format!("namespace=\"{}\",cluster=\"db\"", namespace.name);
    assert_says(
        &metrics,
        &[
            &format!("cluster_ready_instances{{{of}}} 2"),
            &format!("cluster_writable{{{of}}} 1"),
        ],
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_installation_for_backups_only_has_no_rights_for_clusters() {
    let Scene { namespace, .. } = &Scene::new(1);
    let install = || {
        run(&format!(
            "kubectl pg install --image {IMAGE} --backups-only"
        ))
    };
    namespace
        .pg("cluster create never --instances 1 --image localhost:1/none --no-wait")
        .ok();
    install().fails(&["without a controller"]);
    run("kubectl delete pgcluster --all --all-namespaces").ok();
    install().ok();
    run("kubectl delete crd postgresclusters.kubectl-pg.dev").ok();
    for what in ["create statefulsets", "create secrets", "patch services"] {
        let answer = namespace
            .kubectl(&format!(
                "auth can-i {what} --as system:serviceaccount:{SYSTEM}:pg-controller"
            ))
            .finish();
        assert_eq!(answer.out, "no\n", "{what}");
    }
    namespace.pg("backup create").ok();
    namespace.pg("status").ok().says(&["Safe"]);
    namespace
        .pg("cluster create db")
        .fails(&["PostgresCluster is not installed", "--backups-only=false"]);
    run(&format!(
        "kubectl pg install --image {IMAGE} --backups-only=false"
    ))
    .ok();
    namespace.pg("cluster list").ok();
}
