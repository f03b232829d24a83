//! What of one database's backup is to be restored. Its small objects are fetched and checked before anything is changed.

use std::collections::HashSet;

use pg_api::manner::Manner;
use pg_api::restore::Commit;

use super::subscriptions;
use crate::Result;
use crate::archive::Archive;
use crate::format::damaged;
use crate::format::manifest::{Database, Stored, Table};
use crate::format::toc::{Entry, Toc};
use crate::postgres::Session;

const DATA: &[&str] = &["TABLE DATA", "SEQUENCE SET", "MATERIALIZED VIEW DATA"];

pub struct Contents<'a> {
    pub archive: &'a Archive,
    pub database: &'a Database,
    pub manner: &'a Manner,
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
        archive: &'a Archive,
        database: &'a Database,
        manner: &'a Manner,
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
        let subscriptions = if manner.is_part() {
            Vec::new()
        } else {
            subscriptions::disown_slots(&mut toc)
        };
        Ok(Self {
            archive,
            database,
            manner,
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
        let is_unwanted =
            self.manner.no_acl && entry.is_grant() || self.manner.schema_only && entry.is_any(DATA);
        self.is_in_part(entry.id) && !is_unwanted
    }

    /// Those whose rows are loaded.
    pub fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.database
            .tables
            .iter()
            .filter(|table| self.is_in_part(table.entry) && !self.manner.schema_only)
    }

    pub fn large_objects(&self) -> Option<&'a Stored> {
        self.database
            .large_objects
            .as_ref()
            .filter(|_| self.part.is_none() && !self.manner.schema_only)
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
