//! A run that fails names its cause, and leaves nothing that looks like a good backup.

use serde_json::json;

use crate::harness::{
    NODE, PASSWORD, Scene, assert_says, flip_a_byte, free_port, text, wait_until,
};

impl Scene {
    /// `create` must give up by itself, with this reason in status and in an Event.
    #[track_caller]
    fn fails(&self, name: &str, flags: &str, reason: &str, phrases: &[&str]) {
        self.namespace
            .pg(&format!("backup create {name} {flags}"))
            .fails(phrases)
            .says(&["hint: "]);
        self.has_failed(name, reason);
    }

    #[track_caller]
    fn has_failed(&self, name: &str, reason: &str) {
        self.namespace
            .wait_for_reason(&format!("pgbackup/{name}"), reason);
        let events = format!(
            "events --field-selector involvedObject.name={name},reason={reason},type=Warning"
        );
        wait_until("the Event", || !self.namespace.list(&events).is_empty());
        assert_eq!(self.bucket.backups(), [""; 0]);
    }

    fn start_slow(&self, name: &str, flags: &str) {
        self.namespace
            .pg(&format!(
                "backup create {name} --max-rate 10KB --no-wait {flags}"
            ))
            .ok();
        self.namespace
            .wait_for_step(&format!("pgbackup/{name}"), "copying rows");
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn trouble_with_the_database_is_named() {
    let scene = Scene::new(1);
    let Scene {
        server, namespace, ..
    } = &scene;
    let change = |spec| namespace.patch("pgconnection/db", spec).ok();
    server.role("clerk", "");
    change(json!({"username": "clerk"}));
    let denied = [
        "\"public.invoices\" in database \"app\": permission denied",
        "GRANT pg_read_all_data",
    ];
    scene.fails("unreadable", "", "PermissionDenied", &denied);
    scene.fails(
        "absent",
        "--database nowhere",
        "DatabaseNotFound",
        &["database \"nowhere\" does not exist"],
    );
    // This Secret has another name, because the kubelet may give a new pod a cached copy of `db`.
    namespace.secret(
        "wrong",
        json!({"password": format!("{PASSWORD}\n"), "dbname": "app"}),
    );
    change(json!({"secret": {"name": "wrong"}, "host": NODE, "port": server.port}));
    scene.fails(
        "password",
        "",
        "AuthenticationFailed",
        &["password authentication failed", "newline"],
    );
    change(json!({"port": free_port()}));
    scene.fails(
        "refused",
        "",
        "DatabaseUnreachable",
        &["cannot reach PostgreSQL at 10.244.0.1:", "refused"],
    );
    change(json!({"host": "nowhere.default.svc.cluster.local."}));
    scene.fails(
        "unknown",
        "",
        "DatabaseUnreachable",
        &["cannot reach PostgreSQL at nowhere.default"],
    );
    change(json!({"host": null}));
    scene.fails(
        "key",
        "",
        "InvalidConfiguration",
        &["has no key \"host\"", "dbname, password"],
    );

    assert_eq!(scene.bucket.objects(), [""; 0]);
    namespace
        .pg("restore create --backup password")
        .fails(&["failed, so there is nothing to restore"]);
    namespace
        .pg("restore create --backup latest")
        .fails(&["no good backup"]);
    namespace
        .pg("backup follow password")
        .fails(&["password authentication failed"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn trouble_with_the_bucket_is_named() {
    let scene = Scene::new(1);
    let namespace = &scene.namespace;
    let reader = scene.bucket.key_for(&["s3:GetObject", "s3:ListBucket"]);
    namespace.store("missing", "s3://no-such-bucket", "");
    scene.fails(
        "missing",
        "--store missing",
        "BucketNotFound",
        &["bucket \"no-such-bucket\" does not exist"],
    );
    let use_keys = |name, key| {
        namespace.keys(name, key, key);
        namespace
            .patch("pgstore/s3", json!({"secret": {"name": name}}))
            .ok();
    };
    use_keys("reader", &reader);
    scene.fails(
        "denied",
        "--store s3",
        "StoreAccessDenied",
        &["AccessDenied", "s3:PutObject"],
    );
    use_keys("wrong", "no-such-key");
    scene.fails(
        "key",
        "--store s3",
        "StoreAccessDenied",
        &["InvalidAccessKeyId", "secret key"],
    );
    namespace
        .patch(
            "pgstore/s3",
            json!({"endpoint": format!("http://{NODE}:{}", free_port())}),
        )
        .ok();
    scene.fails(
        "away",
        "--store s3",
        "StoreUnreachable",
        &["no answer from http://10.244.0.1:"],
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_pod_that_cannot_start_says_why_and_starts_once_it_can() {
    let scene = Scene::new(1);
    let Scene {
        server, namespace, ..
    } = &scene;
    let pod = |settings| namespace.patch("pgstore/s3", json!({"pod": settings})).ok();
    pod(json!({"image": "localhost/no-such-image:1"}));
    scene.fails(
        "image",
        "",
        "ImagePullFailed",
        &["cannot pull image \"localhost/no-such-image:1\""],
    );
    namespace.pg("backup cancel image").ok();
    scene.has_failed("image", "Cancelled");

    pod(json!({"image": null, "resources": {"requests": {"cpu": 999}}}));
    namespace.pg("backup create crowded --no-wait").ok();
    assert_says(
        &namespace.wait_for_reason("pgbackup/crowded", "Unschedulable"),
        &["Insufficient cpu"],
    );
    namespace.kubectl("delete pgbackup/crowded").ok();
    pod(json!({"resources": null}));

    namespace.kubectl("delete secret/db").ok();
    scene.fails(
        "secret",
        "",
        "SecretNotFound",
        &["there is no Secret \"db\""],
    );
    namespace.login("db", server, "postgres", "app");
    namespace.pg("backup follow secret").ok();

    namespace.kubectl("create quota none --hard=pods=0").ok();
    namespace.wait_for("quota/none", "its status", |quota| {
        quota["status"]["used"].is_object()
    });
    namespace.pg("backup create quota --no-wait").ok();
    assert_says(
        &namespace.wait_for_reason("pgbackup/quota", "QuotaExceeded"),
        &["exceeded quota"],
    );
    namespace.kubectl("delete quota/none").ok();
    namespace.pg("backup follow quota").ok();
}

#[test]
fn a_run_that_is_cancelled_overdue_or_loses_its_job_fails_and_tidies_up() {
    let scene = Scene::new(5);
    let namespace = &scene.namespace;
    scene.start_slow("cancelled", "");
    namespace.pg("backup cancel cancelled").ok();
    scene.has_failed("cancelled", "Cancelled");
    namespace
        .pg("backup cancel cancelled")
        .fails(&["has already failed"]);

    scene.start_slow("orphan", "");
    namespace
        .kubectl("delete job")
        .arg(text(&namespace.get("pgbackup/orphan")["status"]["job"]))
        .ok();
    scene.has_failed("orphan", "JobDeleted");

    scene.fails(
        "late",
        "--max-rate 10KB --deadline 6s",
        "DeadlineExceeded",
        &["deadline of 6s"],
    );
    assert_eq!(scene.bucket.objects(), [""; 0]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_pod_that_runs_out_of_memory_says_so() {
    let scene = Scene::new(1);
    scene.server.sql(
        "app",
        "CREATE TABLE huge AS SELECT repeat('x', 150000000) AS v",
    );
    scene
        .namespace
        .patch(
            "pgstore/s3",
            json!({"pod": {"resources": {"limits": {"memory": "64Mi"}}}}),
        )
        .ok();
    scene.fails(
        "huge",
        "",
        "OutOfMemory",
        &["raise spec.pod.resources.limits.memory"],
    );
}

#[test]
fn a_flipped_byte_fails_the_restore_and_leaves_no_database() {
    let Scene {
        server,
        bucket,
        namespace,
    } = &Scene::new(1);
    namespace.pg("backup create").ok();
    namespace
        .pg("restore create --backup latest")
        .fails(&["\"app\" exists and is not empty", "public.invoices"]);
    flip_a_byte(&bucket.chunks(&bucket.backups()[0])[0]);
    namespace
        .pg("restore create r --backup latest --database copy")
        .fails(&["does not match its SHA-256"]);
    namespace.wait_for_reason("pgrestore/r", "BackupDamaged");
    assert_eq!(server.databases(), ["app"]);
    namespace
        .pg("status")
        .exits_with(3)
        .says(&["does not match its SHA-256"]);
    namespace
        .pg("restore create --backup latest --database copy")
        .fails(&["no good backup"]);
}
