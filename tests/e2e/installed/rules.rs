//! What the API server and the controller refuse.

use serde_json::json;

use crate::harness::{
    Bucket, Namespace, Postgres, SYSTEM, assert_same, assert_says, condition, project, run,
};

#[test]
fn the_examples_are_valid() {
    let namespace = Namespace::new();
    namespace
        .kubectl("apply -f")
        .arg(project("manifests/examples"))
        .ok();
    for settings in ["pgconnection/db", "pgstore/s3"] {
        let found = namespace.wait_for(settings, "its status", |found| {
            condition(found, "Ready").is_object()
        });
        assert_ne!(
            condition(&found, "Ready")["reason"],
            "InvalidConfiguration",
            "{found}"
        );
    }
    namespace.kubectl("get pg").ok().says(&[
        "INSTANCES",
        "CONNECTION",
        "BUCKET",
        "before-migration",
        "undo-migration",
    ]);
    namespace.wait_for_reason("pgpolicy/nightly", "Configured");
    run("kubectl delete pgpolicy/nightly").ok();
    run("kubectl explain pgbackup.spec.incremental")
        .ok()
        .says(&["Read only the rows that have changed"]);
}

#[test]
fn mistakes_in_a_spec_are_refused_with_their_cause() {
    let namespace = Namespace::new();
    let backup = |name, mut spec: serde_json::Value| {
        spec["connection"] = json!("db");
        spec["store"] = json!("s3");
        namespace.put("Backup", name, spec)
    };
    backup("latest", json!({})).fails(&["choose another name"]);
    backup("b", json!({"incrementl": true})).fails(&["unknown field", "incrementl"]);
    backup("b", json!({"jobs": 0})).fails(&["spec.jobs"]);
    backup("b", json!({"databases": ["a"], "allDatabases": true})).fails(&["not both"]);
    namespace
        .put("Restore", "r", json!({"source": {"backup": "latest"}}))
        .fails(&["name a Backup here"]);
    namespace
        .put("BackupStore", "s", json!({"bucket": "b"}))
        .fails(&["needs a secret"]);
    namespace
        .put(
            "PostgresConnection",
            "c",
            json!({"host": "a,b", "secret": {"name": "s"}}),
        )
        .ok();
    assert_says(
        &namespace.wait_for_reason("pgconnection/c", "InvalidConfiguration"),
        &["neither a DNS name"],
    );
}

#[test]
fn a_time_or_a_number_that_we_cannot_read_is_refused() {
    let namespace = Namespace::new();
    let restore = |name: &str, time: &str| {
        let spec = json!({"source": {"backup": "b"}, "startBefore": time});
        namespace.put("Restore", name, spec)
    };
    restore("r", "9999-12-31T23:59:59Z").fails(&["spec.startBefore", "to 9999-12-30"]);
    for time in [
        "9999-12-30T00:00:00-23:00",
        "0000-01-01T00:00:00+01:00",
        "2030-01-01T00:00:00+99:99",
        "2030-01-01T00:00:00.1234567891Z",
        "2030-01-01T00:00:00x1Z",
        "2030-01-01T00:00:00ZT",
    ] {
        restore("r", time).fails(&["spec.startBefore"]);
    }
    restore("last", "9999-12-30T00:00:00Z").ok();
    restore("exact", "9000-01-01T00:00:00.123456789-23:59").ok();
    for name in ["pgrestore/last", "pgrestore/exact"] {
        namespace.wait_for_reason(name, "BackupNotFound");
    }

    for number in [json!(1e19), json!(u64::MAX)] {
        let spec = json!({"connection": "db", "store": "s3", "maxBytesPerSecond": number});
        namespace
            .put("Backup", "b", spec)
            .fails(&["spec.maxBytesPerSecond"]);
        let pod = json!({"resources": {"limits": {"memory": number}}});
        let spec = json!({"bucket": "b", "secret": {"name": "s"}, "pod": pod});
        namespace
            .put("BackupStore", "s", spec)
            .fails(&["limits.memory"]);
    }
    namespace
        .kubectl("patch pgrestore/last --subresource status --type merge -p")
        .arg(json!({"status": {"startedAt": "9999-12-31T23:59:59Z"}}).to_string())
        .fails(&["status.startedAt"]);
}

#[test]
fn a_fraction_that_the_api_server_takes_for_an_integer_is_reported_until_it_is_corrected() {
    let namespace = Namespace::new();
    namespace.store("s3", "s3://backups", "");
    namespace.wait_for_reason("pgstore/s3", "Configured");
    let set = |seconds: f64| {
        let spec = json!({"minimumAgeSeconds": seconds});
        namespace.patch("pgstore/s3", spec).ok();
    };
    set(2_000_000_000.5);
    let message = namespace.wait_for_reason("pgstore/s3", "InvalidConfiguration");
    assert_says(&message, &["cannot be read", "2000000000.5"]);
    namespace
        .pg("status")
        .exits_with(3)
        .says(&["store \"s3\": it has a value that cannot be read"]);
    set(3600.0);
    namespace.wait_for_reason("pgstore/s3", "Configured");
}

#[test]
fn a_run_cannot_be_changed_or_brought_back_to_life() {
    let namespace = Namespace::new();
    namespace
        .put("Backup", "b", json!({"connection": "db", "store": "s3"}))
        .ok();
    assert_eq!(
        namespace.get("pgbackup/b")["spec"]["deadlineSeconds"],
        86_400
    );
    namespace
        .patch("pgbackup/b", json!({"store": "other"}))
        .fails(&["store cannot be changed"]);
    namespace
        .patch("pgbackup/b", json!({"incremental": true}))
        .fails(&["incremental cannot be changed"]);
    namespace.patch("pgbackup/b", json!({"cancel": true})).ok();
    namespace
        .patch("pgbackup/b", json!({"cancel": false}))
        .fails(&["cancel cannot be taken back"]);
    namespace.wait_for_reason("pgbackup/b", "Cancelled");
    let revive = namespace.kubectl("patch pgbackup/b --subresource status --type merge -p");
    revive
        .arg(json!({"status": {"phase": "Succeeded"}}).to_string())
        .fails(&["are final"]);
}

#[test]
fn a_connection_decides_what_is_restored_into_it_and_by_which_login() {
    let production = Postgres::start(18);
    let staging = Postgres::start(18);
    let bucket = Bucket::new();
    let source = production.create("app", "CREATE TABLE t AS SELECT 1 AS n");
    let namespace = Namespace::with(&production, "app", &bucket);
    namespace
        .patch("pgconnection/db", json!({"restore": {"allow": "None"}}))
        .ok();
    namespace.pg("backup create b").ok();
    staging.role("reader", "");
    namespace.login("reader", &staging, "reader", "postgres");
    namespace.login("admin", &staging, "postgres", "postgres");
    namespace
        .pg("connection add staging --secret reader --restore-secret admin --no-check")
        .ok();

    for (target, cause) in [
        ("db", "allows no restores"),
        ("staging", "does not accept backups of connection \"db\""),
    ] {
        namespace
            .pg(&format!(
                "restore create --backup b --to {target} --database copy"
            ))
            .fails(&[cause]);
        // The plugin only says so early. The controller is what enforces it.
        namespace
            .put(
                "Restore",
                target,
                json!({"source": {"backup": "b"}, "target": {"connection": target}}),
            )
            .ok();
        assert_says(
            &namespace.wait_for_reason(&format!("pgrestore/{target}"), "NotAllowed"),
            &[cause],
        );
    }
    namespace
        .patch("pgconnection/staging", json!({"restore": {"from": ["db"]}}))
        .ok();
    namespace
        .pg("restore create --backup latest --to staging")
        .ok();
    assert_same(&source, &staging.url("app"));

    namespace
        .patch("pgstore/s3", json!({"mode": "ReadOnly"}))
        .ok();
    namespace
        .put(
            "Backup",
            "refused",
            json!({"connection": "db", "store": "s3"}),
        )
        .ok();
    assert_says(
        &namespace.wait_for_reason("pgbackup/refused", "NotAllowed"),
        &["is read-only"],
    );
}

#[test]
fn neither_the_controller_nor_a_job_may_read_a_secret() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let namespace = Namespace::with(&server, "postgres", &bucket);
    namespace.pg("backup create").ok();
    let job = format!(
        "system:serviceaccount:{}:kubectl-pg-executor",
        namespace.name
    );
    let controller = format!("system:serviceaccount:{SYSTEM}:pg-controller");
    let can_i = |who: &str, what: &str| {
        namespace
            .kubectl(&format!("auth can-i --as {who} {what}"))
            .finish()
            .out
    };
    // An account that does not exist may do nothing, so each must first show a right that it has.
    assert_eq!(can_i(&job, "patch pgbackup --subresource status"), "yes\n");
    assert_eq!(can_i(&controller, "create jobs"), "yes\n");
    for what in ["get secrets", "create pgbackup", "get pgbackup -n default"] {
        assert_eq!(can_i(&job, what), "no\n", "{what}");
    }
    for what in ["get secrets", "list secrets", "watch secrets"] {
        assert_eq!(can_i(&controller, what), "no\n", "{what}");
    }
    let container = &namespace.list("pods")[0]["spec"]["containers"][0];
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
}
