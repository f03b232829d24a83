//! The names and fields of the resources, as the API server has them.

use serde_json::Value;

use super::snapshot::{Facts, assert_kept};
use crate::harness::{run, text};

#[test]
fn every_resource_field_of_a_release_is_still_there_and_no_new_one_is_required() {
    let definitions = run("kubectl get crd -o json").json();
    let mut facts = Facts::new();
    for definition in items(&definitions["items"]) {
        if definition["spec"]["group"] == "kubectl-pg.dev" {
            describe_definition(&definition["spec"], &mut facts);
        }
    }
    assert_kept("resources", &facts);
}

/// The items of an array that may be absent.
fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn describe_definition(spec: &Value, facts: &mut Facts) {
    let names = &spec["names"];
    let kind = text(&names["kind"]);
    facts.insert(format!("{kind} is {}", text(&spec["scope"])));
    facts.insert(format!("{kind} has the plural {}", text(&names["plural"])));
    for name in items(&names["shortNames"]) {
        facts.insert(format!("{kind} has the short name {}", text(name)));
    }
    for category in items(&names["categories"]) {
        facts.insert(format!("{kind} is in the category {}", text(category)));
    }

    for version in items(&spec["versions"]) {
        if version["served"] != true {
            continue;
        }
        let root = format!("{kind}/{}", text(&version["name"]));
        for subresource in ["status", "scale"] {
            if version["subresources"][subresource].is_object() {
                facts.insert(format!("{root} has the subresource {subresource}"));
            }
        }
        for field in items(&version["selectableFields"]) {
            let path = text(&field["jsonPath"]);
            facts.insert(format!("{root} can be selected by {path}"));
        }
        describe_field(&root, &version["schema"]["openAPIV3Schema"], facts);
    }
}

fn describe_field(path: &str, schema: &Value, facts: &mut Facts) {
    if schema["x-kubernetes-int-or-string"] == true {
        facts.insert(format!("{path} is integer"));
        facts.insert(format!("{path} is string"));
    } else {
        let type_name = schema["type"].as_str().unwrap_or("anything");
        facts.insert(format!("{path} is {type_name}"));
    }
    if let Some(default) = schema.get("default") {
        describe_default(path, default, facts);
    }
    for value in items(&schema["enum"]) {
        facts.insert(format!("{path} requires a listed value"));
        facts.insert(format!("{path} can be {value}"));
    }
    for name in items(&schema["required"]) {
        facts.insert(format!("{path} requires {}", text(name)));
    }

    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        describe_field(&format!("{path}.{name}"), field, facts);
    }
    if schema["items"].is_object() {
        describe_field(&format!("{path}[]"), &schema["items"], facts);
    }
    if schema["additionalProperties"].is_object() {
        describe_field(&format!("{path}.*"), &schema["additionalProperties"], facts);
    }
}

/// An object's default is described field by field, so that it may get another field.
fn describe_default(path: &str, default: &Value, facts: &mut Facts) {
    let Some(fields) = default.as_object() else {
        facts.insert(format!("{path} defaults to {default}"));
        return;
    };
    facts.insert(format!("{path} has a default"));
    for (name, value) in fields {
        describe_default(&format!("{path}.{name}"), value, facts);
    }
}
