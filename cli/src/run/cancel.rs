//! `backup cancel` and `restore cancel`.

use kube::ResourceExt;
use serde_json::json;

use super::RunKind;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output;

pub async fn request<R: RunKind>(session: &Session, run: &R) -> Result {
    if run.phase().is_final() {
        let noun = R::NOUN;
        let name = run.name_any();
        let phase = run.phase().to_string().to_lowercase();
        return Err(Error::new(
            format!("{noun} {name:?} has already {phase}"),
            session.command(&format!("{noun} describe {name}")),
        ));
    }
    let run = session
        .patch(run, json!({"spec": {"cancel": true}}))
        .await?;
    output::changed(session, &run, "is being cancelled")
}
