//! The controller's options, and what every reconcile needs.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::{Api, Client, Resource, ResourceExt};
use pg_api::names;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Turns the Backups and Restores of kubectl pg into Jobs.
#[derive(clap::Parser)]
#[command(version)]
pub struct Options {
    /// The image of the Jobs, where a store names none.
    #[arg(long, value_name = "IMAGE")]
    executor_image: String,
    /// What marks this installation's backups in a bucket. By default, the UID of the kube-system namespace.
    #[arg(long, value_name = "ID")]
    installation: Option<String>,
}

pub struct Context {
    pub client: Client,
    pub executor_image: String,
    pub installation: String,
}

/// A namespaced kind that can be read and applied.
pub trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

impl Context {
    pub async fn new(options: Options) -> Result<Self, kube::Error> {
        let client = Client::try_default().await?;
        let installation = match options.installation {
            Some(id) => id,
            None => Api::<Namespace>::all(client.clone()).get("kube-system").await?.uid().unwrap_or_default(),
        };
        Ok(Self { client, executor_image: options.executor_image, installation })
    }

    /// The API for `K` in the namespace of `object`.
    pub fn beside<K: Object>(&self, object: &impl Resource) -> Api<K> {
        Api::namespaced(self.client.clone(), object.meta().namespace.as_deref().unwrap_or_default())
    }

    pub async fn apply<K: Object>(&self, object: &K) -> Result<K, kube::Error> {
        self.beside(object).patch(&object.name_any(), &manager(), &Patch::Apply(object)).await
    }

    /// Fails with a conflict if the object has changed since it was read. So a decision that was made on a stale
    /// view can never overwrite an executor's result.
    pub async fn apply_status<K: Object>(&self, object: &K, status: &impl Serialize) -> Result<K, kube::Error> {
        let mut patch = pg_api::run::status_patch(object, status);
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        self.beside(object).patch_status(&object.name_any(), &manager(), &Patch::Apply(patch)).await
    }
}

fn manager() -> PatchParams {
    PatchParams::apply(names::CONTROLLER).force()
}

pub fn retry<K: Object>(object: Arc<K>, error: &kube::Error, _: Arc<Context>) -> Action {
    if matches!(error, kube::Error::Api(status) if status.is_conflict()) {
        return Action::requeue(Duration::from_secs(1));
    }
    tracing::warn!(kind = %K::kind(&()), namespace = object.namespace(), name = object.name_any(), "will retry: {error}");
    Action::requeue(Duration::from_secs(5))
}

/// Reconcile errors are logged by `retry`; this is for those of the watches.
pub async fn log_watch_error<T, E: std::error::Error>(
    result: Result<T, kube::runtime::controller::Error<kube::Error, E>>,
) {
    if let Err(kube::runtime::controller::Error::QueueError(error)) = result {
        tracing::warn!("a watch failed, and will be resumed: {error}");
    }
}
