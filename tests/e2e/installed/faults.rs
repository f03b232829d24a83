//! Runs that meet a fault at the worst moment.

use serde_json::json;

use crate::harness::{
    ANSWER, Gate, Relay, Scene, assert_same, assert_says, testbed, text, wait_until,
};

#[test]
fn a_pod_that_dies_after_its_manifest_is_followed_by_one_that_reports_it() {
    let scene = Scene::new(1);
    let gate = Gate::new(&["PUT", "manifest.json", ANSWER]);
    assert!(scene.held(&gate, "pgbackup/b", "backup create b").kill());
    gate.open();
    let written = scene.bucket.backups();
    scene.server.sql("app", "TRUNCATE invoices");
    let url = scene.namespace.taken("backup follow b").url;
    assert_eq!(written, [url]);
    assert_eq!(scene.bucket.backups(), written);
    scene
        .namespace
        .pg("backup describe b")
        .ok()
        .says(&["7,500 rows", "another took over"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_pod_that_dies_after_its_commit_is_followed_by_one_that_loads_nothing() {
    let scene = Scene::new(1);
    let gate = Gate::new(&["GET", "/data/"]);
    let Scene {
        namespace, server, ..
    } = &scene;
    namespace.pg("backup create b").ok();
    let pod = scene.held(
        &gate,
        "pgrestore/r",
        "restore create r --backup b --database copy",
    );
    let mut blocker = server.session("app");
    blocker.sql("BEGIN; LOCK pg_database IN SHARE MODE");
    gate.open();
    server.wait_for_session("wait_event_type = 'Lock' AND query LIKE 'ALTER DATABASE%'");
    // The rule stays until the end, because the kernel keeps sending what a killed process wrote.
    let _firewall = pod.cut_off_from_the_api();
    blocker.sql("COMMIT");
    wait_until("the commit", || server.databases() == ["app", "copy"]);
    assert!(pod.kill());
    server.sql("copy", "INSERT INTO invoices VALUES (0, 'since')");
    namespace
        .pg("restore follow r")
        .ok()
        .says(&["another took over"]);
    assert_eq!(server.sql("copy", "SELECT count(*) FROM invoices"), "7501");
}

#[test]
fn a_backup_finishes_while_the_api_server_is_away() {
    let scene = Scene::new(1);
    let gate = Gate::new(&["PUT", "roles.sql"]);
    let firewall = scene
        .held(&gate, "pgbackup/b", "backup create b")
        .cut_off_from_the_api();
    gate.open();
    wait_until("the manifest", || !scene.bucket.backups().is_empty());
    assert_eq!(
        scene.namespace.get("pgbackup/b")["status"]["phase"],
        "Running"
    );
    drop(firewall);
    scene.namespace.pg("backup follow b").ok();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_password_that_is_rotated_during_a_restore_is_picked_up() {
    let scene = Scene::new(1);
    let gate = Gate::new(&["GET", "/data/"]);
    let Scene {
        namespace, server, ..
    } = &scene;
    server.role("rotated", "SUPERUSER");
    // pg_restore logs in after the rows are loaded.
    server.sql("app", "SELECT lo_from_bytea(0, 'small')");
    namespace
        .patch("pgconnection/db", json!({"username": "rotated"}))
        .ok();
    namespace.pg("backup create b").ok();
    let pod = scene.held(
        &gate,
        "pgrestore/r",
        "restore create r --backup b --database copy",
    );
    server.sql("app", "ALTER ROLE rotated PASSWORD 'the next one'");
    gate.open();
    namespace.wait_for_step("pgrestore/r", "loading large objects");
    namespace.patch_secret("db", json!({"password": "the next one"}));
    // A change to the pod makes the kubelet renew its files at once, and not within a minute or so.
    namespace
        .kubectl("annotate pod")
        .arg(pod.name())
        .arg("renew=now")
        .ok();
    namespace.pg("restore follow r").ok();
    assert_same(&server.url("app"), &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn backups_of_one_connection_queue_up_and_a_restore_passes_them() {
    let scene = Scene::new(1);
    let gate = Gate::new(&["PUT", "toc.dat"]);
    let namespace = &scene.namespace;
    namespace.pg("backup create a").ok();
    scene.held(&gate, "pgbackup/b", "backup create b");
    for name in ["c", "d"] {
        namespace
            .pg(&format!("backup create {name} --no-wait"))
            .ok();
        assert_says(
            &namespace.wait_for_reason(&format!("pgbackup/{name}"), "Queued"),
            &["backup \"b\" of the same connection"],
        );
    }
    namespace
        .pg("restore create --backup a --database copy")
        .ok();
    assert_eq!(namespace.list("jobs").len(), 3);
    gate.open();
    namespace.pg("backup follow d").ok();
    let times = |name| {
        ["startedAt", "completedAt"]
            .map(|field| text(&namespace.get(name)["status"][field]).to_owned())
    };
    let times = ["pgbackup/b", "pgbackup/c", "pgbackup/d"]
        .map(times)
        .concat();
    assert!(times.is_sorted(), "the backups overlap: {times:?}");
}

#[test]
fn a_follower_whose_watch_is_dropped_resumes_it() {
    let scene = Scene::new(1);
    let gate = Gate::new(&["PUT", "toc.dat"]);
    scene.held(&gate, "pgbackup/b", "backup create b");
    let relay = Relay::to(6443);
    let config = tempfile::NamedTempFile::new().unwrap();
    let direct = std::fs::read_to_string(testbed("KUBECONFIG")).unwrap();
    std::fs::write(
        &config,
        direct.replace(":6443", &format!(":{}", relay.port)),
    )
    .unwrap();
    let mut follower = scene
        .namespace
        .pg("backup follow b")
        .env("KUBECONFIG", config.path())
        .start();
    follower.wait_to_say("copying rows");
    wait_until("the follower to notice", || {
        relay.hang_up();
        follower.errors().contains("lost the connection")
    });
    gate.open();
    follower.finish().ok().says(&["succeeded"]);
}
