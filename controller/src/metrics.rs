//! Metrics. Those of backups are worked out from the caches at each scrape, so they are right after a restart, and
//! go when their connection or schedule does.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::cluster::WRITABLE;
use pg_api::condition::{self, UP_TO_DATE, VERIFIED};
use pg_api::health::{self, History};
use pg_api::protection::Protection;
use pg_api::{Backup, BackupSchedule, Phase, PostgresCluster, Run};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::caches::Caches;
use crate::context::lock;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    is_leader: AtomicBool,
    scopes: Mutex<Vec<Arc<Caches>>>,
    reconciles: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (is_leader, scopes, reconciles) = Default::default();
        let histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        Self {
            is_leader,
            scopes,
            reconciles,
            durations: Family::new_with_constructor(histogram),
        }
    }
}

impl Metrics {
    pub fn lead(&self) {
        self.is_leader.store(true, Relaxed);
    }

    /// For caches that are full. Half-filled ones would show connections with no backups.
    pub fn cover(&self, caches: Arc<Caches>) {
        lock(&self.scopes).push(caches);
    }

    pub fn is_loading(&self) -> bool {
        self.is_leader.load(Relaxed) && lock(&self.scopes).is_empty()
    }

    pub fn reconciled(&self, kind: &str, is_ok: bool, took: Duration) {
        let result = if is_ok { "success" } else { "error" };
        self.reconciles
            .get_or_create(&vec![("kind", kind.into()), ("result", result.into())])
            .inc();
        self.durations
            .get_or_create(&vec![("kind", kind.into())])
            .observe(took.as_secs_f64());
    }

    pub fn render(&self) -> String {
        let mut gauges = Gauges::default();
        gauges.set(
            "leader",
            "1 on the replica that leads",
            &vec![],
            self.is_leader.load(Relaxed).into(),
        );
        lock(&self.scopes)
            .iter()
            .for_each(|caches| gauges.of_scope(caches));
        let mut registry = Registry::with_prefix("kubectl_pg");
        registry.register(
            "reconciles",
            "Reconciles, by kind and result",
            self.reconciles.clone(),
        );
        registry.register(
            "reconcile_duration_seconds",
            "How long reconciles take",
            self.durations.clone(),
        );
        gauges
            .0
            .into_iter()
            .for_each(|(name, (help, family))| registry.register(name, help, family));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).ok();
        text
    }
}

#[derive(Default)]
struct Gauges(BTreeMap<String, (&'static str, Family<Labels, Gauge>)>);

impl Gauges {
    fn set(&mut self, name: &str, help: &'static str, labels: &Labels, value: i64) {
        self.0
            .entry(name.into())
            .or_insert((help, Family::default()))
            .1
            .get_or_create(labels)
            .set(value);
    }

    fn of_scope(&mut self, caches: &Caches) {
        let (backups, schedules) = (caches.backups.state(), caches.schedules.state());
        let mut by_namespace: HashMap<_, Vec<&Backup>> = HashMap::new();
        backups.iter().for_each(|backup| {
            by_namespace
                .entry(&backup.metadata.namespace)
                .or_default()
                .push(backup)
        });
        let beside = |namespace| by_namespace.get(&namespace).cloned().unwrap_or_default();
        let stores = caches.stores.state();
        let stores = Vec::from_iter(stores.iter().map(|store| &**store));
        let connections = caches.connections.state();
        for connection in &connections {
            let labels = vec![
                ("namespace", connection.namespace().unwrap_or_default()),
                ("connection", connection.name_any()),
            ];
            let protection = Protection::of(
                connection,
                beside(&connection.metadata.namespace),
                Some(&stores),
            );
            let mut own =
                health::schedules_of(schedules.iter().map(|schedule| &**schedule), connection);
            self.of_history("connection", &labels, &protection.history, &own);
            let created = connection
                .creation_timestamp()
                .map_or(0, |time| time.0.as_second());
            self.set(
                "connection_created_timestamp_seconds",
                "When it was created",
                &labels,
                created,
            );
            own.retain(|schedule| {
                protection
                    .subject
                    .is_taken_by(&schedule.spec.backup.selection)
            });
            if let Some(seconds) = health::overdue_after(connection, &own, Timestamp::now()) {
                self.set(
                    "connection_overdue_after_seconds",
                    "How old its newest good backup may be",
                    &labels,
                    seconds,
                );
            }
        }
        for schedule in &schedules {
            let labels = vec![
                ("namespace", schedule.namespace().unwrap_or_default()),
                ("schedule", schedule.name_any()),
            ];
            let made = beside(&schedule.metadata.namespace)
                .into_iter()
                .filter(|backup| schedule.has_made(backup));
            self.of_history("schedule", &labels, &History::new(made), &[schedule]);
            let is_behind = condition::find(schedule.conditions(), UP_TO_DATE)
                .is_some_and(|found| found.status == "False");
            self.set(
                "schedule_behind",
                "1 when a due backup is missing or has failed",
                &labels,
                is_behind.into(),
            );
        }
        caches
            .clusters
            .all
            .state()
            .iter()
            .for_each(|cluster| self.of_cluster(cluster));
    }

    fn of_cluster(&mut self, cluster: &PostgresCluster) {
        let labels = vec![
            ("namespace", cluster.namespace().unwrap_or_default()),
            ("cluster", cluster.name_any()),
        ];
        let status = cluster.status.clone().unwrap_or_default();
        let is_writable = condition::is_true(&status.conditions, WRITABLE);
        self.set(
            "cluster_instances",
            "How many instances its spec asks for",
            &labels,
            cluster.spec.instances.into(),
        );
        self.set(
            "cluster_ready_instances",
            "How many are the primary or follow it",
            &labels,
            status.ready_instances.into(),
        );
        self.set(
            "cluster_writable",
            "1 when the primary can commit",
            &labels,
            is_writable.into(),
        );
        self.set(
            "cluster_term",
            "It grows with each election of a primary",
            &labels,
            status.term,
        );
        for member in status.members {
            let labels = [labels.clone(), vec![("member", member.name)]].concat();
            self.set(
                "cluster_member_primary",
                "1 for the primary",
                &labels,
                (member.role == "primary").into(),
            );
            member.lag_bytes.into_iter().for_each(|lag| {
                self.set(
                    "cluster_member_lag_bytes",
                    "WAL that a replica has yet to replay",
                    &labels,
                    lag,
                )
            });
        }
    }

    fn of_history(
        &mut self,
        of: &str,
        labels: &Labels,
        history: &History,
        schedules: &[&BackupSchedule],
    ) {
        let mut set = |name, help, labels: &Labels, value| {
            self.set(&format!("{of}_{name}"), help, labels, value)
        };
        let (last, second) = (history.last_success(), |time: Option<Timestamp>| {
            time.map_or(0, Timestamp::as_second)
        });
        let began = second(last.map(Backup::started_at));
        set(
            "last_success_timestamp_seconds",
            "When the newest good backup began, or 0",
            labels,
            began,
        );
        let verified = second(history.last_verified_at());
        set(
            "last_verification_timestamp_seconds",
            "When a restore last proved a backup, or 0",
            labels,
            verified,
        );
        let says_so =
            |schedule: &&BackupSchedule| condition::find(schedule.conditions(), VERIFIED).is_some();
        let has_failed = history.failed_verification().is_some() || schedules.iter().any(says_so);
        set(
            "verification_failed",
            "1 from a failed verification until a newer backup passes",
            labels,
            has_failed.into(),
        );
        if let Some(status) = last.and_then(|backup| backup.status.as_ref()) {
            let took = second(status.run.completed_at.as_ref().map(|time| time.0)) - began;
            set(
                "last_backup_duration_seconds",
                "How long the newest good backup took",
                labels,
                took,
            );
            set(
                "last_backup_size_bytes",
                "The size of the newest good backup",
                labels,
                status.bytes.unwrap_or_default(),
            );
        }
        let mut failures: HashMap<_, Vec<_>> = HashMap::new();
        for backup in history
            .0
            .iter()
            .filter(|backup| backup.phase() == Phase::Failed)
        {
            failures
                .entry(backup.problem().map(|reason| reason.to_string()))
                .or_default()
                .push(backup.started_at());
        }
        for (reason, times) in failures {
            let labels = [labels.clone(), vec![("reason", reason.unwrap_or_default())]].concat();
            set(
                "failed_backups",
                "The failed Backup objects that there are",
                &labels,
                times.len() as i64,
            );
            set(
                "last_failure_timestamp_seconds",
                "When the newest of them began",
                &labels,
                second(times.first().copied()),
            );
        }
    }
}
