//! What Backups and Restores have in common: each is a run, carried out by one Job.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt};
use pg_core::{Reason, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::object::Object;
pub use crate::released::in_run::*;
use crate::{condition, names};

pub const DEFAULT_DEADLINE_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSettings {
    /// How many connections copy rows in parallel. By default it is the pod's number of CPUs, but
    /// from 2 to 4, and at most half of the server's free connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_JOBS))]
    pub jobs: Option<i32>,
    /// The run fails if it has not finished this many seconds after its creation. Time spent
    /// waiting counts too.
    #[serde(default = "default_deadline")]
    #[schemars(range(min = 1, max = text::MAX_SECONDS))]
    pub deadline_seconds: i64,
    /// Set this to true to stop the run. It cannot be set back to false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
}

fn default_deadline() -> i64 {
    DEFAULT_DEADLINE_SECONDS
}

impl Default for RunSettings {
    fn default() -> Self {
        Self {
            jobs: None,
            deadline_seconds: default_deadline(),
            cancel: false,
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// `Pending`, `Running`, `Succeeded` or `Failed`. The last two are final.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf || !(oldSelf in ['Succeeded', 'Failed'])",
        "message": "Succeeded and Failed are final"
    }]))]
    pub phase: Option<Phase>,
    /// `Ready` is true once the run has succeeded. Until then, its reason and message say what is
    /// happening.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The name of the run's Job, once it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// When the run's pod began its work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When the run reached a final phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
    /// The run's progress. It is updated about once a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Problems that did not fail the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// A Backup or a Restore.
pub trait Run: Object {
    /// The kind as commands and labels spell it.
    const NOUN: &'static str;

    fn settings(&self) -> &RunSettings;

    fn run_status(&self) -> Option<&RunStatus>;

    fn phase(&self) -> Phase {
        self.run_status()
            .and_then(|status| status.phase)
            .unwrap_or_default()
    }

    fn conditions(&self) -> &[Condition] {
        self.run_status().map_or(&[], |status| &status.conditions)
    }

    fn ready(&self) -> Option<&Condition> {
        condition::find_ready(self.conditions())
    }

    /// Why the run has failed or is waiting, if it has or is.
    fn problem(&self) -> Option<Reason> {
        self.ready()?.reason.parse().ok()
    }

    fn job_name(&self) -> String {
        names::job(
            Self::NOUN,
            &self.name_any(),
            &self.uid().unwrap_or_default(),
        )
    }

    fn created_at(&self) -> Timestamp {
        self.creation_timestamp()
            .map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    fn completed_at(&self) -> Option<Timestamp> {
        Some(self.run_status()?.completed_at.as_ref()?.0)
    }

    fn deadline(&self) -> Timestamp {
        let allowed = SignedDuration::from_secs(self.settings().deadline_seconds);
        self.created_at()
            .checked_add(allowed)
            .unwrap_or(Timestamp::MAX)
    }
}

/// The body of a server-side apply to an object's status. It has the UID, so it cannot change a
/// later object with the same name.
pub fn status_patch<K: Resource<DynamicType = ()>>(
    object: &K,
    status: &impl Serialize,
) -> serde_json::Value {
    serde_json::json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {"name": object.name_any(), "uid": object.uid()},
        "status": status,
    })
}
