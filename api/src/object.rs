//! What code that is generic over kinds asks of them.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::released::in_object::*;

/// What can be sent to the API server, and kept between tasks.
pub trait Data: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// A namespaced kind that can be read and applied.
pub trait Object: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data {}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data> Object for K {}

/// By UID, so that an earlier owner of the same name does not count.
pub fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    object
        .meta()
        .owner_references
        .iter()
        .flatten()
        .any(|named| Some(&named.uid) == owner.meta().uid.as_ref())
}

/// An object's finalizers, with or without the one by which its data goes with it.
pub fn finalizers_with_ours(object: &impl Resource, ours: bool) -> Vec<String> {
    let others = object
        .meta()
        .finalizers
        .iter()
        .flatten()
        .filter(|name| *name != crate::names::FINALIZER)
        .cloned();
    others
        .chain(ours.then(|| crate::names::FINALIZER.into()))
        .collect()
}

/// The merge patch after which deleting a Backup or a cluster deletes its data.
pub fn delete_data_patch(object: &impl Resource) -> serde_json::Value {
    let metadata = serde_json::json!({"finalizers": finalizers_with_ours(object, true), "resourceVersion": object.meta().resource_version});
    serde_json::json!({"metadata": metadata, "spec": {"deletionPolicy": crate::backup::DeletionPolicy::Delete}})
}
