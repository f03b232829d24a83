//! A restore makes a database or fills an empty one, and never harms what was there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::harness::{
    Asked, Bucket, Gate, Postgres, Relay, Verdict, assert_same, restore, wait_until,
};

const APP: &str = "
    CREATE EXTENSION citext; CREATE SCHEMA shop;
    CREATE TABLE shop.customer (id serial PRIMARY KEY, email citext UNIQUE);
    INSERT INTO shop.customer (email) SELECT i || '@example.com' FROM generate_series(1, 999) i;
    CREATE TABLE cart AS SELECT id, id AS customer FROM shop.customer;
    ALTER TABLE cart ADD FOREIGN KEY (customer) REFERENCES shop.customer;
    CREATE VIEW mails AS SELECT email FROM shop.customer; SELECT lo_from_bytea(77, 'large');";

/// A server as CloudNativePG sets one up: the role `app` owns its databases, and can make no other.
fn with_an_owner(bucket: &Bucket, empty: &str) -> (Postgres, String) {
    let server = Postgres::start(18);
    server.role("app", "");
    for name in ["app", empty] {
        server.sql("postgres", &format!("CREATE DATABASE {name} OWNER app"));
    }
    server.sql("app", &format!("SET ROLE app; {APP}"));
    let backup = bucket.backup_of(&server.url_as("app", "app"), "");
    (server, backup)
}

#[test]
fn an_owner_who_cannot_create_databases_fills_an_empty_one_that_has_extensions() {
    let bucket = Bucket::new();
    let (server, backup) = with_an_owner(&bucket, "empty");
    restore(&backup, &server.url_as("app", "new"))
        .fails(&["may not create databases", "CREATE DATABASE \"new\""]);
    server.sql("empty", "CREATE EXTENSION citext");
    restore(&backup, &server.url_as("app", "empty")).ok();
    assert_same(&server.url("app"), &server.url("empty"));
    assert_eq!(
        server.sql(
            "empty",
            "SELECT count(DISTINCT tablename) FROM pg_stats WHERE schemaname = 'shop'"
        ),
        "1"
    );
}

#[test]
fn a_database_with_any_content_is_refused_and_untouched() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let backup = bucket.backup_of(&server.create("app", APP), "");
    for (name, content, shown) in [
        (
            "a",
            "CREATE TABLE mine AS SELECT 1 AS n",
            "table public.mine",
        ),
        (
            "b",
            "CREATE FUNCTION f() RETURNS int RETURN 1",
            "function public.f()",
        ),
        ("c", "SELECT lo_from_bytea(5, 'x')", "large object 5"),
        (
            "d",
            "CREATE SCHEMA s; CREATE TYPE s.t AS ENUM ()",
            "type s.t",
        ),
    ] {
        let target = server.create(name, content);
        let twin = server.create(&format!("{name}_twin"), content);
        restore(&backup, &target).fails(&["exists and is not empty", shown, "--database"]);
        assert_same(&target, &twin);
    }
    restore(&backup, &server.url("template1")).fails(&["is a template"]);
}

#[test]
fn a_killed_restore_never_has_the_final_name_and_the_next_one_clears_it() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let gate = Gate::new(&["GET", "large-objects"]);
    let backup = bucket.backup_of(&server.create("app", APP), "");
    let first = gate.hold(restore(&backup, &server.url("copy")));
    restore(&backup, &server.url("copy"))
        .fails(&["another restore into database \"copy\" is running"]);
    drop(first);
    let databases = server.databases();
    assert_eq!(databases.len(), 2, "{databases:?}");
    assert!(databases[1].starts_with("kubectl_pg_unfinished_"));
    server.wait_for_no_restore();

    restore(&backup, &server.url("copy")).ok();
    assert_eq!(server.databases(), ["app", "copy"]);
    assert_same(&server.url("app"), &server.url("copy"));
}

#[test]
fn a_killed_restore_into_an_empty_database_is_cleared_unless_someone_has_written_to_it() {
    let bucket = Bucket::new();
    let gate = Gate::new(&["GET", "large-objects"]);
    let (server, backup) = with_an_owner(&bucket, "empty");
    let target = server.url_as("app", "empty");
    let killed = gate.hold(restore(&backup, &target));
    drop(killed);
    server.wait_for_no_restore();

    bucket
        .back_up(&target, "")
        .fails(&["holds a restore that has not finished"]);

    // The row is committed only once the retry has looked, and found none.
    let mut application = server.session("empty");
    application.sql("BEGIN; INSERT INTO cart VALUES (-1, 1)");
    let retry = restore(&backup, &target).start();
    server.wait_for_session("wait_event_type = 'Lock'");
    application.sql("COMMIT");
    retry.finish().fails(&["rows have been written to"]);
    restore(&backup, &target).fails(&[
        "unfinished restore",
        "rows have been written to public.cart",
    ]);
    assert_eq!(
        server.sql("empty", "DELETE FROM cart WHERE id = -1 RETURNING id"),
        "-1"
    );

    restore(&backup, &target).ok();
    assert_same(&server.url("app"), &server.url("empty"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_large_object_that_was_stored_or_changed_after_a_killed_restore_is_never_deleted() {
    let bucket = Bucket::new();
    let (server, _) = with_an_owner(&bucket, "empty");
    let two_pieces =
        "SELECT lo_from_bytea(78, convert_to(repeat('x', 1 << 21), 'UTF8')), lo_create(79)";
    server.sql("app", &format!("SET ROLE app; {two_pieces}"));
    let backup = bucket.backup_of(&server.url_as("app", "app"), "");
    let target = server.url_as("app", "empty");

    // It is killed once its large objects are loaded.
    let is_loaded = Arc::new(AtomicBool::new(false));
    let is_killed = Arc::new(AtomicBool::new(false));
    let relay = Relay::watching(server.port, {
        let is_loaded = is_loaded.clone();
        let is_killed = is_killed.clone();
        move |asked| {
            if !matches!(asked, Asked::Statement { sql, .. } if sql.contains("ADD CONSTRAINT")) {
                return Verdict::Pass;
            }
            is_loaded.store(true, Relaxed);
            wait_until("the kill", || is_killed.load(Relaxed));
            Verdict::HangUp
        }
    });
    let killed = restore(&backup, &relay.route(&target)).start();
    wait_until("the large objects", || is_loaded.load(Relaxed));
    drop(killed);
    is_killed.store(true, Relaxed);
    server.wait_for_no_restore();

    let content = "SELECT oid, md5(lo_get(oid)) FROM pg_largeobject_metadata ORDER BY oid";
    for (write, named, undo) in [
        ("lo_from_bytea(5, 'mine')", "large object 5", "lo_unlink(5)"),
        (
            "lo_put(78, 2000000, 'y')",
            "large object 78",
            "lo_put(78, 2000000, 'x')",
        ),
    ] {
        server.sql("empty", &format!("SET ROLE app; SELECT {write}"));
        let written = server.sql("empty", content);
        restore(&backup, &target).fails(&["unfinished restore", named]);
        assert_eq!(server.sql("empty", content), written);
        server.sql("empty", &format!("SELECT {undo}"));
    }
    restore(&backup, &target).ok();
    assert_same(&server.url("app"), &server.url("empty"));
}

#[test]
fn a_failed_restore_of_a_subscriber_leaves_the_publishers_slot_alone() {
    let publisher = Postgres::start_with(18, "wal_level = logical");
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    publisher.sql(
        "postgres",
        "SELECT pg_create_logical_replication_slot('feed', 'pgoutput')",
    );
    let subscribe = "WITH (connect = false, slot_name = 'feed')";
    let url = publisher.url("postgres");
    // The index fails in any other database, and the restore goes on to create the subscription.
    let script = format!(
        "CREATE SUBSCRIPTION feed CONNECTION '{url}' PUBLICATION p {subscribe};
         CREATE FUNCTION f(int) RETURNS int IMMUTABLE RETURN $1 / (current_database() = 'app')::int;
         CREATE TABLE t AS SELECT 1 AS n; CREATE UNIQUE INDEX ON t (f(n))"
    );
    let backup = bucket.backup_of(&server.create("app", &script), "");
    let failed = restore(&backup, &server.create("empty", "")).fails(&["division by zero"]);
    assert!(!failed.err.contains("unfinished"), "{}", failed.err);
    // The second restore drops the database that the first one has kept.
    restore(&backup, &server.url("new")).fails(&["division by zero"]);
    let of_nothing = bucket.backup_of(&server.url("empty"), "");
    restore(&of_nothing, &server.url("new")).ok();
    assert_eq!(server.databases(), ["app", "empty", "new"]);
    assert_eq!(
        server.sql("app", "SELECT count(*) FROM pg_subscription"),
        "1"
    );
    assert_eq!(
        publisher.sql("postgres", "SELECT slot_name FROM pg_replication_slots"),
        "feed"
    );
}

#[test]
fn restored_event_triggers_do_not_fire_on_the_restores_own_work() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let script = "
        CREATE VIEW allowed AS SELECT 1 AS n;
        CREATE FUNCTION ok(int) RETURNS bool LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 IN (TABLE public.allowed); END';
        CREATE TABLE t (n int CHECK (ok(n)));
        INSERT INTO t VALUES (1);
        CREATE FUNCTION forbid() RETURNS event_trigger
            LANGUAGE plpgsql AS $$ BEGIN RAISE 'no drops'; END $$;
        CREATE EVENT TRIGGER no_drops ON sql_drop EXECUTE FUNCTION forbid();
        ALTER EVENT TRIGGER no_drops ENABLE ALWAYS";
    let source = server.create("app", script);
    let empty = server.create("empty", "");
    restore(&bucket.backup_of(&source, ""), &empty).ok();
    assert_same(&source, &empty);
}
