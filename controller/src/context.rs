//! What every reconcile needs, and the requests that several make.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
pub use pg_api::Object;
use pg_api::names;
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Task, Work};
use serde::Serialize;
use serde_json::Value;

use crate::caches::Caches;
use crate::cluster::Rounds;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::queue::Turns;

pub type Result<T = (), E = kube::Error> = std::result::Result<T, E>;

/// No lock here guards anything that a panic could leave half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the scopes share.
pub struct Shared {
    pub client: Client,
    pub options: Options,
    pub installation: String,
    pub metrics: Arc<Metrics>,
    pub turns: Turns,
    pub rounds: Rounds,
}

impl Shared {
    pub fn new(client: Client, options: Options, installation: String) -> Self {
        Self {
            client,
            options,
            installation,
            metrics: Arc::default(),
            turns: Turns::default(),
            rounds: Rounds::default(),
        }
    }
}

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
    /// The API for `K` in the namespace of `object`.
    pub fn beside<K: Object>(&self, object: &impl Resource) -> Api<K> {
        Api::namespaced(
            self.client.clone(),
            object.meta().namespace.as_deref().unwrap_or_default(),
        )
    }

    pub async fn apply<K: Object>(&self, object: &K) -> Result<K> {
        self.beside(object)
            .patch(&object.name_any(), &manager(""), &Patch::Apply(object))
            .await
    }

    /// Fails with a conflict if the object has changed since it was read. So a decision that was made on a stale
    /// view can never overwrite an executor's result. Each `part` of a status is applied apart from the others.
    pub async fn apply_status<K: Object>(
        &self,
        object: &K,
        part: &str,
        status: &impl Serialize,
    ) -> Result<K> {
        let mut patch = pg_api::run::status_patch(object, status);
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        self.beside(object)
            .patch_status(&object.name_any(), &manager(part), &Patch::Apply(patch))
            .await
    }

    /// A merge patch, which likewise fails if the object has changed.
    pub async fn change<K: Object>(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        let params = PatchParams {
            field_manager: Some(names::CONTROLLER.into()),
            ..Default::default()
        };
        self.beside(object)
            .patch(&object.name_any(), &params, &Patch::Merge(patch))
            .await
    }

    /// Deletes this very object, with what it owns, unless it is gone already.
    pub async fn delete<K: Object>(&self, object: &K, only_unchanged: bool) -> Result {
        let resource_version = object.resource_version().filter(|_| only_unchanged);
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: object.uid(),
            resource_version,
        });
        match self
            .beside::<K>(object)
            .delete(&object.name_any(), &params)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => result.map(drop),
        }
    }

    /// A task that is for `object`, and has no connection yet.
    pub fn task(&self, object: &impl Object, store: &BackupStoreSpec, work: Work) -> Task {
        Task {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            installation: self.installation.clone(),
            connection: Default::default(),
            store: store.clone(),
            work,
        }
    }
}

fn manager(part: &str) -> PatchParams {
    PatchParams::apply(format!("{}/{part}", names::CONTROLLER).trim_end_matches('/')).force()
}
