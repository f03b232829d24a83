//! Runs that are struck at their most awkward moments.

use serde_json::json;

use crate::harness::*;

impl Scene {
    /// Makes a run, and gives its pod once the gate holds it.
    pub fn held(&self, gate: &Gate, run: &str, words: &str) -> Pod {
        self.namespace.patch("pgstore/s3", json!({"endpoint": gate.proxy.endpoint})).ok();
        self.namespace.pg(words).words("--no-wait").ok();
        wait_until("the gate", || gate.is_reached());
        self.namespace.pod_of(run)
    }
}

#[test]
fn a_pod_that_dies_after_its_manifest_is_followed_by_one_that_reports_it() {
    let (scene, gate) = (Scene::new(1), Gate::new(&["PUT", "manifest.json", ANSWER]));
    assert!(scene.held(&gate, "pgbackup/b", "backup create b").kill());
    gate.open();
    let written = scene.bucket.backups();
    scene.server.sql("app", "TRUNCATE invoices");
    let (_, url) = scene.namespace.taken("backup follow b");
    assert_eq!([scene.bucket.backups(), written], [[url.clone()], [url]]);
    scene.namespace.pg("backup describe b").ok().says(&["7,500 rows", "another took over"]);
}

#[test]
fn a_pod_that_dies_after_its_commit_is_followed_by_one_that_loads_nothing() {
    let (scene, gate) = (Scene::new(1), Gate::new(&["GET", "/data/"]));
    let Scene { namespace, server, .. } = &scene;
    namespace.pg("backup create b").ok();
    let (pod, mut blocker) =
        (scene.held(&gate, "pgrestore/r", "restore create r --backup b --database copy"), server.session("app"));
    blocker.sql("BEGIN; LOCK pg_database IN SHARE MODE");
    gate.open();
    server.wait_for_session("wait_event_type = 'Lock' AND query LIKE 'ALTER DATABASE%'");
    let firewall = pod.cut_off_from_the_api();
    blocker.sql("COMMIT");
    wait_until("the commit", || server.databases() == ["app", "copy"]);
    assert!(pod.kill());
    drop(firewall);
    server.sql("copy", "INSERT INTO invoices VALUES (0, 'since')");
    namespace.pg("restore follow r").ok().says(&["another took over"]);
    assert_eq!(server.sql("copy", "SELECT count(*) FROM invoices"), "7501");
}

#[test]
fn a_backup_finishes_while_the_api_server_is_away() {
    let (scene, gate) = (Scene::new(1), Gate::new(&["PUT", "started.json"]));
    let firewall = scene.held(&gate, "pgbackup/b", "backup create b").cut_off_from_the_api();
    gate.open();
    wait_until("the manifest", || !scene.bucket.backups().is_empty());
    assert_eq!(scene.namespace.get("pgbackup/b")["status"]["phase"], "Running");
    drop(firewall);
    scene.namespace.pg("backup follow b").ok();
}

#[test]
fn a_password_that_is_rotated_during_a_restore_is_picked_up() {
    let (scene, gate) = (Scene::new(1), Gate::new(&["GET", "/data/"]));
    let Scene { namespace, server, .. } = &scene;
    server.role("rotated", "SUPERUSER");
    server.sql("app", "CREATE INDEX ON invoices (id)");
    namespace.patch("pgconnection/db", json!({"username": "rotated"})).ok();
    namespace.pg("backup create b").ok();
    let pod = scene.held(&gate, "pgrestore/r", "restore create r --backup b --database copy");
    server.sql("app", "ALTER ROLE rotated PASSWORD 'the next one'");
    gate.open();
    namespace.wait_for_step("pgrestore/r", "building indexes and constraints");
    namespace.patch_secret("db", json!({"password": "the next one"}));
    // A change to the pod makes the kubelet renew its files at once, and not within a minute or so.
    namespace.kubectl("annotate pod").arg(pod.name()).arg("renew=now").ok();
    namespace.pg("restore follow r").ok();
    assert_same(&server.url("app"), &server.url("copy"));
}

#[test]
fn backups_of_one_connection_queue_up_and_a_restore_passes_them() {
    let (scene, gate) = (Scene::new(1), Gate::new(&["PUT", "toc.dat"]));
    let namespace = &scene.namespace;
    namespace.pg("backup create a").ok();
    scene.held(&gate, "pgbackup/b", "backup create b");
    for name in ["c", "d"] {
        namespace.pg(&format!("backup create {name} --no-wait")).ok();
        assert_says(
            &namespace.wait_for_reason(&format!("pgbackup/{name}"), "Queued"),
            &["backup \"b\" of the same connection"],
        );
    }
    namespace.pg("restore create --backup a --database copy").ok();
    assert_eq!(namespace.list("jobs").len(), 3);
    gate.open();
    namespace.pg("backup follow d").ok();
    let times = |name| ["startedAt", "completedAt"].map(|field| text(&namespace.get(name)["status"][field]).to_owned());
    assert!(["pgbackup/b", "pgbackup/c", "pgbackup/d"].map(times).concat().is_sorted());
}
