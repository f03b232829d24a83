//! What a source of rows is asked for, and what it gives.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use pg_core::sync::lock;
use pg_core::{Failure, Result};
use pg_masking::RowMask;
use pg_repository::format::manifest::{Chunk, Table};
use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::Error;
use tokio_util::task::AbortOnDropHandle;

use crate::postgres::sql;
use crate::restore::context::Context;
use crate::restore::plan::{Caller, checks_may_read_tables, generated_columns_may_read_tables};

/// A table of the backup, and where its rows go.
pub struct Load<'a> {
    pub table: &'a Table,
    /// The table that gets the rows, quoted for SQL.
    pub name: String,
    pub statement: String,
    pub mask: Option<RowMask>,
}

/// When a table is loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    /// Other tables may need an extension's rows, as with PostGIS's reference systems.
    OfExtensions,
    /// Its checks read other tables. One that forbids what those have now passes only while they are
    /// empty. One that needs their rows fails at once, and the table is tried again.
    Early,
    Ordinary,
    /// Its generated columns may read other tables.
    Late,
}

/// A load, and how far it has come.
pub struct Transfer<'a> {
    pub table: &'a Table,
    pub name: String,
    pub turn: Turn,
    pub destination: Arc<Destination>,
}

impl<'a> Transfer<'a> {
    pub fn new(context: Context<'_>, load: Load<'a>) -> Self {
        let outline = context.outline;
        let head = outline.head(load.table.entry);
        let caller = Caller::of(outline, head).filter(|_| !load.table.extension);
        let turn = if load.table.extension {
            Turn::OfExtensions
        } else if caller.is_some() && generated_columns_may_read_tables(outline, head) {
            Turn::Late
        } else if caller.is_some() && checks_may_read_tables(outline, head) {
            Turn::Early
        } else {
            Turn::Ordinary
        };
        // Our sessions use UTF-8, so the statement names the encoding of the rows.
        let statement = load.statement.trim_end_matches([';', '\n']);
        let encoding = sql::literal(&context.contents.encoding);
        let trial = load.table.extension.then(|| trial(&load));
        Self {
            table: load.table,
            name: load.name,
            turn,
            destination: Arc::new(Destination {
                table: load.table.label(),
                copy_statement: format!("{statement} (ENCODING {encoding})"),
                trial,
                merges_rows: load.table.extension,
                caller,
                mask: load.mask,
                loaded_files: Mutex::default(),
                refusal: Mutex::default(),
            }),
        }
    }

    pub fn chunks_left(&self) -> Vec<&'a Chunk> {
        let loaded = lock(&self.destination.loaded_files);
        let chunks = self.table.chunks();
        chunks
            .filter(|chunk| !loaded.contains(&chunk.file))
            .collect()
    }

    pub fn is_done(&self) -> bool {
        self.chunks_left().is_empty()
    }

    pub fn rows_left(&self) -> i64 {
        self.chunks_left().iter().map(|chunk| chunk.rows).sum()
    }

    pub fn text_bytes_left(&self) -> i64 {
        self.chunks_left()
            .iter()
            .map(|chunk| chunk.text_bytes)
            .sum()
    }
}

/// A statement that changes nothing, and fails if the table or a column is missing, or if the role
/// may not add rows.
fn trial(load: &Load) -> String {
    let table = &load.name;
    let columns = sql::copy_columns(&load.statement);
    if columns.is_empty() {
        return format!("EXPLAIN INSERT INTO {table} DEFAULT VALUES");
    }
    format!(
        "EXPLAIN INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE
         SELECT {columns} FROM {table}"
    )
}

pub struct Destination {
    /// The table's name, for messages.
    pub table: String,
    pub copy_statement: String,
    /// Runs before the COPY into a table that an extension has created.
    pub trial: Option<String>,
    /// An extension's table has its triggers already. One may merge a row into an existing one, and
    /// the server does not count such a row.
    pub merges_rows: bool,
    pub caller: Option<Caller>,
    pub mask: Option<RowMask>,
    loaded_files: Mutex<HashSet<u64>>,
    refusal: Mutex<Option<Error>>,
}

impl Destination {
    /// Records what came of one batch.
    pub fn record(&self, file: u64, refusal: Option<Error>) {
        if refusal.is_some() {
            *lock(&self.refusal) = refusal;
        } else {
            lock(&self.loaded_files).insert(file);
        }
    }

    pub fn is_refused(&self) -> bool {
        lock(&self.refusal).is_some()
    }

    pub fn take_refusal(&self) -> Option<Error> {
        lock(&self.refusal).take()
    }

    /// The name of the constraint that refused the rows, and whether it is a domain's.
    pub fn violated_constraint(&self) -> (Option<String>, bool) {
        let refusal = lock(&self.refusal);
        let reported = refusal.as_ref().and_then(Error::as_db_error);
        let name = reported.and_then(|error| error.constraint());
        let domain = reported.and_then(|error| error.datatype());
        (name.map(String::from), name.and(domain).is_some())
    }
}

/// Rows in COPY's text format, in pieces. A piece may end in the middle of a row. After the last
/// row comes COPY's end mark.
pub type Text = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

/// The rows that one COPY loads.
pub struct Batch {
    pub destination: Arc<Destination>,
    /// The number of its chunk.
    pub file: u64,
    /// Where the rows come from, for messages.
    pub origin: String,
    pub rows: i64,
    /// The size of the rows as text, without the end mark.
    pub text_bytes: i64,
    pub reading: AbortOnDropHandle<Result<Text>>,
    /// The source reads further ahead when this is dropped.
    pub _memory: OwnedSemaphorePermit,
}

impl Batch {
    /// Waits until the source has the rows. Call it once.
    pub async fn text(&mut self) -> Result<Text> {
        (&mut self.reading).await.map_err(Failure::internal)?
    }
}
