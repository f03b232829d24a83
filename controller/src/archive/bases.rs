//! The base backups that an archive starts outside of its schedule, and those that it deletes.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::archive::ARCHIVING;
use pg_api::archive::retention::{self, Situation};
use pg_api::health::History;
use pg_api::{Backup, Run, WalArchive, condition, names};

use crate::caches::borrowed;
use crate::context::Context;
use crate::error::Result;
use crate::events;
use crate::schedule::prune::delete_with_data;

/// A base backup that has failed, or has not helped, is tried again after this long.
const RETRY_DELAY: SignedDuration = SignedDuration::from_mins(10);

pub fn unfinished<'a>(bases: &History<'a>) -> Option<&'a Backup> {
    let mut backups = bases.0.iter().copied();
    backups.find(|backup| !backup.phase().is_final() && backup.folder().is_none())
}

/// The newest one that was started since WAL has been stored that none leads to.
pub fn last_attempt<'a>(archive: &WalArchive, bases: &History<'a>) -> Option<&'a Backup> {
    let since = archive.report()?.needs_base_since.as_ref()?;
    let attempts = bases
        .0
        .iter()
        .copied()
        .filter(|backup| backup.is_original() && backup.created_at() >= since.0);
    attempts.max_by_key(|backup| backup.created_at())
}

/// The name of the base backup to start: the first one, or the one after a gap. A stale cache gives the
/// same name again.
pub fn needed_now(archive: &WalArchive, bases: &History, now: Timestamp) -> Option<String> {
    let report = archive.report()?;
    let since = report.needs_base_since.as_ref()?.0;
    let is_current = report.listed_bases == archive.status.as_ref()?.bases
        && !report.is_stale(now)
        && condition::is_true(archive.conditions(), ARCHIVING);
    if archive.spec.suspend || !is_current || unfinished(bases).is_some() {
        return None;
    }
    let last_attempt = last_attempt(archive, bases);
    if last_attempt.is_some_and(|backup| now < backup.created_at() + RETRY_DELAY) {
        return None;
    }
    let id = format!(
        "{:?}/{since}/{:?}",
        archive.uid(),
        last_attempt.map(ResourceExt::uid)
    );
    Some(format!(
        "{}-{}",
        names::scheduled_backup(&archive.schedule_name(), since),
        names::digest(&id, 4)
    ))
}

pub async fn prune(archive: &WalArchive, bases: &History<'_>, context: &Context) -> Result {
    let stores = context.caches.stores.in_namespace_of(archive);
    let restores = context.caches.restores.in_namespace_of(archive);
    let situation = Situation {
        stores: &borrowed(&stores),
        restores: &borrowed(&restores),
        installation: Some(&context.installation),
        now: Timestamp::now(),
    };
    for (backup, reason_to_keep) in retention::plan(archive, &bases.0, &situation) {
        if reason_to_keep.is_none() {
            delete_with_data(backup, context).await?;
            let message = format!("archive {:?} no longer keeps it", archive.name_any());
            events::publish(context, backup, "Pruned", &message).await;
        }
    }
    Ok(())
}
