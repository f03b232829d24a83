//! Reads the columns out of pg_dump's CREATE TABLE or CREATE TYPE. A column keeps only its type,
//! its collation, and the expression that generates it.

use crate::postgres::sql::{self, Statement};

const KEPT_CLAUSES: &[&str] = &["COLLATE", "GENERATED"];
const DROPPED_CLAUSES: &[&str] = &["CONSTRAINT", "DEFAULT", "NOT"];

struct Column {
    name: String,
    definition: String,
}

/// One item of the statement's list: a column, or a constraint of the table.
#[derive(Default)]
struct Item {
    /// The positions of its tokens that are not inside brackets.
    tokens: Vec<usize>,
    /// The position of the comma or bracket after it.
    end: usize,
}

/// The definitions of all the statements' columns. A later one replaces an earlier one of the same
/// name.
pub fn merge(statements: &[String]) -> Vec<String> {
    let mut merged: Vec<Column> = Vec::new();
    for column in statements.iter().flat_map(|script| columns_of(script)) {
        match merged.iter_mut().find(|known| known.name == column.name) {
            Some(known) => *known = column,
            None => merged.push(column),
        }
    }
    merged.into_iter().map(|column| column.definition).collect()
}

fn columns_of(script: &str) -> Vec<Column> {
    let statements = sql::statements(script);
    let Some(create) = statements.iter().find(|one| one.starts_with(&["CREATE"])) else {
        return Vec::new();
    };
    items(create)
        .iter()
        .filter_map(|item| column(create, item))
        .collect()
}

fn items(create: &Statement) -> Vec<Item> {
    let mut items = Vec::new();
    let mut item = Item::default();
    let mut depth = 0;
    for (at, token) in create.tokens().enumerate() {
        if depth == 1 && matches!(token, "," | ")") {
            item.end = at;
            items.push(std::mem::take(&mut item));
            if token == ")" {
                break;
            }
            continue;
        }
        if depth == 1 {
            item.tokens.push(at);
        }
        match token {
            "(" | "[" => depth += 1,
            ")" | "]" => depth -= 1,
            _ => {}
        }
    }
    items
}

/// `None` for a constraint of the table.
fn column(create: &Statement, item: &Item) -> Option<Column> {
    let is_one_of = |keywords: &[&str], at: usize| {
        let token = create.token(at).unwrap_or_default();
        keywords.contains(&token)
    };
    let starts_a_clause = |at: usize| is_one_of(KEPT_CLAUSES, at) || is_one_of(DROPPED_CLAUSES, at);
    let first = *item.tokens.first()?;
    if starts_a_clause(first) {
        return None;
    }
    // The first piece is the name and the type. Each further piece is a clause.
    let mut bounds = vec![first];
    bounds.extend(item.tokens.iter().filter(|&&at| starts_a_clause(at)));
    bounds.push(item.end);
    let kept: Vec<_> = bounds
        .windows(2)
        .map(|pair| pair[0]..pair[1])
        .filter(|piece| !is_one_of(DROPPED_CLAUSES, piece.start))
        .map(|piece| create.span(piece))
        .collect();
    Some(Column {
        name: create.name(first)?,
        definition: kept.join(" "),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_keeps_its_type_and_loses_its_default_and_constraints() {
        let table = r#"CREATE TABLE a."b (" (
            id numeric(10,2) DEFAULT f(ARRAY[1, 2], ',') NOT NULL,
            "NOT" text[] CONSTRAINT n NOT NULL COLLATE pg_catalog."C",
            twice integer GENERATED ALWAYS AS ((id * 2)) STORED NOT NULL,
            CONSTRAINT c CHECK ((id > 0))
        ) PARTITION BY LIST (id); ALTER TABLE x SET (a = 1);"#;
        let expected = [
            "id numeric(10,2)",
            r#""NOT" text[] COLLATE pg_catalog."C""#,
            "twice integer GENERATED ALWAYS AS ((id * 2)) STORED",
        ];
        assert_eq!(merge(&[table.into()]), expected);
        assert!(merge(&["CREATE TABLE a.none (\n);".into()]).is_empty());
    }

    #[test]
    fn a_child_redefines_a_column_in_the_place_that_its_parent_gave_it() {
        let parent = "CREATE TABLE a.parent (id integer, note text);";
        let child = "CREATE TABLE a.child (extra date, id bigint) INHERITS (a.parent);";
        assert_eq!(
            merge(&[parent.into(), child.into()]),
            ["id bigint", "note text", "extra date"]
        );
    }
}
