//! A base backup is complete in itself.

use crate::harness::{
    AgeKey, Authority, Bucket, Gate, Ledger, NODE, Postgres, assert_same, flip_a_byte, mc, noise,
    read_object, recover, recovered, restore, run, text, wait_until,
};

fn create_tablespace(server: &Postgres, name: &str) {
    run("install -d -o 65534").arg(server.path(name)).ok();
    let location = server.path(name);
    let create = format!("CREATE TABLESPACE {name} LOCATION '{}'", location.display());
    server.sql("postgres", &create);
}

fn comes_back_whole(major: u32) {
    let server = Postgres::start(major);
    let bucket = Bucket::new();
    let source = server.load("awkward", "awkward.sql", "");
    create_tablespace(&server, "fast");
    server.sql("awkward", "ALTER TABLE public.users SET TABLESPACE fast");
    // A recovered server has nothing in its unlogged tables.
    let unlogged =
        "SELECT string_agg(format('TRUNCATE %s;', oid::regclass), '') FROM pg_catalog.pg_class
                    WHERE relpersistence = 'u' AND relkind = 'r'";
    server.sql("awkward", &server.sql("awkward", unlogged));
    let standby = server.standby_with_tablespace("fast");
    for origin in [&server, &standby] {
        let mut copy = Postgres::empty(major);
        recover(&bucket.base_of(origin), &copy).ok();
        copy.start_recovered();
        assert_same(&source, &copy.url("awkward"));
        copy.sql("awkward", "CREATE TABLE later () TABLESPACE fast");
    }
    assert_eq!(
        server.sql("postgres", "SELECT count(*) FROM pg_replication_slots"),
        "0"
    );
}

#[test]
fn a_primary_and_a_standby_come_back_with_their_tablespaces_on_13() {
    comes_back_whole(13);
}

#[test]
fn a_primary_and_a_standby_come_back_with_their_tablespaces_on_18() {
    comes_back_whole(18);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_wal_of_a_slow_backup_is_in_it_though_the_server_keeps_none() {
    let server = Postgres::start_with(18, "wal_keep_size = 0");
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    server.sql("postgres", &noise("large", 20));
    let gate = Gate::new(&["PUT", "/data/"]);
    let backup = gate.hold(bucket.back_up(
        &server.url("postgres"),
        "--physical --jobs 1 --max-rate 10MB",
    ));
    for _ in 0..3 {
        ledger.commit(&server);
        server.sql("postgres", "SELECT pg_switch_wal(); CHECKPOINT");
    }
    gate.open();
    let url = text(&backup.finish().ok().json()["url"]).to_owned();
    ledger.commit(&server);

    let folder = tempfile::tempdir().unwrap();
    mc(&format!("mirror {url}")).arg(folder.path()).ok();
    let mut copy = Postgres::empty(18);
    recover(folder.path().to_str().unwrap(), &copy).ok();
    copy.start_recovered();
    Ledger::assert_has(&copy, 3);
}

#[test]
fn an_encrypted_backup_needs_its_key_and_a_damaged_one_leaves_no_folder() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let key = AgeKey::new();
    let flags = format!("--physical --recipient {}", key.public);
    let base = bucket.backup_of(&server.url("postgres"), &flags);
    for url in bucket.objects().iter().filter(|url| url.contains(".zst")) {
        assert!(read_object(url).starts_with(b"age-encryption.org"), "{url}");
    }
    let check = || run("pg-executor check --from").arg(&base);
    check().ok().says(&["only its hashes"]);
    check().arg("--identity").arg(key.file.path()).ok();
    restore(&base, &server.url("copy")).fails(&["is a base backup", "pg-executor recover"]);

    let copy = Postgres::empty(18);
    let is_empty = || {
        std::fs::read_dir(copy.path("data"))
            .unwrap()
            .next()
            .is_none()
    };
    recover(&base, &copy).fails(&["no private key was given"]);
    assert!(is_empty());
    let with_key = |into| recover(&base, into).arg("--identity").arg(key.file.path());
    let whole = Postgres::empty(18);
    with_key(&whole).ok();
    with_key(&whole).fails(&["is not empty"]);
    with_key(&server).fails(&["is not empty"]);

    flip_a_byte(&bucket.chunks(&base)[1]);
    check().fails(&["does not match its SHA-256"]);
    with_key(&copy).fails(&["does not match its SHA-256"]);
    assert!(is_empty());
}

#[test]
fn a_killed_recovery_cannot_be_started_and_the_next_one_clears_it() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    Ledger::create(&server).commit(&server);
    let base = bucket.base_of(&server);
    let mut copy = Postgres::empty(18);
    let gate = Gate::new(&["GET", "/main/00000002"]);
    let held = gate.hold(recover(&base, &copy));
    recover(&base, &copy).fails(&["another recovery is filling"]);
    drop(held);
    gate.open();
    assert!(!copy.path("data/global/pg_control").exists());
    recover(&base, &copy).ok();
    copy.start_recovered();
    Ledger::assert_has(&copy, 1);
}

#[test]
fn a_server_that_denies_replication_says_so_and_leaves_nothing_in_the_bucket() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("admin", "CREATEDB CREATEROLE");
    server.role("copier", "REPLICATION");
    let back_up = |role| bucket.back_up(&server.url_as(role, "postgres"), "--physical");
    back_up("admin").fails(&["replication connection", "REPLICATION", "RDS"]);
    server.set_access("host all all all scram-sha-256");
    back_up("copier").fails(&[
        "no pg_hba.conf entry for replication",
        "`all` does not cover",
    ]);
    assert_eq!(bucket.objects(), [""; 0]);
    for method in ["scram-sha-256", "password", "trust"] {
        server.set_access(&format!("host all,replication all all {method}"));
        back_up("copier").ok();
    }
    back_up("copier").words("--table t").exits_with(2);
}

#[test]
fn a_replication_connection_takes_tls_and_md5_as_a_session_does() {
    let mut server = Postgres::start(17);
    let bucket = Bucket::new();
    let authority = Authority::new();
    server.sql(
        "postgres",
        "SET password_encryption = md5; CREATE ROLE old LOGIN REPLICATION PASSWORD 'plain'",
    );
    server.down("INT");
    server.require_tls(&authority, &format!("IP:{NODE}"), "md5");
    server.down("INT");
    server.write("data/pg_hba.conf", "hostssl all,replication all all md5\n");
    server.up();
    let verified = format!(
        "sslmode=verify-full&sslrootcert={}",
        authority.path("ca.crt")
    );
    let with_md5 = format!("postgres://old:plain@{NODE}:{}/postgres", server.port);
    for (login, parameters) in [
        (server.url("postgres"), &*verified),
        (with_md5, "sslmode=allow"),
    ] {
        bucket
            .back_up(&format!("{login}?{parameters}"), "--physical")
            .ok();
    }
}

#[test]
fn a_page_with_a_wrong_checksum_fails_the_backup() {
    let mut server = Postgres::start(18);
    let bucket = Bucket::new();
    server.sql("postgres", &noise("orders", 1));
    let file = server.sql("postgres", "SELECT pg_relation_filepath('orders')");
    server.down("INT");
    let file = server.path("data").join(file);
    let mut pages = std::fs::read(&file).unwrap();
    pages[5000] ^= 1;
    std::fs::write(&file, pages).unwrap();
    server.up();
    bucket
        .back_up(&server.url("postgres"), "--physical")
        .fails(&["checksum verification fail", "keep every older backup"]);
    assert_eq!(bucket.backups(), [""; 0]);
}

#[test]
fn a_backup_of_a_standby_that_lags_claims_no_moment_that_it_lacks() {
    let primary = Postgres::start(18);
    let bucket = Bucket::new();
    let standby = primary.standby();
    let mut ledger = Ledger::create(&primary);
    let replayed = ledger.commit(&primary);
    standby.catch_up_with(&primary);
    standby.sql("postgres", "SELECT pg_wal_replay_pause()");
    ledger.commit(&primary);

    let base = bucket
        .back_up(&standby.url("postgres"), "--physical")
        .json();
    let time = |time: &str| chrono::DateTime::parse_from_rfc3339(time).unwrap();
    let moment = text(&base["consistentAt"]);
    assert!(time(moment) < time(&replayed));
    Ledger::assert_has(&recovered(18, &bucket.url(), moment).0, 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_backup_whose_only_wal_is_its_checkpoint_comes_back() {
    for major in [13, 18] {
        let mut primary = Postgres::start(major);
        let bucket = Bucket::new();
        let standby = primary.standby();
        Ledger::create(&primary).commit(&primary);
        standby.catch_up_with(&primary);
        primary.down("INT");
        let has_all = "SELECT pg_last_wal_replay_lsn() = pg_last_wal_receive_lsn()";
        wait_until("the last checkpoint", || {
            standby.sql("postgres", has_all) == "t"
        });
        let base = bucket.base_of(&standby);
        Ledger::assert_has(&recovered(major, &base, "latest").0, 1);
    }
}
