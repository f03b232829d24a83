//! The WalArchive of a server outside of Kubernetes.

use serde_json::{Value, json};

use super::notifications::{message, notify};
use crate::harness::{
    BOUNDED_SLOTS, Bucket, Cluster, Ledger, Namespace, Pod, Postgres, Receiver,
    assert_serves_the_shipped_metrics, clock, condition, flip_a_byte, mc, recovered, text,
    wait_until,
};

const SLOTS: &str = "SELECT count(*) FROM pg_replication_slots WHERE NOT temporary";
const NEW_SEGMENT: &str = "SELECT pg_switch_wal(); CHECKPOINT";

struct Scene {
    namespace: Namespace,
    server: Postgres,
    bucket: Bucket,
    ledger: Ledger,
}

impl Scene {
    /// The connection `db` replicates as a role that is no superuser.
    fn new(settings: &str) -> Self {
        let server = Postgres::start_with(18, settings);
        let bucket = Bucket::new();
        let namespace = Namespace::new();
        server.role("copier", "REPLICATION");
        namespace.login("copier", &server, "copier", "postgres");
        namespace.connection("db", &server, "postgres", "--replication-secret copier");
        namespace.store("s3", &bucket.url(), "");
        Self {
            ledger: Ledger::create(&server),
            namespace,
            server,
            bucket,
        }
    }

    /// Returns the time of the commit, once that can be recovered.
    fn commit(&mut self) -> String {
        let time = self.ledger.commit(&self.server);
        self.namespace.wait_for_window("db", &time);
        time
    }

    fn folder(&self) -> String {
        format!("{}/{}/db", self.bucket.url(), self.namespace.name)
    }

    fn report(&self) -> Value {
        self.namespace.get("pgarchive/db")["status"]["archiver"].take()
    }

    fn suspend(&self) {
        self.namespace.pg("archive suspend").ok();
        let archivers = "pods -l kubectl-pg.dev/run-kind=archive";
        wait_until("the archiver's end", || {
            self.namespace.list(archivers).is_empty()
        });
    }
}

#[test]
fn an_archive_is_created_verified_shown_and_deleted() {
    let mut scene = Scene::new("");
    let check = json!({"name": "rows", "sql": "SELECT count(*) = 1 FROM ledger"});
    let namespace = &scene.namespace;
    namespace
        .patch(
            "pgconnection/db",
            json!({"verification": {"checks": [check]}}),
        )
        .ok();
    namespace.connection("plain", &scene.server, "postgres", "");
    namespace
        .pg("archive create --connection plain")
        .fails(&["no login for replication"]);
    namespace
        .pg("backup create --connection db --physical --table t")
        .fails(&["whole copy"]);
    namespace.pg("connection delete plain").ok();

    namespace
        .pg("archive create")
        .fails(&["max_slot_wal_keep_size", "--overwrite"]);
    assert_eq!(scene.server.sql("postgres", SLOTS), "0");
    namespace
        .pg("archive create --overwrite --allow-unbounded-slot")
        .ok()
        .says(&["can be recovered"]);
    namespace
        .pg("archive create --overwrite --keep-for 1d")
        .fails(&["from 7d to 1d", "--yes"]);
    namespace
        .pg("connection add db --secret copier --overwrite")
        .fails(&["stop archive \"db\""]);
    namespace
        .pg("archive create second")
        .fails(&["archive \"db\" has that connection"]);
    let time = scene.commit();
    Ledger::assert_has(&recovered(18, &scene.folder(), &time).0, 1);

    let namespace = &scene.namespace;
    let base = &namespace.names("pgbackup")[0];
    namespace.pg("backup verify").arg(base).ok().says(&[
        "every page has its checksum",
        "indexes are sound",
        "the checks pass",
    ]);
    namespace
        .pg("restore create --database copy --backup")
        .arg(base)
        .fails(&["is a base backup"]);
    namespace
        .pg("restore create --backup latest")
        .fails(&["never a base backup"]);
    namespace
        .pg("status")
        .ok()
        .says(&["archive db (Healthy): recoverable from", "Safe"]);
    namespace
        .pg("archive describe")
        .ok()
        .says(&["Recoverable: from", base, "for the last 7d"]);
    namespace
        .pg("backup delete")
        .arg(base)
        .fails(&["LOSE EVERY MOMENT"]);
    namespace
        .pg("archive logs")
        .ok()
        .says(&["archiving timeline 1"]);
    namespace
        .pg("cluster create new --from db --at 2020-01-01")
        .fails(&["is recoverable from"]);
    let metrics = Pod::leader().fetch("metrics");
    assert_serves_the_shipped_metrics(&metrics, |name| name.starts_with("kubectl_pg_archive_"));

    namespace
        .pg("archive delete db --yes")
        .ok()
        .says(&["is dropped"]);
    assert_eq!(scene.server.sql("postgres", SLOTS), "0");
    Ledger::assert_has(&recovered(18, &scene.folder(), "latest").0, 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_gap_is_shown_and_starts_a_base_backup() {
    let mut scene = Scene::new("max_slot_wal_keep_size = 32MB\nwal_keep_size = 0");
    scene.namespace.pg("archive create").ok();
    let receiver = Receiver::start(200);
    notify(&scene.namespace, &receiver);
    let before = scene.commit();
    scene.suspend();
    let mut lost = String::new();
    for _ in 0..5 {
        lost = scene.ledger.commit(&scene.server);
        scene.server.sql("postgres", NEW_SEGMENT);
    }
    scene.namespace.pg("archive resume").ok();
    scene
        .namespace
        .wait_for("pgarchive/db", "a second window", |found| {
            found["status"]["archiver"]["windows"][1].is_object()
                && condition(found, "Ready")["status"] == "True"
        });
    let after = scene.commit();

    let namespace = &scene.namespace;
    assert!(scene.report()["lastGapAt"].is_string());
    assert_eq!(message(&receiver, 0)["problems"][0]["reason"], "ArchiveGap");
    assert_eq!(message(&receiver, 1)["event"], "Recovered");
    namespace
        .pg("archive describe")
        .ok()
        .says(&["then a GAP of", "ArchiveGap"]);
    namespace
        .pg("cluster create new --from db --at")
        .arg(&lost)
        .fails(&["cannot be recovered", "GAP"]);
    Ledger::assert_has(&recovered(18, &scene.folder(), &before).0, 1);
    Ledger::assert_has(&recovered(18, &scene.folder(), &after).0, 7);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn retention_keeps_its_time_and_a_pin_and_waits_for_a_healthy_archive() {
    let mut scene = Scene::new(BOUNDED_SLOTS);
    scene.namespace.pg("archive create").ok();
    let pinned = scene.namespace.names("pgbackup").remove(0);
    scene.namespace.pg("backup keep").arg(&pinned).ok();
    let mut bases = Vec::new();
    for _ in 0..2 {
        scene.commit();
        scene.server.sql("postgres", NEW_SEGMENT);
        bases.push(scene.namespace.taken("schedule run db-base"));
    }
    let oldest_moment = scene.commit();
    let oldest_wal = scene.bucket.wal().remove(0);

    scene.suspend();
    scene
        .namespace
        .patch("pgarchive/db", json!({"keepForSeconds": 1}))
        .ok();
    scene
        .namespace
        .wait_for("pgarchive/db", "the new spec", |found| {
            condition(found, "Ready")["observedGeneration"] == found["metadata"]["generation"]
        });
    assert_eq!(scene.namespace.names("pgbackup").len(), 3);

    scene.namespace.pg("archive resume").ok();
    wait_until("the pruning", || {
        !scene.bucket.wal().contains(&oldest_wal) && scene.bucket.backups().len() < 3
    });
    scene
        .namespace
        .wait_for("pgarchive/db", "two windows", |found| {
            found["status"]["archiver"]["windows"][1].is_object()
        });
    let folders = scene.bucket.backups();
    assert_eq!(folders.len(), 2);
    assert_eq!(folders[1], bases[1].url);
    Ledger::assert_has(&recovered(18, &scene.folder(), &oldest_moment).0, 3);
    let moment = scene.report()["windows"][0]["from"].take();
    Ledger::assert_has(&recovered(18, &scene.folder(), text(&moment)).0, 0);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_verification_finds_damaged_wal_between_two_base_backups_and_the_window_loses_it() {
    let mut scene = Scene::new(BOUNDED_SLOTS);
    scene.namespace.pg("archive create --verify").ok();
    let first = format!("pgbackup/{}", scene.namespace.names("pgbackup")[0]);
    scene
        .namespace
        .wait_for_condition(&first, "Verified", "Restored");
    scene.server.sql("postgres", NEW_SEGMENT);
    let segment = scene
        .server
        .sql("postgres", "SELECT pg_walfile_name(pg_current_wal_lsn())");
    let lost = scene.commit();
    scene.server.sql("postgres", NEW_SEGMENT);
    scene.commit();
    let wal = scene.bucket.wal();
    flip_a_byte(
        wal.iter()
            .find(|url| url.contains(&format!("/wal/{segment}")))
            .unwrap(),
    );

    let namespace = &scene.namespace;
    namespace.pg("schedule run db-base").ok();
    namespace.wait_for_condition(&first, "Verified", "WalDamaged");
    namespace.wait_for("pgarchive/db", "a gap", |found| {
        found["status"]["archiver"]["windows"][1].is_object()
    });
    namespace
        .pg("status")
        .exits_with(3)
        .says(&["GAP", "nothing is pruned"]);
    namespace
        .pg("cluster create new --from db --at")
        .arg(&lost)
        .fails(&["cannot be recovered"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_verification_finds_an_index_that_lacks_a_row() {
    let scene = Scene::new("");
    scene.server.sql(
        "postgres",
        "UPDATE pg_index SET indisready = false WHERE indexrelid = 'ledger_pkey'::regclass;
         INSERT INTO ledger VALUES (1);
         UPDATE pg_index SET indisready = true WHERE indexrelid = 'ledger_pkey'::regclass",
    );
    scene.namespace.pg("backup create base --physical").ok();
    scene.namespace.pg("backup verify base --quick").ok();
    scene
        .namespace
        .pg("backup verify base")
        .fails(&["public.ledger_pkey is damaged"]);
    scene.namespace.pg("backup delete base --yes").ok();
    assert!(scene.bucket.backups().is_empty());
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_check_fails_if_the_base_backup_lacks_its_database() {
    let Scene { namespace, .. } = &Scene::new("");
    let check = json!({"name": "rows", "database": "shop", "sql": "SELECT true"});
    namespace
        .patch(
            "pgconnection/db",
            json!({"verification": {"checks": [check]}}),
        )
        .ok();
    namespace.pg("backup create base --physical").ok();
    namespace
        .pg("backup verify base")
        .fails(&["had no database \"shop\""]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_recovery_that_finds_a_base_backup_damaged_lets_the_next_one_take_an_older_one() {
    let mut scene = Scene::new(BOUNDED_SLOTS);
    scene.namespace.pg("archive create").ok();
    let newer = scene.namespace.taken("schedule run db-base");
    scene.commit();
    flip_a_byte(&format!("{}/data/main/00000000.zst", newer.url));

    let create = |name: &str| {
        let cluster = Cluster::named(&scene.namespace, name);
        cluster
            .pg("create")
            .words("--instances 1 --storage-size 1Gi --from db --at latest")
    };
    create("first").fails(&["damaged"]);
    create("second").ok().says(&["recovered up to the commit"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_archive_of_a_standby_without_a_primary_falls_behind() {
    let mut scene = Scene::new(BOUNDED_SLOTS);
    let standby = scene.server.standby();
    scene.ledger.commit(&scene.server);
    standby.catch_up_with(&scene.server);
    let namespace = &scene.namespace;
    namespace.login("copier-2", &standby, "copier", "postgres");
    namespace.connection(
        "standby",
        &standby,
        "postgres",
        "--replication-secret copier-2",
    );
    namespace
        .pg("archive create --connection standby --no-wait")
        .ok();
    namespace.wait_for_condition("pgarchive/standby", "Archiving", "Storing");
    scene.server.down("INT");
    namespace.wait_for_reason("pgarchive/standby", "ArchiveBehind");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn wal_that_is_removed_from_the_bucket_becomes_a_gap_with_a_new_base_backup() {
    let mut scene = Scene::new(BOUNDED_SLOTS);
    scene.namespace.pg("archive create").ok();
    scene.commit();
    scene.server.sql("postgres", NEW_SEGMENT);
    scene.commit();
    let segment = scene
        .server
        .sql("postgres", "SELECT pg_walfile_name(pg_switch_wal())");
    scene.commit();
    for url in scene
        .bucket
        .wal()
        .iter()
        .filter(|url| url.contains(&segment))
    {
        mc(&format!("rm {url}")).finish();
    }
    let namespace = &scene.namespace;
    let base = &namespace.names("pgbackup")[0];
    namespace
        .pg("backup verify")
        .arg(base)
        .ok()
        .says(&["has a GAP after"]);
    namespace.wait_for("pgarchive/db", "a second window", |found| {
        found["status"]["archiver"]["windows"][1].is_object()
    });
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_outside_server_becomes_a_cluster_whose_indexes_fit_its_image() {
    let mut scene = Scene::new(BOUNDED_SLOTS);
    // The index is built in the order of C, and then its collation becomes another one.
    scene.server.sql(
        "postgres",
        "CREATE COLLATION words (locale = 'C');
         CREATE TABLE names (name text COLLATE words PRIMARY KEY);
         INSERT INTO names SELECT unnest('{a,B,c,D,e,F}'::text[]) || i FROM generate_series(1, 500) i;
         UPDATE pg_collation SET collcollate = 'en_US.UTF-8', collctype = 'en_US.UTF-8', collversion = '2.17'
         WHERE collname = 'words'",
    );
    scene.server.sql(
        "postgres",
        "BEGIN; CREATE TABLE pending (); PREPARE TRANSACTION 'pending'",
    );
    scene.namespace.pg("archive create").ok();
    let time = scene.commit();
    scene.commit();
    scene.namespace.pg("archive delete db --yes").ok();
    let after_the_end = clock(&scene.server);
    drop(scene.server);

    let namespace = &scene.namespace;
    let new = Cluster::named(namespace, "new");
    let create = |time: &str| {
        new.pg("create")
            .words("--instances 2 --storage-size 1Gi --at")
            .arg(time)
    };
    create(&after_the_end).fails(&["is not created", "is recoverable from"]);
    create(&time)
        .arg("--version=17")
        .fails(&["cannot change that"]);
    create(&time).ok().says(&["are built again", "\"pending\""]);
    let (_, replicas) = new.primary_and_replicas();
    let mut session = new.superuser(&replicas[0]);
    assert_eq!(session.sql("SELECT count(*) FROM ledger"), "1");
    session.sql("SET enable_seqscan = off");
    assert_eq!(
        session.sql("SELECT count(*) FROM names WHERE name IN ('a1', 'B1', 'c1', 'F500')"),
        "4"
    );

    // The volumes stay, and no later recovery may pass them off as its result.
    new.pg("delete").arg("--yes").ok();
    create(&time).fails(&["nothing is recovered"]);
}
