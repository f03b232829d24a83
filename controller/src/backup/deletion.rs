//! Decides whether the data of a deleted Backup is deleted too, and when its finalizer is removed.
//!
//! In any doubt the data stays. The finalizer is always removed in the end.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::backup::DeletionPolicy;
use pg_api::condition::{DATA_DELETED, Statement};
use pg_api::{Backup, BackupStore, Restore, retention};
use pg_core::{Failure, Reason};

use super::keep;
use crate::chore::ChoreState;

/// After this time the finalizer is removed, even if the data is still there.
const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_hours(1);

pub struct DeletionFacts<'a> {
    pub store: Option<&'a BackupStore>,
    /// True if the Job that deletes the data exists.
    pub has_job: bool,
    /// All Backups and Restores of the namespace.
    pub backups: &'a [&'a Backup],
    pub restores: &'a [&'a Restore],
    pub installation: &'a str,
    pub now: Timestamp,
}

#[derive(Debug)]
pub enum Step<'a> {
    NothingToDelete,
    /// The data stays, for this reason.
    Refuse(Failure),
    /// A restore, a verification or a copy is reading the data.
    WaitForRestore,
    /// The backup is no longer pinned, but the bucket still marks it as kept.
    RemoveKeepMark(&'a BackupStore),
    /// Start or poll the Job that deletes the data.
    Delete(&'a BackupStore),
}

pub fn next_step<'a>(backup: &Backup, facts: &DeletionFacts<'a>) -> Step<'a> {
    if backup.awaits_sync() {
        let cause = "no sync had found its folder, so nothing in the bucket was touched";
        return refuse(Reason::NotSynced, cause.into());
    }
    // A running backup removes its own folder when its Job is deleted.
    let Ok(url) = backup.restorable_url() else {
        return Step::NothingToDelete;
    };
    let Some(store) = facts.store else {
        let cause = format!("there is no store {:?}", backup.spec.store);
        return refuse(Reason::StoreNotFound, cause);
    };
    // Part of the data may be gone already, so it is too late to refuse.
    if facts.has_job {
        return Step::Delete(store);
    }
    if backup.spec.deletion_policy == DeletionPolicy::Retain {
        return refuse(Reason::NotAllowed, "its deletionPolicy is Retain".into());
    }
    let other_user = facts.backups.iter().find(|other| {
        other.metadata.deletion_timestamp.is_none() && other.restorable_url() == Ok(url)
    });
    if let Some(other) = other_user {
        let cause = format!("backup {:?} refers to the same folder", other.name_any());
        return refuse(Reason::NotAllowed, cause);
    }
    if let Err(failure) = store.admit_deletion(backup, Some(facts.installation), facts.now) {
        return Step::Refuse(failure);
    }
    if retention::is_being_restored(backup, facts.restores)
        || backup.is_being_copied(facts.backups)
        || backup.is_being_copied_over(facts.backups)
    {
        return Step::WaitForRestore;
    }
    if keep::is_mark_outdated(backup, store) {
        return Step::RemoveKeepMark(store);
    }
    Step::Delete(store)
}

fn refuse(reason: Reason, cause: String) -> Step<'static> {
    let hint = "to get the Backup object back, run: kubectl pg store sync";
    Step::Refuse(Failure::new(reason, cause, hint))
}

/// What follows a step. The statement becomes the `DataDeleted` condition.
#[derive(Debug)]
pub enum Outcome {
    Wait,
    Retry(Statement),
    RemoveFinalizer(Statement),
}

pub fn outcome(backup: &Backup, state: ChoreState, now: Timestamp) -> Outcome {
    let deleted_at = backup.metadata.deletion_timestamp.as_ref();
    let has_timed_out = deleted_at.is_some_and(|at| now.duration_since(at.0) > DELETION_TIMEOUT);
    match state {
        ChoreState::InProgress if has_timed_out => {
            let message = "the deletion did not end in time";
            let statement = Statement::new(DATA_DELETED, None, "DeadlineExceeded", message);
            Outcome::RemoveFinalizer(statement)
        }
        ChoreState::InProgress => Outcome::Wait,
        ChoreState::Succeeded(done) => {
            let statement = Statement::new(DATA_DELETED, Some(true), "Deleted", done.summary);
            Outcome::RemoveFinalizer(statement)
        }
        ChoreState::Failed(failure) if has_timed_out || is_permanent(failure.reason) => {
            Outcome::RemoveFinalizer(Statement::denied(DATA_DELETED, &failure))
        }
        ChoreState::Failed(failure) => Outcome::Retry(Statement::denied(DATA_DELETED, &failure)),
    }
}

/// True if another attempt would fail in the same way.
fn is_permanent(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::NotAllowed
            | Reason::StoreNotFound
            | Reason::NotSynced
            | Reason::InvalidConfiguration
            | Reason::UnsupportedFormat
    )
}

#[cfg(test)]
mod tests {
    use pg_api::Phase;
    use pg_api::store::StoreMode;
    use serde_json::{from_value, json};

    use super::*;

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    /// A good backup that was deleted at minute 0, and whose data may be deleted.
    struct Scenario {
        backup: Backup,
        store: Option<BackupStore>,
        has_job: bool,
        other: Option<Backup>,
        restore: Option<Restore>,
        installation: &'static str,
    }

    impl Scenario {
        fn new() -> Self {
            let backup = json!({
                "metadata": {"name": "old", "namespace": "n", "deletionTimestamp": at(0)},
                "spec": {"connection": "db", "store": "s", "deletionPolicy": "Delete"},
                "status": {"phase": "Succeeded", "url": "s3://b/n/db/f", "installation": "here"},
            });
            let store = json!({"metadata": {"name": "s"}, "spec": {"bucket": "b"}});
            Self {
                backup: from_value(backup).unwrap(),
                store: Some(from_value(store).unwrap()),
                has_job: false,
                other: None,
                restore: None,
                installation: "here",
            }
        }

        /// The name of the step or, for a refusal, its reason and cause.
        fn step(&self) -> String {
            let backups: Vec<_> = [&self.backup].into_iter().chain(&self.other).collect();
            let restores: Vec<_> = self.restore.iter().collect();
            let facts = DeletionFacts {
                store: self.store.as_ref(),
                has_job: self.has_job,
                backups: &backups,
                restores: &restores,
                installation: self.installation,
                now: at(1),
            };
            match next_step(&self.backup, &facts) {
                Step::Refuse(failure) => format!("{}: {}", failure.reason, failure.cause),
                Step::NothingToDelete => "NothingToDelete".into(),
                Step::WaitForRestore => "WaitForRestore".into(),
                Step::RemoveKeepMark(_) => "RemoveKeepMark".into(),
                Step::Delete(_) => "Delete".into(),
            }
        }

        #[track_caller]
        fn assert_refused(&self, reason: &str, phrase: &str) {
            let step = self.step();
            assert!(step.starts_with(reason) && step.contains(phrase), "{step}");
        }
    }

    #[test]
    fn a_backup_that_succeeded_has_data_to_delete_and_one_that_failed_has_none() {
        let mut scenario = Scenario::new();
        assert_eq!(scenario.step(), "Delete");
        scenario.backup.status.as_mut().unwrap().run.phase = Some(Phase::Failed);
        assert_eq!(scenario.step(), "NothingToDelete");
    }

    #[test]
    fn a_folder_that_no_sync_has_seen_is_not_deleted() {
        let mut scenario = Scenario::new();
        scenario.backup.spec.folder = Some("n/db/f".into());
        scenario.backup.status = None;
        scenario.assert_refused("NotSynced", "no sync");
    }

    #[test]
    fn the_data_stays_if_the_store_is_missing_or_forbids_deletion() {
        let mut scenario = Scenario::new();
        scenario.store.as_mut().unwrap().spec.mode = StoreMode::AppendOnly;
        scenario.assert_refused("NotAllowed", "AppendOnly");
        scenario.store = None;
        scenario.assert_refused("StoreNotFound", "\"s\"");
    }

    #[test]
    fn the_data_of_another_installation_stays() {
        let mut scenario = Scenario::new();
        scenario.installation = "elsewhere";
        scenario.assert_refused("NotAllowed", "installation");
    }

    #[test]
    fn the_policy_retain_keeps_the_data_unless_the_deletion_has_begun() {
        let mut scenario = Scenario::new();
        scenario.backup.spec.deletion_policy = DeletionPolicy::Retain;
        scenario.assert_refused("NotAllowed", "Retain");
        scenario.has_job = true;
        assert_eq!(scenario.step(), "Delete");
    }

    #[test]
    fn a_folder_stays_while_another_backup_refers_to_it() {
        let mut scenario = Scenario::new();
        let mut other = scenario.backup.clone();
        other.metadata.name = Some("copy".into());
        scenario.other = Some(other.clone());
        assert_eq!(scenario.step(), "Delete", "both are being deleted");
        other.metadata.deletion_timestamp = None;
        scenario.other = Some(other);
        scenario.assert_refused("NotAllowed", "\"copy\"");
    }

    #[test]
    fn a_deletion_waits_for_a_restore_of_the_backup() {
        let mut scenario = Scenario::new();
        let spec = from_value(json!({"source": {"backup": "old"}})).unwrap();
        scenario.restore = Some(Restore::new("r", spec));
        assert_eq!(scenario.step(), "WaitForRestore");
    }

    #[test]
    fn a_kept_backup_stays_and_a_released_one_loses_its_mark_first() {
        let mut scenario = Scenario::new();
        scenario.backup.status.as_mut().unwrap().kept_in_bucket = Some(true);
        scenario.backup.spec.keep = true;
        scenario.assert_refused("NotAllowed", "\"old\"");
        scenario.backup.spec.keep = false;
        assert_eq!(scenario.step(), "RemoveKeepMark");
    }

    #[test]
    fn the_finalizer_is_removed_after_a_success_a_permanent_failure_or_an_hour() {
        let backup = Scenario::new().backup;
        let after = |state, minute| match outcome(&backup, state, at(minute)) {
            Outcome::Wait => "wait".to_owned(),
            Outcome::Retry(statement) => format!("retry {}", statement.reason),
            Outcome::RemoveFinalizer(statement) => format!("remove {}", statement.reason),
        };
        let failed = |reason| ChoreState::Failed(Failure::new(reason, "", ""));
        let succeeded = ChoreState::Succeeded(String::new().into());
        assert_eq!(after(succeeded, 1), "remove Deleted");
        assert_eq!(after(failed(Reason::NotAllowed), 1), "remove NotAllowed");
        assert_eq!(after(failed(Reason::PodFailed), 60), "retry PodFailed");
        assert_eq!(after(failed(Reason::PodFailed), 61), "remove PodFailed");
        assert_eq!(after(ChoreState::InProgress, 60), "wait");
        assert_eq!(after(ChoreState::InProgress, 61), "remove DeadlineExceeded");
    }

    #[test]
    fn it_waits_for_a_new_copy_into_its_folder_unless_that_waits_for_it() {
        let old = Scenario::new().backup;
        let mut original = old.clone();
        original.metadata.name = Some("original".into());
        original.spec.store = "first".into();
        let mut copy = original.copy_to("s", "new");
        assert!(old.is_being_copied_over(&[&original, &copy]));

        let ready = json!({
            "type": "Ready", "status": "False", "reason": "BackupNotReady", "message": "",
            "lastTransitionTime": at(0),
        });
        copy.status = from_value(json!({"phase": "Pending", "conditions": [ready]})).unwrap();
        assert!(!old.is_being_copied_over(&[&original, &copy]));
    }
}
