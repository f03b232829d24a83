//! The small objects of one database's backup, fetched and checked before anything is changed.

use crate::Result;
use crate::archive::Archive;
use crate::format::damaged;
use crate::format::manifest::Database;
use crate::format::toc::Toc;
use crate::postgres::Session;

pub struct Contents<'a> {
    pub database: &'a Database,
    pub toc: Toc,
    pub encoding: String,
    /// `database.sql`.
    pub settings: String,
}

impl<'a> Contents<'a> {
    pub async fn fetch(archive: &Archive, database: &'a Database) -> Result<Self> {
        let path = database.paths().settings();
        let (toc, settings) = tokio::try_join!(archive.toc(database), archive.read(&path, &database.settings))?;
        let encoding = toc.encoding().ok_or_else(|| damaged("toc.dat names no encoding"))?.into();
        let settings = String::from_utf8(settings).map_err(|_| damaged(format!("{path} is not UTF-8")))?;
        Ok(Self { database, toc, encoding, settings })
    }

    /// One of the table of contents' strings.
    pub async fn text(&self, session: &Session, bytes: &[u8]) -> Result<String> {
        session.decode(bytes, &self.encoding).await
    }
}
