//! The traits that code needs to work with any of the kinds.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::released::in_object::*;

/// A value that can be sent to the API server, and shared between tasks.
pub trait Data: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// A namespaced kind that can be read and applied.
pub trait Object: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data {}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data> Object for K {}

/// It compares UIDs, so an earlier owner with the same name does not count.
pub fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    object
        .meta()
        .owner_references
        .iter()
        .flatten()
        .any(|named| Some(&named.uid) == owner.meta().uid.as_ref())
}
