//! Getting backups back when their objects, their namespace or their cluster is gone.

use serde_json::json;

use crate::harness::{
    AgeKey, Backup, Bucket, Namespace, Postgres, Scene, assert_same, condition, documented, mc,
    read_object, run, testbed, text, write_object,
};

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_drill_brings_an_encrypted_backup_back_in_another_namespace() {
    let lost = Postgres::start(18);
    let fresh = Postgres::start(18);
    let bucket = Bucket::new();
    let folder = tempfile::tempdir().unwrap();
    lost.role("clerk", "");
    let content = "
        CREATE TABLE t (confidential_column text);
        INSERT INTO t VALUES ('confidential row');
        ALTER TABLE t OWNER TO clerk;
        ALTER DATABASE app SET app.key = 'confidential setting';
        SELECT lo_from_bytea(0, 'confidential object')";
    let source = lost.create("app", content);
    let old = Namespace::new();
    let new = Namespace::new();
    let follow = |namespace: &Namespace, heading| {
        namespace.root_keys("s3-keys");
        let script = namespace
            .shell(&documented("docs/disaster-recovery.md", heading))
            .dir(&folder);
        script
            .env("URL", bucket.url() + "/pg/")
            .env("ENDPOINT", testbed("AWS_ENDPOINT_URL"))
            .env("OLD", &old.name)
            .ok()
    };
    follow(&old, "Encrypt");
    old.connection("db", &lost, "app", "");
    old.pg("backup create precious --incremental").ok();
    old.pg("backup verify precious --quick").ok();
    run("kubectl delete namespace").arg(&old.name).ok();

    let objects = bucket.objects();
    for url in &objects {
        let content = read_object(url);
        let is_data = url.contains("/databases/") || url.contains("roles.sql");
        assert_eq!(
            is_data,
            url.ends_with(".age") && content.starts_with(b"age-encryption.org/v1"),
            "{url}"
        );
        let content = String::from_utf8_lossy(&content);
        for word in ["confidential", "SCRAM", "CREATE"] {
            assert!(!content.contains(word), "{url} shows {word}");
        }
    }

    new.login("db-app", &fresh, "postgres", "app");
    follow(&new, "The drill").says(&["1 imported", "precious"]);
    assert_same(&source, &fresh.url("app"));
    new.pg("backup verify precious").ok();
    new.pg("backup keep precious").ok();
    new.pg("backup create").fails(&["is read-only"]);

    let described = new.pg("backup describe precious").ok().out;
    let commands = described.split_once("and run:\n").unwrap().1;
    fresh
        .environment(run("bash -e").input(commands).dir(&folder))
        .env("KEY", folder.path().join("key.txt"))
        .ok();
    assert_same(&source, &fresh.url("app_restored"));

    new.secret("wrong", json!({"key.txt": AgeKey::new().private}));
    new.patch(
        "pgstore/old",
        json!({"encryption": {"identity": {"name": "wrong"}}}),
    )
    .ok();
    new.pg("restore create --backup latest --database other")
        .fails(&["none of the private keys", "spec.encryption.identity"]);
    assert_eq!(fresh.databases().len(), 2);
    assert_eq!(bucket.objects(), objects);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_sync_rebuilds_objects_with_their_marks_and_notices_what_is_gone() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    namespace.pg("backup create marked --keep").ok();
    let lost = namespace.taken("backup create lost").url;
    namespace.pg("backup create saved").ok();
    namespace.pg("backup verify marked").ok();
    namespace.wait_for("pgbackup/marked", "the mark", |backup| {
        backup["status"]["keptInBucket"] == true
    });
    let before = namespace.get("pgbackup/marked")["status"].clone();
    let mut saved = namespace.wait_for("pgbackup/saved", "its folder", |backup| {
        backup["metadata"]["annotations"].is_object()
    });
    saved["metadata"] = json!({"name": "saved", "annotations": saved["metadata"]["annotations"]});
    namespace.kubectl("delete pgbackup marked saved").ok();
    namespace.apply(saved).ok();
    namespace.wait_for_reason("pgbackup/saved", "NotSynced");
    namespace
        .pg("backup delete saved --yes")
        .fails(&["no sync has looked at", "store sync s3"]);
    mc(&format!("mv {lost}/manifest.json {lost}/aside")).ok();
    write_object(
        &format!(
            "{}/{}/db/1-later/manifest.json",
            bucket.url(),
            namespace.name
        ),
        br#"{"formatVersion": 2}"#.into(),
    );

    namespace.pg("store sync").ok().says(&[
        "2 imported, 1 no longer in the bucket",
        "1 left out",
        "format version 2",
    ]);
    let marked = namespace.get("pgbackup/marked");
    assert_eq!(marked["spec"]["keep"], true);
    assert_eq!(condition(&marked, "Verified")["status"], "True");
    for field in [
        "url",
        "rows",
        "databases",
        "startedAt",
        "completedAt",
        "verified",
        "installation",
        "systemIdentifier",
    ] {
        assert_eq!(marked["status"][field], before[field], "{field}");
    }
    namespace
        .pg("restore create --backup lost")
        .fails(&["no longer in the bucket"]);
    namespace
        .pg("restore create --backup saved --database copy")
        .ok();
    assert_same(&server.url("app"), &server.url("copy"));

    let objects = namespace.list("pgbackup");
    namespace
        .pg("store sync")
        .ok()
        .says(&["0 imported, 0 no longer in the bucket"]);
    assert_eq!(namespace.list("pgbackup"), objects);
    assert_eq!(bucket.backups().len(), 3);
    mc(&format!("mv {lost}/aside {lost}/manifest.json")).ok();
    namespace
        .patch("pgstore/s3", json!({"syncIntervalSeconds": 60}))
        .ok();
    namespace
        .kubectl("patch pgstore/s3 --subresource status --type merge -p")
        .arg(r#"{"status": {"sync": {"at": "2020-01-01T00:00:00Z"}}}"#)
        .ok();
    namespace.wait_for_condition("pgbackup/lost", "Ready", "Succeeded");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_sync_says_why_it_cannot_or_finds_nothing() {
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    write_object(&format!("{}/prod/db/x", bucket.url()), vec![0]);
    namespace.store("s3", &bucket.url(), "");
    namespace
        .pg("store sync")
        .ok()
        .says(&["found 0 backups", "has the folders: prod"]);
    namespace
        .pg("store sync --from-namespace prod")
        .fails(&["does not allow backups of namespace \"prod\"", "importFrom"]);
    namespace
        .kubectl("annotate pgstore/s3 --overwrite kubectl-pg.dev/sync=1/prod")
        .ok();
    namespace.wait_for_condition("pgstore/s3", "Synced", "NotAllowed");
    namespace
        .patch("pgstore/s3", json!({"bucket": "no-such-bucket"}))
        .ok();
    namespace
        .pg("store sync")
        .fails(&["bucket \"no-such-bucket\" does not exist"]);
    namespace
        .patch("pgstore/s3", json!({"secret": {"name": "absent"}}))
        .ok();
    namespace.pg("store sync").fails(&["no Secret \"absent\""]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn server_side_encryption_and_the_storage_class_are_passed_on() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    for (store, flags, kind) in [
        ("managed", "--sse AES256", "AES256"),
        ("kms", "--kms-key-id testbed", "aws:kms"),
    ] {
        namespace.store(
            store,
            &format!("{}/{store}", bucket.url()),
            &format!("{flags} --storage-class reduced_redundancy"),
        );
        namespace
            .pg(&format!("backup create --store {store} --incremental"))
            .ok();
        let Backup { name, url } =
            namespace.taken(&format!("backup create --store {store} --incremental"));
        assert!(
            namespace.get(&format!("pgbackup/{name}"))["status"]["reusedBytes"].as_i64() > Some(0)
        );
        for (object, class) in [
            (bucket.chunks(&url).remove(0), json!("REDUCED_REDUNDANCY")),
            (url + "/manifest.json", json!(null)),
        ] {
            let headers = &mc(&format!("stat --json {object}")).json()["metadata"];
            assert_eq!(text(&headers["X-Amz-Server-Side-Encryption"]), kind);
            assert_eq!(&headers["X-Amz-Storage-Class"], &class);
        }
    }
    namespace
        .pg("restore create --backup latest --database copy")
        .ok();
    assert_same(&server.url("app"), &server.url("copy"));
}
