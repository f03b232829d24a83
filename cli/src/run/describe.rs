//! `backup describe` and `restore describe`.

use kube::ResourceExt;
use pg_api::Phase;
use pg_core::{Failure, text};

use super::RunKind;
use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::{self, describe};

pub async fn print<R: RunKind>(session: &Session, run: &R) -> Result {
    if !output::is_human_readable(session) {
        return output::print_object(session, run);
    }
    let status = run.run_status().cloned().unwrap_or_default();
    let mut fields = vec![
        ("Name", run.name_any()),
        ("Namespace", run.namespace().unwrap_or_default()),
    ];
    match run.problem() {
        Some(reason) => {
            let message = describe::message(run.ready());
            let (cause, hint) = Failure::split_message(&message);
            fields.push(("Phase", format!("{} ({reason})", run.phase())));
            fields.push(("Cause", cause.into()));
            fields.push(("Hint", hint.unwrap_or_default().into()));
        }
        None => fields.push(("Phase", run.phase().to_string())),
    }
    let progress = status.progress.unwrap_or_default();
    if run.phase() == Phase::Running {
        fields.push(("Progress", progress.line()));
        fields.push(("Blocking", progress.blocking.unwrap_or_default()));
    } else {
        fields.push(("Stopped at", progress.line()));
    }
    let warnings = status
        .warnings
        .iter()
        .map(|warning| text::printable(warning) + "\n");
    fields.push(("Warnings", warnings.collect()));
    fields.extend(run.description_fields(session).await);
    fields.extend([
        ("Created", describe::time_and_age(run.creation_timestamp())),
        ("Completed", describe::time_and_age(status.completed_at)),
        ("Duration", super::duration(run)),
        ("Job", status.job.unwrap_or_default()),
        ("Events", describe::events(session, run).await?),
    ]);
    let footer = run.description_footer(session).await;
    output::print(&(describe::fields(&fields) + &footer))
}
