//! PostgresCluster: a replicated PostgreSQL that heals itself.

pub mod names;
pub mod parameters;
pub mod record;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::record::Fault;
use crate::Failure;
use crate::backup::DeletionPolicy;
use crate::names::OBJECT_NAME;
use crate::pod::PodSettings;
use crate::retention::Retention;
use crate::schedule::Outcome;

pub const MAX_INSTANCES: i32 = 5;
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
    doc = "A replicated PostgreSQL that fails over by itself. By default, deleting it keeps its volumes and passwords.",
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
#[schemars(extend("x-kubernetes-validations" = (["storageClassName", "database", "fromBackup"].map(|field| serde_json::json!({
    "rule": format!("has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"),
    "message": format!("{field} cannot be changed: make a new cluster from a backup of this one")
})))))]
pub struct PostgresClusterSpec {
    /// One is the primary, and the others are its replicas. From three on, a failover loses no acknowledged commit.
    #[serde(default = "default_instances")]
    #[schemars(range(min = 1, max = MAX_INSTANCES))]
    pub instances: i32,
    /// A major from 13 to 18, or a minor, in quotes: "16" or "16.2". It is the image's tag. The major cannot change.
    #[schemars(length(max = 6), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^1[3-8]([.][0-9]+)?$')",
        "message": "write a major from 13 to 18, or a minor of one, such as \"16\" or \"16.2\""
    }, {
        "rule": "self.split('.')[0] == oldSelf.split('.')[0]",
        "message": "the major cannot be changed: take a backup, and run kubectl pg cluster create NEW --version MAJOR --from-backup BACKUP"
    }]))]
    pub version: String,
    /// The size of each instance's volume, in Mi, Gi or Ti. It can grow where the storage class allows that.
    #[schemars(length(max = 12), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i$')",
        "message": "write a size in Mi, Gi or Ti, such as 100Gi"
    }, {
        "rule": "!isQuantity(self) || !quantity(self).isLessThan(quantity(oldSelf))",
        "message": "volumes cannot shrink: take a backup, and run kubectl pg cluster create NEW --storage-size SIZE --from-backup BACKUP"
    }]))]
    pub storage_size: String,
    /// By default, the Kubernetes cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub storage_class_name: Option<String>,
    /// The database of the role `app` and of the Secret NAME-app. By default `app`, or that of the backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-zA-Z_][-_a-zA-Z0-9]*$"))]
    pub database: Option<String>,
    /// Settings of postgresql.conf, with the values in quotes. A change is tried on an empty server, and then
    /// restarts the instances one by one. A value that is not safe for replication or failover is refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
    /// The instances' image, resources and placement. A change restarts them one by one.
    #[serde(default)]
    pub pod: PodSettings,
    /// Whether instances should be on different nodes, or must.
    #[serde(default)]
    pub anti_affinity: AntiAffinity,
    /// The id of the image's postgres user, by default 999. 0 leaves the choice to the platform.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub run_as_user: Option<i64>,
    /// A kubernetes.io/tls Secret with the servers' certificate, which is reloaded when it changes. By default one is generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub tls_secret: Option<String>,
    /// When to back up every database, as a cron expression in UTC. The first backup is taken at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 200))]
    pub backup_schedule: Option<String>,
    /// The BackupStore for those backups. By default, the namespace's only one that takes backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub backup_store: Option<String>,
    /// Which of those backups to keep. With no rule, all are.
    #[serde(default)]
    pub backup_retention: Retention,
    /// A Backup, in this namespace, whose databases and roles a new cluster begins with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub from_backup: Option<String>,
    /// What deleting this object does to the volumes and the passwords. Backups always stay.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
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

/// How the cluster is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// `Ready` is true when all is as the spec asks. `Writable` is true when the primary can commit. `Synchronous` is
    /// true when a failover would lose no acknowledged commit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The primary's pod. Absent during a failover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<String>,
    /// It grows with each election of a primary.
    pub term: i64,
    /// How many pods there are.
    pub instances: i32,
    /// How many of them are the primary or follow it.
    pub ready_instances: i32,
    /// The version that the primary runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Each instance.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
    /// The newest good backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<Outcome>,
    /// Whether `fromBackup` has been dealt with.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// Its pod's name.
    pub name: String,
    /// `primary` or `replica`.
    pub role: String,
    /// Whether it is the primary and takes connections, or follows the primary.
    pub ready: bool,
    /// PostgreSQL's timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<i64>,
    /// The bytes of WAL that a replica has yet to replay, or 0 while it is less than 3 seconds behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_bytes: Option<i64>,
    /// While there is no primary: where its WAL ends. A later term counts for more than a later position.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_end: Option<String>,
    /// Why it is not ready, or what has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What has failed, if anything: `Initdb`, `Start`, `Clone`, `Rewind`, `Secret`, `Upkeep` or `Other`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub fault: Option<Fault>,
}

impl PostgresClusterSpec {
    pub fn image(&self) -> String {
        self.pod
            .image
            .clone()
            .unwrap_or(format!("postgres:{}", self.version))
    }

    pub fn validate(&self) -> Result<(), Failure> {
        for (name, value) in &self.parameters {
            parameters::check_for(self.instances, name, value)?;
            self.check_huge_pages(name, value)?;
        }
        Ok(())
    }

    /// The trial of a new configuration cannot tell: the pages that there are belong to the running server.
    fn check_huge_pages(&self, name: &str, value: &str) -> Result<(), Failure> {
        let demands_them = name.eq_ignore_ascii_case("huge_pages")
            && parameters::value::boolean(value) == Some(true);
        let mut limits = self
            .pod
            .resources
            .iter()
            .flat_map(|resources| resources.limits.keys());
        if demands_them && !limits.any(|resource| resource.starts_with("hugepages-")) {
            return Err(Failure::new(
                crate::Reason::InvalidConfiguration,
                format!("the parameter {name:?} is on, and the pods get no huge pages"),
                "set it to try, or add a hugepages-2Mi limit to spec.pod.resources",
            ));
        }
        Ok(())
    }

    /// 0 where the size is not one that the schema allows.
    pub fn storage_bytes(&self) -> i64 {
        crate::text::parse_size(&self.storage_size).unwrap_or_default()
    }
}

impl PostgresCluster {
    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }

    /// The pods that the spec asks for.
    pub fn wanted(&self) -> Vec<String> {
        (0..self.spec.instances)
            .map(|ordinal| names::instance(&self.name_any(), ordinal))
            .collect()
    }
}

/// What an instance is told when its pod is made. A change restarts it, so what may change freely is read from the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub cluster: String,
    pub uid: String,
    /// To make at the very start. `None` where a restore brings the databases.
    pub database: Option<String>,
    pub parameters: BTreeMap<String, String>,
}
