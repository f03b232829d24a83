//! Backup: one run that copies databases to a store, and the record of its result.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{self, VERIFIED};
use crate::coverage::Coverage;
use crate::health::History;
use crate::names::{self, OBJECT_NAME};
use crate::reading::Reading;
use crate::run::{RunSettings, RunStatus};
use crate::selection::{Filter, Selection};
use crate::verification::Verified;
use crate::{Failure, Phase, Reason, Run, version};

/// What to back up, and where to. Only `cancel`, `keep` and `deletionPolicy` can change after creation.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "Backup",
    namespaced,
    shortname = "pgbackup",
    category = "pg",
    status = "BackupStatus",
    doc = "One backup of a PostgreSQL server's databases. By default, deleting this object keeps the data in the bucket.",
    printcolumn(name = "Connection", type_ = "string", json_path = ".spec.connection"),
    printcolumn(name = "Store", type_ = "string", json_path = ".spec.store"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Size", type_ = "string", json_path = ".status.size"),
    printcolumn(
        name = "Verified",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Verified\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "URL",
        type_ = "string",
        json_path = ".status.url",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [(selection_rule()), {
    "rule": "!has(self.folder) || self.folder.split('/', 3)[1] == self.connection",
    "message": "the middle part of folder must be the connection"
}]))]
pub struct BackupSpec {
    /// The PostgresConnection, in this namespace, to back up.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: String,
    /// The BackupStore, in this namespace, to write to.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub store: String,
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(flatten)]
    pub reading: Reading,
    #[serde(flatten)]
    pub run: RunSettings,
    /// The BackupSchedule that made this, and whose retention applies to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub schedule: Option<String>,
    /// An existing backup of the store, as NAMESPACE/CONNECTION/FOLDER. With it this object is an import: it is never
    /// run, and `kubectl pg store sync` fills in its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 600),
        regex(pattern = r"^[-a-z0-9]+/[a-z0-9][-.a-z0-9]*/[0-9][-._a-zA-Z0-9]*$")
    )]
    pub folder: Option<String>,
    /// While this is true, nothing deletes the data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// What deleting this object does to the data in the bucket. Deleting its namespace always keeps the data.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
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
    /// Where the server's WAL ended when the backup began. It goes back if the server is recovered to an earlier time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_position: Option<i64>,
    /// The database that the connection named when the backup was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_database: Option<String>,
    /// The databases that were on the server and are not in the backup, apart from `postgres` and templates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_databases: Option<Vec<String>>,
    /// The installation of kubectl pg that took it. No other ever deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installation: Option<String>,
    /// Whether a filter left out part of a database.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The filter that made it partial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
    /// Whether it is encrypted with age.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypted: bool,
    /// Whether the bucket records `spec.keep` as true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_in_bucket: Option<bool>,
    /// The generation of the spec at which it was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_generation: Option<i64>,
    /// The last time that a restore proved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    /// The databases in the backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<DatabaseSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseSummary {
    /// The database's name.
    pub name: String,
    /// Its OID, which changes when it is dropped and made again.
    #[serde(default)]
    pub oid: i64,
    /// How many tables it has.
    pub tables: i64,
    /// How many rows they have.
    pub rows: i64,
    /// Its bytes in the bucket.
    pub bytes: i64,
    /// The moment that its rows show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_at: Option<Time>,
    /// Those of its tables that are among the backup's ten largest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub largest_tables: Vec<TableSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableSummary {
    /// As SCHEMA.NAME.
    pub name: String,
    /// How many rows it has.
    pub rows: i64,
    /// Its bytes in the bucket.
    pub bytes: i64,
}

/// For the schema of whatever has a selection among its fields.
pub(crate) fn selection_rule() -> serde_json::Value {
    serde_json::json!({
        "rule": "!(has(self.databases) && size(self.databases) > 0 && has(self.allDatabases) && self.allDatabases)",
        "message": "set databases or allDatabases, not both"
    })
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
        match (
            self.phase(),
            self.status
                .as_ref()
                .and_then(|status| status.url.as_deref()),
        ) {
            (Phase::Succeeded, Some(url)) if self.problem() == Some(Reason::BackupGone) => {
                Err(gone(url))
            }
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

    /// Restorable, and not known to be damaged.
    pub fn is_good(&self) -> bool {
        let verdict = condition::find(self.conditions(), VERIFIED)
            .and_then(|verified| verified.reason.parse().ok());
        self.restorable_url().is_ok() && !verdict.is_some_and(Reason::is_damage)
    }

    /// Why its last verification failed, if it did.
    pub fn verification_failure(&self) -> Option<Failure> {
        condition::failure(condition::find(self.conditions(), VERIFIED)?)
    }

    /// The server's major, or 0 before the backup has succeeded.
    pub fn major(&self) -> u32 {
        let status = self.status.as_ref();
        let server_version = status.and_then(|status| status.server_version.as_deref());
        server_version.and_then(version::major).unwrap_or(0)
    }

    pub fn is_partial(&self) -> bool {
        !self.spec.selection.filter.is_empty()
            || self.status.as_ref().is_some_and(|status| status.partial)
    }

    /// When a restore last proved it, unless a verification has failed since.
    pub fn verified_at(&self) -> Option<Timestamp> {
        let is_proved = self.is_good() && self.verification_failure().is_none();
        Some(
            self.status
                .as_ref()
                .filter(|_| is_proved)?
                .verified
                .as_ref()?
                .at
                .0,
        )
    }

    /// True if a sync found it in the bucket, and it was not run here.
    pub fn is_import(&self) -> bool {
        self.spec.folder.is_some()
    }

    /// True if it stands for a folder that no sync has looked at yet. The folder may well hold a backup.
    pub fn awaits_sync(&self) -> bool {
        self.folder().is_some()
            && !self.phase().is_final()
            && self.problem() != Some(Reason::BackupGone)
    }

    /// The database that its connection named when it was taken, where that is known.
    pub fn connection_database(&self) -> Option<&str> {
        let status = self.status.as_ref()?;
        let selection = &self.spec.selection;
        let took_the_default =
            !self.is_import() && selection.databases.is_empty() && !selection.all_databases;
        let only = status
            .databases
            .first()
            .filter(|_| took_the_default)
            .map(|database| database.name.as_str());
        status.connection_database.as_deref().or(only)
    }

    /// The server's databases that it is known to lack.
    pub fn other_databases(&self) -> &[String] {
        self.status
            .as_ref()
            .and_then(|status| status.other_databases.as_deref())
            .unwrap_or_default()
    }

    /// The folder that this object stands for, and that it must therefore never be run for. A Backup that has succeeded
    /// gets it as an annotation, which survives where status does not. A copy under another name is a new backup.
    pub fn folder(&self) -> Option<&str> {
        let is_its_own = |folder: &&String| {
            let name = folder
                .rsplit('/')
                .next()
                .and_then(|last| last.split_once('-')?.1.rsplit_once('-'));
            folder.split('/').nth(1) == Some(&self.spec.connection)
                && name.is_some_and(|(name, _)| {
                    name == names::shorten(&self.name_any(), names::LABEL_LENGTH)
                })
        };
        self.spec
            .folder
            .as_ref()
            .or(self
                .annotations()
                .get(names::ANNOTATION_FOLDER)
                .filter(is_its_own))
            .map(String::as_str)
    }

    /// The last three parts of its URL: NAMESPACE/CONNECTION/FOLDER.
    pub fn written_folder(&self) -> Option<&str> {
        let url = self.status.as_ref()?.url.as_deref()?;
        Some(&url[url.rmatch_indices('/').nth(2)?.0 + 1..])
    }

    /// The namespace that wrote it, or is to.
    pub fn source_namespace(&self) -> &str {
        let of_folder = self
            .written_folder()
            .or(self.spec.folder.as_deref())
            .and_then(|path| path.split('/').next());
        of_folder
            .or(self.metadata.namespace.as_deref())
            .unwrap_or_default()
    }

    /// Its connection, as NAMESPACE/CONNECTION where that is another namespace's.
    pub fn source(&self) -> String {
        if self.is_foreign() {
            format!("{}/{}", self.source_namespace(), self.spec.connection)
        } else {
            self.spec.connection.clone()
        }
    }

    /// Whether it is in another namespace's folder, where this one may only read.
    pub fn is_foreign(&self) -> bool {
        self.written_folder()
            .is_some_and(|folder| folder.split('/').next() != self.metadata.namespace.as_deref())
    }

    /// The moment that its data shows.
    pub fn started_at(&self) -> Timestamp {
        self.run_status()
            .and_then(|status| status.started_at.as_ref())
            .map_or(self.created_at(), |time| time.0)
    }

    /// Whether every one of its snapshots is known to be from before `time`. Times in status have whole seconds.
    pub fn is_from_before(&self, time: Timestamp) -> bool {
        self.status.as_ref().is_some_and(|status| {
            let mut snapshots = status
                .databases
                .iter()
                .map(|db| db.snapshot_at.as_ref().or(status.run.completed_at.as_ref()));
            snapshots.all(|at| at.is_some_and(|at| at.0.as_second() < time.as_second()))
        })
    }

    pub fn system_identifier(&self) -> Option<&str> {
        self.status.as_ref()?.system_identifier.as_deref()
    }
}

pub fn gone(url: &str) -> Failure {
    Failure::new(
        Reason::BackupGone,
        format!("{url} is no longer in the bucket"),
        "choose another backup: kubectl pg backup list",
    )
}

/// The good backups of a connection's name that hold all of the database which it named at the time, newest first.
pub fn good_backups<'a>(backups: &'a [Backup], connection: &str) -> Vec<&'a Backup> {
    let is_wanted = |backup: &&Backup| {
        backup.spec.connection == connection
            && backup.is_good()
            && !backup.is_partial()
            && holds_its_default(backup)
    };
    History::new(backups.iter().filter(is_wanted)).0
}

/// False if it is known to lack the database that its connection named when it was taken.
pub fn holds_its_default(backup: &Backup) -> bool {
    let coverage = Coverage::of(backup);
    backup
        .connection_database()
        .zip(coverage)
        .is_none_or(|(name, coverage)| coverage.database(name).is_some())
}

/// The newest of `good` that came from another server than the first of them did. After a disaster the first may
/// be of an empty database, and this one the last with the real data.
pub fn last_of_another_server<'a>(good: &[&'a Backup]) -> Option<&'a Backup> {
    let newest = good.first()?.system_identifier()?;
    good.iter()
        .copied()
        .find(|b| b.system_identifier().is_some_and(|id| id != newest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backup(name: &str, connection: &str, phase: Phase, started: i64, server: &str) -> Backup {
        let mut backup = Backup::new(
            name,
            BackupSpec {
                connection: connection.into(),
                ..Default::default()
            },
        );
        let started_at = Some(Time(Timestamp::from_second(started).unwrap()));
        backup.status = Some(BackupStatus {
            run: RunStatus {
                phase: Some(phase),
                started_at,
                ..Default::default()
            },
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
        assert_eq!(
            good.iter().map(|b| b.name_any()).collect::<Vec<_>>(),
            ["new", "old"]
        );
        assert!(last_of_another_server(&good).is_none());
    }

    #[test]
    fn a_saved_backup_stands_for_its_folder_only_under_its_own_name() {
        let saved = |name| {
            let mut saved = Backup::new(
                name,
                BackupSpec {
                    connection: "db".into(),
                    ..Default::default()
                },
            );
            saved.annotations_mut().insert(
                names::ANNOTATION_FOLDER.into(),
                "n/db/20260101T000000Z-a-b-0123abcd".into(),
            );
            saved.folder().is_some()
        };
        assert_eq!(["a-b", "a", "b"].map(saved), [true, false, false]);
    }

    #[test]
    fn a_server_that_was_set_up_anew_is_noticed() {
        let backups = [
            backup("older", "db", Phase::Succeeded, 1, "1"),
            backup("real", "db", Phase::Succeeded, 2, "1"),
            backup("empty", "db", Phase::Succeeded, 3, "2"),
        ];
        assert_eq!(
            last_of_another_server(&good_backups(&backups, "db"))
                .unwrap()
                .name_any(),
            "real"
        );
    }
}
