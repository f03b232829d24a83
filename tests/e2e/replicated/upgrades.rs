//! Moving a cluster to a newer major version.

use serde_json::{Value, json};

use crate::harness::{
    Bucket, Cluster, Namespace, UpgradeStep, Writers, assert_says, condition, noise, run, text,
    wait_until,
};

const ORDERS: &str = "SELECT count(*), md5(string_agg(body, '' ORDER BY id)) FROM orders";
const MAJOR: &str = "SELECT current_setting('server_version_num')::int / 10000";
const NOW: &str = "SELECT to_json(clock_timestamp()) #>> '{}'";

fn as_superuser(cluster: &Cluster, sql: &str) {
    cluster
        .superuser(&cluster.primary_and_replicas().0)
        .sql(sql);
}

fn wait_until_nothing_is_left(cluster: &Cluster) {
    for pod in cluster.pods() {
        wait_until("a tidy volume", || {
            let names = run("ls").arg(cluster.volume(&pod)).ok().out;
            let left = ["upgrade", "former", "discarded", "needs-statistics"];
            names.lines().all(|name| !left.contains(&name))
        });
    }
}

#[test]
fn an_upgrade_loses_no_commit_and_keeps_the_name_the_logins_and_the_parameters() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    let cluster = Cluster::create(
        &namespace,
        "db",
        "--version 17 --instances 2 --parameter work_mem=7MB",
    );
    cluster.session().sql(&noise("orders", 1));
    let orders = cluster.session().sql(ORDERS);
    let upgrade = |version: &str| cluster.pg("upgrade").words("--yes --version").arg(version);
    upgrade("17").fails(&["not a newer major version"]);
    upgrade("18").fails(&["there is no store", "--no-backup"]);
    cluster
        .pg("set")
        .words("--version 18")
        .fails(&["cluster upgrade db --version 18"]);
    namespace.store("s3", &bucket.url(), "");

    let writers = Writers::start(&cluster);
    upgrade("18")
        .start()
        .finish_step_by_step()
        .ok()
        .says(&["upgraded to PostgreSQL 18", "2 instances ready"]);
    writers.assert_sound(&cluster);
    for pod in cluster.pods() {
        assert_eq!(cluster.try_sql_on(&pod, MAJOR).unwrap(), "18");
        assert_eq!(cluster.try_sql_on(&pod, ORDERS).unwrap(), orders);
        assert_eq!(cluster.try_sql_on(&pod, "SHOW work_mem").unwrap(), "7MB");
    }
    let backup = &namespace.list("pgbackup")[0]["status"];
    assert_eq!(backup["phase"], "Succeeded");
    assert!(text(&backup["serverVersion"]).starts_with("17"));
    wait_until_nothing_is_left(&cluster);
    namespace
        .patch(&cluster.object, json!({"version": "17"}))
        .fails(&["cannot go back"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn what_would_fail_or_be_lost_is_refused_before_any_session_ends() {
    let namespace = Namespace::new();
    let cluster = Cluster::named(&namespace, "db");
    cluster
        .pg("create")
        .words("--version 17 --instances 1 --storage-size 250Mi --parameter max_prepared_transactions=1")
        .ok();
    let mut session = cluster.session();
    let upgrade = || {
        cluster
            .pg("upgrade")
            .words("--yes --no-backup --version 18")
    };

    upgrade().fails(&["stays on 17", "raise storageSize"]);
    namespace
        .patch(
            &cluster.object,
            json!({"version": "17", "storageSize": "1Gi"}),
        )
        .ok();
    session.sql("CREATE UNLOGGED TABLE cache AS SELECT 1");
    upgrade().fails(&["public.cache in database \"app\"", "SET LOGGED"]);
    session
        .sql("ALTER TABLE cache SET LOGGED; CREATE UNLOGGED SEQUENCE ids; SELECT nextval('ids')");
    upgrade().fails(&["public.ids in database \"app\"", "ALTER SEQUENCE"]);
    session.sql("ALTER SEQUENCE ids SET LOGGED");
    session.sql("BEGIN; PREPARE TRANSACTION 'in doubt'");
    upgrade().fails(&["'in doubt' in database \"app\"", "COMMIT PREPARED"]);
    session.sql("COMMIT PREPARED 'in doubt'");
    as_superuser(&cluster, "CREATE DATABASE closed ALLOW_CONNECTIONS false");
    upgrade().fails(&["allow no connections: closed"]);
    as_superuser(&cluster, "DROP DATABASE closed");
    as_superuser(
        &cluster,
        "CREATE DATABASE café TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'",
    );
    upgrade().fails(&["not ASCII: \"café\""]);
    as_superuser(&cluster, "ALTER DATABASE café RENAME TO cafe");
    session.sql("CREATE TABLE procedures (one regproc)");
    upgrade().fails(&["pg_upgrade failed", "public.procedures.one"]);
    session.sql("DROP TABLE procedures");
    as_superuser(
        &cluster,
        "CREATE EXTENSION cube; UPDATE pg_extension SET extname = 'gone' WHERE extname = 'cube'",
    );
    upgrade().fails(&["lacks extensions: gone in database \"app\""]);
    as_superuser(
        &cluster,
        "UPDATE pg_extension SET extname = 'cube' WHERE extname = 'gone'",
    );
    upgrade()
        .words("--image docker.io/library/postgres:17")
        .fails(&["the image has PostgreSQL 17"]);

    cluster.pg("set").words("--version 17 --unset image").ok();

    // An image that has failed its trial is not taken for the one that the data needs.
    cluster
        .pg("set")
        .words("--image docker.io/library/postgres:18")
        .fails(&["the spec is saved", "the volumes need 17"]);
    upgrade()
        .words("--image docker.io/library/postgres:18")
        .fails(&["no upgrade is requested"]);
    session.sql("CREATE UNLOGGED TABLE again AS SELECT 1");
    namespace
        .patch(&cluster.object, json!({"version": "18"}))
        .ok();
    let failure = namespace.wait_for_condition(&cluster.object, "Ready", "UpgradeFailed");
    assert_says(&failure, &["public.again"]);
    session.sql("DROP TABLE again");
    // It is only the default of new sessions, and must not stop the upgrade.
    session.sql("ALTER DATABASE app SET default_transaction_read_only = on");
    assert_eq!(session.sql(MAJOR), "17");
    upgrade().ok();
    assert_eq!(
        cluster
            .session()
            .sql("SELECT cube_dim('(1,2)'), * FROM cache"),
        "2|1"
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_kill_at_any_step_leaves_the_old_major_serving_and_both_histories_can_be_recovered() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.store("s3", &bucket.url(), "");
    let cluster = Cluster::create(
        &namespace,
        "db",
        "--version 17 --archive --backup-schedule @yearly",
    );
    cluster.session().sql(&noise("orders", 1));
    let orders = cluster.session().sql(ORDERS);
    let writers = Writers::start(&cluster);

    for step in [
        UpgradeStep::Copy,
        UpgradeStep::PgUpgrade,
        UpgradeStep::Switch,
    ] {
        cluster
            .pg("upgrade")
            .words("--yes --no-backup --no-wait --version 18")
            .ok();
        let job = cluster.running_pod_of("upgrade");
        let (primary, _) = cluster.primary_and_replicas();
        let cut_off = cluster.bring_an_upgrade_to(step, &primary);
        assert!(job.kill());
        wait_until("the Lease", || {
            cluster.record()["holder"]["name"] != "upgrade"
        });
        drop(cut_off);

        writers.assert_sound(&cluster);
        assert_eq!(cluster.session().sql(MAJOR), "17");
        namespace.wait_for(&cluster.object, "the failure", |found| {
            condition(found, "Ready")["reason"] == "UpgradeFailed"
                && found["status"]["readyInstances"] == 3
        });
        wait_until_nothing_is_left(&cluster);
    }

    let mut session = cluster.session();
    session.sql("CREATE TABLE dropped AS SELECT 7 AS n");
    session.sql("DROP TABLE dropped");
    let before = session.sql(NOW);
    cluster.pg("set").words("--version 17").ok();
    namespace
        .patch(&cluster.object, json!({"version": "18"}))
        .ok();
    cluster.healthy_from(1);
    writers.assert_sound(&cluster);
    assert_eq!(cluster.session().sql(MAJOR), "18");
    cluster.pg("promote").ok();
    let (_, replicas) = cluster.primary_and_replicas();
    cluster
        .pg("replace")
        .arg(replicas[0].name())
        .arg("--yes")
        .ok();
    writers.assert_sound(&cluster);

    namespace.wait_for_condition("pgarchive/db", "Ready", "Healthy");
    wait_until("a base backup of the new version", || {
        let is_one = |backup: &Value| {
            backup["status"]["base"].is_object()
                && text(&backup["status"]["serverVersion"]).starts_with("18")
        };
        namespace.list("pgbackup").iter().any(is_one)
    });
    let after = cluster.session().sql(NOW);
    namespace.wait_for_window("db", &after);
    drop(writers);
    let events = namespace.pg("history --table dropped -o json").ok().json();
    namespace
        .pg("undo --yes")
        .arg(text(&events["items"][0]["id"]))
        .ok();
    assert_eq!(cluster.session().sql("TABLE dropped"), "7");
    for (time, major) in [(before, "17"), (after, "18")] {
        let name = format!("as-of-{major}");
        let copy = Cluster::create(
            &namespace,
            &name,
            &format!("--instances 1 --from db --at {time}"),
        );
        assert_eq!(copy.session().sql(MAJOR), major);
        assert_eq!(copy.session().sql(ORDERS), orders);
        namespace
            .pg(&format!(
                "restore create --from db --to db --at {time} --table orders --into orders_{major}"
            ))
            .ok();
    }
    namespace
        .pg("backup create --connection db --incremental")
        .ok();
    namespace
        .pg("status")
        .finish()
        .says(&["are of PostgreSQL 18, and no longer of 17"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn volumes_from_before_two_upgrades_are_cloned_when_their_instances_come_back() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "--version 16 --instances 2");
    cluster.session().sql("CREATE TABLE t AS SELECT 7 AS n");
    cluster.pg("scale").words("--instances 1").ok();
    for version in ["17", "18"] {
        cluster
            .pg("upgrade")
            .words("--yes --no-backup --version")
            .arg(version)
            .ok();
    }
    cluster.pg("delete").words("--yes").ok();

    let cluster = Cluster::create(&namespace, "db", "--instances 2");
    for pod in cluster.pods() {
        assert_eq!(cluster.try_sql_on(&pod, "TABLE t").unwrap(), "7");
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn images_with_debians_own_packages_are_upgraded_over_two_majors() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(
        &namespace,
        "db",
        "--version 15 --image localhost/packaged-postgres:15",
    );
    cluster.session().sql(&noise("orders", 1));
    as_superuser(
        &cluster,
        "CREATE EXTENSION pg_trgm; CREATE INDEX ON orders USING gin (left(body, 9) gin_trgm_ops)",
    );
    let orders = cluster.session().sql(ORDERS);
    let writers = Writers::start(&cluster);

    cluster
        .pg("upgrade")
        .words("--yes --no-backup --version 17 --image localhost/packaged-postgres:17")
        .start()
        .finish_step_by_step()
        .ok();
    cluster.pg("promote").ok();
    writers.assert_sound(&cluster);
    let version = cluster.session().sql("SHOW server_version");
    assert!(
        version.starts_with("17.") && version.contains("Debian"),
        "{version}"
    );
    assert_eq!(cluster.session().sql(ORDERS), orders);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_change_during_an_upgrade_gets_its_trial_and_its_restart_afterwards() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "--version 16 --instances 1");
    cluster
        .pg("upgrade")
        .words("--yes --no-backup --no-wait --version 17")
        .ok();
    cluster.running_pod_of("upgrade");

    // 16 has this parameter, and 17 does not start with it.
    cluster
        .pg("set")
        .words("--parameter old_snapshot_threshold=1h --memory 900Mi")
        .fails(&["old_snapshot_threshold"]);
    assert_eq!(cluster.session().sql(MAJOR), "17");
    cluster
        .pg("set")
        .words("--unset parameter.old_snapshot_threshold")
        .ok();
    assert_eq!(cluster.session().sql("SHOW shared_buffers"), "225MB");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_replica_keeps_its_old_data_until_all_have_the_new() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "--version 17");
    cluster.session().sql("CREATE TABLE t AS SELECT 7 AS n");
    let (_, replicas) = cluster.primary_and_replicas();
    let slow_to_restart = replicas[1].keep();
    cluster
        .pg("upgrade")
        .words("--yes --no-backup --no-wait --version 18")
        .ok();
    wait_until("the switch", || cluster.record()["upgraded"].is_object());
    wait_until("the first clone", || {
        cluster.record()["quorum"]["replicas"][0] == replicas[0].name()
    });

    // Any pod with the old image can open a copy of it.
    let old = Cluster::create(&namespace, "old", "--version 17 --instances 1");
    let copy = format!("{}/copy", old.volume(&old.pods()[0]));
    run("cp -a")
        .arg(format!("{}/former", cluster.volume(&replicas[0])))
        .arg(&copy)
        .ok();
    std::fs::remove_file(format!("{copy}/standby.signal")).unwrap();
    namespace
        .kubectl("exec old-0 -c postgres -- sh -c")
        .arg("cd /var/lib/kubectl-pg && chmod 700 copy && echo 'TABLE t' | postgres --single -D copy app")
        .ok()
        .says(&["n = \"7\""]);

    drop(slow_to_restart);
    cluster.healthy_from(1);
    wait_until_nothing_is_left(&cluster);
}
