//! Restores a backup, or a part of it. Rows that were there before are never changed, except by
//! `live_rows` for an undo.
//!
//! Each database is restored in four steps, which `database` leads:
//!
//! 1. `targets` claims the database, and finds out which kind of target it is.
//! 2. `plan` decides what to restore. It is pure, and `survey` gathers the facts for it.
//! 3. `builder` fills a new or empty database, or `live` adds to one that is in use. Both create
//!    objects through `objects`, and load the rows through the pipeline in `rows`.
//! 4. One transaction commits the work. `journal` records its id first.

mod after_commit;
mod builder;
mod claim;
mod contents;
mod context;
mod database;
mod default_privileges;
mod differences;
mod environment;
pub mod journal;
mod kept;
mod live;
pub(crate) mod live_rows;
mod mark;
pub mod masking;
mod missing_rows;
mod objects;
mod pg_cron;
mod plan;
mod preflight;
mod preview;
mod request;
mod restored;
mod roles;
mod rows;
mod settings;
mod source_notes;
mod subscriptions;
mod survey;
mod targets;
mod timescale;

use std::sync::Arc;

use pg_core::{Failure, Result, text};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Database;

use self::database::DatabaseRestore;
use self::live_rows::RowWork;
pub(crate) use self::objects::Worker;
pub use self::plan::Purpose;
pub use self::plan::extensions::{is_of_pg_cron, is_timescale_metadata};
use self::plan::verdict;
pub use self::request::Request;
pub use self::restored::Restored;
use crate::tracker::Tracker;

pub async fn run(request: Request, tracker: &Arc<Tracker>) -> Result<Restored> {
    run_with(request, None, tracker).await
}

/// `row_work` is done in the transaction that adds a part to a live database.
pub(crate) async fn run_with(
    request: Request,
    row_work: Option<&dyn RowWork>,
    tracker: &Arc<Tracker>,
) -> Result<Restored> {
    request.options.validate(request.databases.all)?;
    tracker.step("reading the manifest");
    let opening = BackupReader::open(request.source.clone());
    let backup = tracker.unless_stopped(opening).await?;
    let backup = Arc::new(backup.with_keys(request.identities.clone()));

    let chosen = choose_databases(&request, &backup)?;
    let checking = Box::pin(masking::check(&request, &backup, &chosen, tracker));
    let masks = tracker.unless_stopped(checking).await?;
    let mut restored = Restored::default();
    for mask in masks.iter().flatten() {
        restored.note_mask(mask);
    }
    if let [(source, name)] = &chosen[..] {
        restored.source = Some((source.name.clone(), source.snapshot_at));
        if request.options.missing_rows {
            let mask = masks[0].as_deref();
            let adding = missing_rows::run(&request, &backup, source, name, mask, tracker);
            let (rows, changes) = Box::pin(adding).await?;
            restored.databases.push(name.clone());
            restored.rows = rows;
            restored.changes.extend(changes);
            return Ok(restored);
        }
    }
    for (source, _) in &chosen {
        tracker.expect(source.bytes_to_move());
    }
    // An earlier pod may have restored some of them, and those are no longer empty.
    if chosen.len() > 1 && !request.journal.is_taking_over {
        let checking = check_every_target(&request, &chosen);
        tracker.unless_stopped(checking).await?;
    }

    let mut missing_rows = 0;
    for ((source, name), mask) in chosen.iter().zip(&masks) {
        tracker.database(Some(name));
        let restore = DatabaseRestore {
            request: &request,
            row_work,
            backup: &backup,
            source,
            mask: mask.as_deref(),
            name,
            tracker,
        };
        if request.options.plan {
            restored
                .changes
                .extend(tracker.unless_stopped(Box::pin(restore.preview())).await?);
            continue;
        }
        restored.earlier_copies = restore
            .run()
            .await
            .map_err(|failure| with_the_way_on(failure, &chosen, restored.databases.len()))?;
        restore.start_timescale().await;
        let commit = request.journal.last(name).unwrap_or_default();
        restored.databases.push(name.clone());
        restored.rows += commit.rows + restore.add_pg_cron().await?;
        missing_rows += commit.missing_rows.unwrap_or(0);
        restored.bytes += commit.bytes;
        restored.kept_as = commit.kept_as;
    }
    if missing_rows > 0 {
        return Err(verdict::rows_are_missing(&restored.databases, missing_rows));
    }
    restored.skipped = tracker.objects.skipped().len();
    Ok(restored)
}

/// The backup's databases to restore, each with the name of its target.
fn choose_databases<'a>(
    request: &Request,
    backup: &'a BackupReader,
) -> Result<Vec<(&'a Database, String)>> {
    let databases = &backup.manifest.databases;
    let names: Vec<_> = databases.iter().map(|one| one.name.as_str()).collect();
    let chosen = request.databases.resolve(&names)?;
    Ok(chosen
        .into_iter()
        .map(|(index, name)| (&databases[index], name))
        .collect())
}

/// Fails before the first database is restored, if a later one would be refused.
async fn check_every_target(request: &Request, chosen: &[(&Database, String)]) -> Result<()> {
    for (_, name) in chosen {
        let claim = targets::claim(&request.server, name, &request.options).await?;
        claim.release().await?;
    }
    Ok(())
}

/// `done` of the `chosen` databases were restored before the failure. The same command would refuse
/// them, because they are no longer empty.
fn with_the_way_on(mut failure: Failure, chosen: &[(&Database, String)], done: usize) -> Failure {
    let names = Vec::from_iter(chosen.iter().map(|(_, name)| name));
    let (restored, left) = names.split_at(done);
    if chosen.len() > 1 {
        failure = failure.within(&format!("database {:?}", left[0]));
    }
    if !restored.is_empty() {
        let restored = text::some_of(restored);
        failure.cause += &format!(" (already restored, and kept: {restored})");
        failure.hint += &format!(
            "\nto go on, use --source-database NAME in place of --all-databases, for each of: {}",
            text::some_of(left)
        );
    }
    failure
}
