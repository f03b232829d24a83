//! Backups of a database that is in use by its application or by migrations.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::{
    Bucket, Gate, LARGE_OBJECT, Postgres, assert_same, back_up_during, count_steps, noise, restore,
    step, text,
};

#[test]
fn transfers_during_a_backup_leave_the_total_unchanged() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let done = AtomicBool::new(false);
    // Nearly empty pages spread the accounts over several ranges, which different sessions read.
    let tables = ["checking", "savings"].map(|table| {
        format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, balance int, filler char(500) DEFAULT '')
                 WITH (fillfactor = 10);
             INSERT INTO {table} SELECT i, 100 FROM generate_series(1, 5000) i;"
        )
    });
    let source = server.create("bank", &tables.concat());
    let backup = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut session = server.session("bank");
            while !done.load(Ordering::Relaxed) {
                let from = rand::random_range(1..=5000);
                let to = rand::random_range(1..=5000);
                session.sql(&format!(
                    "UPDATE checking SET balance = balance - 7 WHERE id = {from};
                     UPDATE savings SET balance = balance + 3 WHERE id = {to};
                     UPDATE checking SET balance = balance + 4 WHERE id = {to}"
                ));
            }
        });
        server.wait_for_session("query LIKE 'UPDATE%'");
        let backup = bucket.back_up(&source, "--jobs 3 --max-rate 3MB").finish();
        done.store(true, Ordering::Relaxed);
        backup.ok().json()
    });
    restore(text(&backup["url"]), &server.url("copy")).ok();
    let total =
        "SELECT count(*), sum(balance) FROM (TABLE checking UNION ALL TABLE savings) accounts";
    assert_eq!(server.sql("copy", total), "10000|1000000");
    let saved = |database| {
        server
            .sql(database, "SELECT sum(balance) FROM savings")
            .parse::<i64>()
            .unwrap()
    };
    assert!(
        500_000 < saved("copy") && saved("copy") < saved("bank"),
        "no transfers ran across the backup"
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_table_that_a_migration_waits_for_is_read_first_and_let_go() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create(
        "app",
        &[noise("large", 50), noise("a", 1), noise("b", 1)].concat(),
    );
    let before = server.reference("app", "before");
    let mut session = server.session("app");
    let mut backup = bucket.back_up(&source, "--jobs 1 --max-rate 6MB").start();
    backup.wait_to_say("copying rows");
    session.sql("TRUNCATE a");
    session.sql("ALTER TABLE b ALTER id TYPE bigint");
    assert!(
        !backup.has_ended(),
        "the migrations waited for the whole backup"
    );

    let backup = backup
        .finish()
        .ok()
        .says(&["waits for table public.a"])
        .json();
    assert_eq!(backup["warnings"], serde_json::json!([]));
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&before, &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_migration_does_not_wait_for_large_objects_or_for_uploads() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    for (name, held) in [("a", &["PUT", "large-objects"]), ("b", &["PUT", "/data/"])] {
        let source = server.create(name, &(noise("t", 1) + LARGE_OBJECT));
        let before = server.reference(name, &format!("{name}_before"));
        let gate = Gate::new(held);
        let backup = gate.hold(bucket.back_up(&source, ""));
        server.sql(
            name,
            "TRUNCATE t; SELECT lo_unlink(oid) FROM pg_largeobject_metadata",
        );
        gate.open();
        let backup = backup.finish().ok().json();
        assert_eq!(backup["warnings"], serde_json::json!([]));
        let copy = server.url(&format!("{name}_copy"));
        restore(text(&backup["url"]), &copy).ok();
        assert_same(&before, &copy);
    }
}

#[test]
fn a_backup_gives_way_to_a_migration_that_has_waited_long_enough() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("large", 10));
    let mut backup = bucket
        .back_up(&source, "--max-rate 200KB --give-way-after 1s")
        .start();
    backup.wait_to_say("copying rows");
    server.sql(
        "app",
        "TRUNCATE large; INSERT INTO large VALUES (1, 'after')",
    );
    let backup = backup.finish().ok().says(&["gave way after 1s"]).json();
    let mut attempts = bucket.objects();
    attempts.retain(|url| url.ends_with("started.json"));
    assert_eq!(attempts.len(), 1, "{attempts:?}");
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn a_backup_that_begins_during_a_rewrite_has_the_rewritten_rows() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 1));
    let mut migration = server.session("app");
    migration.sql(&format!(
        "BEGIN; ALTER TABLE t ALTER id TYPE bigint; {}",
        noise("newcomer", 1)
    ));
    let backup = bucket.back_up(&source, "").start();
    server.wait_for_session("wait_event_type = 'Lock'");
    migration.sql("COMMIT");
    let backup = backup.finish().ok().json();
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_rewrite_at_any_step_gives_the_rows_from_before_or_after_it() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.create("app", &(noise("a", 1) + &noise("b", 1)));
    let migrations = [
        "CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE a; TRUNCATE a; INSERT INTO a TABLE kept",
        "ALTER TABLE b ALTER id TYPE bigint USING id + 0",
        "CREATE TABLE new AS TABLE a; DROP TABLE a; ALTER TABLE new RENAME TO a",
    ];
    let steps = count_steps(&server, &bucket, "postgres");
    let rounds = 12;
    for round in 0..rounds {
        let migration = migrations[round % migrations.len()];
        let at = round * steps / rounds;
        let backup = back_up_during(&server, &bucket, "postgres", migration, step(at)).json();
        let copy = format!("copy{round}");
        restore(text(&backup["url"]), &server.url(&copy)).ok();
        assert_eq!(
            server.sql(&copy, "SELECT count(*) FROM a JOIN b USING (id, body)"),
            "7500",
            "at step {at} of {steps}: {migration}"
        );
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_enum_label_that_is_renamed_during_a_backup_starts_it_over() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let script =
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE diary AS SELECT 'sad'::mood AS mood;";
    let source = server.create("app", &(noise("large", 10) + script));
    let mut session = server.session("app");
    let mut backup = bucket.back_up(&source, "--jobs 1 --max-rate 3MB").start();
    backup.wait_to_say("copying rows");
    session.sql("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'");
    let backup = backup
        .finish()
        .ok()
        .says(&["type \"mood\" was changed"])
        .json();
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn a_standby_is_backed_up_and_never_restored_into() {
    let primary = Postgres::start(18);
    let bucket = Bucket::new();
    let script = "SELECT lo_from_bytea(0, 'large'); CREATE UNLOGGED TABLE cache ()";
    let source = primary.create("app", &(noise("t", 1) + script));
    let standby = primary.standby();
    let backup = bucket
        .back_up(&standby.url("app"), "")
        .ok()
        .says(&["\"public.cache\"", "unlogged"])
        .json();
    restore(text(&backup["url"]), &standby.url("copy")).fails(&["is a standby"]);
    restore(text(&backup["url"]), &primary.url("copy")).ok();
    assert_same(&source, &primary.url("copy"));
}

#[test]
fn a_backup_that_is_stopped_while_it_waits_for_a_lock_keeps_none() {
    let server = Postgres::start(13);
    let bucket = Bucket::new();
    let source = server.create("app", "CREATE TABLE a (); CREATE TABLE b ()");
    let mut holder = server.session("app");
    holder.sql("BEGIN; LOCK TABLE b");
    let backup = bucket.back_up(&source, "").start();
    server.wait_for_session("wait_event_type = 'Lock'");
    drop(backup);
    server.sql("app", "SET lock_timeout = '2min'; TRUNCATE a");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn schemas_that_swap_names_and_swap_back_never_mix_their_rows() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let twins = "CREATE SCHEMA live; CREATE TABLE live.t AS SELECT id FROM large LIMIT 9000;
                 CREATE SCHEMA next; CREATE TABLE next.t AS SELECT -1 AS id;";
    let source = server.create(
        "app",
        &[&noise("large", 4), twins, "CREATE TABLE last ()"].concat(),
    );
    let swap = "ALTER SCHEMA live RENAME TO old; ALTER SCHEMA next RENAME TO live;
                ALTER SCHEMA old RENAME TO next";
    let mut session = server.session("app");
    let mut backup = bucket.back_up(&source, "--jobs 1 --max-rate 1MB").start();
    backup.wait_to_say("copying rows");
    session.sql(swap);
    backup.wait_to_say("was renamed during the backup");
    session.sql(swap);
    let backup = backup.finish().ok().json();
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}
