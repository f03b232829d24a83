//! What happens to each table of a database, once its rules have no problem.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pg_core::{Failure, Reason, Result};

use crate::check::Checked;
use crate::encoding::Encoding;
use crate::key::Key;
use crate::rows::{FieldMask, RowMask};
use crate::rules::Rule;
use crate::schema::Schema;
use crate::values::Masker;

pub struct Plan {
    /// In the order of the schema's tables.
    tables: Vec<TablePlan>,
    /// A partitioned table counts once in these.
    pub masked_columns: usize,
    pub empty_tables: usize,
}

struct TablePlan {
    label: String,
    is_empty: bool,
    /// It is empty, or so is one of its partitions or of the tables that inherit from it.
    lacks_rows: bool,
    fields: BTreeMap<String, FieldMask>,
}

impl Plan {
    pub fn new(checked: &Checked, key: &Arc<Key>) -> Self {
        let assignment = &checked.assignment;
        let schema = assignment.schema;
        let masker = masker(schema, key);
        let mut masked_columns = BTreeSet::new();
        let mut tables = Vec::new();
        for (place, table) in schema.tables.iter().enumerate() {
            let label = table.label();
            let is_kept = |name: &String| assignment.rule(place, name) == Some(&Rule::Keep);
            let mut fields = BTreeMap::new();
            for column in &table.columns {
                let rule = match &column.generated_from {
                    Some(sources) if sources.iter().all(is_kept) => Some(&Rule::Keep),
                    Some(_) => Some(&Rule::Clear),
                    None => assignment.rule(place, &column.name),
                };
                let Some(rule) = rule else {
                    continue;
                };
                if *rule != Rule::Keep && column.generated_from.is_none() {
                    masked_columns.insert((schema.origin_of(place, &column.name), &column.name));
                }
                let field = FieldMask::new(&masker, &label, column, rule);
                fields.insert(column.name.clone(), field);
            }
            tables.push(TablePlan {
                label,
                is_empty: assignment.is_empty(place),
                lacks_rows: assignment.is_empty(place),
                fields,
            });
        }

        let mut empty_tables = 0;
        for (place, table) in schema.tables.iter().enumerate().rev() {
            for &parent in &table.parents {
                tables[parent].lacks_rows |= tables[place].lacks_rows;
            }
            let follows_a_parent = table.parents.iter().any(|&parent| tables[parent].is_empty);
            if tables[place].is_empty && !follows_a_parent {
                empty_tables += 1;
            }
        }
        Self {
            tables,
            masked_columns: masked_columns.len(),
            empty_tables,
        }
    }

    pub fn is_empty(&self, table: usize) -> bool {
        self.tables[table].is_empty
    }

    /// True if it is empty, or if one of the tables below it is.
    pub fn lacks_rows(&self, table: usize) -> bool {
        self.tables[table].lacks_rows
    }

    /// The mask for rows that have these columns, in this order. Fails unless each has a rule.
    pub fn row_mask(&self, table: usize, columns: &[String]) -> Result<RowMask> {
        let table = &self.tables[table];
        let mut fields = Vec::new();
        for name in columns {
            let field = table.fields.get(name).filter(|_| !table.is_empty);
            fields.push(field.cloned().ok_or_else(|| {
                Failure::new(
                    Reason::MaskRejected,
                    format!("no masking rule lets {}.{name} through", table.label),
                    "give the column a rule",
                )
            })?);
        }
        Ok(RowMask::new(&table.label, columns, fields))
    }
}

fn masker(schema: &Schema, key: &Arc<Key>) -> Masker {
    Masker {
        key: key.clone(),
        encoding: Encoding::named(&schema.encoding),
        folds_all_letters: schema.folds_all_letters,
    }
}
