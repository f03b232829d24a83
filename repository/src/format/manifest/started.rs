//! `started.json`, which says whose attempt a folder is.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

/// The first object that an attempt writes. The manifest repeats its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub format_version: u64,
    pub written_by: String,
    pub started_at: DateTime<Utc>,
    pub incremental: bool,
    /// Absent if the executor ran without Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

impl Started {
    pub fn installation(&self) -> Option<&str> {
        let origin = self.origin.as_ref()?;
        Some(&origin.installation)
    }

    /// No attempt writes its manifest once this is true. An attempt with no origin has no deadline.
    pub fn is_past_deadline(&self, now: DateTime<Utc>) -> bool {
        let allowed = self.origin.as_ref().and_then(Origin::deadline);
        allowed.is_some_and(|allowed| now - self.started_at > allowed)
    }
}

/// The Backup resource that asked for the attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub installation: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Kept as it was written, so that a field of a later release survives.
    pub spec: serde_json::Value,
}

/// The fields of `spec` that are part of the bucket format.
impl Origin {
    /// How long the backup was allowed to take.
    pub fn deadline(&self) -> Option<TimeDelta> {
        TimeDelta::try_seconds(self.spec["deadlineSeconds"].as_i64()?)
    }

    /// The name of the schedule that made the backup.
    pub fn schedule(&self) -> Option<&str> {
        self.spec["schedule"].as_str()
    }

    /// The name of the archive whose retention applies to the backup.
    pub fn archive(&self) -> Option<&str> {
        self.spec["archive"].as_str()
    }
}
