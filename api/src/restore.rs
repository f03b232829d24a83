//! Restore: one run that brings a Backup's data back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, Resource, ResourceExt};
use pg_core::event;
use pg_core::options::{DatabaseChoice, RestoreOptions};
use pg_core::skipped::Skipped;
use pg_core::time::{self, Moment};
use pg_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::Backup;
use crate::inspection::{Findings, Inspection};
use crate::names::OBJECT_NAME;
pub use crate::released::in_restore::*;
use crate::run::{Run, RunSettings, RunStatus};
use crate::verification::Depth;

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
    doc = "One restore of a Backup or of a part of it, or one verification of a Backup.",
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
    "rule": "!(has(self.source.allDatabases) && self.source.allDatabases && \
             (has(self.source.database) || has(self.target.database)))",
    "message": "source.allDatabases restores each database under its own name, so name no database"
}, {
    "rule": "!has(self.replace) || !self.replace || has(self.startBefore)",
    "message": "replace needs startBefore, so that this object does nothing if it is applied \
                again later"
}]))]
pub struct RestoreSpec {
    /// Where the data comes from.
    pub source: Source,
    /// Where the data goes.
    #[serde(default)]
    pub target: Target,
    // A release exported this field, so it keeps its name.
    #[serde(flatten)]
    pub manner: RestoreOptions,
    /// The ID of an event that `kubectl pg history` lists. That transaction is taken back. The source
    /// is any base backup of the archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-f]{1,16}$"), length(max = 16))]
    pub undo: Option<String>,
    /// If the restore has not begun by this time, it fails and changes nothing. `replace` requires
    /// this field. It does not apply to a plan or an inspection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_before: Option<Time>,
    #[serde(flatten)]
    pub run: RunSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The name of the Backup, in this namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self != 'latest'",
        "message": "name a Backup here; `kubectl pg restore create --backup latest` looks up \
                    the newest one"
    }]))]
    pub backup: String,
    /// Which of the backup's databases to restore. By default, the one with the target's name. If
    /// there is none, the backup's only database other than `postgres`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub database: Option<String>,
    /// Restore every database of the backup, each under its own name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_databases: bool,
    /// Restore the data as it was at this moment: a time such as 2026-12-24T03:12:40.5Z, or `latest`.
    /// `backup` is then any base backup of the archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub at: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.verify) || !has(self.connection) && !has(self.database)",
    "message": "a verification has a throwaway server, so name no connection or database"
}]))]
pub struct Target {
    /// Verify the backup instead of restoring it to a server. `Full` restores all its databases
    /// into a temporary server inside the Job, and compares them with the backup. `Quick` only
    /// checks the hashes. The result is in the Backup's `Verified` condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Depth>,
    /// Only read the bucket, and put the answer into `status.findings`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspect: Option<Inspection>,
    /// The PostgresConnection to restore into, in this namespace. By default, the one that was
    /// backed up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: Option<String>,
    /// The new PostgresCluster whose first volume this recovers. Only the controller makes such a
    /// Restore, for the cluster's `spec.recovery`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub cluster: Option<String>,
    /// The database to create, or to fill if it exists and is empty. By default, the name that it
    /// has in the backup.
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
    /// The number of rows that were restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    /// The size of the restored data in the bucket, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// The databases that were created or filled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<String>,
    /// The new name of the old database, which was replaced and kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_as: Option<String>,
    /// The old databases that earlier restores had kept, and that this restore dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// What a restore of tables or schemas created. At most 200 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub created: Vec<String>,
    /// The objects that could not be created. At most 200 are listed, and the log has all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
    /// With `plan`, what the restore would do. Otherwise, what it masked, and what it did to the
    /// rows of live tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// The answer to `target.inspect`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<Findings>,
    /// The last transaction of each database, recorded before it commits. If a pod dies, the next
    /// one asks the server whether they committed, so no database is restored twice.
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
    /// A Restore that verifies the backup. It is deleted with the Backup.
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
        self.require_one_purpose()?;
        self.moment()?;
        if self.target.verify.is_some() && self.manner != RestoreOptions::default() {
            let cause = "a verification restores the whole backup, and takes no restore options";
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                cause,
                "give it only a source and target.verify",
            ));
        }
        if let Some(Time(limit)) = self.start_before
            && limit <= now
            && !self.is_a_question()
        {
            return Err(Failure::new(
                Reason::TooLate,
                format!("it had to begin before {limit}, so nothing was changed"),
                "create a new restore if you still want one",
            ));
        }
        Ok(())
    }

    /// A field that does not apply must not be passed over in silence.
    fn require_one_purpose(&self) -> Result<(), Failure> {
        let Target {
            verify,
            inspect,
            cluster,
            database,
            ..
        } = &self.target;
        let purposes = [
            verify.is_some(),
            inspect.is_some(),
            cluster.is_some(),
            self.undo.is_some(),
            self.source.at.is_some(),
        ];
        let invalid = |cause, hint| Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        if purposes.iter().filter(|is_set| **is_set).count() > 1 {
            return invalid(
                "undo, source.at, target.verify, target.inspect and target.cluster exclude each other",
                "give only one of them",
            );
        }
        let only_plan = RestoreOptions {
            plan: self.manner.plan,
            ..Default::default()
        };
        let names_a_database =
            database.is_some() || self.source.database.is_some() || self.source.all_databases;
        if self.undo.is_some() && (self.manner != only_plan || names_a_database) {
            return invalid(
                "an undo takes back a whole transaction, in its own database",
                "give it no database, and no option but plan",
            );
        }
        Ok(())
    }

    /// A while ago is refused, because it would be another moment for each attempt.
    pub fn moment(&self) -> Result<Option<Moment>, Failure> {
        let at = self.source.at.as_deref();
        at.map(|at| time::fixed_moment("source.at", at)).transpose()
    }

    /// The position of the commit that is undone.
    pub fn event(&self) -> Result<Option<u64>, Failure> {
        self.undo.as_deref().map(event::parse_id).transpose()
    }

    /// True if the data comes from a server that the Job recovers.
    pub fn reads_the_archive(&self) -> bool {
        self.undo.is_some() || self.source.at.is_some()
    }

    /// True if it only asks, and changes nothing.
    pub fn is_a_question(&self) -> bool {
        self.manner.plan || self.target.inspect.is_some()
    }

    pub fn choice(&self) -> DatabaseChoice {
        DatabaseChoice {
            all: self.source.all_databases,
            source: self.source.database.clone(),
            target: self.target.database.clone(),
        }
    }
}
