//! Restoring from a copy, when it turns out that the backup's own store no longer has it.

use kube::ResourceExt;
use pg_api::protection::gap_of_store;
use pg_api::{Backup, BackupStore, Phase, Restore, Run, names};
use pg_core::Reason;

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::run::start::StartFlags;
use crate::terminal;

/// Submits a restore of `backup`. If the user named that backup, a copy is only suggested.
pub async fn submit(
    session: &Session,
    start: &StartFlags,
    restore: Restore,
    backup: &Backup,
    may_fall_back: bool,
) -> Result {
    let (cause, hint) = match start.submit(session, restore.clone()).await {
        Err(Error::Failed { cause, hint }) => (cause, hint),
        result => return result,
    };
    let Ok(failed) = session.get::<Restore>(&restore.name_any()).await else {
        return Err(Error::new(cause, hint));
    };
    let copy = match failed.problem() {
        Some(reason) if is_of_the_store(reason) => copy_of(session, backup).await,
        _ => None,
    };
    let Some(copy) = copy else {
        return Err(Error::new(cause, hint));
    };
    let name = copy.name_any();
    let store = &copy.spec.store;
    if !may_fall_back || !has_changed_nothing(&failed) {
        let other_way = format!("or restore its copy in store {store:?}, with --backup {name}");
        return Err(Error::new(cause, format!("{hint}\n{other_way}")));
    }
    terminal::warn(&cause);
    terminal::inform(&format!(
        "nothing was changed; trying its copy {name:?} in store {store:?}"
    ));
    let second_name = format!("{}-copy", names::shorten(&restore.name_any(), 240));
    let mut second = Restore::new(&second_name, restore.spec);
    second.spec.source.backup = name;
    start.submit(session, second).await
}

fn is_of_the_store(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::BucketNotFound
            | Reason::BackupNotFound
            | Reason::BackupDamaged
            | Reason::BackupGone
            | Reason::StoreUnreachable
            | Reason::StoreAccessDenied
            | Reason::StoreError
    )
}

/// A restore of one database commits at its end. One of several may have committed the first.
fn has_changed_nothing(restore: &Restore) -> bool {
    let Some(status) = &restore.status else {
        return false;
    };
    let has_moved_data = status
        .run
        .progress
        .as_ref()
        .is_some_and(|progress| progress.bytes > 0);
    let may_have_committed = restore.spec.source.all_databases && has_moved_data;
    restore.phase() == Phase::Failed && status.created.is_empty() && !may_have_committed
}

async fn copy_of(session: &Session, backup: &Backup) -> Option<Backup> {
    let stores = session.list::<BackupStore>().await.ok()?;
    let stores = Vec::from_iter(&stores);
    let is_usable = |other: &Backup| {
        other.has_the_data_of(backup)
            && other.spec.store != backup.spec.store
            && other.is_good()
            && gap_of_store(other, &stores).is_none()
    };
    session
        .list::<Backup>()
        .await
        .ok()?
        .into_iter()
        .find(is_usable)
}
