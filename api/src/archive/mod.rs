//! WalArchive: a Deployment that stores a server's WAL, with the base backups that it applies to.

pub mod retention;
#[cfg(test)]
pub(crate) mod samples;
mod status;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use pg_core::event::DEFAULT_MIN_ROWS;
use pg_core::{Failure, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::status::{
    ARCHIVING, ArchiveStatus, ArchiverReport, REPORT_INTERVAL, SLOT_DROPPED, Window,
    describe_windows,
};
use crate::backup::{Backup, BackupSpec, Method};
use crate::cron::Cron;
use crate::names::{self, OBJECT_NAME};

const DEFAULT_KEEP_FOR: &str = "7d";
const DEFAULT_BASE_CRON: &str = "0 2 * * *";

/// Which server to archive, where to, and for how long.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "WalArchive",
    namespaced,
    shortname = "pgarchive",
    category = "pg",
    status = "ArchiveStatus",
    doc = "Stores a server's WAL and base backups, so that any moment can be recovered. Deleting it \
           drops its replication slot, and keeps the data.",
    printcolumn(name = "Connection", type_ = "string", json_path = ".spec.connection"),
    printcolumn(name = "Store", type_ = "string", json_path = ".spec.store"),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Until",
        type_ = "string",
        json_path = ".status.archiver.windows[-1:].to"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.connection == oldSelf.connection && self.store == oldSelf.store",
    "message": "the connection and the store cannot be changed: make another archive"
}]))]
pub struct WalArchiveSpec {
    /// The PostgresConnection, in this namespace, to archive. It needs `replication`.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: String,
    /// The BackupStore, in this namespace, to write to.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub store: String,
    #[serde(flatten)]
    pub settings: ArchiveSettings,
    /// Archive a server that has no max_slot_wal_keep_size. Its disk fills up if archiving stops.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_unbounded_slot: bool,
    /// While this is true, nothing is stored or deleted. The server keeps its WAL for the slot, up to
    /// max_slot_wal_keep_size.
    #[serde(default)]
    pub suspend: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, rename_all = "camelCase")]
pub struct ArchiveSettings {
    /// Keep every moment of the last so many seconds recoverable.
    #[schemars(range(min = 1, max = text::MAX_SECONDS))]
    #[arg(long = "keep-for", value_name = "DURATION", default_value = DEFAULT_KEEP_FOR)]
    #[arg(value_parser = seconds_up_to(text::MAX_SECONDS))]
    #[arg(help = "Keep every moment of this much time recoverable")]
    pub keep_for_seconds: i64,
    /// When to take base backups, as a cron expression in UTC. Recent ones make a recovery faster.
    #[schemars(length(min = 1, max = 200))]
    #[arg(long, value_name = "EXPR", default_value = DEFAULT_BASE_CRON)]
    pub base_cron: String,
    /// Store new WAL once in so many seconds. About that much is lost if the server and the archiver
    /// die together.
    #[schemars(range(min = 1, max = 3600))]
    #[arg(long = "upload-every", value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = seconds_up_to(3600))]
    #[arg(
        help = "How often new WAL is stored. About this much is lost if the server and the \
                  archiver die together"
    )]
    pub upload_every_seconds: i64,
    /// After each base backup, verify it, and replay the WAL that leads to it from the one before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub verify: bool,
    /// `history` lists a transaction that deletes or updates at least this many rows.
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MIN_ROWS)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub event_rows: i32,
}

fn seconds_up_to(limit: i64) -> impl Fn(&str) -> Result<i64, String> + Clone {
    move |typed| match text::parse_duration(typed)? {
        seconds if (1..=limit).contains(&seconds) => Ok(seconds),
        _ => Err(format!("must be from 1s to {}", text::duration(limit))),
    }
}

impl Default for ArchiveSettings {
    fn default() -> Self {
        Self {
            keep_for_seconds: text::parse_duration(DEFAULT_KEEP_FOR).unwrap_or_default(),
            base_cron: DEFAULT_BASE_CRON.into(),
            upload_every_seconds: 1,
            verify: false,
            event_rows: DEFAULT_MIN_ROWS,
        }
    }
}

impl ArchiveSettings {
    pub fn validate(&self) -> Result<(), Failure> {
        Cron::parse(&self.base_cron, "UTC")?;
        Ok(())
    }
}

impl WalArchive {
    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }

    pub fn report(&self) -> Option<&ArchiverReport> {
        self.status.as_ref()?.archiver.as_ref()
    }

    /// Oldest first.
    pub fn windows(&self) -> &[Window] {
        self.report().map_or(&[], |report| &report.windows)
    }

    /// An archive that is made again, even in another Kubernetes cluster, goes on with the same slot.
    pub fn slot(&self) -> String {
        let WalArchiveSpec {
            connection, store, ..
        } = &self.spec;
        let namespace = self.namespace().unwrap_or_default();
        pg_core::names::archive_slot(&format!("{namespace}/{connection}/{store}"))
    }

    pub fn deployment_name(&self) -> String {
        format!("{}-pg-archiver", self.name_any())
    }

    pub fn schedule_name(&self) -> String {
        format!("{}-base", self.name_any())
    }

    /// True if both would write to the same folder.
    pub fn has_the_folder_of(&self, other: &Self) -> bool {
        self.metadata.namespace == other.metadata.namespace
            && self.spec.connection == other.spec.connection
            && self.spec.store == other.spec.store
    }

    /// True for any base backup in its folder, whoever asked for it. A copy is of another store's WAL.
    pub fn has_base(&self, backup: &Backup) -> bool {
        backup.is_physical()
            && !backup.is_copy()
            && !backup.is_foreign()
            && backup.metadata.namespace == self.metadata.namespace
            && backup.spec.connection == self.spec.connection
            && backup.spec.store == self.spec.store
    }

    /// A base backup outside of its schedule's times.
    pub fn base_backup(&self, name: &str) -> Backup {
        let spec = BackupSpec {
            connection: self.spec.connection.clone(),
            store: self.spec.store.clone(),
            method: Method::Physical,
            schedule: Some(self.schedule_name()),
            archive: Some(self.name_any()),
            ..Default::default()
        };
        Backup::new(name, spec)
    }
}

/// It changes when a base backup is added to the bucket or removed, pinned, or verified.
pub fn digest_of_bases(bases: &[&Backup]) -> String {
    let mut facts = Vec::new();
    for backup in bases.iter().filter(|backup| backup.base().is_some()) {
        let is_pinned = backup
            .status
            .as_ref()
            .and_then(|status| status.kept_in_bucket);
        let failure = backup.verification_failure().map(|failure| failure.cause);
        facts.push((
            backup.written_folder(),
            backup.is_good(),
            is_pinned,
            failure,
            backup.verified_at(),
        ));
    }
    facts.sort();
    names::spec_digest(&facts)
}
