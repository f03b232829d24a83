//! Cuts the server's tar files into chunks, and stores several of them at a time. A large file of a
//! relation has chunks of its own, so that a recovery can leave it out.

use std::collections::VecDeque;
use std::sync::Arc;

use pg_core::{Failure, Result};
use pg_repository::format::physical::{BaseChunk, Part, RelationFile, Stream};
use pg_repository::physical::BaseWriter;
use tokio_util::task::AbortOnDropHandle;

use super::tar_position::TarPosition;
use crate::postgres::replication::{BaseCopy, BaseEvent, Position};
use crate::tracker::Tracker;

const CHUNK_BYTES: usize = 8 << 20;
/// While some chunks are compressed, others wait for the store.
const CHUNKS_PER_WORKER: usize = 3;

/// Also returns where the backup ends.
pub async fn copy(
    mut copy: BaseCopy,
    writer: &Arc<BaseWriter>,
    workers: usize,
    tracker: &Tracker,
) -> Result<(Vec<Stream>, Position)> {
    let mut chunker = Chunker {
        writer,
        at_once: workers * CHUNKS_PER_WORKER,
        streams: Vec::new(),
        next_number: 0,
        open: Vec::new(),
        relation: None,
        uploads: VecDeque::new(),
    };
    let mut tar = None;
    loop {
        let event = copy.next().await;
        match event.map_err(|error| error.failure("copy the server's files"))? {
            BaseEvent::Begin(part) => {
                tar = (part != Part::BackupManifest).then(TarPosition::default);
                chunker.begin(part).await?;
            }
            BaseEvent::Data(data) => {
                match &mut tar {
                    Some(tar) => chunker.write_tar(tar, &data).await?,
                    None => chunker.write(&data, None).await?,
                }
                tracker.moved(0, data.len() as i64);
            }
            BaseEvent::Warning(warning) => tracker.warn(warning),
            BaseEvent::End(end) => return Ok((chunker.finish().await?, end)),
        }
    }
}

struct Chunker<'a> {
    writer: &'a Arc<BaseWriter>,
    at_once: usize,
    /// The last one is being written.
    streams: Vec<Stream>,
    next_number: usize,
    open: Vec<u8>,
    /// The relation that the open chunk belongs to.
    relation: Option<RelationFile>,
    /// Oldest first, each with the place of its stream.
    uploads: VecDeque<(usize, AbortOnDropHandle<Result<BaseChunk>>)>,
}

impl Chunker<'_> {
    async fn begin(&mut self, part: Part) -> Result<()> {
        self.send_open_chunk().await?;
        self.next_number = 0;
        self.streams.push(Stream {
            part,
            chunks: Vec::new(),
        });
        Ok(())
    }

    async fn write_tar(&mut self, tar: &mut TarPosition, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            let run = tar.next(&mut data);
            self.write(run.bytes, run.relation).await?;
        }
        Ok(())
    }

    async fn write(&mut self, mut data: &[u8], relation: Option<RelationFile>) -> Result<()> {
        if relation != self.relation {
            self.send_open_chunk().await?;
            self.relation = relation;
        }
        while !data.is_empty() {
            let room = CHUNK_BYTES - self.open.len();
            let (fitting, rest) = data.split_at(data.len().min(room));
            self.open.reserve_exact(room);
            self.open.extend_from_slice(fitting);
            data = rest;
            if self.open.len() == CHUNK_BYTES {
                self.send_open_chunk().await?;
            }
        }
        Ok(())
    }

    async fn send_open_chunk(&mut self) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        self.wait_until_at_most(self.at_once - 1).await?;
        let Some((place, stream)) = self.streams.iter().enumerate().next_back() else {
            return Err(Failure::internal("the server has sent data of no archive"));
        };
        let part = stream.part;
        let number = self.next_number;
        self.next_number += 1;
        let plain = std::mem::take(&mut self.open);
        let writer = self.writer.clone();
        let relation = self.relation;
        let upload = tokio::spawn(async move {
            let chunk = writer.put_chunk(part, number, plain).await?;
            Ok(BaseChunk { relation, ..chunk })
        });
        self.uploads
            .push_back((place, AbortOnDropHandle::new(upload)));
        Ok(())
    }

    async fn wait_until_at_most(&mut self, uploads: usize) -> Result<()> {
        while self.uploads.len() > uploads
            && let Some((place, upload)) = self.uploads.pop_front()
        {
            let chunk = upload.await.map_err(Failure::internal)??;
            self.streams[place].chunks.push(chunk);
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<Vec<Stream>> {
        self.send_open_chunk().await?;
        self.wait_until_at_most(0).await?;
        Ok(self.streams)
    }
}
