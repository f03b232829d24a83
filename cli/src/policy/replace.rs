//! What `policy create --overwrite` keeps, and what it warns of.

use std::collections::BTreeSet;

use kube::ResourceExt;
use pg_api::names::ANNOTATION_SKIP_CHECK;
use pg_api::policy::BackupPolicySpec;
use pg_api::retention::Retention;
use pg_api::store::BackupStoreSpec;
use pg_api::{BackupPolicy, BackupStore};
use pg_core::store::StoreMode;
use pg_core::text;

use crate::backup::retention::loss_by_changing;

pub fn replacement(mut existing: BackupPolicy, new: &BackupPolicy) -> BackupPolicy {
    let is_suspended = existing.spec.schedule.suspend;
    existing.spec = new.spec.clone();
    existing.spec.schedule.suspend = is_suspended;
    existing.annotations_mut().remove(ANNOTATION_SKIP_CHECK);
    existing.annotations_mut().extend(new.annotations().clone());
    existing
}

/// A forgotten flag would act on every team at once.
pub fn loss_by_replacing(before: &BackupPolicySpec, after: &BackupPolicySpec) -> Option<String> {
    let mut losses = Vec::from_iter(loss_by_changing(
        &before.schedule.retention,
        &after.schedule.retention,
    ));
    let of_copies = |spec: &BackupPolicySpec| {
        let own = spec.schedule.copy_to.as_ref()?.retention.clone();
        Some(own.unwrap_or(spec.schedule.retention.clone()))
    };
    match (of_copies(before), of_copies(after)) {
        (Some(old), Some(new)) => {
            losses.extend(
                loss_by_changing(&old, &new).map(|loss| format!("In its second store: {loss}")),
            );
        }
        (Some(_), None) => losses.push("It will make NO MORE COPIES.".into()),
        (None, _) => {}
    }
    let keep_for = |spec: &BackupPolicySpec| Some(spec.archive.as_ref()?.keep_for_seconds);
    match (keep_for(before), keep_for(after)) {
        (Some(_), None) => losses.push("Its archives will STOP.".into()),
        (Some(old), Some(new)) if new < old => losses.push(format!(
            "Its archives will PERMANENTLY DELETE what is older than {}.",
            text::duration(new)
        )),
        _ => {}
    }
    losses.extend(losses_of_store(&before.store, &after.store));
    if let (Some(old), Some(new)) = (&before.copy_store, &after.copy_store) {
        let of_copy_store = losses_of_store(old, new).into_iter();
        losses.extend(of_copy_store.map(|loss| format!("In its second store: {loss}")));
    }
    if before.namespace_selector != after.namespace_selector {
        losses.push("Backups will STOP in each namespace that no longer matches.".into());
    }
    if before.schedule.verify_every > 0 && after.schedule.verify_every == 0 {
        losses.push("Backups will NOT BE VERIFIED.".into());
    }
    (!losses.is_empty()).then(|| losses.join("\n"))
}

fn losses_of_store(before: &BackupStoreSpec, after: &BackupStoreSpec) -> Vec<String> {
    let place = |store: &BackupStoreSpec| {
        let BackupStoreSpec {
            provider,
            account,
            endpoint,
            bucket,
            prefix,
            ..
        } = store.clone();
        (provider, account, endpoint, bucket, prefix)
    };
    let old = &before.encryption;
    let new = &after.encryption;
    let changes = [
        (
            place(before) != place(after),
            "The backups so far will be OUT OF REACH, because the store is somewhere else.",
        ),
        (
            before.mode != StoreMode::ReadWrite && after.mode == StoreMode::ReadWrite,
            "The store will no longer be append-only, so retention will PERMANENTLY DELETE backups.",
        ),
        (
            after.minimum_age_seconds < before.minimum_age_seconds,
            "The minimum age will be lower, so retention may PERMANENTLY DELETE younger backups.",
        ),
        (
            !old.recipients.is_empty() && new.recipients.is_empty(),
            "New backups and WAL will NOT BE ENCRYPTED.",
        ),
        (
            old.identity.is_some() && new.identity.is_none(),
            "Without --identity-secret, encrypted backups CANNOT BE RESTORED OR VERIFIED.",
        ),
    ];
    let made = changes.into_iter().filter(|(is_made, _)| *is_made);
    made.map(|(_, loss)| loss.into()).collect()
}

/// A policy of the same name has left its stores, and the new one takes them over.
pub fn loss_by_taking_over(stores: &[BackupStore], policy: &BackupPolicy) -> Option<String> {
    let mut losses = BTreeSet::new();
    for store in stores {
        let wanted = policy.stores(&store.namespace().unwrap_or_default());
        if let Some(new) = wanted.iter().find(|new| new.name_any() == store.name_any()) {
            losses.extend(losses_of_store(&store.spec, &new.spec));
            let retention = &policy.spec.schedule.retention;
            losses.extend(loss_by_changing(&Retention::default(), retention));
        }
    }
    let losses = Vec::from_iter(losses).join("\n");
    let intro = "It takes over the stores and backups of an earlier policy of this name.";
    (!losses.is_empty()).then(|| format!("{intro}\n{losses}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn policy(mut store: Value) -> BackupPolicy {
        store["bucket"] = json!("pg");
        let schedule = json!({"cron": "@daily"});
        let spec = json!({"namespaceSelector": {}, "store": store, "schedule": schedule});
        BackupPolicy::new("all", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_forgotten_flag_of_the_store_is_warned_of() {
        let plain = policy(json!({}));
        for (store, warning) in [
            (json!({"mode": "AppendOnly"}), "append-only"),
            (json!({"minimumAgeSeconds": 60}), "minimum age"),
            (json!({"prefix": "old"}), "OUT OF REACH"),
            (
                json!({"encryption": {"identity": {"name": "key"}}}),
                "--identity-secret",
            ),
        ] {
            let before = policy(store);
            assert_eq!(loss_by_replacing(&before.spec, &before.spec), None);
            assert!(
                loss_by_replacing(&before.spec, &plain.spec)
                    .unwrap()
                    .contains(warning)
            );
            let left = before.stores("shop");
            assert!(
                loss_by_taking_over(&left, &plain)
                    .unwrap()
                    .contains(warning)
            );
        }
    }
}
