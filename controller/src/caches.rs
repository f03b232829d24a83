//! For each kind, a cache of its objects and a queue of those that need a reconcile.

use std::sync::{Arc, Mutex};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{LimitRange, PersistentVolumeClaim, Pod, Service};
use kube::ResourceExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use pg_api::object::is_owned_by;
use pg_api::{
    Backup, BackupSchedule, BackupStore, Object, PostgresCluster, PostgresConnection, Restore,
    WalArchive,
};
use pg_core::sync::lock;
use tokio::sync::Notify;

pub struct Cache<K: Object> {
    store: Store<K>,
    writer: Mutex<Writer<K>>,
    wakeups: UnboundedSender<ObjectRef<K>>,
    queue: Mutex<Option<UnboundedReceiver<ObjectRef<K>>>>,
}

impl<K: Object> Default for Cache<K> {
    fn default() -> Self {
        let writer = Writer::default();
        let (wakeups, queue) = mpsc::unbounded();
        Self {
            store: writer.as_reader(),
            writer: Mutex::new(writer),
            wakeups,
            queue: Mutex::new(Some(queue)),
        }
    }
}

impl<K: Object> Cache<K> {
    pub fn store(&self) -> &Store<K> {
        &self.store
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.store.state()
    }

    /// The object called `name` in the namespace of `neighbor`.
    pub fn named(&self, neighbor: &impl Object, name: &str) -> Option<Arc<K>> {
        let namespace = neighbor.namespace()?;
        self.store.get(&ObjectRef::new(name).within(&namespace))
    }

    pub fn in_namespace_of(&self, neighbor: &impl Object) -> Vec<Arc<K>> {
        let mut objects = self.all();
        objects.retain(|object| object.meta().namespace == neighbor.meta().namespace);
        objects
    }

    pub fn update(&self, event: &watcher::Event<K>) {
        lock(&self.writer).apply_watcher_event(event);
    }

    /// Queues a reconcile of `object`.
    pub fn wake(&self, object: &K) {
        self.wake_named(object, &object.name_any());
    }

    /// Queues a reconcile of the object called `name` in the namespace of `neighbor`.
    pub fn wake_named(&self, neighbor: &impl Object, name: &str) {
        let namespace = neighbor.namespace().unwrap_or_default();
        let object = ObjectRef::new(name).within(&namespace);
        // This fails only after the reconciler has stopped.
        self.wakeups.unbounded_send(object).ok();
    }

    pub fn wake_where(&self, is_concerned: impl Fn(&K) -> bool) {
        for object in self.all() {
            if is_concerned(&object) {
                self.wake(&object);
            }
        }
    }

    /// The queue has one reader, so only the first call returns it.
    pub fn take_queue(&self) -> Option<UnboundedReceiver<ObjectRef<K>>> {
        lock(&self.queue).take()
    }

    async fn filled(&self) {
        // This fails only if the writer is dropped, and `self` holds the writer.
        self.store.wait_until_ready().await.ok();
    }
}

/// Policies are cluster-wide, so one reconcile looks at all of them.
#[derive(Default)]
pub struct PolicyWakeup(Notify);

impl PolicyWakeup {
    pub fn wake(&self) {
        self.0.notify_one();
    }

    pub async fn woken(&self) {
        self.0.notified().await;
    }
}

/// Cached objects as the plain references that pure functions take.
pub fn borrowed<K>(objects: &[Arc<K>]) -> Vec<&K> {
    objects.iter().map(Arc::as_ref).collect()
}

#[derive(Default)]
pub struct Caches {
    pub backups: Cache<Backup>,
    pub restores: Cache<Restore>,
    pub schedules: Cache<BackupSchedule>,
    pub connections: Cache<PostgresConnection>,
    pub stores: Cache<BackupStore>,
    pub jobs: Cache<Job>,
    pub pods: Cache<Pod>,
    /// Watched only so that a change wakes the schedule.
    pub cron_jobs: Cache<CronJob>,
    /// Nothing waits for its first listing, which wakes the schedules.
    pub limit_ranges: Cache<LimitRange>,

    pub archives: Cache<WalArchive>,
    pub deployments: Cache<Deployment>,
    pub policies: PolicyWakeup,
    // With `--backups-only`, the caches below stay empty.
    pub clusters: Cache<PostgresCluster>,
    pub stateful_sets: Cache<StatefulSet>,
    pub services: Cache<Service>,
    pub leases: Cache<Lease>,
    pub claims: Cache<PersistentVolumeClaim>,
}

impl Caches {
    /// Waits for the first listing of each kind that backups and restores need.
    pub async fn filled_for_backups(&self) {
        self.backups.filled().await;
        self.restores.filled().await;
        self.schedules.filled().await;
        self.connections.filled().await;
        self.stores.filled().await;
        self.jobs.filled().await;
        self.pods.filled().await;
    }

    /// Waits for the first listing of each kind that only archives need.
    pub async fn filled_for_archives(&self) {
        self.archives.filled().await;
        self.deployments.filled().await;
    }

    /// Waits for the first listing of each kind that only clusters need.
    pub async fn filled_for_clusters(&self) {
        self.clusters.filled().await;
        self.stateful_sets.filled().await;
        self.services.filled().await;
        self.leases.filled().await;
        self.claims.filled().await;
    }

    /// The newest pod of a Job.
    pub fn pod_of(&self, job: &Job) -> Option<Arc<Pod>> {
        let pods = self.pods.all().into_iter();
        pods.filter(|pod| is_owned_by(pod.as_ref(), job))
            .max_by_key(|pod| pod.creation_timestamp())
    }
}
