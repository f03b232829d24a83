//! The condition that chooses among a table's rows in the backup. A user's values are only ever its
//! parameters.

use std::collections::BTreeMap;

use pg_core::options::RowCondition;
use pg_core::patterns;
use pg_core::{Failure, Reason, Result, text};

use super::sources::Source;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::live_rows::{self, Column, LiveRows, Table};

/// It is about the row `staged`.
pub struct Wanted {
    pub condition: String,
    pub parameters: Vec<String>,
}

impl Wanted {
    pub async fn with_values(
        session: &Session,
        table: &Table,
        conditions: &[RowCondition],
    ) -> Result<Self> {
        let mut by_column = BTreeMap::<_, Vec<String>>::new();
        let mut parameters = Vec::new();
        for RowCondition { column, value } in conditions {
            let column = find_column(table, column)?;
            let cast = |number: usize| format!("CAST(${number}::text AS {})", column.type_in_sql);
            let trial = session
                .execute(&format!("SELECT {}", cast(1)), &[value])
                .await;
            trial
                .doing(&format!("compare column {:?}", column.name))
                .map_err(|failure| {
                    failure.with_hint(
                        "give the value as psql prints it, with no quotes of SQL around it",
                    )
                })?;
            parameters.push(value.clone());
            let equals = format!(
                "staged.{} {} {}",
                column.staged(),
                column.equality,
                cast(parameters.len())
            );
            by_column.entry(column.number).or_default().push(equals);
        }
        let mut all = vec!["true".to_owned()];
        all.extend(
            by_column
                .values()
                .map(|alternatives| format!("({})", alternatives.join(" OR "))),
        );
        Ok(Self {
            condition: all.join(" AND "),
            parameters,
        })
    }

    /// The rows that refer to any row that is about to come back.
    pub fn children(rows: &LiveRows, child: &Table) -> Self {
        let mut alternatives = vec!["false".to_owned()];
        for key in rows
            .foreign_keys
            .iter()
            .filter(|key| key.child == child.oid)
        {
            for parents in rows
                .batches
                .iter()
                .filter(|batch| batch.table.oid == key.parent)
            {
                let refers_to = live_rows::refers_to(key, child, parents);
                alternatives.extend(refers_to.map(|refers_to| {
                    format!(
                        "EXISTS (SELECT FROM {} parent WHERE {refers_to})",
                        parents.stage
                    )
                }));
            }
        }
        Self {
            condition: format!("({})", alternatives.join(" OR ")),
            parameters: Vec::new(),
        }
    }
}

/// The server would be sent a real value, and would compare it with masked ones.
pub fn refuse_masked_columns(
    table: &Table,
    conditions: &[RowCondition],
    parts: &[Source],
) -> Result<()> {
    for condition in conditions {
        let name = &find_column(table, &condition.column)?.name;
        let mut masks = parts.iter().filter_map(|part| part.mask.as_ref());
        if masks.any(|mask| mask.masks(name)) {
            return Err(Failure::new(
                Reason::MaskRejected,
                format!(
                    "column {name:?} of {} is masked, so --where cannot use it",
                    table.name
                ),
                "choose the rows by a column that is kept, such as their id",
            ));
        }
    }
    Ok(())
}

/// As it is typed, and then as SQL would read it.
fn find_column<'a>(table: &'a Table, typed: &str) -> Result<&'a Column> {
    let as_in_sql = || match patterns::name(typed)? {
        (None, name) => table.column(&name),
        _ => None,
    };
    table.column(typed).or_else(as_in_sql).ok_or_else(|| {
        let names = text::some_quoted(table.columns.iter().map(|column| &column.name));
        Failure::new(
            Reason::NoMatch,
            format!("table {} has no column {typed:?} in the backup", table.name),
            format!(
                "--where applies to each --table; for the tables that refer to one, use \
                 --with-children; this one has {names}"
            ),
        )
    })
}
