//! Which of a backup's tables has the rows of which live table.

use std::collections::{BTreeMap, BTreeSet};

use pg_core::Result;
use pg_masking::RowMask;
use pg_repository::format::layout;
use pg_repository::format::manifest::Table;
use pg_repository::format::outline::{Ids, Outline};

use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};
use crate::restore::contents::Contents;
use crate::restore::plan::{Choice, Name, Names};
use crate::restore::survey::decode_names;

/// For each name that a live table has: its own OID, or that of the partitioned table above it.
const LIVE_TABLES: &str = "
    SELECT id, coalesce(pg_partition_root(c.oid), c.oid)::oid AS root, relkind = 'p' AS is_partitioned
    FROM unnest($1::int[], $2::text[], $3::text[]) AS given (id, schema, name)
    JOIN pg_namespace n ON nspname = schema::name
    JOIN pg_class c ON relnamespace = n.oid AND relname = name::name AND relkind IN ('r', 'p')";

/// The rows of a table, or of one partition.
pub struct Source<'a> {
    pub table: &'a Table,
    /// In the order in which the rows have them.
    pub columns: Vec<String>,
    /// False if it is read only for children.
    pub is_chosen: bool,
    pub mask: Option<RowMask>,
}

#[derive(Default)]
pub struct Sources<'a> {
    by_live_table: BTreeMap<u32, Vec<Source<'a>>>,
    /// The live tables of which the backup has only the definition.
    pub without_rows: BTreeMap<u32, Name>,
    /// Why some of the chosen tables cannot be filled, each with a hint.
    pub obstacles: Vec<(String, &'static str)>,
}

impl<'a> Sources<'a> {
    pub async fn find(session: &Session, contents: &Contents<'a>) -> Result<Self> {
        let outline = Outline::new(&contents.toc);
        let names = decode_names(session, contents, &outline).await?;
        let choice = Choice::new(&outline, &names, contents.options)?;
        let chosen = choice.relations();
        let live = live_tables(session, &names, &outline).await?;
        let mut sources = Self::default();
        let rowless = outline.rowless(&names.relations.keys().copied().collect());
        for (id, name) in names
            .relations
            .iter()
            .filter(|(id, _)| outline.entry(**id).is("TABLE"))
        {
            match live.get(id) {
                None if chosen.contains_key(id) => {
                    sources.obstacles.push((
                        format!("there is no table {name}"),
                        "restore it without --missing-rows",
                    ));
                }
                Some(_) if rowless.contains(id) && chosen.contains_key(id) => {
                    sources.obstacles.push((
                        format!("the backup has none of the rows of {name}"),
                        "choose another backup",
                    ));
                }
                Some(oid) if rowless.contains(id) => {
                    drop(sources.without_rows.insert(*oid, name.clone()))
                }
                _ => {}
            }
        }
        let statements = contents.toc.copy_statements();
        for table in &contents.database.tables {
            let id = outline.head(table.entry);
            let (Some(oid), Some(chunk)) = (live.get(&id), table.chunks().next()) else {
                continue;
            };
            if contents
                .mask
                .is_some_and(|mask| mask.left_out.contains(&table.entry))
            {
                if chosen.contains_key(&id) {
                    let cause = format!("the masking rules leave {} empty", table.label());
                    sources.obstacles.push((cause, "leave that table out"));
                }
                continue;
            }
            let statement = statements.get(layout::chunk_in_toc(chunk.file).as_bytes());
            let statement = contents
                .text(session, statement.copied().unwrap_or_default())
                .await?;
            sources.by_live_table.entry(*oid).or_default().push(Source {
                table,
                columns: sql::copy_column_names(&statement),
                is_chosen: chosen.contains_key(&id),
                mask: contents.row_mask(table)?,
            });
        }
        Ok(sources)
    }

    pub fn chosen_tables(&self) -> BTreeSet<u32> {
        let tables = self.by_live_table.iter();
        tables
            .filter(|(_, parts)| parts.iter().any(|part| part.is_chosen))
            .map(|(oid, _)| *oid)
            .collect()
    }

    pub fn has(&self, oid: u32) -> bool {
        self.by_live_table.contains_key(&oid)
    }

    pub fn of(&self, oid: u32) -> &[Source<'a>] {
        self.by_live_table.get(&oid).map_or(&[], Vec::as_slice)
    }
}

/// By the ids of the backup's tables. A partition's rows go to its partitioned table, even if the
/// partition itself is gone.
async fn live_tables(
    session: &Session,
    names: &Names,
    outline: &Outline<'_>,
) -> Result<BTreeMap<i32, u32>> {
    let ids = Vec::from_iter(names.relations.keys());
    let schemas = Vec::from_iter(names.relations.values().map(|one| &one.schema));
    let tables = Vec::from_iter(names.relations.values().map(|one| &one.name));
    let rows = session.query(LIVE_TABLES, &[&ids, &schemas, &tables]).await;
    let rows = rows.doing("look for the live tables")?;
    let mut live = BTreeMap::from_iter(rows.iter().map(|row| (row.get("id"), row.get("root"))));
    for row in rows.iter().filter(|row| row.get("is_partitioned")) {
        for partition in outline.with_children(&Ids::from([row.get("id")]), true) {
            live.entry(partition).or_insert(row.get("root"));
        }
    }
    Ok(live)
}
