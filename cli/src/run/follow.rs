//! Following a run to its end.

use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use pg_api::names::{CONTROLLER, SYSTEM_NAMESPACE};
use pg_api::run::Progress;
use pg_api::{Failure, Phase, Reason, Run};
use pg_progress::Display;
use serde_json::json;

use super::Shown;
use crate::cluster::Cluster;
use crate::error::{self, Error, Result};
use crate::output;

/// A controller answers within a second. This allows for one that is restarting.
const CONTROLLER_SILENCE: Duration = Duration::from_secs(25);

/// What to do when a run waits for something that only a person can mend.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacles {
    Report,
    WaitOut,
}

pub async fn to_the_end<R: Shown>(cluster: &Cluster, run: R, obstacles: Obstacles) -> Result {
    let (noun, name) = (R::NOUN, run.name_any());
    let [follow, cancel, logs] =
        ["follow", "cancel", "logs"].map(|verb| cluster.command(&format!("{noun} {verb} {name}")));
    let run = tokio::select! {
        run = watch(cluster, run, obstacles) => run?,
        _ = tokio::signal::ctrl_c() => {
            eprintln!("\nDetached; the {noun} goes on.\nTo follow it: {follow}\nTo stop it:   {cancel}");
            return Err(Error::Detached);
        }
    };
    let status = run.run_status().cloned().unwrap_or_default();
    status.warnings.iter().for_each(|warning| error::warn(warning));
    let is_formatted = output::formatted(cluster, &[json!(run)], false)?;
    let (cause, hint) = Failure::split_message(run.ready().map_or("", |ready| &ready.message));
    match run.phase() {
        Phase::Succeeded => {
            if !is_formatted {
                output::print(&pg_api::text::printable(&format!(
                    "{noun} {name:?} succeeded in {}: {cause}",
                    super::duration(&run)
                )))?;
            }
            run.afterword(cluster).await;
            Ok(())
        }
        Phase::Failed => Err(Error::new(format!("{noun} {name:?} failed: {cause}"), hint.unwrap_or(&logs))),
        Phase::Pending | Phase::Running => Err(Error::new(
            format!("{noun} {name:?} cannot start: {cause}"),
            format!(
                "{}\nit waits, and starts if this is mended before its deadline; to stop it: {cancel}",
                hint.unwrap_or(&follow)
            ),
        )),
    }
}

/// Gives the run once it is final, or has met an obstacle that is to be reported.
async fn watch<R: Shown>(cluster: &Cluster, mut run: R, obstacles: Obstacles) -> Result<R> {
    let (name, uid) = (run.name_any(), run.uid());
    let deleted = || Error::new(format!("{} {name:?} was deleted before it finished", R::NOUN), "make a new one");
    let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(60);
    let mut events = watcher(cluster.api::<R>()?, config).default_backoff().boxed();
    let mut silence = std::pin::pin!(tokio::time::sleep(CONTROLLER_SILENCE));
    let (mut display, mut said, mut is_listed) = (Display::default(), None, false);
    while !(run.phase().is_final() || obstacles == Obstacles::Report && run.problem().is_some_and(needs_a_person)) {
        if let Some(ready) = run.ready().filter(|_| run.problem().is_some() && run.problem() != said) {
            display.say(&format!("waiting: {}", ready.message));
        }
        said = run.problem();
        display.show(&progress(&run));
        let event = tokio::select! {
            event = events.next() => event,
            () = &mut silence, if run.ready().is_none() => return Err(no_controller(&run)),
        };
        match event.ok_or_else(|| Failure::internal("the watch ended"))? {
            Ok(watcher::Event::Apply(new) | watcher::Event::InitApply(new)) if new.uid() == uid => {
                (run, is_listed) = (new, true)
            }
            Ok(watcher::Event::Init) => is_listed = false,
            Ok(watcher::Event::InitDone) if is_listed => {}
            Ok(_) => return Err(deleted()),
            Err(error) => match refusal(error) {
                Ok(refused) => return Err(refused.into()),
                Err(why) => display.say(&format!("lost the connection to the cluster, and trying again: {why}")),
            },
        }
    }
    Ok(run)
}

/// A quota or a full cluster may clear by itself.
fn needs_a_person(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        ConnectionNotFound | StoreNotFound | BackupNotFound | SecretNotFound | ImagePullFailed | JobRejected
    )
}

fn progress(run: &impl Run) -> Progress {
    let reported =
        run.run_status().and_then(|status| status.progress.clone()).filter(|progress| !progress.step.is_empty());
    let step = match run.phase() {
        Phase::Running => "connecting",
        _ if run.problem().is_some() => "waiting",
        _ => "starting the Job",
    };
    reported.unwrap_or(Progress { step: step.into(), ..Default::default() })
}

/// An error that trying again will not mend, or else the words of one that it may.
fn refusal(error: watcher::Error) -> Result<kube::Error, String> {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status)
            if matches!(status.code, 401 | 403 | 404) =>
        {
            Ok(kube::Error::Api(status))
        }
        other => Err(pg_api::text::root_cause(&other)),
    }
}

fn no_controller<R: Run>(run: &R) -> Error {
    Error::new(
        format!("the controller has not taken up {} {:?}, which starts when it does", R::NOUN, run.name_any()),
        format!("check that it is running: kubectl describe deployment {CONTROLLER} -n {SYSTEM_NAMESPACE}"),
    )
}
