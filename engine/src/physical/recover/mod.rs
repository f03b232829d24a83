//! Makes a data folder that PostgreSQL recovers to one moment when it is started.
//!
//! PostgreSQL's own target of a time can end at a wrong point without any error. So we read the WAL,
//! give the server only a position and a timeline, and leave out all WAL after that position.

mod choice;
mod configuration;
mod files;
mod folder;
mod search;
mod segments;
mod wal;

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use pg_core::Result;
use pg_repository::encryption::Identities;
use pg_repository::format::physical::{Base, Inventory, Lsn, SegmentSize, Window};
use pg_repository::physical::{BaseReader, LineageFolder};
use pg_repository::{BackupFolder, ConnectionFolder};

use self::choice::{Archive, Choice};
pub use self::choice::{Until, Wish};
use self::folder::DataFolder;
use super::times;
use crate::tracker::Tracker;
use crate::workers;

pub struct Request {
    /// A base backup's own folder, or a folder that has lineages.
    pub source: ConnectionFolder,
    pub folder: PathBuf,
    pub wish: Wish,
    pub identities: Identities,
    pub jobs: Option<usize>,
    /// Whether archived WAL that is found damaged is marked as such in the store.
    pub marks_damage: bool,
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
}

/// `admit` may refuse the base backup that is chosen, before it is downloaded.
pub async fn run(
    request: &Request,
    admit: impl Fn(&BaseReader) -> Result<()>,
    tracker: &Arc<Tracker>,
) -> Result<Recovered> {
    DataFolder::require_unused(&request.folder)?;
    tracker.step("reading the archive");
    let mut wish = request.wish;
    let reading = read_archives(&request.source, &mut wish.until);
    let (archives, named_base) = tracker.unless_stopped(reading).await?;
    for complaint in archives.iter().flat_map(|one| &one.inventory.complaints) {
        tracker.warn(complaint.clone());
    }
    let choice = choice::choose(
        &archives,
        wish,
        named_base.is_some(),
        &request.source.as_backup(),
    )?;
    for warning in &choice.warnings {
        tracker.warn(warning.clone());
    }
    tracker.say(&format!(
        "recoverable {}",
        times::of_windows(&choice.windows)
    ));

    let base = &choice.route.base;

    for warning in &base.manifest.warnings {
        tracker.warn(format!("when the base backup was taken: {warning}"));
    }
    let lineage = choice.archive.lineage.as_ref();
    let in_lineage = lineage.map(|lineage| lineage.base(&base.name));
    let base = BaseReader {
        folder: named_base
            .or(in_lineage)
            .unwrap_or_else(|| request.source.as_backup()),
        manifest: base.manifest.clone(),
    };
    admit(&base)?;
    let folder = DataFolder::begin(&request.folder)?;
    let filling = fill(&folder, Arc::new(base), &choice, request, tracker);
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

/// Also returns the base backup's folder, if that is what the source is. Then no other base is used,
/// and [`Until::NextBase`] is replaced by a time.
async fn read_archives(
    source: &ConnectionFolder,
    until: &mut Until,
) -> Result<(Vec<Archive>, Option<BackupFolder>)> {
    let folder = source.as_backup();
    if !folder.impatient().has_manifest().await? {
        let mut archives = Vec::new();
        for lineage in source.lineages().await? {
            archives.push(Archive {
                inventory: lineage.inventory().await?,
                lineage: Some(lineage),
            });
        }
        return Ok((archives, None));
    }
    let base = Base {
        name: folder.name().into(),
        manifest: BaseReader::open(folder.clone()).await?.manifest,
        is_pinned: false,
    };
    let lineage = LineageFolder::of_base(&folder).await?;
    let lineage = lineage.filter(|lineage| lineage.identity == base.manifest.server);
    let mut inventory = match &lineage {
        Some(lineage) => lineage.inventory().await?,
        None => Inventory::default(),
    };
    let others = std::mem::replace(&mut inventory.bases, vec![base]);
    inventory.complaints.clear();
    if *until == Until::NextBase {
        let (time, warning) = choice::towards_the_next_base(&inventory, &others);
        *until = time;
        inventory.complaints.extend(warning);
    }
    Ok((vec![Archive { lineage, inventory }], Some(folder)))
}

async fn fill(
    folder: &DataFolder,
    base: Arc<BaseReader>,
    choice: &Choice<'_>,
    request: &Request,
    tracker: &Arc<Tracker>,
) -> Result<Recovered> {
    let manifest = &base.manifest;
    let identities = &request.identities;
    let workers = workers::count(request.jobs, workers::cpus(), usize::MAX);
    tracker.step("downloading");
    let ((), found) = tokio::try_join!(
        files::extract(&base, folder, identities, workers, tracker),
        wal::gather(&base, choice, folder, request, tracker)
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
    })
}
