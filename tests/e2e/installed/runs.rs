//! Backups and restores that succeed, as a user makes them.

use serde_json::json;

use crate::harness::{
    Bucket, NODE, Namespace, PASSWORD, Pod, Postgres, SYSTEM, assert_same, condition, noise,
    project, restore, run, testbed, text, wait_until,
};

#[test]
fn a_bare_backup_and_a_restore_of_latest_give_an_equal_database() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load("awkward", "awkward.sql", "");
    let namespace = Namespace::with(&server, "awkward", &bucket);
    namespace
        .pg("backup create")
        .ok()
        .says(&["succeeded", "To restore it: kubectl pg restore create"]);
    namespace
        .pg("restore create --backup latest --database copy")
        .ok()
        .says(&["restored", "\"copy\""]);
    assert_same(&source, &server.url("copy"));

    let backup = &namespace.list("pgbackup")[0];
    let name = text(&backup["metadata"]["name"]);
    let status = &backup["status"];
    assert_eq!(bucket.backups(), [text(&status["url"])]);
    assert!(text(&status["url"]).starts_with(&format!("{}/{}/db/2", bucket.url(), namespace.name)));
    assert_eq!(condition(backup, "Ready")["observedGeneration"], 1);
    assert_eq!(
        namespace.list("pgrestore")[0]["spec"]["source"]["backup"],
        name
    );
    assert_eq!(namespace.list("jobs").len(), 2);
    namespace
        .pg("backup logs latest")
        .ok()
        .says(&["copying rows", "backed up"]);
    wait_until("the Events", || {
        namespace
            .pg("backup describe latest")
            .ok()
            .out
            .contains("Succeeded    backed up")
    });

    // Deleting the object takes its Job along, and leaves the data.
    namespace
        .kubectl("delete pgbackup --cascade=foreground")
        .arg(name)
        .ok();
    assert_eq!(namespace.list("jobs").len(), 1);
    assert_eq!(bucket.backups().len(), 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_shop_goes_both_ways_in_jobs_of_256_mebibytes() {
    let server = Postgres::start_with(
        18,
        "max_wal_size = 4GB\nwal_level = minimal\nmax_wal_senders = 0",
    );
    let bucket = Bucket::new();
    let source = server.load("shop", "shop.sql", "-v scale=1");
    let namespace = Namespace::with(&server, "shop", &bucket);
    namespace
        .patch(
            "pgstore/s3",
            json!({"pod": {"resources": {"limits": {"memory": "256Mi"}}}}),
        )
        .ok();
    namespace
        .pg("backup create shop --jobs 4 --max-rate 150MB --no-wait")
        .ok();
    let running = namespace.wait_for("pgbackup/shop", "progress", |backup| {
        backup["status"]["progress"]["rows"].as_i64() > Some(0)
    });
    let progress = &running["status"]["progress"];
    assert!(progress["table"].is_string(), "{progress}");
    assert!(
        progress["totalBytes"].as_i64() >= progress["bytes"].as_i64(),
        "{progress}"
    );
    namespace
        .pg("backup follow shop")
        .ok()
        .says(&["4,203,000 rows"]);
    namespace
        .pg("restore create --backup shop --database copy --jobs 4")
        .ok()
        .says(&["building indexes and constraints"]);
    assert_same(&source, &server.url("copy"));
    for pod in namespace.list("pods") {
        assert_eq!(
            pod["spec"]["containers"][0]["resources"]["limits"]["memory"],
            "256Mi"
        );
    }
}

fn round_trip_in_jobs(majors: &[u32]) {
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    namespace.store("s3", &bucket.url(), "");
    for &major in majors {
        let server = Postgres::start(major);
        let source = server.create("app", "CREATE TABLE t AS SELECT version()");
        namespace.connection(&format!("v{major}"), &server, "app", "");
        namespace
            .pg(&format!("backup create --connection v{major}"))
            .ok();
        namespace
            .pg(&format!(
                "restore create --backup latest --from v{major} --database copy"
            ))
            .ok();
        assert_same(&source, &server.url("copy"));
    }
}

#[test]
fn the_image_has_the_programs_of_the_oldest_major() {
    round_trip_in_jobs(&[13]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_image_has_the_programs_of_the_majors_between() {
    round_trip_in_jobs(&[14, 15, 16, 17]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_backup_reads_through_a_service_that_balances_over_two_standbys() {
    let primary = Postgres::start(18);
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    let script = "SELECT lo_from_bytea(0, 'large'); CREATE UNLOGGED TABLE cache ()";
    let source = primary.create("app", &(noise("t", 20) + script));
    let first = primary.standby();
    let second = primary.standby();
    let address = namespace.service("ro", &[&first, &second]);
    let balanced = first
        .url("app")
        .replace(&format!("{NODE}:{}", first.port), &address);
    for standby in [&first, &second] {
        standby.catch_up_with(&primary);
        wait_until("the Service to reach both", || {
            let answer = run("psql -XAtc")
                .arg("SHOW port")
                .arg(format!("{balanced}?connect_timeout=2"))
                .finish();
            answer.out.trim() == standby.port.to_string()
        });
    }
    for round in 0..4 {
        let backup = bucket.backup_of(&balanced, "--jobs 3 --incremental");
        let copy = primary.url(&format!("copy{round}"));
        restore(&backup, &copy).ok();
        assert_same(&source, &copy);
    }
}

#[test]
fn odd_names_stay_text_and_no_credential_is_shown() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let name = "host=10.244.0.9 $(HOME) '\"";
    let source = server.create(name, "CREATE TABLE t AS SELECT 1 AS n");
    let namespace = Namespace::with(&server, "postgres", &bucket);
    let long = "a-long-name.".repeat(20) + "x";
    namespace
        .pg(&format!("backup create {long} --incremental --database"))
        .arg(name)
        .ok();
    namespace
        .pg("backup create --all-databases --incremental")
        .ok()
        .says(&["Incremental:", "reused 1 of 1 range"]);
    let copy = format!("{name} copy");
    namespace
        .pg("restore create --backup latest --source-database")
        .arg(name)
        .arg("--database")
        .arg(&copy)
        .ok();
    assert_same(&source, &server.url(&copy));

    namespace.pg("backup verify latest --quick").ok();
    namespace.pg("store sync").ok();
    namespace
        .pg("backup create --database nowhere")
        .fails(&["does not exist"]);

    let has_ended = |pod: &serde_json::Value| {
        pod["status"]["containerStatuses"][0]["state"]["terminated"].is_object()
    };
    wait_until("the pods to end", || {
        namespace.list("pods").iter().all(has_ended)
    });
    let mut seen = namespace
        .kubectl("get pg,jobs,pods,events -o json")
        .ok()
        .out;
    seen += &namespace
        .kubectl("logs --tail=-1 -l app.kubernetes.io/managed-by=kubectl-pg")
        .ok()
        .says(&["backed up"])
        .out;
    seen += &run("kubectl logs -n")
        .arg(SYSTEM)
        .arg(Pod::leader().name())
        .ok()
        .says(&["JobCreated"])
        .out;
    for secret in [&PASSWORD[..6], &testbed("AWS_SECRET_ACCESS_KEY")] {
        assert!(!seen.contains(secret), "{secret} is shown");
    }
}

#[test]
fn a_run_waits_for_what_it_needs_in_whichever_order_that_comes() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    let source = server.create("app", "CREATE TABLE t AS SELECT 1 AS n");
    namespace
        .put(
            "Restore",
            "r",
            json!({"source": {"backup": "b"}, "target": {"database": "copy"}}),
        )
        .ok();
    namespace.wait_for_reason("pgrestore/r", "BackupNotFound");
    namespace
        .put("Backup", "b", json!({"connection": "db", "store": "s3"}))
        .ok();
    namespace.wait_for_reason("pgbackup/b", "ConnectionNotFound");
    namespace.connection("db", &server, "app", "");
    namespace.wait_for_reason("pgbackup/b", "StoreNotFound");
    namespace.wait_for_reason("pgrestore/r", "BackupNotReady");
    namespace.store("s3", &bucket.url(), "");
    namespace.pg("restore follow r").ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn the_demo_gets_its_rows_back() {
    let namespace = Namespace::new();
    run("bash")
        .arg(project("tests/demo"))
        .arg(&namespace.name)
        .env("SCALE", "0.01")
        .start()
        .finish_step_by_step()
        .ok()
        .says(&["The rows are back", "make down"]);
}
