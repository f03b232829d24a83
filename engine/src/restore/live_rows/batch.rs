//! The rows of one table that all get the same action, in a temporary table of the live database.
//!
//! That table has a number `n` for each row. For an update or a removal, `new_table`, `new_tid` and
//! `new_xid` say which version of the live row is meant. A second table lists the rows that are done.

use std::ops::Range;
use std::sync::Arc;

use pg_core::Result;

use super::PREPARE;
use super::table::{Column, ForeignKey, Table};
use crate::postgres::Session;
use crate::postgres::errors::Doing;

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Remove,
    Insert,
    Update,
}

#[derive(Clone)]
pub struct Batch {
    pub table: Arc<Table>,
    pub action: Action,
    pub stage: String,
    pub(super) done: String,
    pub(super) rows: i64,
    /// Every row's `n` is in it.
    pub(super) numbers: Range<i64>,
}

impl Batch {
    pub(super) async fn create(
        session: &Session,
        number: usize,
        table: &Arc<Table>,
        action: Action,
    ) -> Result<Self> {
        let batch = Self {
            table: table.clone(),
            action,
            stage: format!("pg_temp.kubectl_pg_rows_{number}"),
            done: format!("pg_temp.kubectl_pg_done_{number}"),
            rows: 0,
            numbers: 0..0,
        };
        let mut columns = vec!["0::int8 AS n".to_owned()];
        if action != Action::Insert {
            columns.push(
                "tableoid AS new_table, ctid AS new_tid, xmin AS new_xid, false AS \
                 may_change_key"
                    .into(),
            );
        }
        let values = batch.columns().iter();
        columns.extend(values.map(|column| format!("{} AS {}", column.in_sql(), column.staged())));
        let script = format!(
            "CREATE TEMP TABLE {} ON COMMIT DROP AS SELECT {} FROM {} WITH NO DATA;
             CREATE TEMP TABLE {} (n int8, was_back bool DEFAULT false) ON COMMIT DROP",
            batch.stage,
            columns.join(", "),
            table.in_sql(),
            batch.done
        );
        session
            .batch_execute(&script)
            .await
            .doing(&format!("prepare the rows of {}", table.name))?;
        Ok(batch)
    }

    /// The old values that it has.
    pub fn columns(&self) -> &[Column] {
        match self.action {
            Action::Remove => &[],
            _ => &self.table.columns,
        }
    }

    pub(super) async fn measure(&mut self, session: &Session) -> Result<()> {
        session
            .batch_execute(&format!("ANALYZE {}", self.stage))
            .await
            .doing(PREPARE)?;
        let query = format!(
            "SELECT count(*), coalesce(min(n), 0), coalesce(max(n), 0) + 1 FROM {}",
            self.stage
        );
        let row = session.query_one(&query, &[]).await.doing(PREPARE)?;
        self.rows = row.get(0);
        self.numbers = row.get(1)..row.get(2);
        Ok(())
    }
}

/// Tables that refer to each other in a circle stay in the order that they have.
pub(super) fn put_parents_first(batches: &mut Vec<Batch>, foreign_keys: &[ForeignKey]) {
    let mut waiting = std::mem::take(batches);
    while !waiting.is_empty() {
        let is_waiting = |oid: u32| waiting.iter().any(|batch| batch.table.oid == oid);
        let has_waiting_parent = |batch: &Batch| {
            let mut own = foreign_keys
                .iter()
                .filter(|key| key.child == batch.table.oid);
            own.any(|key| key.parent != key.child && is_waiting(key.parent))
        };
        let next = waiting.iter().position(|batch| !has_waiting_parent(batch));
        batches.push(waiting.remove(next.unwrap_or(0)));
    }
}
