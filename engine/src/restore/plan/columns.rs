//! A table's columns and rows under another name, with none of its defaults, constraints, indexes or triggers.

use std::collections::HashSet;

use pg_core::{Failure, Reason, Result};
use pg_repository::format::outline::{Ids, Outline, RELATIONS};
use pg_repository::format::toc::Entry;

use super::Named;
use crate::postgres::patterns;
use crate::postgres::sql::{self, Statement};
use crate::restore::contents::Contents;
use crate::restore::target::Target;

pub struct Beside {
    pub schema: String,
    /// With its schema, in SQL.
    pub table: String,
    /// What makes it.
    pub script: String,
}

/// `tables` are the source and its partitions. It also gives the entries of their rows, and of their columns' types.
pub async fn plan(
    contents: &Contents<'_>,
    outline: &Outline<'_>,
    source: &Named,
    tables: &Ids,
    into: &str,
    target: &Target,
) -> Result<(HashSet<i32>, Beside)> {
    let (entry, invalid) = (outline.entry(source.id), |cause, hint| {
        Failure::new(Reason::InvalidConfiguration, cause, hint)
    });
    let fits = |(schema, name): &(Option<String>, String)| {
        schema.iter().chain([name]).all(|part| part.len() <= 63)
    };
    let (schema, name) = patterns::name(into).filter(fits).ok_or_else(|| {
        invalid(
            format!("{into:?} cannot be a table's name"),
            "write NAME or SCHEMA.NAME, each of up to 63 bytes",
        )
    })?;
    let schema = schema.unwrap_or(source.schema.clone());
    if !entry.is("TABLE") {
        return Err(invalid(
            format!("the backup has no rows of {}", entry.label()),
            "name a table",
        ));
    }
    if super::exists(&schema, &name, target).await? {
        let cause = format!(
            "table {:?} exists in database {:?}, and its rows are never overwritten",
            format!("{schema}.{name}"),
            target.name
        );
        return Err(Failure::new(
            Reason::TargetNotEmpty,
            cause,
            "give --into another name",
        ));
    }
    let (mut columns, sources): (Vec<Column>, _) = (Vec::new(), column_sources(outline, entry, 16));
    for source in &sources {
        for column in columns_of(&contents.text(&target.session, source.definition()).await?) {
            match columns.iter_mut().find(|known| known.0 == column.0) {
                Some(known) => *known = column,
                None => columns.push(column),
            }
        }
    }
    let (table, list) = (
        sql::qualified(&schema, &name),
        Vec::from_iter(columns.into_iter().map(|column| column.1)),
    );
    let mut script = format!("CREATE TABLE {table} ({});", list.join(", "));
    if !contents.options.no_owner {
        let owner = contents.text(&target.session, entry.owner()).await?;
        script += &format!("ALTER TABLE {table} OWNER TO {};", sql::identifier(&owner));
    }
    let is_of_them =
        |other: &Entry, kind| other.is(kind) && tables.contains(&outline.head(other.id));
    // Default privileges must not show to others what its policies hid.
    if contents
        .toc
        .entries
        .iter()
        .any(|other| is_of_them(other, "ROW SECURITY"))
    {
        script += &format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;");
    }
    let is_relation = |id| outline.entry(id).is_any(RELATIONS);
    let direct = sources
        .iter()
        .flat_map(|source| outline.direct(source))
        .map(|other| outline.head(other.id));
    let types = outline.with_needs(
        &direct
            .filter(|&id| !is_relation(id) && !outline.entry(id).is("SCHEMA"))
            .collect(),
        is_relation,
    );
    let is_wanted = |other: &&Entry| {
        is_of_them(other, "TABLE DATA")
            || types.contains(&outline.head(other.id)) && !other.is("TABLE DATA")
    };
    Ok((
        contents
            .toc
            .entries
            .iter()
            .filter(is_wanted)
            .map(|other| other.id)
            .collect(),
        Beside {
            schema,
            table,
            script,
        },
    ))
}

/// The entries that list a table's columns: those of its parents and its own, or that of its type.
fn column_sources<'a>(outline: &Outline<'a>, table: &'a Entry, depth: usize) -> Vec<&'a Entry> {
    let definition = String::from_utf8_lossy(table.definition());
    if sql::statements(&definition)
        .first()
        .is_some_and(|create| create.tokens().take(7).any(|token| token == "OF"))
    {
        return outline
            .direct(table)
            .filter(|other| other.is("TYPE"))
            .take(1)
            .collect();
    }
    let parents = outline.parents(table.id).into_iter().filter(|_| depth > 0);
    parents
        .flat_map(|parent| column_sources(outline, outline.entry(parent), depth - 1))
        .chain([table])
        .collect()
}

/// Its name, and its definition.
type Column = (String, String);

/// From pg_dump's CREATE TABLE or CREATE TYPE, each column with only its type, its collation and how it is generated.
fn columns_of(definition: &str) -> Vec<Column> {
    let statements = sql::statements(definition);
    let Some(create) = statements
        .iter()
        .find(|statement| statement.starts_with(&["CREATE"]))
    else {
        return Vec::new();
    };
    // For each item of the list, the positions of its tokens that are not within brackets, and of its end.
    let (mut items, mut depth) = (vec![Vec::new()], 0);
    for (at, token) in create.tokens().enumerate() {
        if let Some(item) = items.last_mut().filter(|_| depth == 1) {
            item.push(at);
        }
        depth += i32::from(matches!(token, "(" | "[")) - i32::from(matches!(token, ")" | "]"));
        match (token, depth) {
            (",", 1) => items.push(Vec::new()),
            (")", 0) => break,
            _ => {}
        }
    }
    items
        .iter()
        .filter_map(|item| column(create, item))
        .collect()
}

fn column(create: &Statement, item: &[usize]) -> Option<Column> {
    const CLAUSES: [&str; 5] = ["COLLATE", "CONSTRAINT", "DEFAULT", "GENERATED", "NOT"];
    let (&first, &end) = (item.first()?, item.last()?);
    let starts_clause = |at: &usize| {
        create
            .token(*at)
            .is_some_and(|token| CLAUSES.contains(&token))
    };
    if first == end || starts_clause(&first) {
        return None;
    }
    let bounds = Vec::from_iter(
        [first]
            .into_iter()
            .chain(item.iter().copied().filter(starts_clause))
            .chain([end]),
    );
    let is_kept = |pair: &&[usize]| {
        !matches!(
            create.token(pair[0]),
            Some("CONSTRAINT" | "DEFAULT" | "NOT")
        )
    };
    let kept = Vec::from_iter(
        bounds
            .windows(2)
            .filter(is_kept)
            .map(|pair| create.span(pair[0]..pair[1])),
    );
    Some((create.name(first)?, kept.join(" ")))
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
        assert_eq!(
            Vec::from_iter(columns_of(table).into_iter().map(|column| column.1)),
            expected
        );
        assert_eq!(columns_of("CREATE TABLE a.none (\n);"), []);
    }
}
