//! The names, labels and annotations that the programs agree on.

use k8s_openapi::jiff::Timestamp;

pub use crate::released::in_names::*;

pub const GROUP: &str = "kubectl-pg.dev";
pub const SYSTEM_NAMESPACE: &str = "kubectl-pg-system";
pub const CONTROLLER: &str = "pg-controller";
/// The Jobs' default service account, and the Role that it is bound to.
pub const EXECUTOR_ACCOUNT: &str = "kubectl-pg-executor";
/// The service account and Role of the Jobs that create Backups: those of schedules and of syncs.
pub const CREATOR_ACCOUNT: &str = "kubectl-pg-creator";
pub const EXECUTOR_CONTAINER: &str = "executor";
/// Stands for a connection's newest good backup, so no Backup may have this name.
pub const LATEST: &str = "latest";

pub const LABEL_MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGED_BY: &str = "kubectl-pg";
/// On a Job and its pod: `backup`, `restore`, `schedule`, `archive`, `store` or `connection`. On
/// all objects of a cluster: `cluster`.
pub const LABEL_RUN_KIND: &str = "kubectl-pg.dev/run-kind";
/// On a run's Job and pod: the run's UID.
pub const LABEL_RUN_UID: &str = "kubectl-pg.dev/run-uid";
/// On a run's Job: a hash of its kind and its connection.
pub const LABEL_LANE: &str = "kubectl-pg.dev/lane";
/// On a store, a schedule or an archive: the BackupPolicy that made it.
pub const LABEL_POLICY: &str = "kubectl-pg.dev/policy";
/// On a Job and its pod: the name of the object that the Job is for. It can be too long for a
/// label.
pub const ANNOTATION_RUN_NAME: &str = "kubectl-pg.dev/run-name";
/// On a Backup that has succeeded: its folder in the store.
pub const ANNOTATION_FOLDER: &str = "kubectl-pg.dev/folder";
/// On an import whose folder was written by a copy.
pub const ANNOTATION_COPIED: &str = "kubectl-pg.dev/copied";
/// On a store: each new value requests a sync. After a slash, it may name the only namespace to
/// sync.
pub const ANNOTATION_SYNC: &str = "kubectl-pg.dev/sync";
/// On a connection or a store: each new value requests a check.
pub const ANNOTATION_CHECK: &str = "kubectl-pg.dev/check";
/// On a connection or a store: turns off the automatic check. The value is [`ALWAYS`], or the
/// [`spec_digest`] of the only settings that are not to be checked.
pub const ANNOTATION_SKIP_CHECK: &str = "kubectl-pg.dev/skip-check";
pub const ALWAYS: &str = "always";
/// On a chore's Job: which chore it is.
pub const LABEL_CHORE: &str = "kubectl-pg.dev/chore";
/// On the Job of a chore that has failed for good: the failure, as JSON.
pub const ANNOTATION_FAILURE: &str = "kubectl-pg.dev/failure";
/// On a Backup or a cluster whose data is deleted with it.
pub const FINALIZER: &str = "kubectl-pg.dev/delete-data";
/// On an archive, until its replication slot is dropped.
pub const SLOT_FINALIZER: &str = "kubectl-pg.dev/drop-slot";

/// A Job's name becomes a label on its pods, and a label has at most 63 characters.
pub const LABEL_LENGTH: usize = 63;

pub(crate) const OBJECT_NAME: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const SECRET_KEY: &str =
    r"^[-_a-zA-Z0-9][-._a-zA-Z0-9]*$|^\.[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";

/// A short hash, which shows whether settings have changed.
pub fn spec_digest(spec: &impl serde::Serialize) -> String {
    digest(&serde_json::json!(spec).to_string(), 12)
}

/// The UID distinguishes a run from a deleted one with the same name, whose Job may still exist.
pub fn job(noun: &str, name: &str, uid: &str) -> String {
    let suffix = format!("-{noun}-{}", digest(uid, 5));
    shorten(&name.replace('.', "-"), LABEL_LENGTH - suffix.len()) + &suffix
}

/// A CronJob's name leaves room for the time in the names of its Jobs.
pub fn cron_job(schedule: &str) -> String {
    let plain = schedule.replace('.', "-");
    let distinct = if plain == schedule {
        plain
    } else {
        format!("{plain}-{}", digest(schedule, 5))
    };
    shorten(&distinct, 42) + "-pg-backup"
}

/// The name depends only on the due time, so a retry cannot make a second backup.
pub fn scheduled_backup(schedule: &str, due: Timestamp) -> String {
    format!("{}-{}", shorten(schedule, 49), due.strftime("%Y%m%d-%H%M"))
}

/// When a CronJob's Job was due. Kubernetes puts that time at the end of the Job's name, in
/// minutes.
pub fn due_time(schedule: &str, job: &str) -> Option<Timestamp> {
    let suffix = job.strip_prefix(&cron_job(schedule))?.strip_prefix('-')?;
    let minutes: u32 = suffix.parse().ok()?;
    Timestamp::from_second(i64::from(minutes) * 60).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_give_valid_and_distinct_job_names() {
        let long = "a.".repeat(126);
        let first = job("restore", &format!("{long}x"), "uid");
        let second = job("restore", &format!("{long}y"), "uid");
        assert_ne!(first, second);
        assert!(
            first.len() <= LABEL_LENGTH && is_object_name(&first),
            "{first}"
        );
    }

    #[test]
    fn a_run_made_again_under_its_name_gets_another_job() {
        assert!(job("backup", "nightly", "1").starts_with("nightly-backup-"));
        assert_ne!(job("backup", "nightly", "1"), job("backup", "nightly", "2"));
    }

    #[test]
    fn a_scheduled_backup_is_named_from_its_due_time() {
        let due = due_time("nightly", "nightly-pg-backup-29969400").unwrap();
        assert_eq!(scheduled_backup("nightly", due), "nightly-20261225-0200");
        assert_eq!(due_time("nightly", "by-hand-1"), None);
        assert!(cron_job(&"a".repeat(253)).len() <= 52);
        assert_ne!(cron_job("a.b"), cron_job("a-b"));
    }
}
