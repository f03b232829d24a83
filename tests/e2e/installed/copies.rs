//! Second copies, as Backups of their own.

use serde_json::json;

use crate::harness::{
    Azurite, Bucket, Gate, NODE, Scene, Service, assert_same, condition, edit_json, flip_a_byte,
    mc, text, wait_until,
};

/// It is never due while a test runs, so that `schedule run` makes all its backups.
const RARE: &str = "@yearly --time-zone Pacific/Marquesas";

#[test]
fn once_the_first_bucket_is_deleted_latest_is_restored_from_the_copy_on_azure() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    let azure = Service::azurite(NODE);
    azure.add_store(namespace, "azure", "--no-check");
    namespace
        .pg(&format!(
            "schedule create s --cron {RARE} --store s3 --copy-to azure"
        ))
        .ok();
    namespace.pg("schedule run").ok();
    namespace.wait_for_condition("pgschedule/s", "Copied", "Succeeded");
    let status = namespace.pg("status -o json").json();
    assert_eq!(status["connections"][0]["copies"], 2, "{status}");

    mc(&format!("rb --force {}", bucket.url())).ok();
    namespace
        .pg("restore create --backup latest --database copy")
        .ok()
        .says(&["does not exist", "in store \"azure\""]);
    assert_same(&server.url("app"), &server.url("copy"));
    assert!(!namespace.all_that_is_shown().contains(&Azurite::key()));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn each_store_has_its_own_retention_and_latest_outlives_its_original() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    let second = Bucket::new();
    namespace.store("second", &second.url(), "");
    namespace
        .pg(&format!(
            "schedule create s --cron {RARE} --store s3 --keep-last 1"
        ))
        .words("--copy-to second --copy-keep last=2")
        .ok();
    let mut backups = Vec::new();
    for _ in 0..3 {
        let backup = namespace.taken("schedule run");
        namespace.wait_for("pgschedule/s", "the copy", |schedule| {
            let copied = condition(schedule, "Copied");
            copied["status"] == "True" && text(&copied["message"]).contains(&backup.name)
        });
        backups.push(backup);
    }
    let copy_of = |index: usize| backups[index].url.replace(&bucket.url(), &second.url());
    wait_until("retention", || {
        bucket.backups() == [backups[2].url.clone()] && second.backups() == [copy_of(1), copy_of(2)]
    });

    namespace.pg("schedule delete s").ok();
    namespace
        .pg("backup delete --yes")
        .arg(&backups[2].name)
        .ok();
    assert_eq!(second.backups().len(), 2);
    namespace
        .pg("restore create --backup latest --database copy")
        .ok();
    assert_same(&server.url("app"), &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_copy_is_refused_or_fails_with_its_cause_and_marks_a_damaged_original() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    let second = Bucket::new();
    namespace.store("second", &second.url(), "");
    let backup = namespace.taken("backup create b --store s3");
    namespace
        .pg("backup copy b --to s3")
        .fails(&["has the original"]);
    namespace.pg("backup copy b --to absent").fails(&["absent"]);

    let gate = Gate::new(&["PUT", "/data/"]);
    namespace
        .patch("pgstore/second", json!({"endpoint": gate.proxy.endpoint}))
        .ok();
    namespace
        .pg("backup copy b --to second --name killed --no-wait")
        .ok();
    wait_until("a request at the gate", || gate.is_reached());
    namespace.pod_of("pgbackup/killed").kill();
    assert_eq!(second.backups(), [""; 0]);
    gate.open();
    namespace.wait_for_reason("pgbackup/killed", "Succeeded");
    namespace.pg("backup delete --yes killed").ok();
    wait_until("the copy to go", || second.objects().is_empty());
    assert_eq!(bucket.backups(), [backup.url.as_str()]);

    flip_a_byte(&bucket.chunks(&backup.url)[0]);
    namespace
        .pg("backup copy b --to second")
        .fails(&["damaged"]);
    namespace.wait_for_condition("pgbackup/b", "Verified", "BackupDamaged");
    assert_eq!(second.backups(), [""; 0]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_throwaway_server_gets_no_token_of_a_workload_identity() {
    let Scene { namespace, .. } = &Scene::new(1);
    let azure = Service::azurite(NODE);
    azure.add_store(namespace, "azure", "--no-check");
    namespace.pg("backup create b --store azure").ok();
    namespace.kubectl("create serviceaccount cloud").ok();
    let identity = json!({
        "secret": null,
        "account": Azurite::ACCOUNT,
        "serviceAccountName": "cloud",
        "pod": {"nodeSelector": {"no": "node"}},
    });
    namespace.patch("pgstore/azure", identity).ok();
    namespace.pg("backup verify b --no-wait").ok();
    let pods = "pods -l azure.workload.identity/use=true";
    let has_server = |pod: &&serde_json::Value| pod["spec"]["initContainers"].is_array();
    let found = namespace.wait_for(pods, "the verification's pod", |found| {
        found["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|pod| has_server(&pod))
    });
    let pod = found["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(has_server)
        .unwrap();
    let skipped = text(&pod["metadata"]["annotations"]["azure.workload.identity/skip-containers"]);
    for container in pod["spec"]["initContainers"].as_array().unwrap() {
        assert!(
            skipped.split(';').any(|name| container["name"] == name),
            "{pod}"
        );
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn wrong_content_that_is_found_in_one_copy_counts_for_the_other_even_after_a_sync() {
    let Scene { namespace, .. } = &Scene::new(1);
    let second = Bucket::new();
    namespace.store("second", &second.url(), "");
    let original = namespace.taken("backup create b --store s3");
    edit_json(&format!("{}/manifest.json", original.url), |manifest| {
        let table = &mut manifest["databases"][0]["tables"][0];
        table["ranges"][0]["chunks"][0]["rows"] = json!(7499);
    });
    namespace.pg("backup copy b --to second --name c").ok();
    namespace
        .pg("backup verify b --quick")
        .fails(&["although the backup's hashes match"]);
    namespace.wait_for("pgbackup/c", "the mark", |copy| {
        copy["status"]["sharedVerdictAt"].is_string()
    });

    namespace.kubectl("delete pgbackup b c").ok();
    namespace.pg("store sync second").ok();
    namespace.wait_for_condition("pgbackup/c", "Verified", "BackupDamaged");
    namespace
        .pg("restore create --backup latest --database copy")
        .fails(&["no good"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_run_that_finds_no_bucket_has_the_store_checked_so_that_status_and_latest_know() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    let second = Bucket::new();
    namespace.store("second", &second.url(), "");
    namespace
        .kubectl("annotate pgstore/s3 kubectl-pg.dev/skip-check-")
        .ok();
    namespace.wait_for_condition("pgstore/s3", "Checked", "Succeeded");
    namespace.pg("backup create b --store s3").ok();
    namespace.pg("backup copy b --to second --name c").ok();
    namespace.pg("backup copy b --to second --name again").ok();
    namespace
        .pg("backup delete again --yes")
        .ok()
        .says(&["its data stays"]);

    mc(&format!("rb --force {}", bucket.url())).ok();
    namespace
        .pg("backup verify latest --quick")
        .fails(&["does not exist"]);
    namespace.wait_for_condition("pgstore/s3", "Checked", "BucketNotFound");
    let status = namespace.pg("status -o json").exits_with(3).json();
    assert_eq!(status["connections"][0]["copies"], 1, "{status}");
    namespace.pg("backup verify latest --quick").ok();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_copy_by_hand_ends_a_schedules_failure_to_copy() {
    let Scene { namespace, .. } = &Scene::new(1);
    let second = Bucket::new();
    namespace.store("second", &second.url(), "");
    namespace.keys("second", "wrong", "wrong");
    namespace
        .pg(&format!(
            "schedule create s --cron {RARE} --store s3 --copy-to second"
        ))
        .ok();
    namespace.pg("schedule run").ok();
    namespace.wait_for_condition("pgschedule/s", "Copied", "StoreAccessDenied");
    // A suspended schedule does not try again by itself.
    namespace.pg("schedule suspend").ok();
    namespace.root_keys("second");
    namespace.pg("backup copy latest --to second").ok();
    namespace.wait_for_condition("pgschedule/s", "Copied", "Succeeded");
}
