//! A backup as a source of rows. Each chunk is one batch, and is checked against its SHA-256 before
//! any of it is passed on.

use std::sync::Arc;

use pg_core::{Failure, Result};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Stored;
use pg_repository::format::{chunk, damaged};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::batch::{Batch, Destination, Load, Text};
use crate::postgres::sql;
use crate::restore::contents::Contents;

/// How many chunks may be read ahead, beyond the one that each session is loading.
const CHUNKS_AHEAD: usize = 2;
/// A smaller chunk counts as this size, which bounds the number of requests at the same time.
const MIN_CHUNK_BYTES: usize = 512 << 10;

pub async fn read_backup(
    contents: &Contents<'_>,
    loads: &[Load<'_>],
    sessions: usize,
    batches: mpsc::UnboundedSender<Batch>,
) -> Result<()> {
    let memory_bytes = (sessions + CHUNKS_AHEAD) * chunk::CAPACITY;
    let memory = Arc::new(Semaphore::new(memory_bytes));
    let paths = contents.database.paths();
    for load in loads {
        let destination = Arc::new(destination(load, &contents.encoding));
        for chunk in load.table.chunks() {
            let bytes = (chunk.stored.bytes as usize).clamp(MIN_CHUNK_BYTES, memory_bytes);
            let permit = memory.clone().acquire_many_owned(bytes as u32).await;
            let path = paths.chunk(chunk.file);
            let reading = read_chunk(contents.backup.clone(), path.clone(), chunk.stored.clone());
            let batch = Batch {
                destination: destination.clone(),
                origin: path,
                rows: chunk.rows,
                text_bytes: chunk.text_bytes,
                reading: AbortOnDropHandle::new(tokio::spawn(reading)),
                _memory: permit.map_err(Failure::internal)?,
            };
            // This fails only if the loaders are gone, and then one of them reports why.
            batches.send(batch).ok();
        }
    }
    Ok(())
}

/// Our sessions use UTF-8, so the statement names the encoding of the rows.
fn destination(load: &Load, encoding: &str) -> Destination {
    let statement = load.statement.trim_end_matches([';', '\n']);
    Destination {
        table: load.table.label(),
        copy_statement: format!("{statement} (ENCODING {})", sql::literal(encoding)),
    }
}

/// The chunk stays compressed until its pieces are asked for.
async fn read_chunk(backup: Arc<BackupReader>, path: String, stored: Stored) -> Result<Text> {
    let content = backup.read(&path, &stored).await?;
    let unreadable = move |error| damaged(format!("{path}: {error}"));
    let pieces = chunk::into_pieces(content);
    Ok(Box::new(
        pieces.map(move |piece| piece.map_err(&unreadable)),
    ))
}
