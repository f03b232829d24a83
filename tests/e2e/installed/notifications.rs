//! Telling a webhook and a ping URL.

use serde_json::{Value, json};

use crate::harness::{Namespace, Pod, Receiver, SYSTEM, Scene, assert_says, flip_a_byte, run};

const WEBHOOK: &str = "/hook-5ecret";
const PING: &str = "/ping-5ecret";

pub fn notify(namespace: &Namespace, receiver: &Receiver) {
    let url = &receiver.url;
    let urls = json!({"webhook": format!("{url}{WEBHOOK}\n"), "ping": format!("{url}{PING}")});
    namespace.secret("alerts", urls);
    namespace
        .patch("pgconnection/db", json!({"notifySecret": "alerts"}))
        .ok();
    namespace.wait_for("pgconnection/db", "notifications", |found| {
        found["status"]["notifications"].is_object()
    });
}

/// Waits for the webhook's message that has so many before it.
#[track_caller]
pub fn message(receiver: &Receiver, messages_before: usize) -> Value {
    serde_json::from_str(&receiver.wait_for(WEBHOOK, messages_before)).unwrap()
}

fn assert_no_url_is_shown(namespace: &Namespace) {
    let of_controller = run("kubectl logs -n").arg(SYSTEM).arg(Pod::leader().name());
    let shown = namespace.all_that_is_shown() + &of_controller.ok().out;
    assert!(!shown.contains("5ecret"), "{shown}");
}

#[test]
fn a_failure_is_told_without_its_message_and_a_recovery_is_told_once() {
    let Scene { namespace, .. } = &Scene::new(1);
    let receiver = Receiver::start(200);
    notify(namespace, &receiver);
    namespace
        .pg("backup create bad --database private")
        .fails(&["does not exist"]);
    let failed = message(&receiver, 0);
    assert_eq!(failed["event"], "Failed");
    assert_says(
        &failed["text"].to_string(),
        &[&namespace.name, "backup bad", "DatabaseNotFound"],
    );
    assert!(!failed.to_string().contains("private"), "{failed}");
    receiver.wait_for(&format!("{PING}/fail"), 0);

    namespace.pg("backup create").ok();
    assert_eq!(message(&receiver, 1)["event"], "Recovered");
    receiver.wait_for(PING, 0);
    namespace.pg("backup create").ok();
    receiver.wait_for(PING, 1);
    assert_eq!(receiver.bodies(WEBHOOK).len(), 2);
    assert_no_url_is_shown(namespace);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_failed_verification_is_told() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    let backup = namespace.taken("backup create b");
    let receiver = Receiver::start(200);
    notify(namespace, &receiver);
    flip_a_byte(&bucket.chunks(&backup.url)[0]);
    namespace.pg("backup verify b --quick").fails(&["damaged"]);
    let problem = &message(&receiver, 0)["problems"][0];
    assert_eq!(problem["kind"], "Verification");
    assert_eq!(problem["reason"], "BackupDamaged");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_broken_endpoint_is_shown_and_tried_again_and_costs_no_backup() {
    let Scene { namespace, .. } = &Scene::new(1);
    let add = |name: &str| {
        namespace
            .pg("connection add c --secret db --no-check --notify-secret")
            .arg(name)
    };
    namespace.secret("typo", json!({"webhook": "hooks.example.com/5ecret"}));
    add("typo").fails(&["is not an http:// or https:// URL"]);
    add("absent")
        .arg("--dry-run=server")
        .ok()
        .says(&["nobody is told anything"]);
    let receiver = Receiver::start(503);
    notify(namespace, &receiver);
    namespace
        .pg("backup create --database absent")
        .fails(&["does not exist"]);
    let why = namespace.wait_for_condition("pgconnection/db", "Notified", "EndpointUnreachable");
    assert_says(&why, &["the webhook answered with HTTP 503"]);
    assert_eq!(message(&receiver, 1), message(&receiver, 0));
    namespace.pg("backup create").ok();
    namespace.pg("status").finish().says(&["HTTP 503"]);
    assert_no_url_is_shown(namespace);

    namespace.kubectl("delete secret alerts").ok();
    namespace.pg("backup create").ok();
}
