//! `kubectl pg backup delete`.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, DATA_DELETED};
use pg_api::coverage::Coverage;
use pg_api::{Backup, BackupStore, Restore, Run, retention};

use crate::error::{Error, Result, until_not_overtaken};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::prompt::Consent;
use crate::run::Shown;
use crate::watch::Watch;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl pg backup delete before-migration\n\nTo delete only the object and keep the data: kubectl delete pgbackup NAME"
)]
pub struct Delete {
    /// The backups' names.
    #[arg(required = true, value_name = "NAME", value_parser = object_name)]
    names: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result {
        let (mut doomed, restores) = (Vec::new(), session.list::<Restore>().await?);
        for name in &self.names {
            let backup = Backup::find(session, name).await?;
            admit(session, &backup, &restores).await?;
            doomed.push(backup);
        }
        self.consent
            .require(session, &warning(&doomed, &session.list().await?))?;
        for backup in doomed {
            delete(session, &backup).await?;
        }
        Ok(())
    }
}

async fn admit(session: &Session, backup: &Backup, restores: &[Restore]) -> Result {
    let name = backup.name_any();
    if !backup.phase().is_final() && backup.folder().is_none() {
        return Err(Error::new(
            format!("backup {name:?} has not finished"),
            session.command(&format!("backup cancel {name}")),
        ));
    }
    if backup.awaits_sync() {
        let sync = session.command(&format!("store sync {}", backup.spec.store));
        return Err(Error::new(
            format!("backup {name:?} stands for a folder in the bucket that no sync has looked at"),
            format!(
                "to delete its data, first run: {sync}\nto delete only the object: kubectl delete pgbackup {name}"
            ),
        ));
    }
    if retention::is_being_restored(backup, &Vec::from_iter(restores)) {
        return Err(Error::new(
            format!("backup {name:?} is being restored or verified"),
            session.command("restore list"),
        ));
    }
    if backup.restorable_url().is_ok() {
        session
            .get::<BackupStore>(&backup.spec.store)
            .await?
            .admit_deletion(backup, None, Timestamp::now())?;
    }
    Ok(())
}

fn warning(doomed: &[Backup], all: &[Backup]) -> String {
    let line = |backup: &Backup| match backup.restorable_url() {
        Err(_) => format!(
            "This deletes backup {:?}, which has no data.",
            backup.name_any()
        ),
        Ok(url) => {
            let stays = |other: &&Backup| {
                other.is_good() && doomed.iter().all(|doomed| doomed.uid() != other.uid())
            };
            let mut others = all.iter().filter(stays).filter_map(Coverage::of);
            let uncovered =
                Coverage::of(backup).filter(|own| !others.any(|other| other.holds_data_of(own)));
            let last = uncovered.map(|own| {
                let databases = own.database_names();
                format!(
                    "\nNO GOOD BACKUP will be left that holds all it does of {databases}, of connection {:?}.",
                    backup.source()
                )
            });
            let last = last.unwrap_or_default();
            format!(
                "This deletes backup {:?} and its data, for good: {url}{last}",
                backup.name_any()
            )
        }
    };
    doomed.iter().map(line).collect::<Vec<_>>().join("\n")
}

async fn delete(session: &Session, backup: &Backup) -> Result {
    // The question may have stood for a while.
    let doom = async || {
        let now: Backup = session.get(&backup.name_any()).await?;
        if now.uid() != backup.uid() {
            return Err(Error::new(
                format!("backup {:?} is another one now", backup.name_any()),
                "try again",
            ));
        }
        admit(session, &now, &session.list().await?).await?;
        session.change(&now, pg_api::object::doom(&now)).await
    };
    let mut watch = Watch::new(session, until_not_overtaken(doom).await?)?;
    // The watch must be open by the time that the object goes, or its last words are lost.
    watch.advance().await?;
    session.delete(backup).await?;
    if session.is_dry_run() {
        return output::changed(session, backup, "deleted");
    }
    let verdict = |backup: &Backup| condition::find(backup.conditions(), DATA_DELETED).cloned();
    let last = watch
        .until("deleting", |backup| {
            verdict(backup).is_some_and(|said| said.status != "True")
        })
        .await?;
    match verdict(&last) {
        Some(said) if said.status == "True" => output::changed(session, &last, "deleted"),
        said => {
            let (cause, hint) = pg_api::Failure::split_message(
                said.as_ref()
                    .map_or("no result was seen", |said| &said.message),
            );
            let next = "what may pass is tried again for an hour; after that the object goes, and the data stays";
            Err(Error::new(
                format!(
                    "the data of backup {:?} is not deleted: {cause}",
                    last.name_any()
                ),
                format!("{}\n{next}", hint.unwrap_or_default()),
            ))
        }
    }
}
