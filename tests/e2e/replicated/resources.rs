//! What a cluster is made of, what its schema refuses, and what deleting it leaves.

use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, assert_says, run, wait_until};

#[test]
#[ignore = "slow: make test-long runs it"]
fn mistakes_in_a_cluster_are_refused_or_reported_with_what_to_do() {
    let namespace = Namespace::new();
    let put = |name: &str, change: Value| {
        let mut spec = json!({
            "instances": 1,
            "version": "16",
            "storageSize": "1Gi",
            "pod": {"nodeSelector": {"no": "node"}},
        });
        spec.as_object_mut()
            .unwrap()
            .extend(change.as_object().unwrap().clone());
        namespace.put("PostgresCluster", name, spec)
    };
    put("db", json!({"instances": 0})).fails(&["greater than or equal to 1"]);
    put("db", json!({"instances": 6})).fails(&["less than or equal to 5"]);
    put("db", json!({"version": "latest"})).fails(&["write a major"]);
    put("db", json!({"storageSize": "100GB"})).fails(&["Mi, Gi or Ti"]);
    put("db", json!({})).ok();
    put("db", json!({"storageSize": "1000Mi"})).fails(&["cannot shrink", "--from-backup"]);
    put("db", json!({"storageClassName": "other"})).fails(&["storageClassName cannot be changed"]);
    put("db", json!({"version": "16.2", "storageSize": "1.5Gi"})).ok();
    put(
        "db",
        json!({"storageSize": "2Gi", "parameters": {"fsync": "off"}}),
    )
    .ok();
    assert_says(
        &namespace.wait_for_condition("pgcluster/db", "Ready", "InvalidConfiguration"),
        &["fsync", "spec.parameters"],
    );

    namespace.service("taken-rw", &[]);
    namespace
        .pg("cluster create taken")
        .fails(&["Service \"taken-rw\" already", "another name"]);
    assert_eq!(
        namespace.get("service/taken-rw")["spec"]["selector"],
        Value::Null
    );
    namespace.secret("mine-app", json!({"password": "of an application"}));
    namespace
        .pg("cluster create mine")
        .fails(&["Secret \"mine-app\" already", "cluster delete mine"]);
    namespace
        .pg("cluster create other --keep-daily 3")
        .fails(&["--backup-schedule"]);
    namespace.pg("cluster delete mine --delete-data --yes").ok();
    assert!(!namespace.names("pgcluster").contains(&"mine".into()));
    namespace.get("secret/mine-app");
    namespace
        .pg("cluster create bare --instances 1 --tls-secret mine-app")
        .fails(&["cannot read", "tls.crt"]);
    namespace
        .pg("cluster create lost --instances 1 --image localhost:1/no-such-image")
        .fails(&["no-such-image"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn drift_is_repaired_and_only_the_volumes_and_passwords_outlive_the_cluster() {
    let namespace = Namespace::new();
    let cluster = Cluster::create(&namespace, "db", "");
    cluster.session().sql("CREATE TABLE t AS SELECT 7 AS n");
    namespace
        .pg("cluster promote db-1")
        .ok()
        .says(&["has the primary db-1"]);
    namespace
        .pg("connection delete db")
        .fails(&["part of cluster"]);
    let password = cluster.secret("app", "password");
    let ca = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca, cluster.secret("tls", "ca.crt")).unwrap();
    let login = format!(
        "host=db-rw hostaddr={} user=app sslmode=verify-full sslrootcert={}",
        cluster.service("rw"),
        ca.path().display()
    );
    // This waits until the Service leads to the new primary.
    cluster.session();
    run("psql -Xwc SELECT")
        .arg(login)
        .env("PGPASSWORD", &password)
        .ok();
    assert!(cluster.pods()[0].object["spec"]["affinity"]["podAntiAffinity"].is_object());
    let agent_port = &namespace.get("service/db-pods")["spec"]["ports"][1];
    assert_eq!(agent_port["port"], 8008);
    assert_eq!(agent_port["appProtocol"], "tcp");

    let everything = || {
        namespace
            .kubectl("get sts,svc,pdb,pgconnection,role,rolebinding,lease -o name")
            .ok()
            .out
    };
    let before = everything();
    assert_says(
        &before,
        &[
            "statefulset.apps/db",
            "service/db-rw",
            "service/db-ro",
            "poddisruptionbudget.policy/db",
            "postgresconnection",
        ],
    );
    namespace
        .kubectl("delete service/db-ro pdb/db pgconnection/db lease/db-pg-primary")
        .ok();
    namespace
        .patch(
            "service/db-rw",
            json!({"selector": {"statefulset.kubernetes.io/pod-name": "nobody"}}),
        )
        .ok();
    namespace.patch("sts/db", json!({"replicas": 4})).ok();
    wait_until("the repairs", || {
        everything() == before && namespace.get("sts/db")["spec"]["replicas"] == 3
    });
    cluster.healthy_from(2);
    cluster.session().sql("INSERT INTO t VALUES (8)");

    cluster
        .pg("delete")
        .fails(&["keeps its volumes", "NO BACKUP", "--yes"]);
    cluster.pg("delete").arg("--yes").ok();
    wait_until("its objects to go", || {
        everything().is_empty()
            && cluster.pods().is_empty()
            && namespace.names("secrets") == ["db-app", "db-superuser"]
    });
    // The first instance's volume is lost. The data is on the volumes of the other two, although
    // the new cluster asks for only one instance.
    namespace.kubectl("delete pvc kubectl-pg-db-0").ok();
    let again = Cluster::create(&namespace, "db", "--instances 1");
    assert_eq!(again.session().sql("TABLE t"), "7\n8");
    assert_eq!(again.secret("app", "password"), password);
    assert_eq!(
        again.status()["image"],
        "docker.io/library/postgres:18-trixie"
    );

    namespace
        .patch(&again.object, json!({"deletionPolicy": "Delete"}))
        .ok();
    namespace.wait_for_finalizer(&again.object);
    namespace.kubectl("delete").arg(&again.object).ok();
    wait_until("the data to go", || {
        namespace.list("pvc,secrets").is_empty()
    });
}
