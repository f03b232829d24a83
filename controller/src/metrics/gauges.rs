//! The gauges of connections, schedules and clusters. They are computed from the caches at each
//! scrape. So they are correct after a restart, and disappear when their object is deleted.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::cluster::WRITABLE;
use pg_api::condition::{self, COPIED, NOTIFIED, UP_TO_DATE, VERIFIED};
use pg_api::health::{self, History};
use pg_api::protection::Protection;
use pg_api::{
    Backup, BackupSchedule, BackupStore, Phase, PostgresCluster, PostgresConnection, Run,
};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::caches::{Caches, borrowed};

pub type Labels = Vec<(&'static str, String)>;

/// The gauges of one scrape, by name.
#[derive(Default)]
pub struct Gauges(BTreeMap<String, GaugeFamily>);

struct GaugeFamily {
    help: &'static str,
    values: Family<Labels, Gauge>,
}

impl Gauges {
    pub fn set(&mut self, name: &str, help: &'static str, labels: &Labels, value: i64) {
        let family = self.0.entry(name.into()).or_insert_with(|| GaugeFamily {
            help,
            values: Family::default(),
        });
        family.values.get_or_create(labels).set(value);
    }

    pub fn register(self, registry: &mut Registry) {
        for (name, family) in self.0 {
            registry.register(name, family.help, family.values);
        }
    }

    pub fn add_scope(&mut self, caches: &Caches) {
        let backups = caches.backups.all();
        let mut by_namespace: HashMap<_, Vec<&Backup>> = HashMap::new();
        for backup in &backups {
            let namespace = backup.namespace();
            by_namespace.entry(namespace).or_default().push(backup);
        }
        let backups_in = |namespace| by_namespace.get(&namespace).cloned().unwrap_or_default();
        let schedules = caches.schedules.all();
        let schedules = borrowed(&schedules);
        let stores = caches.stores.all();
        let stores = borrowed(&stores);

        for connection in caches.connections.all() {
            let backups = backups_in(connection.namespace());
            self.add_connection(&connection, backups, &schedules, &stores);
        }
        for schedule in &schedules {
            self.add_schedule(schedule, backups_in(schedule.namespace()));
        }
        for cluster in caches.clusters.all() {
            self.add_cluster(&cluster);
        }
        for archive in caches.archives.all() {
            super::archive::add(self, &archive, Timestamp::now());
        }
    }

    fn add_connection(
        &mut self,
        connection: &PostgresConnection,
        backups: Vec<&Backup>,
        all_schedules: &[&BackupSchedule],
        stores: &[&BackupStore],
    ) {
        let labels = labels_of("connection", connection);
        let protection = Protection::of(connection, backups, Some(stores));
        let mut schedules = health::schedules_of(all_schedules.iter().copied(), connection);
        self.add_history("connection", &labels, &protection.history, &schedules);
        self.set(
            "connection_created_timestamp_seconds",
            "When the connection was created",
            &labels,
            seconds_or_zero(connection.creation_timestamp().map(|time| time.0)),
        );
        self.set(
            "connection_copies",
            "How many stores have the newest good backup",
            &labels,
            protection.copies() as i64,
        );
        let conditions = connection
            .status
            .as_ref()
            .map_or(&[][..], |status| &status.conditions);
        self.set(
            "connection_notification_failed",
            "1 when the last notification was not delivered",
            &labels,
            condition::is_false(conditions, NOTIFIED).into(),
        );
        schedules.retain(|schedule| {
            let selection = &schedule.spec.backup.selection;
            protection.subject.is_taken_by(selection)
        });
        if let Some(seconds) = health::overdue_after(connection, &schedules, Timestamp::now()) {
            self.set(
                "connection_overdue_after_seconds",
                "How old the connection's newest good backup may be",
                &labels,
                seconds,
            );
        }
    }

    fn add_schedule(&mut self, schedule: &BackupSchedule, mut backups: Vec<&Backup>) {
        let labels = labels_of("schedule", schedule);
        backups.retain(|backup| schedule.has_made(backup));
        self.add_history("schedule", &labels, &History::new(backups), &[schedule]);
        self.set(
            "schedule_copy_failed",
            "1 when the newest good backup cannot be copied to the second store",
            &labels,
            condition::is_false(schedule.conditions(), COPIED).into(),
        );
        let is_behind = condition::is_false(schedule.conditions(), UP_TO_DATE);
        self.set(
            "schedule_behind",
            "1 when a due backup is missing or has failed",
            &labels,
            is_behind.into(),
        );
    }

    fn add_cluster(&mut self, cluster: &PostgresCluster) {
        let labels = labels_of("cluster", cluster);
        let status = cluster.status.clone().unwrap_or_default();
        self.set(
            "cluster_instances",
            "How many instances the cluster's spec asks for",
            &labels,
            cluster.spec.instances.into(),
        );
        self.set(
            "cluster_ready_instances",
            "How many instances are the primary or stream from it",
            &labels,
            status.ready_instances.into(),
        );
        self.set(
            "cluster_writable",
            "1 when the primary can commit",
            &labels,
            condition::is_true(&status.conditions, WRITABLE).into(),
        );
        self.set(
            "cluster_term",
            "A number that grows with each election of a primary",
            &labels,
            status.term,
        );
        for member in status.members {
            let labels = with_label(&labels, "member", member.name);
            let is_primary = member.role == "primary";
            self.set(
                "cluster_member_primary",
                "1 for the primary",
                &labels,
                is_primary.into(),
            );
            if let Some(lag) = member.lag_bytes {
                self.set(
                    "cluster_member_lag_bytes",
                    "Bytes of WAL that a replica has not replayed yet",
                    &labels,
                    lag,
                );
            }
        }
    }

    /// The gauges that both connections and schedules have. Their names begin with `kind`.
    fn add_history(
        &mut self,
        kind: &str,
        labels: &Labels,
        history: &History,
        schedules: &[&BackupSchedule],
    ) {
        let last_success = history.last_success();
        let started = seconds_or_zero(last_success.map(Backup::started_at));
        self.set(
            &format!("{kind}_last_success_timestamp_seconds"),
            "When the newest good backup began, or 0",
            labels,
            started,
        );
        self.set(
            &format!("{kind}_last_verification_timestamp_seconds"),
            "When a backup last passed a full verification, or 0",
            labels,
            seconds_or_zero(history.last_verified_at()),
        );
        // A schedule has this condition only while a verification has failed.
        let schedule_reports_failure = schedules
            .iter()
            .any(|schedule| condition::find(schedule.conditions(), VERIFIED).is_some());
        let has_failed = history.failed_verification().is_some() || schedule_reports_failure;
        self.set(
            &format!("{kind}_verification_failed"),
            "1 from a failed verification until a newer backup passes",
            labels,
            has_failed.into(),
        );
        if let Some(status) = last_success.and_then(|backup| backup.status.as_ref()) {
            let completed = seconds_or_zero(status.run.completed_at.as_ref().map(|time| time.0));
            self.set(
                &format!("{kind}_last_backup_duration_seconds"),
                "How long the newest good backup took",
                labels,
                completed - started,
            );
            self.set(
                &format!("{kind}_last_backup_size_bytes"),
                "The size of the newest good backup",
                labels,
                status.bytes.unwrap_or_default(),
            );
        }
        self.add_failures(kind, labels, history);
    }

    fn add_failures(&mut self, kind: &str, labels: &Labels, history: &History) {
        // Newest first, like the history.
        let mut starts_by_reason: HashMap<String, Vec<Timestamp>> = HashMap::new();
        for backup in &history.0 {
            if backup.phase() == Phase::Failed {
                let reason = backup.problem().map(|reason| reason.to_string());
                let starts = starts_by_reason.entry(reason.unwrap_or_default());
                starts.or_default().push(backup.started_at());
            }
        }
        for (reason, starts) in starts_by_reason {
            let labels = with_label(labels, "reason", reason);
            self.set(
                &format!("{kind}_failed_backups"),
                "How many failed Backup objects exist",
                &labels,
                starts.len() as i64,
            );
            self.set(
                &format!("{kind}_last_failure_timestamp_seconds"),
                "When the newest failed backup began",
                &labels,
                seconds_or_zero(starts.first().copied()),
            );
        }
    }
}

pub fn labels_of(kind: &'static str, object: &impl ResourceExt) -> Labels {
    vec![
        ("namespace", object.namespace().unwrap_or_default()),
        (kind, object.name_any()),
    ]
}

fn with_label(labels: &Labels, name: &'static str, value: String) -> Labels {
    let mut labels = labels.clone();
    labels.push((name, value));
    labels
}

pub fn seconds_or_zero(time: Option<Timestamp>) -> i64 {
    time.map_or(0, Timestamp::as_second)
}
