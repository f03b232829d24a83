//! `--all-databases` on a server whose databases come and go, or are not all the user's.

use serde_json::json;

use crate::harness::{
    Bucket, Gate, Postgres, assert_same, manifest, noise, restore, text, wait_until,
};

#[test]
#[ignore = "slow: make test-long runs it"]
fn databases_that_are_dropped_before_or_during_their_turn_are_left_out_with_a_warning() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.create("a_busy", &(noise("small", 1) + &noise("large", 20)));
    server.create("b_later", "");
    let kept = server.create("c_kept", "CREATE TABLE t AS SELECT 1 AS n");
    let mut backup = bucket
        .back_up(&server.url("postgres"), "--all-databases --max-rate 1MB")
        .start();
    backup.wait_to_say("copying rows");
    wait_until("a chunk", || !bucket.chunks("").is_empty());
    server.sql("postgres", "DROP DATABASE b_later");
    server.sql("postgres", "DROP DATABASE a_busy (FORCE)");

    let backup = backup.finish().ok().json();
    let warning =
        |name| format!("database {name:?} was dropped during the backup, and is not in it");
    assert_eq!(
        backup["warnings"],
        json!([warning("a_busy"), warning("b_later")])
    );
    assert_eq!(backup["databases"], json!(["c_kept", "postgres"]));
    assert!(!bucket.objects().concat().contains("a_busy"));
    restore(text(&backup["url"]), &server.url("copy"))
        .words("--source-database c_kept")
        .ok();
    assert_same(&kept, &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_database_that_is_renamed_before_its_turn_is_backed_up_under_its_new_name() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.create("a", &noise("t", 1));
    server.create("b", "");
    let gate = Gate::new(&["PUT", "/data/"]);
    let backup = gate.hold(bucket.back_up(&server.url("postgres"), "--all-databases"));
    server.sql("postgres", "ALTER DATABASE b RENAME TO c");
    gate.open();
    let backup = backup.finish().ok().says(&["\"b\" was renamed"]).json();
    assert_eq!(backup["databases"], json!(["a", "c", "postgres"]));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_database_that_pg_hba_rejects_is_named_as_left_out_unless_it_is_a_providers() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("defaultdb", "CREATE TABLE t AS SELECT 1 AS n");
    server.create("_aiven", "");
    server.create("hidden", "");
    let rules = "host _aiven,hidden,template1 all all reject\nhost all all all scram-sha-256\n";
    server.write("data/pg_hba.conf", rules);
    server.sql("postgres", "SELECT pg_reload_conf()");
    wait_until("the new rules", || server.try_session("hidden").is_err());

    for filter in ["", "--exclude-table-data t"] {
        let backup = bucket
            .back_up(&source, "--all-databases")
            .words(filter)
            .ok()
            .says(&["database \"hidden\" was left out", "pg_hba.conf rejects"]);
        assert!(!backup.err.contains("_aiven"), "{}", backup.err);
        let backup = backup.json();
        assert_eq!(backup["databases"], json!(["defaultdb", "postgres"]));
        let recorded = manifest(text(&backup["url"]));
        assert_eq!(recorded["server"]["otherDatabases"], json!(["hidden"]));
    }
    bucket
        .back_up(&server.url("hidden"), "")
        .fails(&["pg_hba.conf rejects"]);

    server.sql(
        "postgres",
        "CREATE ROLE nightly LOGIN SUPERUSER PASSWORD 'another'",
    );
    server.set_access("host hidden all all scram-sha-256\nhost all all all trust");
    bucket
        .back_up(&server.url_as("nightly", "defaultdb"), "--all-databases")
        .fails(&["password authentication failed"]);
}

#[test]
fn a_restore_of_all_that_fails_halfway_says_how_to_go_on() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.create("a", "");
    server.load_case("orphans-under-foreign-key");
    server.create("z", "");
    let backup = bucket.backup_of(&server.url("postgres"), "--all-databases");
    let target = Postgres::start(18);
    restore(&backup, &target.url("postgres"))
        .arg("--all-databases")
        .fails(&[
            "database \"src\"",
            "--source-database NAME",
            "for each of: src, z",
        ]);
    restore(&backup, &target.url("src"))
        .words("--source-database src --keep-going")
        .ok()
        .says(&["an earlier restore has loaded"]);
}
