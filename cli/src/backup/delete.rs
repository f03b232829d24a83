//! `kubectl pg backup delete`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, DATA_DELETED};
use pg_api::coverage::Coverage;
use pg_api::{Backup, BackupStore, Restore, Run, retention};
use pg_core::Failure;
use pg_core::time;

use super::latest;
use crate::error::{Error, Result, retry_on_conflict};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::prompt::Confirmation;
use crate::watch::Watch;

const HELP: &str = "\
Example:
  kubectl pg backup delete before-migration

To delete only the object and keep the data: kubectl delete pgbackup NAME";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Delete {
    /// The names of the backups.
    #[arg(required = true, value_name = "NAME", value_parser = object_name)]
    names: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result {
        let restores = session.list::<Restore>().await?;
        let mut to_delete = Vec::new();
        for name in &self.names {
            let backup = latest::get(session, name).await?;
            check_deletable(session, &backup, &restores).await?;
            to_delete.push(backup);
        }
        let all = session.list::<Backup>().await?;
        let others = Vec::from_iter(&all);
        let is_being_copied = |backup: &&Backup| backup.is_being_copied(&others);
        if let Some(backup) = to_delete.iter().find(is_being_copied) {
            let cause = format!("backup {:?} is being copied", backup.name_any());
            return Err(Error::new(cause, session.command("backup list")));
        }
        self.confirmation.ask(session, &warning(&to_delete, &all))?;
        for backup in &to_delete {
            match other_object_of(backup, &to_delete, &all) {
                Some(other) => {
                    session.delete(backup).await?;
                    let outcome = format!("deleted; its data stays, as {:?}", other.name_any());
                    output::changed(session, backup, &outcome)?;
                }
                None => delete(session, backup).await?,
            }
        }
        Ok(())
    }
}

/// A copy that found its folder complete stands for the same data as the one that wrote it.
fn other_object_of<'a>(
    copy: &Backup,
    to_delete: &[Backup],
    all: &'a [Backup],
) -> Option<&'a Backup> {
    let url = copy.restorable_url().ok().filter(|_| copy.was_copied())?;
    let stays = |other: &Backup| {
        other.metadata.deletion_timestamp.is_none()
            && to_delete.iter().all(|deleted| deleted.uid() != other.uid())
    };
    all.iter()
        .find(|other| stays(other) && other.restorable_url() == Ok(url))
}

async fn check_deletable(session: &Session, backup: &Backup, restores: &[Restore]) -> Result {
    let name = backup.name_any();
    if !backup.phase().is_final() && backup.folder().is_none() {
        let cause = format!("backup {name:?} has not finished");
        let cancel = session.command(&format!("backup cancel {name}"));
        return Err(Error::new(cause, cancel));
    }
    if backup.awaits_sync() {
        let sync = session.command(&format!("store sync {}", backup.spec.store));
        return Err(Error::new(
            format!("backup {name:?} refers to a folder in the bucket that no sync has looked at"),
            format!(
                "to delete its data, first run: {sync}\n\
                 to delete only the object: kubectl delete pgbackup {name}"
            ),
        ));
    }
    if retention::is_being_restored(backup, &Vec::from_iter(restores)) {
        let cause = format!("backup {name:?} is being restored or verified");
        return Err(Error::new(cause, session.command("restore list")));
    }
    if backup.restorable_url().is_ok() {
        let store = session.get::<BackupStore>(&backup.spec.store).await?;
        store.admit_deletion(backup, None, Timestamp::now())?;
    }
    Ok(())
}

/// What the user is asked to confirm.
fn warning(to_delete: &[Backup], all: &[Backup]) -> String {
    let is_deleted = |backup: &Backup| to_delete.iter().any(|other| other.uid() == backup.uid());
    let remaining: Vec<_> = all
        .iter()
        .filter(|backup| backup.is_good() && !is_deleted(backup))
        .filter_map(Coverage::of)
        .collect();
    let mut lines = Vec::new();
    for backup in to_delete {
        let name = backup.name_any();
        let Ok(url) = backup.restorable_url() else {
            lines.push(format!("This deletes backup {name:?}, which has no data."));
            continue;
        };
        if other_object_of(backup, to_delete, all).is_some() {
            lines.push(format!("This deletes backup {name:?}, and not its data."));
            continue;
        }
        lines.push(format!(
            "This permanently deletes backup {name:?} and its data: {url}"
        ));
        if let Some(coverage) = Coverage::of(backup)
            && !remaining.iter().any(|other| other.holds_data_of(&coverage))
        {
            let databases = coverage.database_names();
            let connection = backup.source();
            lines.push(format!(
                "NO GOOD BACKUP will be left that covers what this one covers: \
                 {databases} of connection {connection:?}."
            ));
        }
        lines.extend(lost_moments(
            backup,
            all.iter().filter(|other| !is_deleted(other)),
        ));
    }
    lines.join("\n")
}

/// An archive's WAL is of no use without a base backup before it.
fn lost_moments<'a>(
    backup: &Backup,
    remaining: impl Iterator<Item = &'a Backup>,
) -> Option<String> {
    let archive = backup.spec.archive.as_ref()?;
    let base = backup.base()?;
    let mut others = remaining
        .filter(|other| other.is_good() && other.spec.store == backup.spec.store)
        .filter_map(Backup::base);
    let has_an_older_one = others
        .any(|other| other.lineage == base.lineage && other.consistent_at < base.consistent_at);
    (!has_an_older_one).then(|| {
        format!(
            "Archive {archive:?} will LOSE EVERY MOMENT from {} until its next base backup.",
            time::in_utc(base.consistent_at.0)
        )
    })
}

async fn delete(session: &Session, backup: &Backup) -> Result {
    let marked = retry_on_conflict(async || mark_data_for_deletion(session, backup).await).await?;
    let mut watch = Watch::new(session, marked)?;
    // The watch must be open before the object is deleted, or it misses the object's last status.
    watch.next_change().await?;
    session.delete(backup).await?;
    if session.is_dry_run() {
        return output::changed(session, backup, "deleted");
    }
    let has_failed =
        |backup: &Backup| data_deleted(backup).is_some_and(|result| result.status != "True");
    let last = watch.until("deleting", has_failed).await?;
    let message = match data_deleted(&last) {
        Some(result) if result.status == "True" => {
            return output::changed(session, &last, "deleted");
        }
        Some(result) => result.message.as_str(),
        None => "the controller reported no result",
    };
    let (cause, hint) = Failure::split_message(message);
    let hint = hint.unwrap_or_default();
    let name = last.name_any();
    Err(Error::new(
        format!("the data of backup {name:?} is not deleted: {cause}"),
        format!(
            "{hint}\n\
             a temporary error is retried for an hour; \
             after that the Backup object is deleted, and the data stays"
        ),
    ))
}

/// This checks the backup again, because the user may have taken long to confirm.
async fn mark_data_for_deletion(session: &Session, confirmed: &Backup) -> Result<Backup> {
    let name = confirmed.name_any();
    let current: Backup = session.get(&name).await?;
    if current.uid() != confirmed.uid() {
        let cause = format!("backup {name:?} has been replaced by another of the same name");
        return Err(Error::new(cause, "try again"));
    }
    let restores = session.list::<Restore>().await?;
    check_deletable(session, &current, &restores).await?;
    session
        .patch(&current, pg_api::deletion::delete_data_patch(&current))
        .await
}

fn data_deleted(backup: &Backup) -> Option<&Condition> {
    condition::find(backup.conditions(), DATA_DELETED)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::backup;

    #[test]
    fn the_warning_says_when_no_good_backup_will_be_left() {
        let all = [backup("a", 1, json!({})), backup("b", 2, json!({}))];
        assert!(!warning(&all[..1], &all).contains("NO GOOD BACKUP"));
        assert!(warning(&all, &all).contains("NO GOOD BACKUP"));
    }
}
