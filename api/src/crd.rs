//! The CustomResourceDefinitions: the derived schemas, with the rules that are made from their fields.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    Backup, BackupSchedule, BackupStore, PostgresCluster, PostgresConnection, Restore, names,
};

const ROOT: &str = "/spec/versions/0/schema/openAPIV3Schema";

pub fn all() -> Vec<Value> {
    [of_backups(), vec![of_clusters()]].concat()
}

/// Its name begins those of Services and of labels' values.
pub fn of_clusters() -> Value {
    let mut cluster = definition::<PostgresCluster>();
    let message = "a cluster's name starts with a letter, and has up to 40 lower-case letters, digits and '-'";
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

/// Freezes each field of the spec but the few that may change. A field that is added later is frozen without anyone thinking of it.
fn run_definition<K: CustomResourceExt>() -> Value {
    let mut crd = definition::<K>();
    let spec = format!("{ROOT}/properties/spec");
    let fields = crd
        .pointer(&format!("{spec}/properties"))
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    for (field, schema) in fields {
        let (new, old) = (format!("self.{field}"), format!("oldSelf.{field}"));
        // To a flag, false and absent are the same.
        let (new_flag, old_flag) = (
            format!("(has({new}) && {new})"),
            format!("(has({old}) && {old})"),
        );
        let frozen = format!("{field} cannot be changed: make a new run");
        let (rule, message) = match (field.as_str(), schema["type"].as_str()) {
            ("keep" | "deletionPolicy", _) => continue,
            ("cancel", _) => (
                format!("{new_flag} || !{old_flag}"),
                "cancel cannot be taken back".into(),
            ),
            (_, Some("boolean")) => (format!("{new_flag} == {old_flag}"), frozen),
            _ => (
                format!("has({new}) ? has({old}) && {new} == {old} : !has({old})"),
                frozen,
            ),
        };
        add_rule(crd.pointer_mut(&spec), rule, &message);
    }
    crd
}

fn add_rule(schema: Option<&mut Value>, rule: String, message: &str) {
    let rules = schema
        .and_then(Value::as_object_mut)
        .map(|s| s.entry("x-kubernetes-validations").or_insert(json!([])));
    if let Some(Value::Array(rules)) = rules {
        rules.push(json!({"rule": rule, "message": message}));
    }
}

/// An optional field is absent, never null: the API server then drops a null. Descriptions lose their line breaks,
/// since `kubectl explain` wraps them itself.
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
            found.extend(field["description"].is_null().then_some(path));
        }
        found
    }

    /// One object with a number that does not fit would keep the controller from listing its whole kind.
    #[test]
    fn every_32_bit_number_in_a_spec_has_a_maximum() {
        fn is_bounded(schema: &Value) -> bool {
            let mut inner = schema
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.values());
            (schema["format"] != "int32" || schema["maximum"].is_number()) && inner.all(is_bounded)
        }
        assert!(
            all()
                .iter()
                .all(|crd| is_bounded(&crd.pointer(ROOT).unwrap()["properties"]["spec"]))
        );
    }

    #[test]
    fn kubectl_explain_has_words_for_every_field() {
        for crd in all() {
            assert_eq!(
                undocumented(
                    &crd["spec"]["names"]["kind"].to_string(),
                    crd.pointer(ROOT).unwrap()
                ),
                [""; 0]
            );
        }
    }
}
