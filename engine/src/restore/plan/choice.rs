//! What `--table`, `--schema` and `--into` mean in one backup.

use std::collections::{BTreeMap, BTreeSet};

use pg_core::options::RestoreOptions;
use pg_core::{Failure, Reason, Result};
use pg_repository::format::outline::{Ids, Outline, TABLES};

use super::names::{Name, Names};
use super::table_copy::TableCopy;

pub struct Choice {
    /// The relations that `--table` names.
    pub(super) named: Ids,
    /// Every object in the schemas that `--schema` names.
    pub(super) schema_members: Ids,
    /// The names of those schemas, in the backup's encoding.
    pub(super) schemas: BTreeSet<Vec<u8>>,
    /// The named relations and the schemas' tables, with their children.
    pub(super) relations: BTreeMap<i32, Name>,
    /// The other tables whose rows the generated columns of those need.
    pub(super) read: BTreeMap<i32, Name>,
    /// The schemas' tables that TimescaleDB manages. They are in none of the fields above.
    pub(super) hypertables: Ids,
    /// The table that `--into` names.
    pub(super) copy: Option<TableCopy>,
}

impl Choice {
    pub fn new(outline: &Outline, names: &Names, options: &RestoreOptions) -> Result<Self> {
        let mut named = Ids::new();
        // A pattern may match tables that are still there, as a schema may have some.
        let mut matched = Ids::new();
        for typed in &options.tables {
            match names
                .match_relations(typed)
                .filter(|_| options.into.is_none())
            {
                Some(found) => matched.extend(found?),
                None => named.extend(names.find_relation(typed)?),
            }
        }
        let mut schema_members = Ids::new();
        for typed in &options.schemas {
            schema_members.extend(names.find_schema(typed)?);
        }

        let schema_of = |&id: &i32| outline.entry(id).schema().to_vec();
        let schemas = schema_members.iter().map(schema_of).collect();

        let is_table = |id: &&i32| outline.entry(**id).is_any(TABLES);
        let mut roots = &named | &matched;
        roots.extend(schema_members.iter().filter(is_table));
        let hypertables = &roots & &outline.hypertables();
        if !hypertables.is_disjoint(&named) {
            return Err(is_a_hypertable(&outline.labels(&(&hypertables & &named))));
        }
        let roots = &roots - &hypertables;
        let schema_members = &schema_members - &hypertables;
        // A table that inherits may have more columns than a copy of its parent has.
        let partitions_only = options.into.is_some();
        let ids = outline.with_children(&roots, partitions_only);
        let mut relations = names.relations.clone();
        relations.retain(|id, _| ids.contains(id));
        let read_ids = outline.read_by_generated_columns(&ids);
        let mut read = names.relations.clone();
        read.retain(|id, _| read_ids.contains(id));

        let copy = match (&options.into, named.first()) {
            (Some(into), Some(source)) => {
                let schema = &names.relations[source].schema;
                Some(TableCopy::new(outline, *source, schema, into)?)
            }
            _ => None,
        };
        Ok(Self {
            named,
            schema_members,
            schemas,
            relations,
            read,
            hypertables,
            copy,
        })
    }

    /// The relations that a restore would create, unless the target has them.
    pub fn relations_to_create(&self) -> Vec<&Name> {
        match &self.copy {
            Some(copy) => vec![&copy.name],
            None => self.relations.values().chain(self.read.values()).collect(),
        }
    }

    /// The chosen relations with their children, by the ids of their entries.
    pub fn relations(&self) -> &BTreeMap<i32, Name> {
        &self.relations
    }

    pub(super) fn read_tables(&self) -> Ids {
        self.read.keys().copied().collect()
    }
}

fn is_a_hypertable(labels: &str) -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        format!("TimescaleDB manages {labels}, and its tables come only with a whole database"),
        "restore the whole database under another name (--database NAME), and copy the rows from \
         there",
    )
}
