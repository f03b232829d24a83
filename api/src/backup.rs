//! Backup: one run that copies databases to a store, and the record of its result.

use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::OBJECT_NAME;
use crate::reading::Reading;
use crate::run::{RunSettings, RunStatus};
use crate::{Failure, Phase, Reason, Run};

/// What to back up, and where to. Only `cancel` can change after creation.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "Backup",
    namespaced,
    shortname = "pgbackup",
    category = "pg",
    status = "BackupStatus",
    doc = "One backup of a PostgreSQL server's databases. Deleting this object keeps the data in the bucket.",
    printcolumn(name = "Connection", type_ = "string", json_path = ".spec.connection"),
    printcolumn(name = "Store", type_ = "string", json_path = ".spec.store"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Size", type_ = "string", json_path = ".status.size"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.databases) && size(self.databases) > 0 && has(self.allDatabases) && self.allDatabases)",
    "message": "set databases or allDatabases, not both"
}]))]
pub struct BackupSpec {
    /// The PostgresConnection, in this namespace, to back up.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: String,
    /// The BackupStore, in this namespace, to write to.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub store: String,
    /// The databases to back up. By default, the connection's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 63)))]
    pub databases: Vec<String>,
    /// Back up every database that takes connections, apart from templates. Each has a snapshot of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_databases: bool,
    #[serde(flatten)]
    pub reading: Reading,
    #[serde(flatten)]
    pub run: RunSettings,
}

/// The progress and the result of the backup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    #[serde(flatten)]
    pub run: RunStatus,
    /// The backup's folder in the bucket. Set only on success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Rows in the backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    /// Bytes in the bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// `bytes`, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// How many of `bytes` S3 copied from an earlier backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused_bytes: Option<i64>,
    /// For an incremental backup: how much was reused, and why the rest was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<String>,
    /// The version of the server that was backed up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_version: Option<String>,
    /// The server's system identifier, which changes when it is set up anew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_identifier: Option<String>,
    /// The databases in the backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<DatabaseSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DatabaseSummary {
    /// The database's name.
    pub name: String,
    /// How many tables it has.
    pub tables: i64,
    /// How many rows they have.
    pub rows: i64,
    /// Its bytes in the bucket.
    pub bytes: i64,
}

impl Run for Backup {
    const NOUN: &'static str = "backup";

    fn settings(&self) -> &RunSettings {
        &self.spec.run
    }

    fn run_status(&self) -> Option<&RunStatus> {
        self.status.as_ref().map(|status| &status.run)
    }
}

impl Backup {
    /// The backup's folder, or why it cannot be restored.
    pub fn restorable_url(&self) -> Result<&str, Failure> {
        let name = self.name_any();
        match (self.phase(), self.status.as_ref().and_then(|status| status.url.as_deref())) {
            (Phase::Succeeded, Some(url)) => Ok(url),
            (Phase::Pending | Phase::Running, _) => Err(Failure::new(
                Reason::BackupNotReady,
                format!("backup {name:?} has not finished"),
                format!("kubectl pg backup follow {name}"),
            )),
            _ => Err(Failure::new(
                Reason::BackupFailed,
                format!("backup {name:?} failed, so there is nothing to restore"),
                "choose one that succeeded: kubectl pg backup list",
            )),
        }
    }

    fn started_at(&self) -> Timestamp {
        self.run_status().and_then(|status| status.started_at.as_ref()).map_or(self.created_at(), |time| time.0)
    }

    pub fn system_identifier(&self) -> Option<&str> {
        self.status.as_ref()?.system_identifier.as_deref()
    }
}

/// A connection's good backups, newest first. Age goes by the start, since that is the moment the data shows.
pub fn good_backups<'a>(backups: &'a [Backup], connection: &str) -> Vec<&'a Backup> {
    let mut good: Vec<_> =
        backups.iter().filter(|b| b.spec.connection == connection && b.restorable_url().is_ok()).collect();
    good.sort_by_key(|b| std::cmp::Reverse((b.started_at(), b.created_at(), b.name_any())));
    good
}

/// The newest of `good` that came from another server than the first of them did. After a disaster the first may
/// be of an empty database, and this one the last with the real data.
pub fn last_of_another_server<'a>(good: &[&'a Backup]) -> Option<&'a Backup> {
    let newest = good.first()?.system_identifier()?;
    good.iter().copied().find(|b| b.system_identifier().is_some_and(|id| id != newest))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn backup(name: &str, connection: &str, phase: Phase, started: i64, server: &str) -> Backup {
        let mut backup = Backup::new(name, BackupSpec { connection: connection.into(), ..Default::default() });
        let started_at = Some(Time(Timestamp::from_second(started).unwrap()));
        backup.status = Some(BackupStatus {
            run: RunStatus { phase: Some(phase), started_at, ..Default::default() },
            url: Some("s3://b/k".into()),
            system_identifier: Some(server.into()),
            ..Default::default()
        });
        backup
    }

    #[test]
    fn the_latest_backup_is_the_connections_newest_good_one() {
        let backups = [
            backup("old", "db", Phase::Succeeded, 1, "1"),
            backup("failed", "db", Phase::Failed, 5, "1"),
            backup("new", "db", Phase::Succeeded, 2, "1"),
            backup("running", "db", Phase::Running, 6, "1"),
            backup("foreign", "other", Phase::Succeeded, 7, "2"),
        ];
        let good = good_backups(&backups, "db");
        assert_eq!(good.iter().map(|b| b.name_any()).collect::<Vec<_>>(), ["new", "old"]);
        assert!(last_of_another_server(&good).is_none());
    }

    #[test]
    fn a_server_that_was_set_up_anew_is_noticed() {
        let backups = [
            backup("older", "db", Phase::Succeeded, 1, "1"),
            backup("real", "db", Phase::Succeeded, 2, "1"),
            backup("empty", "db", Phase::Succeeded, 3, "2"),
        ];
        assert_eq!(last_of_another_server(&good_backups(&backups, "db")).unwrap().name_any(), "real");
    }
}
