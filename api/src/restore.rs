//! Restore: one run that brings a Backup's data back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manner::Manner;
use crate::names::OBJECT_NAME;
pub use crate::released::in_restore::*;
use crate::run::{RunSettings, RunStatus};
use crate::verification::Depth;
use crate::{Backup, Failure, Reason, Run};

/// What to restore, and where to. Only `cancel` can change after creation.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "Restore",
    namespaced,
    shortname = "pgrestore",
    category = "pg",
    status = "RestoreStatus",
    doc = "One restore of a Backup or of a part of it, or one verification of it.",
    printcolumn(name = "Backup", type_ = "string", json_path = ".spec.source.backup"),
    printcolumn(
        name = "Connection",
        type_ = "string",
        json_path = ".spec.target.connection"
    ),
    printcolumn(
        name = "Database",
        type_ = "string",
        json_path = ".spec.target.database"
    ),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.source.allDatabases) && self.source.allDatabases && (has(self.source.database) || has(self.target.database)))",
    "message": "source.allDatabases restores each database under its own name, so name no database"
}, {
    "rule": "!has(self.replace) || !self.replace || has(self.startBefore)",
    "message": "replace needs startBefore, so that this object does nothing if it is applied again later"
}]))]
pub struct RestoreSpec {
    /// Where the data comes from.
    pub source: Source,
    /// Where the data goes.
    #[serde(default)]
    pub target: Target,
    #[serde(flatten)]
    pub manner: Manner,
    /// The restore fails, and changes nothing, if it has not begun by then. `replace` requires it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_before: Option<Time>,
    #[serde(flatten)]
    pub run: RunSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The Backup, in this namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self != 'latest'",
        "message": "name a Backup here; `kubectl pg restore create --backup latest` looks up the newest one"
    }]))]
    pub backup: String,
    /// Which of the backup's databases. By default the one named like the target, or else its only one beside `postgres`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub database: Option<String>,
    /// Restore every database of the backup, each under its own name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_databases: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.verify) || !has(self.connection) && !has(self.database)",
    "message": "a verification has a throwaway server, so name no connection or database"
}]))]
pub struct Target {
    /// Verify the backup, and restore it nowhere. `Full` restores all its databases into a throwaway server inside
    /// the Job, and compares. `Quick` only checks the hashes. The Backup's `Verified` condition gets the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Depth>,
    /// The PostgresConnection, in this namespace. By default, the backup's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: Option<String>,
    /// The database to make, or to fill where it exists and is empty. By default, the name it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub database: Option<String>,
}

/// The progress and the result of the restore.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestoreStatus {
    #[serde(flatten)]
    pub run: RunStatus,
    /// The folder that was restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Rows restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    /// The size in the bucket of what was restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// The databases that were made or filled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<String>,
    /// The name that the replaced database is kept under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_as: Option<String>,
    /// The copies from earlier replacements that this one dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// The transactions that finish its databases, noted before each commits. A pod that takes over from a dead one
    /// asks the server about them, and so never restores a database twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
}

impl Run for Restore {
    const NOUN: &'static str = "restore";

    fn settings(&self) -> &RunSettings {
        &self.spec.run
    }

    fn run_status(&self) -> Option<&RunStatus> {
        self.status.as_ref().map(|status| &status.run)
    }
}

impl Restore {
    /// It goes when the Backup does.
    pub fn verifying(backup: &Backup, name: &str, depth: Depth, run: RunSettings) -> Self {
        let source = Source {
            backup: backup.name_any(),
            ..Default::default()
        };
        let target = Target {
            verify: Some(depth),
            ..Default::default()
        };
        let mut restore = Self::new(
            name,
            RestoreSpec {
                source,
                target,
                run,
                ..Default::default()
            },
        );
        restore.metadata.namespace = backup.namespace();
        restore.metadata.owner_references = backup.owner_ref(&()).map(|owner| vec![owner]);
        restore
    }
}

impl RestoreSpec {
    pub fn admit_start(&self, now: Timestamp) -> Result<(), Failure> {
        self.manner.validate(self.source.all_databases)?;
        if self.target.verify.is_some() && self.manner != Manner::default() {
            let cause = "a verification restores the whole backup as it is";
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                cause,
                "give it only a source and target.verify",
            ));
        }
        match self.start_before.as_ref().filter(|limit| limit.0 <= now) {
            Some(limit) => Err(Failure::new(
                Reason::TooLate,
                format!("it was to begin before {}, so nothing was changed", limit.0),
                "make a new restore if you still want one",
            )),
            None => Ok(()),
        }
    }

    pub fn choice(&self) -> Choice {
        Choice {
            all: self.source.all_databases,
            source: self.source.database.clone(),
            target: self.target.database.clone(),
        }
    }
}
