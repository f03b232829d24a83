//! What a cluster's spec changes in its servers, and what they tell Prometheus.

use std::collections::BTreeSet;

use pg_api::cluster::parameters::reload::needs_restart;
use serde_json::{Value, json};

use crate::harness::{
    Bucket, Cluster, Namespace, PASSWORD, assert_says, assert_serves_the_shipped_metrics, programs,
    run, wait_until,
};

#[test]
fn every_parameter_that_a_server_reads_only_at_its_start_gets_a_restart() {
    let mut names = BTreeSet::new();
    for major in 13..=18 {
        let described = run(&format!("{}/postgres --describe-config", programs(major)))
            .ok()
            .out;
        for line in described.lines() {
            if let [name, "postmaster", ..] = line.split('\t').collect::<Vec<_>>()[..] {
                names.insert(name.to_owned());
            }
        }
    }
    assert!(names.contains("shared_buffers"));
    names.retain(|name| !needs_restart(name));
    assert_eq!(names, BTreeSet::new());
}

#[test]
fn parameters_roles_and_databases_follow_the_spec_with_no_restart_and_nothing_is_dropped() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.store("s3", &bucket.url(), "");
    namespace.secret("billing", json!({"password": PASSWORD}));
    let odd = "Bill's \"app\"";
    let spec = json!({
        "instances": 1,
        "version": "18",
        "storageSize": "1Gi",
        "pod": {"resources": {"limits": {"memory": "400Mi"}}},
        "roles": {odd: {"passwordSecret": "billing", "memberOf": ["readers"]}, "readers": {}},
        "databases": {odd: {"owner": odd, "extensions": ["earthdistance"]}},
    });
    namespace.put("PostgresCluster", "db", spec).ok();
    let cluster = Cluster::named(&namespace, "db");
    cluster.healthy_from(1);
    // It outlives all that follows, so the server is never stopped.
    let mut session = cluster.session();
    assert_eq!(session.sql("SHOW shared_buffers"), "100MB");

    let as_the_role = |sql: &str| {
        let psql = run("psql -XAtwc")
            .arg(sql)
            .env("PGHOST", cluster.service("rw"));
        psql.env("PGUSER", odd)
            .env("PGDATABASE", odd)
            .env("PGPASSWORD", PASSWORD)
            .ok()
            .out
    };
    as_the_role(
        "CREATE TABLE invoices AS SELECT cube_dim('(1,2)'), pg_has_role('readers', 'USAGE')",
    );

    let set = |flags: &str| cluster.pg("set").words(flags).ok();
    set("--parameter work_mem=64MB --lease-seconds 20")
        .says(&["the limit is 400.0 MiB", "work_mem"]);
    wait_until("the reload", || session.sql("SHOW work_mem") == "64MB");
    namespace.wait_for("lease/db-pg-primary", "its length", |lease| {
        lease["spec"]["leaseDurationSeconds"] == 20
    });

    let patch = |spec: Value| namespace.patch(&cluster.object, spec).ok();
    patch(
        json!({"parameters": null, "databases": {odd: null, "crm": {"extensions": ["no_such"]}}}),
    );
    let refusal = namespace.wait_for_condition(&cluster.object, "Ready", "InvalidConfiguration");
    assert_says(&refusal, &["database \"crm\"", "no_such"]);
    patch(json!({"databases": null, "roles": {"readers": null, odd: {"memberOf": null}}}));
    assert_eq!(cluster.healthy_from(1)["warnings"], Value::Null);
    wait_until("the default", || session.sql("SHOW work_mem") == "4MB");
    assert_eq!(as_the_role("TABLE invoices").trim(), "2|t");
    assert!(!namespace.all_that_is_shown().contains(PASSWORD));

    session.sql("BEGIN; SELECT");
    let url = format!("http://{}:8008/metrics", cluster.pods()[0].address());
    let metrics = run("curl -fsS --noproxy *").arg(url).ok().out;
    assert_serves_the_shipped_metrics(&metrics, |name| {
        name.starts_with("kubectl_pg_instance_") && !name.contains("replication")
    });
    assert_says(
        &metrics,
        &[
            "kubectl_pg_instance_up 1",
            "kubectl_pg_instance_connections{state=\"idle in transaction\"} 1",
            r#"kubectl_pg_instance_database_bytes{database="Bill's \"app\""}"#,
        ],
    );
    session.sql("COMMIT");

    // The trial's pod cannot be placed, so the change stays pending.
    patch(
        json!({"parameters": {"max_connections": "50", "jit": "off"}, "pod": {"nodeSelector": {"no": "node"}}}),
    );
    namespace.wait_for(&cluster.object, "the pending restart", |found| {
        found["status"]["pendingRestart"] == json!(["max_connections"])
    });
    patch(json!({"parameters": null, "pod": {"nodeSelector": null}}));

    set("--backup-schedule @yearly --time-zone Europe/Berlin --verify-every 7");
    let schedule = namespace.get("pgschedule/db");
    assert_eq!(schedule["spec"]["timeZone"], "Europe/Berlin");
    assert_eq!(schedule["spec"]["verify"]["every"], 7);
    assert_eq!(session.sql("SELECT 1"), "1");
}
