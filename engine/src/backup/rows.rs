//! Moving a database's rows: workers read ranges, the guard reads what they cannot lock, and transfers to and
//! within S3 run behind them.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::FutureExt;
use futures::future::BoxFuture;
use pg_core::sync::lock;
use pg_core::{Failure, Result};
use pg_repository::BackupFolder;
use pg_repository::format::chunk::Sealed;
use pg_repository::format::layout::DatabasePaths;
use pg_repository::format::manifest::{Chunk, Lineage, Range};
use rand::seq::IndexedRandom;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Attempt;
use super::contention::Contention;
use super::plan::TablePlan;
use super::queue::{Next, Purpose, Queue, Schedule, Unit};
use super::reader::Reader;
use super::reuse::Doubt;
use super::snapshot::{self, Guard};
use crate::workers;

/// What is to be read.
pub struct Plan {
    pub database: String,
    pub encoding: String,
    pub snapshot_at: DateTime<Utc>,
    pub lineage: Option<Lineage>,
    pub earlier: Result<Earlier, Doubt>,
    pub tables: Vec<TablePlan>,
}

/// The previous incremental backup of the database.
pub struct Earlier {
    pub url: BackupFolder,
    pub lineage: Option<Lineage>,
}

/// What the readers of one database share.
pub struct Rows {
    plan: Plan,
    pub attempt: Arc<Attempt>,
    pub queue: Queue,
    paths: DatabasePaths,
    transfers: mpsc::UnboundedSender<Transfer>,
}

impl std::ops::Deref for Rows {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

type Transfer = BoxFuture<'static, Result<Outcome>>;

pub enum Outcome {
    /// The range was reused, or else read for this reason. Chunks that were read arrive apart.
    Range(Unit, Range, Option<Doubt>),
    Chunk(Unit, Chunk),
    CopyFailed(Unit),
}

/// Gives each table's ranges, in the plan's order, and the guard that holds the locks at the end.
pub async fn back_up(
    attempt: &Arc<Attempt>,
    plan: Plan,
    guard: Guard,
    contention: &Contention,
    workers: usize,
) -> Result<(Vec<Vec<Range>>, Guard)> {
    let units = largest_first(&plan.tables);
    let workers = workers.min(units.len());
    let (transfers, mut sent) = mpsc::unbounded_channel();
    let paths = DatabasePaths::new(&plan.database);
    let rows = Arc::new(Rows {
        plan,
        attempt: attempt.clone(),
        queue: Queue::new(Schedule::new(units, workers)),
        paths,
        transfers,
    });

    let (postmaster, snapshot) = (guard.session.postmaster.clone(), guard.snapshot.clone());
    let workers = workers::all(
        (0..workers).map(|_| work(rows.clone(), postmaster.clone(), snapshot.clone())),
    );
    let mut reading =
        std::pin::pin!(async { tokio::try_join!(workers, stand_guard(&rows, guard, contention)) });
    let mut ledger = Ledger::new(&rows.tables);
    let (mut running, mut contested, mut guard) =
        (JoinSet::new(), contention.tables.subscribe(), None);
    loop {
        tokio::select! {
            Some(transfer) = sent.recv(), if guard.is_none() || !sent.is_empty() => drop(running.spawn(transfer)),
            Some(outcome) = running.join_next() => ledger.enter(&rows, outcome.map_err(Failure::internal)??),
            Ok(()) = contested.changed(), if guard.is_none() => {
                let tables = contested.borrow().iter().copied().collect();
                rows.queue.change(|queue| queue.contest(tables));
            }
            done = &mut reading, if guard.is_none() => guard = Some(done?.1),
            else => break,
        }
    }
    Ok((
        ledger.close()?,
        guard.ok_or_else(|| Failure::internal("the readers did not finish"))?,
    ))
}

fn largest_first(tables: &[TablePlan]) -> Vec<Unit> {
    let mut units = Vec::new();
    for (table, plan) in tables.iter().enumerate() {
        units.extend((0..plan.ranges.len()).map(|range| Unit {
            oid: plan.relation.oid,
            table,
            range,
            purpose: Purpose::BackUp,
        }));
    }
    // Sizes within a factor of two count as equal, so that a table's ranges stay together and in order.
    let size = |unit: &Unit| {
        tables[unit.table]
            .weight(tables[unit.table].ranges[unit.range])
            .max(1)
            .ilog2()
    };
    units.sort_by_key(|unit| std::cmp::Reverse(size(unit)));
    units
}

async fn work(rows: Arc<Rows>, postmaster: String, snapshot: String) -> Result<()> {
    let session = match snapshot::join(
        &postmaster,
        &snapshot,
        &rows.attempt.request.server,
        &rows.database,
    )
    .await
    {
        Ok(session) => session,
        Err(failure) => {
            rows.attempt
                .tracker
                .warn(format!("went on with fewer connections: {}", failure.cause));
            rows.queue.change(Schedule::lose_worker);
            return Ok(());
        }
    };
    Reader::prepare(&session).await?;
    let mut reader = Reader::new(rows.clone())?;
    while let Next::Read(unit) = rows.queue.next(Schedule::for_worker).await {
        reader.process(&session, unit).await?;
    }
    Ok(())
}

async fn stand_guard(rows: &Arc<Rows>, mut guard: Guard, contention: &Contention) -> Result<Guard> {
    Reader::prepare(&guard.session).await?;
    let mut reader = Reader::new(rows.clone())?;
    loop {
        match rows.queue.next(Schedule::for_guard).await {
            Next::Read(unit) => reader.process(&guard.session, unit).await?,
            Next::LetGo(keep) => {
                let keep = guard
                    .locked
                    .iter()
                    .filter(|table| keep.contains(&table.oid))
                    .cloned()
                    .collect();
                // If this fails the old guard goes on, and the next look at the locks asks again.
                if let Ok(successor) = guard
                    .successor(&rows.attempt.request.server, &rows.database, keep)
                    .await
                {
                    // The old one must have held its locks up to now, for the tables that are already read.
                    guard.check_locks().await?;
                    Reader::prepare(&successor.session).await?;
                    contention.guard.send_replace(successor.session.pid);
                    guard = successor;
                }
            }
            Next::Finished => return Ok(guard),
        }
    }
}

impl Rows {
    fn send(&self, transfer: impl Future<Output = Result<Outcome>> + Send + 'static) {
        // The receiver is gone only once the backup has failed.
        self.transfers.send(transfer.boxed()).ok();
    }

    pub fn record(&self, outcome: Outcome) {
        self.send(std::future::ready(Ok(outcome)));
    }

    /// Waits only until there is room for the chunk.
    pub async fn upload(self: &Arc<Self>, unit: Unit, sealed: Sealed) -> Result<()> {
        let room = self.attempt.folder.room_for(sealed.content.len()).await?;
        let (rows, file) = (self.clone(), self.attempt.folder.next_file());
        self.send(async move {
            let _room = room;
            Ok(Outcome::Chunk(
                unit,
                rows.attempt
                    .folder
                    .put_chunk(&rows.paths, file, sealed)
                    .await?,
            ))
        });
        Ok(())
    }

    /// Downloads one chunk of the earlier backup's range, and names it if it is damaged.
    pub async fn damaged_chunk(&self, range: &Range) -> Option<String> {
        let from = &self.earlier.as_ref().ok()?.url;
        let chunk = range.chunks.choose(&mut rand::rng())?;
        self.attempt
            .folder
            .damaged_source(from, &self.paths, chunk)
            .await
    }

    pub fn copy(self: &Arc<Self>, unit: Unit, earlier: Range) -> Result<()> {
        let from = self
            .earlier
            .as_ref()
            .map_err(|_| Failure::internal("there is no backup to copy from"))?
            .url
            .clone();
        let rows = self.clone();
        self.send(async move {
            Ok(
                match rows
                    .attempt
                    .folder
                    .copy_chunks(&from, &rows.paths, &earlier.chunks)
                    .await
                {
                    Ok(chunks) => Outcome::Range(
                        unit,
                        Range {
                            chunks,
                            reused: true,
                            ..earlier
                        },
                        None,
                    ),
                    Err(_) => Outcome::CopyFailed(unit),
                },
            )
        });
        Ok(())
    }
}

/// For each range of the plan: its record, once it has one, and the chunks that were read for it.
struct Ledger(Vec<Vec<(Option<Range>, Vec<Chunk>)>>);

impl Ledger {
    fn new(tables: &[TablePlan]) -> Self {
        Self(
            tables
                .iter()
                .map(|table| vec![Default::default(); table.ranges.len()])
                .collect(),
        )
    }

    fn enter(&mut self, rows: &Rows, outcome: Outcome) {
        match outcome {
            Outcome::Chunk(unit, chunk) => self.0[unit.table][unit.range].1.push(chunk),
            Outcome::CopyFailed(unit) => rows.queue.change(|queue| {
                queue.add(Unit {
                    purpose: Purpose::Read,
                    ..unit
                });
                queue.finish(unit);
            }),
            Outcome::Range(unit, range, doubt) => {
                if range.reused {
                    let bytes = range.chunks.iter().map(|chunk| chunk.text_bytes).sum();
                    rows.attempt
                        .tracker
                        .moved(range.chunks.iter().map(|chunk| chunk.rows).sum(), bytes);
                    rows.attempt
                        .tracker
                        .expect(bytes - rows.tables[unit.table].weight(range.pages));
                }
                lock(&rows.attempt.tally).add(doubt);
                self.0[unit.table][unit.range].0 = Some(range);
                rows.queue.change(|queue| queue.finish(unit));
            }
        }
    }

    fn close(self) -> Result<Vec<Vec<Range>>> {
        let complete = |(range, mut chunks): (Option<Range>, Vec<Chunk>)| {
            let mut range =
                range.ok_or_else(|| Failure::internal("a range was neither read nor copied"))?;
            chunks.sort_by_key(|chunk| chunk.file);
            range.chunks.extend(chunks);
            Ok(range)
        };
        self.0
            .into_iter()
            .map(|table| table.into_iter().map(complete).collect())
            .collect()
    }
}
