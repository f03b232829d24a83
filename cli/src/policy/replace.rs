//! What `policy create --overwrite` keeps, and what it warns of.

use kube::ResourceExt;
use pg_api::BackupPolicy;
use pg_api::names::ANNOTATION_SKIP_CHECK;
use pg_api::policy::BackupPolicySpec;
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
    let encrypts = |spec: &BackupPolicySpec| !spec.store.encryption.recipients.is_empty();
    if encrypts(before) && !encrypts(after) {
        losses.push("New backups and WAL will NOT BE ENCRYPTED.".into());
    }
    (!losses.is_empty()).then(|| losses.join("\n"))
}
