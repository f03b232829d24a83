//! What of one database's backup is to be restored. Its small objects are fetched and checked before anything is changed.

use std::collections::HashSet;

use pg_core::Result;
use pg_core::options::RestoreOptions;
use pg_core::progress::Commit;
use pg_repository::BackupReader;
use pg_repository::format::damaged;
use pg_repository::format::manifest::{Database, Stored, Table};
use pg_repository::format::toc::{Entry, Toc};

use super::subscriptions;
use crate::postgres::Session;

const DATA: &[&str] = &["TABLE DATA", "SEQUENCE SET", "MATERIALIZED VIEW DATA"];

pub struct Contents<'a> {
    pub archive: &'a BackupReader,
    pub database: &'a Database,
    pub options: &'a RestoreOptions,
    pub toc: Toc,
    pub encoding: String,
    /// `database.sql`.
    pub settings: String,
    /// The entries of a part. `None` for the whole.
    pub part: Option<HashSet<i32>>,
    /// What to tell of each subscription.
    pub subscriptions: Vec<String>,
}

impl<'a> Contents<'a> {
    pub async fn fetch(
        archive: &'a BackupReader,
        database: &'a Database,
        options: &'a RestoreOptions,
    ) -> Result<Self> {
        let path = database.paths().settings();
        let (mut toc, settings) = tokio::try_join!(
            archive.toc(database),
            archive.read(&path, &database.settings)
        )?;
        let encoding = toc
            .encoding()
            .ok_or_else(|| damaged("toc.dat names no encoding"))?
            .into();
        let settings =
            String::from_utf8(settings).map_err(|_| damaged(format!("{path} is not UTF-8")))?;
        let subscriptions = if options.is_part() {
            Vec::new()
        } else {
            subscriptions::disown_slots(&mut toc)
        };
        Ok(Self {
            archive,
            database,
            options,
            toc,
            encoding,
            settings,
            part: None,
            subscriptions,
        })
    }

    /// One of the table of contents' strings.
    pub async fn text(&self, session: &Session, bytes: &[u8]) -> Result<String> {
        session.decode(bytes, &self.encoding).await
    }

    fn is_in_part(&self, entry: i32) -> bool {
        self.part.as_ref().is_none_or(|part| part.contains(&entry))
    }

    pub fn takes(&self, entry: &Entry) -> bool {
        let is_unwanted = self.options.no_acl && entry.is_grant()
            || self.options.schema_only && entry.is_any(DATA);
        self.is_in_part(entry.id) && !is_unwanted
    }

    /// Those whose rows are loaded.
    pub fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.database
            .tables
            .iter()
            .filter(|table| self.is_in_part(table.entry) && !self.options.schema_only)
    }

    pub fn large_objects(&self) -> Option<&'a Stored> {
        self.database
            .large_objects
            .as_ref()
            .filter(|_| self.part.is_none() && !self.options.schema_only)
    }

    pub fn bytes_to_move(&self) -> i64 {
        let of_rows = self
            .tables()
            .flat_map(Table::chunks)
            .map(|chunk| chunk.text_bytes);
        of_rows
            .chain(self.large_objects().map(|stored| stored.bytes))
            .sum()
    }

    /// What the journal notes of a restore of this into the database `name`.
    pub fn commit(&self, name: &str, witness: u32) -> Commit {
        let others = [&self.database.toc, &self.database.settings]
            .into_iter()
            .chain(self.large_objects());
        Commit {
            database: name.into(),
            witness: witness.into(),
            rows: self.tables().map(Table::rows).sum(),
            bytes: self
                .tables()
                .map(Table::bytes)
                .chain(others.map(|stored| stored.bytes))
                .sum(),
            ..Default::default()
        }
    }
}
