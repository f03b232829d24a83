//! A cluster's backups, and clusters that begin with one.

use crate::harness::{
    Bucket, Cluster, Namespace, PASSWORD, Postgres, assert_same, condition, noise, restore, run,
    wait_until,
};

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_cluster_is_backed_up_from_the_start_and_a_newer_major_starts_from_its_backup() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.store("s3", &bucket.url(), "");
    namespace
        .pg("cluster create old --version 17 --backup-schedule @nightly")
        .fails(&["@nightly"]);
    let old = Cluster::create(
        &namespace,
        "old",
        "--version 17 --backup-schedule @yearly --keep-last 5",
    );
    namespace.wait_for(&old.object, "its first backup", |found| {
        found["status"]["lastBackup"].is_object()
    });
    old.session().sql(&format!(
        "{} ALTER TABLE orders ADD PRIMARY KEY (id); CREATE VIEW v AS TABLE orders",
        noise("orders", 2)
    ));

    let backup = namespace.taken("schedule run old").name;
    namespace
        .pg("backup logs")
        .arg(&backup)
        .ok()
        .says(&["reading from the replica old-"]);
    namespace.wait_for(&old.object, "the backup", |found| {
        found["status"]["lastBackup"]["backup"] == backup.as_str()
    });
    namespace
        .pg("status")
        .ok()
        .says(&["CLUSTER", "Healthy", "3/3", "old-0", "Safe"]);
    old.pg("describe").ok().says(&[
        "17.",
        "1 of 2 replicas",
        "old-2",
        "replica",
        "NewPrimary",
        &backup,
    ]);

    namespace
        .pg("cluster create new --version 16 --from-backup latest")
        .fails(&["is of PostgreSQL 17"]);
    let new = Cluster::create(
        &namespace,
        "new",
        "--version 18 --instances 1 --from-backup latest",
    );
    assert_same(
        &old.url("superuser", &old.service("rw")),
        &new.url("superuser", &new.service("rw")),
    );
    assert_eq!(
        new.session().sql(
            "DELETE FROM orders WHERE id = 1
             RETURNING current_setting('server_version_num')::int / 10000"
        ),
        "18"
    );

    assert_eq!(
        new.session().sql("SHOW default_text_search_config"),
        "pg_catalog.english"
    );
    new.pg("delete").arg("--yes").ok();
    let first = namespace
        .names("pgbackup")
        .into_iter()
        .find(|name| name.contains("first"))
        .unwrap();
    new.pg("create")
        .words("--version 18 --instances 1 --from-backup")
        .arg(first)
        .fails(&["is NOT restored", "another name"]);
    new.pg("delete").arg("--yes").ok();

    // No replica has the rows of an unlogged table.
    old.session()
        .sql("CREATE UNLOGGED TABLE cache AS SELECT 7 AS n");
    let backup = namespace.taken("schedule run old").name;
    namespace
        .pg(&format!(
            "restore create --backup {backup} --to old --database copy"
        ))
        .ok();
    assert_eq!(
        old.pg("psql")
            .words("-- -At -d copy -c")
            .arg("TABLE cache")
            .ok()
            .out,
        "7\n"
    );

    // A restore does not log in as a superuser. So it cannot restore a superuser's table, unless
    // the admin allows that.
    old.pg("psql")
        .words("-- -c")
        .arg("CREATE TABLE of_the_superuser ()")
        .ok();
    let backup = namespace.taken("schedule run old").name;
    let restore = || {
        namespace.pg(&format!(
            "restore create --backup {backup} --source-database app --to old --database second"
        ))
    };
    let refused = restore().fails(&["not a member of: postgres"]).err;
    namespace
        .shell(refused.split_once("log in as postgres: ").unwrap().1)
        .ok();
    restore().ok();
    assert_eq!(
        namespace.get("pgconnection/old")["spec"]["restore"]["secret"]["name"],
        "old-superuser"
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn another_servers_backup_keeps_its_logins_and_volumes_keep_their_major() {
    let server = Postgres::start(17);
    let bucket = Bucket::new();
    server.role("shop_owner", "");
    server.create(
        "shop",
        "CREATE TABLE orders AS SELECT 7 AS n; ALTER TABLE orders OWNER TO shop_owner",
    );
    let namespace = Namespace::with(&server, "shop", &bucket);
    namespace.connection("other", &server, "postgres", "");
    for connection in ["db", "other"] {
        namespace
            .pg("backup create --connection")
            .arg(connection)
            .ok();
    }
    namespace
        .pg("cluster create db --instances 1")
        .fails(&["PostgresConnection \"db\" already"]);
    assert!(namespace.get("pgcluster/db")["status"]["lastBackup"].is_null());
    namespace.pg("cluster delete db --delete-data --yes").ok();

    let create = |flags: &str| {
        namespace
            .pg("cluster create new --instances 1 --storage-size 1Gi")
            .words(flags)
    };
    create("--from-backup latest").fails(&["several connections", "--from CONNECTION"]);
    create("--from-backup latest --from db --version 18")
        .ok()
        .says(&["roles keep their rights"]);
    let new = Cluster::named(&namespace, "new");
    assert!(new.session().try_sql("TABLE orders").is_err());
    let login = format!("host={} user=shop_owner dbname=shop", new.service("rw"));
    assert_eq!(
        run("psql -XwAtc")
            .arg("TABLE orders")
            .arg(login)
            .env("PGPASSWORD", PASSWORD)
            .ok()
            .out,
        "7\n"
    );
    new.pg("psql")
        .words("-- -c")
        .arg("GRANT shop_owner TO app")
        .ok();
    assert_eq!(new.session().sql("TABLE orders"), "7");

    new.pg("delete").arg("--yes").ok();
    create("--version 17").fails(&["needs a cluster of version 18, and this is 17"]);
    new.pg("delete").arg("--yes").ok();
    create("--version 18").ok();
    assert_eq!(new.session().sql("TABLE orders"), "7");
    // A new cluster of the same name makes no Lease while an old instance could still write to it.
    let hold = |finalizers: &str| {
        let patch = format!(r#"{{"metadata": {{"finalizers": {finalizers}}}}}"#);
        namespace
            .kubectl("patch pod new-0 --type merge -p")
            .arg(patch)
            .ok();
    };
    hold(r#"["example.com/hold"]"#);
    new.pg("delete").words("--delete-data --yes").ok();
    create("--version 17 --no-wait").ok();
    namespace.wait_for(&new.object, "the wait for the old pod", |found| {
        condition(found, "Ready")["message"]
            .as_str()
            .is_some_and(|said| said.contains("pod/new-0 of an earlier"))
    });
    wait_until("the end of the old Leases", || {
        namespace.list("leases").is_empty()
    });
    hold("null");
    new.healthy_from(1);
    assert_eq!(
        new.session()
            .sql("SELECT current_database(), to_regclass('orders')"),
        "app|"
    );
    new.pg("delete").arg("--yes").ok();
    // `db` never ran, so it has left its passwords too.
    for name in ["new", "db"] {
        namespace
            .kubectl(&format!(
                "delete pvc,secret -l kubectl-pg.dev/cluster={name}"
            ))
            .ok();
    }
    assert_eq!(namespace.names("secrets"), ["db", "other", "s3"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_failover_goes_ahead_while_a_backup_holds_up_a_replica() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.store("s3", &bucket.url(), "");
    // With this, replay would wait for the backup for ever.
    let cluster = Cluster::create(
        &namespace,
        "db",
        "--parameter max_standby_streaming_delay=-1",
    );
    cluster
        .session()
        .sql(&(noise("orders", 1) + "CREATE TABLE doomed AS SELECT 1 AS n"));
    // At this rate, the backup holds its locks for more than a minute.
    namespace
        .pg("backup create b --no-wait --max-rate 10KB")
        .ok();
    namespace.wait_for_step("pgbackup/b", "copying rows");
    namespace
        .pg("backup logs b")
        .ok()
        .says(&["reading from the replica db-2"]);
    cluster.session().sql("DROP TABLE doomed");
    namespace.wait_for(&cluster.object, "lag", |found| {
        found["status"]["members"][2]["lagBytes"].as_i64() > Some(0)
    });

    cluster.pg("promote").arg("db-2").ok();
    cluster.session().sql("DELETE FROM orders WHERE id > 10");
    let url = namespace.taken("backup follow b").url;
    let server = Postgres::start(18);
    server.role("app", "");
    // This server lacks the image's locale.
    restore(&url, &server.create("copy", "")).ok();
    // It has the database as it was at one moment: that of its first snapshot, or of a later one.
    let found = server.sql("copy", "SELECT count(*), to_regclass('doomed') FROM orders");
    assert!(
        ["7500|doomed", "7500|", "10|"].contains(&found.as_str()),
        "{found}"
    );
}
