//! What `status` says of an archive.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::WalArchive;
use pg_api::condition::{self, VERIFIED};
use serde_json::{Value, json};

use crate::archive::describe;
use crate::output::findings::{Finding, FormatCommand};
use crate::terminal;

/// `name` is the archive's, as it is shown.
pub fn findings(
    archive: &WalArchive,
    name: &str,
    now: Timestamp,
    command: FormatCommand,
) -> Vec<Finding> {
    let subject = &format!("archive {name}");
    let verb = |verb: &str| command(&format!("archive {verb} {}", archive.name_any()));
    let ready = condition::find_ready(archive.conditions());
    let is_ready = ready.is_some_and(|ready| ready.status == "True");
    let mut findings = Vec::new();
    if let Some(failure) = ready.and_then(condition::failure) {
        findings.push(Finding::problem(subject, failure.cause, failure.hint));
    } else if archive.spec.suspend && archive.spec.allow_unbounded_slot {
        findings.push(Finding::problem(
            subject,
            "it is suspended, and its slot may fill the server's disk",
            verb("resume"),
        ));
    } else if archive.spec.suspend {
        findings.push(Finding::note(
            subject,
            "it is suspended, so no WAL is stored",
            verb("resume"),
        ));
    } else if !is_ready {
        let message = ready.map_or("the controller has not seen it yet", |ready| &ready.message);
        findings.push(Finding::note(subject, message, ""));
    } else if archive.report().is_none_or(|report| report.is_stale(now)) {
        findings.push(Finding::problem(
            subject,
            "the archiver does not report",
            verb("describe"),
        ));
    }
    if let Some(failure) =
        condition::find(archive.conditions(), VERIFIED).and_then(condition::failure)
    {
        findings.push(Finding::problem(subject, failure.cause, failure.hint));
    }
    for warning in archive.report().iter().flat_map(|report| &report.warnings) {
        findings.push(Finding::note(subject, warning, ""));
    }
    findings
}

pub fn render(archive: &WalArchive, name: &str) -> String {
    let times = describe::recoverable(archive).join(", ");
    let state = describe::state(archive);
    terminal::wrap(
        "",
        &format!("archive {name} ({state}): recoverable {times}"),
    )
}

pub fn to_json(archive: &WalArchive) -> Value {
    json!({
        "namespace": archive.namespace(),
        "name": archive.name_any(),
        "connection": archive.spec.connection,
        "state": describe::state(archive),
        "windows": archive.windows(),
    })
}
