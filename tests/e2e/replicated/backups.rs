//! A cluster's backups, and clusters that begin with one.

use crate::harness::*;

#[test]
fn a_cluster_is_backed_up_from_birth_and_a_newer_major_starts_from_its_backup() {
    let (namespace, bucket) = (Namespace::new(), Bucket::new());
    namespace.store("s3", &bucket.url(), "");
    namespace.pg("cluster create old --version 17 --backup-schedule @nightly").fails(&["@nightly"]);
    let old = Cluster::create(&namespace, "old", "--version 17 --backup-schedule @yearly --keep-last 5");
    namespace.wait_for(&old.object, "its first backup", |found| found["status"]["lastBackup"].is_object());
    old.session()
        .sql(&format!("{} ALTER TABLE orders ADD PRIMARY KEY (id); CREATE VIEW v AS TABLE orders", noise("orders", 2)));

    let (backup, _) = namespace.taken("schedule run old");
    namespace.pg("backup logs").arg(&backup).ok().says(&["reading from the replica old-"]);
    namespace.wait_for(&old.object, "the backup", |found| found["status"]["lastBackup"]["backup"] == backup.as_str());
    namespace.pg("status").ok().says(&["CLUSTER", "Healthy", "3/3", "old-0", "Safe"]);
    old.pg("describe").ok().says(&["17.", "1 of 2 replicas", "old-2", "replica", "NewPrimary", &backup]);

    namespace.pg("cluster create new --version 16 --from-backup latest").fails(&["is of PostgreSQL 17"]);
    let new = Cluster::create(&namespace, "new", "--version 18 --instances 1 --from-backup latest");
    assert_same(&old.url("superuser", &old.service("rw")), &new.url("superuser", &new.service("rw")));
    assert_eq!(
        new.session()
            .sql("DELETE FROM orders WHERE id = 1 RETURNING current_setting('server_version_num')::int / 10000"),
        "18"
    );

    assert_eq!(new.session().sql("SHOW default_text_search_config"), "pg_catalog.english");
    new.pg("delete").arg("--yes").ok();
    let first = namespace.names("pgbackup").into_iter().find(|name| name.contains("first")).unwrap();
    new.pg("create")
        .words("--version 18 --instances 1 --from-backup")
        .arg(first)
        .fails(&["is NOT restored", "another name"]);
    new.pg("delete").arg("--yes").ok();

    // No replica has the rows of an unlogged table.
    old.session().sql("CREATE UNLOGGED TABLE cache AS SELECT 7 AS n");
    let (backup, _) = namespace.taken("schedule run old");
    namespace.pg(&format!("restore create --backup {backup} --to old --database copy")).ok();
    assert_eq!(old.pg("psql").words("-- -At -d copy -c").arg("TABLE cache").ok().out, "7\n");
}

#[test]
fn a_failover_goes_ahead_while_a_backup_holds_up_a_replica() {
    let (namespace, bucket, gate) = (Namespace::new(), Bucket::new(), Gate::new(&["PUT", "/data/"]));
    namespace.store("s3", &bucket.url(), "");
    namespace.patch("pgstore/s3", serde_json::json!({"endpoint": gate.proxy.endpoint})).ok();
    // With this, replay would wait for the backup for ever.
    let cluster = Cluster::create(&namespace, "db", "--parameter max_standby_streaming_delay=-1");
    cluster.session().sql(&(noise("orders", 1) + "CREATE TABLE doomed AS SELECT 1 AS n"));
    namespace.pg("backup create b --no-wait").ok();
    wait_until("the backup", || gate.is_reached());
    namespace.pg("backup logs b").ok().says(&["reading from the replica db-2"]);
    cluster.session().sql("DROP TABLE doomed");
    namespace.wait_for(&cluster.object, "lag", |found| found["status"]["members"][2]["lagBytes"].as_i64() > Some(0));

    cluster.pg("promote").arg("db-2").ok();
    cluster.session().sql("DELETE FROM orders WHERE id > 10");
    gate.open();
    let (_, url) = namespace.taken("backup follow b");
    let server = Postgres::start(18);
    server.role("app", "");
    restore(&url, &server.url("copy")).ok();
    // It has the database as it was at one moment: that of its first snapshot, or of a later one.
    let found = server.sql("copy", "SELECT count(*), to_regclass('doomed') FROM orders");
    assert!(["7500|doomed", "7500|", "10|"].contains(&found.as_str()), "{found}");
}
