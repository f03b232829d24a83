//! Writes the archiver's part of its archive's status.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use pg_api::WalArchive;
use pg_api::archive::{ARCHIVING, ArchiveStatus, REPORT_INTERVAL, Window};
use pg_api::condition::Statement;
use pg_core::text;
use pg_engine::physical::archive::State;
use tokio::sync::watch;

use super::surveyor::Findings;
use crate::job::api_server::{self, RequestError};
use crate::job::context::Context;
use crate::job::status::{exact_time, moment_of, time};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A busy server moves the end of the window every second.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
const MAX_LISTED: usize = 50;
const MAX_WARNINGS: usize = 20;

pub async fn run(
    context: &Context,
    api: &Api<WalArchive>,
    state: &watch::Sender<State>,
    resource: &watch::Sender<Option<WalArchive>>,
    findings: &watch::Sender<Findings>,
) -> Infallible {
    let mut written: Option<(ArchiveStatus, Instant)> = None;
    let mut has_taken_over_events = false;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(archive) = resource.borrow().clone() else {
            continue;
        };
        if !has_taken_over_events {
            state.send_modify(|state| take_over_events(&archive, state));
            has_taken_over_events = true;
        }
        let state = state.borrow().clone();
        findings.send_modify(|findings| {
            if let Some((survey, stretch)) = findings.survey.as_mut().zip(state.stretch.as_ref()) {
                survey.extend_with(stretch);
            }
        });
        let warnings = context.tracker.warnings();
        let status = status(
            &archive,
            &state,
            &findings.borrow(),
            warnings,
            Timestamp::now(),
        );
        let is_due = written
            .as_ref()
            .is_none_or(|(before, at)| at.elapsed() >= pause_before(&status, before));
        if is_due && write(api, &archive, &status).await.is_ok() {
            written = Some((status, Instant::now()));
        }
    }
}

/// The window must be told even if the events are not accepted.
async fn write(
    api: &Api<WalArchive>,
    archive: &WalArchive,
    status: &ArchiveStatus,
) -> Result<(), RequestError> {
    let why = match api_server::apply_status(api, archive, "archiver", status).await {
        Err(RequestError::Refused(why)) => why,
        result => return result,
    };
    let mut status = status.clone();
    if let Some(report) = &mut status.archiver {
        report.events.clear();
        report.listed_since = None;
        report.warnings.push(text::clip(
            &format!("the events cannot be listed here: {why}"),
            1000,
        ));
    }
    api_server::apply_status(api, archive, "archiver", &status).await
}

/// The list goes on from that of the last pod.
fn take_over_events(archive: &WalArchive, state: &mut State) {
    let Some(report) = archive.report() else {
        return;
    };
    state.recent.add(report.events.clone());
    let listed_since = report.listed_since.as_ref().map(moment_of);
    state.recent.whole_since = state.recent.whole_since.max(listed_since);
}

/// What this pod has not found out yet stays as the last one reported it.
fn status(
    archive: &WalArchive,
    state: &State,
    findings: &Findings,
    mut warnings: Vec<String>,
    now: Timestamp,
) -> ArchiveStatus {
    let mut report = archive.report().cloned().unwrap_or_default();
    report.reported_at = Some(Time(now));
    report.caught_up_at = state.caught_up_at.map(time).or(report.caught_up_at);
    report.last_gap_at = state.last_gap_at.map(time).or(report.last_gap_at);
    report.lag_bytes = state.lag_bytes.cast_signed();
    report.slot_bytes = state.slot_bytes.cast_signed();
    report.events = state.recent.events.clone();
    report.indexed_since = state.indexed_since.map(exact_time);
    let listed_since = state
        .indexed_since
        .and(state.indexed_since.max(state.recent.whole_since));
    report.listed_since = listed_since.map(exact_time);
    warnings.extend(state.index_problems.iter().cloned());

    let mut is_surveyed = false;
    if let Some(survey) = &findings.survey {
        let windows = survey.windows();
        let last_ones = &windows[windows.len().saturating_sub(MAX_LISTED)..];
        let window = |one: &pg_repository::format::physical::Window| Window {
            from: exact_time(one.from),
            to: exact_time(one.to),
        };
        report.windows = last_ones.iter().map(window).collect();
        if let Some(first) = windows.first().map(window) {
            report.events.retain(|event| event.time() >= first.from.0);
        }
        report.listed_bases = findings.listed_bases.clone();
        report.oldest_needed_bases =
            Vec::from_iter(survey.oldest_needed_bases.iter().take(MAX_LISTED).cloned());
        is_surveyed = state.stretch.as_ref().is_some_and(|one| survey.knows(one));
        if is_surveyed {
            let since = report.needs_base_since.take().unwrap_or(Time(now));
            report.needs_base_since = survey.needs_a_base().then_some(since);
        }
        warnings.splice(..0, survey.complaints.iter().cloned());
    }
    if let Some(failure) = &findings.failure {
        warnings.insert(
            0,
            format!("cannot list or prune the bucket: {}", failure.cause),
        );
    }
    let warnings = warnings.iter().take(MAX_WARNINGS);
    report.warnings = warnings.map(|warning| text::clip(warning, 1000)).collect();

    let problem = state
        .problem
        .as_ref()
        .or(findings.failure.as_ref().filter(|_| !is_surveyed));
    let statement = match problem {
        Some(failure) => Statement::denied(ARCHIVING, failure),
        None if is_surveyed => {
            Statement::new(ARCHIVING, Some(true), "Storing", "WAL is being stored")
        }
        None => Statement::new(ARCHIVING, None, "Connecting", "the archiver is connecting"),
    };
    let condition = statement.condition(archive.conditions(), archive.metadata.generation, now);
    ArchiveStatus {
        conditions: vec![condition],
        archiver: Some(report),
        ..Default::default()
    }
}

/// How long after the last report this one is due.
fn pause_before(new: &ArchiveStatus, last: &ArchiveStatus) -> Duration {
    let news = |status: &ArchiveStatus| {
        let report = status.archiver.clone().unwrap_or_default();
        let starts = Vec::from_iter(report.windows.iter().map(|window| window.from.0));
        let messages = Vec::from_iter(status.conditions.iter().map(|one| one.message.clone()));
        let needs_base = report.needs_base_since.is_some();
        (
            starts,
            messages,
            needs_base,
            report.listed_bases,
            report.oldest_needed_bases,
            report.last_gap_at,
            report.warnings,
            report.events.first().map(|newest| newest.id.clone()),
        )
    };
    let progress = |status: &ArchiveStatus| {
        let report = status.archiver.clone().unwrap_or_default();
        let lag = report
            .reported_at
            .as_ref()
            .and_then(|at| report.lag_seconds(at.0));
        let is_behind = lag.is_none_or(|lag| lag > PROGRESS_INTERVAL.as_secs().cast_signed());
        (
            report.windows,
            report.lag_bytes,
            report.slot_bytes,
            lag.filter(|_| is_behind),
            is_behind,
        )
    };
    if news(new) != news(last) {
        Duration::ZERO
    } else if progress(new) != progress(last) {
        PROGRESS_INTERVAL
    } else {
        REPORT_INTERVAL
    }
}
