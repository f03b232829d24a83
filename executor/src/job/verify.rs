//! A verification's Job. Its verdict goes to the bucket and to the Backup before the Restore ends.

use std::sync::Arc;

use chrono::Utc;
use pg_api::backup::BackupStatus;
use pg_api::condition::{self, Statement, VERIFIED};
use pg_api::store::StoreMode;
use pg_api::task::Task;
use pg_api::verification::{Depth, Verified};
use pg_api::{Backup, Failure, Reason, Restore, Run, text};
use serde_json::json;

use super::cluster::{self, PATIENCE_AT_END, ask, insist};
use super::report::{Reporter, Success};
use super::{restore, status};
use crate::archive::Archive;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::marks::{self, Verdict};
use crate::tracker::Tracker;
use crate::{Result, check, verify};

const RESTORED: &str = "Restored";
const HASHES_MATCH: &str = "HashesMatch";

pub async fn run(
    task: &Task,
    backup: &str,
    url: &str,
    depth: Depth,
    jobs: Option<i32>,
    tracker: &Arc<Tracker>,
) -> Result<()> {
    let reporter = Reporter::<Restore>::begin(task, tracker).await?;
    let work = async {
        let s3 = S3::for_store(&task.store).await?;
        let source = Source::Bucket(s3.clone(), url.parse()?);
        let result = match depth {
            Depth::Full => in_full(task, source, jobs, tracker).await,
            Depth::Quick => tracker.unless_stopped(quickly(source, tracker)).await,
        };
        let (reason, message, restore_seconds) = match &result {
            Ok((success, seconds)) => (
                seconds.map_or(HASHES_MATCH, |_| RESTORED).into(),
                success.summary.clone(),
                *seconds,
            ),
            Err(failure) if is_a_verdict(failure) => {
                (failure.reason.to_string(), failure.to_string(), None)
            }
            Err(failure) => return Err(failure.clone()),
        };
        let location = Some(marks::location(&task.store, url));
        let verdict = Verdict {
            at: Utc::now(),
            reason,
            restore_seconds,
            location,
        };
        tracker
            .unless_stopped(record(task, backup, (&s3, url), &verdict, message, tracker))
            .await?;
        result.map(|(success, _)| success)
    };
    reporter.during(tracker, Box::pin(work)).await
}

async fn in_full(
    task: &Task,
    source: Source,
    jobs: Option<i32>,
    tracker: &Arc<Tracker>,
) -> Result<(Success, Option<i64>)> {
    let (url, checks) = (source.to_string(), &task.connection.verification.checks);
    let request = verify::Request {
        source,
        identities: super::identities(&task.store)?,
        checks,
        jobs: jobs.map(|n| n as usize),
    };
    let verify::Proved {
        restored,
        restore_seconds,
    } = verify::run(request, tracker).await?;
    let passed = if checks.is_empty() {
        ""
    } else {
        ", and the checks pass"
    };
    let (rows, took) = (
        text::count(restored.rows, "row"),
        text::duration(restore_seconds),
    );
    let summary = format!("restored {rows} in {took}; every table equals the backup{passed}");
    Ok((
        Success {
            summary,
            status: restore::status(&url, restored),
        },
        Some(restore_seconds),
    ))
}

async fn quickly(source: Source, tracker: &Tracker) -> Result<(Success, Option<i64>)> {
    let archive = Archive::open(source).await?;
    check::run(&archive, tracker).await?;
    let summary = format!(
        "all {} match their hashes; nothing was restored",
        text::count(archive.manifest.objects().count() as i64, "object")
    );
    Ok((
        Success {
            summary,
            status: json!({"url": archive.source.to_string(), "bytes": archive.manifest.bytes()}),
        },
        None,
    ))
}

/// True if the backup may be at fault, and not only the verification's environment.
fn is_a_verdict(failure: &Failure) -> bool {
    use Reason::*;
    matches!(
        failure.reason,
        BackupDamaged
            | BackupNotFound
            | ContentDiffers
            | CheckFailed
            | ExtensionMissing
            | DatabaseError
            | WrongKey
    )
}

/// Damage that a restore has found counts as a failed verification.
pub async fn record_damage(
    task: &Task,
    backup: &str,
    folder: (&S3, &str),
    damage: &Failure,
    tracker: &Tracker,
) {
    let verdict = Verdict {
        at: Utc::now(),
        reason: damage.reason.to_string(),
        restore_seconds: None,
        location: Some(marks::location(&task.store, folder.1)),
    };
    let hint = "take a new backup; if the store only pointed at the wrong place, correct that and verify this one";
    let message = damage.clone().with_hint(hint).to_string();
    if let Err(failure) = tracker
        .unless_stopped(record(task, backup, folder, &verdict, message, tracker))
        .await
    {
        tracker.warn(format!(
            "the backup could not be marked as damaged: {}",
            failure.cause
        ));
    }
}

async fn record(
    task: &Task,
    name: &str,
    (s3, url): (&S3, &str),
    verdict: &Verdict,
    message: String,
    tracker: &Tracker,
) -> Result<()> {
    let api = cluster::api::<Backup>(task).await?;
    let backup = insist(PATIENCE_AT_END, || ask(api.get(name))).await?;
    if backup
        .status
        .as_ref()
        .and_then(|status| status.url.as_deref())
        != Some(url)
        || !outweighs(&verdict.reason, &backup)
    {
        return Ok(());
    }
    if let Some(folder) = super::own_folder(task, url)
        .ok()
        .filter(|_| task.store.mode != StoreMode::ReadOnly && verdict.reason != "BackupNotFound")
        && let Err(failure) = marks::write_verdict(s3, &folder, verdict).await
    {
        tracker.warn(format!(
            "the result is not recorded in the bucket: {}",
            failure.cause
        ));
    }
    let mut status = BackupStatus::default();
    add_verdict(&mut status, &backup, verdict, message);
    status.verified = status.verified.or(backup
        .status
        .as_ref()
        .and_then(|before| before.verified.clone()));
    insist(PATIENCE_AT_END, || {
        cluster::apply_status(&api, &backup, "verification", &status)
    })
    .await
}

/// Whether a verdict may replace the one that a backup has. Damage stands until a test that could have found it passes.
fn outweighs(reason: &str, backup: &Backup) -> bool {
    let is_damage = |reason: &str| reason.parse().is_ok_and(Reason::is_damage);
    let Some(before) =
        condition::find(backup.conditions(), VERIFIED).map(|verified| verified.reason.as_str())
    else {
        return true;
    };
    let is_legible = backup
        .status
        .as_ref()
        .is_some_and(|status| !status.encrypted);
    match reason {
        HASHES_MATCH => {
            before == HASHES_MATCH || is_legible && is_damage(before) && before != "ContentDiffers"
        }
        RESTORED => true,
        _ => is_damage(reason) || !is_damage(before),
    }
}

/// A verdict may come from a bucket, so one that is not understood is left out.
pub fn add_verdict(status: &mut BackupStatus, backup: &Backup, verdict: &Verdict, message: String) {
    let truth = match verdict.reason.as_str() {
        RESTORED => Some(true),
        HASHES_MATCH => None,
        other if other.parse::<Reason>().is_ok() => Some(false),
        _ => return,
    };
    let at = status::time(verdict.at);
    status.run.conditions.push(
        Statement::new(VERIFIED, truth, &verdict.reason, message).condition(
            &[],
            backup.metadata.generation,
            at.0,
        ),
    );
    status.verified = verdict.restore_seconds.map(|restore_seconds| Verified {
        at,
        restore_seconds,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weaker_test_never_clears_damage() {
        let replaces = |before: &str, reason| {
            let (mut backup, mut status) = (
                Backup::new("b", Default::default()),
                BackupStatus::default(),
            );
            add_verdict(
                &mut status,
                &backup,
                &Verdict {
                    at: Utc::now(),
                    reason: before.into(),
                    restore_seconds: None,
                    location: None,
                },
                String::new(),
            );
            backup.status = Some(status);
            outweighs(reason, &backup)
        };
        assert_eq!(
            ["WrongKey", "DatabaseError", HASHES_MATCH, RESTORED]
                .map(|r| replaces("ContentDiffers", r)),
            [false, false, false, true]
        );
        assert_eq!(
            [HASHES_MATCH, "CheckFailed", "BackupDamaged"].map(|reason| replaces(RESTORED, reason)),
            [false, true, true]
        );
    }
}
