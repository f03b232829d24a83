//! Comparing a restored database's rows with the backup's, each read anew.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt};
use pg_core::{Failure, Reason, Result, text};
use pg_repository::BackupReader;
use pg_repository::format::manifest::{Chunk, Database, Table};
use pg_repository::format::{chunk, damaged, layout};

use super::digest::{Digest, Hasher};
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};
use crate::tracker::Tracker;

const CHUNKS_AT_ONCE: usize = 3;

/// The table that a partition's rows count towards, since hashing may send them to another partition than before,
/// and an extension's condition on its table.
const ABOUT: &str = "
    SELECT coalesce(pg_partition_root(t.id), t.id)::text,
           coalesce((SELECT extcondition[array_position(extconfig, t.id::oid)] FROM pg_extension WHERE t.id = ANY (extconfig)), '')
    FROM (SELECT $1::text::regclass AS id) t";

pub async fn database(
    archive: &BackupReader,
    database: &Database,
    session: &Session,
    tracker: &Tracker,
) -> Result<()> {
    let (toc, encoding) = (archive.toc(database).await?, &database.locale.encoding);
    let statements = toc.copy_statements();
    let mut columns_of_roots = HashMap::new();
    let mut tables = Vec::new();
    for table in &database.tables {
        let about = session
            .query_one(ABOUT, &[&sql::qualified(&table.schema, &table.name)])
            .await
            .doing("find a restored table")?;
        let (root, condition): (String, String) = (about.get(0), about.get(1));
        let statement = table
            .chunks()
            .next()
            .and_then(|first| statements.get(layout::chunk_in_toc(first.file).as_bytes()));
        let columns = match statement {
            Some(statement) => Some(sql::copy_columns(
                &session.decode(statement, encoding).await?,
            )),
            None => None,
        };
        columns_of_roots.extend(columns.clone().map(|columns| (root.clone(), columns)));
        tables.push((table, root, condition, columns));
    }
    if let Some(locale) = &database.lc_monetary {
        session
            .execute("SELECT set_config('lc_monetary', $1, false)", &[locale])
            .await
            .doing("set lc_monetary")?;
    }
    tracker.step_of("comparing", tables.len());
    let mut sums: BTreeMap<_, [Digest; 2]> = BTreeMap::new();
    for (table, root, condition, columns) in tables {
        tracker.table(&table.label());
        // A partition that was empty may have rows now.
        let columns = columns
            .or_else(|| columns_of_roots.get(&root).cloned())
            .unwrap_or_default();
        let hasher = Hasher::new(
            sql::statements(&columns)
                .iter()
                .flat_map(|list| list.tokens())
                .filter(|token| *token != ","),
        );
        let from = sql::qualified(&table.schema, &table.name);
        let copy = format!(
            "COPY (SELECT {columns} FROM ONLY {from} {condition}\n) TO STDOUT (ENCODING {})",
            sql::literal(encoding)
        );
        let (stored, restored) = tokio::try_join!(
            of_backup(archive, database, table, &hasher),
            of_server(session, &copy, hasher.clone())
        )?;
        let sum = sums.entry(root).or_default();
        sum[0] += stored;
        sum[1] += restored;
        tracker.item_done();
    }
    let differing = sums
        .iter()
        .filter(|(_, [stored, restored])| stored != restored);
    let words: Vec<_> = differing
        .map(|(table, [a, b])| {
            format!(
                "{table} ({} in the backup, {} restored)",
                text::count(a.rows, "row"),
                b.rows
            )
        })
        .collect();
    if words.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "restored rows differ from the backup's in database {:?}: {}",
        database.name,
        text::some_of(&words)
    );
    Err(Failure::new(
        Reason::ContentDiffers,
        cause,
        "look for a function or an extension that changes them as they are restored",
    ))
}

async fn of_server(session: &Session, copy: &str, mut hasher: Hasher) -> Result<Digest> {
    let mut rows = std::pin::pin!(
        session
            .copy_out(copy)
            .await
            .doing("read a restored table")?
    );
    while let Some(row) = rows.try_next().await.doing("read a restored table")? {
        hasher.update(&row);
    }
    Ok(hasher.digest)
}

async fn of_backup(
    archive: &BackupReader,
    database: &Database,
    table: &Table,
    hasher: &Hasher,
) -> Result<Digest> {
    let of_chunk = |chunk: &Chunk| {
        let (
            path,
            Chunk {
                stored, text_bytes, ..
            },
            mut hasher,
        ) = (
            database.paths().chunk(chunk.file),
            chunk.clone(),
            hasher.clone(),
        );
        async move {
            let content = archive.read(&path, &stored).await?;
            let hash = move || {
                let mut left = text_bytes as usize;
                for piece in chunk::pieces(&content)? {
                    let piece = piece?;
                    hasher.update(&piece[..piece.len().min(left)]);
                    left = left.saturating_sub(piece.len());
                }
                Ok::<_, std::io::Error>(hasher.digest)
            };
            tokio::task::spawn_blocking(hash)
                .await
                .map_err(Failure::internal)?
                .map_err(|error| damaged(format!("{path}: {error}")))
        }
    };
    let (mut digests, mut sum) = (
        futures::stream::iter(table.chunks())
            .map(of_chunk)
            .buffer_unordered(CHUNKS_AT_ONCE),
        Digest::default(),
    );
    while let Some(digest) = digests.try_next().await? {
        sum += digest;
    }
    Ok(sum)
}
