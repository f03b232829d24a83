//! What one committed transaction did to tables, with their names.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, SecondsFormat, Utc};
use pg_core::event::{self, Event, Kind};
use pg_repository::format::physical::{Lsn, RelationFile};

use super::catalog_row::{Catalog, Row};
use super::catalogs::{Catalogs, Versions};
use crate::physical::recover::FIRST_USER_OID;

/// Bounds the search for a partition's root. Old versions of rows can make a circle.
const MAX_PARTITION_DEPTH: usize = 16;

/// What a transaction or a subtransaction has done so far.
#[derive(Default)]
pub(super) struct Work {
    counts: Vec<Counts>,
    pub catalog_changes: Vec<Versions>,
    pub has_unknown: bool,
}

pub(super) struct Counts {
    pub file: RelationFile,
    /// False for updates.
    pub is_deleted: bool,
    pub first_at: Lsn,
    pub rows: i64,
}

impl Work {
    pub fn add(&mut self, more: Counts) {
        let is_alike =
            |counts: &&mut Counts| counts.file == more.file && counts.is_deleted == more.is_deleted;
        match self.counts.iter_mut().rfind(is_alike) {
            Some(counts) => {
                counts.rows += more.rows;
                counts.first_at = counts.first_at.min(more.first_at);
            }
            None => self.counts.push(more),
        }
    }

    pub fn join(mut self, other: Self) -> Self {
        for counts in other.counts {
            self.add(counts);
        }
        self.catalog_changes.extend(other.catalog_changes);
        self.has_unknown |= other.has_unknown;
        self
    }

    pub fn rows(&self) -> i64 {
        self.counts.iter().map(|counts| counts.rows).sum()
    }

    pub fn sort(&mut self) {
        self.counts.sort_by_key(|counts| counts.first_at);
        self.catalog_changes.sort_by_key(|versions| versions.lsn);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
}

impl Table {
    pub fn label(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Dropped,
    Truncated {
        new_file: u32,
    },
    /// All its rows were written anew, and may have changed on the way.
    Rewritten,
    DroppedColumn(i16),
    Deleted(i64),
    Updated(i64),
}

impl Effect {
    fn kind(self) -> Kind {
        match self {
            Self::Dropped => Kind::DropTable,
            Self::Truncated { .. } => Kind::Truncate,
            Self::Rewritten | Self::DroppedColumn(_) => Kind::AlterTable,
            Self::Deleted(_) => Kind::Delete,
            Self::Updated(_) => Kind::Update,
        }
    }

    fn rows(self) -> Option<i64> {
        match self {
            Self::Deleted(rows) | Self::Updated(rows) => Some(rows),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct TableEffect {
    /// With the name that it had before.
    pub table: Table,
    /// The partitioned table at the top, or else the table itself.
    pub root: Table,
    pub effect: Effect,
}

#[derive(Debug, Default)]
pub struct Transaction {
    pub commit: Lsn,
    pub time: DateTime<Utc>,
    /// A recovery that ends before this position has none of the transaction's effects.
    pub harm_begins: Lsn,
    pub database_oid: u32,
    pub database: String,
    pub drops_database: bool,
    pub dropped_schemas: Vec<String>,
    /// Changes of definitions come first. Each kind is in the order in which it happened.
    pub effects: Vec<TableEffect>,
    pub created_tables: Vec<Table>,
    pub dropped_views: Vec<Table>,
    /// It has changed some definition, or a large object.
    pub changes_catalogs: bool,
    /// Its first records may be from before the WAL that was read.
    pub began_unseen: bool,
    /// It changed a row of a catalog, or a file, that could not be named.
    pub has_unknown: bool,
}

pub(super) fn is_not_of_a_table(catalogs: &Catalogs, file: RelationFile, major: u32) -> bool {
    let is_other = |row: &Row| row.key() < FIRST_USER_OID || !row.is_lasting_table(major);
    file.database == 0
        || file.number < FIRST_USER_OID
        || catalogs.relation_in(file).is_some_and(is_other)
        || catalogs.is_mapped(file)
}

impl Transaction {
    /// `catalogs` must be as they were before the commit.
    pub(super) fn of(
        work: &Work,
        catalogs: &Catalogs,
        major: u32,
        commit: Lsn,
        time: DateTime<Utc>,
    ) -> Self {
        let in_counts = work.counts.iter().map(|counts| counts.file.database);
        let in_catalogs = work
            .catalog_changes
            .iter()
            .map(|versions| versions.database);
        let database_oid = in_counts.chain(in_catalogs).max().unwrap_or_default();
        let mut reading = Reading {
            catalogs,
            major,
            transaction: Self {
                commit,
                time,
                harm_begins: commit,
                database_oid,
                changes_catalogs: !work.catalog_changes.is_empty(),
                has_unknown: work.has_unknown,
                ..Default::default()
            },
            own_files: BTreeSet::new(),
        };
        reading.add_definitions(work);
        for counts in &work.counts {
            reading.add_rows(counts);
        }
        let mut transaction = reading.transaction;
        if !transaction.drops_database {
            let database = catalogs.get(Catalog::Database, 0, database_oid);
            transaction.has_unknown |= database.is_none() && !transaction.effects.is_empty();
            transaction.database =
                database.map_or_else(|| format!("<database {database_oid}>"), Row::name);
        }
        transaction
    }

    pub fn changed_rows(&self) -> i64 {
        self.effects
            .iter()
            .filter_map(|one| one.effect.rows())
            .sum()
    }

    /// `None` if it dropped and altered nothing, and changed fewer rows than this.
    pub fn event(&self, min_rows: i64) -> Option<Event> {
        let of_definitions = self
            .effects
            .iter()
            .filter(|one| one.effect.rows().is_none());
        let kind = match of_definitions.map(|one| one.effect.kind()).min() {
            _ if self.drops_database => Kind::DropDatabase,
            Some(kind) => kind,
            // What a statement does first is its own work. Its cascades and triggers follow.
            None if self.changed_rows() >= min_rows => self.effects.first()?.effect.kind(),
            None => return None,
        };
        let mut tables = self.listed_tables();
        let more_tables = tables.len().saturating_sub(event::MAX_TABLES) as i64;
        tables.truncate(event::MAX_TABLES);
        Some(Event {
            id: event::id(self.commit.0),
            at: self.time.to_rfc3339_opts(SecondsFormat::Micros, true),
            kind,
            database: self.database.clone(),
            tables,
            more_tables,
            more_alike: 0,
        })
    }

    /// Rows count for the partitioned table. A partition is named only if its root is not.
    fn listed_tables(&self) -> Vec<event::Table> {
        let of_roots = self
            .effects
            .iter()
            .filter(|one| one.table == one.root && one.effect.rows().is_none());
        let roots = BTreeSet::from_iter(of_roots.map(|one| one.root.oid));
        let mut places = BTreeMap::new();
        let mut tables = Vec::new();
        for one in &self.effects {
            let rows = one.effect.rows();
            let table = if rows.is_some() || roots.contains(&one.root.oid) {
                &one.root
            } else {
                &one.table
            };
            let place = *places.entry(table.label()).or_insert_with(|| {
                tables.push(event::Table {
                    name: table.label(),
                    rows: None,
                });
                tables.len() - 1
            });
            if let Some(rows) = rows {
                *tables[place].rows.get_or_insert(0) += rows;
            }
        }
        tables
    }
}

struct Reading<'a> {
    catalogs: &'a Catalogs,
    major: u32,
    transaction: Transaction,
    /// The files that the transaction has made.
    own_files: BTreeSet<u32>,
}

/// A relation's row in pg_class before and after the transaction.
struct Relation<'a> {
    first_at: Lsn,
    before: Option<&'a Row>,
    after: Option<&'a Row>,
    /// Those that the transaction gave it.
    new_files: BTreeSet<u32>,
}

impl Reading<'_> {
    fn add_definitions(&mut self, work: &Work) {
        let mut relations = BTreeMap::<u32, Relation>::new();
        let mut rewritten = BTreeSet::new();
        let mut changed_columns = Vec::new();
        for Versions {
            lsn,
            catalog,
            old,
            new,
            is_unknown,
            ..
        } in &work.catalog_changes
        {
            let dropped_column = new.as_ref().and_then(Row::dropped_column);
            match (catalog, old, new) {
                (Catalog::Attribute, Some(old), Some(_)) if old.dropped_column().is_none() => {
                    changed_columns.push((old.key(), dropped_column));
                }
                (Catalog::Attribute, ..) => {
                    self.transaction.has_unknown |= *is_unknown && dropped_column.is_some()
                }
                _ if *is_unknown => self.transaction.has_unknown = true,
                (Catalog::Database, Some(old), None) => {
                    self.transaction.drops_database = true;
                    self.transaction.database_oid = old.key();
                    self.transaction.database = old.name();
                }
                (Catalog::Namespace, Some(old), None) => {
                    self.transaction.dropped_schemas.push(old.name())
                }
                (Catalog::Class, ..) => {
                    let Some(row) = old.as_ref().or(new.as_ref()) else {
                        continue;
                    };
                    rewritten.extend(row.rewrites());
                    let first = Relation {
                        first_at: *lsn,
                        before: old.as_ref(),
                        after: None,
                        new_files: BTreeSet::new(),
                    };
                    let relation = relations.entry(row.key()).or_insert(first);
                    relation.after = new.as_ref();
                    let has_new_file =
                        |new: &&Row| old.as_ref().is_none_or(|old| old.file() != new.file());
                    let new_file = new.as_ref().filter(has_new_file).map(Row::file);
                    relation.new_files.extend(new_file);
                    self.own_files.extend(new_file);
                }
                _ => {}
            }
        }
        let mut in_order = Vec::from_iter(relations.iter());
        in_order.sort_by_key(|(_, relation)| relation.first_at);
        for (oid, relation) in in_order {
            let is_altered = changed_columns.iter().any(|(table, _)| table == oid);
            let is_in_a_new_file =
                |counts: &Counts| relation.new_files.contains(&counts.file.number);
            let has_other_rows =
                relation.new_files.len() > 1 || work.counts.iter().any(is_in_a_new_file);
            self.add_relation(
                relation,
                rewritten.contains(oid),
                is_altered,
                has_other_rows,
            );
        }
        for (oid, dropped_column) in changed_columns {
            let is_lasting = relations
                .get(&oid)
                .is_none_or(|one| one.before.is_some() && one.after.is_some());
            if let Some(number) = dropped_column.filter(|_| is_lasting) {
                match self
                    .catalogs
                    .get(Catalog::Class, self.transaction.database_oid, oid)
                {
                    Some(row) => self.add(row, Effect::DroppedColumn(number)),
                    None => self.transaction.has_unknown = true,
                }
            }
        }
    }

    /// `has_other_rows` is true if it was truncated or written to besides getting a new file.
    fn add_relation(
        &mut self,
        relation: &Relation,
        is_rewritten: bool,
        is_altered: bool,
        has_other_rows: bool,
    ) {
        match (relation.before, relation.after) {
            (None, Some(new)) if new.is_lasting_table(self.major) => {
                let table = self.table(new);
                self.transaction.created_tables.push(table);
            }
            (Some(old), None) if old.is_view(self.major) => {
                let view = self.table(old);
                self.transaction.dropped_views.push(view);
            }
            (Some(old), None) => self.add(old, Effect::Dropped),
            // VACUUM FULL and CLUSTER rewrite a table too, and change no column.
            (Some(old), Some(_)) if is_rewritten && is_altered => self.add(old, Effect::Rewritten),
            (Some(old), Some(new)) if !is_rewritten && self.is_emptied(old, new) => {
                self.add(
                    old,
                    Effect::Truncated {
                        new_file: new.file(),
                    },
                );
            }
            (Some(old), Some(_)) if has_other_rows => self.add(old, Effect::Rewritten),
            _ => {}
        }
    }

    /// A table also gets another file in another tablespace, and from pg_repack's copy of it.
    fn is_emptied(&self, old: &Row, new: &Row) -> bool {
        let file = RelationFile {
            database: self.transaction.database_oid,
            number: new.file(),
        };
        let is_of_another = self
            .catalogs
            .relation_in(file)
            .is_some_and(|row| row.key() != old.key());
        old.file() != new.file() && old.tablespace() == new.tablespace() && !is_of_another
    }

    fn add_rows(&mut self, counts: &Counts) {
        let file = counts.file;
        if file.number < FIRST_USER_OID {
            self.transaction.changes_catalogs = true;
        }
        if self.own_files.contains(&file.number)
            || is_not_of_a_table(self.catalogs, file, self.major)
        {
            return;
        }
        let effect = if counts.is_deleted {
            Effect::Deleted(counts.rows)
        } else {
            Effect::Updated(counts.rows)
        };
        if let Some(row) = self.catalogs.relation_in(file) {
            return self.add(row, effect);
        }
        let table = Table {
            oid: 0,
            schema: "<unknown>".into(),
            name: format!("<file {}>", file.number),
        };
        self.transaction.has_unknown = true;
        self.transaction.effects.push(TableEffect {
            root: table.clone(),
            table,
            effect,
        });
    }

    fn add(&mut self, row: &Row, effect: Effect) {
        if row.key() >= FIRST_USER_OID && row.is_lasting_table(self.major) {
            let table = self.table(row);
            let root = self.root_of(row);
            let root = self.table(&root);
            self.transaction.effects.push(TableEffect {
                table,
                root,
                effect,
            });
        }
    }

    fn root_of(&self, row: &Row) -> Row {
        let database = self.transaction.database_oid;
        let parent_of = |child: &&Row| {
            let parent = self
                .catalogs
                .get(Catalog::Inherits, database, child.key())?
                .parent();
            let parent = self.catalogs.get(Catalog::Class, database, parent)?;
            parent.is_partitioned(self.major).then_some(parent)
        };
        let ancestors = std::iter::successors(Some(row), parent_of);
        ancestors
            .take(MAX_PARTITION_DEPTH)
            .last()
            .unwrap_or(row)
            .clone()
    }

    fn table(&self, row: &Row) -> Table {
        let schema = self
            .catalogs
            .name_of_schema(self.transaction.database_oid, row.schema());
        Table {
            oid: row.key(),
            schema: schema.unwrap_or_else(|| "<unknown>".into()),
            name: row.name(),
        }
    }
}
