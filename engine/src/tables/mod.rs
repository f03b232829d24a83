//! Reads from a backup's table of contents what masking must know of its tables: their columns,
//! their keys and their parents.

mod columns;
mod keys;
mod types;

use std::collections::{BTreeMap, HashMap};

use pg_core::Result;
use pg_core::options::DatabaseChoice;
use pg_masking::schema::{Column, Table};
use pg_masking::{Encoding, Schema};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Database;
use pg_repository::format::toc::{Entry, Toc};

use self::types::Types;
use crate::postgres::sql::{self, Statement};

/// Bounds the search for parents, because a forged table of contents may have a circle.
const MAX_INHERITANCE_DEPTH: usize = 32;

/// A schema's name, and that of an object in it.
pub type Name = (String, String);

/// Without a name, it is the backup's only database.
pub async fn of_database(backup: &BackupReader, name: Option<String>) -> Result<Schema> {
    let databases = &backup.manifest.databases;
    let names = Vec::from_iter(databases.iter().map(|one| one.name.as_str()));
    of_backup(backup, &databases[DatabaseChoice::one(name, &names)?]).await
}

pub async fn of_backup(backup: &BackupReader, database: &Database) -> Result<Schema> {
    Ok(read(&backup.toc(database).await?, database))
}

pub fn read(toc: &Toc, database: &Database) -> Schema {
    let encoding = toc.encoding().unwrap_or_default();
    let reader = Reader::new(toc);
    let mut schema = Schema {
        encoding: encoding.into(),
        folds_all_letters: !matches!(database.locale.ctype.as_str(), "C" | "POSIX"),
        ..Default::default()
    };
    let places = reader.add_tables(&mut schema);
    reader.add_columns_of_rows(&mut schema, &places);
    reader.each_statement(&["CONSTRAINT", "INDEX", "FK CONSTRAINT"], |_, statement| {
        keys::add(&mut schema, &places, statement);
    });
    schema
}

pub struct Reader<'a> {
    toc: &'a Toc,
    encoding: Encoding,
}

impl<'a> Reader<'a> {
    pub fn new(toc: &'a Toc) -> Self {
        Self {
            toc,
            encoding: Encoding::named(toc.encoding().unwrap_or_default()),
        }
    }

    pub fn name_of(&self, entry: &Entry) -> Name {
        let decode = |bytes| self.encoding.decode(bytes).into_owned();
        (decode(entry.schema()), decode(entry.tag()))
    }

    pub fn columns_in(&self, copy_statement: &[u8]) -> Vec<String> {
        sql::copy_column_names(&self.encoding.decode(copy_statement))
    }

    fn entries(&self, kinds: &[&str]) -> impl Iterator<Item = &'a Entry> {
        self.toc.entries.iter().filter(|entry| entry.is_any(kinds))
    }

    fn each_statement(&self, kinds: &[&str], mut visit: impl FnMut(&Entry, &Statement)) {
        for entry in self.entries(kinds) {
            let script = self.encoding.decode(entry.definition());
            for statement in sql::statements(&script) {
                visit(entry, &statement);
            }
        }
    }

    /// Returns the place of each table.
    fn add_tables(&self, schema: &mut Schema) -> HashMap<Name, usize> {
        let mut types = Types::default();
        self.each_statement(&["DOMAIN", "TYPE"], |entry, statement| {
            types.add(self.name_of(entry), statement);
        });
        let parents = self.parents();
        let mut entries = Vec::from_iter(self.entries(&["TABLE"]));
        entries.sort_by_cached_key(|entry| {
            let name = self.name_of(entry);
            (depth(&parents, &name, MAX_INHERITANCE_DEPTH), name)
        });

        let mut places = HashMap::new();
        for entry in entries {
            let name = self.name_of(entry);
            let own_parents = parents.get(&name).into_iter().flatten();
            let mut table = named(&name);
            table.parents = Vec::from_iter(own_parents.filter_map(|one| places.get(one).copied()));
            for &parent in &table.parents {
                for column in &schema.tables[parent].columns {
                    if table.column(&column.name).is_none() {
                        table.columns.push(column.clone());
                    }
                }
            }
            let script = self.encoding.decode(entry.definition());
            for statement in sql::statements(&script) {
                columns::add(&mut table, &statement, &types);
            }
            places.insert(name, schema.tables.len());
            schema.tables.push(table);
        }

        for entry in self.entries(&["TABLE DATA"]) {
            places
                .entry(self.name_of(entry))
                .or_insert_with_key(|name| {
                    schema.tables.push(Table {
                        is_of_an_extension: true,
                        ..named(name)
                    });
                    schema.tables.len() - 1
                });
        }
        places
    }

    fn parents(&self) -> BTreeMap<Name, Vec<Name>> {
        let mut parents = BTreeMap::<_, Vec<_>>::new();
        self.each_statement(&["TABLE", "TABLE ATTACH"], |entry, statement| {
            let mut positions = Vec::new();
            if let Some(keyword) = statement.position("INHERITS") {
                let list = statement.list(keyword + 1);
                positions.extend(list.iter().map(|item| item.start));
            }
            // ALTER TABLE ONLY schema.parent ATTACH PARTITION ...
            if statement.position("ATTACH").is_some() {
                positions.extend(statement.position(".").map(|dot| dot - 1));
            }
            let names = positions
                .iter()
                .filter_map(|&at| statement.qualified_name(at));
            parents
                .entry(self.name_of(entry))
                .or_default()
                .extend(names);
        });
        parents
    }

    /// Whatever a definition says, each column that has values in the backup needs a rule.
    fn add_columns_of_rows(&self, schema: &mut Schema, places: &HashMap<Name, usize>) {
        for entry in self.entries(&["TABLE DATA"]) {
            let table = &mut schema.tables[places[&self.name_of(entry)]];
            for name in self.columns_in(entry.copy_statement()) {
                match table.columns.iter_mut().find(|known| known.name == name) {
                    Some(column) => column.generated_from = None,
                    None => table.columns.push(Column {
                        name,
                        r#type: types::unknown(),
                        ..Default::default()
                    }),
                }
            }
        }
    }
}

fn named((schema, name): &Name) -> Table {
    Table {
        schema: schema.clone(),
        name: name.clone(),
        ..Default::default()
    }
}

fn depth(parents: &BTreeMap<Name, Vec<Name>>, table: &Name, limit: usize) -> usize {
    let own = parents.get(table).filter(|_| limit > 0).into_iter();
    let depths = own
        .flatten()
        .map(|parent| 1 + depth(parents, parent, limit - 1));
    depths.max().unwrap_or(0)
}
