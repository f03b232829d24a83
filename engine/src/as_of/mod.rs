//! Restores as of a moment. A throwaway server is recovered to that moment, and backed up into a folder
//! on disk. The ordinary restore then takes that backup, so all its rules hold.

pub(crate) mod needs;

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use pg_core::options::{DatabaseChoice, ReadOptions, Selection};
use pg_core::{Failure, Reason, Result};
use pg_repository::store::disk;
use pg_repository::{BackupFolder, ConnectionFolder};

use self::needs::Needs;
use crate::physical::recover::{self, Extent, Files, Until, Wish};
use crate::physical::throwaway::{self, Readable, Shell};
use crate::physical::times;
use crate::postgres::Session;
use crate::restore::masking::Scope;
use crate::restore::{self, Restored};
use crate::tracker::Tracker;
use crate::{backup, inventory};

/// Where a throwaway server runs.
pub struct Scratch {
    pub shell: Shell,
    /// The folder for the backup of that server.
    pub staging: PathBuf,
    /// Whether archived WAL that is found damaged is marked as such in the store.
    pub marks_damage: bool,
}

impl Scratch {
    /// The source of `request` has lineages, or is one base backup. `files` says which must be there.
    pub(crate) async fn recover(
        &self,
        request: &restore::Request,
        until: Until,
        files: impl AsyncFn(&Readable) -> Result<Files>,
        tracker: &Arc<Tracker>,
    ) -> Result<Readable> {
        let recovery = recover::Request {
            source: request.source.as_source(),
            folder: self.shell.data.clone(),
            wish: Wish {
                until,
                ..Default::default()
            },
            extent: Extent::Whole,
            identities: request.identities.clone(),
            jobs: request.jobs,
            marks_damage: self.marks_damage,
        };
        Box::pin(throwaway::recover_for_reading(
            &recovery,
            &self.shell,
            files,
            tracker,
        ))
        .await
    }

    pub(crate) async fn back_up(
        &self,
        readable: &Readable,
        needs: &Needs,
        restore: &restore::Request,
        tracker: &Arc<Tracker>,
    ) -> Result<BackupFolder> {
        let checking = needs.mind_unlogged_tables(&readable.server, &restore.options, tracker);
        tracker.unless_stopped(checking).await?;

        let request = backup::Request {
            server: readable.server.clone(),
            replicas: Vec::new(),
            selection: Selection {
                databases: needs.databases.clone(),
                ..Default::default()
            },
            parent: ConnectionFolder::new(disk::location(&self.staging)),
            name: "moment".into(),
            origin: None,
            may_delete: true,
            jobs: restore.jobs,
            reading: ReadOptions::default(),
            recipients: Default::default(),
            rows_of: needs.tables.clone(),
        };
        tracker.reset();
        let (folder, _) = Box::pin(backup::run(request, tracker))
            .await
            .map_err(|failure| match failure.reason {
                Reason::StoreError => failure.with_hint(
                    "the throwaway server's disk also needs room for a backup of those tables",
                ),
                _ => failure,
            })?;
        tracker.reset();
        Ok(folder)
    }
}

pub async fn run(
    mut request: restore::Request,
    until: Until,
    scratch: &Scratch,
    tracker: &Arc<Tracker>,
) -> Result<Restored> {
    request.options.validate(request.databases.all)?;
    request.mask = request.mask.map(|mask| mask.for_scope(Scope::Moment));
    let find_needs = async |readable: &Readable| {
        let databases = choose_databases(readable, &request.databases).await?;
        Needs::of_options(&readable.server, databases, &request.options).await
    };
    let files =
        async |readable: &Readable| find_needs(readable).await?.files(&readable.server).await;
    let readable = scratch.recover(&request, until, files, tracker).await?;
    let needs = tracker.unless_stopped(find_needs(&readable)).await?;

    let moment = moment(until, &readable);
    request.source = scratch
        .back_up(&readable, &needs, &request, tracker)
        .await?;
    if !request.databases.all {
        request.databases.source = needs.databases.first().cloned();
    }
    let restored = Box::pin(restore::run(request, tracker)).await;
    let mut restored = restored.map_err(|failure| match failure.reason {
        Reason::NoMatch => failure.within(&format!("as of {}", times::in_utc(moment))),
        _ => failure,
    })?;
    restored.is_as_of = true;
    restored.source = restored.source.map(|(database, _)| (database, moment));
    Ok(restored)
}

fn moment(until: Until, readable: &Readable) -> DateTime<Utc> {
    let recovered = &readable.recovered;
    match until {
        Until::Time(time) => time,
        _ => recovered
            .last_commit
            .unwrap_or(recovered.consistent_at)
            .max(recovered.consistent_at),
    }
}

/// The server has all its databases, so without a choice it is the one that the connection named.
async fn choose_databases(readable: &Readable, choice: &DatabaseChoice) -> Result<Vec<String>> {
    let session = Session::open(&readable.server, &readable.server.database).await?;
    let mut all = inventory::databases(&session).await?;
    all.retain(inventory::Database::is_users);
    let names = Vec::from_iter(all.iter().map(|database| database.name.as_str()));
    let has_the_target = choice
        .target
        .as_deref()
        .is_some_and(|target| names.contains(&target));
    let mut choice = choice.clone();
    if choice.source.is_none() && !has_the_target {
        choice.source = readable.recovered.connection_database.clone();
    }
    let chosen = choice.resolve(&names).map_err(|failure| Failure {
        cause: failure
            .cause
            .replacen("the backup has", "at that moment the server had", 1),
        ..failure
    })?;
    Ok(chosen
        .iter()
        .map(|(place, _)| names[*place].into())
        .collect())
}
