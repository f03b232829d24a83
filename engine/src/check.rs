//! Checking a backup without a server. Every object's hash is checked. If the chunks can be
//! decrypted, their rows are counted too.

use futures::{StreamExt, TryStreamExt};
use pg_core::{Failure, Result};
use pg_repository::BackupReader;
use pg_repository::format::manifest::{Chunk, Database};
use pg_repository::format::{chunk, layout, malformed};

use crate::tracker::Tracker;

const CHUNKS_AT_ONCE: usize = 4;

pub async fn run(backup: &BackupReader, tracker: &Tracker) -> Result<()> {
    let manifest = &backup.manifest;
    if !backup.can_read_content() {
        return check_hashes(backup, tracker).await;
    }
    let databases = manifest.databases.iter();
    tracker.expect(databases.map(Database::bytes_to_move).sum());
    backup.read(layout::ROLES, &manifest.roles).await?;
    for database in &manifest.databases {
        tracker.database(Some(&database.name));
        tracker.step("checking");
        let paths = &database.paths();
        backup.toc(database).await?;
        backup.read(&paths.settings(), &database.settings).await?;
        if let Some(stored) = &database.large_objects {
            backup
                .stream(&paths.large_objects(), stored, async |piece| {
                    tracker.moved(0, piece.len() as i64)
                })
                .await?;
        }
        let check = |chunk| check_chunk(backup, paths, chunk, tracker);
        futures::stream::iter(database.chunks())
            .map(Ok)
            .try_for_each_concurrent(CHUNKS_AT_ONCE, check)
            .await?;
    }
    Ok(())
}

async fn check_hashes(backup: &BackupReader, tracker: &Tracker) -> Result<()> {
    tracker.expect(backup.manifest.bytes());
    tracker.step("checking hashes");
    let check = |(path, stored): (String, _)| async move {
        backup
            .stream_as_stored(&path, stored, async |piece| {
                tracker.moved(0, piece.len() as i64)
            })
            .await
    };
    futures::stream::iter(backup.manifest.objects())
        .map(Ok)
        .try_for_each_concurrent(CHUNKS_AT_ONCE, check)
        .await
}

async fn check_chunk(
    backup: &BackupReader,
    paths: &layout::DatabasePaths,
    chunk: &Chunk,
    tracker: &Tracker,
) -> Result<()> {
    let path = paths.chunk(chunk.file);
    let content = backup.read(&path, &chunk.stored).await?;
    let expected = TextSize {
        lines: chunk.rows + chunk::END_LINES,
        bytes: chunk.text_bytes + chunk::END_BYTES,
    };
    let found = tokio::task::spawn_blocking(move || measure(&content, expected.bytes))
        .await
        .map_err(Failure::internal)?
        .map_err(|error| malformed(format!("{path}: {error}")))?;
    if found != expected {
        return Err(malformed(format!(
            "{path} does not have the {} rows that the manifest records",
            chunk.rows
        )));
    }
    tracker.moved(chunk.rows, chunk.text_bytes);
    Ok(())
}

#[derive(Clone, Copy, Default, PartialEq)]
struct TextSize {
    lines: i64,
    bytes: i64,
}

/// Decompresses a chunk and measures its text. Stops once the text is longer than `max_bytes`.
fn measure(content: &[u8], max_bytes: i64) -> std::io::Result<TextSize> {
    let mut size = TextSize::default();
    for piece in chunk::pieces(content)? {
        let piece = piece?;
        size.lines += memchr::memchr_iter(b'\n', &piece).count() as i64;
        size.bytes += piece.len() as i64;
        if size.bytes > max_bytes {
            break;
        }
    }
    Ok(size)
}
