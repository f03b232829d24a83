//! Decides what the controller's part of an archive's status says.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::archive::{ARCHIVING, ArchiveStatus, ArchiverReport, digest_of_bases};
use pg_api::condition::{self, READY, Statement, VERIFIED};
use pg_api::health::History;
use pg_api::{Run, WalArchive};
use pg_core::{Failure, Reason, text, time};

use super::bases;
use super::deployment::Archiver;

/// The bucket may be this much further behind than `uploadEverySeconds` explains.
const TOLERATED_LAG_SECONDS: i64 = 60;
/// A gap is found shortly before the base backup is seen to be needed.
const TIME_TO_LIST: SignedDuration = SignedDuration::from_mins(10);

pub struct ArchiveFacts<'a> {
    /// It is an error if the archive's objects could not be applied.
    pub archiver: Result<Archiver, Failure>,
    /// The base backups in the archive's folder.
    pub bases: &'a History<'a>,
    pub failed_verification: Option<Failure>,
    pub now: Timestamp,
}

pub fn next(archive: &WalArchive, facts: &ArchiveFacts) -> ArchiveStatus {
    let mut statements = vec![readiness(archive, facts)];
    if let Some(failure) = &facts.failed_verification {
        statements.push(Statement::denied(VERIFIED, failure));
    }
    let generation = archive.metadata.generation;
    let condition =
        |statement: Statement| statement.condition(archive.conditions(), generation, facts.now);
    ArchiveStatus {
        conditions: statements.into_iter().map(condition).collect(),
        slot: Some(archive.slot()),
        bases: Some(digest_of_bases(&facts.bases.0)),
        running_backup: bases::unfinished(facts.bases).map(ResourceExt::name_any),
        archiver: None,
    }
}

fn starting(message: &str) -> Statement {
    Statement::new(READY, Some(false), "Starting", message)
}

/// The most important thing to say comes first.
fn readiness(archive: &WalArchive, facts: &ArchiveFacts) -> Statement {
    let denied = |failure: &Failure| Statement::denied(READY, failure);
    let running_since = match &facts.archiver {
        Err(failure) => return denied(failure),
        _ if archive.spec.suspend => {
            return Statement::new(READY, None, "Suspended", "no WAL is stored");
        }
        Ok(Archiver::Blocked(failure)) => return denied(failure),
        Ok(Archiver::Starting) => None,
        Ok(Archiver::RunningSince(time)) => Some(*time),
    };
    let is_of_this_pod = |report: &&ArchiverReport| {
        running_since.is_some() && report.reported_at.as_ref().map(|at| at.0) >= running_since
    };
    let Some(report) = archive
        .report()
        .filter(is_of_this_pod)
        .filter(|report| !report.is_stale(facts.now))
    else {
        return without_a_report(archive, facts.now);
    };
    let archiving = condition::find(archive.conditions(), ARCHIVING);
    if let Some(failure) = archiving.and_then(condition::failure) {
        return denied(&failure);
    }
    let is_archiving = condition::is_true(archive.conditions(), ARCHIVING);
    let tolerated = TOLERATED_LAG_SECONDS + 2 * archive.spec.settings.upload_every_seconds;
    if is_archiving && report.lag_seconds(facts.now) > Some(tolerated) {
        let cause = format!(
            "the bucket is more than {} behind the server",
            text::duration(tolerated)
        );
        let hint = format!(
            "check the store, and give the archiver more CPU; a standby must follow its primary; the \
 log: {}",
            logs(archive)
        );
        return denied(&Failure::new(Reason::ArchiveBehind, cause, hint));
    }
    if !is_archiving {
        return starting("the archiver is connecting");
    }
    match report.windows.last() {
        Some(window) if report.needs_base_since.is_none() => {
            let message = format!(
                "every moment since {} can be recovered",
                time::in_utc(window.from.0)
            );
            Statement::new(READY, Some(true), "Healthy", message)
        }
        _ => without_a_base(archive, report, facts.bases),
    }
}

fn logs(archive: &WalArchive) -> String {
    let namespace = archive.namespace().unwrap_or_default();
    format!(
        "kubectl pg archive logs {} -n {namespace}",
        archive.name_any()
    )
}

fn without_a_report(archive: &WalArchive, now: Timestamp) -> Statement {
    // A spec that has just changed, as by `archive resume`, has had no time yet.
    let ready = condition::find_ready(archive.conditions());
    let ready = ready.filter(|ready| ready.observed_generation == archive.metadata.generation);
    let waiting_since = ready
        .filter(|ready| ready.status == "False")
        .map(|ready| ready.last_transition_time.0);
    let has_been_silent = archive.report().is_none_or(|report| report.is_stale(now));
    if !has_been_silent
        || waiting_since.is_none_or(|since| now < since + pg_api::archive::REPORT_INTERVAL)
    {
        return starting("waiting for the archiver's pod");
    }
    let hint = format!(
        "kubectl describe deployment {}; and its log: {}",
        archive.deployment_name(),
        logs(archive)
    );
    Statement::denied(
        READY,
        &Failure::new(Reason::ArchiverDown, "the archiver does not report", hint),
    )
}

/// WAL is being stored, but no base backup leads to it.
fn without_a_base(archive: &WalArchive, report: &ArchiverReport, bases: &History) -> Statement {
    let attempt = bases::unfinished(bases).or(bases::last_attempt(archive, bases));
    if let Some(backup) = attempt
        && let Some(failure) = backup.ready().and_then(condition::failure)
        && failure.reason != Reason::Queued
    {
        let subject = format!(
            "the present cannot be recovered: base backup {:?}",
            backup.name_any()
        );
        return Statement::denied(READY, &failure.within(&subject));
    }
    let times = report
        .last_gap_at
        .as_ref()
        .zip(report.needs_base_since.as_ref());
    if times.is_none_or(|(gap, since)| gap.0 + TIME_TO_LIST < since.0) {
        return starting("taking a base backup");
    }
    let gap = Failure::new(
        Reason::ArchiveGap,
        "the server removed WAL before it was stored, so nothing since can be recovered until a new base \
         backup is done",
        "that has been started; to keep this from happening again, raise max_slot_wal_keep_size",
    );
    Statement::denied(READY, &gap)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
    use pg_api::archive::Window;

    use super::*;

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(number).unwrap()
    }

    /// The archiver has run since second 500, and has reported in second 1000 that all is well.
    fn reason_at(now: i64, change: impl FnOnce(&mut ArchiverReport)) -> String {
        let mut report = ArchiverReport {
            reported_at: Some(Time(second(1000))),
            caught_up_at: Some(Time(second(1000))),
            windows: vec![Window {
                from: MicroTime(second(600)),
                to: MicroTime(second(900)),
            }],
            ..Default::default()
        };
        change(&mut report);
        let conditions = [
            Statement::new(ARCHIVING, Some(true), "Storing", ""),
            starting(""),
        ];
        let mut archive = WalArchive::new("db", Default::default());
        archive.status = Some(ArchiveStatus {
            conditions: conditions
                .map(|one| one.condition(&[], None, second(990)))
                .into(),
            archiver: Some(report),
            ..Default::default()
        });
        let facts = ArchiveFacts {
            archiver: Ok(Archiver::RunningSince(second(500))),
            bases: &History::new([]),
            failed_verification: None,
            now: second(now),
        };
        readiness(&archive, &facts).reason
    }

    #[test]
    fn an_idle_server_is_healthy_for_as_long_as_its_archiver_reports() {
        assert_eq!(reason_at(1100, |_| {}), "Healthy");
        assert_eq!(reason_at(1200, |_| {}), "ArchiverDown");
    }

    #[test]
    fn the_report_of_an_earlier_pod_does_not_count() {
        let reason = reason_at(1000, |report| report.reported_at = Some(Time(second(499))));
        assert_eq!(reason, "Starting");
    }

    #[test]
    fn a_lag_and_a_gap_are_problems_and_a_first_base_backup_is_none() {
        let behind = |report: &mut ArchiverReport| report.caught_up_at = Some(Time(second(900)));
        assert_eq!(reason_at(1000, behind), "ArchiveBehind");
        let needs_base =
            |report: &mut ArchiverReport| report.needs_base_since = Some(Time(second(990)));
        assert_eq!(reason_at(1000, needs_base), "Starting");
        let after_a_gap = |report: &mut ArchiverReport| {
            needs_base(report);
            report.last_gap_at = Some(Time(second(989)));
        };
        assert_eq!(reason_at(1000, after_a_gap), "ArchiveGap");
    }
}
