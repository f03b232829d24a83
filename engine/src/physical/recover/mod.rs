//! Makes a data folder that PostgreSQL recovers to one moment when it is started.
//!
//! PostgreSQL's own target of a time can end at a wrong point without any error. So we read the WAL,
//! give the server only a position and a timeline, and leave out all WAL after that position.

mod archives;
pub(crate) mod choice;
mod configuration;
pub(super) mod download;
pub(super) mod files;
mod folder;
mod omission;
mod search;
mod segments;
mod wal;

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use pg_core::Result;
use pg_repository::encryption::Identities;
use pg_repository::format::physical::{Lsn, SegmentSize, Window};
use pg_repository::physical::BaseReader;
use pg_repository::{BackupFolder, ConnectionFolder};

pub(crate) use self::archives::Archives;
use self::choice::Choice;
pub use self::choice::{Until, Wish};
use self::folder::DataFolder;
pub use self::omission::{FIRST_USER_OID, Files, LARGE_OBJECTS};
use super::times;
use crate::tracker::Tracker;
use crate::workers;

#[derive(Clone)]
pub struct Request {
    /// A base backup's own folder, or a folder that has lineages.
    pub source: ConnectionFolder,
    pub folder: PathBuf,
    pub wish: Wish,
    pub extent: Extent,
    pub identities: Identities,
    pub jobs: Option<usize>,
    /// Whether archived WAL that is found damaged is marked as such in the store.
    pub marks_damage: bool,
}

/// Which of the base backup's files a recovery has.
#[derive(Clone, PartialEq)]
pub enum Extent {
    Whole,
    /// The catalogs, all small files, and these.
    Only(Files),
    /// No large file. If that leaves any out, the recovery ends with the base backup, and serves only
    /// to find out which are needed.
    Survey,
}

pub struct Recovered {
    pub base: BackupFolder,
    pub major: u32,
    pub timeline: u32,
    pub segment_size: SegmentSize,
    /// Where replay begins.
    pub start: Lsn,
    /// Where replay ends.
    pub end: Lsn,
    /// The time of the last commit, if the WAL that is replayed has one.
    pub last_commit: Option<DateTime<Utc>>,
    /// The base backup's own moment.
    pub consistent_at: DateTime<Utc>,
    pub windows: Vec<Window>,
    pub connection_database: Option<String>,
    /// The files that are left out.
    pub omitted: Files,
    /// Those of them that the WAL needs. If there are any, the folder must not be started.
    pub lacking: Files,
}

/// `admit` may refuse the base backup that is chosen, before it is downloaded. It also gets the files
/// that are left out.
pub async fn run(
    request: &Request,
    admit: impl Fn(&BaseReader, &Files) -> Result<()>,
    tracker: &Arc<Tracker>,
) -> Result<Recovered> {
    DataFolder::require_unused(&request.folder)?;
    tracker.step("reading the archive");
    let mut wish = request.wish;
    let reading = Archives::read(&request.source, &mut wish.until);
    let archives = tracker.unless_stopped(reading).await?;
    for complaint in archives
        .all
        .iter()
        .flat_map(|one| &one.inventory.complaints)
    {
        tracker.warn(complaint.clone());
    }
    let mut choice = archives.choose(wish)?;
    for warning in &choice.warnings {
        tracker.warn(warning.clone());
    }
    tracker.say(&format!(
        "recoverable {}",
        times::of_windows(&choice.windows)
    ));

    let base = archives.base_of(&choice);
    for warning in &base.manifest.warnings {
        tracker.warn(format!("when the base backup was taken: {warning}"));
    }
    let omitted = match &request.extent {
        Extent::Whole => Files::new(),
        Extent::Survey => omission::files_to_omit(&base.manifest, &Files::new()),
        Extent::Only(wanted) => omission::files_to_omit(&base.manifest, wanted),
    };
    if request.extent == Extent::Survey && !omitted.is_empty() {
        choice.route.chain.links.clear();
    }
    admit(&base, &omitted)?;
    let folder = DataFolder::begin(&request.folder)?;
    let filling = fill(&folder, base, &choice, omitted, request, tracker);
    let result = tracker.unless_stopped(Box::pin(filling)).await;
    if result.is_err()
        && let Err(left) = folder.abandon().await
    {
        tracker.warn(format!(
            "{}; the next recovery into it clears it",
            left.cause
        ));
    }
    result
}

async fn fill(
    folder: &DataFolder,
    base: Arc<BaseReader>,
    choice: &Choice<'_>,
    omitted: Files,
    request: &Request,
    tracker: &Arc<Tracker>,
) -> Result<Recovered> {
    let manifest = &base.manifest;
    let download = files::Download {
        base: &base,
        omitted: &omitted,
        identities: &request.identities,
        workers: workers::count(request.jobs, workers::cpus(), usize::MAX),
        tracker,
    };
    tracker.step("downloading");
    let ((), (found, lacking)) = tokio::try_join!(
        download.extract(folder),
        wal::gather(&base, choice, folder, request, &omitted, tracker)
    )?;
    let history = &choice.route.history;
    configuration::write(folder, manifest, history, &found)?;
    tracker.step("syncing");
    folder.finish()?;
    Ok(Recovered {
        base: base.folder.clone(),
        major: manifest.server.major,
        timeline: history.timeline,
        segment_size: manifest.server.wal_segment_bytes,
        start: manifest.start,
        end: found.end,
        last_commit: found.last_commit,
        consistent_at: manifest.consistent_at,
        windows: choice.windows.clone(),
        connection_database: manifest.contents.connection_database.clone(),
        omitted,
        lacking,
    })
}
