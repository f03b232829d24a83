//! Takes pg_dump's CREATE TABLE or CREATE TYPE apart, into columns, defaults and checks.

use std::ops::Range;

use crate::postgres::sql::{self, Statement};

/// The words that start a clause of a column, or a constraint of the table.
const CLAUSES: &[&str] = &["COLLATE", "GENERATED", "CONSTRAINT", "DEFAULT", "NOT"];

#[derive(Default)]
pub struct TableDefinition {
    pub columns: Vec<Column>,
    pub checks: Vec<Check>,
    /// The whole script, without the defaults and the checks.
    pub bare: String,
}

pub struct Column {
    pub name: String,
    /// Only its name, its type, its collation, and the expression that generates it.
    pub plain: String,
    /// The clause `DEFAULT ...`.
    pub default: Option<String>,
}

pub struct Check {
    pub name: String,
    /// The clause `CONSTRAINT name CHECK ...`.
    pub clause: String,
}

/// One item of the statement's list: a column, or a constraint of the table.
struct Item {
    /// The positions of its tokens that are not inside brackets.
    tokens: Vec<usize>,
    /// The position of the comma or bracket after it.
    end: usize,
}

impl TableDefinition {
    pub fn parse(script: &str) -> Self {
        let mut definition = Self::default();
        let mut statements = sql::statements(script).into_iter();
        if let Some(create) = statements.next() {
            definition.read_create(&create);
        }
        for statement in statements {
            definition.bare += &format!("{};\n", statement.text());
        }
        definition
    }

    fn read_create(&mut self, create: &Statement) {
        let items = items(create);
        let mut bare_items = Vec::new();
        for item in &items {
            bare_items.extend(self.read_item(create, item));
        }
        self.bare = match (create.position("("), items.last()) {
            (Some(opening), Some(last)) => {
                let before = create.span(..=opening);
                let after = create.span(last.end..);
                format!("{before}{}{after};\n", bare_items.join(", "))
            }
            _ => format!("{};\n", create.text()),
        };
    }

    /// Returns what the bare table keeps of the item.
    fn read_item(&mut self, create: &Statement, item: &Item) -> Option<String> {
        let first = *item.tokens.first()?;
        let whole = create.span(first..item.end);
        if create.token(first + 2) == Some("CHECK") {
            self.checks.push(Check {
                name: create.name(first + 1)?,
                clause: whole.into(),
            });
            return None;
        }
        let keyword = |at: usize| create.token(at).unwrap_or_default();
        if CLAUSES.contains(&keyword(first)) {
            return Some(whole.into());
        }

        // The first piece is the name and the type. Each further piece is a clause.
        let mut bounds = vec![first];
        bounds.extend(
            item.tokens
                .iter()
                .filter(|&&at| CLAUSES.contains(&keyword(at))),
        );
        bounds.push(item.end);
        let pieces: Vec<Range<usize>> = bounds.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let without = |keywords: &[&str]| {
            let kept = pieces
                .iter()
                .filter(|piece| !keywords.contains(&keyword(piece.start)));
            let texts: Vec<_> = kept.map(|piece| create.span(piece.clone())).collect();
            texts.join(" ")
        };
        let default = pieces
            .iter()
            .find(|piece| keyword(piece.start) == "DEFAULT");
        self.columns.push(Column {
            name: create.name(first)?,
            plain: without(&["CONSTRAINT", "DEFAULT", "NOT"]),
            default: default.map(|piece| create.span(piece.clone()).into()),
        });
        Some(without(&["DEFAULT"]))
    }
}

/// The plain definitions of all the statements' columns. A later one replaces an earlier one of the
/// same name.
pub fn merge_columns(statements: &[String]) -> Vec<String> {
    let mut merged: Vec<Column> = Vec::new();
    for script in statements {
        for column in TableDefinition::parse(script).columns {
            match merged.iter_mut().find(|known| known.name == column.name) {
                Some(known) => *known = column,
                None => merged.push(column),
            }
        }
    }
    merged.into_iter().map(|column| column.plain).collect()
}

fn items(create: &Statement) -> Vec<Item> {
    let ranges = create
        .position("(")
        .into_iter()
        .flat_map(|at| create.list(at));
    let item = |range: Range<usize>| Item {
        end: range.end,
        tokens: create.outermost(range),
    };
    ranges.map(item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = r#"CREATE TABLE a."b (" (
        id numeric(10,2) DEFAULT f(ARRAY[1, 2], ',') NOT NULL,
        "NOT" text[] CONSTRAINT n NOT NULL COLLATE pg_catalog."C",
        twice integer GENERATED ALWAYS AS ((id * 2)) STORED NOT NULL,
        CONSTRAINT c CHECK ((id > 0))
    ) PARTITION BY LIST (id); ALTER TABLE x SET (a = 1);"#;

    #[test]
    fn a_column_keeps_its_type_and_loses_its_default_and_constraints() {
        let expected = [
            "id numeric(10,2)",
            r#""NOT" text[] COLLATE pg_catalog."C""#,
            "twice integer GENERATED ALWAYS AS ((id * 2)) STORED",
        ];
        assert_eq!(merge_columns(&[TABLE.into()]), expected);
        assert!(merge_columns(&["CREATE TABLE a.none (\n);".into()]).is_empty());
    }

    #[test]
    fn a_child_redefines_a_column_in_the_place_that_its_parent_gave_it() {
        let parent = "CREATE TABLE a.parent (id integer, note text);";
        let child = "CREATE TABLE a.child (extra date, id bigint) INHERITS (a.parent);";
        assert_eq!(
            merge_columns(&[parent.into(), child.into()]),
            ["id bigint", "note text", "extra date"]
        );
    }

    #[test]
    fn a_bare_table_lacks_only_its_defaults_and_checks() {
        let table = TableDefinition::parse(TABLE);
        let expected = concat!(
            r#"CREATE TABLE a."b (" (id numeric(10,2) NOT NULL, "#,
            r#""NOT" text[] CONSTRAINT n NOT NULL COLLATE pg_catalog."C", "#,
            "twice integer GENERATED ALWAYS AS ((id * 2)) STORED NOT NULL) ",
            "PARTITION BY LIST (id);\nALTER TABLE x SET (a = 1);\n",
        );
        assert_eq!(table.bare, expected);
        let default = table.columns[0].default.as_deref();
        assert_eq!(default, Some("DEFAULT f(ARRAY[1, 2], ',')"));
        assert_eq!(table.checks[0].clause, "CONSTRAINT c CHECK ((id > 0))");
    }
}
