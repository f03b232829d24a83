//! What an installation shows to programs: the plugin's JSON, reasons, and metrics.
//!
//! One test looks at all three, because they need the same objects, and those are slow to make.

use super::json::describe_run;
use super::snapshot::{Facts, assert_kept, assert_kept_soon};
use crate::harness::{Bucket, Cluster, Namespace, Pod, Postgres, condition, text};

const KINDS: &str = "pgconnection,pgstore,pgbackup,pgrestore,pgschedule,pgcluster";

#[test]
fn the_plugins_output_the_reasons_and_the_metrics_of_a_release_are_still_there() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    let mut output = Facts::new();
    let mut describe = |title: &str, words: &str| {
        describe_run(title, namespace.pg(words).words("-o json"), &mut output);
    };

    describe("version", "version");
    describe("wrong command line", "backup create --no-such-flag");
    describe("failed request", "backup describe nothing");
    describe("status of nothing", "status");

    // The cluster starts while the backups run. It needs a replica for the metric of the lag.
    let cluster = Cluster::create(&namespace, "shop", "--instances 2 --no-wait");
    server.create("app", "CREATE TABLE t AS SELECT 1 AS n");
    namespace.connection("db", &server, "app", "");
    namespace.store("s3", &bucket.url(), "");
    let schedule = "schedule create yearly --connection db --cron @yearly";
    describe("schedule create", schedule);
    describe("schedule run", "schedule run yearly");
    let backup = namespace.names("pgbackup").remove(0);
    describe("backup verify", &format!("backup verify {backup} --quick"));
    let restore = format!("restore create --backup {backup} --to db --database copy");
    describe("restore create", &restore);

    namespace.wait_for("pgschedule/yearly", "readiness", |schedule| {
        condition(schedule, "Ready")["status"] == "True"
    });
    let conditions_before_failure = describe_conditions(&namespace);

    // Some conditions and metrics exist only after a failure.
    server.sql("postgres", "DROP DATABASE app WITH (FORCE)");
    describe("failed schedule run", "schedule run yearly");
    cluster.healthy_from(1);
    describe("status after a failure", "status");
    describe("doctor with a problem", "doctor");
    for noun in [
        "connection",
        "store",
        "backup",
        "restore",
        "schedule",
        "cluster",
    ] {
        describe(&format!("{noun} list"), &format!("{noun} list"));
    }

    assert_kept("plugin-output", &output);
    assert_kept_soon("conditions", || {
        let mut conditions = describe_conditions(&namespace);
        conditions.extend(conditions_before_failure.clone());
        conditions
    });
    assert_kept_soon("metrics", || {
        describe_metrics(&Pod::leader().fetch("metrics"), &namespace.name)
    });
}

/// The reasons of conditions and Events. `exports` checks the whole list of reasons for failures.
fn describe_conditions(namespace: &Namespace) -> Facts {
    let mut facts = Facts::new();
    let objects = namespace.kubectl("get -o json").arg(KINDS).json();
    for object in objects["items"].as_array().unwrap() {
        let kind = text(&object["kind"]);
        let conditions = object["status"]["conditions"].as_array();
        for condition in conditions.into_iter().flatten() {
            facts.insert(format!(
                "{kind} has the condition {}={} with the reason {}",
                text(&condition["type"]),
                text(&condition["status"]),
                text(&condition["reason"]),
            ));
        }
    }
    for event in namespace.list("events") {
        if event["source"]["component"] == "pg-controller" && event["type"] == "Normal" {
            facts.insert(format!(
                "{} has the Event {}",
                text(&event["involvedObject"]["kind"]),
                text(&event["reason"]),
            ));
        }
    }
    facts
}

/// Samples of other namespaces are left out, because they depend on which other tests run.
fn describe_metrics(page: &str, namespace: &str) -> Facts {
    let own_label = format!("namespace=\"{namespace}\"");
    let mut facts = Facts::new();
    let mut metric_type = "";
    for line in page.lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            metric_type = declaration.split_once(' ').unwrap().1;
        }
        let is_of_another = line.contains("namespace=") && !line.contains(&own_label);
        if line.starts_with('#') || is_of_another {
            continue;
        }
        let (series, _value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        facts.insert(format!("{name} is a {metric_type}"));
        for (label, _value) in labels.split(',').filter_map(|pair| pair.split_once('=')) {
            facts.insert(format!("{name} has the label {label}"));
        }
    }
    facts
}
