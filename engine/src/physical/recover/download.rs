//! Downloads the WAL along a route, in order and some way ahead of its reader.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use pg_core::{Failure, Reason, Result};
use pg_repository::format::damaged;
use pg_repository::format::physical::{BaseWal, Chain, History, Link, Lsn, WalObject};
use pg_repository::physical::{BaseReader, LineageFolder, Packed};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::choice::Choice;
use crate::tracker::Tracker;

const OBJECTS_AT_ONCE: usize = 32;
/// It is counted before compression, so the memory that this takes is far less.
const BYTES_AHEAD: usize = 96 << 20;
/// The record at a limit is read too. A commit is long if it has millions of subtransactions.
const LONGEST_COMMIT_BYTES: u64 = 64 << 20;

/// One link of the chain, and where it is stored.
enum Origin {
    Base(Arc<BaseReader>, BaseWal),
    Archive(LineageFolder, WalObject),
}

/// WAL that has been downloaded. Only the bytes before `end` count.
pub struct Fetched {
    pub start: Lsn,
    pub end: Lsn,
    pub packed: Packed,
    /// `None` for the base backup's own WAL.
    pub archived: Option<WalObject>,
}

/// The objects that have WAL after `from`. Each holds room among the downloads until its permit is
/// dropped.
pub fn start<'a>(
    base: &Arc<BaseReader>,
    choice: &Choice<'_>,
    from: Lsn,
    tracker: &'a Tracker,
) -> impl Stream<Item = Result<(Fetched, OwnedSemaphorePermit)>> + Unpin + use<'a> {
    let mut links = origins(base, choice);
    links.retain(|(_, end)| *end > from);
    if let Some(last) = links.iter().position(|(_, end)| {
        choice
            .limit
            .is_some_and(|limit| *end > limit + LONGEST_COMMIT_BYTES)
    }) {
        links.truncate(last + 1);
    }
    tracker.expect(links.iter().map(|(origin, _)| origin.bytes() as i64).sum());
    let room = Arc::new(Semaphore::new(BYTES_AHEAD));
    let history = choice.route.history.clone();
    let downloads = futures::stream::iter(links).map(move |(origin, end)| {
        let room = room.clone().acquire_many_owned(origin.bytes() as u32);
        let history = history.clone();
        async move {
            let permit = room.await.map_err(Failure::internal)?;
            let fetching = tokio::spawn(origin.fetch(end, history));
            let fetched = AbortOnDropHandle::new(fetching).await;
            tracker.moved(0, permit.num_permits() as i64);
            Ok((fetched.map_err(Failure::internal)??, permit))
        }
    });
    Box::pin(downloads.buffered(OBJECTS_AT_ONCE))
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
