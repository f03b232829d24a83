//! Checking a backup without a server: every object's hash, and every chunk's rows where they can be read.

use futures::{StreamExt, TryStreamExt};
use pg_core::{Failure, Result};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Chunk;
use pg_repository::format::{chunk, damaged, layout};

use crate::tracker::Tracker;

const CHUNKS_AT_ONCE: usize = 4;

pub async fn run(archive: &BackupReader, tracker: &Tracker) -> Result<()> {
    let manifest = &archive.manifest;
    if !archive.can_read_content() {
        return hashes_only(archive, tracker).await;
    }
    tracker.expect(
        manifest
            .databases
            .iter()
            .map(|database| database.bytes_to_move())
            .sum(),
    );
    archive.read(layout::ROLES, &manifest.roles).await?;
    for database in &manifest.databases {
        tracker.database(Some(&database.name));
        tracker.step("checking");
        let paths = &database.paths();
        archive.toc(database).await?;
        archive.read(&paths.settings(), &database.settings).await?;
        if let Some(stored) = &database.large_objects {
            archive
                .stream(&paths.large_objects(), stored, async |piece| {
                    tracker.moved(0, piece.len() as i64)
                })
                .await?;
        }
        let check = |chunk| check_chunk(archive, paths, chunk, tracker);
        futures::stream::iter(database.chunks())
            .map(Ok)
            .try_for_each_concurrent(CHUNKS_AT_ONCE, check)
            .await?;
    }
    Ok(())
}

async fn hashes_only(archive: &BackupReader, tracker: &Tracker) -> Result<()> {
    tracker.expect(archive.manifest.bytes());
    tracker.step("checking hashes");
    let check = |(path, stored): (String, _)| async move {
        archive
            .stream_as_stored(&path, stored, async |piece| {
                tracker.moved(0, piece.len() as i64)
            })
            .await
    };
    futures::stream::iter(archive.manifest.objects())
        .map(Ok)
        .try_for_each_concurrent(CHUNKS_AT_ONCE, check)
        .await
}

async fn check_chunk(
    archive: &BackupReader,
    paths: &layout::DatabasePaths,
    chunk: &Chunk,
    tracker: &Tracker,
) -> Result<()> {
    let path = paths.chunk(chunk.file);
    let (content, limit) = (
        archive.read(&path, &chunk.stored).await?,
        chunk.text_bytes + chunk::END_BYTES,
    );
    let counted = tokio::task::spawn_blocking(move || count_lines(&content, limit))
        .await
        .map_err(Failure::internal)?;
    if counted.map_err(|error| damaged(format!("{path}: {error}")))?
        != (chunk.rows + chunk::END_LINES, limit)
    {
        return Err(damaged(format!(
            "{path} does not have the {} rows that the manifest records",
            chunk.rows
        )));
    }
    tracker.moved(chunk.rows, chunk.text_bytes);
    Ok(())
}

/// Lines and bytes, up to just past `limit`.
fn count_lines(content: &[u8], limit: i64) -> std::io::Result<(i64, i64)> {
    let (mut lines, mut bytes) = (0, 0);
    for piece in chunk::pieces(content)? {
        let piece = piece?;
        lines += memchr::memchr_iter(b'\n', &piece).count() as i64;
        bytes += piece.len() as i64;
        if bytes > limit {
            break;
        }
    }
    Ok((lines, bytes))
}
