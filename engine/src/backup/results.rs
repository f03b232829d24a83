//! Collects the outcomes of reads and transfers into the ranges that the manifest lists.

use pg_core::sync::lock;
use pg_core::{Failure, Result};
use pg_repository::format::manifest::{Chunk, Range};

use super::plan::TablePlan;
use super::queue::{Purpose, Unit};
use super::transfers::{Outcome, Rows};

/// A result for each range of each table, in the plan's order.
pub struct RangeResults(Vec<Vec<RangeResult>>);

#[derive(Clone, Default)]
struct RangeResult {
    /// `None` until the range has been read or copied.
    range: Option<Range>,
    /// In the order in which their uploads finished.
    uploaded: Vec<Chunk>,
}

impl RangeResults {
    pub fn new(tables: &[TablePlan]) -> Self {
        let empty_results = |table: &TablePlan| vec![RangeResult::default(); table.ranges.len()];
        Self(tables.iter().map(empty_results).collect())
    }

    pub fn record(&mut self, rows: &Rows, outcome: Outcome) {
        match outcome {
            Outcome::Chunk(unit, chunk) => self.result_of(unit).uploaded.push(chunk),
            Outcome::CopyFailed(unit) => rows.queue.change(|queue| {
                queue.add(Unit {
                    purpose: Purpose::Read,
                    ..unit
                });
                queue.finish(unit);
            }),
            Outcome::Reused(unit, range) => {
                let row_count = range.chunks.iter().map(|chunk| chunk.rows).sum();
                let bytes = range.chunks.iter().map(|chunk| chunk.text_bytes).sum();
                let estimate = rows.tables[unit.table].estimated_bytes(range.pages);
                rows.attempt.tracker.moved(row_count, bytes);
                rows.attempt.tracker.expect(bytes - estimate);
                lock(&rows.attempt.reuse_counts).add_reused();
                self.finish(rows, unit, range);
            }
            Outcome::Read(unit, range, reason) => {
                lock(&rows.attempt.reuse_counts).add_read(reason);
                self.finish(rows, unit, range);
            }
        }
    }

    fn finish(&mut self, rows: &Rows, unit: Unit, range: Range) {
        self.result_of(unit).range = Some(range);
        rows.queue.change(|queue| queue.finish(unit));
    }

    fn result_of(&mut self, unit: Unit) -> &mut RangeResult {
        &mut self.0[unit.table][unit.range]
    }

    pub fn into_ranges(self) -> Result<Vec<Vec<Range>>> {
        let tables = self.0.into_iter();
        tables
            .map(|table| table.into_iter().map(RangeResult::into_range).collect())
            .collect()
    }
}

impl RangeResult {
    fn into_range(mut self) -> Result<Range> {
        let Some(mut range) = self.range else {
            return Err(Failure::internal("a range was neither read nor copied"));
        };
        self.uploaded.sort_by_key(|chunk| chunk.file);
        range.chunks.extend(self.uploaded);
        Ok(range)
    }
}
