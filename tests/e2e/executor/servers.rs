//! Servers as they are in production: managed, behind a pooler, with extensions, or restarting.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::harness::{
    Asked, Bucket, Gate, NODE, PASSWORD, Postgres, Relay, Verdict, assert_same, free_port, noise,
    project, restore, run, text, unprivileged,
};

#[test]
fn an_owner_who_is_no_superuser_backs_up_and_restores_with_other_owners_tables() {
    for major in [15, 18] {
        let source = Postgres::start(major);
        let target = Postgres::start(major);
        let bucket = Bucket::new();
        source.role("master", "CREATEDB CREATEROLE");
        target.role("master", "CREATEDB CREATEROLE");
        source.sql("postgres", "CREATE DATABASE app OWNER master");
        let script = "
            SET ROLE master;
            CREATE EXTENSION citext;
            CREATE ROLE clerk LOGIN PASSWORD 'x';
            GRANT clerk TO master;
            CREATE SCHEMA own AUTHORIZATION clerk;
            ALTER DATABASE app SET work_mem = '9MB';
            SET ROLE clerk;
            CREATE TABLE own.t (id serial PRIMARY KEY, mail citext);
            INSERT INTO own.t (mail) VALUES ('A')";
        source.sql("app", script);
        restore(
            &bucket.backup_of(&source.url_as("master", "app"), "--incremental"),
            &target.url_as("master", "app"),
        )
        .words("--roles Whole")
        .ok();
        assert_same(&source.url("app"), &target.url("app"));
    }
}

#[test]
fn postgis_and_pgvector_come_back() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let script = "
        CREATE EXTENSION postgis;
        CREATE EXTENSION vector;
        INSERT INTO spatial_ref_sys SELECT 990001, 'ours', 1, srtext, proj4text
            FROM spatial_ref_sys WHERE srid = 4326;
        CREATE TABLE place AS
            SELECT i AS id, ST_SetSRID(ST_MakePoint(i / 7.0, i / 9.0), 990001) AS at,
            ARRAY[i / 3.0, 1, 2]::vector(3) AS meaning FROM generate_series(1, 300) i;
        CREATE INDEX ON place USING gist (at);
        CREATE INDEX ON place USING hnsw (meaning vector_l2_ops)";
    let source = server.create("app", script);
    let backup = bucket.backup_of(&source, "");
    for target in [
        server.url("new"),
        server.create("prepared", "CREATE EXTENSION postgis"),
    ] {
        restore(&backup, &target).ok();
        assert_same(&source, &target);
    }
}

#[test]
fn a_transaction_pooler_is_refused_untouched_and_a_session_pooler_works() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &(noise("t", 1) + "CREATE INDEX ON t (id)"));
    let users = server.write(
        "users",
        &format!("\"postgres\" \"{}\"\n", PASSWORD.replace('"', "\"\"")),
    );
    for (mode, more) in [
        ("transaction", ""),
        ("transaction", "server_round_robin = 1\nmin_pool_size = 2"),
        ("statement", ""),
        ("session", ""),
    ] {
        let port = free_port();
        let settings = format!(
            "[databases]\n\
             * = host={NODE} port={}\n\
             [pgbouncer]\n\
             listen_addr = {NODE}\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = scram-sha-256\n\
             auth_file = {}\n\
             pool_mode = {mode}\n\
             {more}\n",
            server.port,
            users.display()
        );
        let mut pooler = unprivileged("/usr/sbin/pgbouncer")
            .arg(server.write("pgbouncer.ini", &settings))
            .start();
        pooler.wait_to_say("process up");
        let pooled = |database| {
            server
                .url(database)
                .replace(&format!(":{}/", server.port), &format!(":{port}/"))
        };
        if mode == "session" {
            restore(&bucket.backup_of(&pooled("app"), ""), &pooled("copy")).ok();
            assert_same(&source, &server.url("copy"));
            bucket
                .back_up(&pooled("none"), "")
                .fails(&["does not exist", "check the database's name"]);
            bucket
                .back_up(&pooled("app").replace('@', "x@"), "")
                .fails(&["check the username and the password"]);
        } else {
            bucket
                .back_up(&pooled("app"), "")
                .fails(&["is a pooler that shares sessions", "session mode"]);
        }
        for _ in 0..3 {
            assert_eq!(
                run("psql -XAtc")
                    .arg("SHOW search_path")
                    .arg(pooled("app"))
                    .ok()
                    .out,
                "\"$user\", public\n"
            );
        }
    }
}

/// PgBouncer 1.18 and 1.19.0 exit if a client sends a cancel request and does not wait for it.
#[test]
fn pg_dump_is_ended_without_sending_a_cancel_request() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    // pg_dump cancels only while it is in a COPY, so the table must not fit in its output pipe.
    let source = server.create("app", &noise("t", 2));
    let cancels = Arc::new(AtomicUsize::new(0));
    let executor = Arc::new(AtomicU32::new(0));
    let counter = cancels.clone();
    let pid = executor.clone();
    // The two share one CPU. While pg_dump copies, the executor gets the lowest priority, so that
    // pg_dump has the time to react to any signal before it is killed.
    let relay = Relay::watching(server.port, move |asked| {
        let schedule = |policy| {
            run(&format!(
                "chrt {policy} --all-tasks --pid 0 {}",
                pid.load(Relaxed)
            ))
            .finish()
        };
        match asked {
            Asked::Cancel => {
                counter.fetch_add(1, Relaxed);
            }
            Asked::Statement { sql, .. } if sql.starts_with("COPY public.t ") => {
                schedule("--idle").ok();
            }
            Asked::Statement { sql, .. } if sql.contains("SAVEPOINT") => {
                schedule("--other");
            }
            Asked::Statement { .. } => {}
        }
        Verdict::Pass
    });
    for _ in 0..3 {
        let on_one_cpu = r#"cpus=$(taskset -pc $$); exec taskset -c "${cpus##*[ ,-]}" "$@""#;
        let backup = run("bash -c")
            .arg(on_one_cpu)
            .words("- pg-executor backup --from")
            .arg(relay.route(&source));
        let backup = backup.arg("--to").arg(bucket.url()).start();
        executor.store(backup.id(), Relaxed);
        backup.finish().ok();
    }
    assert_eq!(cancels.load(Relaxed), 0);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_client_program_that_loses_its_session_is_run_again() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let script =
        "CREATE TABLE t AS SELECT 1 AS n; CREATE INDEX ON t (n); SELECT lo_from_bytea(0, 'large')";
    let source = server.create("app", script);
    let admin = Mutex::new(server.session("postgres"));
    // The first statement with these words loses its connection, or has its session terminated.
    let cut = ["FROM pg_authid", "FROM pg_extension x"];
    let terminated = ["lo_open", "CREATE INDEX"];
    let to_come = Arc::new(Mutex::new([cut, terminated].concat()));
    let faults = to_come.clone();
    let relay = Relay::watching(server.port, move |asked| {
        let Asked::Statement { application, sql } = asked else {
            return Verdict::Pass;
        };
        let fault = faults
            .lock()
            .unwrap()
            .extract_if(.., |words| sql.contains(*words))
            .next();
        match fault {
            Some(words) if cut.contains(&words) => return Verdict::HangUp,
            Some(_) => {
                let sessions = format!("pg_stat_activity WHERE application_name = '{application}'");
                admin.lock().unwrap().sql(&format!(
                    "SELECT pg_terminate_backend(pid, 60000) FROM {sessions}"
                ));
            }
            None => {}
        }
        Verdict::Pass
    });
    restore(
        &bucket.backup_of(&relay.route(&source), ""),
        &relay.route(&server.url("copy")),
    )
    .ok();
    assert_eq!(*to_come.lock().unwrap(), [""; 0]);
    assert_same(&source, &server.url("copy"));
}

#[test]
fn an_error_that_only_sounds_like_a_transient_one_is_not_tried_again() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let script = "
        CREATE FUNCTION f(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_database() = 'app' THEN RETURN true; END IF;
            RAISE 'conflict with recovery: server closed the connection: \
                   unsupported startup parameter';
        END $$;
        CREATE TABLE checked (n int CHECK (f(n)));
        INSERT INTO checked VALUES (1);
        CREATE TABLE indexed AS SELECT 1 AS n;
        CREATE UNIQUE INDEX ON indexed (f(n))";
    let backup = bucket.backup_of(&server.create("app", script), "");
    for table in ["checked", "indexed"] {
        let failed = restore(&backup, &server.url("copy"))
            .arg("--table")
            .arg(table)
            .fails(&["conflict with recovery"]);
        assert!(!failed.err.contains("started over"), "{}", failed.err);
    }
}

#[test]
fn a_backup_and_a_restore_start_over_when_the_server_restarts() {
    let mut server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &(noise("t", 1) + "SELECT lo_from_bytea(0, 'large')"));
    let mut restart_under = |gate: Gate, command| {
        let running = gate.hold(command);
        server.down("QUIT");
        gate.open();
        server.up();
        running.finish().ok().says(&["started over"]).json()
    };
    let backup = restart_under(
        Gate::new(&["PUT", "large-objects"]),
        bucket.back_up(&source, ""),
    );
    let copy = source.replace("/app", "/copy");
    restart_under(
        Gate::new(&["GET", "large-objects"]),
        restore(text(&backup["url"]), &copy),
    );
    assert_same(&source, &copy);
    assert_eq!(server.databases(), ["app", "copy"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_recovery_conflict_on_a_standby_starts_the_backup_over() {
    let primary = Postgres::start_with(18, "max_standby_streaming_delay = 0");
    let bucket = Bucket::new();
    let source = primary.create("app", &noise("t", 30));
    let standby = primary.standby();
    let mut backup = bucket
        .back_up(&standby.url("app"), "--max-rate 1MB")
        .start();
    backup.wait_to_say("copying rows");
    primary.sql("app", "DELETE FROM t WHERE id > 9");
    primary.sql("app", "VACUUM t");
    let backup = backup.finish().ok().says(&["started over"]).json();
    restore(text(&backup["url"]), &primary.url("copy")).ok();
    assert_same(&source, &primary.url("copy"));
}

#[test]
fn a_backup_in_format_1_still_restores() {
    let server = Postgres::start(18);
    let fixture = project("tests/fixtures/format-1");
    restore(fixture.to_str().unwrap(), &server.url("copy")).ok();
    assert_same(
        &server.load("fixture", "fixture.sql", ""),
        &server.url("copy"),
    );
}
