//! Unique keys and foreign keys, from the statements that create them.

use std::collections::HashMap;
use std::ops::Range;

use pg_masking::Schema;
use pg_masking::schema::{ForeignKey, Table, UniqueKey, Use};

use super::Name;
use super::columns::mentions;
use crate::postgres::sql::Statement;

/// Any other statement is passed over.
pub fn add(
    schema: &mut Schema,
    places: &HashMap<Name, usize>,
    statement: &Statement,
) -> Option<()> {
    let place_at = |at: usize| places.get(&statement.qualified_name(at)?).copied();
    let place = place_at(statement.position(".")? - 1)?;
    let name_at = if statement.starts_with(&["CREATE", "UNIQUE", "INDEX"]) {
        3
    } else if statement.starts_with(&["ALTER", "TABLE"]) {
        statement.position("CONSTRAINT")? + 1
    } else {
        return None;
    };
    let name = statement.name(name_at)?;
    let parts = statement.list(statement.position("(")?);

    match statement.token(name_at + 1)? {
        "ON" | "PRIMARY" | "UNIQUE" | "EXCLUDE" => {
            let table = &mut schema.tables[place];
            table
                .unique_keys
                .push(unique_key(name, table, statement, parts));
        }
        "FOREIGN" => {
            // REFERENCES schema.table(...)
            let keyword = statement.position("REFERENCES")?;
            let column = |part: Range<usize>| statement.name(part.end - 1);
            let own = parts.into_iter().filter_map(column);
            let referred_to = statement.list(keyword + 4).into_iter().filter_map(column);
            schema.foreign_keys.push(ForeignKey {
                name,
                child: place,
                parent: place_at(keyword + 1)?,
                columns: own.zip(referred_to).collect(),
                matches_fully: statement.position("FULL").is_some(),
            });
        }
        _ => {}
    }
    Some(())
}

fn unique_key(
    name: String,
    table: &Table,
    statement: &Statement,
    parts: Vec<Range<usize>>,
) -> UniqueKey {
    let mut key = UniqueKey {
        name,
        nulls_collide: statement.text().contains(" NULLS NOT DISTINCT"),
        ..Default::default()
    };
    for part in parts {
        let hides_nulls = |at| matches!(statement.token(at), Some("COALESCE" | "CASE" | "IS"));
        key.nulls_collide |= part.clone().any(hides_nulls);
        for (at, column) in mentions(table, statement, part.clone()) {
            let r#use = if has_another_operator(statement, part.clone()) {
                Use::Compared
            } else if at == part.start {
                Use::Whole
            } else {
                Use::InExpression
            };
            key.columns.push((column, r#use));
        }
    }

    let everything = statement.outermost(0..statement.token_count());
    let is_the_condition = |&at: &usize| statement.token(at) == Some("WHERE");
    if let Some(keyword) = everything.into_iter().find(is_the_condition) {
        key.is_partial = true;
        for (at, column) in mentions(table, statement, keyword..statement.token_count()) {
            let r#use = use_in_a_condition(statement.span(at + 1..));
            key.columns.extend(r#use.map(|r#use| (column, r#use)));
        }
    }
    key
}

/// In an exclusion constraint, as in `during WITH &&`, or in a temporal key.
fn has_another_operator(statement: &Statement, part: Range<usize>) -> bool {
    let text = statement.span(part.clone());
    let names_one = |at| matches!(statement.token(at), Some("WITH" | "WITHOUT"));
    let is_equality = text.ends_with("WITH =") || text.ends_with(".=)");
    statement.outermost(part).into_iter().any(names_one) && !is_equality
}

/// `after` is the text that follows the column. `None` if no rule can add a row to the key: nulls
/// and empty texts stay as they are.
fn use_in_a_condition(after: &str) -> Option<Use> {
    let after = after.strip_prefix(")::text ").unwrap_or(after);
    if after.starts_with("IS NOT NULL") || after.starts_with("<> ''::") {
        None
    } else if after.starts_with("IS NULL") {
        Some(Use::TestedForNull)
    } else {
        Some(Use::Compared)
    }
}
