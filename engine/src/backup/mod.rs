//! Taking a backup. Each attempt has a folder of its own, and counts only once its manifest is written.

mod catalog;
mod changes;
mod contention;
mod database;
mod dump;
mod plan;
mod previous;
mod queue;
mod reader;
mod reuse;
mod rows;
mod schema;
mod scope;
mod settings;
mod snapshot;
mod survey;
mod throttle;
mod types;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::Utc;
use pg_core::options::{ReadOptions, Selection};
use pg_core::sync::lock;
use pg_core::{Failure, Reason, Result};
use pg_repository::encryption::Recipients;
use pg_repository::format::layout;
use pg_repository::format::manifest::{FORMAT_VERSION, Manifest, Origin, Started};
use pg_repository::{BackupFolder, BackupWriter, ConnectionFolder};

use self::previous::Previous;
pub use self::snapshot::readable_tables;
use self::throttle::Throttle;
use crate::postgres::programs::Programs;
use crate::postgres::{Server, Session, replica};
use crate::tracker::Tracker;

/// How often to try when the schema changes under the backup, the backup gives way, or the server goes for a while.
const ATTEMPTS: u64 = 5;

#[derive(Clone)]
pub struct Request {
    pub server: Server,
    /// Hosts of its standbys, which each attempt prefers.
    pub replicas: Vec<String>,
    /// With no database named, it means the one that `server` names.
    pub selection: Selection,
    /// The folder that the backup's own folder goes in.
    pub parent: ConnectionFolder,
    /// For the folder's name.
    pub name: String,
    pub origin: Option<Origin>,
    pub may_delete: bool,
    pub jobs: Option<usize>,
    pub reading: ReadOptions,
    pub recipients: Recipients,
}

/// What the parts of one attempt share.
struct Attempt {
    request: Arc<Request>,
    tracker: Arc<Tracker>,
    folder: BackupWriter,
    throttle: Throttle,
    tally: Mutex<reuse::Tally>,
    /// Set for good once a range that looked unchanged turns out to differ.
    distrust: Arc<AtomicBool>,
}

pub async fn run(request: Request, tracker: &Arc<Tracker>) -> Result<(BackupFolder, Manifest)> {
    let distrust = Arc::new(AtomicBool::new(false));
    let (mut number, has_met_the_server) = (1, AtomicBool::new(false));
    loop {
        let server =
            async { Ok(replica::choose(request.server.clone(), &request.replicas, tracker).await) };
        let server = tracker.unless_stopped(Box::pin(server)).await?;
        let started = Started {
            format_version: FORMAT_VERSION,
            written_by: concat!("kubectl-pg ", env!("CARGO_PKG_VERSION")).into(),
            started_at: Utc::now(),
            incremental: request.reading.incremental,
            origin: request.origin.clone(),
        };
        let url = request
            .parent
            .new_attempt(started.started_at, &request.name);
        let attempt = Arc::new(Attempt {
            request: Arc::new(Request {
                server,
                ..request.clone()
            }),
            tracker: tracker.clone(),
            folder: BackupWriter::new(url.clone(), request.recipients.clone(), request.may_delete),
            throttle: Throttle::new(request.reading.max_bytes_per_second),
            tally: Mutex::default(),
            distrust: distrust.clone(),
        });
        let result = async {
            let manifest = tracker
                .unless_stopped(write_data(&attempt, started, &has_met_the_server))
                .await?;
            if manifest.started.is_past_deadline(Utc::now()) {
                return Err(Failure::new(
                    Reason::DeadlineExceeded,
                    "it was not done within its deadline",
                    "make a new run",
                ));
            }
            attempt.folder.finish(&manifest).await?;
            Ok(manifest)
        };
        let failure: Failure = match result.await {
            Ok(manifest) => return Ok((url, manifest)),
            Err(failure) => failure,
        };
        tracker.blocking(None);
        if let Err(left) = attempt.folder.discard().await {
            tracker.warn(format!(
                "{url} is not a backup, and could not be removed: {}",
                left.cause
            ));
        }
        let is_passing = failure.reason == Reason::DatabaseUnreachable
            && has_met_the_server.swap(false, Ordering::Relaxed);
        if !(is_passing || failure.reason == Reason::ConcurrentChange) || number == ATTEMPTS {
            return Err(failure);
        }
        tracker.warn(format!("started over: {}", failure.cause));
        tracker.reset();
        let pause = async {
            tokio::time::sleep(Duration::from_millis(250 * number * number)).await;
            if is_passing {
                tracker.step("waiting for the server");
                Session::patiently(&request.server, request.first_database()).await?;
            }
            Ok(())
        };
        tracker.unless_stopped(pause).await?;
        number += 1;
    }
}

async fn write_data(
    attempt: &Arc<Attempt>,
    started: Started,
    has_met_the_server: &AtomicBool,
) -> Result<Manifest> {
    let Attempt {
        request,
        tracker,
        folder,
        ..
    } = &**attempt;
    tracker.step("connecting");
    request.selection.validate()?;
    let first = request.first_database();
    let session = Session::first(&request.server, first).await?;
    has_met_the_server.store(true, Ordering::Relaxed);
    let programs = Programs::find(session.major).await?;
    let survey = survey::take(&session, request, tracker).await?;
    drop(session);

    let roles = dump::roles(&programs, &request.server, first, survey.may_read_passwords);
    let ((), roles) = tokio::try_join!(folder.begin(&started), roles)?;
    tracker.expect(survey.databases.iter().map(|(_, size)| size).sum());
    let each_database = async {
        let (mut previous, mut databases) = (Previous::default(), Vec::new());
        for (name, size) in &survey.databases {
            tracker.database(Some(name));
            databases
                .push(database::back_up(attempt, &programs, &mut previous, name, *size).await?);
        }
        Ok(databases)
    };
    let (roles, databases) = tokio::try_join!(folder.put(layout::ROLES, roles), each_database)?;

    tracker.database(None);
    tracker.step("writing the manifest");
    Ok(Manifest {
        reuse: started.incremental.then(|| lock(&attempt.tally).summary()),
        started,
        completed_at: Utc::now(),
        partial: !request.selection.filter.is_empty(),
        recipients: request.recipients.keys.clone(),
        server: survey.server,
        warnings: tracker.warnings(),
        roles,
        databases,
    })
}

impl Request {
    fn first_database(&self) -> &str {
        self.selection
            .databases
            .first()
            .unwrap_or(&self.server.database)
    }
}

impl Attempt {
    fn is_distrusted(&self) -> bool {
        self.distrust.load(Ordering::Relaxed)
    }
}

/// Ends this attempt, and asks for another.
fn start_over(cause: String) -> Failure {
    Failure::new(
        Reason::ConcurrentChange,
        cause,
        crate::postgres::errors::BUSY_SCHEMA,
    )
}
