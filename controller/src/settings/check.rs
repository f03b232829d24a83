//! Decides when a connection or a store is checked, and what its `Ready` condition says.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::condition::{self, Answered, CHECKED, READY, SettingsStatus, Statement};
use pg_api::names;
use pg_core::Failure;

const SHORTEST_RETRY: SignedDuration = SignedDuration::from_secs(15);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_hours(1);

/// True if these settings are checked automatically.
///
/// A cluster's connection is not. It is created before its server runs, and the cluster's status
/// already says whether the server works.
pub fn is_automatic(object: &impl ResourceExt, spec: &impl serde::Serialize) -> bool {
    let skipped = object.annotations().get(names::ANNOTATION_SKIP_CHECK);
    let is_skipped =
        skipped.is_some_and(|value| value == names::ALWAYS || *value == names::spec_digest(spec));
    !is_skipped && !object.labels().contains_key(LABEL_CLUSTER)
}

/// True if the annotation that requests a check or a sync has a value that was not answered yet.
pub fn is_new_request(request: &str, last: Option<&Answered>) -> bool {
    !request.is_empty() && last.is_none_or(|last| last.request != request)
}

/// The time until the next check, or `None` if none is planned. `request` is the value of the
/// annotation that requests a check.
///
/// A failed check is repeated, because its Secret or its server may appear later, and the
/// controller watches neither. Each wait is as long as the check has been failing.
pub fn until_due(
    request: &str,
    status: &SettingsStatus,
    is_automatic: bool,
    now: Timestamp,
) -> Option<Duration> {
    if is_new_request(request, status.check.as_ref()) {
        return Some(Duration::ZERO);
    }
    if !is_automatic {
        return None;
    }
    let checked = condition::find(&status.conditions, CHECKED);
    let Some((checked, last)) = checked.zip(status.check.as_ref()) else {
        return Some(Duration::ZERO);
    };
    if checked.status == "True" {
        return None;
    }
    let has_failed_for = last.at.0.duration_since(checked.last_transition_time.0);
    let wait = has_failed_for.clamp(SHORTEST_RETRY, LONGEST_RETRY);
    let time_left = wait - now.duration_since(last.at.0);
    Some(Duration::try_from(time_left).unwrap_or(Duration::ZERO))
}

pub fn readiness(
    validity: &Result<(), Failure>,
    status: &SettingsStatus,
    is_being_checked: bool,
) -> Statement {
    if let Err(failure) = validity {
        return Statement::denied(READY, failure);
    }
    let configured = |truth, message| Statement::new(READY, truth, "Configured", message);
    match condition::find(&status.conditions, CHECKED) {
        Some(checked) if let Some(failure) = condition::failure(checked) => {
            Statement::denied(READY, &failure)
        }
        Some(_) => configured(
            Some(true),
            "the settings are valid, and their last check passed",
        ),
        None if is_being_checked => {
            configured(None, "the settings are valid, and a Job is checking them")
        }
        None => configured(
            Some(true),
            "the settings are valid, and have not been checked",
        ),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use pg_api::PostgresConnection;
    use pg_core::Reason;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// The status after a check at `second`, whose result has not changed since second 0.
    fn checked(result: Statement, second: i64) -> SettingsStatus {
        SettingsStatus {
            conditions: vec![result.condition(&[], None, at(0))],
            check: Some(Answered {
                request: "a".into(),
                at: Time(at(second)),
            }),
            ..Default::default()
        }
    }

    fn failed(second: i64) -> SettingsStatus {
        checked(
            Statement::denied(
                CHECKED,
                &Failure::new(Reason::SecretNotFound, "no Secret", ""),
            ),
            second,
        )
    }

    #[test]
    fn new_settings_are_checked_once_and_failing_ones_ever_more_rarely() {
        let due = |request, status: &SettingsStatus, is_automatic, second| {
            until_due(request, status, is_automatic, at(second)).map(|wait| wait.as_secs())
        };
        let passed = checked(Statement::new(CHECKED, Some(true), "Succeeded", ""), 0);
        assert_eq!(due("", &SettingsStatus::default(), true, 0), Some(0));
        assert_eq!(due("", &SettingsStatus::default(), false, 0), None);
        assert_eq!(due("a", &passed, true, 99_999), None);
        assert_eq!(due("b", &passed, false, 1), Some(0));
        let waits = [0, 100, 99_999].map(|second| due("a", &failed(second), true, second));
        assert_eq!(waits, [Some(15), Some(100), Some(3600)]);
        assert_eq!(due("a", &failed(0), true, 16), Some(0));
    }

    #[test]
    fn settings_are_not_ready_before_their_check_has_passed() {
        assert_eq!(
            readiness(&Ok(()), &SettingsStatus::default(), true).truth,
            None
        );
        let retrying = readiness(&Ok(()), &failed(0), true);
        assert_eq!(retrying.truth, Some(false));
        assert_eq!(retrying.reason, "SecretNotFound");
    }

    #[test]
    fn a_skipped_check_holds_only_for_the_settings_that_it_was_skipped_for() {
        let mut connection = PostgresConnection::new("db", Default::default());
        let digest = names::spec_digest(&connection.spec);
        connection
            .annotations_mut()
            .insert(names::ANNOTATION_SKIP_CHECK.into(), digest);
        assert!(!is_automatic(&connection, &connection.spec));
        connection.spec.port = Some(1);
        assert!(is_automatic(&connection, &connection.spec));
    }
}
