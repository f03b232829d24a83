//! What deletes a backup's data, and what never does.

use std::net::TcpStream;
use std::sync::Once;

use serde_json::json;

use crate::harness::{
    Bucket, Fault, Gate, LARGE_OBJECT, Namespace, Postgres, Proxy, Scene, Terminal, assert_same,
    assert_says, free_port, mc, noise, run, wait_until,
};

#[test]
fn delete_asks_first_and_respects_a_pin_and_the_stores_minimum_age() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace.pg("backup create b --keep").ok();
    namespace
        .pg("backup delete b --yes")
        .fails(&["is pinned", "--release"]);
    namespace.wait_for("pgbackup/b", "the mark", |backup| {
        backup["status"]["keptInBucket"] == true
    });
    namespace.pg("backup keep b --release").ok();
    namespace
        .patch("pgstore/s3", json!({"minimumAgeSeconds": 3600}))
        .ok();
    namespace
        .pg("backup delete b --yes")
        .fails(&["nothing younger than 1h"]);
    namespace
        .patch("pgstore/s3", json!({"minimumAgeSeconds": null}))
        .ok();
    namespace
        .pg("backup delete b")
        .fails(&["NO GOOD BACKUP", "--yes"]);
    namespace.pg("backup delete b --dry-run").ok();

    for (answer, ending, left) in [("n Enter", "exit 1", 1), ("y Enter", "exit 0", 0)] {
        let terminal = Terminal::start(
            200,
            &format!("kubectl pg backup delete b -n {}", namespace.name),
        );
        assert_says(
            &terminal.screen("Continue?"),
            &["permanently deletes", &bucket.url()],
        );
        terminal.press(answer);
        terminal.screen(ending);
        assert_eq!(namespace.list("pgbackup").len(), left);
        assert_eq!(bucket.backups().len(), left);
    }
    assert_eq!(bucket.objects(), [""; 0]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_command_that_another_write_overtakes_looks_again_and_so_sees_a_new_pin() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace.pg("backup create b").ok();
    let target = ("127.0.0.1", free_port());
    let _api = run(&format!("kubectl proxy --port {}", target.1)).start();
    wait_until("kubectl proxy", || TcpStream::connect(target).is_ok());
    // `other` is run after the command has read the object, and before its first write arrives.
    let overtaken = |command: &str, other: &str| {
        let other = format!("kubectl -n {} {other}", namespace.name);
        let once = Once::new();
        let proxy = Proxy::between(target.0, target, move |head| {
            if head.starts_with("PATCH") || head.starts_with("PUT") {
                once.call_once(|| {
                    run(&other).ok();
                });
            }
            Fault::None
        });
        let config = json!({
            "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": proxy.endpoint}}],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        namespace
            .pg(command)
            .env("KUBECONFIG", file.path())
            .finish()
    };

    overtaken(
        "backup delete b --yes",
        r#"patch pgbackup/b --type merge -p {"spec":{"keep":true}}"#,
    )
    .fails(&["is pinned"]);
    assert_eq!(bucket.backups().len(), 1);
    overtaken("backup keep b --release", "label pgbackup/b team=a").ok();
    let backup = namespace.get("pgbackup/b");
    assert_ne!(backup["spec"]["keep"], true);
    assert_eq!(backup["metadata"]["labels"]["team"], "a");
    overtaken(
        "connection add db --secret db --database other --no-check --overwrite",
        "label pgconnection/db team=a",
    )
    .ok();
    let connection = namespace.get("pgconnection/db");
    assert_eq!(connection["spec"]["database"], "other");
    assert_eq!(connection["metadata"]["labels"]["team"], "a");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_policy_deletes_the_data_unless_the_store_or_the_namespace_goes() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace.store("other", &bucket.url(), "");
    let back_up = |name: &str, store: &str| {
        let spec = json!({"connection": "db", "store": store, "deletionPolicy": "Delete"});
        namespace.put("Backup", name, spec).ok();
        namespace.taken(&format!("backup follow {name}")).url
    };
    back_up("plain", "s3");
    let orphan = back_up("orphan", "other");
    let last = back_up("last", "s3");
    namespace
        .kubectl("delete pgbackup/plain --cascade=foreground")
        .ok();
    namespace.kubectl("delete pgstore/other").ok();
    namespace.kubectl("delete pgbackup/orphan").ok();
    namespace
        .kubectl("get events")
        .ok()
        .says(&["the data is not deleted: there is no store"]);
    run("kubectl delete namespace").arg(&namespace.name).ok();
    assert_eq!(bucket.backups().len(), 2);
    assert!(bucket.backups().contains(&orphan));
    assert!(bucket.backups().contains(&last));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn data_that_another_object_stands_for_stays() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    let url = namespace.taken("backup create first").url;
    let folder = url.splitn(4, '/').last().unwrap();
    let unsynced =
        json!({"connection": "db", "store": "s3", "folder": folder, "deletionPolicy": "Delete"});
    namespace.put("Backup", "unsynced", unsynced).ok();
    namespace.wait_for_finalizer("pgbackup/unsynced");
    namespace.kubectl("delete pgbackup/unsynced").ok();
    namespace
        .kubectl("get events")
        .ok()
        .says(&["the data is not deleted: no sync had found its folder"]);
    namespace
        .put(
            "Backup",
            "twin",
            json!({"connection": "db", "store": "s3", "folder": folder}),
        )
        .ok();
    namespace.pg("store sync").ok().says(&["1 imported"]);
    namespace
        .pg("backup delete twin --yes")
        .fails(&["backup \"first\" refers to the same folder"]);
    assert_eq!(bucket.backups(), [url]);
}

#[test]
fn only_the_newest_failures_that_the_plugin_made_stay() {
    let namespace = Namespace::new();
    let failed = |name: String, labels| {
        let spec = json!({"connection": "db", "store": "s3", "cancel": true});
        json!({
            "apiVersion": "kubectl-pg.dev/v1alpha1",
            "kind": "Backup",
            "metadata": {"name": name, "labels": labels},
            "spec": spec,
        })
    };
    let by_the_plugin = json!({"app.kubernetes.io/managed-by": "kubectl-pg"});
    let mut items = vec![failed("a".into(), json!({}))];
    for n in 10..22 {
        items.push(failed(format!("b{n}"), by_the_plugin.clone()));
    }
    namespace
        .apply(json!({"apiVersion": "v1", "kind": "List", "items": items}))
        .ok();
    wait_until("the oldest to go", || {
        namespace.list("pgbackup").len() == 11
    });
    assert_eq!(namespace.names("pgbackup")[..2], ["a", "b12"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_append_only_store_needs_no_right_to_delete_and_works_under_object_lock() {
    let server = Postgres::start(18);
    let bucket = Bucket::with("--with-lock");
    mc(&format!(
        "retention set --default COMPLIANCE 1d {}",
        bucket.url()
    ))
    .ok();
    let source = server.create("app", &(noise("t", 1) + LARGE_OBJECT));
    let namespace = Namespace::with(&server, "app", &bucket);
    let key = bucket.key_for(&["s3:PutObject", "s3:GetObject", "s3:ListBucket"]);
    namespace.keys("appender", &key, &key);
    namespace
        .patch(
            "pgstore/s3",
            json!({"mode": "AppendOnly", "secret": {"name": "appender"}}),
        )
        .ok();
    namespace
        .pg("schedule create s --cron @yearly --incremental --keep-last 1")
        .ok();
    let first = namespace.taken("schedule run").name;
    let second = namespace.pg("schedule run").ok().says(&["reused 1 of 1"]);
    assert!(!second.err.contains("warning"), "{}", second.err);

    namespace.pg("backup keep latest").ok();
    wait_until("the mark", || {
        bucket
            .objects()
            .iter()
            .any(|url| url.ends_with("-kept.json"))
    });
    namespace
        .pg("backup delete --yes")
        .arg(&first)
        .fails(&["is AppendOnly"]);
    namespace
        .pg("backup describe")
        .arg(&first)
        .ok()
        .says(&["Kept:        store \"s3\" is AppendOnly"]);
    namespace
        .pg("restore create --backup latest --database copy")
        .ok();
    assert_same(&source, &server.url("copy"));
    assert_eq!(namespace.list("pgbackup").len(), 2);
    assert_eq!(bucket.backups().len(), 2);
}

#[test]
fn a_backup_is_not_deleted_while_it_is_restored() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    namespace.pg("backup create b").ok();
    let gate = Gate::new(&["GET", "toc.dat"]);
    namespace
        .patch("pgstore/s3", json!({"endpoint": gate.proxy.endpoint}))
        .ok();
    namespace
        .pg("restore create r --backup b --database copy --no-wait")
        .ok();
    wait_until("the restore", || gate.is_reached());
    namespace
        .pg("backup delete b --yes")
        .fails(&["is being restored"]);
    namespace
        .patch("pgbackup/b", json!({"deletionPolicy": "Delete"}))
        .ok();
    namespace.wait_for_finalizer("pgbackup/b");
    namespace.kubectl("delete pgbackup/b --wait=false").ok();
    namespace
        .pg("restore create --backup b --database late --no-wait")
        .ok();
    gate.open();
    namespace.pg("restore follow r").ok();
    assert_same(&server.url("app"), &server.url("copy"));
    wait_until("the deletion", || namespace.list("pgbackup").is_empty());
    assert_eq!(bucket.objects().len(), 0);
    assert_eq!(server.databases().len(), 2);
}
