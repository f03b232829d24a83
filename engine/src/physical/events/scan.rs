//! Reads the records of the WAL that is in the bucket.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::StreamExt;
use pg_core::Result;
use pg_repository::encryption::Identities;
use pg_repository::format::physical::Lsn;
use pg_repository::physical::BaseReader;

use super::follower::Follower;
use super::from_base;
use crate::physical::records::{PAGE_BYTES, Reader, Record};
use crate::physical::recover::choice::Choice;
use crate::physical::recover::download;
use crate::tracker::Tracker;

pub struct Scan<'a> {
    pub base: Arc<BaseReader>,
    pub choice: &'a Choice<'a>,
    pub identities: &'a Identities,
    pub tracker: &'a Tracker,
}

impl Scan<'_> {
    /// A follower for the records from the base backup's start on.
    pub async fn follower(&self, min_rows: i64) -> Result<Follower> {
        self.tracker.reset();
        self.tracker.step("reading the names of the tables");
        let mut follower = Follower::new(self.base.manifest.server.major, min_rows);
        follower.catalogs = from_base::load(&self.base, self.identities, self.tracker).await?;
        Ok(follower)
    }

    /// Shows each record from this position on, until `look_at` breaks off.
    pub async fn run(
        &self,
        from: Lsn,
        mut look_at: impl FnMut(&Record) -> ControlFlow<()>,
    ) -> Result<()> {
        self.tracker.reset();
        self.tracker.step("reading the WAL");
        let mut position = Lsn(from.0 - from.0 % PAGE_BYTES);
        let mut reader = Reader::of(&self.base.manifest.server, position, position)?.seeking();
        let mut downloads = download::start(&self.base, self.choice, position, self.tracker);
        let mut buffer = Vec::new();
        while let Some(download) = downloads.next().await {
            let (fetched, _room) = download?;
            buffer = fetched.packed.unpack_into(buffer, self.identities)?;
            let new = (position - fetched.start) as usize..(fetched.end - fetched.start) as usize;
            let mut wal = buffer.get(new).unwrap_or_default();
            position = position + wal.len() as u64;
            while let Some(record) = reader.next(&mut wal)? {
                if record.start >= from && look_at(record).is_break() {
                    return Ok(());
                }
            }
            // The run's progress is reported from this task too.
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
