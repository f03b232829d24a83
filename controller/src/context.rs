//! What every reconcile has access to, and the API requests that several reconcilers make.

use std::sync::Arc;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Task, Work};
use pg_api::{Object, names};
use serde::Serialize;
use serde_json::{Value, json};

use crate::caches::Caches;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::queue::JobQueue;
use crate::resync::Resyncs;

/// The state that all scopes share. A scope is one watched namespace, or all namespaces.
pub struct Shared {
    pub client: Client,
    pub options: Options,
    pub installation: String,
    pub metrics: Arc<Metrics>,
    pub queue: JobQueue,
    pub resyncs: Resyncs,
}

impl Shared {
    pub fn new(client: Client, options: Options, installation: String) -> Self {
        Self {
            client,
            queue: JobQueue::new(options.max_jobs.into()),
            options,
            installation,
            metrics: Arc::default(),
            resyncs: Resyncs::default(),
        }
    }
}

/// The state of one scope.
pub struct Context {
    pub shared: Arc<Shared>,
    pub caches: Arc<Caches>,
}

impl std::ops::Deref for Context {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Context {
    /// The API for kind `K` in the namespace of `object`.
    pub fn api<K: Object>(&self, object: &impl Resource) -> Api<K> {
        let namespace = object.meta().namespace.as_deref().unwrap_or_default();
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn apply<K: Object>(&self, object: &K) -> Result<K> {
        self.api(object)
            .patch(&object.name_any(), &apply_params(""), &Patch::Apply(object))
            .await
    }

    /// Creates `object` in the namespace of `parent`, unless one of its name exists.
    pub async fn create_if_absent<K: Object>(&self, parent: &impl Resource, object: &K) -> Result {
        let api = self.api::<K>(parent);
        match api.create(&PostParams::default(), object).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Fails with a conflict if the object has changed since it was read. So a decision that was
    /// based on a stale cache can never overwrite an executor's result.
    ///
    /// Each `part` of a status has its own field manager, so applying one leaves the others alone.
    pub async fn apply_status<K: Object>(
        &self,
        object: &K,
        part: &str,
        status: &impl Serialize,
    ) -> Result<K> {
        let mut patch = pg_api::run::status_patch(object, status);
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        let params = apply_params(part);
        self.api(object)
            .patch_status(&object.name_any(), &params, &Patch::Apply(patch))
            .await
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub async fn merge_patch<K: Object>(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        let params = PatchParams {
            field_manager: Some(names::CONTROLLER.into()),
            ..Default::default()
        };
        self.api(object)
            .patch(&object.name_any(), &params, &Patch::Merge(patch))
            .await
    }

    /// Adds or removes the finalizer that deletes data, and keeps all others.
    pub async fn set_finalizer<K: Object>(&self, object: &K, is_wanted: bool) -> Result {
        self.set_finalizer_named(names::FINALIZER, object, is_wanted)
            .await
    }

    pub async fn set_finalizer_named<K: Object>(
        &self,
        name: &str,
        object: &K,
        is_wanted: bool,
    ) -> Result {
        let finalizers = pg_api::deletion::finalizers_with(object, name, is_wanted);
        let patch = json!({"metadata": {"finalizers": finalizers}});
        self.merge_patch(object, patch).await?;
        Ok(())
    }

    /// Deletes the object and what it owns, but never a newer object of the same name. It is no
    /// error if the object is already gone.
    pub async fn delete<K: Object>(&self, object: &K) -> Result {
        self.delete_version(object, None).await
    }

    /// Like [`Self::delete`], but fails with a conflict if the object has changed.
    pub async fn delete_if_unchanged<K: Object>(&self, object: &K) -> Result {
        self.delete_version(object, object.resource_version()).await
    }

    async fn delete_version<K: Object>(
        &self,
        object: &K,
        resource_version: Option<String>,
    ) -> Result {
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: object.uid(),
            resource_version,
        });
        let api = self.api::<K>(object);
        match api.delete(&object.name_any(), &params).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// An executor's task for `object`. The caller sets the connection if the work needs one.
    pub fn task(&self, object: &impl Object, store: &BackupStoreSpec, work: Work) -> Task {
        Task {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            installation: self.installation.clone(),
            connection: Default::default(),
            store: store.clone(),
            masked_by: None,
            work,
        }
    }
}

/// For server-side apply, with the field manager `pg-controller` or `pg-controller/PART`.
pub fn apply_params(part: &str) -> PatchParams {
    let manager = match part {
        "" => names::CONTROLLER.to_owned(),
        part => format!("{}/{part}", names::CONTROLLER),
    };
    PatchParams::apply(&manager).force()
}
