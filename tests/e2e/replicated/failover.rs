//! Failovers that must not go ahead, and those that follow a loss. `alone::failovers` has the rest.

use std::os::unix::fs::FileExt;

use crate::harness::*;

#[test]
fn with_one_replica_of_two_in_sight_it_waits_and_says_why_until_a_person_forces_it() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "");
    let ((primary, replicas), mut session) = (cluster.primary_and_replicas(), cluster.session());
    session.sql("CREATE TABLE t AS SELECT 1 AS n");
    let url = cluster.url("app", replicas[0].address());
    wait_until("the replica", || {
        Session::encrypted(&url).is_ok_and(|mut session| session.try_sql("TABLE t").is_ok())
    });
    cluster
        .pg("promote")
        .words("db-1 --force --yes")
        .fails(&["nothing to force"]);
    let walls = primary.cut_off_from(&replicas[..1]);
    session.sql("INSERT INTO t VALUES (2)");

    // A replica that does not stream must not take a client's error for the server's own.
    let mut reader = Session::encrypted(&url).unwrap();
    wait_until("the replica to be adrift", || {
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
    let ice = [primary.freeze(), replicas[1].freeze()];
    let why = "sure to have every acknowledged commit; waiting for";
    namespace.wait_for(&cluster.object, why, |found| {
        condition(found, "Writable")["message"]
            .as_str()
            .is_some_and(|said| said.contains(why))
    });
    assert_eq!(
        namespace.pg("status").finish().says(&["NoPrimary"]).code,
        Some(3)
    );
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

    drop((ice, walls));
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
fn two_instances_fail_over_and_a_replica_that_has_fallen_too_far_behind_is_cloned_anew() {
    let namespace = Namespace::new();
    let flags = "--instances 2 --version 17 --parameter max_slot_wal_keep_size=16MB --parameter wal_keep_size=0";
    let cluster = Cluster::create(&namespace, "db", flags);
    let (primary, replicas) = cluster.primary_and_replicas();
    let walls = primary.cut_off_from(&replicas);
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
    drop(walls);
    cluster.healthy_from(1);
    namespace.wait_for(&cluster.object, "no lag", |found| {
        found["status"]["members"][1]["lagBytes"] == 0
    });
    assert_eq!(
        namespace
            .kubectl("logs db-1")
            .ok()
            .out
            .matches("term 1: Clone")
            .count()
            .min(2),
        2
    );

    let ice = primary.freeze();
    cluster.writable_from(2);
    assert_eq!(cluster.session().sql("SELECT sum(n) FROM t"), "4");
    drop(ice);
    assert_eq!(cluster.healthy_from(2)["primary"], "db-1");
}

#[test]
fn it_comes_back_when_all_crash_where_no_standby_can_open_and_a_damaged_replica_is_cloned_anew() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "");
    let (mut session, pods) = (cluster.session(), cluster.pods());
    session.sql("CREATE TABLE t AS SELECT 1 AS n");
    session.sql(&format!(
        "BEGIN; {}",
        "SAVEPOINT s; INSERT INTO t VALUES (2);".repeat(100)
    ));
    let mut superusers = Vec::from_iter(
        pods.iter()
            .map(|pod| Session::encrypted(&cluster.url("superuser", pod.address())).unwrap()),
    );
    let position = superusers[0].sql("CHECKPOINT; SELECT pg_current_wal_flush_lsn()");
    for replica in &mut superusers[1..] {
        wait_until("the checkpoint", || {
            replica.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t"
        });
        replica.sql("CHECKPOINT");
    }
    let ice = Vec::from_iter(pods.iter().map(Pod::freeze));
    let control = std::fs::File::options()
        .write(true)
        .open(cluster.volume(&pods[2]) + "/data/global/pg_control")
        .unwrap();
    control.write_all_at(&[7; 8], 32).unwrap();
    assert!(pods.iter().all(Pod::kill));
    drop(ice);
    cluster.healthy_from(2);
    assert_eq!(
        cluster.session().sql("INSERT INTO t VALUES (3); TABLE t"),
        "1\n3"
    );
    namespace.kubectl("logs db-0").ok().says(&["Recover"]);
    namespace.kubectl("logs db-2").ok().says(&["Clone"]);
}
