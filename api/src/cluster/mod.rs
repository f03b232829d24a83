//! PostgresCluster: a replicated PostgreSQL that fails over automatically.

pub mod declared;
pub mod memory;
pub mod names;
pub mod parameters;
pub mod record;
pub mod recovery;
pub mod upgrade;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use pg_core::{Failure, Reason, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::declared::{Database, Role};
pub use self::names::MAX_INSTANCES;
use self::record::{Fault, LEASE_SECONDS};
use self::recovery::Recovery;
use crate::archive::ArchiveSettings;
use crate::deletion::DeletionPolicy;
use crate::image;
use crate::names::OBJECT_NAME;
use crate::pod::PodSettings;
use crate::retention::Retention;
use crate::schedule::{Outcome, Verify};

/// Whether the primary can commit.
pub const WRITABLE: &str = "Writable";
/// Whether a failover keeps every acknowledged commit.
pub const SYNCHRONOUS: &str = "Synchronous";

/// How many instances, of which version, and how they are backed up.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "PostgresCluster",
    namespaced,
    shortname = "pgcluster",
    category = "pg",
    status = "ClusterStatus",
    scale(
        spec_replicas_path = ".spec.instances",
        status_replicas_path = ".status.instances"
    ),
    validation = kube::core::Rule::new(
        "self.spec.version == oldSelf.spec.version || !has(self.status) || !has(self.status.version) || \
         self.spec.version.substring(0, 2) >= self.status.version.substring(0, 2)"
    ).message("a cluster cannot go back to an older major version"),
    doc = "A replicated PostgreSQL that fails over automatically. By default, deleting it keeps \
           its volumes and passwords.",
    printcolumn(name = "Instances", type_ = "integer", json_path = ".spec.instances"),
    printcolumn(
        name = "Ready",
        type_ = "integer",
        json_path = ".status.readyInstances"
    ),
    printcolumn(name = "Primary", type_ = "string", json_path = ".status.primary"),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(
        name = "Last backup",
        type_ = "date",
        json_path = ".status.lastBackup.at"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    (immutable_rule("storageClassName")),
    (immutable_rule("database")),
    (immutable_rule("fromBackup")),
    (immutable_rule("recovery")),
    {
        "rule": "!has(self.recovery) || has(self.fromBackup) != has(self.recovery.connection)",
        "message": "a recovery needs either fromBackup or recovery.connection"
    }
]))]
pub struct PostgresClusterSpec {
    /// The number of instances. One is the primary, and the others are its replicas. With three or
    /// more, a failover loses no acknowledged commit.
    #[serde(default = "default_instances")]
    #[schemars(range(min = 1, max = MAX_INSTANCES))]
    pub instances: i32,
    /// The PostgreSQL version, in quotes: a major version from 13 to 18 such as "16", or a minor
    /// version such as "16.2". It is used as the image's tag. A newer major version
    /// upgrades the cluster.
    #[schemars(length(max = 6), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^1[3-8]([.][0-9]+)?$')",
        "message": "write a major from 13 to 18, or a minor of one, such as \"16\" or \"16.2\""
    }]))]
    pub version: String,
    /// The size of each instance's volume, in Mi, Gi or Ti. It can be increased if the storage
    /// class allows volume expansion.
    #[schemars(length(max = 12), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i$')",
        "message": "write a size in Mi, Gi or Ti, such as 100Gi"
    }, {
        "rule": "!isQuantity(self) || !quantity(self).isLessThan(quantity(oldSelf))",
        "message": "volumes cannot shrink: take a backup, and run \
                    kubectl pg cluster create NEW --storage-size SIZE --from-backup BACKUP"
    }]))]
    pub storage_size: String,
    /// The storage class of the volumes. By default, the default class of the Kubernetes cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub storage_class_name: Option<String>,
    /// The application's database. The role `app` uses it, and the Secret NAME-app names it. By
    /// default it is `app`, or the database of the backup in `fromBackup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-zA-Z_][-_a-zA-Z0-9]*$"))]
    pub database: Option<String>,
    /// Settings for postgresql.conf, with the values in quotes. A change is first tried on an empty
    /// server. Then the instances reload it, or are restarted one by one if it needs that. A value
    /// that is not safe for replication or failover is refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
    /// Roles that must exist, by name. Removing one from here changes nothing in the server.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub roles: BTreeMap<String, Role>,
    /// Databases that must exist, by name. Removing one from here changes nothing in the server.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub databases: BTreeMap<String, Database>,
    /// How many seconds the replicas wait for a silent primary before they replace it, by default 8.
    /// A shorter wait also takes a short stall for a loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = *LEASE_SECONDS.start(), max = *LEASE_SECONDS.end()))]
    pub lease_seconds: Option<i32>,
    /// The instances' image, resources and placement. A change restarts them one by one.
    #[serde(default)]
    pub pod: PodSettings,
    /// Whether running the instances on different nodes is preferred or required. Different zones are
    /// always preferred.
    #[serde(default)]
    pub anti_affinity: AntiAffinity,
    /// The user ID of the image's postgres user, by default 999. With 0, the platform chooses the
    /// ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub run_as_user: Option<i64>,
    /// A kubernetes.io/tls Secret with the servers' certificate. The servers reload it when it
    /// changes. By default, a certificate is generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub tls_secret: Option<String>,
    /// When to back up every database, as a cron expression. The first backup is taken at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 200))]
    pub backup_schedule: Option<String>,
    /// The time zone of `backupSchedule` and `backupRetention`, such as Europe/Berlin. By default, UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub backup_time_zone: Option<String>,
    /// Verify the scheduled backups after they succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_verify: Option<Verify>,
    /// The BackupStore for the scheduled backups and the archive. It can be left out if the namespace
    /// has only one store that accepts backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub backup_store: Option<String>,
    /// Which of the scheduled backups to keep. With no rule, all are kept.
    #[serde(default)]
    pub backup_retention: Retention,
    /// Archive the WAL and take base backups, so that any moment can be recovered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveSettings>,
    /// Begin as a copy of another server, as it was at one moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    /// A Backup, in this namespace. Its databases and roles are restored into the new cluster. A base
    /// backup also needs `recovery`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub from_backup: Option<String>,
    /// Whether deleting this object also deletes the volumes and the passwords. Backups are always
    /// kept.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

/// The validation rule for a field that cannot be set, changed or removed after creation.
fn immutable_rule(field: &str) -> serde_json::Value {
    let new = format!("self.{field}");
    let old = format!("oldSelf.{field}");
    let rule = format!("has({new}) ? has({old}) && {new} == {old} : !has({old})");
    let message =
        format!("{field} cannot be changed: make a new cluster from a backup of this one");
    serde_json::json!({"rule": rule, "message": message})
}

fn default_instances() -> i32 {
    3
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AntiAffinity {
    #[default]
    Preferred,
    Required,
}

/// The state of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// `Ready` is true when the cluster matches its spec. `Writable` is true when the primary can
    /// commit. `Synchronous` is true when a failover would lose no acknowledged commit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The name of the primary's pod. It is absent during a failover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<String>,
    /// A number that increases with each election of a primary.
    pub term: i64,
    /// The number of pods.
    pub instances: i32,
    /// The number of instances that are the primary or stream from it.
    pub ready_instances: i32,
    /// The version that the primary runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub version: Option<String>,
    /// The image that the spec asks for: `pod.image`, or else this cluster's default. Until a major
    /// upgrade is done, it is the old one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The parameters that have passed their trial, with the defaults for the memory limit. The
    /// instances reload them from here. It is absent while an instance waits for its restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<BTreeMap<String, String>>,
    /// The changed parameters that take effect only when the instances have been restarted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending_restart: Vec<String>,
    /// What works now, and may fail under load.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The state of each instance.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
    /// The newest good backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<Outcome>,
    /// Whether the restore of `fromBackup`, or the recovery, is over.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// The name of the instance's pod.
    pub name: String,
    /// `primary` or `replica`.
    pub role: String,
    /// Whether the instance is the primary and accepts connections, or streams from the primary.
    pub ready: bool,
    /// PostgreSQL's timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<i64>,
    /// How many bytes of WAL a replica has not replayed yet. It is 0 while the replica is less than
    /// 3 seconds behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_bytes: Option<i64>,
    /// Where the instance's WAL ends. It is set only while there is no primary. To find the
    /// furthest instance, compare the terms first, and then the positions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_end: Option<String>,
    /// Why the instance is not ready, or what has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What has failed, if anything: `Initdb`, `Start`, `Clone`, `Rewind`, `Secret`, `Upkeep` or
    /// `Other`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub fault: Option<Fault>,
}

impl PostgresClusterSpec {
    /// The image of a new cluster with this spec. For one that exists, see
    /// [`PostgresCluster::image`].
    pub fn image(&self) -> String {
        let default = image::of_version(&self.version, image::debian_release(&self.version));
        self.pod.image.clone().unwrap_or(default)
    }

    pub fn begins_with_data(&self) -> bool {
        self.from_backup.is_some() || self.recovery.is_some()
    }

    pub fn validate(&self) -> Result<(), Failure> {
        for (name, value) in &self.parameters {
            parameters::check_for(self.instances, name, value)?;
            self.check_huge_pages(name, value)?;
        }
        if let Some(archive) = &self.archive {
            archive.validate()?;
        }
        declared::validate(&self.roles, &self.databases)
    }

    pub fn time_zone(&self) -> &str {
        self.backup_time_zone.as_deref().unwrap_or("UTC")
    }

    /// The trial of a new configuration cannot check this, because the node's huge pages are in use
    /// by the running server.
    fn check_huge_pages(&self, name: &str, value: &str) -> Result<(), Failure> {
        let requires_huge_pages = name.eq_ignore_ascii_case("huge_pages")
            && parameters::value::boolean(value) == Some(true);
        let mut limits = self
            .pod
            .resources
            .iter()
            .flat_map(|resources| resources.limits.keys());
        if requires_huge_pages && !limits.any(|resource| resource.starts_with("hugepages-")) {
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                format!("the parameter {name:?} is on, but the pods get no huge pages"),
                "set it to try, or add a hugepages-2Mi limit to spec.pod.resources",
            ));
        }
        Ok(())
    }

    /// 0 if the size is not one that the schema allows.
    pub fn storage_bytes(&self) -> i64 {
        text::parse_size(&self.storage_size).unwrap_or_default()
    }
}

impl PostgresCluster {
    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }

    /// The image that the controller has chosen, or else that of a new cluster.
    pub fn image(&self) -> String {
        let chosen = self.status.as_ref().and_then(|status| status.image.clone());
        chosen.unwrap_or_else(|| self.spec.image())
    }

    /// The pods that the spec asks for.
    pub fn wanted(&self) -> Vec<String> {
        (0..self.spec.instances)
            .map(|ordinal| names::instance(&self.name_any(), ordinal))
            .collect()
    }
}

/// What an instance is told when its pod is created. A change to it restarts the pod, so settings
/// that may change without a restart are read from the PostgresCluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub cluster: String,
    pub uid: String,
    /// The database to create after initdb. `None` if a restore brings the databases.
    pub database: Option<String>,
    pub parameters: BTreeMap<String, String>,
    /// True if a recovery brings the data, so that initdb must never run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_recovered: bool,
}
