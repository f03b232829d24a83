//! A verification's Job. Its verdict is recorded before the Restore ends.

use pg_api::Restore;
use pg_api::backup::Method;
use pg_api::verification::Depth;

use pg_core::{Failure, Reason, Result, text};
use pg_engine::physical::recover::{Extent, Until, Wish};
use pg_engine::physical::{self, throwaway};
use pg_engine::{check, verify};
use pg_repository::encryption::Identities;
use pg_repository::physical::BaseReader;
use pg_repository::{BackupFolder, BackupReader};
use serde_json::json;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::{self, Store};
use super::verdict::{HASHES_MATCH, RESTORED, Recorder};
use super::{recover, status};

struct Passed {
    success: Success,
    /// `None` if nothing was restored.
    restore_seconds: Option<i64>,
}

pub async fn run(
    context: &Context,
    backup: &str,
    url: &str,
    method: Method,
    depth: Depth,
    jobs: Option<i32>,
) -> Result<()> {
    let tracker = &context.tracker;
    let reporter = Reporter::<Restore>::begin(&context.task, tracker).await?;
    let work = async {
        let store = Store::open(context).await?;
        let folder = store.folder_at(url)?;
        let result = match (method, depth) {
            (Method::Logical, Depth::Full) => restore_and_compare(context, folder, jobs).await,
            (Method::Logical, Depth::Quick) => {
                tracker.unless_stopped(check_hashes(context, folder)).await
            }
            (Method::Physical, Depth::Full) => {
                recover_and_inspect(context, &store, folder, jobs).await
            }
            (Method::Physical, Depth::Quick) => {
                tracker
                    .unless_stopped(check_hashes_of_base(context, folder))
                    .await
            }
        };
        let recorder = Recorder {
            context,
            catalog: &store.catalog,
            backup,
            url,
        };
        match result {
            Ok(passed) => {
                let reason = match depth {
                    Depth::Full => RESTORED,
                    Depth::Quick => HASHES_MATCH,
                };
                let message = passed.success.summary.clone();
                recorder
                    .record(reason, message, passed.restore_seconds)
                    .await?;
                Ok(passed.success)
            }
            Err(failure) if may_be_the_backups_fault(&failure) => {
                recorder.record_failure(&failure).await?;
                Err(failure)
            }
            Err(failure) => Err(failure),
        }
    };
    reporter.during(tracker, Box::pin(work)).await
}

async fn restore_and_compare(
    context: &Context,
    folder: BackupFolder,
    jobs: Option<i32>,
) -> Result<Passed> {
    let Context { task, tracker, .. } = context;
    let url = folder.to_string();
    let checks = &task.connection.verification.checks;
    let request = verify::Request {
        source: folder,
        identities: store::identities(&task.store)?,
        checks,
        jobs: jobs.map(|jobs| jobs as usize),
    };
    let proved = verify::run(request, tracker).await?;

    let rows = text::count(proved.restored.rows, "row");
    let took = text::duration(proved.restore_seconds);
    let mut summary = format!("restored {rows} in {took}; every table equals the backup");
    if !checks.is_empty() {
        summary.push_str(", and the checks pass");
    }
    if proved.restored.skipped > 0 {
        let objects = text::count(proved.restored.skipped as i64, "object");
        summary += &format!("; skipped {objects} that no table needs");
    }
    let status = json!(status::of_restore(&url, proved.restored));
    Ok(Passed {
        success: Success { summary, status },
        restore_seconds: Some(proved.restore_seconds),
    })
}

async fn check_hashes(context: &Context, folder: BackupFolder) -> Result<Passed> {
    let reader = BackupReader::open(folder).await?;
    check::run(&reader, &context.tracker).await?;
    let manifest = &reader.manifest;
    Ok(hashes_match(
        &reader.folder,
        manifest.objects().count(),
        manifest.bytes(),
    ))
}

async fn check_hashes_of_base(context: &Context, folder: BackupFolder) -> Result<Passed> {
    let base = BaseReader::open(folder).await?;
    physical::check::run(&base, &Identities::default(), &context.tracker).await?;
    let manifest = &base.manifest;
    Ok(hashes_match(
        &base.folder,
        manifest.objects().count(),
        manifest.bytes(),
    ))
}

fn hashes_match(folder: &BackupFolder, objects: usize, bytes: i64) -> Passed {
    let objects = text::count(objects as i64, "object");
    let success = Success {
        summary: format!("all {objects} match their hashes; nothing was restored"),
        status: json!({"url": folder.to_string(), "bytes": bytes}),
    };
    Passed {
        success,
        restore_seconds: None,
    }
}

async fn recover_and_inspect(
    context: &Context,
    store: &Store,
    folder: BackupFolder,
    jobs: Option<i32>,
) -> Result<Passed> {
    let Context { task, tracker, .. } = context;
    let url = folder.to_string();
    let manifest = tracker
        .unless_stopped(BaseReader::open(folder.clone()))
        .await?
        .manifest;
    // The server has databases that the connection's checks were never written for.
    let mut checks = task.connection.verification.checks.clone();
    for check in checks.iter_mut().filter(|check| check.database.is_none()) {
        check.database = manifest.contents.connection_database.clone();
    }
    let request = physical::recover::Request {
        source: folder.as_source(),
        folder: recover::data_folder(),
        wish: Wish {
            until: Until::NextBase,
            ..Default::default()
        },
        extent: Extent::Whole,
        identities: store::identities(&task.store)?,
        jobs: jobs.map(|jobs| jobs as usize),
        marks_damage: recover::may_mark_damage(context, store, &url),
    };
    let verified = throwaway::verify(&request, &recover::shell(context), &checks, tracker).await?;
    let success = Success {
        summary: describe(&verified),
        status: json!({"url": url, "bytes": manifest.bytes()}),
    };
    Ok(Passed {
        success,
        restore_seconds: Some(verified.seconds),
    })
}

fn describe(verified: &throwaway::Verified) -> String {
    let end = recover::describe_end(&verified.recovered);
    let took = text::duration(verified.seconds);
    let pages = if verified.has_checksums {
        "every page has its checksum"
    } else {
        "the server has no checksums"
    };
    let tables = text::count(verified.inspected.tables as i64, "table");
    let structure = match verified.inspected.indexes {
        0 => format!("{tables} can be read, but the image has no amcheck for the indexes"),
        indexes => format!(
            "{tables} and {} indexes are sound",
            text::number(indexes as i64)
        ),
    };
    let checks = if verified.inspected.checks > 0 {
        ", and the checks pass"
    } else {
        ""
    };
    format!("recovered up to {end} in {took}; {pages}; {structure}{checks}")
}

/// False for a failure of the verification's environment, which says nothing about the backup.
fn may_be_the_backups_fault(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::BackupDamaged
            | Reason::BackupNotFound
            | Reason::ContentDiffers
            | Reason::CheckFailed
            | Reason::ExtensionMissing
            | Reason::DatabaseError
            | Reason::WrongKey
            | Reason::WalDamaged
    )
}
