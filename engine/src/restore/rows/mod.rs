//! Loading the rows: chunks are fetched ahead and checked, then copied in on several connections, also into one table.

use std::sync::Arc;

use bytes::Bytes;
use futures::SinkExt;
use pg_core::{Failure, Result};
use pg_repository::BackupReader;
use pg_repository::format::manifest::{Chunk, Table};
use pg_repository::format::{chunk, damaged, layout};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::contents::Contents;
use super::existing::RECORD_LOAD;
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};
use crate::tracker::Tracker;
use crate::workers;

/// Chunks that may be fetched ahead, beyond the one that each connection is loading.
const AHEAD: usize = 2;
/// What the smallest chunk counts as, which bounds the requests at once.
const SMALLEST: usize = 512 << 10;

/// Where a table's rows go.
struct Destination {
    label: String,
    copy: String,
}

struct Fetched {
    destination: Arc<Destination>,
    path: String,
    chunk: Chunk,
    content: AbortOnDropHandle<Result<Vec<u8>>>,
    _room: OwnedSemaphorePermit,
}

pub struct Loader<'a> {
    pub archive: &'a Arc<BackupReader>,
    pub contents: &'a Contents<'a>,
    pub tracker: &'a Arc<Tracker>,
    /// Whether the database has the mark of an unfinished restore, in which each load is recorded.
    pub is_marked: bool,
}

/// A table of the backup, and the COPY statement that takes its rows.
pub type Load<'a> = (&'a Table, String);

/// The tables that have rows to load, with pg_dump's own statements.
pub async fn statements<'a>(contents: &Contents<'a>, session: &Session) -> Result<Vec<Load<'a>>> {
    let (statements, mut loads) = (contents.toc.copy_statements(), Vec::new());
    for (table, first) in contents
        .tables()
        .filter_map(|table| Some((table, table.chunks().next()?)))
    {
        let statement = statements
            .get(layout::chunk_in_toc(first.file).as_bytes())
            .copied()
            .unwrap_or_default();
        loads.push((table, contents.text(session, statement).await?));
    }
    Ok(loads)
}

impl Loader<'_> {
    pub async fn all(&self, loads: Vec<Load<'_>>, sessions: &[Arc<Session>]) -> Result<()> {
        self.tracker.step("loading rows");
        let (of_extensions, mut own): (Vec<_>, Vec<_>) =
            loads.into_iter().partition(|(table, _)| table.extension);
        own.sort_by_cached_key(|(table, _)| {
            std::cmp::Reverse(table.chunks().map(|chunk| chunk.text_bytes).sum::<i64>())
        });
        self.load(&own, sessions).await?;
        // Their foreign keys are in place already, and pg_dump has put them in an order that satisfies those.
        self.load(&of_extensions, &sessions[..1]).await
    }

    async fn load(&self, loads: &[Load<'_>], sessions: &[Arc<Session>]) -> Result<()> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let receiver = Arc::new(Mutex::new(receiver));
        let work = |session: &Arc<Session>| {
            let (session, receiver, tracker, is_marked) = (
                session.clone(),
                receiver.clone(),
                self.tracker.clone(),
                self.is_marked,
            );
            async move {
                loop {
                    let Some(fetched) = receiver.lock().await.recv().await else {
                        return Ok(());
                    };
                    load_chunk(&session, fetched, is_marked, &tracker).await?;
                }
            }
        };
        let room = (sessions.len() + AHEAD) * chunk::CAPACITY;
        tokio::try_join!(
            self.fetch(loads, room, sender),
            workers::all(sessions.iter().map(work))
        )
        .map(drop)
    }

    async fn fetch(
        &self,
        loads: &[Load<'_>],
        bytes: usize,
        sender: mpsc::UnboundedSender<Fetched>,
    ) -> Result<()> {
        let (contents, room) = (self.contents, Arc::new(Semaphore::new(bytes)));
        for (table, statement) in loads {
            // Our sessions speak UTF-8, so the rows' encoding is given here.
            let copy = format!(
                "{} (ENCODING {})",
                statement.trim_end_matches([';', '\n']),
                sql::literal(&contents.encoding)
            );
            let destination = Arc::new(Destination {
                label: table.label(),
                copy,
            });
            for chunk in table.chunks() {
                let cost = (chunk.stored.bytes as usize).clamp(SMALLEST, bytes) as u32;
                let _room = room
                    .clone()
                    .acquire_many_owned(cost)
                    .await
                    .map_err(Failure::internal)?;
                let path = contents.database.paths().chunk(chunk.file);
                let (archive, object, stored) =
                    (self.archive.clone(), path.clone(), chunk.stored.clone());
                let content = AbortOnDropHandle::new(tokio::spawn(async move {
                    archive.read(&object, &stored).await
                }));
                // If the loaders are gone, one of them has the failure to report.
                sender
                    .send(Fetched {
                        destination: destination.clone(),
                        path,
                        chunk: chunk.clone(),
                        content,
                        _room,
                    })
                    .ok();
            }
        }
        Ok(())
    }
}

async fn load_chunk(
    session: &Session,
    fetched: Fetched,
    is_marked: bool,
    tracker: &Tracker,
) -> Result<()> {
    let Fetched {
        destination,
        path,
        chunk,
        content,
        _room,
    } = fetched;
    let content = content.await.map_err(Failure::internal)??;
    let action = &format!("load table {:?}", destination.label);
    let unreadable = |error| damaged(format!("{path}: {error}"));
    tracker.table(&destination.label);
    if is_marked {
        session
            .batch_execute(&format!("BEGIN; {RECORD_LOAD}"))
            .await
            .doing(action)?;
    }
    // Dropping the sink before its end aborts the COPY.
    let mut sink = std::pin::pin!(
        session
            .copy_in::<_, Bytes>(&destination.copy)
            .await
            .doing(action)?
    );
    let mut bytes = 0;
    for piece in chunk::pieces(&content).map_err(unreadable)? {
        let piece = piece.map_err(unreadable)?;
        let before: i64 = bytes;
        bytes += piece.len() as i64;
        if bytes > chunk.text_bytes + chunk::END_BYTES {
            return Err(damaged(format!(
                "{path} is longer than the manifest records"
            )));
        }
        tracker.moved(
            0,
            bytes.min(chunk.text_bytes) - before.min(chunk.text_bytes),
        );
        sink.send(piece.into()).await.doing(action)?;
    }
    let rows = sink.finish().await.doing(action)?;
    if rows != chunk.rows.unsigned_abs() {
        return Err(damaged(format!(
            "{path} gave table {:?} {rows} rows, and the manifest records {}",
            destination.label, chunk.rows
        )));
    }
    if is_marked {
        session.batch_execute("COMMIT").await.doing(action)?;
    }
    tracker.moved(chunk.rows, 0);
    Ok(())
}
