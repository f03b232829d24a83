//! Schedules, and what their retention removes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{
    Backup, Namespace, Postgres, Scene, assert_same, assert_says, date, edit_json, read_object,
    restore, template, text, wait_until, write_object,
};

/// It is never due while a test runs, so that `schedule run` makes all its backups.
const RARE: &str = "@yearly --time-zone Pacific/Marquesas";

/// Waits until just these backups are left, and then asserts that the bucket has no others.
#[track_caller]
fn assert_only(scene: &Scene, backups: &[&Backup]) {
    let mut names: Vec<&str> = backups.iter().map(|backup| backup.name.as_str()).collect();
    names.sort_unstable();
    wait_until(&format!("only {names:?}"), || {
        scene.namespace.names("pgbackup") == names
    });
    // A folder is s3://BUCKET/NAMESPACE/CONNECTION/BACKUP.
    let folder = |url: &String| url.split('/').take(6).collect::<Vec<_>>().join("/");
    let found: BTreeSet<String> = scene.bucket.objects().iter().map(folder).collect();
    let expected: BTreeSet<String> = backups.iter().map(|backup| backup.url.clone()).collect();
    assert_eq!(found, expected);
}

#[test]
fn a_scheduled_backup_is_verified_and_retention_removes_just_what_it_should() {
    // This starts the Job that Kubernetes would start. Its name ends with the due time in minutes.
    assert_a_firing_works(|namespace| {
        let seconds: u64 = date("now", "%s").parse().unwrap();
        let job = format!("nightly-pg-backup-{}", seconds / 60);
        namespace
            .kubectl("create job --from cronjob/nightly-pg-backup")
            .arg(job)
            .ok();
        format!("@{seconds}")
    });
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_cron_job_fires_when_it_is_due() {
    assert_a_firing_works(|namespace| {
        let due = date("65 seconds", "@%s");
        let cron = date(&due, "%M %H * * *");
        namespace
            .patch(
                "pgschedule/nightly",
                json!({"cron": cron, "timeZone": "UTC"}),
            )
            .ok();
        due
    });
}

/// `fire` makes the CronJob of the schedule `nightly` run once. It gives the due time, for date(1).
fn assert_a_firing_works(fire: fn(&Namespace) -> String) {
    let scene = Scene::new(1);
    let namespace = &scene.namespace;
    let created = namespace
        .pg(&format!(
            "schedule create nightly --cron {RARE} --keep-last 9"
        ))
        .ok();
    assert_eq!(
        created.out.matches("-01-01 00:00").count(),
        3,
        "{}",
        created.out
    );
    namespace
        .kubectl("label pgschedule/nightly app.kubernetes.io/instance=gitops")
        .ok();
    let by_hand = namespace.taken("backup create");
    let pinned = namespace.taken("schedule run");
    let _pruned = namespace.taken("schedule run");
    let newer = namespace.taken("schedule run");
    namespace.pg("backup keep").arg(&pinned.name).ok();

    namespace
        .patch(
            "pgschedule/nightly",
            json!({"retention": {"keepLast": 2}, "verify": {}}),
        )
        .ok();
    let due = fire(namespace);
    let name = format!("nightly-{}", date(&due, "%Y%m%d-%H%M"));
    namespace.wait_for_condition(&format!("pgbackup/{name}"), "Verified", "Restored");
    let fired = namespace.get(&format!("pgbackup/{name}"));
    assert_eq!(fired["metadata"]["labels"], Value::Null);
    assert_eq!(fired["metadata"]["ownerReferences"], Value::Null);
    let fired = Backup {
        name: name.clone(),
        url: text(&fired["status"]["url"]).into(),
    };
    assert_only(&scene, &[&by_hand, &pinned, &newer, &fired]);

    let status = &namespace.get("pgschedule/nightly")["status"];
    assert_eq!(status["lastSuccess"]["backup"], name);
    assert!(status["nextRunAt"].is_string(), "{status}");
    namespace.pg("schedule describe").ok().says(&[
        "Succeeded: backup",
        "newest, newest verified, last",
        "pinned",
    ]);
    namespace
        .pg("backup describe")
        .arg(&newer.name)
        .ok()
        .says(&["Kept:        last\n"]);

    // If the Job's pod is started again, it makes no second backup.
    let job = namespace
        .names("jobs -l kubectl-pg.dev/run-kind=schedule")
        .remove(0);
    namespace
        .pg(&format!("schedule run --as-job {job}"))
        .ok()
        .says(&[&name]);
    namespace.pg("schedule delete nightly").ok();
    wait_until("the CronJob to go", || {
        namespace.list("cronjobs").is_empty()
    });
    assert_only(&scene, &[&by_hand, &pinned, &newer, &fired]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_empty_database_under_the_old_name_never_costs_the_real_backups() {
    let scene = Scene::new(1);
    let Scene {
        namespace, server, ..
    } = &scene;
    namespace
        .pg(&format!("schedule create s --cron {RARE} --keep-last 1"))
        .ok();
    let real = namespace.taken("schedule run");

    server.sql("postgres", "DROP DATABASE app");
    server.create("app", "CREATE TABLE migrations AS SELECT 1 AS version");
    namespace.pg("schedule run").ok();
    let remade = namespace.taken("schedule run");
    assert_only(&scene, &[&real, &remade]);
    namespace
        .pg("schedule describe")
        .ok()
        .says(&["its database \"app\" is missing, empty or a new one"]);

    let other = Postgres::start(17);
    other.create("app", "");
    namespace
        .patch("pgconnection/db", json!({"port": other.port}))
        .ok();
    namespace.pg("schedule run").ok().says(&["ANOTHER SERVER"]);
    let elsewhere = namespace.taken("schedule run");
    assert_only(&scene, &[&real, &remade, &elsewhere]);
    namespace
        .pg("schedule describe")
        .ok()
        .says(&["the newest backup is of another server"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn another_installations_folders_are_never_deleted_and_our_dead_attempts_are() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace
        .pg(&format!("schedule create s --cron {RARE} --keep-last 1"))
        .ok();
    let Backup { name, url: theirs } = namespace.taken("schedule run");
    let ours: Value =
        serde_json::from_slice(&read_object(&format!("{theirs}/started.json"))).unwrap();
    let attempt = |folder: &str, installation: &Value, started_at: &Value| {
        let mut started = ours.clone();
        let url = format!("{}/{}/db/{folder}", bucket.url(), namespace.name);
        started["origin"]["installation"] = installation.clone();
        started["startedAt"] = started_at.clone();
        write_object(&format!("{url}/started.json"), started.to_string().into());
        write_object(&format!("{url}/databases/app/data/1.dat.zst"), vec![0]);
    };
    // The first backup's own sweep would take these for attempts of its run.
    namespace.wait_for("jobs", "the Job's end", |jobs| {
        jobs["items"][0]["status"]["succeeded"] == 1
    });
    let here = &ours["origin"]["installation"];
    let there = &json!("there");
    let long_ago = &json!("2020-01-01T00:00:00Z");
    attempt("1-dead", here, long_ago);
    attempt("2-young", here, &ours["startedAt"]);
    attempt("3-foreign", there, long_ago);
    for file in ["started.json", "manifest.json"] {
        edit_json(&format!("{theirs}/{file}"), |record| {
            record["origin"]["installation"] = there.clone()
        });
    }

    // The object still says that it is ours, so only the bucket's own record protects it.
    namespace.pg("backup delete --yes").arg(&name).fails(&[
        "another installation took the backup",
        "--installation there",
    ]);
    wait_until("the object to go", || namespace.list("pgbackup").is_empty());
    namespace.pg("store sync").ok().says(&["1 imported"]);
    namespace.pg("schedule run").ok();
    let newest = namespace.taken("schedule run");
    let mut kept = [name, newest.name];
    kept.sort();
    wait_until("retention", || namespace.names("pgbackup") == kept);
    assert_eq!(bucket.backups(), [theirs, newest.url]);
    let count = |word| {
        bucket
            .objects()
            .iter()
            .filter(|url| url.contains(word))
            .count()
    };
    wait_until("the dead attempt to go", || count("1-dead") == 0);
    assert_eq!(count("2-young"), 2);
    assert_eq!(count("3-foreign"), 2);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn failures_show_in_status_prune_nothing_and_do_not_pile_up() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace
        .pg(&format!("schedule create s --cron {RARE} --keep-last 2"))
        .ok();
    let first = namespace.taken("schedule run").name;
    let second = namespace.taken("schedule run").name;
    namespace.wait_for("pgschedule/s", "the success", |found| {
        found["status"]["lastSuccess"]["backup"] == second.as_str()
    });
    namespace
        .patch(
            "pgschedule/s",
            json!({"retention": {"keepLast": 1}, "backup": {"databases": ["gone"]}}),
        )
        .ok();
    for _ in 0..7 {
        namespace.pg("schedule run").fails(&["does not exist"]);
    }
    assert_says(
        &namespace.wait_for_condition("pgschedule/s", "UpToDate", "BackupFailed"),
        &["\"gone\" does not exist"],
    );
    wait_until("old failures and Jobs to go", || {
        namespace.list("pgbackup").len() == 7 && namespace.list("jobs").len() == 5
    });
    assert_eq!(namespace.names("pgbackup")[..2], [first, second]);
    assert_eq!(bucket.backups().len(), 2);
    let failure = namespace.get("pgschedule/s")["status"]["lastFailure"]["backup"].clone();
    namespace
        .pg("backup logs")
        .arg(text(&failure))
        .ok()
        .says(&["does not exist"]);
}

#[test]
fn a_schedule_says_what_is_wrong_and_can_be_suspended() {
    let namespace = Namespace::new();
    let create = |cron: &str, zone| {
        namespace
            .pg("schedule create s --time-zone")
            .arg(zone)
            .arg("--cron")
            .arg(cron)
    };
    create("0 0 2 * * *", "UTC").fails(&["has 6 fields"]);
    create("0 0 31 4 *", "UTC").fails(&["never comes"]);
    create("@daily", "berlin").fails(&["no time zone", "Europe/Berlin"]);
    let put = |cron| {
        namespace.put(
            "BackupSchedule",
            "s",
            json!({"cron": cron, "backup": {"connection": "db", "store": "s3"}}),
        )
    };
    put("0 0 2 * * *").fails(&["5 fields"]);
    put("0 0 31 4 *").ok();
    assert_says(
        &namespace.wait_for_reason("pgschedule/s", "InvalidConfiguration"),
        &["never comes"],
    );
    put("0 0 29 FEB ?").ok();
    namespace.wait_for_reason("pgschedule/s", "ConnectionNotFound");

    let overdue = json!({"status": {"awaitedAt": "2020-01-01T00:00:00Z"}}).to_string();
    namespace
        .kubectl("patch pgschedule/s --subresource status --type merge -p")
        .arg(overdue)
        .ok();
    assert_says(
        &namespace.wait_for_condition("pgschedule/s", "UpToDate", "BackupMissed"),
        &["due at 2020-01-01"],
    );

    let wait_for_suspend = |wanted: bool| {
        namespace.wait_for("cronjob/s-pg-backup", "suspend", |job| {
            job["spec"]["suspend"] == wanted
        })
    };
    namespace.pg("schedule suspend").ok();
    assert_eq!(
        wait_for_suspend(true)["spec"]["concurrencyPolicy"],
        "Forbid"
    );
    namespace.pg("schedule resume s").ok();
    wait_for_suspend(false);
    namespace.kubectl("delete cronjob/s-pg-backup").ok();
    wait_for_suspend(false);
    namespace
        .pg("schedule list")
        .ok()
        .says(&["0 0 29 FEB ?", "ConnectionNotFound"]);
}

#[test]
fn overwriting_a_schedule_replaces_its_settings_but_does_not_resume_it() {
    let namespace = Namespace::new();
    namespace.pg("connection add db --secret s --no-check").ok();
    namespace
        .pg("store add s3 --url s3://bucket --endpoint http://127.0.0.1:1 --secret s --no-check")
        .ok();
    let create = |flags: &str| namespace.pg(&format!("schedule create s --cron {RARE} {flags}"));
    create("--keep-last 9 --verify").ok();
    namespace.pg("schedule suspend").ok();

    create("--keep-daily 2").fails(&["already exists", "--overwrite"]);
    assert_eq!(
        namespace.get("pgschedule/s")["spec"]["retention"],
        json!({"keepLast": 9})
    );

    create("--keep-daily 2 --overwrite")
        .ok()
        .says(&["changed", "still suspended"]);
    let spec = &namespace.get("pgschedule/s")["spec"];
    assert_eq!(spec["retention"], json!({"keepDaily": 2}));
    assert_eq!(spec["verify"], Value::Null);
    assert_eq!(spec["suspend"], true);
}

#[test]
fn the_plain_cron_job_template_takes_a_backup() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    namespace
        .kubectl("apply -f -")
        .input(template("cronjob.yaml"))
        .ok();
    namespace
        .kubectl("create job once --from cronjob/pg-backup")
        .ok();
    namespace.wait_for("job/once", "success", |job| job["status"]["succeeded"] == 1);
    restore(&bucket.backups()[0], &server.url("copy")).ok();
    assert_same(&server.url("app"), &server.url("copy"));
}
