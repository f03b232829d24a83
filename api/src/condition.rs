//! The `Ready` condition that every kind has.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Failure;

pub const READY: &str = "Ready";

/// What a `Ready` condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// A connection or a store whose settings make sense.
    Configured,
    /// A run whose pod is on its way.
    Starting,
    Running,
    /// With a summary of the result.
    Succeeded(String),
    Problem(Failure),
}

impl Readiness {
    /// The condition, keeping the transition time of the one in `before` where its status is the same.
    pub fn condition(&self, before: &[Condition], generation: Option<i64>, now: Timestamp) -> Condition {
        let (ready, reason, message) = match self {
            Self::Configured => (true, "Configured".into(), "the settings are valid; each run tests them".into()),
            Self::Starting => (false, "Starting".into(), "waiting for the Job's pod to start".into()),
            Self::Running => (false, "Running".into(), "the Job is running".into()),
            Self::Succeeded(summary) => (true, "Succeeded".into(), summary.clone()),
            Self::Problem(failure) => (false, failure.reason.to_string(), failure.to_string()),
        };
        let status = if ready { "True" } else { "False" };
        let since = find_ready(before).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        Condition {
            type_: READY.into(),
            status: status.into(),
            reason,
            message,
            observed_generation: generation,
            last_transition_time: since.unwrap_or(Time(now)),
        }
    }
}

pub fn find_ready(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == READY)
}

/// What the controller makes of the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SettingsStatus {
    /// `Ready` is true when the settings are valid. Otherwise its message gives the cause and the fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let starting = [Readiness::Starting.condition(&[], Some(1), at(1))];
        assert_eq!(Readiness::Running.condition(&starting, Some(1), at(2)).last_transition_time.0, at(1));
        let done = Readiness::Succeeded("done".into()).condition(&starting, Some(2), at(3));
        assert_eq!((done.last_transition_time.0, done.observed_generation), (at(3), Some(2)));
    }
}
