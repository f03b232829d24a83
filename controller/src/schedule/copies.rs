//! Decides when a schedule's newest good backup is copied to its second store, and what the `Copied`
//! condition says.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::condition::{self, COPIED, Statement};
use pg_api::health::History;
use pg_api::protection::gap_of_store;
use pg_api::{Backup, BackupSchedule, BackupStore, Run, names};
use pg_core::{Failure, Reason};

/// The pauses between the tries for one backup. The next backup has tries of its own.
const PAUSES: [SignedDuration; 4] = [
    SignedDuration::from_mins(1),
    SignedDuration::from_mins(10),
    SignedDuration::from_hours(1),
    SignedDuration::from_hours(6),
];

#[derive(Default)]
pub struct Copying {
    pub statement: Option<Statement>,
    pub to_start: Option<Backup>,
    pub retry_at: Option<Timestamp>,
}

/// `originals` are the schedule's own backups, and `all` those of its namespace.
pub fn next(
    schedule: &BackupSchedule,
    originals: &History,
    all: &[&Backup],
    stores: &[&BackupStore],
    now: Timestamp,
) -> Copying {
    let Some(copy_to) = &schedule.spec.copy_to else {
        return Copying::default();
    };
    let only = |statement| Copying {
        statement: Some(statement),
        ..Default::default()
    };
    let Some(newest) = originals.last_success() else {
        return only(Statement::new(
            COPIED,
            None,
            "NoBackupYet",
            "there is nothing to copy",
        ));
    };
    let name = newest.name_any();
    let mut in_store = all.to_vec();
    in_store.retain(|backup| backup.spec.store == copy_to.store);
    let is_usable = |copy: &Backup| copy.is_good() && gap_of_store(copy, stores).is_none();
    if in_store
        .iter()
        .any(|copy| copy.has_the_data_of(newest) && is_usable(copy))
    {
        let message = format!("store {:?} has a copy of backup {name:?}", copy_to.store);
        return only(Statement::new(COPIED, Some(true), "Succeeded", message));
    }

    let mut tries = in_store;
    tries.retain(|backup| backup.is_copy() && schedule.has_copied(backup));
    tries.sort_by_key(|copy| (copy.created_at(), copy.name_any()));
    let mut copying = only(match last_problem(&tries) {
        Some(failure) => Statement::denied(COPIED, &failure),
        None => Statement::new(COPIED, None, "Running", format!("copying backup {name:?}")),
    });
    // While one is unfinished, no more queue up behind it.
    if schedule.spec.suspend || tries.iter().any(|copy| !copy.phase().is_final()) {
        return copying;
    }

    tries.retain(|copy| copy.spec.copy_of.as_ref() == Some(&name));
    if let Some(last) = tries.last() {
        let pause = PAUSES.get(tries.len() - 1);
        let Some(pause) = pause.filter(|_| last.problem() != Some(Reason::Cancelled)) else {
            return copying;
        };
        let due_at = last.completed_at().unwrap_or(now) + *pause;
        if now < due_at {
            copying.retry_at = Some(due_at);
            return copying;
        }
    }
    let mut copy = newest.copy_to(
        &copy_to.store,
        &name_of_try(newest, &copy_to.store, tries.last().copied()),
    );
    copy.spec.schedule = schedule.metadata.name.clone();
    copy.spec.run.deadline_seconds = schedule.spec.backup.spec().run.deadline_seconds;
    copying.to_start = Some(copy);
    copying
}

/// It depends only on what exists, so that a stale cache cannot start two.
fn name_of_try(original: &Backup, store: &str, last_try: Option<&Backup>) -> String {
    let after = last_try.and_then(ResourceExt::uid).unwrap_or_default();
    let uid = original.uid().unwrap_or_default();
    let suffix = names::digest(&format!("{uid}/{store}/{after}"), 4);
    format!(
        "{}-copy-{suffix}",
        names::shorten(&original.name_any(), 240)
    )
}

/// Why the current try cannot start, or else why the last finished one left no good copy. `tries`
/// are oldest first.
fn last_problem(tries: &[&Backup]) -> Option<Failure> {
    let current = tries.last().filter(|copy| !copy.phase().is_final());
    let blocked = current.filter(|copy| copy.problem().is_some_and(Reason::needs_a_person));
    let finished = tries.iter().rfind(|copy| copy.phase().is_final());
    let copy = blocked.or(finished.filter(|copy| !copy.is_good()))?;
    let failure = copy.conditions().iter().find_map(condition::failure)?;
    Some(failure.within(&format!("the copy {:?}", copy.name_any())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const START: &str = "2027-01-01T00:00:00Z";

    fn schedule() -> BackupSchedule {
        let backup = json!({"connection": "db", "store": "first"});
        let spec = json!({"cron": "@daily", "backup": backup, "copyTo": {"store": "second"}});
        in_shop(BackupSchedule::new(
            "nightly",
            serde_json::from_value(spec).unwrap(),
        ))
    }

    fn in_shop<K: ResourceExt>(mut object: K) -> K {
        object.meta_mut().namespace = Some("shop".into());
        object
    }

    fn ended(mut backup: Backup, phase: &str, reason: &str) -> Backup {
        let url = format!("s3://{}/shop/db/folder", backup.spec.store);
        let ready = json!({
            "type": "Ready", "status": "False", "reason": reason, "message": "",
            "lastTransitionTime": START,
        });
        let status = json!({
            "phase": phase,
            "url": (phase == "Succeeded").then_some(url),
            "completedAt": START,
            "conditions": [ready],
        });
        backup.metadata.uid = backup.metadata.name.clone();
        backup.status = serde_json::from_value(status).unwrap();
        in_shop(backup)
    }

    fn after(minutes: i64, copies: &[&Backup]) -> Copying {
        let original = ended(schedule().backup("night"), "Succeeded", "Succeeded");
        let now = START.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes);
        let store = json!({"bucket": "second", "secret": {"name": "keys"}});
        let store = BackupStore::new("second", serde_json::from_value(store).unwrap());
        let history = History::new([&original]);
        let mut copying = next(&schedule(), &history, copies, &[&in_shop(store)], now);
        copying.to_start = copying.to_start.map(in_shop);
        copying
    }

    #[test]
    fn the_newest_backup_is_copied_once() {
        let copy = after(0, &[]).to_start.unwrap();
        assert_eq!(copy.spec.copy_of.as_deref(), Some("night"));
        assert!(after(0, &[&copy]).to_start.is_none());
        let done = after(60, &[&ended(copy, "Succeeded", "Succeeded")]);
        assert!(done.to_start.is_none());
        assert_eq!(done.statement.unwrap().truth, Some(true));
    }

    #[test]
    fn a_failed_copy_is_tried_again_and_counts_as_failing_meanwhile() {
        let first = ended(
            after(0, &[]).to_start.unwrap(),
            "Failed",
            "StoreUnreachable",
        );
        let waiting = after(0, &[&first]);
        assert!(waiting.to_start.is_none() && waiting.retry_at.is_some());
        let mut second = after(1, &[&first]).to_start.unwrap();
        assert_ne!(second.name_any(), first.name_any());
        second.metadata.creation_timestamp = serde_json::from_value(json!(START)).unwrap();
        let retrying = after(1, &[&first, &second]);
        assert_eq!(retrying.statement.unwrap().reason, "StoreUnreachable");
    }

    #[test]
    fn a_copy_in_the_stores_former_bucket_does_not_count() {
        let mut copy = ended(after(0, &[]).to_start.unwrap(), "Succeeded", "Succeeded");
        copy.status.as_mut().unwrap().url = Some("s3://former/shop/db/folder".into());
        let copying = after(60, &[&copy]);
        assert!(copying.to_start.is_some());
        assert_eq!(copying.statement.unwrap().truth, None);
    }

    #[test]
    fn a_mirror_of_its_backups_is_not_the_schedules_to_prune() {
        let mut mirrored = in_shop(schedule().backup("night"));
        mirrored.spec.store = "second".into();
        assert!(!schedule().has_copied(&mirrored));
        assert!(schedule().has_copied(&after(0, &[]).to_start.unwrap()));
    }

    #[test]
    fn a_cancelled_copy_stays_cancelled() {
        let cancelled = ended(after(0, &[]).to_start.unwrap(), "Failed", "Cancelled");
        assert!(after(600, &[&cancelled]).to_start.is_none());
    }
}
