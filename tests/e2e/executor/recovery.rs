//! A recovery ends exactly where it was asked to, in each case where PostgreSQL's own targets do not.

use crate::harness::{
    AgeKey, BOUNDED_SLOTS, Bucket, Fault, Gate, Ledger, Postgres, Process, Proxy, archiving, clock,
    documented, flip_a_byte, mc, programs, recover, recovered, run, unprivileged, wait_until,
    write_object,
};

struct Archived {
    // The archiver ends first.
    archiver: Process,
    server: Postgres,
    bucket: Bucket,
    ledger: Ledger,
    base: String,
}

fn archived(major: u32) -> Archived {
    let server = Postgres::start_with(major, BOUNDED_SLOTS);
    let bucket = Bucket::new();
    Archived {
        ledger: Ledger::create(&server),
        archiver: archiving(bucket.archive(&server.url("postgres"))),
        base: bucket.base_of(&server),
        server,
        bucket,
    }
}

#[test]
fn any_time_in_the_window_is_exact_and_any_other_is_refused_before_a_download() {
    let Archived {
        server,
        bucket,
        ledger,
        archiver,
        base,
    } = &mut archived(18);
    let before_any_commit = clock(server);
    let first = ledger.commit(server);
    ledger.commit(server);
    let after_the_last_commit = clock(server);
    archiver.signal("TERM");
    wait_until("the archiver to stop", || archiver.has_ended());
    for (time, commits) in [
        (&before_any_commit, 0),
        (&first, 1),
        (&after_the_last_commit, 2),
    ] {
        Ledger::assert_has(&recovered(18, &bucket.url(), time).0, commits);
    }
    Ledger::assert_has(&recovered(18, base, "latest").0, 2);

    let no_downloads = Proxy::new(|head| match head.contains(".zst") {
        true => Fault::Refuse(403, "AccessDenied"),
        false => Fault::None,
    });
    let copy = Postgres::empty(18);
    for time in [&ledger.times[0], "1h", "2099-01-01T00:00:00Z"] {
        let refused = recover(&bucket.url(), &copy).arg("--at").arg(time);
        refused
            .through(&no_downloads)
            .fails(&["local time", "is recoverable from"]);
    }
    assert!(!copy.path("data").exists());
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn restore_points_and_visibility_records_neither_end_nor_break_a_replay() {
    let Archived {
        server,
        bucket,
        ledger,
        ..
    } = &mut archived(18);
    for _ in 0..2 {
        server.sql("postgres", "SELECT pg_create_restore_point('twice')");
        ledger.commit(server);
        server.sql("postgres", "VACUUM FREEZE ledger");
    }
    let time = ledger.commit(server);
    // This one ends after the time, so the older one must be taken.
    bucket.base_of(server);
    ledger.commit(server);
    bucket.wait_for_wal_of(server);
    Ledger::assert_has(&recovered(18, &bucket.url(), &time).0, 3);
    recover(&bucket.url(), &Postgres::empty(18))
        .words("--at twice")
        .exits_with(2)
        .says(&["twice"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_time_just_before_a_drop_database_has_the_database() {
    for major in [13, 18] {
        let Archived { server, bucket, .. } = &archived(major);
        server.create("shop", "CREATE TABLE orders AS SELECT 1 AS n");
        let time = clock(server);
        server.sql("postgres", "DROP DATABASE shop (FORCE)");
        bucket.wait_for_wal_of(server);
        assert_eq!(
            recovered(major, &bucket.url(), &time)
                .0
                .sql("shop", "TABLE orders"),
            "1"
        );
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_sources_settings_and_paths_neither_stop_the_copy_nor_reach_the_source() {
    for major in [13, 18] {
        let Archived {
            server,
            bucket,
            ledger,
            ..
        } = &mut archived(major);
        let raise = ["max_connections = 300", "max_prepared_transactions = 20"];
        for setting in raise {
            server.sql("postgres", &format!("ALTER SYSTEM SET {setting}"));
        }
        server.down("INT");
        server.up();
        for number in 0..10 {
            server.sql(
                "postgres",
                &format!("BEGIN; PREPARE TRANSACTION 'p{number}'"),
            );
        }
        let location = server.path("later");
        run("install -d -o 65534").arg(&location).ok();
        server.sql(
            "postgres",
            &format!("CREATE TABLESPACE later LOCATION '{}'", location.display()),
        );
        server.sql("postgres", "ALTER TABLE ledger SET TABLESPACE later");
        let time = ledger.commit(server);
        ledger.commit(server);
        server.sql("postgres", "CHECKPOINT");
        bucket.wait_for_wal_of(server);
        let files = || {
            run("find -type f -printf %p:%T@\\n")
                .dir(&location)
                .ok()
                .out
        };
        let before = files();

        let (copy, _) = recovered(major, &bucket.url(), &time);
        Ledger::assert_has(&copy, 1);
        assert_eq!(
            copy.sql("postgres", "SELECT count(*) FROM pg_prepared_xacts"),
            "10"
        );
        assert_eq!(files(), before);
        assert!(!copy.path("data/kubectl_pg_recovery.conf").exists());

        server.sql(
            "postgres",
            "ALTER SYSTEM SET shared_preload_libraries = 'missing'",
        );
        let mut copy = Postgres::empty(major);
        recover(&bucket.base_of(server), &copy).ok();
        copy.start_recovered();
        Ledger::assert_has(&copy, 2);
    }
}

#[test]
fn damaged_or_missing_wal_never_passes_for_its_end() {
    let Archived {
        server,
        bucket,
        ledger,
        ..
    } = &mut archived(18);
    let mut segments = Vec::new();
    for _ in 0..3 {
        ledger.commit(server);
        segments.push(server.sql("postgres", "SELECT pg_walfile_name(pg_switch_wal())"));
    }
    bucket.wait_for_wal_of(server);
    let of_the_third = |url: &String| url.contains(&format!("/wal/{}", segments[2]));
    wait_until("the merges", || {
        let pieces_left = bucket
            .wal()
            .iter()
            .any(|url| url.contains(&format!("/pieces/{}", segments[2])));
        !pieces_left
    });
    let third = bucket.wal().into_iter().find(of_the_third).unwrap();
    let lineage = third.rsplit_once("/wal/").unwrap().0;
    write_object(
        &format!("{lineage}/wal/00000009.history"),
        b"1\t0/1000000\tstray\n".into(),
    );
    Ledger::assert_has(&recovered(18, &bucket.url(), "latest").0, 3);

    let copy = Postgres::empty(18);
    let latest = || recover(&bucket.url(), &copy);
    let name = segments[2].clone();
    let failing = Proxy::new(move |head| match head.contains(&format!("/wal/{name}")) {
        true => Fault::Refuse(500, "InternalError"),
        false => Fault::None,
    });
    latest()
        .through(&failing)
        .env("PG_EXECUTOR_PATIENCE_SECONDS", "1")
        .fails(&["InternalError"]);
    flip_a_byte(&third);
    latest().fails(&["is damaged", "whole up to the commit at"]);
    Ledger::assert_has(&recovered(18, &bucket.url(), &ledger.times[1]).0, 1);
    mc(&format!("rm {third}")).ok();
    latest()
        .arg("--at")
        .arg(&ledger.times[3])
        .fails(&["is recoverable"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn pieces_that_are_merged_during_a_recovery_are_found_in_their_segment() {
    let Archived {
        server,
        bucket,
        ledger,
        ..
    } = &mut archived(18);
    let time = ledger.commit(server);
    bucket.wait_for_wal_of(server);
    let listed = bucket.wal();
    let mut copy = Postgres::empty(18);
    let gate = Gate::new(&["GET", "/pieces/0"]);
    let recovery = gate.hold(recover(&bucket.url(), &copy).arg("--at").arg(time));
    server.sql("postgres", "SELECT pg_switch_wal()");
    let is_an_old_piece = |url: &String| url.contains("/pieces/") && listed.contains(url);
    wait_until("the merge", || !bucket.wal().iter().any(is_an_old_piece));
    gate.open();
    recovery.finish().ok();
    copy.start_recovered();
    Ledger::assert_has(&copy, 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn stock_tools_recover_an_encrypted_archive() {
    for major in [13, 18] {
        let server = Postgres::start_with(major, BOUNDED_SLOTS);
        let bucket = Bucket::new();
        let key = AgeKey::new();
        let mut ledger = Ledger::create(&server);
        let encrypt = format!("--recipient {}", key.public);
        let _archiver = archiving(bucket.archive(&server.url("postgres")).words(&encrypt));
        let base = bucket.backup_of(&server.url("postgres"), &format!("--physical {encrypt}"));
        ledger.commit(&server);
        server.sql("postgres", "SELECT pg_switch_wal()");
        let time = ledger.commit(&server).replace('T', " ").replace('Z', "+00");
        ledger.commit(&server);
        bucket.wait_for_wal_of(&server);

        let mut copy = Postgres::empty(major);
        let folder = tempfile::tempdir().unwrap();
        let steps = [
            "Fetch",
            "Decrypt",
            "Unpack the files",
            "Put the WAL together",
            "Set the target",
        ];
        let script = steps.map(|step| documented("docs/recovery-with-stock-tools.md", step));
        let stock = copy.environment(
            run("bash -e -o pipefail")
                .input(script.concat())
                .dir(&folder),
        );
        stock
            .env("BASE", &base)
            .env("KEY", key.file.path())
            .env("DATA", copy.path("data"))
            .env("TIME", time)
            .env("TIMELINE", "1")
            .ok();
        copy.start_recovered();
        Ledger::assert_has(&copy, 2);

        let mut ours = Postgres::empty(major);
        recover(&bucket.url(), &ours)
            .arg("--identity")
            .arg(key.file.path())
            .ok();
        ours.start_recovered();
        Ledger::assert_has(&ours, 3);
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn no_recovery_crosses_a_time_of_minimal_wal() {
    let mut server = Postgres::start_with(13, &format!("{BOUNDED_SLOTS}\nwal_keep_size = 200MB"));
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    bucket.base_of(&server);
    let before = ledger.commit(&server);
    for (level, senders) in [("minimal", 0), ("replica", 10)] {
        server.sql("postgres", &format!("ALTER SYSTEM SET wal_level = {level}"));
        server.sql(
            "postgres",
            &format!("ALTER SYSTEM SET max_wal_senders = {senders}"),
        );
        server.down("INT");
        server.up();
        ledger.commit(&server);
    }
    let _archiver = archiving(bucket.archive(&server.url("postgres")));
    bucket.wait_for_wal_of(&server);
    recover(&bucket.url(), &Postgres::empty(13)).fails(&["wal_level = minimal"]);
    Ledger::assert_has(&recovered(13, &bucket.url(), &before).0, 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_server_with_large_segments_comes_back() {
    let mut server = Postgres::start_with(18, &format!("{BOUNDED_SLOTS}\nmin_wal_size = 128MB"));
    server.down("INT");
    let resize = format!("{}/pg_resetwal --wal-segsize 64", programs(18));
    unprivileged(&resize).arg(server.path("data")).ok();
    server.up();
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    let _archiver = archiving(bucket.archive(&server.url("postgres")));
    bucket.base_of(&server);
    let time = ledger.commit(&server);
    bucket.wait_for_wal_of(&server);
    Ledger::assert_has(&recovered(18, &bucket.url(), &time).0, 1);
}
