//! An archive's status. The controller writes its `Ready` condition, and the archiver its report.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time};
use k8s_openapi::jiff::Timestamp;
use pg_core::event::Event;
use pg_core::time::in_utc;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether the archiver could store WAL when it last reported.
pub const ARCHIVING: &str = "Archiving";

/// On an archive that is being deleted: whether its slot is gone.
pub const SLOT_DROPPED: &str = "SlotDropped";

/// An archiver reports at least this often, even if nothing has changed.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(60);
const REPORTS_TO_MISS: u32 = 3;

/// What can be recovered, and whether that keeps up with the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ArchiveStatus {
    /// `Ready` is true while the present can be recovered. `Archiving` is false while the archiver
    /// cannot store WAL. `Verified` appears only while a failed verification stops pruning.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The name of the replication slot on the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
    /// A hash of the base backups. When it changes, the archiver lists the bucket again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bases: Option<String>,
    /// The base backup that is being taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_backup: Option<String>,
    /// What the archiver last reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archiver: Option<ArchiverReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ArchiverReport {
    /// When this was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_at: Option<Time>,
    /// The times that can be recovered, oldest first. Between two of them there is a gap. At most
    /// the last 50 are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// The last time up to which the bucket had all that the server had written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caught_up_at: Option<Time>,
    /// The bytes of WAL that the server has, and the bucket lacks.
    pub lag_bytes: i64,
    /// The bytes of WAL that the server keeps for the slot.
    pub slot_bytes: i64,
    /// When WAL was last found to be lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_gap_at: Option<Time>,
    /// Since when WAL is being stored that no base backup leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_base_since: Option<Time>,
    /// The value of `status.bases` when the bucket was last listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listed_bases: Option<String>,
    /// The folder of the oldest base backup that `keepForSeconds` needs, in each lineage that has one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oldest_needed_bases: Vec<String>,
    /// The newest transactions that dropped or changed much, newest first. Of a routine job, only the
    /// last few runs are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// From this time on, the index in the bucket lacks no event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub indexed_since: Option<MicroTime>,
    /// From this time on, `events` lacks none either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listed_since: Option<MicroTime>,
    /// Problems that do not stop the archiver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// The first moment that can be recovered.
    pub from: MicroTime,
    /// The last one. While the server writes nothing, it can be five minutes old.
    pub to: MicroTime,
}

impl ArchiverReport {
    /// True if the archiver should have reported again long ago.
    pub fn is_stale(&self, now: Timestamp) -> bool {
        let reported_at = self.reported_at.as_ref();
        reported_at.is_none_or(|at| at.0 + REPORT_INTERVAL * REPORTS_TO_MISS < now)
    }

    /// How far the bucket is behind the server. `None` if it has never caught up.
    pub fn lag_seconds(&self, now: Timestamp) -> Option<i64> {
        let last_seen = match &self.reported_at {
            Some(at) if !self.is_stale(now) => at.0,
            _ => now,
        };
        let lag = last_seen.duration_since(self.caught_up_at.as_ref()?.0);
        Some(lag.as_secs().max(0))
    }
}

/// One line for each window, such as "from A to B", and one for each gap.
pub fn describe_windows(windows: &[Window]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut previous_end = None;
    for Window { from, to } in windows {
        if let Some(end) = previous_end.replace(to.0) {
            let length = pg_core::text::duration(from.0.duration_since(end).as_secs());
            lines.push(format!("then a GAP of {length}"));
        }
        lines.push(if from == to {
            format!("at {}", in_utc(from.0))
        } else {
            format!("from {} to {}", in_utc(from.0), in_utc(to.0))
        });
    }
    lines
}
