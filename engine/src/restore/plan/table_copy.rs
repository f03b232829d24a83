//! The table of `--into`: another table's columns and rows, with none of its defaults, constraints,
//! indexes or triggers.

use pg_core::patterns;
use pg_core::{Failure, Reason, Result};
use pg_repository::format::outline::{Ids, Outline, RELATIONS};
use pg_repository::format::toc::{Entry, Toc};

use super::names::Name;
use super::table_definition::merge_columns;
use crate::postgres::sql;

const MAX_NAME_BYTES: usize = 63;
/// Bounds the search for parents, because a forged table of contents may have a circle.
const MAX_INHERITANCE_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub struct TableCopy {
    pub name: Name,
    /// The entry of the table that is copied.
    pub source: i32,
    /// The entries whose definitions list its columns, in order.
    pub column_sources: Vec<i32>,
}

impl TableCopy {
    /// Without a schema in `into`, the copy goes into the schema of its source.
    pub fn new(outline: &Outline, source: i32, source_schema: &str, into: &str) -> Result<Self> {
        let name = parse_name(into, source_schema).ok_or_else(|| {
            Failure::new(
                Reason::InvalidConfiguration,
                format!("{into:?} cannot be a table's name"),
                "write NAME or SCHEMA.NAME, each of up to 63 bytes",
            )
        })?;
        let entry = outline.entry(source);
        if !entry.is("TABLE") {
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                format!("the backup has no rows of {}", entry.label()),
                "name a table",
            ));
        }
        Ok(Self {
            name,
            source,
            column_sources: column_sources(outline, source, MAX_INHERITANCE_DEPTH),
        })
    }

    /// The entries to restore: the rows of the source and its partitions, and its columns' types.
    pub fn entries(&self, toc: &Toc, outline: &Outline) -> Ids {
        let tables = self.source_tables(outline);
        let types = self.column_types(outline);
        let is_wanted = |entry: &&Entry| {
            let head = outline.head(entry.id);
            if entry.is("TABLE DATA") {
                tables.contains(&head)
            } else {
                types.contains(&head)
            }
        };
        let wanted = toc.entries.iter().filter(is_wanted);
        wanted.map(|entry| entry.id).collect()
    }

    fn source_tables(&self, outline: &Outline) -> Ids {
        outline.with_children(&[self.source].into(), true)
    }

    /// The types, collations and functions that the columns need, and what those need in turn.
    fn column_types(&self, outline: &Outline) -> Ids {
        let is_relation = |id: i32| outline.entry(id).is_any(RELATIONS);
        let mut direct = Ids::new();
        for &id in &self.column_sources {
            let dependencies = outline.direct(outline.entry(id));
            direct.extend(dependencies.map(|entry| outline.head(entry.id)));
        }
        direct.retain(|&id| !is_relation(id) && !outline.entry(id).is("SCHEMA"));
        outline.with_all_needs(&direct, is_relation)
    }

    pub fn source_has_row_security(&self, toc: &Toc, outline: &Outline) -> bool {
        let tables = self.source_tables(outline);
        toc.entries
            .iter()
            .any(|entry| entry.is("ROW SECURITY") && tables.contains(&outline.head(entry.id)))
    }

    /// The statements that create the table. `definitions` are those of `column_sources`.
    pub fn script(
        &self,
        definitions: &[String],
        owner: Option<&str>,
        row_security: bool,
    ) -> String {
        let table = self.name.in_sql();
        let columns = merge_columns(definitions).join(", ");
        let mut script = format!("CREATE TABLE {table} ({columns});");
        if let Some(owner) = owner {
            script += &format!("ALTER TABLE {table} OWNER TO {};", sql::identifier(owner));
        }
        // Default privileges must not show to others the rows that the source's policies hid.
        if row_security {
            script += &format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;");
        }
        script
    }
}

fn parse_name(typed: &str, default_schema: &str) -> Option<Name> {
    let (schema, name) = patterns::name(typed)?;
    let is_too_long = |part: &String| part.len() > MAX_NAME_BYTES;
    if is_too_long(&name) || schema.as_ref().is_some_and(is_too_long) {
        return None;
    }
    let schema = schema.as_deref().unwrap_or(default_schema);
    Some(Name::new(schema, &name))
}

/// A typed table has the columns of its type. Any other has those of its parents, then its own.
fn column_sources(outline: &Outline, table: i32, depth: usize) -> Vec<i32> {
    let entry = outline.entry(table);
    if is_typed_table(entry) {
        let of_type = outline.direct(entry).find(|other| other.is("TYPE"));
        return of_type.map(|entry| entry.id).into_iter().collect();
    }
    let mut sources = Vec::new();
    if depth > 0 {
        for parent in outline.parents(table) {
            sources.extend(column_sources(outline, parent, depth - 1));
        }
    }
    sources.push(table);
    sources
}

fn is_typed_table(table: &Entry) -> bool {
    // The longest form is `CREATE UNLOGGED TABLE schema . name OF`.
    const TOKENS_UP_TO_OF: usize = 7;
    let definition = String::from_utf8_lossy(table.definition());
    let statements = sql::statements(&definition);
    let position = statements.first().and_then(|create| create.position("OF"));
    position.is_some_and(|at| at < TOKENS_UP_TO_OF)
}
