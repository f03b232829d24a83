//! Takes a base backup: the server's files, and the WAL that makes them consistent.

mod files;
mod tar_position;
mod wal;

use std::sync::Arc;

use chrono::Utc;
use pg_core::{Failure, Reason, Result};
use pg_repository::encryption::Recipients;
use pg_repository::format::manifest::{Origin, Started};
use pg_repository::format::physical::{BaseManifest, Contents, FORMAT_VERSION, Lsn, METHOD};
use pg_repository::physical::BaseWriter;
use pg_repository::{BackupFolder, ConnectionFolder};
use tokio::sync::oneshot;

use super::lineage::{self, Writer};
use super::slot::{Lifetime, Slot};
use super::source::{self, Proof, Source};
use crate::postgres::replication::BaseOptions;
use crate::postgres::{Server, Session, replica};
use crate::tracker::Tracker;
use crate::workers;

/// The server's stream cannot be resumed, so a lost connection costs a whole attempt.
const ATTEMPTS: usize = 3;

pub struct Request {
    pub name: String,
    pub server: Server,
    /// The hosts of standbys, of which the first attempt reads one.
    pub replicas: Vec<String>,
    pub connection_database: Option<String>,
    pub parent: ConnectionFolder,
    pub origin: Option<Origin>,
    pub may_delete: bool,
    pub jobs: Option<usize>,
    pub max_bytes_per_second: Option<i64>,
    pub recipients: Recipients,
}

pub async fn run(request: &Request, tracker: &Tracker) -> Result<(BackupFolder, BaseManifest)> {
    tracker.step("connecting");
    let connecting = async {
        let primary = request.server.clone();
        let server = replica::first_that_has_caught_up(primary, &request.replicas, tracker).await;
        let session = Session::first(&server, &server.database).await?;
        Ok((server, session))
    };
    let (mut server, mut session) = tracker.unless_stopped(Box::pin(connecting)).await?;
    for _ in 1..ATTEMPTS {
        match Box::pin(attempt(request, &server, session, tracker)).await {
            Err(failure) if is_transient(&failure) => {
                tracker.warn(format!("started over: {}", failure.cause));
            }
            result => return result,
        }
        tracker.reset();
        tracker.step("waiting for the server");
        server = request.server.clone();
        let connecting = Session::patiently(&server, &server.database);
        session = tracker.unless_stopped(connecting).await?;
    }
    Box::pin(attempt(request, &server, session, tracker)).await
}

fn is_transient(failure: &Failure) -> bool {
    [Reason::DatabaseUnreachable, Reason::ConcurrentChange].contains(&failure.reason)
}

async fn attempt(
    request: &Request,
    server: &Server,
    session: Session,
    tracker: &Tracker,
) -> Result<(BackupFolder, BaseManifest)> {
    let preparing = async {
        let source = Source::examine(server, session).await?;
        let found = lineage::find_or_create(&request.parent, &source, Writer::BaseBackup, tracker);
        let lineage = found.await?.lineage;
        Ok((source, lineage))
    };
    let (source, lineage) = tracker.unless_stopped(preparing).await?;
    let started = Started {
        format_version: FORMAT_VERSION,
        written_by: concat!("kubectl-pg ", env!("CARGO_PKG_VERSION")).into(),
        started_at: Utc::now(),
        incremental: false,
        origin: request.origin.clone(),
    };
    let folder = lineage.new_base(started.started_at, &request.name);
    let recipients = request.recipients.clone();
    let writer = Arc::new(BaseWriter::new(
        folder.clone(),
        recipients,
        request.may_delete,
    ));

    // A request to stop interrupts only the data.
    let writing = async {
        let data = write_data(request, &source, &writer, started, tracker);
        let manifest = tracker.unless_stopped(Box::pin(data)).await?;
        tracker.step("writing the manifest");
        writer.finish(&manifest).await?;
        Ok(manifest)
    };
    let result: Result<_> = writing.await;
    if result.is_err()
        && let Err(left) = writer.discard().await
    {
        let cause = left.cause;
        tracker.warn(format!(
            "{folder} is not a backup, and could not be removed: {cause}"
        ));
    }
    Ok((folder, result?))
}

async fn write_data(
    request: &Request,
    source: &Source,
    writer: &Arc<BaseWriter>,
    started: Started,
    tracker: &Tracker,
) -> Result<BaseManifest> {
    writer.begin(&started).await?;
    let slot = Slot {
        session: &source.session,
        name: &format!("kubectl_pg_base_{}", source.session.pid),
        lifetime: Lifetime::OfTheSession,
    };
    slot.hold().await?;

    tracker.step("waiting for a checkpoint");
    let options = BaseOptions {
        major: source.identity.major,
        max_bytes_per_second: request.max_bytes_per_second,
    };
    let (client, _) = source.address().connect().await?;
    let copy = client.base_backup(&options).await;
    let copy = copy.map_err(|error| error.failure("begin the base backup"))?;
    let start = copy.start.lsn;
    tracker.expect(copy.estimated_bytes);

    tracker.step("copying files");
    let workers = workers::count(request.jobs, workers::cpus(), usize::MAX);
    let (end_sender, end_receiver) = oneshot::channel();
    let copy_files = async {
        let (streams, end) = files::copy(copy, writer, workers, tracker).await?;
        if source.history.end_of(end.timeline) < Some(end.lsn) {
            return Err(source::has_moved());
        }
        let proof = last_moment(source, tracker).await?;
        end_sender.send(end.lsn.max(proof.lsn)).ok();
        Ok((streams, end.lsn, proof.time))
    };
    let copy_wal = wal::copy(source, &slot, writer, start, end_receiver);
    let ((streams, end, consistent_at), wal) = tokio::try_join!(copy_files, copy_wal)?;
    let contents = Contents {
        connection_database: request.connection_database.clone(),
        ..source.contents().await?
    };

    Ok(BaseManifest {
        started,
        method: METHOD.into(),
        completed_at: Utc::now(),
        recipients: request.recipients.keys.clone(),
        warnings: tracker.warnings(),
        server: source.identity.clone(),
        history: source.history.clone(),
        start,
        end,
        consistent_at,
        max_prepared_transactions: source.max_prepared_transactions,
        max_locks_per_transaction: source.max_locks_per_transaction,
        contents,
        streams,
        wal,
    })
}

/// The moment that the backup is of. Its own WAL goes on to there.
async fn last_moment(source: &Source, tracker: &Tracker) -> Result<Proof> {
    if let Some(proof) = source.proof().await? {
        return Ok(proof);
    }
    tracker.warn(
        "the standby has replayed no commit since it started, so the backup may be older than its time"
            .into(),
    );
    Ok(Proof {
        time: source.clock().await?,
        lsn: Lsn(0),
    })
}
