//! A copy has the same bytes as its original. So if the original's content fails a verification, the
//! copy must not be taken for good either.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, Statement, VERIFIED};
use pg_api::{Backup, Run};
use pg_core::Failure;
use serde_json::json;

use crate::context::Context;
use crate::error::Result;

const INHERITED: &str = "its original failed a verification";

/// Returns true if it has changed the status.
pub async fn inherit_verdict(copy: &Backup, context: &Context) -> Result<bool> {
    let Some(name) = &copy.spec.copy_of else {
        return Ok(false);
    };
    let Some(original) = context.caches.backups.named(copy, name) else {
        return Ok(false);
    };
    let status = match next(copy, &original) {
        Change::None => return Ok(false),
        Change::Withdraw => json!({}),
        Change::Inherit(failure) => {
            let statement = Statement::denied(VERIFIED, &failure);
            let condition = statement.condition(&[], copy.metadata.generation, Timestamp::now());
            json!({"conditions": [condition]})
        }
    };
    context.apply_status(copy, "original", &status).await?;
    Ok(true)
}

#[derive(Debug, PartialEq)]
enum Change {
    None,
    Inherit(Failure),
    /// The original has passed since.
    Withdraw,
}

/// A restore of the copy itself, or damage found in it, counts for more than its original's verdict.
fn next(copy: &Backup, original: &Backup) -> Change {
    if !copy.has_the_data_of(original) {
        return Change::None;
    }
    let own = condition::find(copy.conditions(), VERIFIED);
    let is_inherited = own.is_some_and(|own| own.message.starts_with(INHERITED));
    let has_no_result = own.is_none_or(|own| own.status == "Unknown");
    match original.failure_of_content() {
        Some(failure)
            if has_no_result || (is_inherited && failure.reason.is_damage() && copy.is_good()) =>
        {
            let cause = format!("{INHERITED}: see backup {:?}", original.name_any());
            Change::Inherit(Failure { cause, ..failure })
        }
        None if is_inherited && original.verified_at().is_some() => Change::Withdraw,
        _ => Change::None,
    }
}

#[cfg(test)]
mod tests {
    use pg_core::Reason;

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
    fn a_copy_inherits_wrong_content_and_not_the_damage_of_another_bucket() {
        let copy = backup("second", None);
        let differs = backup("first", Some(("False", "ContentDiffers", "")));
        let Change::Inherit(failure) = next(&copy, &differs) else {
            panic!("nothing is inherited");
        };
        assert_eq!(failure.reason, Reason::ContentDiffers);
        let damaged = backup("first", Some(("False", "BackupDamaged", "")));
        assert_eq!(next(&copy, &damaged), Change::None);
        let restored = backup("second", Some(("True", "Restored", "")));
        assert_eq!(next(&restored, &differs), Change::None);
    }

    #[test]
    fn only_an_inherited_failure_ends_when_the_original_passes() {
        let passed = backup("first", Some(("True", "Restored", "")));
        let inherited = backup("second", Some(("False", "CheckFailed", INHERITED)));
        assert_eq!(next(&inherited, &passed), Change::Withdraw);
        let own = backup(
            "second",
            Some(("False", "BackupDamaged", "a chunk is missing")),
        );
        assert_eq!(next(&own, &passed), Change::None);
    }
}
