//! One connection's work on a range: reuse it, or read it and send its chunks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::StreamExt;
use pg_core::{Failure, Result};
use pg_repository::format::chunk::{self, Sealed};
use pg_repository::format::manifest::{Pages, Proof, Range};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;
use xxhash_rust::xxh3::Xxh3;

use super::plan::TablePlan;
use super::queue::{Purpose, Unit};
use super::reuse::{self, Doubt, Present};
use super::rows::{Outcome, Rows};
use super::{snapshot, start_over};
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};

/// Rows are gathered up to this size, which is zstd's block.
const BATCH: usize = 128 << 10;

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

    /// Readies a session for `process`, which returns to this savepoint to drop the locks of each range.
    pub async fn prepare(session: &Session) -> Result<()> {
        // With no statistics, the planner may read a whole table for each of its ranges.
        let set_up = "SET LOCAL enable_seqscan = off; SET LOCAL enable_tidscan = on; SET LOCAL enable_indexscan = off;
                      SET LOCAL enable_bitmapscan = off;
                      SELECT set_config(name, 'view, foreign-table', true)
                      FROM (VALUES ('restrict_nonsystem_relation_kind')) AS optional (name)
                      WHERE current_setting(name, true) IS NOT NULL;
                      SAVEPOINT idle";
        session.batch_execute(set_up).await.doing("set up a reader")
    }

    pub async fn process(&mut self, session: &Session, unit: Unit) -> Result<()> {
        let rows = self.rows.clone();
        let table = &rows.tables[unit.table];
        // Waiting here, behind a session that waits for the guard, would be a deadlock that the server cannot see.
        let name = table.relation.sql();
        let lock = format!("LOCK TABLE ONLY {name} IN ACCESS SHARE MODE NOWAIT");
        // No lock stops two schemas from swapping names, and they may swap back before the last check.
        let is_same = format!(
            "SELECT WHERE {}::regclass::oid = {}",
            sql::literal(&name),
            table.relation.oid
        );
        match session.simple_query(&format!("{lock}; {is_same}")).await {
            Ok(answers)
                if matches!(answers.last(), Some(SimpleQueryMessage::CommandComplete(1))) =>
            {
                self.back_up(session, table, unit).await?
            }
            Ok(_) => {
                return Err(start_over(format!(
                    "table {name} was renamed during the backup"
                )));
            }
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                rows.queue.change(|q| q.hand_to_guard(unit))
            }
            Err(error) => return Err(unreadable(table, &error)),
        }
        session
            .batch_execute("ROLLBACK TO idle")
            .await
            .doing("let go of a table")
    }

    async fn back_up(&mut self, session: &Session, table: &TablePlan, unit: Unit) -> Result<()> {
        let (rows, pages) = (self.rows.clone(), table.ranges[unit.range]);
        rows.attempt.tracker.table(&table.relation.label());
        let versions = match table.shape {
            Some(_) => Some(
                session
                    .query_typed_one(&table.versions(pages), &[])
                    .await
                    .map_err(|e| unreadable(table, &e))?
                    .get::<_, String>(0),
            ),
            None => None,
        };
        let verdict = self.verdict(table, pages, versions.as_deref());
        if unit.purpose == Purpose::BackUp {
            let has_rows = verdict.as_ref().is_ok_and(|range| !range.chunks.is_empty());
            rows.queue
                .change(|queue| queue.decide(unit, has_rows, rand::random::<u32>() as usize));
        }
        let doubt = match (unit.purpose, verdict) {
            (Purpose::BackUp, Ok(earlier)) => return rows.copy(unit, earlier.clone()),
            (Purpose::Sample, verdict) => {
                return self.compare(session, table, unit, verdict.ok()).await;
            }
            (Purpose::BackUp, Err(doubt)) => doubt,
            (Purpose::Read, _) => Doubt::CopyFailed,
        };
        let read = self.read(session, table, unit).await?;
        if versions
            .as_ref()
            .is_some_and(|versions| !reuse::counts(versions, read.rows))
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
            .expect(read.bytes - table.weight(pages));
        rows.record(Outcome::Range(
            unit,
            Range {
                pages,
                proof,
                reused: false,
                chunks: Vec::new(),
            },
            Some(doubt),
        ));
        Ok(())
    }

    fn verdict<'a>(
        &self,
        table: &'a TablePlan,
        pages: Pages,
        versions: Option<&str>,
    ) -> Result<&'a Range, Doubt> {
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

    async fn compare(
        &mut self,
        session: &Session,
        table: &TablePlan,
        unit: Unit,
        earlier: Option<&Range>,
    ) -> Result<()> {
        let content = self.read(session, table, unit).await?.digest();
        let is_same = |range: &&Range| {
            range
                .proof
                .as_ref()
                .is_some_and(|proof| proof.content == content)
        };
        let cause = match earlier.filter(is_same) {
            None => format!(
                "rows of table {:?} differ from the previous backup though they looked unchanged, so this is a full \
                 backup; check the server for corruption, and do not rely on incremental backups since the last full one",
                table.relation.label()
            ),
            Some(range) => match self.rows.damaged_chunk(range).await {
                Some(url) => format!(
                    "{url} does not match its SHA-256, so this is a full backup; check the store, and verify the \
                     incremental backups since the last full one"
                ),
                None => {
                    self.rows.queue.change(|queue| queue.finish(unit));
                    return Ok(());
                }
            },
        };
        self.rows.attempt.distrust.store(true, Ordering::Relaxed);
        Err(start_over(cause))
    }

    async fn read(&mut self, session: &Session, table: &TablePlan, unit: Unit) -> Result<Read> {
        let copy = table.copy(table.ranges[unit.range], &self.rows.encoding);
        let mut stream = std::pin::pin!(
            session
                .copy_out(&copy)
                .await
                .map_err(|error| unreadable(table, &error))?
        );
        let (mut read, mut batch, mut batch_rows) =
            (Read::default(), std::mem::take(&mut self.batch), 0);
        // The protocol sends each row as one message.
        while let Some(row) = stream.next().await {
            let row = row.map_err(|error| unreadable(table, &error))?;
            if batch.len() + row.len() > BATCH {
                self.pass_on(&batch, std::mem::take(&mut batch_rows), unit, &mut read)
                    .await?;
                batch.clear();
            }
            if row.len() > BATCH {
                self.pass_on(&row, 1, unit, &mut read).await?;
            } else {
                batch.extend_from_slice(&row);
                batch_rows += 1;
            }
        }
        self.pass_on(&batch, batch_rows, unit, &mut read).await?;
        batch.clear();
        self.batch = batch;
        let last = self.writer.seal();
        self.send(unit, last).await?;
        Ok(read)
    }

    async fn pass_on(&mut self, text: &[u8], rows: i64, unit: Unit, read: &mut Read) -> Result<()> {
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
        self.rows.attempt.throttle.pay(text.len()).await;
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

fn unreadable(table: &TablePlan, error: &tokio_postgres::Error) -> Failure {
    let failure = errors::failure(&format!("read table {:?}", table.relation.label()), error);
    if snapshot::is_gone(error) {
        start_over(failure.cause)
    } else {
        failure
    }
}
