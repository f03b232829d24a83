//! Decides whether a connection is safely backed up, from the objects alone.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::last_of_another_server;
use pg_api::cluster::SYNCHRONOUS;
use pg_api::health::{self, History};
use pg_api::protection::Protection;
use pg_api::{
    Backup, BackupSchedule, BackupStore, Phase, PostgresCluster, PostgresConnection, Run, condition,
};
use serde::Serialize;

use super::failures::Failures;
use super::gaps;
use crate::backup::latest::warnings;
use crate::connection::notifications::undelivered;
use crate::kind::nightly_schedule_arguments;
use crate::output::findings::{Finding, FormatCommand};

const RECENT_BACKUPS_SHOWN: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    pub namespace: String,
    pub name: String,
    pub last_good_backup: Option<String>,
    pub last_good_backup_at: Option<Timestamp>,
    /// How many stores have the last good backup.
    pub copies: usize,
    pub last_verified_at: Option<Timestamp>,
    pub next_run_at: Option<Timestamp>,
    /// Oldest first.
    pub recent: Vec<Phase>,
    pub findings: Vec<Finding>,
}

/// The objects of one namespace, or of all namespaces.
pub struct Objects<'a> {
    pub backups: &'a [Backup],
    pub schedules: &'a [BackupSchedule],
    pub stores: &'a [BackupStore],
}

pub fn connection(
    connection: &PostgresConnection,
    objects: &Objects,
    now: Timestamp,
    command: FormatCommand,
) -> Assessment {
    let name = connection.name_any();
    let backups = in_namespace_of(connection, objects.backups);
    let stores = in_namespace_of(connection, objects.stores);
    let protection = Protection::of(connection, backups.iter().copied(), Some(&stores));
    let history = &protection.history;
    let last_good = history.last_success();
    let good = good_backups(&protection);
    let store_flag = store_flag(&stores, last_good);

    let schedules = health::schedules_of(objects.schedules, connection);
    let mut complete_schedules = schedules.clone();
    complete_schedules.retain(|schedule| {
        let selection = &schedule.spec.backup.selection;
        protection.subject.is_taken_by(selection)
    });
    let max_age = health::overdue_after(connection, &complete_schedules, now);
    let needs_backups = max_age.is_some();
    let next_run_at = complete_schedules
        .iter()
        .filter(|schedule| !schedule.spec.suspend)
        .filter_map(|schedule| schedule.cron().ok()?.next_after(now))
        .min();

    let mut findings = Vec::new();
    if let Some(max_age) = max_age {
        let missing =
            gaps::missing_backup(connection, &protection, &store_flag, max_age, now, command);
        findings.extend(missing.or_else(|| gaps::lost_backup(connection, &protection, command)));
    }
    let mut failures = Failures::default();
    failures.add_checks(connection, &stores, history);
    failures.add_backups(history, command);
    for schedule in &schedules {
        failures.add_schedule(schedule, &backups, command);
    }
    findings.extend(failures.into_findings(&name));
    findings.extend(undelivered(connection, &name));
    findings.extend(server_change(&name, &good, command));
    findings.extend(lost_rows(&name, last_good, &good));
    if needs_backups && next_run_at.is_none() {
        let mut note = no_schedule(&name, &schedules, &complete_schedules, &store_flag, command);
        if let Some(reason) = &connection.spec.opt_out {
            note.message += &format!("; it has opted out of policies: {reason:?}");
        }
        findings.push(note);
    }
    if let Some(backup) = last_good
        && history.last_verified_at().is_none()
    {
        let verify = command(&format!("backup verify {}", backup.name_any()));
        let message = "no backup has been verified by a restore yet";
        findings.push(Finding::note(&name, message, verify));
    }
    if needs_backups && last_good.is_some() {
        let left_out =
            gaps::databases_left_out(connection, &protection, &backups, &stores, command);
        findings.extend(left_out);
        findings.extend(gaps::databases_in_no_backup(
            connection,
            &protection,
            &backups,
            &stores,
            &store_flag,
            command,
        ));
    }
    Assessment {
        namespace: connection.namespace().unwrap_or_default(),
        name,
        last_good_backup: last_good.map(ResourceExt::name_any),
        last_good_backup_at: last_good.map(Backup::started_at),
        copies: protection.copies(),
        last_verified_at: history.last_verified_at(),
        next_run_at,
        recent: recent_phases(history),
        findings,
    }
}

fn in_namespace_of<'a, K: ResourceExt>(
    connection: &PostgresConnection,
    objects: &'a [K],
) -> Vec<&'a K> {
    let namespace = &connection.metadata.namespace;
    objects
        .iter()
        .filter(|object| object.meta().namespace == *namespace)
        .collect()
}

/// The `--store` flag for a command that takes backups. It is empty if there is no choice.
fn store_flag(stores: &[&BackupStore], last_good: Option<&Backup>) -> String {
    if stores.len() <= 1 {
        return String::new();
    }
    match last_good {
        Some(backup) => format!(" --store {}", backup.spec.store),
        None => " --store STORE".into(),
    }
}

/// The connection's good backups, whether or not they protect it.
fn good_backups<'a>(protection: &Protection<'a>) -> History<'a> {
    let counted = protection.history.0.iter().copied();
    let not_counted = protection.passed_over.iter().map(|(backup, _)| *backup);
    History::new(counted.chain(not_counted).filter(|backup| backup.is_good()))
}

fn lost_rows(connection: &str, last_good: Option<&Backup>, good: &History) -> Option<Finding> {
    let message = warnings::lost_rows(last_good?, &good.0)?;
    let hint = "if the rows were lost by accident, restore that older backup by its name";
    Some(Finding::note(connection, message, hint))
}

fn server_change(connection: &str, good: &History, command: FormatCommand) -> Option<Finding> {
    let older = last_of_another_server(&good.0)?;
    let is_in_its_archive = |backup: &&Backup| {
        backup.spec.archive.is_some() && backup.started_at() <= older.started_at()
    };
    let remedy = if older.is_physical() || good.0.iter().any(is_in_its_archive) {
        gaps::how_to_recover(connection, command)
    } else {
        format!("your data is in backup {:?}", older.name_any())
    };
    let name = older.name_any();
    let hint = format!("if the database was lost and set up again, {remedy}");
    let major = good.0.first()?.major();
    if major > older.major() {
        let message = format!(
            "its backups after {name:?} are of PostgreSQL {major}, and no longer of {}",
            older.major()
        );
        let hint = format!("after an upgrade there is nothing to do; {hint}");
        return Some(Finding::note(connection, message, hint));
    }
    let message = format!("its backups after {name:?} are of ANOTHER SERVER");
    Some(Finding::note(connection, message, hint))
}

/// For a connection that has no active schedule of complete backups. `complete` lists the suspended
/// ones.
fn no_schedule(
    connection: &str,
    all: &[&BackupSchedule],
    complete: &[&BackupSchedule],
    store_flag: &str,
    command: FormatCommand,
) -> Finding {
    let message = if all.len() > complete.len() {
        "no schedule will back it up completely"
    } else {
        "no schedule will back it up"
    };
    let arguments = match complete.first() {
        Some(suspended) => match &suspended.spec.backup.archive {
            Some(archive) => format!("archive resume {archive}"),
            None => format!("schedule resume {}", suspended.name_any()),
        },
        None => nightly_schedule_arguments(connection) + store_flag,
    };
    Finding::note(connection, message, command(&arguments))
}

/// Oldest first. A copy of a backup does not count as another backup.
fn recent_phases(history: &History) -> Vec<Phase> {
    let mut backups = history.0.clone();
    backups.dedup_by(|copy, first| {
        first.written_folder().is_some() && copy.written_folder() == first.written_folder()
    });
    backups.truncate(RECENT_BACKUPS_SHOWN);
    let phase = |backup: &Backup| match backup.phase() {
        Phase::Succeeded if !backup.is_good() => Phase::Failed,
        phase => phase,
    };
    backups.into_iter().rev().map(phase).collect()
}

/// A finding about the cluster itself. Its backups are assessed with its connection.
pub fn cluster(cluster: &PostgresCluster, name: &str) -> Option<Finding> {
    let subject = format!("cluster {name}");
    let ready = condition::find_ready(cluster.conditions())?;
    if let Some(failure) = condition::failure(ready) {
        return Some(Finding::problem(&subject, failure.cause, failure.hint));
    }
    if ready.status != "True" {
        return Some(Finding::note(&subject, &ready.message, ""));
    }
    let synchronous = condition::find(cluster.conditions(), SYNCHRONOUS)?;
    if synchronous.status != "True" {
        return Some(Finding::note(&subject, &synchronous.message, ""));
    }
    None
}

#[cfg(test)]
mod tests;
