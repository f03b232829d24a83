//! Moves a sequence past the rows that have come back, so that it gives none of their ids again.

use pg_core::Result;

use super::LiveRows;
use super::batch::Batch;
use crate::postgres::errors::Doing;

const ACTION: &str = "move a sequence past the restored rows";

/// The rising sequences that fill a column of integers.
const SEQUENCES: &str = "
    SELECT attname::text, seqrelid::regclass::text AS sequence, seqmax FROM pg_attribute, pg_sequence
    WHERE attrelid = $1 AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
      AND seqincrement > 0 AND seqrelid IN (
        SELECT objid FROM pg_depend
        WHERE (classid, refclassid) = ('pg_class'::regclass, 'pg_class'::regclass)
          AND (refobjid, refobjsubid) = (attrelid, attnum) AND deptype = 'i'
        UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid
        WHERE (classid, refclassid) = ('pg_attrdef'::regclass, 'pg_class'::regclass)
          AND (adrelid, adnum) = (attrelid, attnum))";

impl LiveRows<'_> {
    /// No rollback takes this back, and a gap in a sequence does no harm.
    pub async fn move_sequences_past(&self, batch: &Batch) -> Result<()> {
        for row in self
            .session
            .query(SEQUENCES, &[&batch.table.oid])
            .await
            .doing(ACTION)?
        {
            let Some(column) = batch
                .table
                .column(row.get("attname"))
                .map(|column| column.staged())
            else {
                continue;
            };
            let sequence: &str = row.get("sequence");
            let largest: i64 = row.get("seqmax");
            let statement = format!(
                "SELECT setval($1::text::regclass, highest) FROM {sequence},
                     (SELECT max({column}) AS highest FROM {} WHERE {column} <= $2::int8) rows
                 WHERE highest > last_value OR (highest = last_value AND NOT is_called)",
                batch.stage
            );
            let moved = self
                .session
                .query_opt(&statement, &[&sequence, &largest])
                .await;
            if let Some(moved) = moved.doing(ACTION)? {
                let value: i64 = moved.get(0);
                self.tracker.warn(format!(
                    "sequence {sequence} was behind the restored rows, and \
                     now goes on after {value}"
                ));
            }
        }
        Ok(())
    }
}
