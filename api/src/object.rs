//! What code that is generic over kinds asks of them.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What can be sent to the API server, and kept between tasks.
pub trait Data: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// A namespaced kind that can be read and applied.
pub trait Object: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data {}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data> Object for K {}
