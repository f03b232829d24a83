//! What `connection add` and `store add` share: saving the object, and checking it.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pg_api::names::{ANNOTATION_CHECK, ANNOTATION_SKIP_CHECK};

use super::{Settings, check};
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::overwrite::{OverwriteFlag, created_or_changed};
use crate::{output, policy, terminal};

#[derive(clap::Args, Clone, Copy)]
pub struct AddFlags {
    #[command(flatten)]
    pub overwrite: OverwriteFlag,
    /// Do not check it from a Job now. It is still checked when its settings change.
    #[arg(long)]
    no_check: bool,
}

impl AddFlags {
    /// Saves the object and waits for its check. It does not wait if `secret` is missing.
    pub async fn add<K: Settings>(
        self,
        session: &Session,
        mut object: K,
        secret: Option<&str>,
        next_command: &str,
    ) -> Result {
        let mut waits_for_check = !self.no_check && !session.is_dry_run();
        // This is only a warning, because the Secret may be created later.
        if let Some(secret) = secret
            && is_secret_missing(session, secret).await
        {
            let namespace = &session.namespace;
            terminal::warn(&format!(
                "there is no Secret {secret:?} in namespace {namespace:?} yet; \
                 backups and restores will wait for it"
            ));
            waits_for_check = false;
        }
        if self.no_check {
            let digest = object.spec_digest();
            object
                .annotations_mut()
                .insert(ANNOTATION_SKIP_CHECK.into(), digest);
        } else if waits_for_check {
            object
                .annotations_mut()
                .insert(ANNOTATION_CHECK.into(), check::new_request_id());
        }

        let replacement = |existing: &K, new| policy::refuse_change(existing).map(|()| new);
        let object = self
            .overwrite
            .save_with(session, object, replacement)
            .await?;
        let action = created_or_changed(&object);
        if waits_for_check {
            let name = object.name_any();
            let explain = |error| explain_failed_check::<K>(session, &name, action, error);
            let object = check::wait(session, object).await.map_err(explain)?;
            let summary = check::last_result(&object).map_err(explain)?;
            let outcome = format!("{action}, and it works: {summary}");
            output::changed(session, &object, &outcome)?;
        } else {
            output::changed(session, &object, action)?;
        }
        output::suggest(session, next_command);
        Ok(())
    }
}

/// False also if the user may not read Secrets.
async fn is_secret_missing(session: &Session, name: &str) -> bool {
    if session.is_client_dry_run() {
        return false;
    }
    let Ok(secrets) = session.api::<Secret>() else {
        return false;
    };
    matches!(secrets.get_metadata_opt(name).await, Ok(None))
}

/// Adds to the error that the object was saved, and what the user can do with it.
fn explain_failed_check<K: Settings>(
    session: &Session,
    name: &str,
    action: &str,
    error: Error,
) -> Error {
    let Error::Failed { cause, hint } = error else {
        return error;
    };
    let noun = K::COMMAND;
    let check = session.command(&format!("{noun} check {name}"));
    let delete = session.command(&format!("{noun} delete {name}"));
    Error::new(
        format!("{noun} {name:?} was {action}, but its check failed: {cause}"),
        format!(
            "{hint}\n\
             then check it again: {check}\n\
             to change its settings, use `{noun} set`, or repeat this command with --overwrite\n\
             to delete it: {delete}"
        ),
    )
}
