//! A table's columns and its partition key, from the statements that create it.

use std::ops::Range;

use pg_masking::schema::{Column, Table};

use super::types::{self, Types};
use crate::postgres::sql::Statement;

/// An expression with one of these may give a value for a null. A dot is in the name of a function
/// that is not PostgreSQL's own.
const HIDE_NULLS: &[&str] = &[
    "COALESCE", "CASE", "IS", "GREATEST", "LEAST", "ARRAY", "ROW", "OR", ".",
];

/// The table has the columns that it inherits already.
pub fn add(table: &mut Table, statement: &Statement, types: &Types) {
    if statement.starts_with(&["CREATE"]) {
        add_created(table, statement, types);
    } else if let Some(keyword) = statement.position("COLUMN")
        && statement.span(keyword + 2..) == "SET NOT NULL"
    {
        forbid_null(table, statement.name(keyword + 1));
    }
}

fn add_created(table: &mut Table, create: &Statement, types: &Types) {
    let mut after_name = create.position(".").unwrap_or_default() + 2;
    if create.token(after_name) == Some("OF") {
        let composite = create.qualified_name(after_name + 1).unwrap_or_default();
        table.columns = types.attributes_of(&composite).to_vec();
        after_name += 4;
    }

    // An expression may name a column that comes later.
    let mut expressions = Vec::new();
    let mut checks = Vec::new();
    for item in create.list(after_name) {
        match (create.token(item.start), create.token(item.start + 2)) {
            (Some("CONSTRAINT"), Some("CHECK")) => checks.push(item),
            (Some("CONSTRAINT"), _) => forbid_null(table, create.name(item.start + 4)),
            (Some("NOT"), _) => forbid_null(table, create.name(item.start + 2)),
            _ => {
                let place = add_column(table, create, item.clone(), types);
                expressions.extend(generation(create, item).map(|tokens| (place, tokens)));
            }
        }
    }
    for (place, tokens) in expressions {
        let may_hide_nulls = |at| {
            create
                .token(at)
                .is_some_and(|word| HIDE_NULLS.contains(&word))
        };
        table.columns[place].may_hide_nulls = tokens.clone().any(may_hide_nulls);
        table.columns[place].generated_from = Some(names_in(table, create, tokens));
    }
    for check in checks {
        let condition = check.start + 2..check.end;
        if let [name] = &names_in(table, create, condition.clone())[..]
            && types::lists_values(create, condition)
            && let Some(column) = column_named(table, name)
        {
            column.has_listed_values = true;
        }
    }
    // PARTITION BY RANGE (...)
    if let Some(keyword) = create.position("PARTITION") {
        for part in create.list(keyword + 3) {
            table.partition_key.extend(names_in(table, create, part));
        }
    }
}

/// Returns its place. A typed table lists only a column's clauses, and not its type.
fn add_column(table: &mut Table, create: &Statement, item: Range<usize>, types: &Types) -> usize {
    let column = Column {
        name: create.name(item.start).unwrap_or_default(),
        ..types.column(create, item.start + 1..item.end)
    };
    let Some(place) = table.columns.iter().position(|one| one.name == column.name) else {
        table.columns.push(column);
        return table.columns.len() - 1;
    };
    table.columns[place].is_not_null |= column.is_not_null;
    place
}

/// The tokens of a generated column's expression.
fn generation(create: &Statement, item: Range<usize>) -> Option<Range<usize>> {
    let opens_it = |&at: &usize| create.span(at..at + 4) == "GENERATED ALWAYS AS (";
    let keyword = create.outermost(item).into_iter().find(opens_it)?;
    create.list(keyword + 3).pop()
}

fn forbid_null(table: &mut Table, name: Option<String>) {
    if let Some(column) = name.and_then(|name| column_named(table, &name)) {
        column.is_not_null = true;
    }
}

fn column_named<'a>(table: &'a mut Table, name: &str) -> Option<&'a mut Column> {
    table.columns.iter_mut().find(|column| column.name == name)
}

fn names_in(table: &Table, statement: &Statement, tokens: Range<usize>) -> Vec<String> {
    let mut names = Vec::from_iter(mentions(table, statement, tokens).map(|(_, name)| name));
    names.sort();
    names.dedup();
    names
}

/// The table's columns that an expression names, each with the position of its token.
pub fn mentions(
    table: &Table,
    statement: &Statement,
    tokens: Range<usize>,
) -> impl Iterator<Item = (usize, String)> {
    tokens.filter_map(|at| {
        let is_a_type_or_in_a_schema = matches!(statement.token(at - 1), Some(":" | "."));
        let is_a_function_or_a_schema = matches!(statement.token(at + 1), Some("(" | "."));
        let name = statement.name(at)?;
        let is_a_column = !is_a_type_or_in_a_schema && !is_a_function_or_a_schema;
        (is_a_column && table.column(&name).is_some()).then_some((at, name))
    })
}
