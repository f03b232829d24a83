//! A masked restore. Its rules are checked against each database before anything is changed, and
//! `rows` then masks each batch on its way to the server.

mod check;
mod omissions;

use std::collections::HashMap;
use std::sync::Arc;

use pg_core::{Failure, Result, text};
use pg_masking::{Checked, Key, Plan, RowMask, Rules, Schema};
use pg_repository::format::layout;
use pg_repository::format::manifest::{Database, Table};
use pg_repository::format::outline::{Ids, Outline};
use pg_repository::format::toc::Toc;

pub use self::check::check;
use crate::tables::{Name, Reader};

const ALWAYS_LEFT_OUT: &str =
    "Large objects, user mappings, subscriptions and the passwords of roles are left out.";

/// The rules and the key of the server that is restored into.
#[derive(Clone)]
pub struct Mask {
    scope: Scope,
    rules: Arc<Rules>,
    key: Arc<Key>,
    fingerprint: String,
}

impl Mask {
    pub fn new(rules: &str, key: Key) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            scope: Scope::Backup,
            rules: Arc::new(Rules::parse(rules)?),
            fingerprint: key.fingerprint(rules),
            key: Arc::new(key),
        }))
    }

    pub(crate) fn for_scope(&self, scope: Scope) -> Arc<Self> {
        Arc::new(Self {
            scope,
            ..self.clone()
        })
    }
}

/// What the rules are checked against. In each, a value gets through only by a rule.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// All that the rules are for.
    Backup,
    /// Only the chosen databases of a recovered server, so a rule may match nothing.
    Moment,
    /// Likewise, and only the tables whose rows move need rules: the server has tables of its own.
    SomeTables,
}

/// What the rules mean for one database of a backup.
pub struct DatabaseMask {
    plan: Plan,
    places: HashMap<Name, usize>,
    /// By the id of a table's `TABLE DATA` entry.
    row_masks: HashMap<i32, RowMask>,
    /// The entries that are not restored, with the rows of the empty tables.
    pub left_out: Ids,
    pub fingerprint: String,
    /// For the restore's result.
    pub report: Vec<String>,
}

impl DatabaseMask {
    fn new(
        mask: &Mask,
        schema: &Schema,
        checked: &Checked,
        toc: &Toc,
        database: &Database,
    ) -> Result<Self> {
        let plan = Plan::new(checked, &mask.key);
        let names = schema.tables.iter();
        let names = names.map(|table| (table.schema.clone(), table.name.clone()));
        let outline = Outline::new(toc);
        let mut masked = Self {
            report: vec![format!(
                "The masking rules of database {:?} mask {}, and leave {} empty.",
                database.name,
                text::count(plan.masked_columns as i64, "column"),
                text::count(plan.empty_tables as i64, "table")
            )],
            places: names.zip(0..).collect(),
            row_masks: HashMap::new(),
            left_out: omissions::with_credentials(toc, &outline),
            fingerprint: mask.fingerprint.clone(),
            plan,
        };
        masked.report.push(ALWAYS_LEFT_OUT.into());
        masked.add_row_masks(toc, database)?;

        let refreshes = omissions::refreshes_from_elsewhere(toc, &outline);
        if !refreshes.is_empty() {
            let views = refreshes.iter().map(|&id| outline.head(id)).collect();
            masked.report.push(format!(
                "These read another server, so they are not refreshed: {}.",
                outline.labels(&views)
            ));
        }
        masked.left_out.extend(refreshes);
        Ok(masked)
    }

    fn add_row_masks(&mut self, toc: &Toc, database: &Database) -> Result<()> {
        let reader = Reader::new(toc);
        let with_data = toc.entries.iter().filter(|entry| entry.has_data);
        let by_file: HashMap<_, _> = with_data.map(|entry| (entry.file(), entry)).collect();
        for table in &database.tables {
            let Some(chunk) = table.chunks().next() else {
                continue;
            };
            let entry = by_file.get(layout::chunk_in_toc(chunk.file).as_bytes());
            let entry = entry.ok_or_else(|| has_no_mask(&table.label()))?;
            let place = self.place_of(&reader.name_of(entry))?;
            if self.plan.is_empty(place) {
                self.left_out.insert(table.entry);
            } else {
                let columns = reader.columns_in(entry.copy_statement());
                let row_mask = self.plan.row_mask(place, &columns)?;
                self.row_masks.insert(table.entry, row_mask);
            }
        }
        Ok(())
    }

    fn place_of(&self, table: &Name) -> Result<usize> {
        let place = self.places.get(table).copied();
        place.ok_or_else(|| has_no_mask(&format!("{}.{}", table.0, table.1)))
    }

    /// For the rows as the backup has them.
    pub fn of_rows(&self, table: &Table) -> Result<RowMask> {
        let row_mask = self.row_masks.get(&table.entry).cloned();
        row_mask.ok_or_else(|| has_no_mask(&table.label()))
    }

    pub fn leaves_out_rows_of(&self, table: &Name) -> bool {
        let place = self.places.get(table);
        place.is_some_and(|&place| self.plan.lacks_rows(place))
    }

    /// For rows that have these columns. `None` if the rules leave out any of the table's rows.
    pub fn of_columns(&self, table: &Name, columns: &[String]) -> Result<Option<RowMask>> {
        let place = self.place_of(table)?;
        if self.plan.lacks_rows(place) {
            return Ok(None);
        }
        self.plan.row_mask(place, columns).map(Some)
    }
}

fn has_no_mask(table: &str) -> Failure {
    Failure::internal(format!("no masking rule covers the rows of {table}"))
}
