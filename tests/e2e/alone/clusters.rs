//! The controller's part in clusters: at rest, and left out.

use serde_json::Value;

use crate::harness::*;

/// From the API server's audit log. A dry run is how the controller asks whether a Secret exists.
fn writes_in(namespace: &Namespace) -> Vec<String> {
    let log = std::fs::read_to_string(format!(
        "{}/log/controller-writes.json",
        testbed("CLUSTER_STATE")
    ))
    .unwrap();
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
fn a_healthy_cluster_is_reconciled_a_hundred_times_with_no_write() {
    let (namespace, leader) = (Namespace::new(), Pod::leader());
    let cluster = Cluster::create(&namespace, "db", "--instances 2");
    let reconciles = || {
        let metrics = leader.fetch("metrics");
        let line = metrics.lines().find(|line| {
            line.starts_with(
                r#"kubectl_pg_reconciles_total{kind="PostgresCluster",result="success"}"#,
            )
        });
        line.unwrap()
            .rsplit_once(' ')
            .unwrap()
            .1
            .parse::<u64>()
            .unwrap()
    };
    namespace.wait_for(&cluster.object, "no lag", |found| {
        found["status"]["members"][1]["lagBytes"] == 0
    });
    namespace.wait_for_reason("pgconnection/db", "Configured");
    // WAL that is on its way to the replica is no news.
    let _writers = Writers::start(&cluster);
    let (before, goal, status) = (writes_in(&namespace), reconciles() + 100, cluster.status());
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

    assert_serves_the_shipped_metrics(|name| name.starts_with("kubectl_pg_cluster_"));
    let of = format!("namespace=\"{}\",cluster=\"db\"", namespace.name);
    assert_says(
        &leader.fetch("metrics"),
        &[
            &format!("cluster_ready_instances{{{of}}} 2"),
            &format!("cluster_writable{{{of}}} 1"),
        ],
    );
}

#[test]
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
