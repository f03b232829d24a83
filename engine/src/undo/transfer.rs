//! Copies old rows from the throwaway server into temporary tables of the live one.

use std::fmt::Write;

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use pg_core::Result;
use pg_masking::RowMask;

use super::accident::cannot_undo;
use super::masking;
use super::source::Source;
use super::versions::Step;
use crate::postgres::errors::{Doing, failure_of_copy};
use crate::postgres::{Session, sql};
use crate::restore::live_rows::{Action, Batch, Column, Table};
use crate::tracker::Tracker;

const ACTION: &str = "copy the old rows";
const ROWS_IN_A_QUERY: usize = 50_000;

/// Returns the number of rows.
pub async fn copy(
    source: &Source,
    query: &str,
    mask: Option<&RowMask>,
    live: &Session,
    table: &str,
) -> Result<i64> {
    let encoding = sql::literal(&source.encoding);
    let rows = source
        .session
        .copy_out(&format!("COPY ({query}) TO stdout (ENCODING {encoding})"))
        .await;
    let mut rows = std::pin::pin!(rows.doing(ACTION)?);
    let sink = live
        .copy_in::<_, Bytes>(&format!("COPY {table} FROM stdin (ENCODING {encoding})"))
        .await;
    let mut sink = std::pin::pin!(sink.doing(ACTION)?);
    let mut masking = mask.and_then(|mask| mask.stream(u64::MAX));
    while let Some(mut row) = rows.try_next().await.doing(ACTION)? {
        if let Some(masking) = &mut masking {
            row = masking.mask(&row)?.into();
        }
        sink.feed(row).await.doing(ACTION)?;
    }
    let rows = sink.finish().await;
    Ok(rows
        .map_err(|error| failure_of_copy(ACTION, &error))?
        .cast_signed())
}

/// `old_table` and `old_columns` are those of the batch, as the throwaway server names them.
pub async fn fill(
    source: &Source,
    old_table: &Table,
    old_columns: &[&Column],
    live: &Session,
    batch: &Batch,
    tracker: &Tracker,
) -> Result<()> {
    let root = batch.table.oid;
    let old_columns = old_columns.iter().take(batch.columns().len());
    let values: String = old_columns
        .clone()
        .map(|column| format!(", t.{}", column.in_sql()))
        .collect();
    let names = Vec::from_iter(old_columns.map(|column| column.name.clone()));
    let mask = source.row_mask(old_table, 1 + new_version(batch.action).len(), &names)?;
    let mask = mask.as_ref();
    if let Some(mask) = mask.filter(|_| batch.action == Action::Update) {
        masking::refuse_masked_update(mask, old_table, &names)?;
    }
    let mut copied = 0;
    let same_leaf = |a: &Step, b: &Step| a.old.map(|old| old.file) == b.old.map(|old| old.file);
    let of_leaves = source.rows(root, batch.action).chunk_by(same_leaf);
    for rows in of_leaves.flat_map(|rows| rows.chunks(ROWS_IN_A_QUERY)) {
        let query = query_by_places(source, rows, batch.action, copied, &values);
        if copy(source, &query, mask, live, &batch.stage).await? != rows.len() as i64 {
            return Err(cannot_undo(format!(
                "the recovered server lacks rows of {} that the WAL names",
                batch.table.name
            )));
        }
        copied += rows.len() as i64;
        tracker.moved(rows.len() as i64, 0);
    }
    let truncated = source.leaves_of(root).filter(|leaf| leaf.is_truncated());
    for leaf in truncated.filter(|_| batch.action == Action::Insert) {
        let query = format!(
            "SELECT {copied} + row_number() OVER (){values} FROM ONLY {} t",
            leaf.in_sql
        );
        copied += copy(source, &query, mask, live, &batch.stage).await?;
    }
    Ok(())
}

/// The fields of a batch between a row's number and its values.
fn new_version(action: Action) -> &'static [&'static str] {
    match action {
        Action::Insert => &[],
        _ => &["new_table", "new_tid", "new_xid", "may_change_key"],
    }
}

/// All the rows must have their old places in one leaf. The query has only numbers from the WAL.
fn query_by_places(
    source: &Source,
    rows: &[Step],
    action: Action,
    numbers_before: i64,
    values: &str,
) -> String {
    let mut old_tids = String::new();
    let mut tables = String::new();
    let mut tids = String::new();
    let mut xids = String::new();
    let mut may_change_keys = String::new();
    let add = |array: &mut String, item: std::fmt::Arguments| {
        let comma = if array.is_empty() { "" } else { "," };
        write!(array, "{comma}{item}").ok();
    };
    for row in rows {
        if let Some(old) = row.old {
            add(&mut old_tids, format_args!("\"{}\"", old.tid()));
        }
        if let Some((new, leaf)) = row.new.zip(source.leaf(row.new)) {
            add(&mut tables, format_args!("{}", leaf.oid));
            add(&mut tids, format_args!("\"{}\"", new.tid()));
            add(&mut xids, format_args!("{}", row.xid));
            add(
                &mut may_change_keys,
                format_args!("{}", u8::from(row.may_change_key)),
            );
        }
    }
    let new_version: String = new_version(action)
        .iter()
        .map(|field| format!(", p.{field}"))
        .collect();
    let old_version = match source.leaf(rows[0].old) {
        Some(leaf) => format!("JOIN ONLY {} t ON t.ctid = p.old_tid", leaf.in_sql),
        None => String::new(),
    };
    format!(
        "SELECT {numbers_before} + p.n{new_version}{values}
         FROM unnest('{{{old_tids}}}'::tid[], '{{{tables}}}'::oid[], '{{{tids}}}'::tid[], '{{{xids}}}'::xid[],
                     '{{{may_change_keys}}}'::bool[])
             WITH ORDINALITY AS p (old_tid, new_table, new_tid, new_xid, may_change_key, n) {old_version}"
    )
}
