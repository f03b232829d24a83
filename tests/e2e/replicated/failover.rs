//! Failovers that must not go ahead, and those that follow a loss. `alone::failovers` has the rest.

use std::os::unix::fs::FileExt;

use crate::harness::{Cluster, Namespace, Pod, Session, assert_says, condition, wait_until};

#[test]
#[ignore = "slow: make test-long runs it"]
fn with_one_replica_of_two_in_sight_it_waits_and_says_why_until_a_person_forces_it() {
    let namespace = Namespace::new();
    // The image has no user with this ID, which a rewind after a crash must cope with.
    let cluster = Cluster::create(&namespace, "db", "--run-as-user 70");
    let (primary, replicas) = cluster.primary_and_replicas();
    let mut session = cluster.session();
    session.sql("CREATE TABLE t AS SELECT 1 AS n");
    let url = cluster.url("app", replicas[0].address());
    wait_until("the replica", || {
        cluster.try_sql_on(&replicas[0], "TABLE t").is_some()
    });
    cluster
        .pg("promote")
        .words("db-1 --force --yes")
        .fails(&["nothing to force"]);
    let partition = primary.cut_off_from(&replicas[..1]);
    session.sql("INSERT INTO t VALUES (2)");

    // A replica that does not stream must not take a client's error for the server's own.
    let mut reader = Session::encrypted(&url).unwrap();
    wait_until("the replica to stop streaming", || {
        let error = reader.try_sql(
            "SELECT 'could not receive data from WAL stream: has already been removed'::int",
        );
        assert_eq!(
            error.unwrap_err().code().map(|code| code.code()),
            Some("22P02"),
            "its server was stopped"
        );
        cluster.status()["members"][1]["message"] == "it cannot stream from the primary"
    });

    // Only these two have the second row.
    let frozen = [primary.freeze(), replicas[1].freeze()];
    let why = "sure to have every acknowledged commit; waiting for";
    namespace.wait_for(&cluster.object, why, |found| {
        condition(found, "Writable")["message"]
            .as_str()
            .is_some_and(|said| said.contains(why))
    });
    namespace.pg("status").exits_with(3).says(&["NoPrimary"]);
    // A drain must not take the last instance.
    wait_until("the budget to be spent", || {
        replicas[0].is_kept_by_its_budget()
    });
    cluster
        .pg("describe")
        .ok()
        .says(&["WAL ends at 0/", "of term 1"]);
    cluster
        .pg("promote")
        .words("db-0 --force --yes")
        .fails(&["has not said that it has any data"]);
    cluster.pg("promote").fails(&["no primary to hand over"]);
    cluster
        .pg("promote")
        .words("db-1 --force")
        .fails(&["LOST", "--yes"]);
    cluster.pg("promote").words("db-1 --force --yes").ok();

    drop(frozen);
    drop(partition);
    assert_eq!(cluster.healthy_from(2)["primary"], "db-1");
    cluster.session().sql("INSERT INTO t VALUES (3)");
    for pod in cluster.pods() {
        let mut session = Session::encrypted(&cluster.url("app", pod.address())).unwrap();
        wait_until("one history", || session.sql("TABLE t") == "1\n3");
    }
    let log = namespace.kubectl("logs db-0").ok().says(&["Rewind"]).out;
    assert!(!log.contains(": Clone"), "the rewind has failed: {log}");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn two_instances_fail_over_and_a_replica_that_has_fallen_too_far_behind_is_cloned_anew() {
    let namespace = Namespace::new();
    let flags = "--instances 2 --version 17 \
                 --parameter max_slot_wal_keep_size=16MB --parameter wal_keep_size=0";
    let cluster = Cluster::create(&namespace, "db", flags);
    let (primary, replicas) = cluster.primary_and_replicas();
    let partition = primary.cut_off_from(&replicas);
    cluster.session().sql("CREATE TABLE t AS SELECT 0 AS n");
    let mut superuser = Session::encrypted(&cluster.url("superuser", primary.address())).unwrap();
    for _ in 0..4 {
        superuser.sql("INSERT INTO t VALUES (1); SELECT pg_switch_wal()");
        superuser.sql("CHECKPOINT");
    }
    assert_says(
        &namespace.wait_for_condition(&cluster.object, "Ready", "Degraded"),
        &["db-1: "],
    );
    drop(partition);
    cluster.healthy_from(1);
    namespace.wait_for(&cluster.object, "no lag", |found| {
        found["status"]["members"][1]["lagBytes"] == 0
    });
    let log = namespace.kubectl("logs db-1").ok().out;
    let clones = log.matches("term 1: Clone").count();
    assert!(clones >= 2, "it was not cloned again: {log}");

    let frozen = primary.freeze();
    cluster.writable_from(2);
    assert_eq!(cluster.session().sql("SELECT sum(n) FROM t"), "4");
    drop(frozen);
    assert_eq!(cluster.healthy_from(2)["primary"], "db-1");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn it_comes_back_when_all_crash_where_no_standby_can_open_and_a_damaged_replica_is_cloned_anew() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "--run-as-user 70");
    let mut session = cluster.session();
    let pods = cluster.pods();
    session.sql("CREATE TABLE t AS SELECT 1 AS n");
    session.sql(&format!(
        "BEGIN; {}",
        "SAVEPOINT s; INSERT INTO t VALUES (2);".repeat(100)
    ));
    let mut superusers: Vec<_> = pods.iter().map(|pod| cluster.superuser(pod)).collect();
    let position = superusers[0].sql("CHECKPOINT; SELECT pg_current_wal_flush_lsn()");
    for replica in &mut superusers[1..] {
        wait_until("the checkpoint", || {
            replica.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t"
        });
        replica.sql("CHECKPOINT");
    }
    let frozen: Vec<_> = pods.iter().map(Pod::freeze).collect();
    let control = std::fs::File::options()
        .write(true)
        .open(cluster.volume(&pods[2]) + "/data/global/pg_control")
        .unwrap();
    control.write_all_at(&[7; 8], 32).unwrap();
    assert!(pods.iter().all(Pod::kill));
    drop(frozen);
    cluster.healthy_from(2);
    assert_eq!(
        cluster.session().sql("INSERT INTO t VALUES (3); TABLE t"),
        "1\n3"
    );
    namespace.kubectl("logs db-0").ok().says(&["Recover"]);
    namespace.kubectl("logs db-2").ok().says(&["Clone"]);
}
