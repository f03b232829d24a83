//! Reads the WAL that a recovery needs, and puts it into the data folder.

use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use pg_core::{Failure, Reason, Result};
use pg_repository::encryption::Identities;
use pg_repository::format::damaged;
use pg_repository::format::physical::{Lsn, SegmentSize, WalObject};
use pg_repository::physical::BaseReader;

use super::Request;
use super::choice::Choice;
use super::download::{self, Fetched};
use super::folder::{DataFolder, cannot_write};
use super::omission::{Blanking, Files};
use super::search::{Found, Search};
use super::segments::Segments;
use crate::physical::records::{self, Reader};
use crate::physical::times;
use crate::tracker::Tracker;

/// Also returns those of the `omitted` files that the replay cannot do without.
pub async fn gather(
    base: &Arc<BaseReader>,
    choice: &Choice<'_>,
    folder: &DataFolder,
    request: &Request,
    omitted: &Files,
    tracker: &Arc<Tracker>,
) -> Result<(Found, Files)> {
    let mut downloads = download::start(base, choice, Lsn(0), tracker);
    let mut assembler = Assembler::new(base, choice, folder, request.identities.clone())?;
    while !assembler.search.is_over
        && let Some(download) = downloads.next().await
    {
        let (fetched, _room) = download?;
        let archived = fetched.archived.clone();
        let adding = folder.writers.spawn_blocking(move || {
            let result = assembler.add(fetched);
            (assembler, result)
        });
        let result;
        (assembler, result) = adding.await.map_err(Failure::internal)?;
        if let Err(failure) = result {
            return Err(match archived {
                Some(object) => blame_the_archive(failure, &object, choice, request).await,
                None => failure,
            });
        }
    }
    let omitted = omitted.clone();
    let finishing = folder
        .writers
        .spawn_blocking(move || assembler.finish(&omitted));
    finishing.await.map_err(Failure::internal)?
}

/// Damage in the archive's WAL says nothing about the base backup.
async fn blame_the_archive(
    failure: Failure,
    object: &WalObject,
    choice: &Choice<'_>,
    request: &Request,
) -> Failure {
    if failure.reason != Reason::BackupDamaged {
        return failure;
    }
    if request.marks_damage
        && let Some(lineage) = &choice.archive.lineage
    {
        // The failure tells of the damage in any case.
        lineage.mark_damaged(object).await.ok();
    }
    Failure {
        reason: Reason::WalDamaged,
        ..failure
    }
}

/// Joins the objects, and looks at their records.
struct Assembler {
    identities: Identities,
    size: SegmentSize,
    folder: PathBuf,
    segments: Segments,
    first: Lsn,
    position: Lsn,
    reader: Reader,
    /// It reads the segments again, when they are complete.
    second_reader: Reader,
    major: u32,
    search: Search,
    /// Each object is unpacked into it.
    buffer: Vec<u8>,
}

impl Assembler {
    fn new(
        base: &BaseReader,
        choice: &Choice,
        folder: &DataFolder,
        identities: Identities,
    ) -> Result<Self> {
        let manifest = &base.manifest;
        let size = manifest.server.wal_segment_bytes;
        let first = size.segment_start(manifest.start);
        let folder = folder.wal();
        Ok(Self {
            identities,
            size,
            segments: Segments::new(folder.clone(), choice.route.history.clone(), size),
            folder,
            first,
            position: first,
            reader: Reader::of(&manifest.server, first, manifest.start)?,
            second_reader: Reader::of(&manifest.server, first, manifest.start)?,
            major: manifest.server.major,
            search: Search::new(manifest, choice.time, choice.limit),
            buffer: Vec::new(),
        })
    }

    fn add(&mut self, fetched: Fetched) -> Result<()> {
        let Fetched {
            start, end, packed, ..
        } = fetched;
        let unpacked = packed
            .unpack_into(std::mem::take(&mut self.buffer), &self.identities)
            .map_err(|failure| explain(&self.search, failure))?;
        let wal = &unpacked[..unpacked.len().min((end - start) as usize)];
        let (known, mut new) = wal.split_at(wal.len().min((self.position - start) as usize));
        // This is where a base backup of another copy of the server shows.
        if !known.is_empty() && start >= self.first {
            let is_the_same = self.segments.has(start, known);
            if !is_the_same.map_err(cannot_write(&self.folder))? {
                let what = format!("two objects have different WAL from {start} on");
                return Err(damaged(what));
            }
        }
        let writing = self.segments.write(self.position, new);
        writing.map_err(cannot_write(&self.folder))?;
        self.position = self.position + new.len() as u64;
        while !self.search.is_over
            && let Some(record) = self
                .reader
                .next(&mut new)
                .map_err(|failure| explain(&self.search, failure))?
        {
            self.search.look_at(record)?;
        }
        self.buffer = unpacked;
        Ok(())
    }

    /// A new tablespace is made in advance, and its record is blanked. Replay would make it at the
    /// source's path, and on the source's machine it would destroy what is there.
    fn finish(mut self, omitted: &Files) -> Result<(Found, Files)> {
        let found = self.search.finish()?;
        for (_, record) in &found.new_tablespaces {
            for (lsn, bytes) in records::places(record.start, &record.blank_header(), self.size) {
                let writing = self.segments.write(lsn, bytes);
                writing.map_err(cannot_write(&self.folder))?;
            }
        }
        let cutting = self.segments.cut_at(found.end);
        cutting.map_err(cannot_write(&self.folder))?;
        let blanking = Blanking {
            segments: &mut self.segments,
            reader: self.second_reader,
            size: self.size,
            major: self.major,
            omitted,
        };
        let lacking = blanking.run(self.first..found.end);
        Ok((found, lacking.map_err(cannot_write(&self.folder))?))
    }
}

fn explain(search: &Search, failure: Failure) -> Failure {
    match search.last_commit() {
        Some(time) if failure.reason == Reason::BackupDamaged => failure.with_hint(format!(
            "the WAL is whole up to the commit at {}: recover to a time before that, or to one \
                 after a newer base backup",
            times::in_utc(time)
        )),
        _ => failure,
    }
}
