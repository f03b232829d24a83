//! Checks of a connection or a store. An annotation requests one, and a Job runs it.

use std::time::Duration;

use kube::ResourceExt;
use pg_api::condition::{self, CHECKED};
use pg_api::names::ANNOTATION_CHECK;
use tokio::time::timeout;

use super::Settings;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output::{self, describe};
use crate::watch::{CONTROLLER_TIMEOUT, Watch};

/// The controller gives a check's pod one minute, and the check may have to wait for others in its
/// namespace.
const CHECK_TIMEOUT: Duration = Duration::from_secs(180);

/// `connection check` and `store check`.
pub async fn run<K: Settings>(session: &Session, name: Option<&str>) -> Result {
    let object = session.named_or_only::<K>(name, "its name").await?;
    let object = request(session, &object).await?;
    if session.is_dry_run() {
        return output::changed(session, &object, "checked");
    }
    let object = wait(session, object).await?;
    let summary = last_result(&object)?;
    output::changed(session, &object, &format!("works: {summary}"))
}

/// After `set`. The settings are saved whether or not they work.
pub async fn report_change<K: Settings>(session: &Session, object: K) -> Result {
    if session.is_dry_run() {
        return output::changed(session, &object, "changed");
    }
    let object = wait(session, request(session, &object).await?).await?;
    match last_result(&object) {
        Ok(summary) => output::changed(
            session,
            &object,
            &format!("changed, and it works: {summary}"),
        ),
        Err(Error::Failed { cause, hint }) => Err(Error::new(
            format!(
                "{} {:?} was changed, but its check failed: {cause}",
                K::COMMAND,
                object.name_any()
            ),
            hint,
        )),
        Err(other) => Err(other),
    }
}

pub fn new_request_id() -> String {
    format!("{:08x}", rand::random::<u32>())
}

pub async fn request<K: Settings>(session: &Session, object: &K) -> Result<K> {
    session
        .annotate(object, ANNOTATION_CHECK, &new_request_id())
        .await
}

/// Returns the object when its check has finished. If someone requests another check in the
/// meantime, this waits for that one.
pub async fn wait<K: Settings>(session: &Session, mut object: K) -> Result<K> {
    let step = format!("checking {} {:?}", K::COMMAND, object.name_any());
    let no_answer = |_| {
        let doctor = session.command("doctor");
        Error::new(
            format!("the controller did not answer while {step}"),
            format!("check that it is running and watches this namespace: {doctor}"),
        )
    };
    if object.status().is_none() {
        let first_status =
            Watch::new(session, object)?.until("", |object| object.status().is_some());
        object = timeout(CONTROLLER_TIMEOUT, first_status)
            .await
            .map_err(no_answer)??;
    }
    let finished = Watch::new(session, object)?.until(&step, is_finished);
    let object = timeout(CHECK_TIMEOUT, finished)
        .await
        .map_err(no_answer)??;
    if !is_finished(&object) {
        return Err(Error::new(
            format!("it was deleted while {step}"),
            "add it again",
        ));
    }
    Ok(object)
}

fn is_finished<K: Settings>(object: &K) -> bool {
    let requested = object.annotations().get(ANNOTATION_CHECK);
    let last_check = object.status().and_then(|status| status.check.as_ref());
    last_check.map(|check| &check.request) == requested
}

/// The summary of the last check, or its failure. The summary is empty if there was no check.
pub fn last_result(object: &impl Settings) -> Result<String> {
    let checked = object
        .status()
        .and_then(|status| condition::find(&status.conditions, CHECKED));
    match checked.and_then(condition::failure) {
        Some(failure) => Err(failure.into()),
        None => Ok(describe::message(checked)),
    }
}

/// The STATE column of a list. Valid settings may still not work, and only a check can tell.
pub fn state(object: &impl Settings) -> String {
    let Some(status) = object.status() else {
        return "Unchecked".into();
    };
    if let Some(checked) = condition::find(&status.conditions, CHECKED) {
        return match checked.status.as_str() {
            "True" => "Checked".into(),
            _ => "CheckFailed".into(),
        };
    }
    match condition::find_ready(&status.conditions) {
        Some(ready) if ready.status == "False" => ready.reason.clone(),
        Some(ready) if ready.status == "Unknown" => "Checking".into(),
        _ => "Unchecked".into(),
    }
}
