//! A backup as a source of rows. Each chunk is one batch, and is checked against its SHA-256 before
//! any of it is passed on.

use std::sync::Arc;

use pg_core::{Failure, Result};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Stored;
use pg_repository::format::{chunk, malformed};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::batch::{Batch, Text, Transfer};
use crate::restore::contents::Contents;

/// How many chunks may be read ahead, beyond the one that each session is loading.
const CHUNKS_AHEAD: usize = 2;
/// A smaller chunk counts as this size, which bounds the number of requests at the same time.
const MIN_CHUNK_BYTES: usize = 512 << 10;

pub async fn read_backup(
    contents: &Contents<'_>,
    transfers: &[&Transfer<'_>],
    sessions: usize,
    batches: mpsc::UnboundedSender<Batch>,
) -> Result<()> {
    let memory_bytes = (sessions + CHUNKS_AHEAD) * chunk::CAPACITY;
    let memory = Arc::new(Semaphore::new(memory_bytes));
    let paths = contents.database.paths();
    for transfer in transfers {
        let destination = &transfer.destination;
        for chunk in transfer.chunks_left() {
            if destination.is_refused() {
                break;
            }
            let bytes = (chunk.stored.bytes as usize).clamp(MIN_CHUNK_BYTES, memory_bytes);
            let permit = memory.clone().acquire_many_owned(bytes as u32).await;
            let path = paths.chunk(chunk.file);
            let reading = read_chunk(contents.backup.clone(), path.clone(), chunk.stored.clone());
            let batch = Batch {
                destination: destination.clone(),
                file: chunk.file,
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

/// The chunk stays compressed until its pieces are asked for.
async fn read_chunk(backup: Arc<BackupReader>, path: String, stored: Stored) -> Result<Text> {
    let content = backup.read(&path, &stored).await?;
    let unreadable = move |error| malformed(format!("{path}: {error}"));
    let pieces = chunk::into_pieces(content);
    Ok(Box::new(
        pieces.map(move |piece| piece.map_err(&unreadable)),
    ))
}
