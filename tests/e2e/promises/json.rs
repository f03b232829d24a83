//! The fields and exit codes of commands that print JSON.

use serde_json::Value;

use super::snapshot::{Facts, assert_kept};
use crate::harness::{AgeKey, Bucket, Cmd, Postgres, restore, run};

/// What is inside these depends on timing. The snapshot of the resources has their fields.
const NOT_LOOKED_INTO: &[&str] = &[
    ".metadata",
    ".status.progress",
    ".clusters[].status",
    ".items[].spec",
    ".items[].status",
];

/// Runs a command, and describes its exit code and its output under this title.
pub fn describe_run(title: &str, command: Cmd, facts: &mut Facts) {
    let finished = command.finish();
    facts.insert(format!("{title}: exits with {}", finished.code.unwrap()));
    if !finished.out.is_empty() {
        describe_value(&format!("{title}: $"), &finished.json(), facts);
    }
}

fn describe_value(path: &str, value: &Value, facts: &mut Facts) {
    facts.insert(format!("{path} is {}", type_name(value)));
    if NOT_LOOKED_INTO.iter().any(|end| path.ends_with(end)) {
        return;
    }
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                describe_value(&format!("{path}.{name}"), field, facts);
            }
        }
        Value::Array(items) => {
            for item in items {
                describe_value(&format!("{path}[]"), item, facts);
            }
        }
        Value::String(word) if is_one_of_a_few_words(path) => {
            facts.insert(format!("{path} can be {word}"));
        }
        _ => {}
    }
}

fn is_one_of_a_few_words(path: &str) -> bool {
    let ends = [".apiVersion", ".kind", ".level", ".phase", ".recent[]"];
    ends.iter().any(|end| path.ends_with(end))
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

#[test]
fn the_executors_results_have_the_fields_and_exit_codes_of_a_release() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", "CREATE TABLE t AS SELECT 1 AS n");
    let backup = bucket.backup_of(&source, "--incremental");
    let encrypted = format!("--recipient {}", AgeKey::new().public);
    let encrypted = bucket.backup_of(&source, &encrypted);
    let check = || run("pg-executor check --from");

    let runs = [
        ("backup", bucket.back_up(&source, "")),
        (
            "incremental backup",
            bucket.back_up(&source, "--incremental"),
        ),
        ("check", check().arg(&backup)),
        ("check without the key", check().arg(&encrypted)),
        ("check of nothing", check().arg(bucket.url() + "/nothing")),
        ("restore", restore(&backup, &server.url("copy"))),
        ("wrong command line", run("pg-executor backup")),
    ];
    let mut facts = Facts::new();
    for (title, command) in runs {
        describe_run(title, command, &mut facts);
    }
    assert_kept("executor-output", &facts);
}
