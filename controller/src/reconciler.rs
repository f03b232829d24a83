//! Runs the reconcilers of one scope: one namespace, or all namespaces.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::Controller;
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::ObjectRef;
use pg_api::Object;
use pg_core::retry;
use pg_core::sync::lock;
use tokio_util::sync::CancellationToken;

use crate::caches::Cache;
use crate::context::{Context, Shared};
use crate::error::Result;
use crate::{archive, backup, cluster, policy, run, schedule, settings, watches};

/// How many objects of one kind are reconciled at once.
const CONCURRENCY: u16 = 8;
/// The client has no timeout of its own, and a request that hangs must not block its object.
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(256);
const RETRY_AFTER_NOT_FOUND: Duration = Duration::from_secs(5);

/// Returns after `stop` is cancelled.
pub async fn run_all(shared: &Arc<Shared>, namespace: Option<&str>, stop: &CancellationToken) {
    let context = Arc::new(Context {
        shared: shared.clone(),
        caches: Arc::default(),
    });
    tokio::select! {
        () = watches::run(&context, namespace) => {}
        () = reconcile_all_kinds(&context, stop) => {}
    }
}

async fn reconcile_all_kinds(context: &Arc<Context>, stop: &CancellationToken) {
    let caches = &context.caches;
    let filled = stop.run_until_cancelled(caches.filled_for_backups()).await;
    if filled.is_none() {
        return;
    }
    context.queue.add_scope(caches.clone());
    context.metrics.add_scope(caches.clone());
    tokio::join!(
        reconcile_clusters(context, stop),
        reconcile_archives(context, stop),
        stop.run_until_cancelled(policy::run(context)),
        reconcile_kind(context, &caches.backups, stop, |backup, context| {
            async move { backup::reconcile(&backup, &context).await }
        }),
        reconcile_kind(context, &caches.restores, stop, |restore, context| {
            async move { run::reconcile(restore.as_ref(), &context).await }
        }),
        reconcile_kind(context, &caches.schedules, stop, |schedule, context| {
            async move { schedule::reconcile(&schedule, &context).await }
        }),
        reconcile_kind(context, &caches.connections, stop, |connection, context| {
            async move { settings::connection::reconcile(&connection, &context).await }
        }),
        reconcile_kind(context, &caches.stores, stop, |store, context| {
            async move { settings::store::reconcile(&store, &context).await }
        }),
    );
}

/// Clusters wait for their own caches, so that backups work even if the CRD or the permissions for
/// clusters are missing.
async fn reconcile_clusters(context: &Arc<Context>, stop: &CancellationToken) {
    if context.options.backups_only {
        return;
    }
    let caches = &context.caches;
    let filled = stop.run_until_cancelled(caches.filled_for_clusters()).await;
    if filled.is_none() {
        return;
    }
    let reconcile = |cluster: Arc<_>, context: Arc<Context>| async move {
        cluster::reconcile(&cluster, &context).await
    };
    reconcile_kind(context, &caches.clusters, stop, reconcile).await;
}

/// Archives wait for their own caches too.
async fn reconcile_archives(context: &Arc<Context>, stop: &CancellationToken) {
    let caches = &context.caches;
    let filled = stop.run_until_cancelled(caches.filled_for_archives()).await;
    if filled.is_none() {
        return;
    }
    let reconcile = |archive: Arc<_>, context: Arc<Context>| async move {
        archive::reconcile(&archive, &context).await
    };
    reconcile_kind(context, &caches.archives, stop, reconcile).await;
}

async fn reconcile_kind<K: Object, F>(
    context: &Arc<Context>,
    cache: &Cache<K>,
    stop: &CancellationToken,
    reconcile: fn(Arc<K>, Arc<Context>) -> F,
) where
    F: Future<Output = Result<Action>> + Send + 'static,
{
    let Some(queue) = cache.take_queue() else {
        return;
    };
    let backoffs = Arc::new(Mutex::new(Backoffs(HashMap::new())));
    let reconcile_and_record = move |object: Arc<K>, context: Arc<Context>| {
        let start = Instant::now();
        let backoffs = backoffs.clone();
        let work = reconcile(object.clone(), context.clone());
        async move {
            let result = match tokio::time::timeout(RECONCILE_TIMEOUT, work).await {
                Ok(result) => result,
                Err(elapsed) => Err(kube::Error::Service(elapsed.into())),
            };
            context
                .metrics
                .record_reconcile(&K::kind(&()), result.is_ok(), start.elapsed());
            Ok::<_, Infallible>(lock(&backoffs).next_action(object.as_ref(), result))
        }
    };
    Controller::for_stream(futures::stream::pending(), cache.store().clone())
        .with_config(Config::default().concurrency(CONCURRENCY))
        .reconcile_on(queue)
        .graceful_shutdown_on(stop.clone().cancelled_owned())
        .run(
            reconcile_and_record,
            |_, _, _| Action::await_change(),
            context.clone(),
        )
        .for_each(|_| std::future::ready(()))
        .await;
}

/// For each object whose last reconcile failed, the delays before its next retries.
struct Backoffs<K: Object>(HashMap<ObjectRef<K>, Delays>);

type Delays = Box<dyn Iterator<Item = Duration> + Send>;

impl<K: Object> Backoffs<K> {
    fn next_action(&mut self, object: &K, result: Result<Action>) -> Action {
        let key = ObjectRef::from_obj(object);
        let earlier = self.0.remove(&key);
        match result {
            Ok(action) => return action,
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                return Action::requeue(RETRY_AFTER_NOT_FOUND);
            }
            // The cache was stale, and the watch is about to update it. That needs no warning.
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            Err(error) => tracing::warn!(
                kind = %K::kind(&()),
                namespace = object.namespace(),
                name = object.name_any(),
                "will retry: {error}"
            ),
        }
        let mut delays =
            earlier.unwrap_or_else(|| Box::new(retry::pauses(FIRST_RETRY, SLOWEST_RETRY)));
        let delay = delays.next().unwrap_or(SLOWEST_RETRY);
        self.0.insert(key, delays);
        Action::requeue(delay)
    }
}

#[cfg(test)]
mod tests {
    use pg_api::Backup;

    use super::*;

    #[test]
    fn the_delay_grows_with_each_failure_until_a_reconcile_succeeds() {
        let backup = Backup::new("b", Default::default());
        let mut backoffs = Backoffs(HashMap::new());
        for _ in 0..20 {
            backoffs.next_action(&backup, Err(kube::Error::Service("unreachable".into())));
        }
        let delays = backoffs.0.get_mut(&ObjectRef::from_obj(&backup)).unwrap();
        assert!((SLOWEST_RETRY / 2..=SLOWEST_RETRY).contains(&delays.next().unwrap()));
        backoffs.next_action(&backup, Ok(Action::await_change()));
        assert!(backoffs.0.is_empty());
    }
}
