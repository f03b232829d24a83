//! Following a run to its end.

use std::time::Duration;

use kube::ResourceExt;
use pg_api::names::{CONTROLLER, SYSTEM_NAMESPACE};
use pg_api::run::Progress;
use pg_api::{Failure, Phase, Reason, Run};
use serde_json::json;

use super::Shown;
use crate::error::{self, Error, Result};
use crate::kubernetes::Session;
use crate::output;
use crate::watch::Watch;

/// A controller answers within a second. This allows for one that is restarting.
const CONTROLLER_SILENCE: Duration = Duration::from_secs(25);

/// What to do when a run waits for something that only a person can mend.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacles {
    Report,
    WaitOut,
    /// Even a controller that is away.
    OutlastAll,
}

pub async fn to_the_end<R: Shown>(session: &Session, run: R, obstacles: Obstacles) -> Result {
    let (noun, title, name) = (R::NOUN, run.title(), run.name_any());
    let [follow, cancel, logs] =
        ["follow", "cancel", "logs"].map(|verb| session.command(&format!("{noun} {verb} {name}")));
    let mut told = Vec::new();
    let run = tokio::select! {
        run = watch(session, run, obstacles, &mut told) => run?,
        _ = tokio::signal::ctrl_c() => {
            eprintln!("\nDetached; the {noun} goes on.\nTo follow it: {follow}\nTo stop it:   {cancel}");
            return Err(Error::Detached);
        }
    };
    let status = run.run_status().cloned().unwrap_or_default();
    status
        .warnings
        .iter()
        .filter(|warning| !told.contains(warning))
        .for_each(|warning| error::warn(warning));
    let is_formatted = output::formatted(session, &[json!(run)], false)?;
    let (cause, hint) = Failure::split_message(run.ready().map_or("", |ready| &ready.message));
    match run.phase() {
        Phase::Succeeded if run.problem().is_none() => {
            if !is_formatted {
                output::print(&output::hanging(
                    "",
                    &format!(
                        "{title} {name:?} succeeded in {}: {cause}",
                        super::duration(&run)
                    ),
                ))?;
            }
            run.afterword(session).await;
            Ok(())
        }
        Phase::Succeeded | Phase::Failed => Err(Error::new(
            format!("{title} {name:?} failed: {cause}"),
            hint.unwrap_or(&logs),
        )),
        Phase::Pending | Phase::Running => Err(Error::new(
            format!("{title} {name:?} cannot start: {cause}"),
            format!(
                "{}\nit waits, and starts if this is mended before its deadline; to stop it: {cancel}",
                hint.unwrap_or(&follow)
            ),
        )),
    }
}

/// Gives the run once it is final, or has met an obstacle that is to be reported. `told` gets the warnings that it shows.
pub async fn watch<R: Shown>(
    session: &Session,
    run: R,
    obstacles: Obstacles,
    told: &mut Vec<String>,
) -> Result<R> {
    let (mut watch, mut said) = (Watch::new(session, run)?, None);
    let mut silence = std::pin::pin!(tokio::time::sleep(CONTROLLER_SILENCE));
    loop {
        let Watch {
            object: run,
            display,
            ..
        } = &mut watch;
        if run.phase().is_final()
            || obstacles == Obstacles::Report && run.problem().is_some_and(Reason::needs_a_person)
        {
            return Ok(watch.object);
        }
        if let Some(ready) = run
            .ready()
            .filter(|_| run.problem().is_some() && run.problem() != said)
        {
            display.say(&format!("waiting: {}", ready.message));
        }
        said = run.problem();
        // A verification takes back those that are only of its throwaway server.
        for warning in run
            .run_status()
            .iter()
            .flat_map(|status| &status.warnings)
            .filter(|_| run.title() == R::NOUN)
        {
            if !told.contains(warning) {
                display.suspend(|| error::warn(warning));
                told.push(warning.clone());
            }
        }
        display.show(&progress(run));
        let is_unanswered = run.ready().is_none() && obstacles != Obstacles::OutlastAll;
        let is_there = tokio::select! {
            is_there = watch.advance() => is_there?,
            () = &mut silence, if is_unanswered => return Err(no_controller(&watch.object)),
        };
        if !is_there {
            return Err(Error::new(
                format!(
                    "{} {:?} was deleted before it finished",
                    R::NOUN,
                    watch.object.name_any()
                ),
                "make a new one",
            ));
        }
    }
}

fn progress(run: &impl Run) -> Progress {
    let reported = run
        .run_status()
        .and_then(|status| status.progress.clone())
        .filter(|progress| !progress.step.is_empty());
    let step = match run.phase() {
        Phase::Running => "connecting",
        _ if run.problem().is_some() => "waiting",
        _ => "starting the Job",
    };
    reported.unwrap_or(Progress {
        step: step.into(),
        ..Default::default()
    })
}

fn no_controller<R: Run>(run: &R) -> Error {
    Error::new(
        format!(
            "the controller has not taken up {} {:?}, which starts when it does",
            R::NOUN,
            run.name_any()
        ),
        format!(
            "check that it is running: kubectl describe deployment {CONTROLLER} -n {SYSTEM_NAMESPACE}"
        ),
    )
}
