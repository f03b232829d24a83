//! Schedules, and what their retention removes.

use serde_json::json;

use crate::harness::*;

/// It is never due while a test runs, so that `schedule run` makes all its backups.
const RARE: &str = "@yearly --time-zone Pacific/Marquesas";

fn sorted<'a>(items: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    std::collections::BTreeSet::from_iter(items)
        .into_iter()
        .cloned()
        .collect()
}

/// Waits until just these backups are left, and then expects the same of the bucket.
#[track_caller]
fn only(scene: &Scene, backups: &[&(String, String)]) {
    let names = sorted(backups.iter().map(|(name, _)| name));
    wait_until(&format!("only {names:?}"), || {
        scene.namespace.names("pgbackup") == names
    });
    let folder = |url: &String| url.split('/').take(6).collect::<Vec<_>>().join("/");
    assert_eq!(
        sorted(&Vec::from_iter(scene.bucket.objects().iter().map(folder))),
        sorted(backups.iter().map(|(_, url)| url))
    );
}

#[test]
fn a_cron_job_fires_and_its_backup_is_verified_and_retention_removes_just_what_it_should() {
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
    let [pinned, _pruned, newer] = [(); 3].map(|()| namespace.taken("schedule run"));
    namespace.pg("backup keep").arg(&pinned.0).ok();

    let due = run("date -u -d +65seconds")
        .arg("+%M %H * * *|%Y%m%d-%H%M")
        .ok()
        .out;
    let (cron, stamp) = due.trim().split_once('|').unwrap();
    namespace
        .patch(
            "pgschedule/nightly",
            json!({"cron": cron, "timeZone": "UTC", "retention": {"keepLast": 2}, "verify": {}}),
        )
        .ok();
    let name = format!("nightly-{stamp}");
    namespace.wait_for_condition(&format!("pgbackup/{name}"), "Verified", "Restored");
    let fired = namespace.get(&format!("pgbackup/{name}"));
    assert!(
        fired["metadata"]["labels"].is_null() && fired["metadata"]["ownerReferences"].is_null()
    );
    let fired = (name.clone(), text(&fired["status"]["url"]).into());
    only(&scene, &[&by_hand, &pinned, &newer, &fired]);

    let status = &namespace.get("pgschedule/nightly")["status"];
    assert!(
        status["lastSuccess"]["backup"] == name && status["nextRunAt"].is_string(),
        "{status}"
    );
    namespace.pg("schedule describe").ok().says(&[
        "Succeeded: backup",
        "newest, newest verified, last",
        "marked keep",
    ]);
    namespace
        .pg("backup describe")
        .arg(&newer.0)
        .ok()
        .says(&["Kept:        last\n"]);

    // A firing's pod that is tried again makes no second backup.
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
    only(&scene, &[&by_hand, &pinned, &newer, &fired]);
}

#[test]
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
    let [_, remade] = [(); 2].map(|()| namespace.taken("schedule run"));
    only(&scene, &[&real, &remade]);
    namespace
        .pg("schedule describe")
        .ok()
        .says(&["lacks its database \"app\", or has it empty or made anew"]);

    let other = Postgres::start(17);
    other.create("app", "");
    namespace
        .patch("pgconnection/db", json!({"port": other.port}))
        .ok();
    namespace.pg("schedule run").ok().says(&["ANOTHER SERVER"]);
    let elsewhere = namespace.taken("schedule run");
    only(&scene, &[&real, &remade, &elsewhere]);
    namespace
        .pg("schedule describe")
        .ok()
        .says(&["no newer backup is of the same server"]);
}

#[test]
fn another_installations_folders_are_never_deleted_and_our_dead_attempts_are() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace
        .pg(&format!("schedule create s --cron {RARE} --keep-last 1"))
        .ok();
    let (name, theirs) = namespace.taken("schedule run");
    let ours: serde_json::Value =
        serde_json::from_slice(&read_object(&format!("{theirs}/started.json"))).unwrap();
    let attempt =
        |folder: &str, installation: &serde_json::Value, started_at: &serde_json::Value| {
            let (mut started, url) = (
                ours.clone(),
                format!("{}/{}/db/{folder}", bucket.url(), namespace.name),
            );
            (started["origin"]["installation"], started["startedAt"]) =
                (installation.clone(), started_at.clone());
            write_object(&format!("{url}/started.json"), started.to_string().into());
            write_object(&format!("{url}/databases/app/data/1.dat.zst"), vec![0]);
        };
    // The first backup's own sweep would take these for attempts of its run.
    namespace.wait_for("jobs", "the Job's end", |jobs| {
        jobs["items"][0]["status"]["succeeded"] == 1
    });
    let (here, there, long_ago) = (
        &ours["origin"]["installation"],
        &json!("there"),
        &json!("2020-01-01T00:00:00Z"),
    );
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
    let [_, (newest, url)] = [(); 2].map(|()| namespace.taken("schedule run"));
    wait_until("retention", || {
        namespace.names("pgbackup") == sorted([&name, &newest])
    });
    assert_eq!(bucket.backups(), [theirs, url]);
    let count = |word| {
        bucket
            .objects()
            .iter()
            .filter(|url| url.contains(word))
            .count()
    };
    wait_until("the dead attempt to go", || count("1-dead") == 0);
    assert_eq!([count("2-young"), count("3-foreign")], [2, 2]);
}

#[test]
fn failures_show_in_status_prune_nothing_and_do_not_pile_up() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace
        .pg(&format!("schedule create s --cron {RARE} --keep-last 2"))
        .ok();
    let [(first, _), (second, _)] = [(); 2].map(|()| namespace.taken("schedule run"));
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
    assert!(
        namespace.names("pgbackup").starts_with(&[first, second]) && bucket.backups().len() == 2
    );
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

    let is_suspended = |wanted: bool| {
        namespace.wait_for("cronjob/s-pg-backup", "suspend", |job| {
            job["spec"]["suspend"] == wanted
        })
    };
    namespace.pg("schedule suspend").ok();
    assert_eq!(is_suspended(true)["spec"]["concurrencyPolicy"], "Forbid");
    namespace.pg("schedule resume s").ok();
    is_suspended(false);
    namespace.kubectl("delete cronjob/s-pg-backup").ok();
    is_suspended(false);
    namespace
        .pg("schedule list")
        .ok()
        .says(&["0 0 29 FEB ?", "ConnectionNotFound"]);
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
