//! Restoring a backup into a new database, or into an empty one. What was there before is never changed.

mod build;
mod contents;
mod existing;
mod fresh;
pub mod journal;
mod load;
mod preflight;
mod roles;
mod schema;
mod settings;
mod subscriptions;
mod target;

use std::sync::Arc;

use pg_api::connection::MissingRoles;
use pg_api::restore::Choice;
use pg_api::{Failure, Reason, text};

use self::build::Builder;
use self::contents::Contents;
pub use self::existing::MARK_SCHEMA;
pub use self::fresh::SCRATCH_PREFIX;
use self::journal::Journal;
use self::target::Target;
use crate::archive::Archive;
use crate::bucket::source::Source;
use crate::encryption::Identities;
use crate::format::manifest::Database;
use crate::postgres::programs::Programs;
use crate::postgres::{Server, session};
use crate::tracker::Tracker;
use crate::{Result, workers};

const TRIES: u32 = 4;

pub struct Request {
    pub source: Source,
    pub server: Server,
    pub databases: Choice,
    pub roles: MissingRoles,
    pub jobs: Option<usize>,
    pub identities: Identities,
    pub journal: Arc<Journal>,
}

#[derive(Default)]
pub struct Restored {
    pub databases: Vec<String>,
    pub rows: i64,
    pub bytes: i64,
}

pub async fn run(request: Request, tracker: &Arc<Tracker>) -> Result<Restored> {
    tracker.step("reading the manifest");
    let archive = Arc::new(
        tracker.unless_stopped(Archive::open(request.source.clone())).await?.with_keys(request.identities.clone()),
    );
    let available: Vec<_> = archive.manifest.databases.iter().map(|database| database.name.as_str()).collect();
    let chosen = request.databases.resolve(&available)?;
    let chosen: Vec<_> =
        chosen.iter().map(|(index, name)| (&archive.manifest.databases[*index], name.as_str())).collect();
    tracker.expect(chosen.iter().map(|(database, _)| database.bytes_to_move()).sum());
    if chosen.len() > 1 {
        // Refuse before any is restored, where that can be seen.
        for (_, name) in chosen.iter().filter(|_| !request.journal.is_taking_over) {
            tracker.unless_stopped(async { Target::claim(&request.server, name).await?.release().await }).await?;
        }
    }
    let mut restored = Restored::default();
    for (database, name) in chosen {
        tracker.database(Some(name));
        persist(&request, &archive, database, name, tracker).await.map_err(
            |failure| match &restored.databases[..] {
                [] => failure,
                done => Failure {
                    cause: format!("{} (already restored, and kept: {})", failure.cause, text::some_of(done)),
                    ..failure
                },
            },
        )?;
        restored.databases.push(name.into());
        restored.rows += database.rows();
        restored.bytes += database.bytes();
    }
    Ok(restored)
}

/// Starts a database over when the server goes for a while, and never when an earlier try has committed it.
async fn persist(
    request: &Request,
    archive: &Arc<Archive>,
    database: &Database,
    name: &str,
    tracker: &Arc<Tracker>,
) -> Result<()> {
    let mut tries = u32::from(request.journal.is_taking_over);
    loop {
        if tracker.unless_stopped(request.journal.has_committed(&request.server, name)).await? {
            return Ok(());
        }
        tracker.step("checking the target");
        // The sessions of a try that died may hold the claim for a little longer.
        let passing: &[_] = if tries > 0 { &[Reason::DatabaseUnreachable, Reason::TargetBusy] } else { &[] };
        let claim = session::retry(session::PATIENCE, passing, || Target::claim(&request.server, name));
        let (target, contents) =
            tracker.unless_stopped(async { tokio::try_join!(claim, Contents::fetch(archive, database)) }).await?;
        let before = tracker.progress();
        tries += 1;
        match one(request, archive, &target, &contents, tracker).await {
            Err(failure)
                if tries < TRIES
                    && matches!(failure.reason, Reason::DatabaseUnreachable | Reason::ConcurrentChange) =>
            {
                tracker.warn(format!("started over: {}", failure.cause));
                let after = tracker.progress();
                tracker.moved(before.rows - after.rows, before.bytes - after.bytes);
            }
            result => return result,
        }
    }
}

async fn one(
    request: &Request,
    archive: &Arc<Archive>,
    target: &Target,
    contents: &Contents<'_>,
    tracker: &Arc<Tracker>,
) -> Result<()> {
    let name = &target.name;
    let ready = async {
        let programs = Programs::find(target.session.major).await?;
        preflight::check(target, &archive.manifest, contents, tracker).await?;
        roles::create_missing(&target.session, archive, contents.database, request.roles, tracker).await?;
        Ok((programs, workers::count(request.jobs, workers::cpus(), target.session.free_connections().await?)))
    };
    let (programs, workers) = tracker.unless_stopped(ready).await?;
    let builder = Builder { archive, contents, target, programs: &programs, workers, tracker };
    let result = match tracker.unless_stopped(Box::pin(builder.build())).await {
        Ok(()) => target.commit(contents, &request.journal, tracker).await,
        failed => failed,
    };
    // The answer to a COMMIT can be lost.
    if result.is_err()
        && target.session.is_closed()
        && tracker.unless_stopped(request.journal.has_committed(&request.server, name)).await?
    {
        return Ok(());
    }
    if result.is_err() {
        tracker.step("removing what was restored");
        if let Err(left) = target.abandon(contents).await {
            let place = target.working_name();
            tracker.warn(format!(
                "database {place:?} holds an unfinished restore, which the next one into {name:?} clears: {}",
                left.cause
            ));
        }
    }
    result
}
