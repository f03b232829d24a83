//! Whether a connection is safe, from the objects alone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::last_of_another_server;
use pg_api::cluster::SYNCHRONOUS;
use pg_api::condition::{self, CHECKED, READY, UP_TO_DATE, VERIFIED};
use pg_api::health::{self, History};
use pg_api::{Backup, BackupSchedule, Phase, PostgresCluster, PostgresConnection, Reason, Run, text};
use serde::Serialize;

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

/// `command` spells a command for the connection's namespace.
pub fn connection(
    connection: &PostgresConnection,
    backups: &[Backup],
    schedules: &[BackupSchedule],
    now: Timestamp,
    command: impl Fn(&str) -> String,
) -> Assessment {
    let (name, history, schedules) = (
        connection.name_any(),
        History::of_connection(backups, connection),
        health::schedules_of(schedules, connection),
    );
    let (good, limit) = (history.last_success(), health::overdue_after(connection, &schedules, now));
    let next_run_at =
        schedules.iter().filter(|one| !one.spec.suspend).filter_map(|one| one.cron().ok()?.next_after(now)).min();
    let mut findings = Vec::new();
    let mut found = |level: Level, message: String, hint: String| findings.push(level.of(&name, message, hint));

    let back_up = command(&format!("backup create --connection {name}"));
    match (good.map(|backup| now.duration_since(backup.started_at()).as_secs()), limit) {
        (None, Some(_)) => found(Level::Problem, "it has no good backup".into(), back_up),
        (Some(age), Some(limit)) if age > limit => {
            let message = format!(
                "its last good backup is {} old, and should be at most {}",
                text::duration(age),
                text::duration(limit)
            );
            found(Level::Problem, message, back_up)
        }
        _ => {}
    }
    let is_since = |time: Timestamp| good.is_none_or(|good| good.started_at() <= time);
    let checked_at = connection.status.as_ref().and_then(|status| Some(status.check.as_ref()?.at.0));
    let own = connection.status.iter().flat_map(|status| &status.conditions);
    let mut troubles: Vec<(String, &Condition)> = own
        .filter(|said| said.type_ == READY || said.type_ == CHECKED && checked_at.is_some_and(is_since))
        .map(|said| (if said.type_ == READY { "its settings" } else { "its last check" }.into(), said))
        .collect();
    let is_unfinished = |backup: &&Backup| !backup.phase().is_final() && backup.folder().is_none();
    for backup in history.0.iter().copied().find(is_unfinished).into_iter().chain(history.last_finished()) {
        troubles.extend(backup.ready().map(|said| (format!("backup {:?}", backup.name_any()), said)));
    }
    let verdict =
        |backup: &&'_ Backup| Some((backup.name_any(), condition::find(backup.conditions(), VERIFIED)?.clone()));
    let verdict = history.0.iter().find_map(verdict);
    troubles.extend(verdict.as_ref().map(|(backup, said)| (format!("the verification of backup {backup:?}"), said)));
    for schedule in &schedules {
        let said = schedule.conditions().iter().filter(|said| [READY, UP_TO_DATE].contains(&said.type_.as_str()));
        troubles.extend(said.map(|said| (format!("schedule {:?}", schedule.name_any()), said)));
    }
    let mut reasons = vec![Reason::Queued, Reason::Cancelled, Reason::BackupFailed];
    for (of, failure) in troubles.into_iter().filter_map(|(of, said)| Some((of, condition::failure(said)?))) {
        // A schedule repeats what its backup says.
        if !reasons.contains(&failure.reason) {
            reasons.push(failure.reason);
            found(Level::Problem, failure.clone().within(&of).cause, failure.hint);
        }
    }

    let good_ones = Vec::from_iter(history.0.iter().copied().filter(|backup| backup.is_good()));
    if let Some(older) = last_of_another_server(&good_ones) {
        let message = format!("its backups since {:?} are of ANOTHER SERVER", older.name_any());
        found(Level::Note, message, "if the database was lost and set up anew, your data is in that one".into());
    }
    if limit.is_some() && next_run_at.is_none() {
        let create = format!("schedule create {name} --connection {name} --cron '0 2 * * *' --keep-daily 7");
        let hint =
            command(&schedules.first().map_or(create, |suspended| format!("schedule resume {}", suspended.name_any())));
        found(Level::Note, "no schedule will back it up".into(), hint);
    }
    if let Some(good) = good.filter(|_| history.last_verified_at().is_none()) {
        found(
            Level::Note,
            "no restore has proved a backup yet".into(),
            command(&format!("backup verify {}", good.name_any())),
        );
    }
    let glance = |backup: &&Backup| {
        if backup.phase() == Phase::Succeeded && !backup.is_good() { Phase::Failed } else { backup.phase() }
    };
    Assessment {
        namespace: connection.namespace().unwrap_or_default(),
        name,
        last_good_backup: good.map(ResourceExt::name_any),
        last_good_backup_at: good.map(Backup::started_at),
        last_verified_at: history.last_verified_at(),
        next_run_at,
        recent: history.0.iter().take(RECENT).rev().map(glance).collect(),
        findings,
    }
}

/// What there is to say of a cluster beyond its backups, which are its connection's.
pub fn cluster(cluster: &PostgresCluster, name: &str) -> Option<Finding> {
    let (subject, ready) = (&format!("cluster {name}"), condition::find_ready(cluster.conditions())?);
    match condition::failure(ready) {
        Some(failure) => Some(Level::Problem.of(subject, failure.cause, failure.hint)),
        None if ready.status != "True" => Some(Level::Note.of(subject, &ready.message, "")),
        None => condition::find(cluster.conditions(), SYNCHRONOUS)
            .filter(|said| said.status != "True")
            .map(|said| Level::Note.of(subject, &said.message, "")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_connection_is_unsafe_once_its_last_whole_backup_is_overdue() {
        let problems = |hours: i64, partial: bool| {
            let status = json!({"phase": "Succeeded", "url": "s3://b/n/db/f", "startedAt": Timestamp::UNIX_EPOCH, "partial": partial});
            let metadata = json!({"name": "db", "namespace": "n"});
            let backup =
                from_value(json!({"metadata": metadata, "spec": {"connection": "db", "store": "s"}, "status": status}))
                    .unwrap();
            let db = from_value(json!({"metadata": metadata, "spec": {"secret": {"name": "s"}}})).unwrap();
            let found =
                connection(&db, &[backup], &[], Timestamp::from_second(hours * 3600).unwrap(), str::to_owned).findings;
            Vec::from_iter(
                found.into_iter().filter(|finding| finding.level == Level::Problem).map(|finding| finding.message),
            )
        };
        assert_eq!(problems(26, false), [""; 0]);
        assert_eq!(problems(27, false), ["its last good backup is 1d3h old, and should be at most 1d2h"]);
        assert_eq!(problems(1, true), ["it has no good backup"]);
    }
}
