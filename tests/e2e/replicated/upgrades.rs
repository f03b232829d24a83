//! Moving a cluster to a newer major version.

use serde_json::{Value, json};

use crate::harness::{
    Bucket, Cluster, Namespace, Pod, Writers, condition, noise, run, text, wait_for, wait_until,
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
    upgrade("17").fails(&["no newer major version"]);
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
        .words("--version 17 --instances 1 --storage-size 250Mi")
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
    session.sql("ALTER TABLE cache SET LOGGED; CREATE TABLE procedures (one regproc)");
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
        .fails(&["the volumes need 17"]);
    session.sql("CREATE UNLOGGED TABLE again AS SELECT 1");
    upgrade()
        .words("--image docker.io/library/postgres:18")
        .fails(&["public.again"]);
    session.sql("DROP TABLE again");
    assert_eq!(session.sql(MAJOR), "17");
    upgrade().ok();
    assert_eq!(
        cluster
            .session()
            .sql("SELECT cube_dim('(1,2)'), * FROM cache"),
        "2|1"
    );
}

fn record(namespace: &Namespace) -> Value {
    let lease = namespace.get("lease/db-pg-primary");
    serde_json::from_str(text(
        &lease["metadata"]["annotations"]["kubectl-pg.dev/state"],
    ))
    .unwrap()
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

    let steps: [fn(&Value) -> bool; 3] = [
        |_| true,
        |record| record["holder"]["name"] == "upgrade",
        |record| record["handover"]["Prepared"].is_object(),
    ];
    for has_come_so_far in steps {
        cluster
            .pg("upgrade")
            .words("--yes --no-backup --no-wait --version 18")
            .ok();
        let job = wait_for("the upgrade's pod", || {
            let mut pods = namespace.list("pods").into_iter().map(Pod::from);
            pods.find(|pod| pod.name().starts_with("db-upgrade-") && pod.is_running())
        });
        // Its pod cannot be replaced while the finalizer is there, so the upgrade cannot be completed.
        let primary = format!("pod/{}", cluster.primary_and_replicas().0.name());
        let finalize = |finalizers: Value| {
            let patch = json!({"metadata": {"finalizers": finalizers}}).to_string();
            namespace
                .kubectl(&format!("patch {primary} --type merge -p"))
                .arg(patch)
                .ok()
        };
        finalize(json!(["example.com/test"]));
        wait_until("the step", || has_come_so_far(&record(&namespace)));
        assert!(job.kill());
        wait_until("the Lease", || {
            record(&namespace)["holder"]["name"] != "upgrade"
        });
        finalize(Value::Null);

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
