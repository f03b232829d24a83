//! From a type as pg_dump writes it to what masking must know of it.

use std::collections::HashMap;
use std::ops::Range;

use pg_masking::schema::{Column, Kind, Type};

use super::Name;
use crate::postgres::sql::{self, Statement};

/// The words that end the type of a column or a domain.
const CLAUSES: &[&str] = &["COLLATE", "GENERATED", "CONSTRAINT", "DEFAULT", "NOT"];
const LENGTH_OF_A_NAME: usize = 63;

/// The database's own types. pg_dump defines each after those that it is made of.
#[derive(Default)]
pub struct Types {
    /// A domain or an enum, as a column without a name.
    simple: HashMap<Name, Column>,
    composite: HashMap<Name, Vec<Column>>,
}

pub fn unknown() -> Type {
    Type {
        in_sql: "not known".into(),
        ..Default::default()
    }
}

impl Types {
    pub fn add(&mut self, name: Name, statement: &Statement) {
        let Some(keyword) = statement.position("AS") else {
            return;
        };
        let after = keyword + 1;
        if statement.starts_with(&["CREATE", "DOMAIN"]) {
            let mut domain = self.column(statement, after..statement.token_count());
            domain.has_listed_values |= lists_values(statement, after..statement.token_count());
            self.simple.insert(name, domain);
        } else if statement.token(after) == Some("ENUM") {
            let items = statement.list(after + 1).into_iter();
            let labels = items.filter_map(|item| sql::text_of_literal(statement.span(item)));
            let mut column = Column::default();
            column.r#type.kind = Kind::Enum(labels.collect());
            column.r#type.in_sql = statement.span(2..keyword).into();
            self.simple.insert(name, column);
        } else if statement.token(after) == Some("(") {
            let attribute = |item: Range<usize>| Column {
                name: statement.name(item.start).unwrap_or_default(),
                ..self.column(statement, item.start + 1..item.end)
            };
            let attributes = statement.list(after).into_iter().map(attribute).collect();
            self.composite.insert(name, attributes);
        }
    }

    pub fn attributes_of(&self, composite: &Name) -> &[Column] {
        self.composite.get(composite).map_or(&[], Vec::as_slice)
    }

    /// A column without a name, from the tokens of its type and its clauses.
    pub fn column(&self, statement: &Statement, tokens: Range<usize>) -> Column {
        let outermost = statement.outermost(tokens.clone());
        let is = |at: usize, word: &str| statement.token(at) == Some(word);
        let is_a_clause = |&&at: &&usize| CLAUSES.iter().any(|clause| is(at, clause));
        let mut end = outermost
            .iter()
            .find(is_a_clause)
            .map_or(tokens.end, |at| *at);
        let is_an_array = end > tokens.start && is(end - 1, "]");
        if is_an_array {
            end -= 2;
        }

        let mut column = self.element(statement, tokens.start..end);
        if is_an_array {
            column.r#type.array_levels += 1;
            column.is_not_null = false;
        }
        column.is_not_null |= outermost
            .iter()
            .any(|&at| is(at, "NOT") && is(at + 1, "NULL"));
        column
    }

    fn element(&self, statement: &Statement, tokens: Range<usize>) -> Column {
        let name = statement.qualified_name(tokens.start);
        if let Some(own) = name.as_ref().and_then(|name| self.simple.get(name)) {
            return own.clone();
        }
        let kind = match &name {
            Some((_, name)) if name == "citext" => Kind::Citext,
            Some(_) => Kind::Other,
            None => built_in(statement, tokens.clone()),
        };
        let of = Type {
            kind,
            in_sql: statement.span(tokens).into(),
            is_built_in: name.is_none(),
            array_levels: 0,
        };
        Column {
            r#type: of,
            ..Default::default()
        }
    }
}

fn built_in(statement: &Statement, tokens: Range<usize>) -> Kind {
    let words = Vec::from_iter(tokens.filter_map(|at| statement.token(at)));
    let text = |max_length, is_padded| Kind::Text {
        max_length,
        is_padded,
    };
    let length = words.iter().find_map(|word| word.parse().ok());
    match words[..] {
        ["text"] | ["character", "varying", ..] => text(length, false),
        ["character" | "bpchar", ..] => text(length, true),
        ["name"] => text(Some(LENGTH_OF_A_NAME), false),
        ["uuid"] => Kind::Uuid,
        ["bytea"] => Kind::Bytea,
        ["inet"] => Kind::Inet,
        ["smallint" | "integer" | "bigint" | "numeric", ..] => Kind::Number,
        ["date" | "timestamp", ..] => Kind::Date,
        ["json" | "jsonb"] => Kind::Json,
        [
            "boolean" | "real" | "double" | "money" | "time" | "interval" | "oid",
            ..,
        ] => Kind::Measure,
        _ => Kind::Other,
    }
}

/// True for a check that is only `x = ANY (ARRAY[...])`, as `x IN (...)` is printed.
pub fn lists_values(statement: &Statement, tokens: Range<usize>) -> bool {
    /// Beside its values, the list has only these, in its casts.
    const IN_THE_LIST: &[&str] = &["[", "]", ",", ":", "text", "character", "varying", "bpchar"];

    let words = tokens.filter_map(|at| statement.token(at));
    let check = words.skip_while(|word| *word != "CHECK");
    let check = Vec::from_iter(check.filter(|word| !matches!(*word, "(" | ")")));
    let after_the_column = match check.get(2..) {
        Some([":", ":", "text", rest @ ..]) | Some(rest) => rest,
        None => return false,
    };
    let ["=", "ANY", "ARRAY", list @ ..] = after_the_column else {
        return false;
    };
    let is_in_a_list = |word: &&str| word.starts_with('\'') || IN_THE_LIST.contains(word);
    list.iter().all(is_in_a_list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_list_that_binds_every_row_counts_as_one() {
        let lists = |check: &str| {
            let script = format!("CHECK {check};");
            let statement = sql::statements(&script).into_iter().next().unwrap();
            lists_values(&statement, 0..statement.token_count())
        };
        assert!(lists("((state = ANY (ARRAY['a'::text, 'b'::text])))"));
        assert!(lists(
            "(((state)::text = ANY ((ARRAY['a'::character varying])::text[])))"
        ));
        for other in [
            "((state = ANY (ARRAY['a'::text]))) NO INHERIT",
            "((SUBSTRING(iban FROM 1 FOR 2) = ANY (ARRAY['DE'::text])))",
            "(((address).country = ANY (ARRAY['DE'::text])))",
            "(('a'::text = ANY (emails)))",
            "(((state = ANY (ARRAY['a'::text])) OR (length(state) > 1)))",
        ] {
            assert!(!lists(other), "{other}");
        }
    }
}
