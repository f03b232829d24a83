//! Connections that carry nothing any more, but are never closed.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::{
    Asked, Bucket, Cmd, Fault, Gate, LARGE_OBJECT, NODE, PacketDrop, Postgres, Proxy, Relay,
    Verdict, assert_same, noise, restore, text,
};

const SMALL_DATABASE: &str = "
    CREATE TABLE t AS SELECT 1 AS n; CREATE INDEX ON t (n);
    CREATE TABLE u AS SELECT 2 AS n; CREATE INDEX ON u (n);
    SELECT lo_from_bytea(0, 'large')";

/// Makes the executor suspect a connection after one second.
fn impatient(executor: Cmd) -> Cmd {
    executor.env("PG_EXECUTOR_PATIENCE_SECONDS", "9")
}

/// Things that must each happen once.
#[derive(Clone)]
struct ToCome(Arc<Mutex<Vec<&'static str>>>);

impl ToCome {
    fn new(words: &[&'static str]) -> Self {
        Self(Arc::new(Mutex::new(words.into())))
    }

    /// Takes off the first words that are in `text`.
    fn take(&self, text: &str) -> Option<&'static str> {
        let mut words = self.0.lock().unwrap();
        words.extract_if(.., |words| text.contains(*words)).next()
    }

    #[track_caller]
    fn assert_all_came(&self) {
        assert_eq!(*self.0.lock().unwrap(), [""; 0]);
    }

    /// A relay that gives this verdict on the first statement with each of the words.
    fn relay(&self, server: &Postgres, verdict: fn() -> Verdict) -> Relay {
        let to_come = self.clone();
        Relay::watching(server.port, move |asked| match asked {
            Asked::Statement { sql, .. } if to_come.take(sql).is_some() => verdict(),
            _ => Verdict::Pass,
        })
    }
}

#[track_caller]
fn assert_no_session_is_left(server: &Postgres) {
    let ours = "SELECT FROM pg_stat_activity WHERE application_name ^@ 'kubectl-pg'";
    server.wait_for_session(&format!("NOT EXISTS ({ours})"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_backup_goes_on_when_only_the_connection_of_a_program_or_a_worker_is_half_open() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", SMALL_DATABASE);
    let to_come = ToCome::new(&["FROM pg_authid", "FROM pg_extension x", "TO STDOUT"]);
    let relay = to_come.relay(&server, || Verdict::GoSilent);
    let backup = impatient(bucket.back_up(&relay.route(&source), ""))
        .ok()
        .says(&["pg_dump: its connection has stopped answering"])
        .json();
    to_come.assert_all_came();
    assert_no_session_is_left(&server);
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_restore_goes_on_when_one_of_its_connections_is_half_open_or_closed() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", SMALL_DATABASE);
    let backup = bucket.backup_of(&source, "");
    let silent: fn() -> Verdict = || Verdict::GoSilent;
    let closed: fn() -> Verdict = || Verdict::HangUp;
    for (name, words, verdict) in [
        ("silent", &["lo_open", "FROM stdin", "CREATE INDEX"], silent),
        (
            "closed",
            &["datistemplate", "lo_open", "CREATE INDEX"],
            closed,
        ),
    ] {
        let to_come = ToCome::new(words);
        let relay = to_come.relay(&server, verdict);
        impatient(restore(&backup, &relay.route(&server.url(name))))
            .words("--jobs 2")
            .ok()
            .says(&["started over"]);
        to_come.assert_all_came();
        assert_no_session_is_left(&server);
        assert_same(&source, &server.url(name));
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_locks_of_half_open_sessions_are_taken_from_them() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 2));
    let relay = Relay::to(server.port);
    let mut backup = impatient(bucket.back_up(&relay.route(&source), "--max-rate 500KB")).start();
    backup.wait_to_say("copying rows");
    // A login that is cut off would hold up a later DROP DATABASE, until the server gives it up.
    server.wait_for_session("query LIKE 'COPY \"public%'");
    relay.go_silent();
    server.sql(
        "app",
        "DELETE FROM t WHERE id > 9; ALTER TABLE t ADD later int",
    );
    let backup = backup.finish().ok().says(&["started over"]).json();

    // The restore holds an advisory lock, and the one into a live database also a transaction.
    server.create("live", "CREATE TABLE other ()");
    for (name, flags) in [("copy", ""), ("live", "--table t")] {
        let gate = Gate::new(&["GET", "/data/"]);
        let restoring = restore(text(&backup["url"]), &relay.route(&server.url(name)));
        let restoring = gate.hold(impatient(restoring).words(flags));
        relay.go_silent();
        gate.open();
        restoring.finish().ok().says(&["started over"]);
        assert_eq!(server.sql(name, "SELECT count(*) FROM t"), "9");
    }
    assert_same(&source, &server.url("copy"));
    assert_no_session_is_left(&server);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn long_statements_and_a_slow_store_are_not_taken_for_half_open_connections() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    // Loading the row and building the index each take several times as long as the suspicion.
    let script = "
        CREATE FUNCTION slow(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_database() <> 'app' THEN PERFORM pg_sleep(4); END IF;
            RETURN true;
        END $$;
        CREATE TABLE t (n int CHECK (slow(n)));
        INSERT INTO t VALUES (1);
        CREATE INDEX ON t (slow(n));";
    let source = server.create("app", &format!("{script} {LARGE_OBJECT}"));
    // pg_dump and pg_restore wait for the store meanwhile, and the server for them.
    let to_come = ToCome::new(&["partNumber=1", "x-id=GetObject"]);
    let stalls = to_come.clone();
    let store = Proxy::new(move |head| {
        if head.contains("large-objects") && stalls.take(head).is_some() {
            Fault::Stall(0)
        } else {
            Fault::None
        }
    });
    let backup = impatient(bucket.back_up(&source, ""))
        .through(&store)
        .json();
    assert_eq!(backup["warnings"], json!([]));
    let restored = impatient(restore(text(&backup["url"]), &server.url("copy")))
        .through(&store)
        .json();
    assert_eq!(restored["warnings"], json!([]));
    to_come.assert_all_came();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn a_request_to_s3_whose_answer_stops_is_sent_again() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &(noise("t", 1) + LARGE_OBJECT));
    let to_come = ToCome::new(&["zst?x-id=PutObject", "dump?uploadId=", "zst?x-id=GetObject"]);
    let stalls = to_come.clone();
    let store = Proxy::new(move |head| match stalls.take(head) {
        Some(_) if head.starts_with("GET") => Fault::Stall(100_000),
        Some(_) => Fault::Stall(0),
        None => Fault::None,
    });
    let backup = impatient(bucket.back_up(&source, ""))
        .through(&store)
        .json();
    impatient(restore(text(&backup["url"]), &server.url("copy")))
        .through(&store)
        .ok();
    to_come.assert_all_came();
    assert_same(&source, &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_backup_and_a_restore_outlast_the_loss_of_all_packets_to_the_server() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &(noise("t", 20) + LARGE_OBJECT));
    let lose_packets_under = |gate: Gate, command, phrase| {
        let mut running = gate.hold(command);
        let packet_drop = PacketDrop::at(server.port);
        gate.open();
        running.wait_to_say(phrase);
        drop(packet_drop);
        running.finish().ok().says(&["started over"]).json()
    };
    let backup = lose_packets_under(
        Gate::new(&["PUT", "large-objects"]),
        bucket.back_up(&source, ""),
        "started over",
    );
    lose_packets_under(
        Gate::new(&["GET", "/data/"]),
        restore(text(&backup["url"]), &server.url("copy")),
        "removing what was restored",
    );
    assert_same(&source, &server.url("copy"));
    assert_no_session_is_left(&server);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_backup_outlasts_half_open_connections_to_s3() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &(noise("t", 20) + LARGE_OBJECT));
    let relay = Relay::to(9000);
    let mut backup = bucket
        .back_up(&source, "--max-rate 5MB")
        .env("AWS_ENDPOINT_URL", format!("http://{NODE}:{}", relay.port))
        .start();
    backup.wait_to_say("copying rows");
    relay.go_silent();
    let backup = backup.finish().ok().json();
    restore(text(&backup["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}
