//! The Backup resource and its spec.

use kube::CustomResource;
use pg_core::options::{ReadOptions, Selection};
use pg_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::BackupStatus;
use crate::deletion::DeletionPolicy;
use crate::names::OBJECT_NAME;
use crate::run::{Run, RunSettings, RunStatus};

/// What to back up, and which store to write to. Only `cancel`, `keep` and `deletionPolicy` can
/// change after creation.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "Backup",
    namespaced,
    shortname = "pgbackup",
    category = "pg",
    status = "BackupStatus",
    doc = "One backup of a PostgreSQL server's databases. By default, deleting this object keeps \
           the data in the bucket.",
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
}, {
    "rule": "!(has(self.copyOf) && (has(self.folder) || has(self.archive)))",
    "message": "a copy has no folder and no archive"
}]))]
pub struct BackupSpec {
    /// The PostgresConnection, in this namespace, to back up.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: String,
    /// The BackupStore, in this namespace, to write to.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub store: String,
    /// `Logical` copies the rows and definitions of databases. `Physical` takes a base backup: a copy
    /// of the whole server's files, from which a new cluster can be recovered.
    #[serde(default, skip_serializing_if = "Method::is_logical")]
    pub method: Method,
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(flatten)]
    pub reading: ReadOptions,
    #[serde(flatten)]
    pub run: RunSettings,
    /// The BackupSchedule that created this backup. Its retention rules apply to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub schedule: Option<String>,
    /// The WalArchive that this base backup was taken for. Its retention applies to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub archive: Option<String>,
    /// A backup that is already in the store, as NAMESPACE/CONNECTION/FOLDER. If this is set, the
    /// object is an import: no backup is taken, and `kubectl pg store sync` fills in its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 600),
        regex(
            pattern = r"^[-a-z0-9]+/[a-z0-9][-.a-z0-9]*/(_physical/[0-9][-0-9]*/base/)?[0-9][-._a-zA-Z0-9]*$"
        )
    )]
    pub folder: Option<String>,
    /// Another Backup of the same connection and method. If this is set, the server is not read:
    /// that backup is copied to `store`, and every hash is checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub copy_of: Option<String>,
    /// While this is true, the backup's data is never deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// Whether deleting this object also deletes the data in the bucket. Deleting its namespace
    /// always keeps the data.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
pub enum Method {
    #[default]
    Logical,
    Physical,
}

impl Method {
    pub fn is_logical(&self) -> bool {
        *self == Self::Logical
    }

    /// Fails if a base backup is asked for what only a logical backup can do.
    pub fn admit(self, selection: &Selection, reading: &ReadOptions) -> Result<(), Failure> {
        let selects = !selection.databases.is_empty() || !selection.filter.is_empty();
        if self.is_logical() || !(selects || reading.incremental) {
            return Ok(());
        }
        Err(Failure::new(
            Reason::InvalidConfiguration,
            "a base backup is a whole copy of the server, so it takes no databases or filters, and is \
             not incremental",
            "leave those out, or take a logical backup",
        ))
    }
}

/// The validation rule for each spec that includes a selection.
pub(crate) fn selection_rule() -> serde_json::Value {
    serde_json::json!({
        "rule": "!(has(self.databases) && size(self.databases) > 0 && \
                 has(self.allDatabases) && self.allDatabases)",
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
