//! Conditions: `Ready`, which every kind has, and the others.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Backup, Failure, Run};

pub const READY: &str = "Ready";
/// Of a Backup: whether restoring it has proved it. Of a schedule: that a verification has failed.
pub const VERIFIED: &str = "Verified";
/// Of a Backup that is being deleted: whether its data is gone.
pub const DATA_DELETED: &str = "DataDeleted";
/// Of a schedule: whether the backup that was last due has succeeded.
pub const UP_TO_DATE: &str = "UpToDate";
/// Of a store: whether its last sync succeeded.
pub const SYNCED: &str = "Synced";
/// Of a connection or a store: whether it worked when a Job last tried it.
pub const CHECKED: &str = "Checked";

/// What a `Ready` condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// A connection or a store whose settings make sense.
    Configured,
    /// A run whose pod is on its way.
    Starting,
    Running,
    /// With a summary of the result.
    Succeeded(String),
    Problem(Failure),
}

impl Readiness {
    pub fn condition(
        &self,
        before: &[Condition],
        generation: Option<i64>,
        now: Timestamp,
    ) -> Condition {
        let (ready, reason, message): (_, String, String) = match self {
            Self::Configured => (
                true,
                "Configured".into(),
                "the settings are valid; each run tests them".into(),
            ),
            Self::Starting => (
                false,
                "Starting".into(),
                "waiting for the Job's pod to start".into(),
            ),
            Self::Running => (false, "Running".into(), "the Job is running".into()),
            Self::Succeeded(summary) => (true, "Succeeded".into(), summary.clone()),
            Self::Problem(failure) => (false, failure.reason.to_string(), failure.to_string()),
        };
        Statement::new(READY, Some(ready), reason, message).condition(before, generation, now)
    }
}

/// What any condition says. A truth of `None` is `Unknown`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub kind: String,
    pub truth: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl Statement {
    pub fn new(
        kind: &str,
        truth: Option<bool>,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            kind: kind.into(),
            truth,
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn denied(kind: &str, failure: &Failure) -> Self {
        Self::new(
            kind,
            Some(false),
            failure.reason.to_string(),
            failure.to_string(),
        )
    }

    /// The condition, keeping the transition time of the one in `before` where its status is the same.
    pub fn condition(
        self,
        before: &[Condition],
        generation: Option<i64>,
        now: Timestamp,
    ) -> Condition {
        let status = self
            .truth
            .map_or("Unknown", |truth| if truth { "True" } else { "False" });
        let since = find(before, &self.kind)
            .filter(|old| old.status == status)
            .map(|old| old.last_transition_time.clone());
        Condition {
            type_: self.kind,
            status: status.into(),
            reason: self.reason,
            message: self.message,
            observed_generation: generation,
            last_transition_time: since.unwrap_or(Time(now)),
        }
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|found| found.status == "True")
}

pub fn find_ready(conditions: &[Condition]) -> Option<&Condition> {
    find(conditions, READY)
}

/// The problem that a condition reports, if it does.
pub fn failure(condition: &Condition) -> Option<Failure> {
    let (cause, hint) = Failure::split_message(&condition.message);
    Some(Failure::new(
        condition.reason.parse().ok()?,
        cause,
        hint.unwrap_or_default(),
    ))
}

impl SettingsStatus {
    /// Why the settings are not valid, or why their check fails unless it already failed so before `time`.
    pub fn problem_since(&self, time: Timestamp) -> Option<Failure> {
        match find(&self.conditions, CHECKED).filter(|checked| checked.status == "False") {
            Some(checked) if checked.last_transition_time.0 < time => None,
            Some(checked) => failure(checked),
            None => failure(find_ready(&self.conditions)?),
        }
    }

    /// True while the first check of the present settings runs.
    pub fn is_being_checked(&self) -> bool {
        find_ready(&self.conditions).is_none_or(|ready| ready.status == "Unknown")
    }
}

/// What the controller makes of the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SettingsStatus {
    /// `Ready` is unknown while new settings are being checked, and false if they are not valid or their check has
    /// failed. Its message then gives the cause and the fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// For a store: its last sync, whose result is the `Synced` condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync: Option<Answered>,
    /// Its last check, whose result is the `Checked` condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Answered>,
    /// For a connection: the server's logical replication slots, at its last check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logical_slots: Vec<Slot>,
    /// For a connection: what its last check found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<CheckedServer>,
    /// For a store: what its last check found in the namespace's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<CheckedContents>,
    /// For a connection: since when its spec has led to the present server and database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckedServer {
    /// The server's system identifier, where the login may read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_identifier: Option<String>,
    /// The connection's database.
    pub database: String,
    /// Its OID.
    pub database_oid: i64,
    /// How many tables it has.
    pub tables: i64,
    /// The server's other databases, apart from `postgres` and templates. A long list is cut short.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_databases: Vec<String>,
    /// The copies that restores have kept of the databases which they replaced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced_databases: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckedContents {
    /// When the listing began.
    pub at: Time,
    /// For each connection that has a folder, the time that the name of its newest backup begins with.
    #[serde(default)]
    pub newest: BTreeMap<String, String>,
}

impl CheckedContents {
    /// The start of a backup folder's name, which sorts by time.
    pub fn time_in(folder: &str) -> &str {
        folder.split('-').next().unwrap_or_default()
    }

    /// True if the backup had finished or been imported by then, and the bucket had no folder that is as new.
    pub fn lacks(&self, backup: &Backup) -> bool {
        let completed_at = backup
            .run_status()
            .and_then(|status| status.completed_at.as_ref());
        let was_due = completed_at.is_some_and(|at| at.0.max(backup.created_at()) < self.at.0);
        let folder = backup
            .written_folder()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or_default();
        let newest = self.newest.get(&backup.spec.connection);
        was_due && newest.is_none_or(|newest| newest.as_str() < Self::time_in(folder))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// A hash of the fields that say where the database is.
    pub digest: String,
    /// When they got these values.
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    /// The database that it decodes.
    pub database: String,
    /// The slot's name.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Answered {
    /// The value that the annotation which asks for this had.
    pub request: String,
    /// When it was done.
    pub at: Time,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let starting = [Readiness::Starting.condition(&[], Some(1), at(1))];
        assert_eq!(
            Readiness::Running
                .condition(&starting, Some(1), at(2))
                .last_transition_time
                .0,
            at(1)
        );
        let done = Readiness::Succeeded("done".into()).condition(&starting, Some(2), at(3));
        assert_eq!(
            (done.last_transition_time.0, done.observed_generation),
            (at(3), Some(2))
        );
    }
}
