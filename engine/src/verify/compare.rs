//! Comparing a restored database's rows with the backup's. Both are read again for this.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt};
use pg_core::{Failure, Reason, Result, text};
use pg_repository::BackupReader;
use pg_repository::format::manifest::{Chunk, Database, Table};
use pg_repository::format::{chunk, layout, malformed};

use super::digest::{Digest, Hasher};
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};
use crate::restore::{is_of_pg_cron, is_timescale_metadata};
use crate::tracker::Tracker;

const CHUNKS_AT_ONCE: usize = 3;

/// A table's partition root, and an extension's condition on the table. A partition's rows count
/// towards its root, since hash partitioning may put them in another partition than before.
const ROOT_AND_CONDITION: &str = "
    SELECT coalesce(pg_partition_root(t.id), t.id)::text AS root,
           coalesce((SELECT extcondition[array_position(extconfig, t.id::oid)]
                     FROM pg_extension WHERE t.id = ANY (extconfig)), '') AS condition
    FROM (SELECT $1::text::regclass AS id) t";

struct RestoredTable<'a> {
    table: &'a Table,
    root: String,
    /// An extension's `WHERE ...`, or empty.
    condition: String,
    /// `None` if the backup has no rows of the table.
    columns: Option<String>,
}

/// The digests of one table, with all its partitions.
#[derive(Default)]
struct Digests {
    stored: Digest,
    restored: Digest,
}

pub async fn database(
    archive: &BackupReader,
    database: &Database,
    session: &Session,
    tracker: &Tracker,
) -> Result<()> {
    for table in database.tables.iter().filter(|table| !is_comparable(table)) {
        of_backup(archive, database, table, &hasher_for("")).await?;
    }
    let tables = restored_tables(archive, database, session).await?;
    let mut columns_of_roots = HashMap::new();
    for table in &tables {
        if let Some(columns) = &table.columns {
            columns_of_roots.insert(table.root.clone(), columns.clone());
        }
    }
    if let Some(locale) = &database.lc_monetary {
        session
            .execute("SELECT set_config('lc_monetary', $1, false)", &[locale])
            .await
            .doing("set lc_monetary")?;
    }
    tracker.step_of("comparing", tables.len());
    let encoding = sql::literal(&database.locale.encoding);
    let mut sums: BTreeMap<String, Digests> = BTreeMap::new();
    for restored_table in tables {
        let RestoredTable {
            table,
            root,
            condition,
            columns,
        } = restored_table;
        tracker.table(&table.label());
        // A partition that was empty may have rows now.
        let columns = columns
            .or_else(|| columns_of_roots.get(&root).cloned())
            .unwrap_or_default();
        let hasher = hasher_for(&columns);
        let from = sql::qualified(&table.schema, &table.name);
        let copy = format!(
            "COPY (SELECT {columns} FROM ONLY {from} {condition}\n) \
             TO STDOUT (ENCODING {encoding})"
        );
        let (stored, restored) = tokio::try_join!(
            of_backup(archive, database, table, &hasher),
            of_server(session, &copy, hasher.clone())
        )?;
        let sum = sums.entry(root).or_default();
        sum.stored += stored;
        sum.restored += restored;
        tracker.item_done();
    }
    require_equal(&database.name, &sums)
}

/// A verification leaves pg_cron out, because its jobs would change the rows. Of a table that cannot
/// be compared, only the hashes are checked.
fn is_comparable(table: &Table) -> bool {
    !is_of_pg_cron(table) && !is_timescale_metadata(table)
}

async fn restored_tables<'a>(
    archive: &BackupReader,
    database: &'a Database,
    session: &Session,
) -> Result<Vec<RestoredTable<'a>>> {
    let toc = archive.toc(database).await?;
    let statements = toc.copy_statements();
    let mut tables = Vec::new();
    for table in database.tables.iter().filter(|table| is_comparable(table)) {
        let name = sql::qualified(&table.schema, &table.name);
        let row = session
            .query_one(ROOT_AND_CONDITION, &[&name])
            .await
            .doing("find a restored table")?;
        let first_file = table
            .chunks()
            .next()
            .map(|chunk| layout::chunk_in_toc(chunk.file));
        let columns = match first_file.and_then(|file| statements.get(file.as_bytes())) {
            Some(statement) => {
                let statement = session.decode(statement, &database.locale.encoding).await?;
                Some(sql::copy_columns(&statement))
            }
            None => None,
        };
        tables.push(RestoredTable {
            table,
            root: row.get("root"),
            condition: row.get("condition"),
            columns,
        });
    }
    Ok(tables)
}

/// `columns` is a list of column names in SQL.
fn hasher_for(columns: &str) -> Hasher {
    let lists = sql::statements(columns);
    let tokens = lists.iter().flat_map(|list| list.tokens());
    Hasher::new(tokens.filter(|token| *token != ","))
}

fn require_equal(database: &str, sums: &BTreeMap<String, Digests>) -> Result<()> {
    let mut differences = Vec::new();
    for (table, Digests { stored, restored }) in sums {
        if stored != restored {
            let stored = text::count(stored.rows, "row");
            let restored = restored.rows;
            differences.push(format!(
                "{table} ({stored} in the backup, {restored} restored)"
            ));
        }
    }
    if differences.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "restored rows differ from the backup's in database {database:?}: {}",
        text::some_of(&differences)
    );
    Err(Failure::new(
        Reason::ContentDiffers,
        cause,
        "look for a function or an extension that changes them as they are restored",
    ))
}

async fn of_server(session: &Session, copy: &str, mut hasher: Hasher) -> Result<Digest> {
    let action = "read a restored table";
    let rows = session.copy_out(copy).await.doing(action)?;
    let mut rows = std::pin::pin!(rows);
    while let Some(row) = rows.try_next().await.doing(action)? {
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
    let digest_of = |chunk: &Chunk| {
        let path = database.paths().chunk(chunk.file);
        of_chunk(archive, path, chunk.clone(), hasher.clone())
    };
    let mut digests = futures::stream::iter(table.chunks())
        .map(digest_of)
        .buffer_unordered(CHUNKS_AT_ONCE);
    let mut sum = Digest::default();
    while let Some(digest) = digests.try_next().await? {
        sum += digest;
    }
    Ok(sum)
}

async fn of_chunk(
    archive: &BackupReader,
    path: String,
    chunk: Chunk,
    hasher: Hasher,
) -> Result<Digest> {
    let content = archive.read(&path, &chunk.stored).await?;
    let text_bytes = chunk.text_bytes as usize;
    let hashing = tokio::task::spawn_blocking(move || hash_text(&content, text_bytes, hasher));
    let digest = hashing.await.map_err(Failure::internal)?;
    digest.map_err(|error| malformed(format!("{path}: {error}")))
}

/// Decompresses a chunk, and hashes its first `text_bytes`, which are its rows.
fn hash_text(content: &[u8], text_bytes: usize, mut hasher: Hasher) -> std::io::Result<Digest> {
    let mut remaining = text_bytes;
    for piece in chunk::pieces(content)? {
        let piece = piece?;
        let length = piece.len().min(remaining);
        hasher.update(&piece[..length]);
        remaining -= length;
    }
    Ok(hasher.digest)
}
