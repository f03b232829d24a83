//! BackupSchedule: a CronJob that makes Backups, and which of them to keep and verify.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::BackupSpec;
use crate::cron::Cron;
use crate::names::OBJECT_NAME;
use crate::reading::Reading;
use crate::retention::Retention;
use crate::run::{DEFAULT_DEADLINE_SECONDS, MAX_JOBS, RunSettings};
use crate::selection::Selection;
use crate::verification::Depth;
use crate::{Backup, Failure, text};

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
    doc = "Backups at set times, by a CronJob. Deleting it keeps its backups.",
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
    /// Minute, hour, day, month and weekday as in a CronJob, or @hourly, @daily, @weekly, @monthly or @yearly.
    #[schemars(length(min = 1, max = 200))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": r"self.matches('^(@[a-z]+|\\s*(\\S+\\s+){4}\\S+\\s*)$')",
        "message": "write 5 fields (minute, hour, day, month and weekday; no seconds), or a shorthand such as @daily"
    }]))]
    pub cron: String,
    /// The zone of the cron expression, and of the days and weeks of retention. Such as Europe/Berlin.
    #[serde(default = "default_time_zone")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
    /// While this is true, no backup is started.
    #[serde(default)]
    pub suspend: bool,
    /// What each Backup is to be.
    pub backup: Template,
    /// Which good backups to keep. With no rule, all are.
    #[serde(default)]
    pub retention: Retention,
    /// Verify backups as they succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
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
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(flatten)]
    pub reading: Reading,
    /// As a Backup's `jobs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_JOBS))]
    pub jobs: Option<i32>,
    /// As a Backup's `deadlineSeconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = text::MAX_SECONDS))]
    pub deadline_seconds: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verify {
    /// 1 verifies every backup, 7 the first and then every seventh.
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

/// How the schedule is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// `Ready` is true when the CronJob is in place, and the connection and the store have passed their checks.
    /// `UpToDate` is false when a due backup is missing or has failed. `Verified` is there, and false, while a failed
    /// verification keeps the schedule from pruning.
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
    /// The generation of the spec at the last success. A changed rule of retention takes effect at the first success after the controller has seen it.
    pub succeeded_generation: i64,
    /// The Backup whose verification was last begun. Nothing is pruned until that has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_verification: Option<String>,
    /// How many more successes pass before one is verified.
    pub unverified_left: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// The Backup's name.
    pub backup: String,
    /// When it began.
    pub at: Time,
}

impl Template {
    pub fn spec(&self) -> BackupSpec {
        let Self {
            connection,
            store,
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

    /// It has no label, annotation or owner of the schedule's, so a GitOps tool never takes it for its own to prune.
    pub fn backup(&self, name: &str) -> Backup {
        Backup::new(
            name,
            BackupSpec {
                schedule: Some(self.name_any()),
                ..self.spec.backup.spec()
            },
        )
    }

    /// A copy of one of its backups in another store is not its own, and neither is one from before it changed stores.
    pub fn has_made(&self, backup: &Backup) -> bool {
        backup.spec.schedule == self.metadata.name
            && backup.spec.store == self.spec.backup.store
            && backup.metadata.namespace == self.metadata.namespace
            && !backup.is_foreign()
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }
}
