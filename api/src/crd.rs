//! The CustomResourceDefinitions: the derived schemas, with the validation rules that are generated
//! from their fields.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::archive::WalArchive;
use crate::backup::Backup;
use crate::cluster::PostgresCluster;
use crate::connection::PostgresConnection;
use crate::names;
use crate::policy::{self, BackupPolicy};
use crate::restore::Restore;
use crate::schedule::BackupSchedule;
use crate::store::BackupStore;

const ROOT: &str = "/spec/versions/0/schema/openAPIV3Schema";
/// RFC 3339, with at most nanoseconds. The API server's own check takes any offset, any number of
/// digits, and any character before them.
const TIME_PATTERN: &str =
    r"^\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d([.,]\d{1,9})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)$";
const FIRST_TIME: &str = "0001-01-01T00:00:00Z";
/// Our library's times end later on this day.
const LAST_TIME: &str = "9999-12-30T00:00:00Z";

pub fn all() -> Vec<Value> {
    [of_backups(), vec![of_clusters()]].concat()
}

/// A cluster's name is limited, because Service names and label values begin with it.
pub fn of_clusters() -> Value {
    let mut cluster = definition::<PostgresCluster>();
    let message = "a cluster's name starts with a letter, and has up to 40 lower-case letters, \
                   digits and '-'";
    add_rule(
        cluster.pointer_mut(ROOT),
        "self.metadata.name.matches('^[a-z][-a-z0-9]{0,39}$')".into(),
        message,
    );
    cluster
}

pub fn of_backups() -> Vec<Value> {
    let mut backup = run_definition::<Backup>();
    let message = "`latest` stands for the newest good backup, so choose another name";
    add_rule(
        backup.pointer_mut(ROOT),
        format!("self.metadata.name != '{}'", names::LATEST),
        message,
    );
    vec![
        definition::<PostgresConnection>(),
        definition::<BackupStore>(),
        backup,
        run_definition::<Restore>(),
        definition::<BackupSchedule>(),
        of_archives(),
        of_policies(),
    ]
}

/// A policy's name is limited, because it is a label's value.
pub fn of_policies() -> Value {
    let mut policy = definition::<BackupPolicy>();
    let message = "a policy's name has up to 30 lower-case letters, digits and '-'";
    let rule = "self.metadata.name.matches('^[-a-z0-9]{1,30}$')";
    add_rule(policy.pointer_mut(ROOT), rule.into(), message);
    policy
}

/// For a controller that watches only some namespaces. It would never see a policy, so the API
/// server has to refuse one.
pub fn of_refused_policies() -> Value {
    let mut policy = of_policies();
    let spec = policy.pointer_mut(&format!("{ROOT}/properties/spec"));
    add_rule(spec, "false".into(), policy::NOT_WITH_WATCH);
    policy
}

/// An archive's name is limited, because those of its Deployment and its schedule begin with it.
fn of_archives() -> Value {
    let mut archive = definition::<WalArchive>();
    let message = "an archive's name has up to 40 lower-case letters, digits and '-'";
    let rule = "self.metadata.name.matches('^[-a-z0-9]{1,40}$')";
    add_rule(archive.pointer_mut(ROOT), rule.into(), message);
    archive
}

fn definition<K: CustomResourceExt>() -> Value {
    let mut crd = json!(K::crd());
    tidy(&mut crd);
    refuse_unreadable_values(&mut crd);
    crd
}

/// Makes each field of the spec immutable, except the few that may change. A field that is added
/// later is immutable automatically.
fn run_definition<K: CustomResourceExt>() -> Value {
    let mut crd = definition::<K>();
    let spec = format!("{ROOT}/properties/spec");
    let fields = crd
        .pointer(&format!("{spec}/properties"))
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    for (field, schema) in fields {
        if field == "keep" || field == "deletionPolicy" {
            continue;
        }
        let new = format!("self.{field}");
        let old = format!("oldSelf.{field}");
        // For a boolean, false and absent are the same.
        let new_is_true = format!("(has({new}) && {new})");
        let old_is_true = format!("(has({old}) && {old})");
        let rule = if field == "cancel" {
            format!("{new_is_true} || !{old_is_true}")
        } else if schema["type"] == "boolean" {
            format!("{new_is_true} == {old_is_true}")
        } else {
            format!("has({new}) ? has({old}) && {new} == {old} : !has({old})")
        };
        let message = if field == "cancel" {
            "cancel cannot be taken back".into()
        } else {
            format!("{field} cannot be changed: make a new run")
        };
        add_rule(crd.pointer_mut(&spec), rule, &message);
    }
    crd
}

fn add_rule(schema: Option<&mut Value>, rule: String, message: &str) {
    let Some(Value::Object(schema)) = schema else {
        return;
    };
    let rules = schema
        .entry("x-kubernetes-validations")
        .or_insert(json!([]));
    if let Value::Array(rules) = rules {
        rules.push(json!({"rule": rule, "message": message}));
    }
}

/// The API server accepts more times and numbers than our types can hold. This narrows each such
/// field, so a field that is added later is covered too.
fn refuse_unreadable_values(schema: &mut Value) {
    if let Value::Array(items) = schema {
        items.iter_mut().for_each(refuse_unreadable_values);
    }
    let Value::Object(fields) = schema else {
        return;
    };
    fields.values_mut().for_each(refuse_unreadable_values);
    match fields.get("format").and_then(Value::as_str) {
        Some("date-time") => {
            fields.insert("pattern".into(), TIME_PATTERN.into());
            let rule =
                format!("self >= timestamp('{FIRST_TIME}') && self <= timestamp('{LAST_TIME}')");
            let message = format!("write a time from {FIRST_TIME} to {LAST_TIME}");
            add_rule(Some(schema), rule, &message);
        }
        Some("int32") => {
            fields.entry("minimum").or_insert(i32::MIN.into());
            fields.entry("maximum").or_insert(i32::MAX.into());
        }
        _ => {}
    }
}

/// Removes `nullable`, so that the API server drops a field that is null. Also removes line breaks
/// from descriptions, because `kubectl explain` wraps them itself.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.remove("nullable");
            if let Some(Value::String(description)) = map.get_mut("description") {
                *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            if let Some(Value::Array(variants)) = map.get_mut("enum") {
                variants.retain(|variant| !variant.is_null());
            }
            map.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undocumented(path: &str, schema: &Value) -> Vec<String> {
        let fields = schema["properties"]
            .as_object()
            .or(schema["items"]["properties"].as_object());
        let mut found = Vec::new();
        for (name, field) in fields.into_iter().flatten() {
            let path = format!("{path}.{name}");
            found.extend(undocumented(&path, field));
            if field["description"].is_null() {
                found.push(path);
            }
        }
        found
    }

    /// A new format, such as `duration` or `uint32`, needs a case in `refuse_unreadable_values`.
    #[test]
    fn every_field_with_a_format_is_limited_to_what_its_type_can_hold() {
        fn check(schema: &Value) {
            let is_limited = match schema["format"].as_str() {
                None | Some("int64") => true,
                Some("int32") => schema["minimum"].is_number() && schema["maximum"].is_number(),
                Some("date-time") => schema["pattern"] == TIME_PATTERN,
                Some(_) => false,
            };
            assert!(is_limited, "{schema}");
            for inner in schema.as_object().into_iter().flat_map(|map| map.values()) {
                check(inner);
            }
        }
        for crd in all() {
            check(crd.pointer(ROOT).unwrap());
        }
    }

    #[test]
    fn kubectl_explain_has_words_for_every_field() {
        for crd in all() {
            let kind = crd["spec"]["names"]["kind"].to_string();
            let missing = undocumented(&kind, crd.pointer(ROOT).unwrap());
            assert!(missing.is_empty(), "{missing:?}");
        }
    }
}
