//! What a source of rows is asked for, and what it gives.

use std::sync::Arc;

use pg_core::{Failure, Result};
use pg_repository::format::manifest::Table;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

/// A table of the backup, and the COPY statement that takes its rows.
pub struct Load<'a> {
    pub table: &'a Table,
    pub statement: String,
}

impl Load<'_> {
    pub fn text_bytes(&self) -> i64 {
        self.table.chunks().map(|chunk| chunk.text_bytes).sum()
    }
}

pub struct Destination {
    /// The table's name, for messages.
    pub table: String,
    pub copy_statement: String,
}

/// Rows in COPY's text format, in pieces. A piece may end in the middle of a row. After the last
/// row comes COPY's end mark.
pub type Text = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

/// The rows that one COPY loads.
pub struct Batch {
    pub destination: Arc<Destination>,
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
