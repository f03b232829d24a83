//! The fields of an object that the controller sets, and whether a live object has them.

use std::marker::PhantomData;

use kube::api::ObjectMeta;
use pg_api::{Object, names};
use serde_json::{Value, json};

/// The digest of the manifest that was last applied. It changes when a field is removed from the
/// manifest, which a comparison with the live object cannot detect.
const ANNOTATION_APPLIED: &str = "kubectl-pg.dev/applied";

pub struct Manifest<K> {
    /// Without `apiVersion` and `kind`.
    fields: Value,
    kind: PhantomData<K>,
}

impl<K: Object> Manifest<K> {
    /// For a built-in kind, whose type leaves out every field that is not set.
    pub fn of(object: &K) -> Self {
        let mut fields = json!(object);
        remove_type(&mut fields);
        // k8s-openapi also writes a type into the claim templates of a StatefulSet.
        if let Some(Value::Array(claims)) = fields.pointer_mut("/spec/volumeClaimTemplates") {
            claims.iter_mut().for_each(remove_type);
        }
        Self::new(fields)
    }

    /// For one of our own kinds, with only some fields of its spec. The spec's type would also
    /// write its defaults, and applying those would overwrite what an admin has set.
    pub fn partial(metadata: ObjectMeta, spec: Value) -> Self {
        Self::new(json!({"metadata": metadata, "spec": spec}))
    }

    fn new(mut fields: Value) -> Self {
        remove_nulls(&mut fields);
        let digest = names::digest(&fields.to_string(), 16);
        fields["metadata"]["annotations"][ANNOTATION_APPLIED] = digest.into();
        Self {
            fields,
            kind: PhantomData,
        }
    }

    pub fn name(&self) -> &str {
        self.fields["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn is_satisfied_by(&self, live: &K) -> bool {
        contains(&json!(live), &self.fields)
    }

    /// The body of a server-side apply.
    pub fn to_patch(&self) -> Value {
        let mut patch = self.fields.clone();
        patch["apiVersion"] = json!(K::api_version(&()));
        patch["kind"] = json!(K::kind(&()));
        patch
    }

    /// The object, with defaults for the fields that the manifest leaves out.
    pub fn to_object(&self) -> serde_json::Result<K> {
        serde_json::from_value(self.to_patch())
    }
}

fn remove_type(object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove("apiVersion");
        fields.remove("kind");
    }
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// `live` may have more fields, which the API server or someone else has added. A selector must be
/// exactly the same, because an added label would select other pods.
fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| match name.as_str() {
            "selector" => live[name] == *field,
            _ => contains(&live[name], field),
        }),
        (Value::Array(live), Value::Array(wanted)) => {
            let mut pairs = live.iter().zip(wanted);
            live.len() == wanted.len() && pairs.all(|(live, wanted)| contains(live, wanted))
        }
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;

    use super::*;

    fn manifest(spec: Value) -> Manifest<Service> {
        Manifest::of(&serde_json::from_value(json!({"spec": spec})).unwrap())
    }

    #[test]
    fn a_live_object_may_have_more_fields_but_not_a_longer_selector() {
        let wanted = manifest(json!({"selector": {"a": "1"}}));
        let mut live = wanted.to_object().unwrap();
        live.spec.as_mut().unwrap().cluster_ip = Some("10.0.0.1".into());
        assert!(wanted.is_satisfied_by(&live));
        let selector = live.spec.as_mut().unwrap().selector.as_mut().unwrap();
        selector.insert("b".into(), "2".into());
        assert!(!wanted.is_satisfied_by(&live));
    }

    #[test]
    fn a_field_that_is_no_longer_wanted_needs_another_apply() {
        let live = manifest(json!({"clusterIP": "None"})).to_object().unwrap();
        assert!(!manifest(json!({})).is_satisfied_by(&live));
    }
}
