//! The types of conditions, and how one is written and read.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use pg_core::Failure;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
/// On a Backup: the result of its last verification. On a schedule: that a verification has failed.
pub const VERIFIED: &str = "Verified";
/// On a Backup that is being deleted: whether its data is gone.
pub const DATA_DELETED: &str = "DataDeleted";
/// On a schedule: whether the backup that was last due has succeeded.
pub const UP_TO_DATE: &str = "UpToDate";
/// On a schedule that has `copyTo`: whether its newest good backup has been copied.
pub const COPIED: &str = "Copied";
/// On a connection: whether its last notification was delivered.
pub const NOTIFIED: &str = "Notified";
/// On a store: whether its last sync succeeded.
pub const SYNCED: &str = "Synced";
/// On a connection or a store: whether it worked when a Job last tried it.
pub const CHECKED: &str = "Checked";

/// What a `Ready` condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// A connection or a store whose settings are valid.
    Configured,
    /// A run whose pod has not started yet.
    Starting,
    Running,
    /// It has a summary of the result.
    Succeeded(String),
    Problem(Failure),
}

impl Readiness {
    pub fn condition(
        &self,
        before: &[Condition],
        generation: Option<i64>,
        now: Timestamp,
    ) -> Condition {
        let not_ready = |reason, message| Statement::new(READY, Some(false), reason, message);
        let statement = match self {
            Self::Configured => Statement::new(
                READY,
                Some(true),
                "Configured",
                "the settings are valid; each run tests them",
            ),
            Self::Starting => not_ready("Starting", "waiting for the Job's pod to start"),
            Self::Running => not_ready("Running", "the Job is running"),
            Self::Succeeded(summary) => Statement::new(READY, Some(true), "Succeeded", summary),
            Self::Problem(failure) => Statement::denied(READY, failure),
        };
        statement.condition(before, generation, now)
    }
}

/// The content of any condition. If `truth` is `None`, the status is `Unknown`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub kind: String,
    pub truth: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl Statement {
    pub fn new(
        kind: &str,
        truth: Option<bool>,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            kind: kind.into(),
            truth,
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn denied(kind: &str, failure: &Failure) -> Self {
        Self::new(
            kind,
            Some(false),
            failure.reason.to_string(),
            failure.to_string(),
        )
    }

    /// Builds the condition. If `before` has it with the same status, its transition time is kept.
    pub fn condition(
        self,
        before: &[Condition],
        generation: Option<i64>,
        now: Timestamp,
    ) -> Condition {
        let status = match self.truth {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let since = find(before, &self.kind)
            .filter(|old| old.status == status)
            .map(|old| old.last_transition_time.clone());
        Condition {
            type_: self.kind,
            status: status.into(),
            reason: self.reason,
            message: self.message,
            observed_generation: generation,
            last_transition_time: since.unwrap_or(Time(now)),
        }
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|found| found.status == "True")
}

pub fn is_false(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|found| found.status == "False")
}

pub fn find_ready(conditions: &[Condition]) -> Option<&Condition> {
    find(conditions, READY)
}

/// The problem that a condition reports, if it does.
pub fn failure(condition: &Condition) -> Option<Failure> {
    let reason = condition.reason.parse().ok()?;
    let (cause, hint) = Failure::split_message(&condition.message);
    Some(Failure::new(reason, cause, hint.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let starting = [Readiness::Starting.condition(&[], Some(1), at(1))];
        assert_eq!(
            Readiness::Running
                .condition(&starting, Some(1), at(2))
                .last_transition_time
                .0,
            at(1)
        );
        let done = Readiness::Succeeded("done".into()).condition(&starting, Some(2), at(3));
        assert_eq!(done.last_transition_time.0, at(3));
        assert_eq!(done.observed_generation, Some(2));
    }
}
