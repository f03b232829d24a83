//! The verifications of an archive's base backups.
//!
//! Each is verified when it is new. It is verified again when the next one exists, because only then does
//! that replay all the WAL between the two.

use kube::ResourceExt;
use pg_api::condition::{self, VERIFIED};
use pg_api::health::History;
use pg_api::verification::Depth;
use pg_api::{Backup, Restore, Run, WalArchive, names};
use pg_core::Failure;

use crate::context::Context;
use crate::error::Result;
use crate::schedule::verification::{failure_of_run, has_result, restore_name};

/// The newest base backup that the archive took, and the one before it in its lineage.
fn last_two<'a>(bases: &History<'a>) -> Vec<&'a Backup> {
    let is_candidate = |backup: &&Backup| {
        backup.spec.archive.is_some()
            && backup.restorable_url().is_ok()
            && backup.metadata.deletion_timestamp.is_none()
    };
    let mut last_two = Vec::from_iter(bases.0.iter().copied().filter(is_candidate).take(2));
    let lineage = |backup: &'a Backup| backup.base().map(|base| &base.lineage);
    let newest_lineage = last_two.first().and_then(|backup| lineage(backup));
    last_two.retain(|backup| lineage(backup) == newest_lineage);
    last_two
}

/// Each with the name of its Restore.
fn due<'a>(archive: &WalArchive, bases: &History<'a>) -> Vec<(&'a Backup, String)> {
    let last_two = last_two(bases);
    let Some(&newest) = last_two.first().filter(|_| archive.spec.settings.verify) else {
        return Vec::new();
    };
    let mut due = Vec::new();
    if !has_result(newest) {
        due.push((newest, restore_name(newest)));
    }
    if let Some(&before) = last_two.get(1) {
        let verdict = condition::find(before.conditions(), VERIFIED);
        let completed_at = newest
            .run_status()
            .and_then(|status| status.completed_at.as_ref());
        if verdict.map(|verdict| &verdict.last_transition_time) <= completed_at {
            due.push((
                before,
                names::shorten(&format!("{}-replay", before.name_any()), 253),
            ));
        }
    }
    due
}

pub async fn start(archive: &WalArchive, bases: &History<'_>, context: &Context) -> Result {
    for (backup, name) in due(archive, bases) {
        if !archive.spec.suspend && context.caches.restores.named(archive, &name).is_none() {
            let restore = Restore::verifying(backup, &name, Depth::Full, Default::default());
            context.create_if_absent(archive, &restore).await?;
        }
    }
    Ok(())
}

/// The failure to report if one of the last two failed its verification, or if a verification that is due
/// could not be carried out.
pub fn failure(archive: &WalArchive, bases: &History, context: &Context) -> Option<Failure> {
    let of_last_two = || {
        let mut last_two = last_two(bases).into_iter();
        last_two.find_map(|backup| Some((backup, backup.verification_failure()?)))
    };
    let of_run = || {
        due(archive, bases).into_iter().find_map(|(backup, name)| {
            let restore = context.caches.restores.named(archive, &name)?;
            Some((backup, failure_of_run(&restore)?))
        })
    };
    let (backup, failure) = bases
        .failed_verification()
        .or_else(of_last_two)
        .or_else(of_run)?;
    Some(failure.within(&format!(
        "nothing is pruned, because the verification of backup {:?} failed",
        backup.name_any()
    )))
}
