//! One policy for many namespaces, and the bucket policy that keeps them apart.

use serde_json::{Value, json};

use crate::harness::{
    BOUNDED_SLOTS, Bucket, Cmd, LARGE_OBJECT, Ledger, Namespace, Postgres, assert_same, condition,
    key_with, noise, recovered, restore, run, testbed, text, unique, wait_for, wait_until,
};

/// Its namespaces are those that have its name as a label.
struct Policy {
    name: String,
    bucket: Bucket,
}

impl Policy {
    fn create(flags: &str) -> Self {
        let policy = Self {
            name: unique("all"),
            bucket: Bucket::new(),
        };
        let Self { name, bucket } = &policy;
        run(&format!(
            "kubectl pg policy create {name} --namespace-selector {name}=yes"
        ))
        .words(&format!("--url {}/teams --secret keys", bucket.url()))
        .words(&format!("--endpoint {}", testbed("AWS_ENDPOINT_URL")))
        .words("--cron @yearly --time-zone Pacific/Marquesas --spread 3h")
        .words(flags)
        .ok();
        policy
    }

    /// Labels the namespace, and gives it keys that the printed policy confines to its folder.
    fn enroll(&self, namespace: &Namespace) -> String {
        let name = &self.name;
        run(&format!(
            "kubectl label namespace {} {name}=yes",
            namespace.name
        ))
        .ok();
        namespace.wait_for(&format!("pgstore/{name}"), "the store", |_| true);
        let key = key_with(&namespace.pg("store access-policy").arg(name).json());
        namespace.keys("keys", &key, &key);
        key
    }

    /// Waits until its status lists the namespace's connection in this state.
    #[track_caller]
    fn wait_for_state(&self, namespace: &Namespace, state: &str) -> Value {
        wait_for(state, || {
            let policy = namespace.get(&format!("pgpolicy/{}", self.name));
            let members = policy["status"]["connections"].as_array()?;
            let is_it = |one: &&Value| one["namespace"] == *namespace.name && one["state"] == state;
            members.iter().find(is_it).cloned()
        })
    }
}

impl Drop for Policy {
    fn drop(&mut self) {
        run("kubectl delete pgpolicy --ignore-not-found")
            .arg(&self.name)
            .finish();
    }
}

fn with_key(key: &str, executor: Cmd) -> Cmd {
    executor
        .env("AWS_ACCESS_KEY_ID", key)
        .env("AWS_SECRET_ACCESS_KEY", key)
}

#[test]
fn a_namespace_that_is_labelled_gets_a_verified_backup_and_stays_in_its_folder() {
    let server = Postgres::start(18);
    let source = server.create("app", &noise("t", 1));
    let policy = Policy::create("--no-check");
    let namespace = Namespace::new();
    namespace.connection("db", &server, "app", "");
    let key = policy.enroll(&namespace);
    let backups = namespace.wait_for("pgbackup", "a verified backup", |found| {
        condition(&found["items"][0], "Verified")["reason"] == "Restored"
    });
    let backup = &backups["items"][0];
    assert_eq!(backup["spec"]["incremental"], true);
    policy.wait_for_state(&namespace, "Covered");

    // The neighbour's name begins with this namespace's.
    let neighbour = format!(
        "{}/teams/{}-staging/db",
        policy.bucket.url(),
        namespace.name
    );
    let back_up = || {
        run("pg-executor backup --to")
            .arg(&neighbour)
            .arg("--from")
            .arg(&source)
    };
    let theirs = back_up().json();
    let own_folder = format!("{}/teams/{}/loot", policy.bucket.url(), namespace.name);
    let attempts = [
        back_up(),
        restore(text(&theirs["url"]), &server.url("theirs")),
        run("aws s3 ls").arg(format!("{}/teams/", policy.bucket.url())),
        run("aws s3 rm").arg(format!("{}/manifest.json", text(&theirs["url"]))),
        run("aws s3api copy-object --bucket")
            .arg(&policy.bucket.name)
            .arg("--key")
            .arg(own_folder.replace(&format!("{}/", policy.bucket.url()), ""))
            .arg("--copy-source")
            .arg(format!("{}/manifest.json", text(&theirs["url"])).replace("s3://", "")),
    ];
    for attempt in attempts {
        let denied = with_key(&key, attempt).finish();
        assert_ne!(denied.code, Some(0));
        denied.says(&["AccessDenied"]);
    }

    run(&format!(
        "kubectl label namespace {} {}-",
        namespace.name, policy.name
    ))
    .ok();
    wait_until("the schedule to go", || {
        namespace.list("pgschedule").is_empty()
    });
    assert_eq!(namespace.list("pgbackup").len(), 1);
    with_key(
        &key,
        restore(text(&backup["status"]["url"]), &server.url("copy")),
    )
    .ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn everything_works_under_the_access_policy_and_deleting_the_policy_deletes_no_backup() {
    let server = Postgres::start_with(18, BOUNDED_SLOTS);
    let source = server.create("app", &(noise("t", 1) + LARGE_OBJECT));
    let mut ledger = Ledger::create(&server);
    let policy = Policy::create("--archive --no-verify --keep-last 1");
    let namespace = Namespace::new();
    namespace.connection("db", &server, "app", "--replication-secret db");
    policy.enroll(&namespace);
    policy.wait_for_state(&namespace, "Covered");
    let name = format!("{}-db", policy.name);
    let time = ledger.commit(&server);
    namespace.wait_for_window(&name, &time);

    let second = namespace.pg("schedule run -o json").arg(&name).json();
    assert!(
        second["status"]["reusedBytes"].as_i64() > Some(0),
        "{second}"
    );
    let logical = || {
        let mut backups = policy.bucket.backups();
        backups.retain(|url| !url.contains("/base/"));
        backups
    };
    wait_until("retention", || {
        logical() == [text(&second["status"]["url"])]
    });
    namespace.pg("store sync").ok();

    run("kubectl pg policy delete")
        .arg(&policy.name)
        .fails(&["STOPS", "--yes"]);
    run("kubectl pg policy delete --yes").arg(&policy.name).ok();
    wait_until("its schedules and its archive to go", || {
        namespace.list("pgschedule").is_empty() && namespace.list("pgarchive").is_empty()
    });
    namespace
        .pg("restore create --backup latest --database copy")
        .ok();
    assert_same(&source, &server.url("copy"));
    let folder = format!("{}/teams/{}/db", policy.bucket.url(), namespace.name);
    Ledger::assert_has(&recovered(18, &folder, &time).0, 1);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_status_shows_who_fails_and_who_opted_out_and_a_teams_edit_is_undone() {
    let server = Postgres::start(18);
    let policy = Policy::create("--no-check --no-verify");
    let namespace = Namespace::new();
    namespace.connection("db", &server, "absent", "");
    policy.enroll(&namespace);
    wait_until("the backup's failure", || {
        policy.wait_for_state(&namespace, "Failing")["reason"] == "BackupFailed"
    });
    run("kubectl pg policy describe")
        .arg(&policy.name)
        .ok()
        .says(&["\"absent\" does not exist"]);
    run("kubectl pg doctor -A")
        .finish()
        .says(&[&policy.name, "1 failing"]);

    let store = format!("pgstore/{}", policy.name);
    namespace
        .pg("store set --region elsewhere")
        .fails(&["is part of policy"]);
    namespace
        .patch(&store, json!({"importFrom": ["neighbour"]}))
        .ok();
    namespace.wait_for(&store, "its spec", |found| {
        found["spec"]["importFrom"].is_null()
    });

    server.create("absent", "");
    namespace
        .pg("connection set db --yes --opt-out")
        .arg("only a cache")
        .ok();
    policy.wait_for_state(&namespace, "OptedOut");
    run("kubectl pg policy describe")
        .arg(&policy.name)
        .ok()
        .says(&["only a cache"]);
    wait_until("the schedule to go", || {
        namespace.list("pgschedule").is_empty()
    });
}
