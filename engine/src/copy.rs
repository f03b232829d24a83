//! A second copy of a backup, in another store. No server is involved.

use chrono::Utc;
use pg_core::{Failure, Reason, Result};
use pg_repository::copy::{AnyManifest, BackupCopy, Original};
use pg_repository::format::manifest::{Origin, Started};
use pg_repository::{BackupFolder, ConnectionFolder};

use crate::tracker::Tracker;

pub struct Request {
    pub source: BackupFolder,
    pub parent: ConnectionFolder,
    /// The Backup that stands for the copy.
    pub origin: Option<Origin>,
    /// False in an append-only store.
    pub may_delete: bool,
}

pub struct Copied {
    pub folder: BackupFolder,
    pub manifest: AnyManifest,
    /// The store had it already, so it was only checked.
    pub was_there: bool,
}

/// It fails with a reason of damage only if the original is damaged.
pub async fn run(request: Request, tracker: &Tracker) -> Result<Copied> {
    let original = tracker
        .unless_stopped(Original::open(request.source))
        .await?;
    let copy = BackupCopy::new(&original, request.parent, request.may_delete);
    let on_progress = &|bytes| tracker.moved(0, bytes);
    tracker.expect(original.manifest.bytes());

    let was_there = tracker.unless_stopped(copy.exists()).await?;
    if was_there {
        tracker.step("checking the copy that is there");
        let checked = tracker.unless_stopped(copy.check(on_progress)).await;
        checked.map_err(|failure| of_earlier_copy(failure, &copy.folder))?;
    } else {
        tracker.step("copying");
        let run = Started {
            started_at: Utc::now(),
            origin: request.origin,
            ..original.manifest.started().clone()
        };
        if let Err(failure) = tracker.unless_stopped(copy.write(&run, on_progress)).await {
            if let Err(problem) = copy.discard().await {
                tracker.say(&format!("cannot remove the attempt: {}", problem.cause));
            }
            return Err(failure);
        }
    }
    Ok(Copied {
        folder: copy.folder,
        manifest: original.manifest,
        was_there,
    })
}

fn of_earlier_copy(failure: Failure, folder: &BackupFolder) -> Failure {
    if !failure.reason.is_damage() {
        return failure;
    }
    Failure::new(
        Reason::TargetNotEmpty,
        format!("{folder} has an earlier copy, and {}", failure.cause),
        "delete that copy with kubectl pg backup delete, and copy the backup again",
    )
}
