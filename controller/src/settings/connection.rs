//! Reconciles a PostgresConnection: validates it, checks that a Job can log in with it, and has its
//! notifications sent.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::PostgresConnection;
use pg_api::condition::{Address, NOTIFIED};
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Chore, Task, Work};

use super::status::StatusUpdate;
use crate::child::parent;
use crate::context::Context;
use crate::error::Result;
use crate::notification;

pub async fn reconcile(connection: &PostgresConnection, context: &Context) -> Result<Action> {
    let spec = &connection.spec;
    let mut update = StatusUpdate::new(connection, connection.status.as_ref(), spec.validate());
    update.status.address = Some(Address {
        digest: spec.address_digest(),
        since: Time(connection.address_changed_at().min(update.now)),
    });
    let store = store_for_pods(connection, context);
    let task = check_task(connection, &store, context);
    let wait = update
        .check_if_due(parent::CONNECTION, spec, task, context)
        .await?;
    let outcome = notification::reconcile(connection, store, context).await?;
    update.status.notifications = outcome.notifications;
    if connection.spec.notify_secret.is_none() {
        update
            .status
            .conditions
            .retain(|condition| condition.type_ != NOTIFIED);
    } else if let Some(delivery) = outcome.delivery {
        update.set_result(NOTIFIED, delivery);
    }
    update
        .write(wait.into_iter().chain(outcome.wait).min(), context)
        .await
}

/// The connection's own Jobs use the pod settings of the namespace's first store, so that their pods
/// get the same nodes, labels and image as a backup's.
fn store_for_pods(connection: &PostgresConnection, context: &Context) -> BackupStoreSpec {
    let stores = context.caches.stores.in_namespace_of(connection);
    let mut store = BackupStoreSpec::default();
    if let Some(first) = stores.iter().min_by_key(|store| store.name_any()) {
        store.pod = first.spec.pod.clone();
    }
    store
}

fn check_task(connection: &PostgresConnection, store: &BackupStoreSpec, context: &Context) -> Task {
    Task {
        connection: connection.spec.clone(),
        ..context.task(connection, store, Work::Chore(Chore::CheckConnection))
    }
}
