//! Restoring a backup into a new database, or into an empty one. What was there before is never changed.

mod build;
mod contents;
mod existing;
mod fresh;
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
use pg_api::{Failure, text};

use self::build::Builder;
use self::contents::Contents;
pub use self::existing::MARK_SCHEMA;
pub use self::fresh::SCRATCH_PREFIX;
use self::target::Target;
use crate::archive::Archive;
use crate::bucket::source::Source;
use crate::format::manifest::Database;
use crate::postgres::Server;
use crate::postgres::programs::Programs;
use crate::tracker::Tracker;
use crate::{Result, workers};

pub struct Request {
    pub source: Source,
    pub server: Server,
    pub databases: Choice,
    pub roles: MissingRoles,
    pub jobs: Option<usize>,
}

#[derive(Default)]
pub struct Restored {
    pub databases: Vec<String>,
    pub rows: i64,
    pub bytes: i64,
}

pub async fn run(request: Request, tracker: &Arc<Tracker>) -> Result<Restored> {
    tracker.step("reading the manifest");
    let archive = Arc::new(tracker.unless_stopped(Archive::open(request.source.clone())).await?);
    let available: Vec<_> = archive.manifest.databases.iter().map(|database| database.name.as_str()).collect();
    let chosen = request.databases.resolve(&available)?;
    let chosen: Vec<_> =
        chosen.iter().map(|(index, name)| (&archive.manifest.databases[*index], name.as_str())).collect();
    tracker.expect(chosen.iter().map(|(database, _)| database.bytes_to_move()).sum());
    if chosen.len() > 1 {
        // Refuse before any is restored, where that can be seen.
        for (_, name) in &chosen {
            tracker.unless_stopped(async { Target::claim(&request.server, name).await?.release().await }).await?;
        }
    }
    let mut restored = Restored::default();
    for (database, name) in chosen {
        tracker.database(Some(name));
        one(&request, &archive, database, name, tracker).await.map_err(|failure| match &restored.databases[..] {
            [] => failure,
            done => Failure {
                cause: format!("{} (already restored, and kept: {})", failure.cause, text::some_of(done)),
                ..failure
            },
        })?;
        restored.databases.push(name.into());
        restored.rows += database.rows();
        restored.bytes += database.bytes();
    }
    Ok(restored)
}

async fn one(
    request: &Request,
    archive: &Arc<Archive>,
    database: &Database,
    name: &str,
    tracker: &Arc<Tracker>,
) -> Result<()> {
    tracker.step("checking the target");
    let ready = async {
        let (target, contents) =
            tokio::try_join!(Target::claim(&request.server, name), Contents::fetch(archive, database))?;
        let programs = Programs::find(target.session.major).await?;
        preflight::check(&target, &archive.manifest, &contents, tracker).await?;
        roles::create_missing(&target.session, archive, database, request.roles, tracker).await?;
        let workers = workers::count(request.jobs, workers::cpus(), target.session.free_connections().await?);
        Ok((target, contents, programs, workers))
    };
    let (target, contents, programs, workers) = tracker.unless_stopped(ready).await?;
    let builder = Builder { archive, contents: &contents, target: &target, programs: &programs, workers, tracker };
    let result = match tracker.unless_stopped(builder.build()).await {
        Ok(()) => target.commit(&contents, tracker).await,
        failed => failed,
    };
    if result.is_err() {
        tracker.step("removing what was restored");
        if let Err(left) = target.abandon(&contents).await {
            let place = target.working_name();
            tracker.warn(format!(
                "database {place:?} holds an unfinished restore, which the next one into {name:?} clears: {}",
                left.cause
            ));
        }
    }
    result
}
