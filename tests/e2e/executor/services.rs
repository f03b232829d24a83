//! The same tests of a store, on MinIO, SeaweedFS and Azurite.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::json;

use crate::harness::{
    BOUNDED_SLOTS, Cmd, Fault, LARGE_OBJECT, LOOPBACK, Ledger, NODE, Namespace, Postgres, Service,
    archiving, assert_same, noise, recover, restore, run, text, wait_for, wait_until,
};

type Start = fn(&'static str) -> Service;

fn back_up(service: &Service, source: &str) -> Cmd {
    // A URL escapes each of these signs, and so does a signature.
    let folder = format!("{}/a+b=c", service.url);
    run("pg-executor backup --to")
        .arg(folder)
        .arg("--from")
        .arg(source)
}

fn incremental_backups_come_back(start: Start) {
    let service = start(LOOPBACK);
    let server = Postgres::start(18);
    // The folder of this database has a `%` in its name.
    let source = server.create(
        "Shop",
        &(noise("kept", 2) + &noise("changed", 1) + LARGE_OBJECT),
    );
    let incremental = || {
        service
            .reach(back_up(&service, &source))
            .arg("--incremental")
    };
    incremental().ok();
    server.sql("Shop", "DELETE FROM changed WHERE id = 1");
    let second = incremental().json();
    assert_eq!(
        second["reuse"],
        "reused 1 of 2 ranges; read 1: rows changed"
    );
    service
        .reach(restore(text(&second["url"]), &server.url("copy")))
        .ok();
    assert_same(&source, &server.url("copy"));
}

fn an_archive_recovers_any_time(start: Start) {
    let service = start(LOOPBACK);
    let server = Postgres::start_with(18, BOUNDED_SLOTS);
    let mut ledger = Ledger::create(&server);
    let source = server.url("postgres");
    let executor = |words: &str| {
        let command = run(&format!(
            "pg-executor {words} --to {} --from {source}",
            service.url
        ));
        service.reach(command)
    };
    let _archiver = archiving(executor("archive"));
    executor("backup --physical").ok();
    let first = ledger.commit(&server);
    // The pieces of a full segment are merged, and then deleted.
    server.sql("postgres", "SELECT pg_switch_wal()");
    let second = ledger.commit(&server);
    ledger.commit(&server);
    for (commits, time) in [(2, second), (1, first)] {
        let mut copy = wait_for("the archive", || {
            let copy = Postgres::empty(18);
            let recovery = service.reach(recover(&service.url, &copy));
            recovery.arg("--at").arg(&time).succeeds().then_some(copy)
        });
        copy.start_recovered();
        Ledger::assert_has(&copy, commits);
    }
}

fn faults_slow_it_down_or_leave_nothing(start: Start) {
    let service = start(LOOPBACK);
    let server = Postgres::start(18);
    let source = server.create("app", &(noise("t", 2) + LARGE_OBJECT));
    let refusing = service.proxy(|head| {
        if head.starts_with("PUT") && head.contains("/manifest.json") {
            Fault::Refuse(403, "Forbidden")
        } else {
            Fault::None
        }
    });
    service
        .reach_through(&refusing, back_up(&service, &source))
        .fails(&["manifest.json", "Forbidden"]);
    assert_eq!(service.keys(), [""; 0]);

    let count = AtomicU32::new(0);
    let flaky = service.proxy(move |head| match count.fetch_add(1, Relaxed) % 7 {
        0 => Fault::Refuse(503, "SlowDown"),
        3 => Fault::Cut(20),
        _ if head.starts_with("GET") => Fault::Cut(3_000_000),
        _ => Fault::None,
    });
    let backup = service
        .reach_through(&flaky, back_up(&service, &source))
        .json();
    service
        .reach_through(&flaky, restore(text(&backup["url"]), &server.url("copy")))
        .ok();
    assert_same(&source, &server.url("copy"));

    let away = service.proxy(|_| Fault::Drop);
    service
        .reach_through(&away, back_up(&service, &source))
        .env("PG_EXECUTOR_PATIENCE_SECONDS", "1")
        .fails(&["no answer from", &away.endpoint]);
}

fn a_deletion_takes_one_backup_and_leaves_the_next_whole(start: Start) {
    let service = start(NODE);
    let server = Postgres::start(18);
    let source = server.create("app", &noise("t", 1));
    let namespace = Namespace::new();
    namespace.connection("db", &server, "app", "");
    service.add_store(&namespace, "store", "");
    let first = namespace.taken("backup create --incremental");
    let second = namespace.taken("backup create --incremental");
    namespace.pg("backup delete --yes").arg(&first.name).ok();
    let is_of_first = |key: &String| format!("{}/{key}", service.url).starts_with(&first.url);
    wait_until("the first backup to go", || {
        !service.keys().iter().any(is_of_first)
    });

    namespace
        .patch(
            &format!("pgbackup/{}", second.name),
            json!({"deletionPolicy": "Retain"}),
        )
        .ok();
    namespace.kubectl("delete pgbackup").arg(&second.name).ok();
    namespace.pg("store sync").ok().says(&["1 imported"]);
    namespace
        .pg("restore create --backup latest --database copy")
        .ok();
    assert_same(&source, &server.url("copy"));
}

/// `main_path` has the attributes of the tests that `make test` may run.
macro_rules! on {
    ($service:ident, $(#[$main_path:meta])*) => {
        mod $service {
            use super::*;

            #[test]
            $(#[$main_path])*
            fn incremental() {
                incremental_backups_come_back(Service::$service);
            }

            #[test]
            $(#[$main_path])*
            fn faults() {
                faults_slow_it_down_or_leave_nothing(Service::$service);
            }

            #[test]
            #[ignore = "slow: make test-long runs it"]
            fn archive() {
                an_archive_recovers_any_time(Service::$service);
            }

            #[test]
            #[ignore = "slow: make test-long runs it"]
            fn deletion() {
                a_deletion_takes_one_backup_and_leaves_the_next_whole(Service::$service);
            }
        }
    };
}

on!(azurite,);
on!(minio, #[ignore = "slow: make test-long runs it"]);
on!(seaweedfs, #[ignore = "slow: make test-long runs it"]);
