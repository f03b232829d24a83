//! The CustomResourceDefinitions: the derived schemas, with the validation rules that are generated
//! from their fields.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::backup::Backup;
use crate::cluster::PostgresCluster;
use crate::connection::PostgresConnection;
use crate::names;
use crate::restore::Restore;
use crate::schedule::BackupSchedule;
use crate::store::BackupStore;

const ROOT: &str = "/spec/versions/0/schema/openAPIV3Schema";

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
    ]
}

fn definition<K: CustomResourceExt>() -> Value {
    let mut crd = json!(K::crd());
    tidy(&mut crd);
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

    /// A single object with a number that is too large would keep the controller from listing any
    /// object of its kind.
    #[test]
    fn every_32_bit_number_in_a_spec_has_a_maximum() {
        fn is_bounded(schema: &Value) -> bool {
            let mut inner = schema
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.values());
            (schema["format"] != "int32" || schema["maximum"].is_number()) && inner.all(is_bounded)
        }
        for crd in all() {
            let spec = &crd.pointer(ROOT).unwrap()["properties"]["spec"];
            assert!(is_bounded(spec), "{}", crd["metadata"]["name"]);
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
