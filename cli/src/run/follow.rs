//! Following a run until it finishes.

use std::pin::pin;

use kube::ResourceExt;
use pg_api::names::{CONTROLLER, SYSTEM_NAMESPACE};
use pg_api::{Phase, Run};
use pg_core::progress::Progress;
use pg_core::{Failure, Reason};

use super::RunKind;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::watch::{CONTROLLER_TIMEOUT, Change, Watch};
use crate::{output, terminal};

/// What to do when a run waits for something that only a person can fix.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenBlocked {
    Fail,
    /// Keep waiting, but fail if the controller never writes a status.
    Wait,
    /// Keep waiting, even for a controller that is not running.
    WaitForever,
}

/// `backup follow` and `restore follow`.
pub async fn run<R: RunKind>(session: &Session, run: R) -> Result {
    until_finished(session, run, WhenBlocked::Wait).await
}

/// Shows the run's progress and then its result. Ctrl-C detaches.
pub async fn until_finished<R: RunKind>(
    session: &Session,
    run: R,
    when_blocked: WhenBlocked,
) -> Result {
    let name = run.name_any();
    let mut printed_warnings = Vec::new();
    let run = tokio::select! {
        run = show_progress(session, run, when_blocked, &mut printed_warnings) => run?,
        _ = tokio::signal::ctrl_c() => {
            eprintln!("\nDetached; the {} continues.", R::NOUN);
            eprintln!("To follow it: {}", command::<R>(session, "follow", &name));
            eprintln!("To stop it:   {}", command::<R>(session, "cancel", &name));
            return Err(Error::Detached);
        }
    };
    print_other_warnings(&run, &printed_warnings);
    print_result(session, &run).await
}

/// Prints those that [`show_progress`] has not printed.
pub fn print_other_warnings(run: &impl Run, printed_warnings: &[String]) {
    for warning in warnings(run) {
        if !printed_warnings.contains(warning) {
            terminal::warn(warning);
        }
    }
}

async fn print_result<R: RunKind>(session: &Session, run: &R) -> Result {
    output::print_object(session, run)?;
    let noun = run.noun_in_messages();
    let name = run.name_any();
    let message = output::describe::message(run.ready());
    let (summary, hint) = Failure::split_message(&message);
    let hint_or_command = |verb| match hint {
        Some(hint) => hint.to_owned(),
        None => command::<R>(session, verb, &name),
    };
    match run.phase() {
        Phase::Succeeded if run.problem().is_none() => {
            if output::is_human_readable(session) {
                let duration = super::duration(run);
                let line = format!("{noun} {name:?} succeeded in {duration}: {summary}");
                output::print(&terminal::wrap("", &line))?;
            }
            run.print_after_success(session).await;
            Ok(())
        }
        Phase::Succeeded | Phase::Failed => Err(Error::new(
            format!("{noun} {name:?} failed: {summary}"),
            hint_or_command("logs"),
        )),
        Phase::Pending | Phase::Running => {
            let hint = hint_or_command("follow");
            let cancel = command::<R>(session, "cancel", &name);
            Err(Error::new(
                format!("{noun} {name:?} cannot start: {summary}"),
                format!(
                    "{hint}\n\
                     it keeps waiting, and starts if you fix this before its deadline; \
                     to stop it: {cancel}"
                ),
            ))
        }
    }
}

/// Returns the run when it has finished, or when it is blocked and `when_blocked` is `Fail`. Each
/// warning that is printed is added to `printed_warnings`.
pub async fn show_progress<R: RunKind>(
    session: &Session,
    run: R,
    when_blocked: WhenBlocked,
    printed_warnings: &mut Vec<String>,
) -> Result<R> {
    let mut watch = Watch::new(session, run)?;
    let mut previous_problem = None;
    let mut controller_timeout = pin!(tokio::time::sleep(CONTROLLER_TIMEOUT));
    loop {
        let run = &watch.object;
        let problem = run.problem();
        let is_blocked = problem.is_some_and(Reason::needs_a_person);
        if run.phase().is_final() || (is_blocked && when_blocked == WhenBlocked::Fail) {
            return Ok(watch.object);
        }
        if problem.is_some()
            && problem != previous_problem
            && let Some(ready) = run.ready()
        {
            watch.display.say(&format!("waiting: {}", ready.message));
        }
        previous_problem = problem;

        // A verification's warnings are printed only at its end, because it then withdraws those
        // that concern only its temporary server.
        let is_verification = run.noun_in_messages() != R::NOUN;
        for warning in warnings(run) {
            if !is_verification && !printed_warnings.contains(warning) {
                watch.display.suspend(|| terminal::warn(warning));
                printed_warnings.push(warning.clone());
            }
        }
        watch.display.show(&progress(run));

        let may_time_out = run.ready().is_none() && when_blocked != WhenBlocked::WaitForever;
        let change = tokio::select! {
            change = watch.next_change() => change?,
            () = &mut controller_timeout, if may_time_out => {
                return Err(no_controller(&watch.object));
            }
        };
        if change == Change::Deleted {
            let name = watch.object.name_any();
            let cause = format!("{} {name:?} was deleted before it finished", R::NOUN);
            return Err(Error::new(cause, "create a new one"));
        }
    }
}

fn command<R: Run>(session: &Session, verb: &str, name: &str) -> String {
    session.command(&format!("{} {verb} {name}", R::NOUN))
}

fn warnings(run: &impl Run) -> &[String] {
    match run.run_status() {
        Some(status) => &status.warnings,
        None => &[],
    }
}

/// What the executor has reported, or else a step that fits the phase.
fn progress(run: &impl Run) -> Progress {
    if let Some(status) = run.run_status()
        && let Some(reported) = &status.progress
        && !reported.step.is_empty()
    {
        return reported.clone();
    }
    let step = match run.phase() {
        Phase::Running => "connecting",
        _ if run.problem().is_some() => "waiting",
        _ => "starting the Job",
    };
    Progress {
        step: step.into(),
        ..Default::default()
    }
}

fn no_controller<R: Run>(run: &R) -> Error {
    let noun = R::NOUN;
    let name = run.name_any();
    let describe = format!("kubectl describe deployment {CONTROLLER} -n {SYSTEM_NAMESPACE}");
    Error::new(
        format!("the controller has not seen {noun} {name:?} yet, so the {noun} is still waiting"),
        format!("check that the controller is running: {describe}"),
    )
}
