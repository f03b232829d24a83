//! What the roles for people allow, and what they do not.

use serde_json::json;

use crate::harness::{Bucket, NODE, Namespace, Scene, assert_same, free_port, mc, testbed, text};

#[test]
fn an_operator_backs_up_and_restores_and_gets_no_further() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    namespace
        .patch("pgstore/s3", json!({"minimumAgeSeconds": 3600}))
        .ok();
    namespace.grant("operator");
    let pg = |words: &str| namespace.pg("--as operator").words(words);
    let put = |kind, name, spec| namespace.put(kind, name, spec).words("--as operator");
    let backup = pg("backup create b -o json").json();
    pg("restore create --backup latest --database copy").ok();
    pg("schedule create s --cron @yearly").ok();
    pg("backup describe b").ok();
    assert_same(&server.url("app"), &server.url("copy"));

    for words in [
        "get secret/db",
        "get pods",
        "create job j --image x",
        "patch pgbackup/b --subresource status --type merge -p {}",
    ] {
        namespace
            .kubectl(words)
            .words("--as operator")
            .fails(&["forbidden"]);
    }
    for (object, spec) in [
        ("pgconnection/db", json!({"host": "elsewhere"})),
        ("pgstore/s3", json!({"pod": {"image": "x"}})),
    ] {
        namespace
            .patch(object, spec)
            .words("--as operator")
            .fails(&["forbidden"]);
    }
    put(
        "Backup",
        "image",
        json!({"connection": "db", "store": "s3", "pod": {"image": "x"}}),
    )
    .fails(&["unknown field"]);

    // A name that libpq would read as another server.
    let decoy = std::net::TcpListener::bind((NODE, free_port())).unwrap();
    decoy.set_nonblocking(true).unwrap();
    let name = format!("host={NODE} port={}", decoy.local_addr().unwrap().port());
    pg("restore create --backup b --database").arg(&name).ok();
    pg("backup create --database").arg(&name).ok();
    assert!(
        decoy.accept().is_err(),
        "something connected to the other server"
    );

    pg("restore create --backup b").fails(&["exists and is not empty"]);

    let own = text(&backup["status"]["url"]);
    let foreign = format!("{}/prod/db/1-theirs", bucket.url());
    mc(&format!("mirror {own} {foreign}")).ok();
    put(
        "Backup",
        "theirs",
        json!({"connection": "db", "store": "s3", "folder": "prod/db/1-theirs"}),
    )
    .ok();
    put(
        "Backup",
        "up",
        json!({"connection": "db", "store": "s3", "folder": "../db/1"}),
    )
    .fails(&["spec.folder"]);
    put(
        "Backup",
        "renamed",
        json!({"connection": "other", "store": "s3", "folder": "prod/db/1"}),
    )
    .fails(&["middle part"]);
    pg("store sync").fails(&["forbidden"]);
    namespace.pg("store sync").ok().says(&["0 imported"]);
    pg("restore create r --backup theirs --database stolen --no-wait").ok();
    namespace.wait_for_reason("pgrestore/r", "BackupNotReady");

    pg("backup delete b --yes").fails(&["nothing younger than 1h"]);
    namespace
        .patch("pgbackup/b", json!({"deletionPolicy": "Delete"}))
        .words("--as operator")
        .ok();
    namespace.wait_for_finalizer("pgbackup/b");
    namespace.kubectl("delete pgbackup/b --as operator").ok();
    assert!(bucket.backups().contains(&own.into()));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_viewer_only_looks_and_an_admin_sets_things_up() {
    let namespace = Namespace::new();
    let bucket = Bucket::new();
    namespace.grant("viewer");
    namespace.grant("admin");
    namespace.root_keys("keys");
    let add = format!(
        "store add s3 --url {} --endpoint {} --secret keys",
        bucket.url(),
        testbed("AWS_ENDPOINT_URL")
    );
    namespace
        .pg(&add)
        .words("--as viewer")
        .fails(&["forbidden"]);
    for words in [
        &add,
        "connection add db --secret db --no-check",
        "store sync",
    ] {
        namespace.pg(words).words("--as admin").ok();
    }
    namespace.pg("store list --as viewer").ok().says(&["s3"]);
    namespace
        .pg("backup create --as viewer")
        .fails(&["forbidden"]);
}
