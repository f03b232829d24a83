//! A cluster's archive, and clusters that are recovered from it.

use crate::harness::{AgeKey, Bucket, Cluster, Namespace, documented, testbed, wait_until};

const NOW: &str = "SELECT to_json(clock_timestamp()) #>> '{}'";

#[test]
fn the_documented_drill_brings_a_deleted_namespace_back_to_its_last_second() {
    let bucket = Bucket::new();
    let key = AgeKey::new();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key.txt"), &key.private).unwrap();
    let follow = |namespace: &Namespace, heading: &str, old: &str| {
        namespace.root_keys("s3-keys");
        namespace
            .shell(&documented("docs/recovery-drill.md", heading))
            .dir(&folder)
            .env("URL", bucket.url())
            .env("ENDPOINT", testbed("AWS_ENDPOINT_URL"))
            .env("OLD", old)
            .ok()
    };

    let old = Namespace::new();
    follow(&old, "Before the disaster", "");
    let mut session = Cluster::named(&old, "shop").session();
    session.sql("CREATE TABLE orders AS SELECT 'a secret order' || i AS item FROM generate_series(1, 999) i");
    session.sql("INSERT INTO orders VALUES ('the last')");
    old.wait_for_window("shop", &session.sql(NOW));
    drop(session);
    old.kubectl("delete namespace").arg(&old.name).ok();
    assert!(bucket.wal().iter().all(|url| url.ends_with(".age")));

    let new = Namespace::new();
    follow(&new, "After the disaster", &old.name)
        .says(&["is recoverable from", "recovered up to the commit at"]);
    let mut session = Cluster::named(&new, "shop").session();
    assert_eq!(
        session.sql("SELECT count(*), max(item) FROM orders"),
        "1000|the last"
    );
    session.sql("DELETE FROM orders");
    assert_eq!(
        session.sql("SHOW default_text_search_config"),
        "pg_catalog.english"
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_archive_follows_failovers_with_no_gap_and_a_recovered_cluster_gets_its_own_lineage() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.store("s3", &bucket.url(), "");
    let shop = Cluster::create(
        &namespace,
        "shop",
        "--version 17 --archive --parameter wal_keep_size=0",
    );
    shop.session().sql("CREATE TABLE orders (n int)");
    let slots =
        "SELECT count(*) FROM pg_replication_slots WHERE slot_name ^@ 'kubectl_pg_archive_'";
    let wait_for_slots = |cluster: &Cluster, count: &str| {
        for pod in cluster.pods() {
            wait_until("the slot's copy", || {
                cluster.superuser(&pod).sql(slots) == count
            });
        }
    };
    wait_for_slots(&shop, "1");

    // Only the copies of the slot make the replicas keep this WAL.
    namespace.pg("archive suspend").ok();
    let archivers = "pods -l kubectl-pg.dev/run-kind=archive";
    wait_until("the archiver's end", || {
        namespace.list(archivers).is_empty()
    });
    let mut times = Vec::new();
    let (primary, replicas) = shop.primary_and_replicas();
    for n in 1..=4 {
        let mut session = shop.superuser(&primary);
        session.sql(&format!("INSERT INTO orders VALUES ({n})"));
        times.push(session.sql(NOW));
        session.sql("SELECT pg_switch_wal(); CHECKPOINT");
        for replica in &replicas {
            shop.superuser(replica).sql("CHECKPOINT");
        }
    }
    let term = shop.term();
    primary.destroy();
    shop.healthy_from(term + 1);
    namespace.pg("archive resume").ok();
    namespace.wait_for_window("shop", &times[3]);
    shop.pg("promote").arg(primary.name()).ok();
    let mut session = shop.session();
    session.sql("INSERT INTO orders VALUES (5)");
    let before_the_accident = session.sql(NOW);
    session.sql("DROP TABLE orders");
    assert_eq!(
        namespace
            .wait_for_window("shop", &before_the_accident)
            .len(),
        1
    );
    assert_eq!(namespace.names("pgbackup").len(), 1);

    let early = Cluster::create(
        &namespace,
        "early",
        &format!("--instances 1 --from shop --at {}", times[1]),
    );
    assert_eq!(early.session().sql("SELECT max(n) FROM orders"), "2");
    early.pg("delete").words("--yes --delete-data").ok();

    // The copy takes its source's name, and so its folder.
    shop.pg("delete").words("--yes --delete-data").ok();
    let flags = format!("--instances 2 --archive --from shop --at {before_the_accident}");
    let copy = Cluster::create(&namespace, "shop", &flags);
    assert_eq!(copy.session().sql("SELECT count(*) FROM orders"), "5");
    let lineages = bucket
        .objects()
        .into_iter()
        .filter(|url| url.ends_with("/lineage.json"));
    assert_eq!(lineages.count(), 2);
    copy.pg("promote").arg("shop-1").ok();
    wait_for_slots(&copy, "1");
    namespace
        .patch(&copy.object, serde_json::json!({"archive": null}))
        .ok();
    wait_for_slots(&copy, "0");
}
