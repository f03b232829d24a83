//! Running the reconcilers of one scope: all namespaces, or one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::Controller;
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::ObjectRef;
use tokio_util::sync::CancellationToken;

use crate::caches::{Cache, Caches};
use crate::context::{Context, Object, Shared, lock};
use crate::{backup, cluster, run, schedule, settings};

const AT_ONCE: u16 = 8;
/// The client has no timeout of its own, and a request that hangs must not hold its object for ever.
const LONGEST_RECONCILE: Duration = Duration::from_secs(60);

pub async fn run_all(shared: &Arc<Shared>, scope: Option<&str>, stop: &CancellationToken) {
    let (caches, watches) = Caches::start(&shared.client, scope, shared.options.backups_only);
    let context = &Arc::new(Context {
        shared: shared.clone(),
        caches: caches.clone(),
    });
    let reconcilers = async {
        if stop.run_until_cancelled(caches.filled()).await.is_some() {
            shared.turns.cover(caches.clone());
            shared.metrics.cover(caches.clone());
            // Backups go on even if the definition or the rights for clusters are missing.
            let clusters = async {
                if stop
                    .run_until_cancelled(caches.clusters.filled())
                    .await
                    .is_some()
                {
                    control(context, &caches.clusters.all, stop, |o, c| async move {
                        cluster::reconcile(&o, &c).await
                    })
                    .await;
                }
            };
            tokio::join!(
                clusters,
                control(context, &caches.backups, stop, |o, c| async move {
                    backup::reconcile(&o, &c).await
                }),
                control(context, &caches.restores, stop, |o, c| async move {
                    run::reconcile(&*o, &c).await
                }),
                control(context, &caches.schedules, stop, |o, c| async move {
                    schedule::reconcile(&o, &c).await
                }),
                control(context, &caches.connections, stop, |o, c| async move {
                    settings::connection(&o, &c).await
                }),
                control(context, &caches.stores, stop, |o, c| async move {
                    settings::store(&o, &c).await
                }),
            );
        }
    };
    tokio::select! {
        () = watches => {}
        () = reconcilers => {}
    }
}

async fn control<K: Object, F>(
    context: &Arc<Context>,
    cache: &Cache<K>,
    stop: &CancellationToken,
    reconcile: fn(Arc<K>, Arc<Context>) -> F,
) where
    F: Future<Output = Result<Action, kube::Error>> + Send + 'static,
{
    let Some(queue) = cache.take_queue() else {
        return;
    };
    let failures = Arc::new(Mutex::new(HashMap::new()));
    let guarded = move |object: Arc<K>, context: Arc<Context>| {
        let (start, failures) = (Instant::now(), failures.clone());
        let work = tokio::time::timeout(
            LONGEST_RECONCILE,
            reconcile(object.clone(), context.clone()),
        );
        async move {
            let result = work
                .await
                .unwrap_or_else(|late| Err(kube::Error::Service(late.into())));
            context
                .metrics
                .reconciled(&K::kind(&()), result.is_ok(), start.elapsed());
            Ok::<_, std::convert::Infallible>(settle(&*object, result, &mut lock(&failures)))
        }
    };
    Controller::for_stream(futures::stream::pending(), (**cache).clone())
        .with_config(Config::default().concurrency(AT_ONCE))
        .reconcile_on(queue)
        .graceful_shutdown_on(stop.clone().cancelled_owned())
        .run(guarded, |_, _, _| Action::await_change(), context.clone())
        .for_each(|_| std::future::ready(()))
        .await;
}

/// Each object backs off on its own, from a quarter of a second to about four minutes.
fn settle<K: Object>(
    object: &K,
    result: Result<Action, kube::Error>,
    failures: &mut HashMap<ObjectRef<K>, u32>,
) -> Action {
    let key = ObjectRef::from_obj(object);
    let in_a_row = failures.remove(&key).unwrap_or(0);
    match result {
        Ok(action) => return action,
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            return Action::requeue(Duration::from_secs(5));
        }
        // Our view was stale, and the watch is about to mend that.
        Err(kube::Error::Api(status)) if status.is_conflict() => {}
        Err(error) => {
            tracing::warn!(kind = %K::kind(&()), namespace = object.namespace(), name = object.name_any(), "will retry: {error}");
        }
    }
    failures.insert(key, in_a_row + 1);
    Action::requeue(Duration::from_millis(250 << in_a_row.min(10)))
}
