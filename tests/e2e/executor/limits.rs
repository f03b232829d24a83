//! Databases that come near the server's limit on locks, or the container's limit on memory.

use std::sync::Mutex;

use serde_json::json;

use crate::harness::{
    Asked, Bucket, Cmd, Postgres, Relay, Verdict, assert_same, noise, restore, run, text,
    wait_until,
};

const FEW_LOCKS: &str = "max_locks_per_transaction = 10\nmax_connections = 20";

/// Makes the tables `t1` to `tCOUNT`, each in a transaction of its own.
fn create_tables(server: &Postgres, database: &str, count: u32) {
    let script = format!(
        "DO $$ BEGIN FOR i IN 1..{count} LOOP
             EXECUTE format('CREATE TABLE t%s AS SELECT %1$s AS n', i); COMMIT;
         END LOOP; END $$"
    );
    server.sql(database, &script);
}

/// Backs up many tables while the application truncates two: one that is locked from the start, and
/// one that is locked after pg_dump.
fn assert_many_tables_come_back(settings: &str, count: u32) {
    let server = Postgres::start_with(17, settings);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("large", 8));
    create_tables(&server, "app", count);
    let before = server.reference("app", "before");
    let mut backup = bucket.back_up(&source, "--jobs 1 --max-rate 2MB").start();
    backup.wait_to_say("copying rows");
    server.sql("app", "TRUNCATE t1");
    server.sql("app", &format!("TRUNCATE t{count}"));
    let backup = backup.finish().ok().says(&["waits for table"]).json();
    assert_eq!(backup["warnings"], json!([]));
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&before, &server.url("copy"));
    // pg_dump locks the other tables too.
    bucket.back_up(&source, "--table t1* --table t2*").ok();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn tables_that_pg_dump_alone_has_room_to_lock_are_backed_up() {
    assert_many_tables_come_back(FEW_LOCKS, 650);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn twelve_thousand_tables_are_backed_up_on_default_settings() {
    assert_many_tables_come_back("", 12_000);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_table_that_changes_before_its_late_lock_has_the_schema_read_again() {
    let server = Postgres::start_with(18, FEW_LOCKS);
    let bucket = Bucket::new();
    let source = server.create("app", "CREATE TABLE pair AS SELECT 1 AS a, 2 AS b");
    create_tables(&server, "app", 320);
    // Each of these is run, from the last to the first, as the leader begins its late locks.
    let migrations = Mutex::new(vec![
        "TRUNCATE t1; INSERT INTO t1 VALUES (-1)",
        "ALTER TABLE pair RENAME a TO c; ALTER TABLE pair RENAME b TO a;
         ALTER TABLE pair RENAME c TO b",
    ]);
    let session = Mutex::new(server.session("app"));
    let relay = Relay::watching(server.port, move |asked| {
        if matches!(asked, Asked::Statement { sql, .. } if sql.contains(r#"LOCK TABLE ONLY "public"."pair""#))
            && let Some(migration) = migrations.lock().unwrap().pop()
        {
            session.lock().unwrap().sql(migration);
        }
        Verdict::Pass
    });
    let backup = bucket
        .back_up(&relay.route(&source), "")
        .ok()
        .says(&["changed while the schema", "\"t1\" was rewritten"])
        .json();
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

/// The executor, in a mount namespace whose control groups show this limit. Nothing enforces it.
fn executor_with_limit(mebibytes: u64) -> Cmd {
    let script = format!(
        r#"mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory &&
           echo {} | tee memory.max >memory/memory.limit_in_bytes && exec "$@""#,
        mebibytes << 20
    );
    run("unshare --mount sh -c")
        .arg(script)
        .words("- pg-executor")
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn too_many_large_objects_for_the_memory_limit_are_found_before_any_is_copied() {
    let server = Postgres::start(16);
    let bucket = Bucket::new();
    let script = "SELECT count(lo_from_bytea(0, 'small')) FROM generate_series(1, 2000)";
    let source = server.create("app", script);
    let back_up = |limit| {
        executor_with_limit(limit).words(&format!("backup --from {source} --to {}", bucket.url()))
    };
    let advice = "set spec.pod.resources.limits.memory in the store to 128Mi";
    back_up(1).fails(&["pg_dump needs about", "large objects", advice]);
    assert_eq!(bucket.objects(), [""; 0]);

    let backup = back_up(128).json();
    let copy = server.url("copy");
    let restore = |limit| {
        executor_with_limit(limit).words(&format!(
            "restore --from {} --to {copy}",
            text(&backup["url"])
        ))
    };
    restore(1).fails(&["pg_restore needs about", advice]);
    assert_eq!(server.databases(), ["app"]);
    restore(128).ok();
    assert_same(&source, &copy);
}

#[test]
fn a_migration_does_not_wait_for_a_whole_batch_of_small_tables() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create(
        "app",
        "DO $$ BEGIN FOR i IN 10..41 LOOP EXECUTE format(
             'CREATE TABLE t%s AS SELECT md5(n::text) FROM generate_series(1, 300) n', i);
         END LOOP; END $$",
    );
    let flags = "--jobs 1 --max-rate 5KB --give-way-after 1s";
    let mut backup = bucket.back_up(&source, flags).start();
    wait_until("a chunk", || !bucket.chunks("").is_empty());
    server.sql("app", "TRUNCATE t10");
    backup.wait_to_say("gave way after 1s");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn large_objects_need_no_more_connections_than_tables() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("app", "CONNECTION LIMIT 3");
    let source = server.create(
        "app",
        "ALTER DATABASE app OWNER TO app; SET ROLE app;
         CREATE TABLE t AS SELECT lo_from_bytea(0, 'small')",
    );
    let backup = bucket.backup_of(&server.url_as("app", "app"), "");
    restore(&backup, &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}
