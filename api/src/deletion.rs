//! Whether deleting a Backup or a cluster also deletes its data.

use kube::{Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::FINALIZER;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// The object's finalizers, with or without the one that deletes its data.
pub fn finalizers_with_ours(object: &impl Resource, ours: bool) -> Vec<String> {
    finalizers_with(object, FINALIZER, ours)
}

/// The object's finalizers, with or without this one.
pub fn finalizers_with(object: &impl Resource, finalizer: &str, is_wanted: bool) -> Vec<String> {
    let mut finalizers = object.finalizers().to_vec();
    finalizers.retain(|name| name != finalizer);
    if is_wanted {
        finalizers.push(finalizer.into());
    }
    finalizers
}

/// A merge patch for a Backup or a cluster. After it, deleting the object deletes its data.
pub fn delete_data_patch(object: &impl Resource) -> Value {
    json!({
        "metadata": {
            "finalizers": finalizers_with_ours(object, true),
            "resourceVersion": object.meta().resource_version,
        },
        "spec": {"deletionPolicy": DeletionPolicy::Delete},
    })
}
