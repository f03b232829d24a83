//! One watch and one cache for each kind, and which objects a change is of concern to.

use std::sync::Arc;

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use kube::core::DeserializeGuard;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::{
    Backup, BackupSchedule, BackupStore, Phase, PostgresCluster, PostgresConnection, Restore, Run,
    names,
};

use crate::context::Object;

/// A kind's objects, and the queue of those that are to be reconciled.
pub struct Cache<K: Object> {
    store: Store<K>,
    wakes: UnboundedSender<ObjectRef<K>>,
    queue: std::sync::Mutex<Option<UnboundedReceiver<ObjectRef<K>>>>,
}

impl<K: Object> std::ops::Deref for Cache<K> {
    type Target = Store<K>;

    fn deref(&self) -> &Store<K> {
        &self.store
    }
}

impl<K: Object> Cache<K> {
    fn new() -> (Self, Writer<K>) {
        let (writer, (wakes, queue)) = (Writer::default(), mpsc::unbounded());
        (
            Self {
                store: writer.as_reader(),
                wakes,
                queue: Some(queue).into(),
            },
            writer,
        )
    }

    pub fn take_queue(&self) -> Option<UnboundedReceiver<ObjectRef<K>>> {
        crate::context::lock(&self.queue).take()
    }

    /// The one of this name in the namespace of `beside`.
    pub fn named(&self, beside: &impl Object, name: &str) -> Option<Arc<K>> {
        self.get(&ObjectRef::new(name).within(&beside.namespace()?))
    }

    /// All in the namespace of `object`.
    pub fn beside(&self, object: &impl Object) -> Vec<Arc<K>> {
        let mut all = self.state();
        all.retain(|other| other.meta().namespace == object.meta().namespace);
        all
    }

    fn wake(&self, beside: &impl Object, name: &str) {
        self.wakes
            .unbounded_send(ObjectRef::new(name).within(&beside.namespace().unwrap_or_default()))
            .ok();
    }

    fn wake_all(&self, concerned: impl Fn(&K) -> bool) {
        self.state()
            .iter()
            .filter(|object| concerned(object))
            .for_each(|object| self.wake(&**object, &object.name_any()));
    }
}

pub struct Caches {
    pub backups: Cache<Backup>,
    pub restores: Cache<Restore>,
    pub schedules: Cache<BackupSchedule>,
    pub connections: Cache<PostgresConnection>,
    pub stores: Cache<BackupStore>,
    pub jobs: Cache<Job>,
    pub pods: Cache<Pod>,
    pub clusters: ClusterCaches,
}

/// With `--backups-only` they stay empty.
pub struct ClusterCaches {
    pub all: Cache<PostgresCluster>,
    pub stateful_sets: Cache<StatefulSet>,
    pub services: Cache<Service>,
    pub leases: Cache<Lease>,
    pub claims: Cache<PersistentVolumeClaim>,
}

impl ClusterCaches {
    pub async fn filled(&self) {
        let Self {
            all,
            stateful_sets,
            services,
            leases,
            claims,
        } = self;
        let theirs = async {
            tokio::try_join!(
                stateful_sets.wait_until_ready(),
                services.wait_until_ready(),
                claims.wait_until_ready()
            )
        };
        tokio::try_join!(all.wait_until_ready(), leases.wait_until_ready(), theirs).ok();
    }
}

impl Caches {
    /// The future fills them, and never ends.
    pub fn start(
        client: &Client,
        scope: Option<&str>,
        backups_only: bool,
    ) -> (Arc<Self>, impl Future<Output = ()> + use<>) {
        let (backups, restores, schedules, connections, stores, jobs, pods) = (
            Cache::new(),
            Cache::new(),
            Cache::new(),
            Cache::new(),
            Cache::new(),
            Cache::new(),
            Cache::new(),
        );
        let (all, sets, services, leases, claims) = (
            Cache::new(),
            Cache::new(),
            Cache::new(),
            Cache::new(),
            Cache::new(),
        );
        let caches = Arc::new(Self {
            clusters: ClusterCaches {
                all: all.0,
                stateful_sets: sets.0,
                services: services.0,
                leases: leases.0,
                claims: claims.0,
            },
            backups: backups.0,
            restores: restores.0,
            schedules: schedules.0,
            connections: connections.0,
            stores: stores.0,
            jobs: jobs.0,
            pods: pods.0,
        });
        let watch = Watch {
            client,
            scope,
            caches: &caches,
        };
        let watches = [
            watch.start(backups.1, None, Self::backup_changed),
            watch.start(restores.1, None, Self::restore_changed),
            watch.start(schedules.1, None, |caches, schedule, is_news| {
                caches.schedules.wake(schedule, &schedule.name_any());
                caches.child_changed(schedule, is_news);
            }),
            watch.start(connections.1, None, |caches, connection, is_news| {
                caches.connections.wake(connection, &connection.name_any());
                caches.child_changed(connection, is_news);
                caches.settings_changed(connection, is_news);
            }),
            watch.start(stores.1, None, |caches, store, is_news| {
                caches.stores.wake(store, &store.name_any());
                caches.settings_changed(store, is_news);
            }),
            watch.start(jobs.1, Some(names::LABEL_RUN_KIND), Self::child_changed),
            watch.start(pods.1, Some(names::LABEL_RUN_KIND), Self::child_changed),
            watch.start(
                Writer::<CronJob>::default(),
                Some(names::LABEL_RUN_KIND),
                Self::child_changed,
            ),
        ];
        let of_clusters = [
            watch.start(all.1, None, |caches, cluster, _| {
                caches.clusters.all.wake(cluster, &cluster.name_any())
            }),
            watch.start(sets.1, Some(LABEL_CLUSTER), Self::child_changed),
            watch.start(services.1, Some(LABEL_CLUSTER), Self::child_changed),
            watch.start(leases.1, Some(LABEL_CLUSTER), Self::child_changed),
            watch.start(claims.1, Some(LABEL_CLUSTER), Self::child_changed),
        ];
        let watches = watches
            .into_iter()
            .chain(of_clusters.into_iter().filter(|_| !backups_only));
        (caches, futures::future::join_all(watches).map(drop))
    }

    pub async fn filled(&self) {
        let Self {
            backups,
            restores,
            schedules,
            connections,
            stores,
            jobs,
            pods,
            ..
        } = self;
        let runs = async {
            tokio::try_join!(
                backups.wait_until_ready(),
                restores.wait_until_ready(),
                schedules.wait_until_ready()
            )
        };
        let settings =
            async { tokio::try_join!(connections.wait_until_ready(), stores.wait_until_ready()) };
        tokio::try_join!(
            runs,
            settings,
            jobs.wait_until_ready(),
            pods.wait_until_ready()
        )
        .ok();
    }

    /// The newest pod of a Job.
    pub fn pod_of(&self, job: &Job) -> Option<Arc<Pod>> {
        let is_its = |pod: &Arc<Pod>| pg_api::object::is_owned_by(&**pod, job);
        self.pods
            .state()
            .into_iter()
            .filter(is_its)
            .max_by_key(|pod| pod.creation_timestamp())
    }

    fn backup_changed(&self, backup: &Backup, is_news: bool) {
        self.backups.wake(backup, &backup.name_any());
        if is_news && backup.phase().is_final() {
            self.wake_cluster(backup, &backup.spec.connection);
        }
        if backup.phase() != Phase::Running || backup.metadata.deletion_timestamp.is_some() {
            backup
                .spec
                .schedule
                .iter()
                .for_each(|schedule| self.schedules.wake(backup, schedule));
        }
        if is_news && backup.spec.folder.is_none() && has_left_its_turn(backup) {
            self.wake_waiting();
        }
    }

    fn restore_changed(&self, restore: &Restore, is_news: bool) {
        self.restores.wake(restore, &restore.name_any());
        self.child_changed(restore, is_news);
        if is_news && has_left_its_turn(restore) {
            self.wake_waiting();
            if let Some(backup) = self.backups.named(restore, &restore.spec.source.backup) {
                self.backup_changed(&backup, false);
            }
        }
    }

    fn settings_changed(&self, settings: &impl Object, is_news: bool) {
        if is_news {
            self.wake_waiting();
            self.schedules
                .wake_all(|schedule| schedule.metadata.namespace == settings.meta().namespace);
        }
    }

    /// Only one that there is, since nothing takes wakes off the queue while clusters are left out.
    fn wake_cluster(&self, beside: &impl Object, name: &str) {
        if self.clusters.all.named(beside, name).is_some() {
            self.clusters.all.wake(beside, name);
        }
    }

    fn wake_waiting(&self) {
        self.backups
            .wake_all(|backup| is_waiting(backup) && backup.spec.folder.is_none());
        self.restores.wake_all(is_waiting);
    }

    fn child_changed(&self, child: &impl Object, _: bool) {
        let Some(name) = child.annotations().get(names::ANNOTATION_RUN_NAME) else {
            return;
        };
        match child
            .labels()
            .get(names::LABEL_RUN_KIND)
            .map(String::as_str)
        {
            Some(Backup::NOUN) => self.backups.wake(child, name),
            Some(Restore::NOUN) => self.restores.wake(child, name),
            Some("schedule") => self.schedules.wake(child, name),
            Some("store") => self.stores.wake(child, name),
            Some("cluster") => self.wake_cluster(child, name),
            Some("connection") => self.connections.wake(child, name),
            _ => {}
        }
    }
}

fn is_waiting<R: Run>(run: &R) -> bool {
    run.phase() == Phase::Pending && run.run_status().is_none_or(|status| status.job.is_none())
}

fn has_left_its_turn(run: &impl Run) -> bool {
    run.phase().is_final()
        || run
            .problem()
            .is_some_and(|reason| reason != pg_api::Reason::Queued)
}

struct Watch<'a> {
    client: &'a Client,
    scope: Option<&'a str>,
    caches: &'a Arc<Caches>,
}

impl Watch<'_> {
    /// `changed` is told whether the change is news, or only part of a listing. It sees the cache with the change in it.
    fn start<K: Object>(
        &self,
        mut writer: Writer<K>,
        label: Option<&str>,
        changed: impl Fn(&Caches, &K, bool) + 'static,
    ) -> LocalBoxFuture<'static, ()> {
        let client = self.client.clone();
        let api = if let Some(namespace) = self.scope {
            Api::namespaced(client, namespace)
        } else {
            Api::all(client)
        };
        let config = watcher::Config {
            label_selector: label.map(Into::into),
            ..Default::default()
        }
        .page_size(200);
        let caches = self.caches.clone();
        let events = watcher(api, config)
            .default_backoff()
            .try_filter_map(|event| std::future::ready(Ok(lean(event))));
        let handle = move |event: Result<watcher::Event<K>, watcher::Error>| {
            let is_a_renewal = matches!(&event, Ok(watcher::Event::Apply(new)) if is_only_renewed(new, &writer.as_reader()));
            match event.inspect(|event| writer.apply_watcher_event(event)) {
                Ok(_) if is_a_renewal => {}
                Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => {
                    changed(&caches, &object, true)
                }
                Ok(watcher::Event::InitDone) => writer
                    .as_reader()
                    .state()
                    .iter()
                    .for_each(|o| changed(&caches, o, false)),
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(kind = %K::kind(&()), "a watch failed, and will be resumed: {error}")
                }
            }
            std::future::ready(())
        };
        events.for_each(handle).boxed_local()
    }
}

/// Leaves out what no reconciler reads, and an object that cannot be parsed, which would hold up its whole kind.
fn lean<K: Object>(event: watcher::Event<DeserializeGuard<K>>) -> Option<watcher::Event<K>> {
    let read = |guard: DeserializeGuard<K>| {
        let mut object = guard.0.inspect_err(|bad| {
            let (namespace, name) = (&bad.metadata.namespace, &bad.metadata.name);
            tracing::warn!(kind = %K::kind(&()), namespace, name, "cannot be read, and is left alone: {}", bad.error);
        }).ok()?;
        object.meta_mut().managed_fields = None;
        object
            .annotations_mut()
            .remove("kubectl.kubernetes.io/last-applied-configuration");
        Some(object)
    };
    match event {
        watcher::Event::Apply(guard) => read(guard).map(watcher::Event::Apply),
        watcher::Event::Delete(guard) => read(guard).map(watcher::Event::Delete),
        watcher::Event::InitApply(guard) => read(guard).map(watcher::Event::InitApply),
        watcher::Event::Init => Some(watcher::Event::Init),
        watcher::Event::InitDone => Some(watcher::Event::InitDone),
    }
}

/// A primary renews its Lease every second, and all that a Lease tells us is in its metadata.
fn is_only_renewed<K: Object>(new: &K, store: &Store<K>) -> bool {
    let is_alike = |old: Arc<K>| {
        (old.annotations(), old.owner_references(), old.uid())
            == (new.annotations(), new.owner_references(), new.uid())
    };
    K::kind(&()) == "Lease" && store.get(&ObjectRef::from_obj(new)).is_some_and(is_alike)
}
