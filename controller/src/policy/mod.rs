//! Applies the BackupPolicies. `plan` decides what each connection needs, and `member` what its state
//! is. A change to any object that they read starts a pass over all policies, which writes only what
//! differs.

mod apply;
mod member;
mod plan;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use pg_api::BackupPolicy;
use serde::de::DeserializeOwned;

use crate::context::Context;

/// Changes come in bursts, and one pass serves a whole burst.
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(20);
/// The client has no timeout of its own. The next pass goes on where this one has stopped.
const PASS_TIMEOUT: Duration = Duration::from_secs(60);

type Policies = Store<DeserializeGuard<BackupPolicy>>;
type Namespaces = Store<PartialObjectMeta<Namespace>>;

/// It returns only if the controller watches some namespaces, and so may not list them.
pub async fn run(context: &Context) {
    if !context.options.watches_all_namespaces() {
        return;
    }
    let (policies, policy_changes) = watch::<DeserializeGuard<BackupPolicy>>(context);
    let (namespaces, namespace_changes) = watch::<PartialObjectMeta<Namespace>>(context);
    let changes = futures::stream::select(policy_changes, namespace_changes);
    tokio::join!(
        changes.for_each(async |()| context.caches.policies.wake()),
        reconcile_for_ever(&policies, &namespaces, context),
    );
}

fn watch<K>(context: &Context) -> (Store<K>, impl Stream<Item = ()> + use<K>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (store, writer) = reflector::store();
    let changes = watcher(
        Api::<K>::all(context.client.clone()),
        watcher::Config::default(),
    )
    .default_backoff()
    .modify(|object| object.managed_fields_mut().clear())
    .reflect(writer)
    .map(|event| {
        if let Err(error) = event {
            tracing::warn!(kind = %K::kind(&()), "a watch failed, and will be resumed: {error}");
        }
    });
    (store, changes)
}

async fn reconcile_for_ever(policies: &Policies, namespaces: &Namespaces, context: &Context) {
    // With a cache that is still empty, a pass would remove every schedule.
    policies.wait_until_ready().await.ok();
    namespaces.wait_until_ready().await.ok();
    context.caches.filled_for_archives().await;
    loop {
        let mut is_settled = true;
        for policy in policies.state() {
            is_settled &= reconcile(&policy, &namespaces.state(), context).await;
        }
        tokio::time::sleep(PAUSE_BETWEEN_PASSES).await;
        let woken = context.caches.policies.woken();
        if is_settled {
            woken.await;
        } else {
            tokio::time::timeout(RETRY_DELAY, woken).await.ok();
        }
    }
}

/// Returns false if it must be tried again, even if nothing changes.
async fn reconcile(
    policy: &DeserializeGuard<BackupPolicy>,
    namespaces: &[Arc<PartialObjectMeta<Namespace>>],
    context: &Context,
) -> bool {
    let name = policy.name_any();
    let start = Instant::now();
    let work = async {
        match &policy.0 {
            Ok(policy) => apply::policy(policy, namespaces, context).await,
            Err(invalid) => apply::unreadable(&name, invalid, context)
                .await
                .map(|()| true),
        }
    };
    let result = match tokio::time::timeout(PASS_TIMEOUT, work).await {
        Ok(result) => result,
        Err(elapsed) => Err(kube::Error::Service(elapsed.into())),
    };
    let kind = BackupPolicy::kind(&());
    context
        .metrics
        .record_reconcile(&kind, result.is_ok(), start.elapsed());
    result.unwrap_or_else(|error| {
        tracing::warn!(%kind, name, "will retry: {error}");
        false
    })
}
