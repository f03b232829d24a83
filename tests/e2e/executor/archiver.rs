//! The archiver never hurts its server, and never mixes two histories.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::{
    BOUNDED_SLOTS, Bucket, Fault, Gate, Ledger, Postgres, Proxy, archiving, clock, mc, noise,
    recover, recovered, wait_until,
};

const SWITCH: &str = "SELECT pg_switch_wal()";

fn lineages(bucket: &Bucket) -> usize {
    bucket
        .objects()
        .iter()
        .filter(|url| url.ends_with("/lineage.json"))
        .count()
}

#[test]
fn a_server_with_unbounded_slots_is_refused_unless_that_is_allowed() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("copier", "REPLICATION");
    let archive = || bucket.archive(&server.url_as("copier", "postgres"));
    archive().fails(&["max_slot_wal_keep_size", "--allow-unbounded-slot"]);
    assert_eq!(server.sql("postgres", "TABLE pg_replication_slots"), "");
    let archiver = archiving(archive().arg("--allow-unbounded-slot"));
    archiver.signal("TERM");
    archiver
        .finish()
        .ok()
        .says(&["pg_drop_replication_slot('kubectl_pg_archive_"]);

    // Once the slot exists, a refusal would fill the disk.
    archiving(archive()).wait_to_say("max_slot_wal_keep_size");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn it_is_never_a_synchronous_standby_and_a_stalled_store_delays_no_shutdown() {
    let settings = format!("{BOUNDED_SLOTS}\nwal_sender_timeout = 0\nsynchronous_commit = local");
    let mut server =
        Postgres::start_with(18, &format!("{settings}\nsynchronous_standby_names = '*'"));
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    let gate = Gate::new(&["PUT", "/wal/"]);
    let _archiver = archiving(bucket.archive(&server.url("postgres")).through(&gate.proxy));
    let state = "SELECT sync_state, flush_lsn FROM pg_stat_replication WHERE write_lsn IS NOT NULL";
    wait_until("a report", || server.sql("postgres", state) == "async|");
    bucket.base_of(&server);

    for _ in 0..3 {
        ledger.commit(&server);
        server.sql("postgres", SWITCH);
    }
    wait_until("the store to stall", || gate.is_reached());
    // With this timeout, the server would wait for ever for a reader that does not read.
    server.down("INT");
    server.up();
    gate.open();
    bucket.wait_for_wal_of(&server);
    Ledger::assert_has(&recovered(18, &bucket.url(), "latest").0, 3);
}

#[test]
fn pieces_are_merged_the_slot_follows_the_bucket_and_an_idle_server_costs_few_requests() {
    let server = Postgres::start_with(18, BOUNDED_SLOTS);
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let proxy = Proxy::new(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Fault::None
    });
    let _archiver = archiving(bucket.archive(&server.url("postgres")).through(&proxy));
    let segment = "SELECT pg_walfile_name(pg_current_wal_insert_lsn())";
    for _ in 0..2 {
        ledger.commit(&server);
        bucket.wait_for_wal_of(&server);
        let finished = server.sql("postgres", segment);
        server.sql("postgres", SWITCH);
        wait_until("the merge", || {
            let mut objects = bucket.wal();
            objects.retain(|url| url.contains(&finished));
            objects.len() == 1 && objects[0].contains("/wal/")
        });
        let slot = "SELECT pg_walfile_name(restart_lsn + 1) FROM pg_replication_slots";
        wait_until("the slot", || server.sql("postgres", slot) == finished);
    }

    // The server is asked for its position once a second.
    let mut session = server.session("postgres");
    let asked_at = "SELECT query_start FROM pg_stat_activity
                    WHERE application_name ^@ 'kubectl-pg archive' AND backend_type <> 'walsender'";
    let before = requests.load(Ordering::Relaxed);
    for _ in 0..12 {
        let last = session.sql(asked_at);
        wait_until("the next look", || session.sql(asked_at) != last);
    }
    assert!(requests.load(Ordering::Relaxed) - before <= 6);
}

#[test]
fn a_lost_slot_is_a_gap_only_if_the_wal_is_gone_and_no_recovery_crosses_a_gap() {
    let settings = "max_slot_wal_keep_size = 32MB\nwal_keep_size = 0";
    let server = Postgres::start_with(17, settings);
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    let start = || archiving(bucket.archive(&server.url("postgres")));
    let archiver = start();
    bucket.base_of(&server);
    bucket.wait_for_wal_of(&server);
    drop(archiver);
    let drop_slot =
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT temporary";
    server.sql("postgres", drop_slot);
    let before_the_gap = ledger.commit(&server);
    let archiver = start();
    bucket.wait_for_wal_of(&server);
    assert!(!archiver.errors().contains("GAP"));
    drop(archiver);

    for _ in 0..5 {
        ledger.commit(&server);
        server.sql("postgres", &format!("{SWITCH}; CHECKPOINT"));
    }
    let mut archiver = start();
    archiver.wait_to_say("GAP");
    assert!(bucket.objects().iter().any(|url| url.contains("/gaps/")));
    let after_the_gap = ledger.commit(&server);
    bucket.wait_for_wal_of(&server);
    let at = |time: &str| {
        recover(&bucket.url(), &Postgres::empty(17))
            .arg("--at")
            .arg(time)
    };
    at(&after_the_gap).fails(&["is recoverable from"]);
    let (copy, result) = recovered(17, &bucket.url(), "latest");
    assert!(
        result["warnings"]
            .to_string()
            .contains("a gap lies between")
    );
    Ledger::assert_has(&copy, 1);

    bucket.base_of(&server);
    let after_the_base = ledger.commit(&server);
    bucket.wait_for_wal_of(&server);
    Ledger::assert_has(&recovered(17, &bucket.url(), &after_the_base).0, 8);
    Ledger::assert_has(&recovered(17, &bucket.url(), &before_the_gap).0, 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_twin_and_each_recovered_copy_get_a_lineage_of_their_own() {
    let server = Postgres::start_with(18, BOUNDED_SLOTS);
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    let archiver = archiving(bucket.archive(&server.url("postgres")));
    bucket.base_of(&server);
    let time = ledger.commit(&server);
    ledger.commit(&server);
    bucket.wait_for_wal_of(&server);
    drop(archiver);

    // It has the same identifier and timeline, and more WAL.
    let twin = Postgres::start_with(18, BOUNDED_SLOTS);
    twin.sql("postgres", &noise("other", 40));
    let copies = [1, 2].map(|_| recovered(18, &bucket.url(), &time).0);
    for (number, other) in [&twin, &copies[0], &copies[1]].into_iter().enumerate() {
        other.sql("postgres", &noise("more", 1));
        let mut archiver = archiving(bucket.archive(&other.url("postgres")));
        archiver.wait_to_say("a lineage of its own");
        bucket.wait_for_wal_of(other);
        assert_eq!(lineages(&bucket), number + 2);
    }

    let _archiver = archiving(bucket.archive(&server.url("postgres")));
    ledger.commit(&server);
    bucket.wait_for_wal_of(&server);
    assert_eq!(lineages(&bucket), 4);
    Ledger::assert_has(&recovered(18, &bucket.url(), "latest").0, 3);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn commits_that_a_failover_loses_are_replayed_only_if_their_timeline_is_asked_for() {
    let mut primary = Postgres::start_with(18, BOUNDED_SLOTS);
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&primary);
    let mut standby = primary.standby();
    let archiver = archiving(bucket.archive(&primary.url("postgres")));
    bucket.base_of(&primary);
    ledger.commit(&primary);
    standby.catch_up_with(&primary);
    standby.down("INT");
    primary.sql("postgres", "INSERT INTO ledger VALUES (2), (3), (4)");
    bucket.wait_for_wal_of(&primary);
    primary.down("QUIT");

    standby.port = primary.port;
    standby.up();
    standby.sql("postgres", "SELECT pg_promote()");
    ledger.commit(&standby);
    let time = clock(&standby);
    bucket.wait_for_wal_of(&standby);
    assert_eq!(lineages(&bucket), 1);
    let (copy, result) = recovered(18, &bucket.url(), &time);
    Ledger::assert_has(&copy, 2);
    assert!(result["warnings"].to_string().contains("--timeline 1"));

    let mut copy = Postgres::empty(18);
    recover(&bucket.url(), &copy).words("--timeline 1").ok();
    copy.start_recovered();
    Ledger::assert_has(&copy, 4);

    // Without the new timeline's first segment, PostgreSQL would take the old one's.
    let first_segment = standby.sql("postgres", "SELECT pg_walfile_name(pg_switch_wal())");
    ledger.commit(&standby);
    bucket.wait_for_wal_of(&standby);
    drop(archiver);
    for url in bucket
        .wal()
        .iter()
        .filter(|url| url.contains(&first_segment))
    {
        mc(&format!("rm {url}")).ok();
    }
    let (copy, result) = recovered(18, &bucket.url(), "latest");
    Ledger::assert_has(&copy, 1);
    assert!(
        result["warnings"]
            .to_string()
            .contains("a gap lies between")
    );
}

#[test]
fn wal_that_is_lost_between_a_base_backup_and_the_first_archiver_is_a_gap() {
    let server = Postgres::start_with(18, &format!("{BOUNDED_SLOTS}\nwal_keep_size = 0"));
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    bucket.base_of(&server);
    for _ in 0..3 {
        ledger.commit(&server);
        server.sql("postgres", &format!("{SWITCH}; CHECKPOINT"));
    }
    archiving(bucket.archive(&server.url("postgres"))).wait_to_say("GAP");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_copy_that_has_removed_the_wal_to_compare_never_joins_its_sources_lineage() {
    let settings = format!("{BOUNDED_SLOTS}\nwal_keep_size = 0");
    let server = Postgres::start_with(18, &settings);
    let bucket = Bucket::new();
    let mut ledger = Ledger::create(&server);
    let archiver = archiving(bucket.archive(&server.url("postgres")));
    bucket.base_of(&server);
    ledger.commit(&server);
    bucket.wait_for_wal_of(&server);
    drop(archiver);

    // It has the same identifier and timeline.
    let twin = Postgres::start_with(18, &settings);
    for _ in 0..5 {
        let write = "SELECT pg_logical_emit_message(true, 'test', '')";
        twin.sql("postgres", &format!("{write}; {SWITCH}; CHECKPOINT"));
    }
    let of_twin = bucket.base_of(&twin);
    assert!(of_twin.contains("-1-2/base/"), "{of_twin}");

    let _archiver = archiving(bucket.archive(&server.url("postgres")));
    ledger.commit(&server);
    bucket.wait_for_wal_of(&server);
    assert_eq!(lineages(&bucket), 2);
    Ledger::assert_has(&recovered(18, &bucket.url(), "latest").0, 2);
}

#[test]
fn a_lineage_that_is_proven_comes_before_a_newer_one_that_is_empty() {
    let server = Postgres::start_with(18, BOUNDED_SLOTS);
    let bucket = Bucket::new();
    drop(archiving(bucket.archive(&server.url("postgres"))));
    let objects = bucket.objects();
    let own = objects.iter().find(|url| url.ends_with("/lineage.json"));
    let own = own.unwrap();
    let empty = own.replace("-1-1/", "-1-2/");
    mc(&format!("cp {own} {empty}")).ok();

    let archiver = archiving(bucket.archive(&server.url("postgres")));
    assert_eq!(lineages(&bucket), 2);
    assert!(!archiver.errors().contains("-1-2"), "{}", archiver.errors());
}
