//! Waiting until an archive has its first recovery point.

use kube::ResourceExt;
use pg_api::{Backup, WalArchive, condition};
use pg_core::{Failure, Reason};

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output::{self, describe};
use crate::run::follow::{self, WhenBlocked};
use crate::watch::{CONTROLLER_TIMEOUT, Change, Watch};

/// It fails on a problem that only a person can fix. Ctrl-C detaches.
pub async fn until_recoverable(session: &Session, archive: WalArchive) -> Result<WalArchive> {
    let command = session.command(&format!("archive describe {}", archive.name_any()));
    tokio::select! {
        result = show_progress(session, archive) => result,
        _ = tokio::signal::ctrl_c() => {
            eprintln!("\nDetached; the work continues. To see its state: {command}");
            Err(Error::Detached)
        }
    }
}

async fn show_progress(session: &Session, archive: WalArchive) -> Result<WalArchive> {
    let name = archive.name_any();
    let mut watch = Watch::new(session, archive)?;
    let mut followed = None;
    loop {
        let archive = &watch.object;
        let ready = condition::find_ready(archive.conditions());
        let ready = ready
            .filter(|ready| ready.observed_generation == archive.metadata.generation)
            .cloned();
        if ready.as_ref().is_some_and(|ready| ready.status == "True") {
            return Ok(watch.object);
        }
        if let Some(failure) = ready.as_ref().and_then(condition::failure)
            && !is_temporary(failure.reason)
        {
            return Err(explain(session, &name, failure));
        }
        let running = archive
            .status
            .as_ref()
            .and_then(|status| status.running_backup.clone());
        if let Some(backup) = running.filter(|backup| followed.as_ref() != Some(backup)) {
            watch.display = Default::default();
            let backup = session.get::<Backup>(followed.insert(backup)).await?;
            follow::show_progress(session, backup, WhenBlocked::Fail, &mut Vec::new()).await?;
            continue;
        }
        let message = ready
            .as_ref()
            .map_or("waiting for the controller", |ready| &ready.message);
        watch.show_step(Failure::split_message(message).0);
        tokio::select! {
            change = watch.next_change() => {
                if change? == Change::Deleted {
                    return Err(Error::new(format!("archive {name:?} was deleted"), ""));
                }
            }
            () = tokio::time::sleep(CONTROLLER_TIMEOUT), if ready.is_none() => {
                let cause = format!("the controller has not reacted to archive {name:?}");
                return Err(Error::new(cause, session.command("doctor")));
            }
        }
    }
}

fn is_temporary(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::ArchiveGap | Reason::ArchiveBehind | Reason::Unschedulable | Reason::PodStuck
    )
}

fn explain(session: &Session, name: &str, failure: Failure) -> Error {
    let describe = session.command(&format!("archive describe {name}"));
    Error::new(
        format!(
            "archive {name:?} exists, but does not work: {}",
            failure.cause
        ),
        format!(
            "{}\n\
             it keeps trying; to see its state: {describe}\n\
             to change its settings, run `archive create` with --overwrite",
            failure.hint
        ),
    )
}

pub fn report(session: &Session, archive: &WalArchive, action: &str) -> Result {
    let state = describe::message(condition::find_ready(archive.conditions()));
    output::changed(session, archive, &format!("{action}: {state}"))?;
    if output::is_human_readable(session) {
        eprintln!("To recover: {}", recover_command(session, archive));
    }
    Ok(())
}

pub fn recover_command(session: &Session, archive: &WalArchive) -> String {
    let connection = &archive.spec.connection;
    session.command(&format!("cluster create NEW --from {connection} --at TIME"))
}
