//! Downloads the WAL that a recovery needs, reads it, and puts it into the data folder.

use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use pg_core::{Failure, Reason, Result};
use pg_repository::encryption::Identities;
use pg_repository::format::damaged;
use pg_repository::format::physical::{BaseWal, Chain, History, Link, Lsn, SegmentSize, WalObject};
use pg_repository::physical::{BaseReader, LineageFolder, Packed};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::Request;
use super::choice::Choice;
use super::folder::{DataFolder, cannot_write};
use super::search::{Found, Search};
use super::segments::Segments;
use crate::physical::records::{self, Reader};
use crate::physical::times;
use crate::tracker::Tracker;

const OBJECTS_AT_ONCE: usize = 32;
/// It is counted before compression, so the memory that this takes is far less.
const BYTES_AHEAD: usize = 96 << 20;

/// One link of the chain, and where it is stored.
enum Origin {
    Base(Arc<BaseReader>, BaseWal),
    Archive(LineageFolder, WalObject),
}

/// WAL that has been downloaded. Only the bytes before `end` count.
struct Fetched {
    start: Lsn,
    end: Lsn,
    packed: Packed,
    /// `None` for the base backup's own WAL.
    archived: Option<WalObject>,
}

pub async fn gather(
    base: &Arc<BaseReader>,
    choice: &Choice<'_>,
    folder: &DataFolder,
    request: &Request,
    tracker: &Arc<Tracker>,
) -> Result<Found> {
    let links = origins(base, choice);
    tracker.expect(links.iter().map(|(origin, _)| origin.bytes() as i64).sum());
    let room = Arc::new(Semaphore::new(BYTES_AHEAD));
    let history = &choice.route.history;
    let downloads = futures::stream::iter(links).map(|(origin, end)| {
        let room = room.clone().acquire_many_owned(origin.bytes() as u32);
        let history = history.clone();
        async move {
            let permit = room.await.map_err(Failure::internal)?;
            let fetching = tokio::spawn(origin.fetch(end, history));
            let fetched = AbortOnDropHandle::new(fetching).await;
            Ok::<_, Failure>((fetched.map_err(Failure::internal)??, permit))
        }
    });
    let mut downloads = downloads.buffered(OBJECTS_AT_ONCE);

    let mut assembler = Assembler::new(base, choice, folder, request.identities.clone())?;
    while !assembler.search.is_over
        && let Some(download) = downloads.next().await
    {
        let (fetched, permit) = download?;
        tracker.moved(0, permit.num_permits() as i64);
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
    assembler.finish()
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

/// The base backup's own WAL, and then the archive's. Each has the position up to which it counts.
fn origins(base: &Arc<BaseReader>, choice: &Choice<'_>) -> Vec<(Origin, Lsn)> {
    let manifest = &base.manifest;
    let mut origins = Vec::new();
    let first = manifest
        .server
        .wal_segment_bytes
        .segment_start(manifest.start);
    let own = manifest.wal.iter().map(|wal| &wal.object);
    for Link { object, end } in Chain::follow(own, &choice.route.history, first).links {
        if let Some(stored) = manifest.wal.iter().find(|wal| wal.object == *object) {
            origins.push((Origin::Base(base.clone(), stored.clone()), end));
        }
    }
    if let Some(lineage) = &choice.archive.lineage {
        for link in &choice.route.chain.links {
            origins.push((
                Origin::Archive(lineage.clone(), link.object.clone()),
                link.end,
            ));
        }
    }
    origins
}

impl Origin {
    fn bytes(&self) -> u64 {
        match self {
            Self::Base(_, wal) => wal.object.bytes(),
            Self::Archive(_, object) => object.bytes(),
        }
    }

    async fn fetch(self, end: Lsn, history: History) -> Result<Fetched> {
        let (start, packed, archived) = match self {
            Self::Base(base, wal) => (wal.object.start, base.fetch_wal(&wal).await?, None),
            Self::Archive(lineage, object) => match lineage.fetch_wal(&object).await? {
                Some(packed) => (object.start, packed, Some(object)),
                None => return fetch_merged(&lineage, &object, end, &history).await,
            },
        };
        Ok(Fetched {
            start,
            end,
            packed,
            archived,
        })
    }
}

/// The archiver may have merged a piece into a larger object since the listing.
async fn fetch_merged(
    lineage: &LineageFolder,
    piece: &WalObject,
    end: Lsn,
    history: &History,
) -> Result<Fetched> {
    for _ in 0..3 {
        let objects = lineage.wal_around(piece).await?;
        let chain = Chain::follow(&objects, history, piece.start);
        let Some(link) = chain.links.first().filter(|link| link.end >= end) else {
            break;
        };
        if let Some(packed) = lineage.fetch_wal(link.object).await? {
            return Ok(Fetched {
                start: link.object.start,
                end,
                packed,
                archived: Some(link.object.clone()),
            });
        }
    }
    let name = piece.name(lineage.identity.wal_segment_bytes);
    Err(Failure {
        reason: Reason::WalDamaged,
        ..damaged(format!("the WAL {name} is missing"))
    })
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
        let major = manifest.server.major;
        let Some(magic) = records::page_magic(major) else {
            return Err(Failure::new(
                Reason::UnsupportedVersion,
                format!("cannot read the WAL of PostgreSQL {major}"),
                "upgrade kubectl pg to at least the release that wrote the backup",
            ));
        };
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
            reader: Reader::new(size, magic, first, manifest.start),
            search: Search::new(manifest, choice.time),
            buffer: Vec::new(),
        })
    }

    fn add(&mut self, fetched: Fetched) -> Result<()> {
        let Fetched {
            start, end, packed, ..
        } = fetched;
        let unpacked = packed
            .unpack_into(std::mem::take(&mut self.buffer), &self.identities)
            .map_err(|failure| self.explain(failure))?;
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
                .map_err(|failure| self.explain(failure))?
        {
            self.search.look_at(record)?;
        }
        self.buffer = unpacked;
        Ok(())
    }

    fn explain(&self, failure: Failure) -> Failure {
        match self.search.last_commit() {
            Some(time) if failure.reason == Reason::BackupDamaged => failure.with_hint(format!(
                "the WAL is whole up to the commit at {}: recover to a time before that, or to one \
                 after a newer base backup",
                times::in_utc(time)
            )),
            _ => failure,
        }
    }

    /// A new tablespace is made in advance, and its record is blanked. Replay would make it at the
    /// source's path, and on the source's machine it would destroy what is there.
    fn finish(mut self) -> Result<Found> {
        let found = self.search.finish()?;
        for (_, record) in &found.new_tablespaces {
            for (lsn, bytes) in records::places(record.start, &record.blank_header(), self.size) {
                let writing = self.segments.write(lsn, bytes);
                writing.map_err(cannot_write(&self.folder))?;
            }
        }
        let cutting = self.segments.cut_at(found.end);
        cutting.map_err(cannot_write(&self.folder))?;
        Ok(found)
    }
}
