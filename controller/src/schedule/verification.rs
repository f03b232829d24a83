//! The verifications of a schedule's backups: starting one, and finding one that has failed.

use kube::ResourceExt;
use pg_api::condition::{self, VERIFIED};
use pg_api::health::History;
use pg_api::{Backup, BackupSchedule, Phase, Restore, Run, names};
use pg_core::{Failure, Reason};

use crate::context::Context;
use crate::error::Result;

pub fn restore_name(backup: &Backup) -> String {
    names::shorten(&format!("{}-verify", backup.name_any()), 253)
}

/// True if a verification has found the backup good or bad.
pub fn has_result(backup: &Backup) -> bool {
    condition::find(backup.conditions(), VERIFIED).is_some()
}

pub async fn start(schedule: &BackupSchedule, backup: &Backup, context: &Context) -> Result {
    let Some(verify) = &schedule.spec.verify else {
        return Ok(());
    };
    let name = restore_name(backup);
    let restore = Restore::verifying(backup, &name, verify.depth, Default::default());
    context.create_if_absent(schedule, &restore).await
}

/// The failure to report if a backup failed its verification, or if the schedule's last
/// verification could not be carried out.
pub fn failure(schedule: &BackupSchedule, history: &History, context: &Context) -> Option<Failure> {
    let (backup, failure) = history.failed_verification().or_else(|| {
        let backup = awaiting_result(schedule, history)?;
        let restores = &context.caches.restores;
        let restore = restores.named(backup, &restore_name(backup))?;
        Some((backup, failure_of_run(&restore)?))
    })?;
    Some(failure.within(&format!(
        "nothing is pruned, because the verification of backup {:?} failed",
        backup.name_any()
    )))
}

/// The backup that was last chosen for verification, unless it or a newer backup has a result.
fn awaiting_result<'a>(schedule: &BackupSchedule, history: &History<'a>) -> Option<&'a Backup> {
    schedule.spec.verify.as_ref()?;
    let chosen = schedule.status.as_ref()?.last_verification.as_ref()?;
    let newest_first = history.0.iter().copied();
    newest_first
        .take_while(|backup| !has_result(backup))
        .find(|backup| backup.metadata.name.as_ref() == Some(chosen))
}

/// Why the verification failed, or cannot start without someone's help.
pub fn failure_of_run(restore: &Restore) -> Option<Failure> {
    let failure = condition::failure(restore.ready()?)?;
    let has_failed = restore.phase() == Phase::Failed && failure.reason != Reason::Cancelled;
    (has_failed || failure.reason.needs_a_person()).then_some(failure)
}
