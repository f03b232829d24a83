//! Checks of a connection or a store, which a Job makes from inside the cluster.

use std::time::Duration;

use kube::ResourceExt;
use pg_api::condition::{self, CHECKED, SettingsStatus};
use pg_api::{BackupStore, PostgresConnection, names};
use serde_json::json;

use crate::error::{Error, Result};
use crate::kubernetes::{Kind, Session};
use crate::output;
use crate::watch::Watch;

/// The controller gives up on a check's pod after one minute, and a namespace's checks take turns.
const PATIENCE: Duration = Duration::from_secs(180);
const CONTROLLER_SILENCE: Duration = Duration::from_secs(25);

pub trait Settings: Kind {
    fn status(&self) -> Option<&SettingsStatus>;

    fn spec_digest(&self) -> String;
}

impl Settings for PostgresConnection {
    fn status(&self) -> Option<&SettingsStatus> {
        self.status.as_ref()
    }

    fn spec_digest(&self) -> String {
        names::spec_digest(&self.spec)
    }
}

impl Settings for BackupStore {
    fn status(&self) -> Option<&SettingsStatus> {
        self.status.as_ref()
    }

    fn spec_digest(&self) -> String {
        names::spec_digest(&self.spec)
    }
}

fn new_request() -> String {
    format!("{:08x}", rand::random::<u32>())
}

pub async fn ask<K: Settings>(session: &Session, object: &K) -> Result<K> {
    session
        .change(
            object,
            json!({"metadata": {"annotations": {names::ANNOTATION_CHECK: new_request()}}}),
        )
        .await
}

/// The object once its check is over. If another was asked for meanwhile, that one serves.
pub async fn answer<K: Settings>(session: &Session, asked: K) -> Result<K> {
    let (step, mut object) = (
        format!("checking {} {:?}", K::COMMAND, asked.name_any()),
        asked,
    );
    let is_answered = |object: &K| {
        object
            .status()
            .and_then(|status| Some(&status.check.as_ref()?.request))
            == object.annotations().get(names::ANNOTATION_CHECK)
    };
    let silent = |_| {
        let hint = format!(
            "check that it runs, and watches this namespace: {}",
            session.command("doctor")
        );
        Error::new(format!("the controller did not answer while {step}"), hint)
    };
    if object.status().is_none() {
        let taken_up = Watch::new(session, object)?.until("", |object| object.status().is_some());
        object = tokio::time::timeout(CONTROLLER_SILENCE, taken_up)
            .await
            .map_err(silent)??;
    }
    let object = tokio::time::timeout(
        PATIENCE,
        Watch::new(session, object)?.until(&step, is_answered),
    )
    .await
    .map_err(silent)??;
    if is_answered(&object) {
        Ok(object)
    } else {
        Err(Error::new(
            format!("it was deleted while {step}"),
            "add it again",
        ))
    }
}

/// What the last check found.
pub fn verdict(object: &impl Settings) -> Result<String> {
    let said = object
        .status()
        .and_then(|status| condition::find(&status.conditions, CHECKED));
    said.and_then(condition::failure)
        .map_or_else(|| Ok(output::said(said)), |failure| Err(failure.into()))
}

/// For lists. Settings that are valid may still not work, and only a check can tell.
pub fn state(object: &impl Settings) -> String {
    let conditions = object.status().map_or(&[][..], |status| &status.conditions);
    match (
        condition::find_ready(conditions),
        condition::find(conditions, CHECKED),
    ) {
        (_, Some(check)) if check.status == "True" => "Checked".into(),
        (_, Some(_)) => "CheckFailed".into(),
        (Some(ready), None) if ready.status == "False" => ready.reason.clone(),
        (Some(ready), None) if ready.status == "Unknown" => "Checking".into(),
        (_, None) => "Unchecked".into(),
    }
}

/// `connection check` and `store check`.
pub async fn run<K: Settings>(session: &Session, name: Option<&str>) -> Result {
    let asked = ask(session, &session.choose::<K>(name, "its name").await?).await?;
    if session.is_dry_run() {
        return output::changed(session, &asked, "checked");
    }
    let object = answer(session, asked).await?;
    output::changed(session, &object, &format!("works: {}", verdict(&object)?))
}

/// The flags that `connection add` and `store add` share.
#[derive(clap::Args, Clone, Copy)]
pub struct Adding {
    /// If one of this name exists, give it these settings in place of all that it has.
    #[arg(long)]
    overwrite: bool,
    /// Do not try it from a Job. A later change of its settings is checked.
    #[arg(long)]
    no_check: bool,
}

impl Adding {
    /// It does not wait for the check while its Secret is known to be missing.
    pub async fn add<K: Settings>(
        &self,
        session: &Session,
        mut object: K,
        secret: Option<&str>,
        next: &str,
    ) -> Result {
        let name = object.name_any();
        let is_missing = if let Some(secret) = secret {
            session.warn_if_missing(secret).await
        } else {
            false
        };
        let awaits_check = !(self.no_check || is_missing || session.is_dry_run());
        if self.no_check {
            let digest = object.spec_digest();
            object
                .annotations_mut()
                .insert(names::ANNOTATION_SKIP_CHECK.into(), digest);
        } else if awaits_check {
            object
                .annotations_mut()
                .insert(names::ANNOTATION_CHECK.into(), new_request());
        }
        let mut object = if self.overwrite {
            crate::error::until_not_overtaken(async || session.overwrite(object.clone()).await)
                .await?
        } else {
            session.create(object).await?
        };
        let mut what = String::from(if object.meta().generation > Some(1) {
            "changed"
        } else {
            "created"
        });
        if awaits_check {
            let checked = async {
                object = answer(session, object.clone()).await?;
                verdict(&object)
            };
            what += &match checked.await {
                Ok(summary) => format!(", and it works: {summary}"),
                Err(Error::Failed { cause, hint }) => {
                    let again = session.command(&format!("{} check {name}", K::COMMAND));
                    let delete = session.command(&format!("{} delete {name}", K::COMMAND));
                    return Err(Error::new(
                        format!(
                            "{} {name:?} was {what}, but its check failed: {cause}",
                            K::COMMAND
                        ),
                        format!(
                            "{hint}\nthen run `{again}`, or this command with --overwrite to change its settings\n\
                                 to be rid of it: {delete}"
                        ),
                    ));
                }
                Err(other) => return Err(other),
            };
        }
        output::changed(session, &object, &what)?;
        output::suggest(session, next);
        Ok(())
    }
}
