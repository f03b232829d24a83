//! One database of a backup, and which of it is restored. Its small objects are fetched and checked
//! before anything is changed.

use std::sync::Arc;

use memchr::memmem;
use pg_core::Result;
use pg_core::options::RestoreOptions;
use pg_core::progress::Commit;
use pg_masking::RowMask;
use pg_repository::BackupReader;
use pg_repository::format::malformed;
use pg_repository::format::manifest::{Database, Stored, Table};
use pg_repository::format::toc::{Entry, Toc};

use super::masking::DatabaseMask;
use super::plan::{Environment, Purpose, Selection, extensions};
use super::request::Request;
use super::subscriptions;
use crate::postgres::{Session, sql};

pub struct Contents<'a> {
    pub backup: &'a Arc<BackupReader>,
    pub database: &'a Database,
    pub options: &'a RestoreOptions,
    pub purpose: Purpose,
    pub mask: Option<&'a DatabaseMask>,
    pub toc: Toc,
    /// The encoding of the rows, and of the strings in `toc`.
    pub encoding: String,
    /// The script `database.sql`.
    pub settings: String,
    pub environment: Arc<Environment>,
    /// The whole database, until a plan narrows it.
    pub selection: Selection,
    pub subscription_warnings: Vec<String>,
}

impl<'a> Contents<'a> {
    pub async fn fetch(
        backup: &'a Arc<BackupReader>,
        database: &'a Database,
        request: &'a Request,
        mask: Option<&'a DatabaseMask>,
    ) -> Result<Self> {
        let options = &request.options;
        let purpose = request.purpose;
        let settings_path = database.paths().settings();
        let (mut toc, settings) = tokio::try_join!(
            backup.toc(database),
            backup.read(&settings_path, &database.settings)
        )?;
        let Some(encoding) = toc.encoding().map(String::from) else {
            return Err(malformed("toc.dat names no encoding"));
        };
        let Ok(settings) = String::from_utf8(settings) else {
            return Err(malformed(format!("{settings_path} is not UTF-8")));
        };
        let subscription_warnings = if options.is_part() || mask.is_some() {
            Vec::new()
        } else {
            subscriptions::remove_slot_names(&mut toc)
        };
        extensions::link_known_rows(&mut toc);
        if let Some(version) = database.environment.extensions.get(extensions::TIMESCALE) {
            extensions::pin_timescale(&mut toc, version);
        }
        let mut environment = Environment::new(&database.environment, &settings);
        if purpose == Purpose::Verification {
            environment.forget_memory();
            disable_login_triggers(&mut toc);
        }
        Ok(Self {
            purpose,
            mask,
            environment: Arc::new(environment),
            backup,
            database,
            options,
            toc,
            encoding,
            settings,
            selection: Selection::whole(options),
            subscription_warnings,
        })
    }

    /// Converts a string of the table of contents to UTF-8.
    pub async fn text(&self, session: &Session, bytes: &[u8]) -> Result<String> {
        session.decode(bytes, &self.encoding).await
    }

    /// A relation's schema and name, quoted for SQL.
    pub async fn qualified_name(&self, session: &Session, entry: &Entry) -> Result<String> {
        let schema = self.text(session, entry.schema()).await?;
        let name = self.text(session, entry.tag()).await?;
        Ok(sql::qualified(&schema, &name))
    }

    /// The entries that are restored.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let all = self.toc.entries.iter();
        all.filter(|entry| self.selection.includes(entry))
    }

    /// The tables whose rows are restored.
    pub fn tables(&self) -> impl Iterator<Item = &'a Table> {
        let all = self.database.tables.iter();
        all.filter(|table| self.selection.includes_rows_of(table))
    }

    /// `None` only if the restore is not masked.
    pub fn row_mask(&self, table: &Table) -> Result<Option<RowMask>> {
        self.mask.map(|mask| mask.of_rows(table)).transpose()
    }

    /// The large objects, if the backup has any and they are restored.
    pub fn large_objects(&self) -> Option<&'a Stored> {
        let stored = self.database.large_objects.as_ref()?;
        let is_restored = self.selection.includes_large_objects() && self.mask.is_none();
        is_restored.then_some(stored)
    }

    pub fn bytes_to_move(&self) -> i64 {
        let chunks = self.tables().flat_map(Table::chunks);
        let row_bytes: i64 = chunks.map(|chunk| chunk.text_bytes).sum();
        row_bytes + self.large_object_bytes()
    }

    fn large_object_bytes(&self) -> i64 {
        self.large_objects().map_or(0, |stored| stored.bytes)
    }

    /// The journal's record of a restore of these contents into the database `name`. `witness` is
    /// the OID of an object that exists only if the restore has committed.
    pub fn commit(&self, name: &str, witness: u32) -> Commit {
        let schema_bytes = self.database.toc.bytes + self.database.settings.bytes;
        let row_bytes: i64 = self.tables().map(Table::bytes).sum();
        Commit {
            database: name.into(),
            witness: witness.into(),
            rows: self.tables().map(Table::rows).sum(),
            bytes: schema_bytes + row_bytes + self.large_object_bytes(),
            ..Default::default()
        }
    }
}

/// They would fire for the session that compares the rows, and might add some.
fn disable_login_triggers(toc: &mut Toc) {
    for entry in &mut toc.entries {
        let is_on_login = memmem::find(entry.definition(), b" ON login\n").is_some();
        if entry.is("EVENT TRIGGER") && is_on_login {
            let name = sql::identifier_bytes(entry.tag());
            let disable = [&b"ALTER EVENT TRIGGER "[..], &name, b" DISABLE;"].concat();
            entry.redefine([entry.definition(), &disable].concat());
        }
    }
}
