//! Whether a connection is safe, from the objects alone.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::last_of_another_server;
use pg_api::cluster::SYNCHRONOUS;
use pg_api::condition::{self, READY, UP_TO_DATE, VERIFIED};
use pg_api::health::{self, History};
use pg_api::protection::Protection;
use pg_api::{
    Backup, BackupSchedule, BackupStore, Failure, Phase, PostgresCluster, PostgresConnection,
    Reason, Run,
};
use serde::Serialize;

use super::gaps;
use crate::findings::{Finding, Level};

const RECENT: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    pub namespace: String,
    pub name: String,
    pub last_good_backup: Option<String>,
    pub last_good_backup_at: Option<Timestamp>,
    pub last_verified_at: Option<Timestamp>,
    pub next_run_at: Option<Timestamp>,
    /// Oldest first.
    pub recent: Vec<Phase>,
    pub findings: Vec<Finding>,
}

/// Of one namespace, or of all.
pub struct Objects<'a> {
    pub backups: &'a [Backup],
    pub schedules: &'a [BackupSchedule],
    pub stores: &'a [BackupStore],
}

/// Spells a command for the connection's namespace.
pub type Command<'a> = &'a dyn Fn(&str) -> String;

pub fn connection(
    connection: &PostgresConnection,
    objects: &Objects,
    now: Timestamp,
    command: Command,
) -> Assessment {
    let name = connection.name_any();
    let namespace = &connection.metadata.namespace;
    let backups = Vec::from_iter(
        objects
            .backups
            .iter()
            .filter(|backup| backup.metadata.namespace == *namespace),
    );
    let stores = Vec::from_iter(
        objects
            .stores
            .iter()
            .filter(|store| store.metadata.namespace == *namespace),
    );
    let protection = Protection::of(connection, backups.iter().copied(), Some(&stores));
    let history = &protection.history;
    let good = history.last_success();
    let schedules = health::schedules_of(objects.schedules, connection);
    let mut protecting = schedules.clone();
    protecting.retain(|schedule| {
        protection
            .subject
            .is_taken_by(&schedule.spec.backup.selection)
    });
    let limit = health::overdue_after(connection, &protecting, now);
    let active = protecting.iter().filter(|schedule| !schedule.spec.suspend);
    let next_run_at = active
        .filter_map(|schedule| schedule.cron().ok()?.next_after(now))
        .min();

    let mut findings = Vec::new();
    if let Some(limit) = limit {
        let missing = gaps::missing_backup(connection, &protection, limit, now, command);
        findings.extend(missing.or_else(|| gaps::lost_backup(connection, &protection, command)));
    }
    let mut troubles = Troubles::default();
    troubles.of_settings(connection, &stores, history);
    troubles.of_runs(history, command);
    for schedule in &schedules {
        troubles.of_schedule(schedule, &backups, command);
    }
    findings.extend(
        troubles
            .found
            .into_iter()
            .map(|(_, failure)| Level::Problem.of(&name, failure.cause, failure.hint)),
    );

    let mut note =
        |message: String, hint: String| findings.push(Level::Note.of(&name, message, hint));
    let all_good = history
        .0
        .iter()
        .copied()
        .chain(protection.passed_over.iter().map(|(backup, _)| *backup));
    let all_good = History::new(all_good.filter(|backup| backup.is_good()));
    if let Some(older) = last_of_another_server(&all_good.0) {
        let message = format!(
            "its backups since {:?} are of ANOTHER SERVER",
            older.name_any()
        );
        note(
            message,
            "if the database was lost and set up anew, your data is in that one".into(),
        );
    }
    if limit.is_some() && next_run_at.is_none() {
        let create =
            format!("schedule create {name} --connection {name} --cron '0 2 * * *' --keep-daily 7");
        let resume = protecting
            .first()
            .map(|suspended| format!("schedule resume {}", suspended.name_any()));
        let whole = if schedules.len() > protecting.len() {
            " completely"
        } else {
            ""
        };
        note(
            format!("no schedule will back it up{whole}"),
            command(&resume.unwrap_or(create)),
        );
    }
    if let Some(good) = good.filter(|_| history.last_verified_at().is_none()) {
        note(
            "no restore has proved a backup yet".into(),
            command(&format!("backup verify {}", good.name_any())),
        );
    }
    if limit.is_some() && good.is_some() {
        findings.extend(gaps::databases_in_no_backup(
            connection,
            &protection,
            &backups,
            &stores,
            command,
        ));
    }
    Assessment {
        namespace: connection.namespace().unwrap_or_default(),
        name,
        last_good_backup: good.map(ResourceExt::name_any),
        last_good_backup_at: good.map(Backup::started_at),
        last_verified_at: history.last_verified_at(),
        next_run_at,
        recent: recent(history),
        findings,
    }
}

/// Oldest first. A copy of a backup is not another run.
fn recent(history: &History) -> Vec<Phase> {
    let mut runs = history.0.clone();
    runs.dedup_by(|copy, first| {
        first.written_folder().is_some() && copy.written_folder() == first.written_folder()
    });
    let phase = |backup: &&Backup| match backup.phase() {
        Phase::Succeeded if !backup.is_good() => Phase::Failed,
        phase => phase,
    };
    runs.iter().take(RECENT).rev().map(phase).collect()
}

/// What has failed or is stuck, each with what it is of.
#[derive(Default)]
struct Troubles {
    found: Vec<(String, Failure)>,
}

impl Troubles {
    fn add(&mut self, of: String, failure: Failure) {
        let is_harmless = matches!(failure.reason, Reason::Queued | Reason::Cancelled);
        let is_known = self
            .found
            .iter()
            .any(|(other, known)| *other == of && known.reason == failure.reason);
        if !is_harmless && !is_known {
            let failure = failure.within(&of);
            self.found.push((of, failure));
        }
    }

    fn has(&self, reason: Reason) -> bool {
        self.found
            .iter()
            .any(|(_, failure)| failure.reason == reason)
    }

    /// A backup that has succeeded since outweighs a failed check.
    fn of_settings(
        &mut self,
        connection: &PostgresConnection,
        stores: &[&BackupStore],
        history: &History,
    ) {
        let good = history.last_success();
        let since = good.map_or(Timestamp::MIN, Backup::started_at);
        if let Err(failure) = connection.spec.validate() {
            self.add("its settings".into(), failure);
        } else if let Some(failure) = connection
            .status
            .as_ref()
            .and_then(|status| status.problem_since(since))
        {
            self.add("its last check".into(), failure);
        }
        for store in stores
            .iter()
            .filter(|store| good.is_some_and(|good| good.spec.store == store.name_any()))
        {
            if let Some(failure) = store
                .status
                .as_ref()
                .and_then(|status| status.problem_since(since))
            {
                self.add(format!("store {:?}", store.name_any()), failure);
            }
        }
    }

    fn of_runs(&mut self, history: &History, command: Command) {
        let unfinished = history
            .0
            .iter()
            .copied()
            .find(|backup| !backup.phase().is_final() && backup.folder().is_none());
        for backup in unfinished.into_iter().chain(history.last_finished()) {
            if let Some(failure) = backup.ready().and_then(condition::failure) {
                self.add(format!("backup {:?}", backup.name_any()), failure);
            }
        }
        if let Some((backup, failure)) = history.failed_verification() {
            let name = backup.name_any();
            let again = command(&format!("backup verify {name}"));
            let hint = format!(
                "{}\nthen verify it or a newer one; until that passes, its schedule prunes nothing: {again}",
                failure.hint
            );
            self.add(
                format!("the verification of backup {name:?}"),
                failure.with_hint(hint.trim_start()),
            );
        }
    }

    /// Each schedule answers for itself, whatever other backups of the connection have succeeded.
    fn of_schedule(&mut self, schedule: &BackupSchedule, backups: &[&Backup], command: Command) {
        if !schedule.spec.suspend {
            self.of_runs(
                &History::new(
                    backups
                        .iter()
                        .copied()
                        .filter(|backup| schedule.has_made(backup)),
                ),
                command,
            );
        }
        for kind in [READY, UP_TO_DATE, VERIFIED] {
            let Some(failure) =
                condition::find(schedule.conditions(), kind).and_then(condition::failure)
            else {
                continue;
            };
            let repeats_a_backup = failure.reason == Reason::BackupFailed;
            if !repeats_a_backup && !self.has(failure.reason) {
                self.add(format!("schedule {:?}", schedule.name_any()), failure);
            }
        }
    }
}

/// What there is to say of a cluster beyond its backups, which are its connection's.
pub fn cluster(cluster: &PostgresCluster, name: &str) -> Option<Finding> {
    let (subject, ready) = (
        &format!("cluster {name}"),
        condition::find_ready(cluster.conditions())?,
    );
    match condition::failure(ready) {
        Some(failure) => Some(Level::Problem.of(subject, failure.cause, failure.hint)),
        None if ready.status != "True" => Some(Level::Note.of(subject, &ready.message, "")),
        None => condition::find(cluster.conditions(), SYNCHRONOUS)
            .filter(|said| said.status != "True")
            .map(|said| Level::Note.of(subject, &said.message, "")),
    }
}

#[cfg(test)]
mod tests;
