//! A restore that replaces a database.

use crate::harness::{Bucket, Gate, Postgres, restore, run};

fn rows(server: &Postgres, database: &str) -> String {
    server.sql(database, "SELECT count(*) FROM t")
}

#[test]
fn an_owner_replaces_a_database_that_is_in_use_and_a_correction_keeps_the_original() {
    let server = Postgres::start_with(18, "wal_level = logical");
    let bucket = Bucket::new();
    server.role("app", "CREATEDB");
    server.sql("postgres", "CREATE DATABASE app OWNER app");
    server.sql(
        "app",
        "SET ROLE app; CREATE TABLE t AS SELECT generate_series(1, 3) AS n",
    );
    let url = server.url_as("app", "app");
    let backup = bucket.backup_of(&url, "");
    server.sql("app", "INSERT INTO t VALUES (4)");
    server.sql(
        "app",
        "SELECT pg_create_logical_replication_slot('feed', 'pgoutput')",
    );

    // An application that connects again as soon as it is thrown out.
    let _pool = run("bash -c")
        .arg("while kill -0 $PPID; do psql -X \"$0\" -c 'SELECT pg_sleep(60)'; done")
        .arg(&url)
        .start();
    server.wait_for_session("query LIKE '%pg_sleep%'");
    let done = restore(&backup, &url)
        .words("--replace")
        .ok()
        .says(&["the old one is kept as \"app_pg_replaced_"]);
    let warning = done.err.find("logical slots feed").unwrap();
    let loading = done.err.find("loading rows").unwrap();
    assert!(warning < loading, "the warning comes too late");
    let first = server.databases().remove(1);
    assert_eq!(rows(&server, "app"), "3");
    assert_eq!(rows(&server, &first), "4");

    restore(&backup, &url)
        .words("--replace")
        .ok()
        .says(&[&format!("the earlier copy {first:?} is kept too")]);
    let second = server.databases().remove(2);
    restore(&backup, &url)
        .words("--replace")
        .ok()
        .says(&[&format!("dropped the earlier copy {second:?}")]);
    assert_eq!(server.databases().len(), 3);
    assert_eq!(rows(&server, &first).as_str(), "4");
    assert_eq!(
        bucket.back_up(&server.url("app"), "--all-databases").json()["databases"],
        serde_json::json!(["app", "postgres"])
    );

    // The owner may not end a superuser's session.
    let mut admin = server.session("app");
    admin.sql("INSERT INTO t VALUES (5)");
    restore(&backup, &url)
        .words("--replace")
        .fails(&["being accessed", "pg_signal_backend"]);
    assert_eq!(admin.sql("SELECT count(*) FROM t"), "4");
    assert_eq!(server.databases().len(), 3);
    server.create("theirs", "");
    restore(&backup, &server.url_as("app", "theirs"))
        .words("--replace")
        .fails(&["only its owner"]);
}

#[test]
fn a_crash_at_any_point_leaves_the_old_or_the_new_database_open_under_the_name() {
    let mut server = Postgres::start(18);
    let bucket = Bucket::new();
    let url = server.create("app", "CREATE TABLE t AS SELECT generate_series(1, 3) AS n");
    let backup = bucket.backup_of(&url, "");
    server.sql("app", "INSERT INTO t VALUES (4)");

    for point in [
        "loading",
        "closing",
        "between the renames",
        "the server's end",
    ] {
        let gate = Gate::new(&["GET", "/data/"]);
        let executor = gate.hold(restore(&backup, &url).arg("--replace"));
        let mut blocker = server.session("postgres");
        if point != "loading" {
            // A comment holds a lock that a rename waits for.
            let database = match point {
                "closing" => "app".to_owned(),
                // This is the new database, under its temporary name.
                _ => server.databases().remove(1),
            };
            blocker.sql(&format!("BEGIN; COMMENT ON DATABASE {database} IS ''"));
            gate.open();
            server.wait_for_session(&format!(
                "wait_event_type = 'Lock' AND query LIKE 'ALTER DATABASE \"{database}\" RENAME%'"
            ));
        }
        executor.signal("KILL");
        if point == "the server's end" {
            server.down("QUIT");
            server.up();
        }
        drop(blocker);
        server.wait_for_no_restore();
        assert_eq!(rows(&server, "app"), "4", "{point}");
    }
    restore(&backup, &url).arg("--replace").ok();
    assert_eq!(rows(&server, "app"), "3");
    assert_eq!(server.databases().len(), 2);
}
