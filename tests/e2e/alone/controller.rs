//! The controller through a change of leader, an upgrade, and with fewer rights.

use serde_json::json;

use crate::harness::{
    Gate, IMAGE, Namespace, Pod, SYSTEM, Scene, assert_same, assert_says,
    assert_serves_the_shipped_metrics, date, project, restore, run, text, wait_for, wait_until,
};

fn metrics_of(namespace: &Namespace) -> Vec<String> {
    let all = wait_for("the metrics", || {
        let all = Pod::leader().fetch("metrics");
        all.contains("_created_").then_some(all)
    });
    let mut lines: Vec<String> = all
        .lines()
        .filter(|line| line.contains(&namespace.name))
        .map(String::from)
        .collect();
    lines.sort();
    lines
}

fn install(flags: &str) {
    run(&format!("kubectl pg install --image {IMAGE} {flags}")).ok();
}

#[test]
fn an_upgrade_with_a_job_in_flight_keeps_the_run_and_the_metrics() {
    let scene = Scene::new(1);
    let gate = Gate::new(&["PUT", "toc.dat"]);
    let namespace = &scene.namespace;
    namespace
        .pg("connection add idle --secret db --no-check")
        .ok();
    namespace
        .pg("schedule create s --cron @yearly --connection db")
        .ok();
    let good = namespace.pg("schedule run -o json").json();
    // Neither this one nor the failure may move the connection's last success.
    namespace
        .pg("backup create --connection db --database postgres")
        .ok();
    namespace
        .pg("backup create --connection db --database gone")
        .fails(&["does not exist"]);
    scene.held(&gate, "pgbackup/b", "backup create b --connection db");
    let before = metrics_of(namespace);
    let leader = Pod::leader();
    let line = |name: &str, of: &str, value: &str| {
        format!(
            "kubectl_pg_{name}{{namespace=\"{}\",{of}}} {value}",
            namespace.name
        )
    };
    let began = date(text(&good["status"]["startedAt"]), "%s");
    for expected in [
        line(
            "connection_last_success_timestamp_seconds",
            "connection=\"db\"",
            &began,
        ),
        line(
            "schedule_last_success_timestamp_seconds",
            "schedule=\"s\"",
            &began,
        ),
        line(
            "connection_last_backup_size_bytes",
            "connection=\"db\"",
            &good["status"]["bytes"].to_string(),
        ),
        line(
            "connection_failed_backups",
            "connection=\"db\",reason=\"DatabaseNotFound\"",
            "1",
        ),
        line(
            "connection_last_success_timestamp_seconds",
            "connection=\"idle\"",
            "0",
        ),
        line(
            "connection_overdue_after_seconds",
            "connection=\"idle\"",
            "93600",
        ),
    ] {
        assert!(
            before.contains(&expected),
            "{expected} is not in {before:#?}"
        );
    }
    assert_eq!(leader.fetch("healthz"), "ok");
    assert_eq!(leader.fetch("readyz"), "ok");

    assert_serves_the_shipped_metrics(&leader.fetch("metrics"), |name| {
        let of_others = [
            "kubectl_pg_cluster_",
            "kubectl_pg_archive_",
            "kubectl_pg_instance_",
        ];
        !of_others.iter().any(|prefix| name.starts_with(prefix))
    });

    install("--max-jobs 1");
    assert_ne!(Pod::leader().name(), leader.name());
    assert_eq!(metrics_of(namespace), before);
    namespace
        .pg("backup create other --connection idle --no-wait")
        .ok();
    assert_says(
        &namespace.wait_for_reason("pgbackup/other", "Queued"),
        &["--max-jobs"],
    );
    gate.open();
    namespace.pg("backup follow other").ok();
    let backup = namespace.taken("backup follow b");
    restore(&backup.url, &scene.server.url("copy")).ok();
    assert_same(&scene.server.url("app"), &scene.server.url("copy"));
    install("--max-jobs 10");
}

/// `change` is as `kubectl set env` takes it. Returns once a new controller leads.
fn set_env(change: &str) -> Pod {
    let old = Pod::leader();
    run("kubectl set env deployment/pg-controller -n")
        .arg(SYSTEM)
        .arg(change)
        .ok();
    wait_for("a new leader", || {
        Some(Pod::leader()).filter(|new| new.name() != old.name())
    })
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_controller_that_is_killed_is_replaced_once_its_lease_has_run_out() {
    let scene = Scene::new(1);
    let leader = set_env("PG_CONTROLLER_LEASE_SECONDS=6");
    let lease = run("kubectl get lease/pg-controller -o json -n")
        .arg(SYSTEM)
        .json();
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 6);

    leader.destroy();
    scene.namespace.pg("backup create b --no-wait").ok();
    scene.namespace.wait_for_reason("pgbackup/b", "Succeeded");
    assert_ne!(Pod::leader().name(), leader.name());
    set_env("PG_CONTROLLER_LEASE_SECONDS-");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn with_roles_alone_it_serves_the_namespaces_that_it_is_given() {
    let scene = Scene::new(1);
    let other = Namespace::new();
    let ignored = Namespace::new();
    let before = scene.namespace.pg("backup create -o json").json();
    install(&format!("--watch {},{}", scene.namespace.name, other.name));
    assert_eq!(
        run("kubectl get clusterrolebinding kubectl-pg-controller --ignore-not-found")
            .ok()
            .out,
        ""
    );
    ignored.pg("connection add db --secret db --no-check").ok();
    let refusal = ["installed with --watch"];
    run("kubectl pg policy create p --namespace-selector a=b --cron @daily")
        .words("--url s3://bucket --endpoint http://127.0.0.1:1 --secret keys")
        .fails(&refusal);
    run("kubectl apply -f")
        .arg(project("manifests/examples/policy.yaml"))
        .fails(&refusal);
    other.pg("connection add db --secret db --no-check").ok();
    other.wait_for_reason("pgconnection/db", "Configured");
    other
        .pg("cluster create own --instances 1 --storage-size 1Gi --no-wait")
        .ok();
    scene.namespace.pg("schedule create s --cron @yearly").ok();
    scene.namespace.pg("backup verify latest --quick").ok();
    scene
        .namespace
        .pg("backup delete --yes")
        .arg(text(&before["metadata"]["name"]))
        .ok();
    scene
        .namespace
        .wait_for_reason("pgschedule/s", "Configured");
    other.wait_for_reason("pgcluster/own", "Healthy");
    assert_eq!(ignored.get("pgconnection/db")["status"], json!(null));
    install("--watch=");
    ignored.wait_for_reason("pgconnection/db", "Configured");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_leader_outlasts_one_renewal_that_fails() {
    // This leaves the test twenty seconds to notice the failure.
    let leader = set_env("PG_CONTROLLER_LEASE_SECONDS=60");
    let renewed_at = || {
        let lease = run("kubectl get lease/pg-controller -o json -n").arg(SYSTEM);
        lease.json()["spec"]["renewTime"].clone()
    };
    let log = || {
        run("kubectl logs -n")
            .arg(SYSTEM)
            .arg(leader.name())
            .ok()
            .out
    };
    let failures = || log().matches("cannot renew the Lease").count();
    let failures_before = failures();
    let firewall = leader.cut_off_from_the_api();
    wait_until("a renewal to fail", || failures() > failures_before);
    let before = renewed_at();
    drop(firewall);
    wait_until("a renewal", || renewed_at() != before);
    assert_eq!(Pod::leader().name(), leader.name());
    // A container that has restarted has a new log.
    assert!(failures() > failures_before);
    set_env("PG_CONTROLLER_LEASE_SECONDS-");
}
