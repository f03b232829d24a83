//! Loads the rows, in an order in which the tables' checks and generated columns come out right.
//!
//! ```text
//! source ──batches──▶ stages ──text──▶ COPY
//! ```
//!
//! `source` reads batches of rows ahead. In the `pipeline`, each session takes one batch at a time,
//! passes its text through the `stages`, and sends it to the server in `copy`. So several sessions
//! can load one table together.

mod batch;
mod checks;
mod copy;
mod generated;
mod pipeline;
mod source;
mod stages;

use std::cmp::Reverse;

use pg_core::{Result, text};
use pg_repository::format::layout;

pub use self::batch::Load;
use self::batch::{Transfer, Turn};
use super::context::Context;
use super::objects::{Creator, Worker, problems};
use super::plan::verdict::Problem;
use super::plan::{Loss, Step};
use crate::postgres::sql;

/// The tables that have rows to load, each with pg_dump's own COPY statement.
pub async fn loads(context: Context<'_>) -> Result<Vec<Load<'_>>> {
    let contents = context.contents;
    let statements = contents.toc.copy_statements();
    let mut loads = Vec::new();
    for table in contents.tables() {
        let Some(first_chunk) = table.chunks().next() else {
            continue;
        };
        let file = layout::chunk_in_toc(first_chunk.file);
        let statement = statements.get(file.as_bytes()).copied().unwrap_or_default();
        loads.push(Load {
            table,
            name: sql::qualified(&table.schema, &table.name),
            statement: contents.text(&context.claim.session, statement).await?,
            mask: contents.row_mask(table)?,
        });
    }
    Ok(loads)
}

#[derive(Default)]
pub struct Loaded {
    /// The steps that add the checks again that had to be dropped.
    pub dropped_checks: Vec<Step>,
    pub problems: Vec<Problem>,
    pub missing_rows: i64,
}

pub struct Loader<'a> {
    context: Context<'a>,
    /// In a live database, the tables that the restore may alter.
    new_tables: Option<&'a [String]>,
    /// What has rows left to load.
    transfers: Vec<Transfer<'a>>,
    loaded: Loaded,
}

impl<'a> Loader<'a> {
    pub fn new(
        context: Context<'a>,
        creator: &Creator,
        loads: Vec<Load<'a>>,
        new_tables: Option<&'a [String]>,
    ) -> Self {
        let mut transfers = Vec::new();
        let mut loaded = Loaded::default();
        for load in loads {
            if creator.is_missing(context.outline.head(load.table.entry)) {
                loaded.missing_rows += load.table.rows();
            } else {
                transfers.push(Transfer::new(context, load));
            }
        }
        Self {
            context,
            new_tables,
            transfers,
            loaded,
        }
    }

    /// Loads every table but those whose generated columns read other tables.
    pub async fn load_most(&mut self, workers: &[Worker]) -> Result<()> {
        self.context.tracker.step("loading rows");
        let in_turn = |turn| Vec::from_iter(self.transfers.iter().filter(|one| one.turn == turn));
        // An extension's tables have their foreign keys already. pg_dump has put them in an order
        // that satisfies those keys, and a single session keeps that order.
        pipeline::run(self.context, &in_turn(Turn::OfExtensions), &workers[..1]).await?;
        for transfer in in_turn(Turn::Early) {
            pipeline::run(self.context, &[transfer], workers).await?;
        }
        let mut ordinary = in_turn(Turn::Ordinary);
        ordinary.sort_by_cached_key(|transfer| Reverse(transfer.text_bytes_left()));
        pipeline::run(self.context, &ordinary, workers).await
    }

    /// A table whose rows were refused may have needed another table's. So it is tried again for as
    /// long as any rows go in, and then without the checks that are in its way.
    pub async fn load_the_rest(mut self, workers: &[Worker]) -> Result<Loaded> {
        let context = self.context;
        loop {
            let left: Vec<_> = self.transfers.iter().filter(|one| !one.is_done()).collect();
            if left.is_empty() {
                break;
            }
            context.tracker.step("loading rows");
            let rows_left = || left.iter().map(|one| one.rows_left()).sum::<i64>();
            let rows_before = rows_left();
            pipeline::run(context, &left, workers).await?;
            if rows_left() < rows_before {
                continue;
            }
            let checks =
                checks::drop_obstacles(context, &left, self.new_tables, &workers[0]).await?;
            if checks.is_empty() {
                break;
            }
            self.loaded.dropped_checks.extend(checks);
        }
        self.note_missing_rows();
        let unsettled = generated::compute_again(context, &self.transfers, &workers[0]).await?;
        self.loaded.problems.extend(unsettled);
        Ok(self.loaded)
    }

    fn note_missing_rows(&mut self) {
        for transfer in self.transfers.iter().filter(|one| !one.is_done()) {
            let missing = transfer.rows_left();
            self.loaded.missing_rows += missing;
            let Some(error) = transfer.destination.take_refusal() else {
                continue;
            };
            let table = transfer.table.label();
            let object = format!("{} of table {table}", text::count(missing, "row"));
            let mut problem = problems::new(self.context, object, &error, Loss::Rows);
            problem.skipped.sql = format!(
                "-- Remove the cause, and restore with: --table {} --into NAME",
                text::shell_word(&table)
            );
            self.loaded.problems.push(problem);
        }
    }
}
