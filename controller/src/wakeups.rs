//! Which objects need a reconcile when some object changes.

use k8s_openapi::api::core::v1::LimitRange;
use pg_api::condition::{self, VERIFIED};
use pg_api::{
    Backup, BackupSchedule, BackupStore, Object, Phase, PostgresCluster, PostgresConnection,
    Restore, Run, WalArchive,
};
use pg_core::Reason;

use crate::caches::Caches;
use crate::child::{self, parent};

/// Why a handler is called.
#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    /// The object was created, changed or deleted.
    Change,
    /// The object is one of a full listing. The handler skips the wake-ups that search a whole
    /// cache, because it is called for every object.
    Listing,
}

pub type Handler<K> = fn(&Caches, &K, Trigger);

pub fn on_backup(caches: &Caches, backup: &Backup, trigger: Trigger) {
    wake_backup_and_schedule(caches, backup);
    if trigger == Trigger::Listing {
        return;
    }
    if backup.phase() != Phase::Running {
        wake_notifier(caches, backup, &backup.spec.connection);
    }
    if backup.phase().is_final() {
        wake_copies_and_original(caches, backup);
        wake_copying_schedules(caches, backup);
        wake_stores_in_doubt(caches, backup);
        caches.policies.wake();
        // A cluster's connection has the cluster's name.
        wake_cluster(caches, backup, &backup.spec.connection);
    }
    if !backup.is_import() && has_left_the_queue(backup) {
        wake_waiting_runs(caches);
    }
}

pub fn on_restore(caches: &Caches, restore: &Restore, trigger: Trigger) {
    caches.restores.wake(restore);
    on_child(caches, restore, trigger);
    if trigger == Trigger::Change && has_left_the_queue(restore) {
        wake_stores_in_doubt(caches, restore);
        wake_waiting_runs(caches);
        if let Some(backup) = caches.backups.named(restore, &restore.spec.source.backup) {
            wake_backup_and_schedule(caches, &backup);
        }
    }
}

pub fn on_schedule(caches: &Caches, schedule: &BackupSchedule, trigger: Trigger) {
    caches.schedules.wake(schedule);
    caches.policies.wake();
    wake_notifier(caches, schedule, &schedule.spec.backup.connection);
    on_child(caches, schedule, trigger);
}

pub fn on_connection(caches: &Caches, connection: &PostgresConnection, trigger: Trigger) {
    caches.connections.wake(connection);
    caches.policies.wake();
    on_child(caches, connection, trigger);
    if trigger == Trigger::Change {
        wake_users_of_settings(caches, connection);
    }
}

pub fn on_store(caches: &Caches, store: &BackupStore, trigger: Trigger) {
    caches.stores.wake(store);
    caches.policies.wake();
    if trigger == Trigger::Change {
        wake_users_of_settings(caches, store);
    }
}

pub fn on_archive(caches: &Caches, archive: &WalArchive, trigger: Trigger) {
    // One that has the same folder waits until this one is gone.
    caches
        .archives
        .wake_where(|other| other.has_the_folder_of(archive));
    caches.policies.wake();
    wake_notifier(caches, archive, &archive.spec.connection);
    on_child(caches, archive, trigger);
}

pub fn on_limit_range(caches: &Caches, range: &LimitRange, _: Trigger) {
    wake_schedules_beside(caches, range);
}

pub fn on_cluster(caches: &Caches, cluster: &PostgresCluster, _: Trigger) {
    caches.clusters.wake(cluster);
    caches.policies.wake();
}

/// Wakes the resource that the object was made for, if there is one.
pub fn on_child(caches: &Caches, object: &impl Object, _: Trigger) {
    let Some(name) = child::parent_name(object) else {
        return;
    };
    match child::parent_kind(object) {
        Some(Backup::NOUN) => caches.backups.wake_named(object, name),
        Some(Restore::NOUN) => caches.restores.wake_named(object, name),
        Some(parent::SCHEDULE) => caches.schedules.wake_named(object, name),
        Some(parent::ARCHIVE) => caches.archives.wake_named(object, name),
        Some(parent::STORE) => caches.stores.wake_named(object, name),
        Some(parent::CONNECTION) => caches.connections.wake_named(object, name),
        Some(parent::CLUSTER) => wake_cluster(caches, object, name),
        _ => {}
    }
}

/// A running backup reports its progress often, and that does not concern its schedule or archive.
fn wake_backup_and_schedule(caches: &Caches, backup: &Backup) {
    caches.backups.wake(backup);
    let is_deleted = backup.metadata.deletion_timestamp.is_some();
    if let Some(schedule) = &backup.spec.schedule
        && (backup.phase() != Phase::Running || is_deleted)
    {
        caches.schedules.wake_named(backup, schedule);
    }
    if backup.is_physical() && (backup.phase() != Phase::Running || is_deleted) {
        caches
            .archives
            .wake_where(|archive| archive.has_base(backup));
    }
}

/// Copies share their verdicts, and a deletion and a copy of the same data wait for each other.
fn wake_copies_and_original(caches: &Caches, backup: &Backup) {
    let has_verdict = condition::find(backup.conditions(), VERIFIED).is_some();
    let is_being_deleted = backup.metadata.deletion_timestamp.is_some();
    if !backup.was_copied() && !has_verdict && !is_being_deleted {
        return;
    }
    let is_related = |other: &Backup| {
        other.has_the_data_of(backup)
            || other.metadata.name == backup.spec.copy_of
            || (other.is_copy() && !other.phase().is_final())
    };
    caches.backups.wake_where(|other| {
        other.metadata.namespace == backup.metadata.namespace && is_related(other)
    });
}

/// A copy that was made by hand counts for a schedule too.
fn wake_copying_schedules(caches: &Caches, backup: &Backup) {
    if backup.was_copied() {
        caches.schedules.wake_where(|schedule| {
            schedule.metadata.namespace == backup.metadata.namespace
                && schedule.spec.copy_to.is_some()
        });
    }
}

fn wake_stores_in_doubt(caches: &Caches, run: &impl Run) {
    if run.problem() == Some(Reason::BucketNotFound) {
        caches
            .stores
            .wake_where(|store| store.metadata.namespace == run.meta().namespace);
    }
}

fn wake_notifier(caches: &Caches, neighbor: &impl Object, connection: &str) {
    if let Some(connection) = caches.connections.named(neighbor, connection)
        && connection.spec.notify_secret.is_some()
    {
        caches.connections.wake(&connection);
    }
}

/// Wakes what may depend on this connection or store.
fn wake_users_of_settings(caches: &Caches, settings: &impl Object) {
    wake_waiting_runs(caches);
    wake_schedules_beside(caches, settings);
    caches
        .archives
        .wake_where(|archive| archive.metadata.namespace == settings.meta().namespace);
}

fn wake_schedules_beside(caches: &Caches, neighbor: &impl Object) {
    caches
        .schedules
        .wake_where(|schedule| schedule.metadata.namespace == neighbor.meta().namespace);
}

/// Wakes the cluster only if it is in the cache. With `--backups-only` nothing reads the clusters'
/// queue, so it would grow for ever.
fn wake_cluster(caches: &Caches, neighbor: &impl Object, name: &str) {
    if let Some(cluster) = caches.clusters.named(neighbor, name) {
        caches.clusters.wake(&cluster);
    }
}

fn wake_waiting_runs(caches: &Caches) {
    caches
        .backups
        .wake_where(|backup| is_waiting_for_job(backup) && !backup.is_import());
    caches.restores.wake_where(is_waiting_for_job);
}

fn is_waiting_for_job(run: &impl Run) -> bool {
    run.phase() == Phase::Pending && run.run_status().is_none_or(|status| status.job.is_none())
}

/// True if the run has ended or has a problem, so that a queued run may now be able to start.
fn has_left_the_queue(run: &impl Run) -> bool {
    run.phase().is_final() || run.problem().is_some_and(|reason| reason != Reason::Queued)
}
