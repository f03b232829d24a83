//! BackupSchedule: a CronJob that makes Backups, and which of them to keep and verify.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use pg_core::options::{ReadOptions, Selection};
use pg_core::{Failure, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::{Backup, BackupSpec, Method};
use crate::cron::Cron;
use crate::names::OBJECT_NAME;
use crate::retention::Retention;
use crate::run::{DEFAULT_DEADLINE_SECONDS, MAX_JOBS, RunSettings};
use crate::verification::Depth;

/// When to back up, what, and which backups to keep.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "BackupSchedule",
    namespaced,
    shortname = "pgschedule",
    category = "pg",
    status = "ScheduleStatus",
    doc = "Takes backups at set times, with a CronJob. Deleting the schedule keeps its backups.",
    printcolumn(name = "Cron", type_ = "string", json_path = ".spec.cron"),
    printcolumn(name = "Zone", type_ = "string", json_path = ".spec.timeZone"),
    printcolumn(
        name = "Connection",
        type_ = "string",
        json_path = ".spec.backup.connection"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"UpToDate\")].reason"
    ),
    printcolumn(
        name = "Last success",
        type_ = "date",
        json_path = ".status.lastSuccess.at"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct BackupScheduleSpec {
    /// When to back up: minute, hour, day, month and weekday, as in a CronJob. @hourly, @daily,
    /// @weekly, @monthly and @yearly work too.
    #[schemars(length(min = 1, max = 200))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": r"self.matches('^(@[a-z]+|\\s*(\\S+\\s+){4}\\S+\\s*)$')",
        "message": "write 5 fields (minute, hour, day, month and weekday; no seconds), or a \
                    shorthand such as @daily"
    }]))]
    pub cron: String,
    /// The time zone, such as Europe/Berlin. It applies to the cron expression, and to the days and
    /// weeks of retention.
    #[serde(default = "default_time_zone")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
    /// While this is true, no backup is started.
    #[serde(default)]
    pub suspend: bool,
    /// The settings of each Backup.
    pub backup: Template,
    /// Which good backups to keep. With no rule, all are kept.
    #[serde(default)]
    pub retention: Retention,
    /// Verify backups after they succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// Copy each backup to a second store after it succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_to: Option<CopyTo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CopyTo {
    /// The BackupStore, in the same namespace, that gets the copies.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub store: String,
    /// Which copies to keep. By default the schedule's rules apply, and count the copies apart from
    /// the originals. If this is set and has no rule, all copies are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

pub fn default_time_zone() -> String {
    "UTC".into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [(crate::backup::selection_rule())]))]
pub struct Template {
    /// The PostgresConnection, in this namespace, to back up.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub connection: String,
    /// The BackupStore, in this namespace, to write to.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub store: String,
    /// The same as a Backup's `method`.
    #[serde(default, skip_serializing_if = "Method::is_logical")]
    pub method: Method,
    /// The same as a Backup's `archive`. An archive sets it in the schedule that it makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub archive: Option<String>,
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(flatten)]
    pub reading: ReadOptions,
    /// The same as a Backup's `jobs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_JOBS))]
    pub jobs: Option<i32>,
    /// The same as a Backup's `deadlineSeconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = text::MAX_SECONDS))]
    pub deadline_seconds: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verify {
    /// How often to verify. 1 verifies every backup. 7 verifies the first, and then every seventh.
    #[schemars(range(min = 1, max = 10_000))]
    pub every: i32,
    /// `Full` restores the backup. `Quick` only checks its hashes.
    pub depth: Depth,
}

impl Default for Verify {
    fn default() -> Self {
        Self {
            every: 1,
            depth: Depth::Full,
        }
    }
}

/// The state of the schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// `Ready` is true when the CronJob exists, and the connection and the store have passed their
    /// checks. `UpToDate` is false when a backup that was due is missing or has failed. `Verified`
    /// appears only while a failed verification stops pruning, and is then false. `Copied` is false
    /// when the newest good backup cannot be copied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The name of the CronJob.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron_job: Option<String>,
    /// The newest backup that succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success: Option<Outcome>,
    /// The newest backup that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Outcome>,
    /// When the next backup is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run_at: Option<Time>,
    /// The first due time for which no backup has been started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_at: Option<Time>,
    /// The generation of the spec at the last successful backup. A changed retention rule takes
    /// effect at the first successful backup after the controller has seen the change.
    pub succeeded_generation: i64,
    /// The Backup whose verification was started last. Nothing is pruned until that verification
    /// has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_verification: Option<String>,
    /// How many successful backups are left before the next one is verified.
    pub unverified_left: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// The Backup's name.
    pub backup: String,
    /// When the backup began.
    pub at: Time,
}

impl Template {
    pub fn spec(&self) -> BackupSpec {
        let Self {
            connection,
            store,
            method,
            archive,
            selection,
            reading,
            jobs,
            deadline_seconds,
        } = self.clone();
        let deadline_seconds = deadline_seconds.unwrap_or(DEFAULT_DEADLINE_SECONDS);
        let run = RunSettings {
            jobs,
            deadline_seconds,
            cancel: false,
        };
        BackupSpec {
            connection,
            store,
            method,
            archive,
            selection,
            reading,
            run,
            ..Default::default()
        }
    }
}

impl BackupSchedule {
    pub fn cron(&self) -> Result<Cron, Failure> {
        Cron::parse(&self.spec.cron, &self.spec.time_zone)
    }

    /// The Backup gets none of the schedule's labels, annotations or owners. Otherwise a GitOps
    /// tool could treat it as its own, and prune it.
    pub fn backup(&self, name: &str) -> Backup {
        Backup::new(
            name,
            BackupSpec {
                schedule: Some(self.name_any()),
                ..self.spec.backup.spec()
            },
        )
    }

    /// False for a copy of one of its backups in another store, and for a backup from before the
    /// schedule changed its store.
    pub fn has_made(&self, backup: &Backup) -> bool {
        let is_copy_in_progress = backup.is_copy() && backup.written_folder().is_none();
        backup.spec.schedule == self.metadata.name
            && !is_copy_in_progress
            && backup.spec.store == self.spec.backup.store
            && backup.metadata.namespace == self.metadata.namespace
            && !backup.is_foreign()
    }

    /// True for a copy that this schedule made in its second store, or tried to make.
    pub fn has_copied(&self, backup: &Backup) -> bool {
        let second_store = self.spec.copy_to.as_ref().map(|copy_to| &copy_to.store);
        backup.spec.schedule == self.metadata.name
            && backup.was_copied()
            && Some(&backup.spec.store) == second_store
            && backup.spec.store != self.spec.backup.store
            && backup.metadata.namespace == self.metadata.namespace
            && !backup.is_foreign()
    }

    /// The rules for its copies.
    pub fn retention_of_copies(&self) -> &Retention {
        let copy_to = self.spec.copy_to.as_ref();
        let own = copy_to.and_then(|copy_to| copy_to.retention.as_ref());
        own.unwrap_or(&self.spec.retention)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }
}
