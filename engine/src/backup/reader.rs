//! One connection's work on a range: reuse it, or read it and send its chunks.

use std::sync::Arc;

use futures::StreamExt;
use pg_core::{Failure, Result};
use pg_repository::format::chunk::{self, Sealed};
use pg_repository::format::manifest::{Pages, Proof, Range};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;
use xxhash_rust::xxh3::Xxh3;

use super::attempt::start_over;
use super::plan::TablePlan;
use super::queue::{Purpose, Unit};
use super::reuse::{self, Present, ReadReason};
use super::snapshot;
use super::transfers::{Outcome, Rows};
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};

/// Rows are gathered up to this size, which is zstd's block.
const BATCH: usize = 128 << 10;

/// Without statistics, the planner might scan a whole table for each of its ranges.
const SET_UP: &str = "
    SET LOCAL enable_seqscan = off; SET LOCAL enable_tidscan = on;
    SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off;
    SELECT set_config(name, 'view, foreign-table', true)
    FROM (VALUES ('restrict_nonsystem_relation_kind')) AS optional (name)
    WHERE current_setting(name, true) IS NOT NULL;
    SAVEPOINT idle";

pub struct Reader {
    rows: Arc<Rows>,
    writer: chunk::Writer,
    batch: Vec<u8>,
}

/// What reading a range gave.
#[derive(Default)]
struct Read {
    rows: i64,
    bytes: i64,
    content: Xxh3,
}

impl Reader {
    pub fn new(rows: Arc<Rows>) -> Result<Self> {
        Ok(Self {
            rows,
            writer: chunk::Writer::new().map_err(Failure::internal)?,
            batch: Vec::with_capacity(2 * BATCH),
        })
    }

    /// Prepares a session for `process`. After each range, that rolls back to the savepoint made
    /// here, which releases the range's locks.
    pub async fn prepare(session: &Session) -> Result<()> {
        session.batch_execute(SET_UP).await.doing("set up a reader")
    }

    pub async fn process(&mut self, session: &Session, unit: Unit) -> Result<()> {
        let rows = self.rows.clone();
        let table = &rows.tables[unit.table];
        let name = table.relation.sql();
        // NOWAIT, because a wait behind a session that waits for the leader would be a deadlock
        // that the server cannot detect.
        let lock = format!("LOCK TABLE ONLY {name} IN ACCESS SHARE MODE NOWAIT");
        // No lock stops two schemas from swapping names, and they may swap back before the last
        // check. So this gives one row only if the name still means the same table.
        let is_same = format!(
            "SELECT WHERE {}::regclass::oid = {}",
            sql::literal(&name),
            table.relation.oid
        );
        match session.simple_query(&format!("{lock}; {is_same}")).await {
            Ok(answers) => {
                let last = answers.last();
                let is_same_table = matches!(last, Some(SimpleQueryMessage::CommandComplete(1)));
                if !is_same_table {
                    let cause = format!("table {name} was renamed during the backup");
                    return Err(start_over(cause));
                }
                self.back_up(session, table, unit).await?;
            }
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                rows.queue.change(|queue| queue.hand_to_leader(unit))
            }
            Err(error) => return Err(unreadable(table, &error)),
        }
        session
            .batch_execute("ROLLBACK TO idle")
            .await
            .doing("let go of a table")
    }

    async fn back_up(&mut self, session: &Session, table: &TablePlan, unit: Unit) -> Result<()> {
        let rows = self.rows.clone();
        let pages = table.ranges[unit.range];
        rows.attempt.tracker.table(&table.relation.label());
        let versions = match table.shape {
            Some(_) => Some(row_versions(session, table, pages).await?),
            None => None,
        };
        let verdict = self.verdict(table, pages, versions.as_deref());
        if unit.purpose == Purpose::BackUp {
            let has_rows = verdict.as_ref().is_ok_and(|range| !range.chunks.is_empty());
            let random = rand::random::<u32>() as usize;
            rows.queue
                .change(|queue| queue.decide(unit, has_rows, random));
        }
        let reason = match (unit.purpose, verdict) {
            (Purpose::BackUp, Ok(earlier)) => return rows.copy(unit, earlier.clone()),
            (Purpose::Sample, verdict) => {
                return self.compare(session, table, unit, verdict.ok()).await;
            }
            (Purpose::BackUp, Err(reason)) => reason,
            (Purpose::Read, _) => ReadReason::CopyFailed,
        };
        let read = self.read(session, table, unit).await?;
        if let Some(versions) = &versions
            && !reuse::counts(versions, read.rows)
        {
            return Err(Failure::internal(format!(
                "two scans of table {:?} counted different rows",
                table.relation.label()
            )));
        }
        let proof = versions.map(|versions| Proof {
            versions,
            content: read.digest(),
            read_at: rows.snapshot_at,
        });
        rows.attempt
            .tracker
            .expect(read.bytes - table.estimated_bytes(pages));
        let range = Range {
            pages,
            proof,
            reused: false,
            chunks: Vec::new(),
        };
        rows.record(Outcome::Read(unit, range, reason));
        Ok(())
    }

    /// The earlier range that can be reused, or the reason to read this one.
    fn verdict<'a>(
        &self,
        table: &'a TablePlan,
        pages: Pages,
        versions: Option<&str>,
    ) -> Result<&'a Range, ReadReason> {
        let rows = &self.rows;
        let earlier = rows.earlier.as_ref().map_err(Clone::clone)?;
        let present = Present {
            lineage: rows.lineage.as_ref(),
            shape: table.shape.as_deref(),
            pages,
            versions,
            time: rows.snapshot_at,
            reread_after: chrono::TimeDelta::seconds(
                rows.attempt.request.reading.reread_after_seconds,
            ),
        };
        reuse::decide(present, earlier.lineage.as_ref(), table.earlier.as_ref())
    }

    /// Reads a range that is being reused. Disables reuse if its rows differ from the earlier ones,
    /// or if a stored chunk of it is damaged.
    async fn compare(
        &mut self,
        session: &Session,
        table: &TablePlan,
        unit: Unit,
        earlier: Option<&Range>,
    ) -> Result<()> {
        let content = self.read(session, table, unit).await?.digest();
        let earlier_proof = earlier.and_then(|range| range.proof.as_ref());
        let is_same = earlier_proof.is_some_and(|proof| proof.content == content);
        let cause = match earlier {
            Some(range) if is_same => {
                let Some(url) = self.rows.damaged_chunk(range).await else {
                    self.rows.queue.change(|queue| queue.finish(unit));
                    return Ok(());
                };
                format!(
                    "{url} does not match its SHA-256, so this is a full backup; check the store, \
                     and verify the incremental backups since the last full one"
                )
            }
            _ => format!(
                "rows of table {:?} differ from the previous backup though they looked unchanged, \
                 so this is a full backup; check the server for corruption, and do not rely on \
                 incremental backups since the last full one",
                table.relation.label()
            ),
        };
        self.rows.attempt.disable_reuse();
        Err(start_over(cause))
    }

    async fn read(&mut self, session: &Session, table: &TablePlan, unit: Unit) -> Result<Read> {
        let copy = table.copy(table.ranges[unit.range], &self.rows.encoding);
        let stream = session
            .copy_out(&copy)
            .await
            .map_err(|error| unreadable(table, &error))?;
        let mut stream = std::pin::pin!(stream);
        let mut read = Read::default();
        let mut batch = std::mem::take(&mut self.batch);
        let mut batch_rows = 0;
        // The protocol sends each row as one message.
        while let Some(row) = stream.next().await {
            let row = row.map_err(|error| unreadable(table, &error))?;
            if batch.len() + row.len() > BATCH {
                self.write_rows(&batch, batch_rows, unit, &mut read).await?;
                batch_rows = 0;
                batch.clear();
            }
            if row.len() > BATCH {
                self.write_rows(&row, 1, unit, &mut read).await?;
            } else {
                batch.extend_from_slice(&row);
                batch_rows += 1;
            }
        }
        self.write_rows(&batch, batch_rows, unit, &mut read).await?;
        batch.clear();
        self.batch = batch;
        let last = self.writer.seal();
        self.send(unit, last).await?;
        Ok(read)
    }

    async fn write_rows(
        &mut self,
        text: &[u8],
        rows: i64,
        unit: Unit,
        read: &mut Read,
    ) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        read.rows += rows;
        read.bytes += text.len() as i64;
        if self.rows.lineage.is_some() {
            read.content.update(text);
        }
        if unit.purpose != Purpose::Sample {
            let full = self.writer.write(text, rows);
            self.send(unit, full).await?;
            self.rows.attempt.tracker.moved(rows, text.len() as i64);
        }
        self.rows.attempt.throttle.wait(text.len()).await;
        Ok(())
    }

    async fn send(&mut self, unit: Unit, sealed: std::io::Result<Option<Sealed>>) -> Result<()> {
        match sealed.map_err(Failure::internal)? {
            Some(sealed) => self.rows.upload(unit, sealed).await,
            None => Ok(()),
        }
    }
}

impl Read {
    fn digest(&self) -> String {
        format!("{:032x}", self.content.digest128())
    }
}

/// The count and the hash of the row versions that the snapshot sees in a range.
async fn row_versions(session: &Session, table: &TablePlan, pages: Pages) -> Result<String> {
    let row = session
        .query_typed_one(&table.versions(pages), &[])
        .await
        .map_err(|error| unreadable(table, &error))?;
    Ok(row.get(0))
}

fn unreadable(table: &TablePlan, error: &tokio_postgres::Error) -> Failure {
    let failure = errors::failure(&format!("read table {:?}", table.relation.label()), error);
    if snapshot::is_gone(error) {
        start_over(failure.cause)
    } else {
        failure
    }
}
