//! One watch for each kind. It keeps the kind's cache up to date, and passes changes to `wakeups`.

use futures::future::{LocalBoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use pg_api::Object;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::names::LABEL_RUN_KIND;

use crate::caches::Cache;
use crate::context::Context;
use crate::unreadable;
use crate::wakeups::{self, Handler, Trigger};

const PAGE_SIZE: u32 = 200;

/// Watches one namespace, or all if `namespace` is `None`. It never returns.
pub async fn run(context: &Context, namespace: Option<&str>) {
    let caches = &context.caches;
    let scope = Scope { context, namespace };
    let mut watches = vec![
        scope.watch(&caches.backups, None, wakeups::on_backup),
        scope.watch(&caches.restores, None, wakeups::on_restore),
        scope.watch(&caches.schedules, None, wakeups::on_schedule),
        scope.watch(&caches.connections, None, wakeups::on_connection),
        scope.watch(&caches.stores, None, wakeups::on_store),
        scope.watch(&caches.jobs, Some(LABEL_RUN_KIND), wakeups::on_child),
        scope.watch(&caches.pods, Some(LABEL_RUN_KIND), wakeups::on_child),
        scope.watch(&caches.cron_jobs, Some(LABEL_RUN_KIND), wakeups::on_child),
        scope.watch(&caches.limit_ranges, None, wakeups::on_limit_range),
        scope.watch(&caches.archives, None, wakeups::on_archive),
        scope.watch(&caches.deployments, Some(LABEL_RUN_KIND), wakeups::on_child),
    ];
    if !context.options.backups_only {
        let label = Some(LABEL_CLUSTER);
        watches.extend([
            scope.watch(&caches.clusters, None, wakeups::on_cluster),
            scope.watch(&caches.stateful_sets, label, wakeups::on_child),
            scope.watch(&caches.services, label, wakeups::on_child),
            scope.watch(&caches.leases, label, wakeups::on_child),
            scope.watch(&caches.claims, label, wakeups::on_child),
        ]);
    }
    join_all(watches).await;
}

struct Scope<'a> {
    context: &'a Context,
    namespace: Option<&'a str>,
}

impl<'a> Scope<'a> {
    /// With a `label`, only the objects that have it are watched.
    fn watch<K: Object>(
        &self,
        cache: &'a Cache<K>,
        label: Option<&str>,
        handler: Handler<K>,
    ) -> LocalBoxFuture<'a, ()> {
        let caches = &self.context.caches;
        let client = &self.context.client;
        let api = match self.namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        let config = watcher::Config {
            label_selector: label.map(String::from),
            page_size: Some(PAGE_SIZE),
            ..Default::default()
        };
        let handle = move |event| {
            match event {
                Ok(event) => {
                    let report = |invalid: &_| unreadable::report::<K>(client, invalid);
                    if let Some(event) = parse_event(event, cache, report) {
                        receive(event, cache, |object, trigger| {
                            handler(caches, object, trigger)
                        });
                    }
                }
                Err(error) => {
                    let kind = K::kind(&());
                    tracing::warn!(%kind, "a watch failed, and will be resumed: {error}");
                }
            }
            std::future::ready(())
        };
        let events = watcher(api, config).default_backoff();
        events.for_each(handle).boxed_local()
    }
}

/// Updates the cache first, so that `notify` sees the change in it.
fn receive<K: Object>(event: Event<K>, cache: &Cache<K>, notify: impl Fn(&K, Trigger)) {
    let is_renewal = matches!(&event, Event::Apply(object) if is_lease_renewal(object, cache));
    cache.update(&event);
    if is_renewal {
        return;
    }
    match event {
        Event::Apply(object) | Event::Delete(object) => notify(&object, Trigger::Change),
        Event::InitDone => {
            for object in cache.all() {
                notify(&object, Trigger::Listing);
            }
        }
        Event::Init | Event::InitApply(_) => {}
    }
}

/// An object that cannot be parsed would block its whole kind. So it is left out, and an earlier
/// version of it is removed from the cache.
fn parse_event<K: Object>(
    event: Event<DeserializeGuard<K>>,
    cache: &Cache<K>,
    report: impl Fn(&InvalidObject),
) -> Option<Event<K>> {
    if let Event::Apply(guard) | Event::InitApply(guard) = &event
        && let Err(invalid) = &guard.0
    {
        report(invalid);
    }
    match event {
        Event::Apply(DeserializeGuard(Ok(object))) => Some(Event::Apply(trimmed(object))),
        Event::Delete(DeserializeGuard(Ok(object))) => Some(Event::Delete(object)),
        Event::Apply(invalid) | Event::Delete(invalid) => {
            let key = ObjectRef::new(&invalid.name_any()).within(&invalid.namespace()?);
            let earlier = cache.store().get(&key)?;
            Some(Event::Delete(K::clone(&earlier)))
        }
        Event::InitApply(guard) => guard.0.ok().map(trimmed).map(Event::InitApply),
        Event::Init => Some(Event::Init),
        Event::InitDone => Some(Event::InitDone),
    }
}

/// To save memory, this removes large fields that no reconciler reads.
fn trimmed<K: Object>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    object
        .annotations_mut()
        .remove("kubectl.kubernetes.io/last-applied-configuration");
    object
}

/// A primary renews its Lease every second. The controller reads only a Lease's metadata, so a
/// renewal needs no reconcile.
fn is_lease_renewal<K: Object>(new: &K, cache: &Cache<K>) -> bool {
    if K::kind(&()) != "Lease" {
        return false;
    }
    cache.named(new, &new.name_any()).is_some_and(|old| {
        old.uid() == new.uid()
            && old.annotations() == new.annotations()
            && old.owner_references() == new.owner_references()
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use pg_api::Restore;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_that_becomes_unreadable_is_reported_and_leaves_the_cache() {
        let cache = Cache::<Restore>::default();
        let reports = Cell::new(0);
        let apply = |name: &str, time: &str| {
            let object = json!({
                "metadata": {"name": name, "namespace": "n"},
                "spec": {"source": {"backup": "b"}, "startBefore": time},
            });
            let event = Event::Apply(serde_json::from_value(object).unwrap());
            if let Some(event) = parse_event(event, &cache, |_| reports.set(reports.get() + 1)) {
                cache.update(&event);
            }
        };
        apply("a", "2030-01-01T00:00:00Z");
        apply("a", "9999-12-31T23:59:59Z");
        apply("b", "2030-01-01T00:00:00Z");
        let names: Vec<_> = cache.all().iter().map(|run| run.name_any()).collect();
        assert_eq!(names, ["b"]);
        assert_eq!(reports.get(), 1);
    }
}
