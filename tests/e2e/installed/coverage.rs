//! What a backup covers, as retention, `latest` and `status` see it.

use serde_json::json;

use crate::harness::{
    Bucket, Finished, Namespace, Postgres, Scene, assert_says, condition, date, flip_a_byte, mc,
    testbed, text, wait_until,
};

#[track_caller]
fn assert_status(namespace: &Namespace, code: i32, phrases: &[&str]) -> Finished {
    namespace.pg("status").exits_with(code).says(phrases)
}

/// Once the schedule's status has this success, the controller has decided what to prune after it.
fn wait_for_success(namespace: &Namespace, schedule: &str, backup: &str) {
    let has_it = |found: &serde_json::Value| found["status"]["lastSuccess"]["backup"] == backup;
    namespace.wait_for(&format!("pgschedule/{schedule}"), "the success", has_it);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_mirror_and_a_new_filter_take_no_backups_place() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    server.sql(
        "app",
        "CREATE SCHEMA sales CREATE TABLE orders (n int);
         CREATE SCHEMA hr CREATE TABLE staff (n int)",
    );
    namespace
        .pg("schedule create nightly --cron @yearly --schema sales")
        .ok();
    let sales = namespace.taken("schedule run");
    namespace.pg("schedule delete nightly").ok();
    namespace
        .pg("schedule create nightly --cron @yearly --schema hr --keep-last 1")
        .ok();
    namespace.wait_for_reason("pgschedule/nightly", "Configured");
    let replaced = namespace.taken("schedule run");
    let whole = namespace.taken("backup create whole");
    namespace.pg("backup verify whole --quick").ok();

    let mirror = Bucket::new();
    mc(&format!("mirror {} {}", bucket.url(), mirror.url())).ok();
    namespace.store("mirror", &mirror.url(), "--mode ReadOnly");
    namespace.pg("store sync mirror").ok().says(&["3 imported"]);
    let mut copies = namespace.list("pgbackup");
    copies.retain(|backup| backup["spec"]["store"] == "mirror");
    assert!(
        copies
            .iter()
            .all(|copy| condition(copy, "Verified").is_null()),
        "{copies:?}"
    );
    assert_eq!(
        namespace.pg("backup describe latest -o json").json()["metadata"]["name"],
        "whole"
    );
    namespace
        .pg("backup describe")
        .arg(&replaced.name)
        .ok()
        .says(&["Kept:        newest, last\n"]);

    let newest = namespace.taken("schedule run");
    wait_until("retention", || {
        !namespace.names("pgbackup").contains(&replaced.name)
    });
    assert_eq!(bucket.backups(), [sales.url, whole.url, newest.url]);
    assert_eq!(mirror.backups().len(), 3);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn status_and_latest_go_by_the_database_that_the_connection_points_at() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    server.sql("app", "CREATE TABLE log AS SELECT 1 AS n");
    server.create("scratch", "CREATE TABLE notes AS SELECT 1 AS n");
    namespace
        .patch("pgconnection/db", json!({"restore": {"allow": "Replace"}}))
        .ok();

    namespace
        .pg("backup create lean --exclude-table-data log")
        .ok();
    let said = assert_status(
        namespace,
        3,
        &[
            "no good backup",
            "is partial (--exclude-table-data \"log\")",
        ],
    );
    let (_, hint) = said.out.split_once("declare it complete: ").unwrap();
    namespace.shell(hint.lines().next().unwrap()).ok();
    assert_status(
        namespace,
        0,
        &["in no backup: \"scratch\"", "--database scratch", "Safe"],
    );
    let cluster = namespace
        .pg("cluster create new --from-backup latest --dry-run")
        .ok();
    cluster.says(&[
        "latest is backup \"lean\"",
        "LACKS these databases of its server: \"scratch\"",
    ]);

    namespace.pg("backup create other --database scratch").ok();
    assert_eq!(
        namespace.pg("status -o json").json()["connections"][0]["lastGoodBackup"],
        "lean"
    );
    let restore = |flags: &str| {
        namespace
            .pg("restore create --backup latest --replace")
            .words(flags)
    };
    restore("--database app")
        .fails(&["with database \"app\" of connection \"db\", from backup \"lean\""]);
    restore("--database scratch --yes")
        .fails(&["which has a backup of its own", "--source-database scratch"]);
    restore("--database app --source-database scratch")
        .fails(&["with database \"scratch\"", "backup \"other\""]);

    namespace
        .pg("schedule create broken --cron @yearly --database gone")
        .ok();
    namespace.pg("schedule run").fails(&["does not exist"]);
    namespace.pg("backup create whole").ok();
    assert_status(
        namespace,
        3,
        &["PROBLEM db: backup \"broken-", "\"gone\" does not exist"],
    );
    namespace.pg("schedule delete broken").ok();
    assert_status(namespace, 0, &["Safe"]);

    namespace.pg("store delete s3 --yes").ok();
    assert_status(
        namespace,
        3,
        &["store \"s3\", which has been deleted", "store add s3 --url"],
    );
    namespace.store("s3", &bucket.url(), "");
    assert_status(namespace, 0, &["Safe"]);

    let whole = text(&namespace.get("pgbackup/whole")["status"]["url"]).to_owned();
    let (all_backups, _) = whole.rsplit_once('/').unwrap();
    mc(&format!("rm --recursive --force {all_backups}")).ok();
    namespace.pg("store check").ok();
    assert_status(
        namespace,
        3,
        &["backup \"whole\" was not in the bucket when store \"s3\" was last checked"],
    );
    namespace.pg("backup create").ok();
    assert_status(namespace, 0, &["Safe"]);

    server.create("new", "");
    namespace.login("new", server, "postgres", "new");
    namespace
        .pg("connection add db --secret new --overwrite")
        .ok();
    assert_status(
        namespace,
        3,
        &[
            "no good backup",
            "the connection points at database \"new\"",
        ],
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn latest_makes_the_user_choose_between_namespaces_and_sync_notices_missing_objects() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    let url = namespace.taken("backup create b").url;
    let copy = |folder: &str| {
        let copy = format!("{}/{folder}", bucket.url());
        mc(&format!("mirror {url} {copy}")).ok();
        copy
    };
    copy("team-a/db/1-whole");
    let late = copy("team-a/db/2-late-manifest");
    mc(&format!("rm {late}/SHA256SUMS")).ok();
    let swept = copy("team-a/db/3-swept");
    mc(&format!("rm {}", bucket.chunks(&swept)[0])).ok();
    namespace
        .patch("pgstore/s3", json!({"importFrom": ["team-a"]}))
        .ok();
    namespace
        .pg("store sync")
        .ok()
        .says(&["2 imported", "1 left out", "SHA256SUMS is missing"]);
    namespace
        .pg("backup list")
        .ok()
        .says(&["team-a/db", "FAILED"]);

    let restore = |flags: &str| {
        namespace
            .pg("restore create --backup latest --database copy --dry-run")
            .words(flags)
    };
    restore("").fails(&["several namespaces", "team-a", "--from-namespace"]);
    restore("--from-namespace")
        .arg(&namespace.name)
        .ok()
        .says(&["latest is backup \"b\""]);
    let theirs = restore("--from-namespace team-a -o json")
        .ok()
        .says(&["of connection \"team-a/db\""])
        .json();
    let theirs = namespace.get(&format!(
        "pgbackup/{}",
        text(&theirs["spec"]["source"]["backup"])
    ));
    assert_eq!(theirs["spec"]["folder"], "team-a/db/1-whole");

    // The incomplete copy is completed. The whole one gets damage that only reading it can find.
    mc(&format!("mirror --overwrite {url} {swept}")).ok();
    flip_a_byte(&bucket.chunks(&format!("{}/team-a/db/1-whole", bucket.url()))[0]);
    namespace
        .pg("backup verify --quick")
        .arg(text(&theirs["metadata"]["name"]))
        .fails(&["does not match"]);
    namespace.pg("store sync").ok().says(&["0 imported"]);
    let mut damaged = namespace.list("pgbackup");
    damaged.retain(|backup| condition(backup, "Verified")["status"] == "False");
    assert_eq!(damaged.len(), 1, "{damaged:?}");
    assert_eq!(damaged[0]["spec"]["folder"], "team-a/db/1-whole");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_failed_verification_is_reported_and_stops_pruning() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace
        .pg("schedule create s --cron @yearly --keep-last 1")
        .ok();
    let first = namespace.taken("schedule run").name;
    wait_for_success(namespace, "s", &first);
    let checks = json!([{"name": "never", "sql": "SELECT false"}]);
    namespace
        .patch(
            "pgconnection/db",
            json!({"verification": {"checks": checks}}),
        )
        .ok();
    namespace
        .patch("pgschedule/s", json!({"verify": {"every": 9}}))
        .ok();
    namespace.wait_for("pgschedule/s", "the new spec", |found| {
        condition(found, "Ready")["observedGeneration"] == 2
    });
    let failed = namespace.taken("schedule run").name;
    assert_says(
        &namespace.wait_for_condition("pgschedule/s", "Verified", "CheckFailed"),
        &["nothing is pruned", &failed],
    );
    let restore = || {
        namespace
            .pg("restore create --backup latest --database copy --dry-run")
            .ok()
    };
    restore().says(&[&format!(
        "backup {failed:?} FAILED its verification (CheckFailed)"
    )]);

    let unverified = namespace.taken("schedule run").name;
    wait_for_success(namespace, "s", &unverified);
    restore().says(&["no backup has passed a verification since"]);
    assert_status(
        namespace,
        3,
        &["the verification of backup", "prunes nothing"],
    );
    namespace
        .pg("backup describe")
        .arg(&first)
        .ok()
        .says(&["Kept:        nothing is pruned"]);
    assert_eq!(bucket.backups().len(), 3);

    namespace
        .patch("pgconnection/db", json!({"verification": {"checks": null}}))
        .ok();
    namespace.pg("backup verify latest").ok();
    wait_until("retention", || {
        namespace.names("pgbackup") == [unverified.as_str()]
    });
    assert_status(namespace, 0, &["Safe"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn settings_that_are_applied_as_yaml_are_checked_and_checked_again_until_they_work() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    server.create("app", "");
    let store = json!({
        "bucket": bucket.name,
        "endpoint": testbed("AWS_ENDPOINT_URL"),
        "secret": {"name": "keys"},
    });
    let schedule = json!({"cron": "@yearly", "backup": {"connection": "db", "store": "s3"}});
    namespace.secret(
        "keys",
        json!({"AWS_ACCESS_KEY_ID": testbed("AWS_ACCESS_KEY_ID")}),
    );
    namespace
        .put(
            "PostgresConnection",
            "db",
            json!({"secret": {"name": "db"}}),
        )
        .ok();
    namespace.put("BackupStore", "s3", store).ok();
    namespace.put("BackupSchedule", "s", schedule).ok();
    let objects = ["pgconnection/db", "pgstore/s3", "pgschedule/s"];
    let causes = [
        "there is no Secret \"db\"",
        "Secret \"keys\" has no key \"AWS_SECRET_ACCESS_KEY\"",
        "connection \"db\"",
    ];
    for (object, cause) in objects.into_iter().zip(causes) {
        namespace.wait_for(object, cause, |found| {
            let ready = condition(found, "Ready");
            assert_ne!(ready["status"], "True", "{found}");
            ready["reason"] == "SecretNotFound" && text(&ready["message"]).contains(cause)
        });
    }

    namespace.login("db", &server, "postgres", "app");
    namespace.root_keys("keys");
    for object in objects {
        namespace.wait_for(object, "its check to pass", |found| {
            condition(found, "Ready")["status"] == "True"
        });
    }
    namespace
        .patch("pgconnection/db", json!({"database": "typo"}))
        .ok();
    namespace.wait_for_reason("pgschedule/s", "DatabaseNotFound");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_database_that_backups_of_all_have_begun_to_leave_out_is_a_problem() {
    let Scene {
        namespace, server, ..
    } = &Scene::new(1);
    server.create("hidden", "");
    namespace.pg("backup create whole --all-databases").ok();
    let taken = date("now", "%FT%TZ");
    wait_until("the next second", || date("now", "%FT%TZ") > taken);
    server.set_access("host hidden all all reject\nhost all all all trust");
    namespace.pg("backup create less --all-databases").ok();
    let status = namespace.pg("status").finish().exits_with(3);
    status.says(&["which earlier backups have: \"hidden\""]);
}
