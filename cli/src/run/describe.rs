//! One run in full.

use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use kube::api::ListParams;
use pg_api::{Failure, Phase, text};
use serde_json::json;

use super::Shown;
use crate::error::Result;
use crate::kubernetes::Session;
use crate::output;

pub async fn print<R: Shown>(session: &Session, run: &R) -> Result {
    if output::formatted(session, &[json!(run)], false)? {
        return Ok(());
    }
    let status = run.run_status().cloned().unwrap_or_default();
    let problem = run.ready().filter(|_| run.problem().is_some());
    let (cause, hint) = Failure::split_message(problem.map_or("", |ready| &ready.message));
    let progress = status.progress.unwrap_or_default();
    let is_running = run.phase() == Phase::Running;
    let mut fields = vec![
        ("Name", run.name_any()),
        ("Namespace", run.namespace().unwrap_or_default()),
        (
            "Phase",
            run.problem().map_or(run.phase().to_string(), |reason| {
                format!("{} ({reason})", run.phase())
            }),
        ),
        ("Cause", cause.into()),
        ("Hint", hint.unwrap_or_default().into()),
        (
            if is_running { "Progress" } else { "Stopped at" },
            progress.line(),
        ),
        (
            "Blocking",
            progress.blocking.filter(|_| is_running).unwrap_or_default(),
        ),
        (
            "Warnings",
            status
                .warnings
                .iter()
                .map(|warning| text::printable(warning) + "\n")
                .collect(),
        ),
    ];
    fields.extend(run.details(session).await);
    fields.extend([
        ("Created", output::moment(run.creation_timestamp())),
        ("Completed", output::moment(status.completed_at)),
        ("Duration", super::duration(run)),
        ("Job", status.job.unwrap_or_default()),
        ("Events", events(session, run).await?),
    ]);
    output::print(&(output::fields(&fields) + &run.appendix(session).await))
}

/// Nothing, for a user who may not read Events.
pub async fn events(session: &Session, run: &impl ResourceExt) -> Result<String> {
    let ours = ListParams::default().fields(&format!(
        "involvedObject.uid={}",
        run.uid().unwrap_or_default()
    ));
    let mut events = session
        .api::<Event>()?
        .list(&ours)
        .await
        .map(|list| list.items)
        .unwrap_or_default();
    events.sort_by_key(|event| {
        (
            event.last_timestamp.clone(),
            event.reason.as_deref() != Some("JobCreated"),
        )
    });
    let row = |event: Event| {
        vec![
            output::age(event.last_timestamp),
            event.reason.unwrap_or_default(),
            event.message.unwrap_or_default(),
        ]
    };
    Ok(output::table(events.into_iter().map(row).collect()))
}
