//! A Backup's status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use pg_core::options::Filter;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::run::RunStatus;
use crate::verification::Verified;

/// The progress and the result of the backup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    #[serde(flatten)]
    pub run: RunStatus,
    /// The backup's folder in the bucket. Set only on success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The number of rows in the backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    /// The backup's size in the bucket, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// The same size as `bytes`, with a unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// How many of the bytes were copied inside the bucket from an earlier backup, and not read
    /// from the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused_bytes: Option<i64>,
    /// For an incremental backup: how much was reused, and why the rest had to be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<String>,
    /// The version of the server that was backed up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_version: Option<String>,
    /// The server's system identifier. It changes when the server is initialized again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_identifier: Option<String>,
    /// The server's WAL position when the backup began. It decreases if the server is recovered to
    /// an earlier time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_position: Option<i64>,
    /// The database that the connection named when the backup was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_database: Option<String>,
    /// The server's databases that are not in the backup, except `postgres` and templates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_databases: Option<Vec<String>>,
    /// The installation of kubectl pg that took the backup. No other installation deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installation: Option<String>,
    /// Whether a filter left out part of a database.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The filter that made the backup partial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
    /// Whether the backup is encrypted with age.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypted: bool,
    /// Whether the backup is marked as kept in the bucket. The mark is a copy of `spec.keep`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_in_bucket: Option<bool>,
    /// The generation of the spec from which `keptInBucket` was last written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_generation: Option<i64>,
    /// The time of the failed verification that it has from its original or its copy, once that is
    /// marked in the bucket too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_verdict_at: Option<Time>,
    /// The last successful full verification.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    /// What only a base backup has. Its databases have no counts and no sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<BaseSummary>,
    /// The databases in the backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<DatabaseSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BaseSummary {
    /// The history of the server that it belongs to. A copy of a server has another one.
    pub lineage: String,
    /// PostgreSQL's timeline.
    pub timeline: i64,
    /// The moment that it is of. It is the earliest that can be recovered from it.
    pub consistent_at: MicroTime,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseSummary {
    /// The database's name.
    pub name: String,
    /// The database's OID. It changes when the database is dropped and created again.
    #[serde(default)]
    pub oid: i64,
    /// The number of tables.
    pub tables: i64,
    /// The number of rows in all its tables.
    pub rows: i64,
    /// Its size in the bucket, in bytes.
    pub bytes: i64,
    /// The time of the snapshot from which its rows were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_at: Option<Time>,
    /// Its tables that are among the ten largest in the whole backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub largest_tables: Vec<TableSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableSummary {
    /// The table's name, as SCHEMA.NAME.
    pub name: String,
    /// The number of rows.
    pub rows: i64,
    /// Its size in the bucket, in bytes.
    pub bytes: i64,
}
