//! A backup and its copies have the same bytes. So if the content of one fails a verification, none of
//! them may be taken for good, not even after a sync in another Kubernetes cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, Statement, VERIFIED};
use pg_api::task::Chore;
use pg_api::{Backup, BackupStore, Run};
use pg_core::Failure;
use serde_json::json;

use super::mark::{self, Mark};
use crate::caches::borrowed;
use crate::chore::ChoreState;
use crate::context::Context;
use crate::error::Result;

const SHARED: &str = "the same bytes failed a verification in another store";
/// The reason in a mark that takes a shared verdict back. A reader takes it for no verdict.
const WITHDRAWN: &str = "Withdrawn";

/// Passes the backup's own failure on, or drops one that it was given and that no longer holds.
pub async fn share_verdict(backup: &Backup, context: &Context) -> Result {
    if backup.verification_failure().is_none() {
        return Ok(());
    }
    let in_namespace = context.caches.backups.in_namespace_of(backup);
    let mut twins = borrowed(&in_namespace);
    twins.retain(|other| are_twins(backup, other));
    if is_withdrawn(backup, &twins) {
        context.apply_status(backup, "shared", &json!({})).await?;
        return Ok(());
    }
    for twin in twins {
        if let Some(failure) = failure_to_share(backup, twin) {
            let statement = Statement::denied(VERIFIED, &failure);
            let condition = statement.condition(&[], twin.metadata.generation, Timestamp::now());
            let status = json!({"conditions": [condition]});
            context.apply_status(twin, "shared", &status).await?;
        }
    }
    Ok(())
}

fn are_twins(one: &Backup, other: &Backup) -> bool {
    (one.was_copied() || other.was_copied())
        && one.metadata.name != other.metadata.name
        && one.has_the_data_of(other)
}

fn shared_verdict(backup: &Backup) -> Option<&Condition> {
    condition::find(backup.conditions(), VERIFIED).filter(|found| found.message.starts_with(SHARED))
}

fn own_failure(backup: &Backup) -> Option<Failure> {
    backup
        .failure_of_content()
        .filter(|_| shared_verdict(backup).is_none())
}

/// A twin's own result counts for more than one from elsewhere.
fn failure_to_share(failed: &Backup, twin: &Backup) -> Option<Failure> {
    let failure = own_failure(failed)?;
    let verdict = condition::find(twin.conditions(), VERIFIED);
    let has_no_result = verdict.is_none_or(|verdict| verdict.status == "Unknown");
    let is_worse = shared_verdict(twin).is_some() && twin.is_good() && failure.reason.is_damage();
    let cause = format!(
        "{SHARED}, as backup {:?}: {}",
        failed.name_any(),
        failure.cause
    );
    (has_no_result || is_worse).then_some(Failure { cause, ..failure })
}

/// The failure stays if the twin that had it is only deleted.
fn is_withdrawn(backup: &Backup, twins: &[&Backup]) -> bool {
    shared_verdict(backup).is_some()
        && twins.iter().all(|twin| own_failure(twin).is_none())
        && twins.iter().any(|twin| twin.verified_at().is_some())
}

/// The reason of the mark that the backup's folder lacks, if this namespace may write it.
pub fn missing_mark<'a>(backup: &'a Backup, store: &BackupStore) -> Option<&'a str> {
    if !mark::may_write(backup, store) {
        return None;
    }
    let marked_at = backup.status.as_ref()?.shared_verdict_at.as_ref();
    let Some(shared) = shared_verdict(backup) else {
        // A verification of its own has written a newer mark.
        let has_no_verdict = condition::find(backup.conditions(), VERIFIED).is_none();
        return (marked_at.is_some() && has_no_verdict).then_some(WITHDRAWN);
    };
    (marked_at != Some(&shared.last_transition_time)).then_some(&shared.reason)
}

/// Starts or polls the Job that writes that mark, and records its result.
pub async fn write_mark(
    backup: &Backup,
    store: &BackupStore,
    reason: &str,
    context: &Context,
) -> Result<ChoreState> {
    let at = shared_verdict(backup).map(|shared| &shared.last_transition_time);
    let chore = Chore::Mark {
        url: backup.restorable_url().unwrap_or_default().into(),
        reason: reason.into(),
    };
    let mark = Mark {
        subject: "its verdict",
        request_id: format!("{reason}/{at:?}"),
        chore,
    };
    let state = mark.write(backup, store, context).await?;
    if matches!(state, ChoreState::Succeeded(_)) {
        let status = at.map_or(json!({}), |at| json!({"sharedVerdictAt": at}));
        context.apply_status(backup, "shared-mark", &status).await?;
    }
    Ok(state)
}

#[cfg(test)]
mod tests {
    use pg_core::Reason;
    use pg_core::failure::DESPITE_ITS_HASHES;

    use super::*;

    fn backup(store: &str, verdict: Option<(&str, &str, &str)>) -> Backup {
        let at = "2027-01-01T00:00:00Z";
        let conditions = verdict.map(|(status, reason, message)| {
            json!({
                "type": VERIFIED, "status": status, "reason": reason, "message": message,
                "lastTransitionTime": at,
            })
        });
        let object = json!({
            "metadata": {"name": store},
            "spec": {"connection": "db", "store": store},
            "status": {
                "phase": "Succeeded",
                "url": format!("s3://{store}/shop/db/folder"),
                "conditions": Vec::from_iter(conditions),
                "verified": {"at": at, "restoreSeconds": 1},
            },
        });
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn wrong_content_is_shared_and_the_damage_of_one_bucket_is_not() {
        let shared = |reason, message, twin: &Backup| {
            let failed = backup("first", Some(("False", reason, message)));
            failure_to_share(&failed, twin).map(|failure| failure.reason)
        };
        let copy = &backup("second", None);
        assert_eq!(
            shared("ContentDiffers", "", copy),
            Some(Reason::ContentDiffers)
        );
        assert_eq!(
            shared("BackupDamaged", DESPITE_ITS_HASHES, copy),
            Some(Reason::BackupDamaged)
        );
        assert_eq!(shared("BackupDamaged", "a chunk is missing", copy), None);
        assert_eq!(shared("ContentDiffers", SHARED, copy), None);
        let restored = &backup("second", Some(("True", "Restored", "")));
        assert_eq!(shared("ContentDiffers", "", restored), None);
    }

    #[test]
    fn only_a_shared_failure_ends_and_only_when_a_twin_passes() {
        let passed = backup("first", Some(("True", "Restored", "")));
        let shared = backup("second", Some(("False", "CheckFailed", SHARED)));
        assert!(is_withdrawn(&shared, &[&passed]));
        assert!(!is_withdrawn(&shared, &[]));
        let own = backup("second", Some(("False", "CheckFailed", "")));
        assert!(!is_withdrawn(&own, &[&passed]));
    }
}
