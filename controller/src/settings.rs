//! Connections and stores: their `Ready` condition says whether the settings are valid.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::runtime::controller::Action;
use kube::runtime::{Controller, watcher};
use pg_api::condition::{Readiness, SettingsStatus};
use pg_api::{BackupStore, Failure, PostgresConnection};

use crate::context::{self, Context, Object};

pub trait Settings: Object {
    fn validate(&self) -> Result<(), Failure>;
    fn status(&self) -> Option<&SettingsStatus>;
}

impl Settings for PostgresConnection {
    fn validate(&self) -> Result<(), Failure> {
        self.spec.validate()
    }

    fn status(&self) -> Option<&SettingsStatus> {
        self.status.as_ref()
    }
}

impl Settings for BackupStore {
    fn validate(&self) -> Result<(), Failure> {
        self.spec.validate()
    }

    fn status(&self) -> Option<&SettingsStatus> {
        self.status.as_ref()
    }
}

pub async fn control<K: Settings>(context: Arc<Context>) {
    Controller::new(Api::<K>::all(context.client.clone()), watcher::Config::default())
        .run(reconcile, context::retry, context)
        .for_each(context::log_watch_error)
        .await;
}

async fn reconcile<K: Settings>(object: Arc<K>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let before = object.status().cloned().unwrap_or_default();
    let readiness = object.validate().map_or_else(Readiness::Problem, |()| Readiness::Configured);
    let conditions = vec![readiness.condition(&before.conditions, object.meta().generation, Timestamp::now())];
    if conditions != before.conditions {
        context.apply_status(&*object, &SettingsStatus { conditions }).await?;
    }
    Ok(Action::await_change())
}
