//! Fills a batch with the wanted rows that the live table lacks. The server holds only one chunk of the
//! others at a time.

use bytes::Bytes;
use futures::SinkExt;
use pg_core::Result;
use pg_repository::format::manifest::Chunk;
use pg_repository::format::{chunk, malformed};
use tokio_postgres::types::ToSql;

use super::sources::Source;
use super::wanted::Wanted;
use crate::postgres::errors::{Doing, failure_of_copy};
use crate::postgres::{Session, sql};
use crate::restore::contents::Contents;
use crate::restore::live_rows::{self, Batch, Column};
use crate::tracker::Tracker;

const CHUNK: &str = "pg_temp.kubectl_pg_chunk";

pub struct Loader<'a> {
    pub contents: &'a Contents<'a>,
    pub tracker: &'a Tracker,
    pub batch: Batch,
    pub parts: &'a [Source<'a>],
    /// How many the batch has.
    pub rows: i64,
    /// True once a row of the backup was found in the live table. Only a masked key is looked for.
    pub has_a_live_key: bool,
}

#[derive(Default)]
pub struct Loaded {
    pub matching: i64,
    /// Those of them that the batch has gained.
    pub missing: i64,
}

impl Loader<'_> {
    pub async fn load(
        &mut self,
        session: &Session,
        wanted: &Wanted,
        is_read: impl Fn(&Source) -> bool,
    ) -> Result<Loaded> {
        let action = format!("read the rows of {}", self.batch.table.name);
        let parameters = Vec::from_iter(
            wanted
                .parameters
                .iter()
                .map(|value| value as &(dyn ToSql + Sync)),
        );
        let mut loaded = Loaded::default();
        // A row has the same number each time that it is read, and so is taken only once.
        let mut rows_before = 0;
        for part in self.parts {
            if !is_read(part) {
                rows_before += part.table.rows();
                continue;
            }
            self.tracker.table(&part.table.label());
            self.tracker
                .expect(part.table.chunks().map(|chunk| chunk.text_bytes).sum());
            session
                .batch_execute(&self.create_table_for(part))
                .await
                .doing(&action)?;
            for chunk in part.table.chunks() {
                self.copy(session, part, chunk, &action).await?;
                if self.masks_the_key() && !self.has_a_live_key {
                    let query = self.finds_a_live_key();
                    self.has_a_live_key = session.is_true(&query, &[], &action).await?;
                }
                let statement = self.take_missing(wanted, rows_before);
                let counts = session
                    .query_one(&statement, &parameters)
                    .await
                    .doing(&action)?;
                loaded.matching += counts.get::<_, i64>("matching");
                loaded.missing += counts.get::<_, i64>("missing");
                session
                    .batch_execute(&format!("TRUNCATE {CHUNK}"))
                    .await
                    .doing(&action)?;
                rows_before += chunk.rows;
                self.tracker.moved(chunk.rows, chunk.text_bytes);
            }
            let tidy_up = format!("DROP TABLE {CHUNK}; ANALYZE {}", self.batch.stage);
            session.batch_execute(&tidy_up).await.doing(&action)?;
        }
        self.rows += loaded.missing;
        Ok(loaded)
    }

    /// True if the live keys were not masked as these are, so every row would seem to be missing.
    pub async fn has_other_masks(&self, session: &Session) -> Result<bool> {
        if !self.masks_the_key() || self.has_a_live_key || self.rows == 0 {
            return Ok(false);
        }
        let has_rows = format!("SELECT EXISTS (SELECT FROM {})", self.batch.table.in_sql());
        session
            .is_true(&has_rows, &[], "look at the live rows")
            .await
    }

    fn masks_the_key(&self) -> bool {
        let key = self.batch.table.key().unwrap_or_default();
        let mut masks = self.parts.iter().filter_map(|part| part.mask.as_ref());
        masks.any(|mask| key.iter().any(|(column, _)| mask.masks(&column.name)))
    }

    fn finds_a_live_key(&self) -> String {
        let table = &self.batch.table;
        format!(
            "SELECT EXISTS (SELECT FROM {CHUNK} staged JOIN {} live ON {})",
            table.in_sql(),
            live_rows::has_key_of(table).unwrap_or("false".into())
        )
    }

    fn create_table_for(&self, part: &Source) -> String {
        let table = &self.batch.table;
        let definition = |(place, name): (usize, &String)| match table.column(name) {
            Some(column) => format!("{} AS {}", column.in_sql(), column.staged()),
            None => format!("NULL::text AS unused_{place}"),
        };
        let columns = Vec::from_iter(part.columns.iter().enumerate().map(definition)).join(", ");
        format!(
            "CREATE TEMP TABLE {CHUNK} AS SELECT {columns} FROM {} WITH NO DATA",
            table.in_sql()
        )
    }

    async fn copy(
        &self,
        session: &Session,
        part: &Source<'_>,
        chunk: &Chunk,
        action: &str,
    ) -> Result<()> {
        let contents = self.contents;
        let path = contents.database.paths().chunk(chunk.file);
        let content = contents.backup.read(&path, &chunk.stored).await?;
        let statement = format!(
            "COPY {CHUNK} FROM stdin (ENCODING {})",
            sql::literal(&contents.encoding)
        );
        let mut sink = std::pin::pin!(
            session
                .copy_in::<_, Bytes>(&statement)
                .await
                .doing(action)?
        );
        let text_bytes = chunk.text_bytes.unsigned_abs();
        let mut masking = part.mask.as_ref().and_then(|mask| mask.stream(text_bytes));
        for piece in chunk::into_pieces(content) {
            let mut piece = piece.map_err(|error| malformed(format!("{path}: {error}")))?;
            if let Some(masking) = &mut masking {
                piece = masking.mask(&piece)?;
            }
            sink.send(piece.into()).await.doing(action)?;
        }
        let rows = sink.finish().await;
        if rows.map_err(|error| failure_of_copy(action, &error))? != chunk.rows.unsigned_abs() {
            return Err(malformed(format!(
                "{path} has other rows than the manifest records"
            )));
        }
        session
            .batch_execute(&format!("ANALYZE {CHUNK}"))
            .await
            .doing(action)
    }

    /// A child without a key is missing if its parent is.
    fn take_missing(&self, wanted: &Wanted, rows_before: i64) -> String {
        let Batch { table, stage, .. } = &self.batch;
        let is_missing = match live_rows::has_key_of(table) {
            Some(has_key) => format!(
                "NOT EXISTS (SELECT FROM {} live WHERE {has_key})",
                table.in_sql()
            ),
            None => "true".into(),
        };
        let mut columns = vec!["n".to_owned()];
        columns.extend(table.columns.iter().map(Column::staged));
        format!(
            "WITH matching AS (
                 SELECT * FROM (SELECT {rows_before} + row_number() OVER () AS n, *
                     FROM {CHUNK}) staged WHERE {}
             ), missing AS (
                 INSERT INTO {stage} SELECT {} FROM matching staged
                 WHERE {is_missing} AND NOT EXISTS (SELECT FROM {stage} taken
                     WHERE taken.n = staged.n) RETURNING n)
             SELECT (SELECT count(*) FROM matching) AS matching, (SELECT count(*) FROM missing) AS missing",
            wanted.condition,
            columns.join(", ")
        )
    }
}
