//! An undo on a server that has masking rules. The values that come back are masked.

use std::sync::Arc;

use pg_core::{Failure, Result};
use pg_masking::RowMask;
use pg_repository::BackupReader;

use super::accident::cannot_undo;
use crate::physical::events::{Effect, Transaction};
use crate::restore::Request;
use crate::restore::live_rows::Table;
use crate::restore::masking::{self, DatabaseMask};
use crate::tables::Name;
use crate::tracker::Tracker;

/// The request's source must be a backup of the recovered database.
pub async fn check(
    request: &Request,
    database: &str,
    tracker: &Tracker,
) -> Result<Option<Arc<DatabaseMask>>> {
    let backup = BackupReader::open(request.source.clone()).await?;
    let databases = backup.manifest.databases.iter();
    let chosen = Vec::from_iter(databases.map(|source| (source, database.to_owned())));
    let masks = masking::check(request, &backup, &chosen, tracker).await?;
    Ok(masks.into_iter().flatten().next())
}

/// `table` and `columns` are named as on the recovered server.
pub fn of_columns(mask: &DatabaseMask, table: &Table, columns: &[String]) -> Result<RowMask> {
    let name = (table.name.schema.clone(), table.name.name.clone());
    let key = table.key().unwrap_or_default();
    let key = Vec::from_iter(key.iter().map(|(column, _)| column.name.clone()));
    let masks = mask
        .of_columns(&name, &key)?
        .zip(mask.of_columns(&name, columns)?);
    let Some((of_the_key, of_the_columns)) = masks else {
        return Err(lets_no_rows_in(&table.name.to_string()));
    };
    if key.iter().any(|column| of_the_key.masks(column)) {
        return Err(cannot_undo(format!(
            "the key of {} is masked, so the old rows would not match the live ones",
            table.name
        )));
    }
    Ok(of_the_columns)
}

pub fn dropped_tables(transaction: &Transaction) -> Vec<Name> {
    let effects = transaction.effects.iter();
    let dropped = effects.filter(|one| one.effect == Effect::Dropped);
    dropped
        .map(|one| (one.table.schema.clone(), one.table.name.clone()))
        .collect()
}

/// A dropped table would come back without its rows.
pub fn refuse_empty_tables(mask: &DatabaseMask, dropped: &[Name]) -> Result<()> {
    match dropped.iter().find(|table| mask.leaves_out_rows_of(table)) {
        Some((schema, name)) => Err(lets_no_rows_in(&format!("{schema}.{name}"))),
        None => Ok(()),
    }
}

/// An update is undone by setting every column, also those that it left alone.
pub fn refuse_masked_update(mask: &RowMask, table: &Table, columns: &[String]) -> Result<()> {
    match columns.iter().find(|column| mask.masks(column)) {
        Some(column) => Err(cannot_undo(format!(
            "column {column:?} of {} is masked, so its live values would be overwritten with masks",
            table.name
        ))),
        None => Ok(()),
    }
}

fn lets_no_rows_in(table: &str) -> Failure {
    cannot_undo(format!("the masking rules let no rows of {table} in"))
}
