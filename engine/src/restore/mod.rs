//! Restoring a backup, or a part of it. Rows that were there before are never changed.

mod build;
mod contents;
mod default_name;
mod existing;
mod fresh;
pub mod journal;
mod load;
mod part;
mod preflight;
mod replace;
mod roles;
mod schema;
mod settings;
mod subscriptions;
mod target;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use jiff::Timestamp;
use pg_core::options::{DatabaseChoice, MissingRoles, RestoreOptions};
use pg_core::replaced::EarlierCopies;
use pg_core::{Failure, Reason, Result, text};
use pg_repository::encryption::Identities;
use pg_repository::format::manifest::Database;
use pg_repository::{BackupFolder, BackupReader};

use self::build::Builder;
use self::contents::Contents;
use self::journal::Journal;
use self::target::Target;
use crate::postgres::programs::Programs;
use crate::postgres::{Server, session};
use crate::tracker::Tracker;
use crate::workers;

const TRIES: u32 = 4;

pub struct Request {
    pub source: BackupFolder,
    pub server: Server,
    pub databases: DatabaseChoice,
    pub options: RestoreOptions,
    pub roles: MissingRoles,
    pub jobs: Option<usize>,
    pub identities: Identities,
    pub journal: Arc<Journal>,
    /// The copies that earlier replacements kept are judged by their age at this time.
    pub asked_at: Timestamp,
}

#[derive(Default)]
pub struct Restored {
    pub databases: Vec<String>,
    pub rows: i64,
    pub bytes: i64,
    pub kept_as: Option<String>,
    pub earlier_copies: EarlierCopies,
    /// For one database: its name in the backup, and the moment that its rows show.
    pub source: Option<(String, DateTime<Utc>)>,
}

impl Restored {
    pub fn summary(&self, options: &RestoreOptions) -> String {
        let names = text::some_quoted(&self.databases);
        let noun = if self.databases.len() == 1 {
            "database"
        } else {
            "databases"
        };
        let part =
            Some([&options.tables[..], &options.schemas].concat()).filter(|part| !part.is_empty());
        let part = part
            .map(|part| format!(" of {}", text::some_of(&part)))
            .unwrap_or_default();
        let table = options.into.as_ref().map(|name| {
            format!(
                "the new table {name}{} in ",
                if name.contains('.') {
                    ""
                } else {
                    ", in the same schema,"
                }
            )
        });
        let table = table.unwrap_or_default();
        let mut summary = format!(
            "restored {}{part} into {table}{noun} {names}",
            text::count(self.rows, "row")
        );
        if let Some((source, at)) = self
            .source
            .as_ref()
            .filter(|(name, _)| options.replace || !self.databases.contains(name))
        {
            let age = text::duration((Utc::now() - at).num_seconds());
            summary += &format!(
                ", from database {source:?} as it was {age} ago ({})",
                at.format("%F %T UTC")
            );
        }
        if let Some(name) = &self.kept_as {
            summary += &format!("; the old one is kept as {name:?}");
        }
        if let Some(name) = &self.earlier_copies.kept {
            summary += &format!("; the earlier copy {name:?} is kept too");
        }
        for name in &self.earlier_copies.dropped {
            summary += &format!("; dropped the earlier copy {name:?}");
        }
        summary
    }
}

pub async fn run(request: Request, tracker: &Arc<Tracker>) -> Result<Restored> {
    request.options.validate(request.databases.all)?;
    tracker.step("reading the manifest");
    let archive = Arc::new(
        tracker
            .unless_stopped(BackupReader::open(request.source.clone()))
            .await?
            .with_keys(request.identities.clone()),
    );
    let available: Vec<_> = archive
        .manifest
        .databases
        .iter()
        .map(|database| database.name.as_str())
        .collect();
    let chosen = request.databases.resolve(&available)?;
    let chosen: Vec<_> = chosen
        .iter()
        .map(|(index, name)| (&archive.manifest.databases[*index], name.as_str()))
        .collect();
    tracker.expect(
        chosen
            .iter()
            .map(|(database, _)| database.bytes_to_move())
            .sum(),
    );
    if chosen.len() > 1 {
        // Refuse before any is restored, where that can be seen.
        for (_, name) in chosen.iter().filter(|_| !request.journal.is_taking_over) {
            tracker
                .unless_stopped(async {
                    Target::claim(&request.server, name, &request.options)
                        .await?
                        .release()
                        .await
                })
                .await?;
        }
    }
    let mut restored = Restored::default();
    if let [(database, _)] = &chosen[..] {
        restored.source = Some((database.name.clone(), database.snapshot_at));
    }
    for (database, name) in chosen {
        tracker.database(Some(name));
        restored.earlier_copies = persist(&request, &archive, database, name, tracker)
            .await
            .map_err(|failure| match &restored.databases[..] {
                [] => failure,
                done => Failure {
                    cause: format!(
                        "{} (already restored, and kept: {})",
                        failure.cause,
                        text::some_of(done)
                    ),
                    ..failure
                },
            })?;
        restored.databases.push(name.into());
        let commit = request.journal.last(name).unwrap_or_default();
        restored.rows += commit.rows;
        restored.bytes += commit.bytes;
        restored.kept_as = commit.kept_as;
    }
    Ok(restored)
}

/// Starts a database over when the server goes for a while, and never when an earlier try has committed it.
async fn persist(
    request: &Request,
    archive: &Arc<BackupReader>,
    database: &Database,
    name: &str,
    tracker: &Arc<Tracker>,
) -> Result<EarlierCopies> {
    let (mut tries, mut expected) = (
        u32::from(request.journal.is_taking_over),
        database.bytes_to_move(),
    );
    loop {
        if tracker
            .unless_stopped(request.journal.has_committed(&request.server, name))
            .await?
        {
            return Ok(EarlierCopies::default());
        }
        tracker.step("checking the target");
        // The sessions of a try that died may hold the claim for a little longer.
        let passing: &[_] = if tries > 0 {
            &[Reason::DatabaseUnreachable, Reason::TargetBusy]
        } else {
            &[]
        };
        let claim = session::retry(request.server.patience, passing, || {
            Target::claim(&request.server, name, &request.options)
        });
        let (target, mut contents) = tracker
            .unless_stopped(async {
                tokio::try_join!(claim, Contents::fetch(archive, database, &request.options))
            })
            .await?;
        if !request.databases.all && request.databases.target.is_none() {
            tracker
                .unless_stopped(default_name::check(
                    &target,
                    &archive.manifest,
                    database,
                    tracker,
                ))
                .await?;
        }
        let addition = tracker
            .unless_stopped(part::narrow(&mut contents, &target, tracker))
            .await?;
        tracker.expect(
            contents.bytes_to_move() - std::mem::replace(&mut expected, contents.bytes_to_move()),
        );
        let before = tracker.progress();
        tries += 1;
        match Box::pin(one(request, archive, &target, &contents, addition, tracker)).await {
            Err(failure)
                if tries < TRIES
                    && matches!(
                        failure.reason,
                        Reason::DatabaseUnreachable | Reason::ConcurrentChange
                    ) =>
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
    archive: &Arc<BackupReader>,
    target: &Target,
    contents: &Contents<'_>,
    addition: Option<part::Addition>,
    tracker: &Arc<Tracker>,
) -> Result<EarlierCopies> {
    let name = &target.name;
    let ready = async {
        let programs = Programs::find(target.session.major).await?;
        preflight::check(target, &archive.manifest, contents, tracker).await?;
        roles::create_missing(&target.session, archive, contents, request.roles, tracker).await?;
        Ok((
            programs,
            workers::count(
                request.jobs,
                workers::cpus(),
                target.session.free_connections().await?,
            ),
        ))
    };
    let (programs, workers) = tracker.unless_stopped(ready).await?;
    let builder = Builder {
        archive,
        contents,
        target,
        programs: &programs,
        workers,
        tracker,
    };
    let result = match &addition {
        Some(addition) => addition
            .add(&builder, &request.journal)
            .await
            .map(|()| EarlierCopies::default()),
        None => match tracker.unless_stopped(Box::pin(builder.build())).await {
            Ok(()) => {
                target
                    .commit(contents, &request.journal, request.asked_at, tracker)
                    .await
            }
            Err(failure) => Err(failure),
        },
    };
    // The answer to a COMMIT can be lost.
    if result.is_err()
        && target.session.is_closed()
        && tracker
            .unless_stopped(request.journal.has_committed(&request.server, name))
            .await?
    {
        return Ok(EarlierCopies::default());
    }
    // An addition is one transaction, which goes with its session.
    if result.is_err() && addition.is_none() {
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
