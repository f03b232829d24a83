//! Planning a database's tables: which ones to read, in which ranges, and what they are compared
//! with in the previous backup.

use std::collections::{BTreeSet, HashMap};

use pg_core::{Failure, Reason, Result, names, text};
use pg_repository::format::manifest::{Pages, Table};
use pg_repository::format::toc::Entry;

use super::attempt::Attempt;
use super::catalog::{Catalog, Storage};
use super::plan::{self, TablePlan};
use super::relations::Relation;
use super::schema::Schema;
use crate::postgres::{Session, sql};

/// Locked tables by OID.
type LockedTables<'a> = HashMap<u32, (&'a Relation, &'a Storage)>;

/// pg_dump decides which tables' rows belong in the backup. `earlier` has the tables of the
/// previous incremental backup.
pub async fn plan(
    attempt: &Attempt,
    database: &str,
    observer: &Session,
    schema: &Schema,
    earlier: Vec<Table>,
) -> Result<Vec<TablePlan>> {
    let Schema {
        toc,
        leader,
        catalog,
        ..
    } = schema;
    let request = &attempt.request;
    let mut earlier: HashMap<_, _> = earlier
        .into_iter()
        .map(|table| (table.oid, table))
        .collect();
    let mut unplanned = LockedTables::new();
    for relation in &leader.locked {
        if let Some(storage) = catalog.tables.get(&relation.oid) {
            unplanned.insert(relation.oid, (relation, storage));
        }
    }
    // Before PostgreSQL 14, each range would be a scan of the whole table.
    let may_split = request.reading.split_tables && leader.session.major >= 14;
    let mut tables = Vec::new();
    for entry in toc.entries.iter().filter(|entry| entry.is("TABLE DATA")) {
        let Some((relation, storage)) = entry.oid().and_then(|oid| unplanned.remove(&oid)) else {
            return Err(not_locked(entry));
        };
        let encoding = &catalog.locale.encoding;
        let statement = observer.decode(entry.copy_statement(), encoding).await?;
        let columns = sql::copy_columns(&statement);
        let earlier = earlier.remove(&relation.oid);
        let earlier_length = earlier
            .as_ref()
            .and_then(|table| table.ranges.first()?.pages.end);
        let ranges = if may_split {
            plan::split(storage, earlier_length)
        } else {
            vec![Pages::default()]
        };
        tables.push(TablePlan {
            entry: entry.id,
            relation: relation.clone(),
            storage: storage.clone(),
            shape: shape(catalog, storage, &columns, &request.recipients.keys),
            ranges,
            columns,
            earlier,
        });
    }
    warn_of_missing_rows(attempt, database, catalog, unplanned);
    Ok(tables)
}

fn not_locked(entry: &Entry) -> Failure {
    let name = String::from_utf8_lossy(entry.tag());
    Failure::new(
        Reason::DatabaseError,
        format!("pg_dump lists rows of {name:?}, which is not a table that was locked"),
        "report this, naming the extensions that the database has",
    )
}

fn warn_of_missing_rows(
    attempt: &Attempt,
    database: &str,
    catalog: &Catalog,
    mut unplanned: LockedTables,
) {
    if attempt.request.selection.filter.is_exclusive() {
        unplanned.retain(|_, (_, storage)| storage.extension_condition.is_none());
    }
    if let Some(wanted) = &attempt.request.rows_of {
        unplanned.retain(|oid, _| wanted.contains(oid));
    }
    if unplanned.is_empty() {
        return;
    }
    let labels: BTreeSet<_> = unplanned
        .values()
        .map(|(relation, _)| format!("{:?}", relation.label()))
        .collect();
    let names = text::some_of(&Vec::from_iter(labels));
    let why = if catalog.is_standby {
        "a standby has no rows of unlogged tables"
    } else {
        "pg_dump leaves them out"
    };
    attempt.tracker.warn(format!(
        "the rows of {names} in database {database:?} are not in the backup: {why}"
    ));
}

/// A hash of all that decides the text of a table's stored rows. `None` if the table's ranges can
/// never be reused.
fn shape(
    catalog: &Catalog,
    storage: &Storage,
    columns: &str,
    recipients: &[String],
) -> Option<String> {
    let condition = storage.extension_condition.as_deref().unwrap_or_default();
    let is_filtered = !condition.is_empty();
    if catalog.lineage.is_none() || !storage.is_heap || !storage.is_logged || is_filtered {
        return None;
    }
    let types = catalog.types.describe(&storage.column_types)?;
    let Catalog {
        extensions,
        lc_monetary,
        locale,
        ..
    } = catalog;
    let all = serde_json::json!([
        storage.layout,
        columns,
        types,
        extensions,
        lc_monetary,
        locale.encoding,
        "zstd",
        recipients
    ]);
    Some(names::digest(&all.to_string(), 32))
}
