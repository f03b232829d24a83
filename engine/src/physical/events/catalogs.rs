//! A copy of the catalogs that give names. Each row is kept by its place, which is how a record refers
//! to it, and the committed version also by its OID.

use std::collections::HashMap;

use pg_repository::format::physical::{Lsn, RelationFile};

use super::catalog_row::{Catalog, Row};
use crate::physical::records::{self, RowChange, Tid, Tuple, u32_at};

const PUBLIC_SCHEMA: u32 = 2200;

/// A page has old and aborted versions too, and not always a hint that tells them apart.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Certainty {
    MayBeDeleted,
    MayBeAborted,
    WasCurrent,
    IsCurrent,
}

impl Certainty {
    fn of(tuple: &Tuple) -> Self {
        if tuple.may_be_deleted() {
            Self::MayBeDeleted
        } else if tuple.is_known_as_inserted() {
            Self::WasCurrent
        } else {
            Self::MayBeAborted
        }
    }
}

#[derive(Clone, Default)]
struct Database {
    /// The files that the catalogs have moved to.
    new_files: HashMap<u32, Catalog>,
    /// The files of all catalogs that pg_class names no file for, such as pg_type.
    mapped_files: Vec<u32>,
    by_place: HashMap<(u32, Tid), Row>,
    current: HashMap<(Catalog, u32), (Certainty, Row)>,
    relation_of_file: HashMap<u32, u32>,
    /// The rows from a query are as of this position. Earlier WAL only adds to them.
    queried_at: Lsn,
}

#[derive(Default)]
pub struct Catalogs {
    databases: HashMap<u32, Database>,
}

/// A catalog's row before and after one record.
pub struct Versions {
    pub lsn: Lsn,
    pub database: u32,
    pub catalog: Catalog,
    pub old: Option<Row>,
    pub new: Option<Row>,
    /// The copy lacks the old row, or the part of it that the record leaves out.
    pub is_unknown: bool,
}

impl Catalogs {
    pub fn rows(&self) -> usize {
        self.databases
            .values()
            .map(|database| database.by_place.len())
            .sum()
    }

    /// `None` for a file that is not followed.
    pub fn catalog_in(&self, file: RelationFile) -> Option<Catalog> {
        let database = self.databases.get(&file.database);
        let moved = database.and_then(|database| database.new_files.get(&file.number));
        moved.copied().or(Catalog::with_oid(file.number))
    }

    /// The followed files that have another number than their catalog.
    pub fn new_files(&self) -> impl Iterator<Item = RelationFile> {
        self.databases.iter().flat_map(|(&database, own)| {
            own.new_files
                .keys()
                .map(move |&number| RelationFile { database, number })
        })
    }

    pub fn follow(&mut self, catalog: Catalog, database: u32, file: u32) {
        if file != 0 && file != catalog as u32 {
            let home = self.databases.entry(catalog.home(database)).or_default();
            home.new_files.insert(file, catalog);
        }
    }

    /// `content` is that of a `pg_filenode.map`: a magic number, a count, and pairs of OID and file.
    pub fn follow_mapped(&mut self, database: u32, content: &[u8]) {
        let count = u32_at(content, 4).unwrap_or_default() as usize;
        let pairs = content.chunks_exact(8).skip(1).take(count);
        self.set_mapped_files(
            database,
            pairs.clone().filter_map(|pair| u32_at(pair, 4)).collect(),
        );
        for pair in pairs {
            if let Some(catalog) = u32_at(pair, 0).and_then(Catalog::with_oid) {
                self.follow(catalog, database, u32_at(pair, 4).unwrap_or_default());
            }
        }
    }

    pub fn set_mapped_files(&mut self, database: u32, files: Vec<u32>) {
        self.databases.entry(database).or_default().mapped_files = files;
    }

    pub fn is_mapped(&self, file: RelationFile) -> bool {
        let database = self.databases.get(&file.database);
        database.is_some_and(|database| database.mapped_files.contains(&file.number))
    }

    pub fn copy_database(&mut self, from: u32, to: u32) {
        if let Some(template) = self.databases.get(&from).cloned() {
            self.databases.entry(to).or_insert(template);
        }
    }

    pub fn add_queried(
        &mut self,
        catalog: Catalog,
        file: RelationFile,
        tid: Tid,
        row: Row,
        at: Lsn,
    ) {
        let database = self.databases.entry(file.database).or_default();
        database.queried_at = at;
        database.by_place.insert((file.number, tid), row.clone());
        database.set_current(catalog, Certainty::IsCurrent, row);
    }

    pub fn add_page(&mut self, file: RelationFile, block: u32, page: &[u8], lsn: Lsn) {
        let Some(catalog) = self.catalog_in(file) else {
            return;
        };
        for tuple in records::tuples(page) {
            let row = Row::of_values(catalog, tuple.values);
            self.notice_moves(catalog, file.database, &row);
            let database = self.databases.entry(file.database).or_default();
            let tid = Tid {
                block,
                offset: tuple.offset,
            };
            database.place(file.number, tid, row.clone(), lsn);
            let certainty = Certainty::of(&tuple);
            let known = database.current.get(&(catalog, row.key()));
            if !tuple.is_known_as_dead() && known.is_none_or(|(known, _)| *known < certainty) {
                database.set_current(catalog, certainty, row);
            }
        }
    }

    fn notice_moves(&mut self, catalog: Catalog, database: u32, row: &Row) {
        if catalog != Catalog::Class {
            return;
        }
        // A new table's file has the table's OID, even where pg_class does not say so.
        if let Some(rewritten) = row.rewrites().and_then(Catalog::with_oid) {
            self.follow(rewritten, database, row.key());
        }
        if let Some(own) = Catalog::with_oid(row.key()) {
            self.follow(own, database, row.file());
        }
    }

    /// The images of the record's pages must have been added. `has_image` says whether one of them has
    /// the new row.
    pub fn change(
        &mut self,
        catalog: Catalog,
        change: &RowChange,
        has_image: bool,
        lsn: Lsn,
    ) -> Versions {
        let file = change.file;
        let database = self.databases.entry(file.database).or_default();
        let at = |tid: Option<Tid>| database.by_place.get(&(file.number, tid?)).cloned();
        let old = at(change.old);
        let is_new_row_placed =
            has_image || (lsn < database.queried_at && change.old.is_some() && old.is_none());
        let placed = at(change.new).filter(|_| is_new_row_placed);
        let logged = change
            .values
            .map(|values| Row::patched(catalog, old.as_ref(), change.same_bytes, values));
        let new = placed.or(logged);
        let is_unknown = change.old.is_some() && old.is_none();
        if let Some((tid, row)) = change.new.zip(new.clone()).filter(|_| !is_unknown) {
            database.place(file.number, tid, row.clone(), lsn);
            self.notice_moves(catalog, file.database, &row);
        }
        Versions {
            lsn,
            database: file.database,
            catalog,
            old,
            new,
            is_unknown,
        }
    }

    pub fn commit(&mut self, versions: Versions, lsn: Lsn) {
        let Versions {
            catalog,
            old,
            new,
            is_unknown,
            ..
        } = versions;
        let database = self.databases.entry(versions.database).or_default();
        let is_outdated = lsn < database.queried_at;
        match (old, new) {
            (_, Some(new)) if !is_unknown => {
                let is_missing = !database.current.contains_key(&(catalog, new.key()));
                if !is_outdated || is_missing {
                    database.set_current(catalog, Certainty::IsCurrent, new);
                }
            }
            (Some(old), None) if !is_outdated => {
                database.current.remove(&(catalog, old.key()));
                if catalog == Catalog::Class {
                    database.relation_of_file.remove(&old.file());
                } else if catalog == Catalog::Database {
                    self.databases.remove(&old.key());
                }
            }
            _ => {}
        }
    }

    /// The committed row with this key.
    pub fn get(&self, catalog: Catalog, database: u32, key: u32) -> Option<&Row> {
        let database = self.databases.get(&catalog.home(database))?;
        database.current.get(&(catalog, key)).map(|(_, row)| row)
    }

    /// A copy of template0 has the schema `public`, and nobody can query that template.
    pub fn name_of_schema(&self, database: u32, oid: u32) -> Option<String> {
        let known = self.get(Catalog::Namespace, database, oid).map(Row::name);
        known.or_else(|| (oid == PUBLIC_SCHEMA).then(|| "public".into()))
    }

    pub fn relation_in(&self, file: RelationFile) -> Option<&Row> {
        let oid = self
            .databases
            .get(&file.database)?
            .relation_of_file
            .get(&file.number)?;
        self.get(Catalog::Class, file.database, *oid)
    }
}

impl Database {
    fn place(&mut self, file: u32, tid: Tid, row: Row, lsn: Lsn) {
        if lsn >= self.queried_at || !self.by_place.contains_key(&(file, tid)) {
            self.by_place.insert((file, tid), row);
        }
    }

    fn set_current(&mut self, catalog: Catalog, certainty: Certainty, row: Row) {
        if catalog == Catalog::Attribute {
            return;
        }
        if catalog == Catalog::Class {
            self.relation_of_file.insert(row.file(), row.key());
        }
        let replaced = self
            .current
            .insert((catalog, row.key()), (certainty, row.clone()));
        if let Some((_, old)) = replaced.filter(|(_, old)| old.file() != row.file())
            && self.relation_of_file.get(&old.file()) == Some(&row.key())
        {
            self.relation_of_file.remove(&old.file());
        }
    }
}
