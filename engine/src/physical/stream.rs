//! A server's WAL from one position on, through the forks of its history.
//!
//! A task of its own reads and answers the server, whatever the consumer does. If the consumer falls
//! behind, the task hangs up and connects again later, because a server that shuts down waits for a
//! reader that has stopped reading.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pg_core::{Failure, Reason};
use pg_repository::format::physical::Lsn;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::source::{self, Address};
use crate::postgres::replication::{Error, Position, WalEvent};

const BUFFER_BYTES: u32 = 4 << 20;
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

pub struct WalStream {
    received: mpsc::UnboundedReceiver<Result<Received, Stop>>,
    _reading: AbortOnDropHandle<()>,
}

/// After a fork, the bytes begin again at the start of the fork's segment, on the new timeline.
pub struct Received {
    pub start: Position,
    pub wal: Bytes,
    _room: OwnedSemaphorePermit,
}

pub enum Stop {
    /// The server no longer has the WAL at this position.
    Removed(Lsn),
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Failed(failure) => failure,
            Stop::Removed(lsn) => Failure::new(
                Reason::DatabaseError,
                format!("the server has removed its WAL at {lsn} before it was stored"),
                "raise max_slot_wal_keep_size, or try again when the server writes less",
            ),
        }
    }
}

impl WalStream {
    pub fn start(address: Address, from: Position) -> Self {
        let (sender, received) = mpsc::unbounded_channel();
        let mut reader = Reader {
            address,
            position: from,
            room: Arc::new(Semaphore::new(BUFFER_BYTES as usize)),
            sender,
        };
        let reading = tokio::spawn(async move {
            let stop = loop {
                if let Err(stop) = reader.read_on_one_connection().await {
                    break stop;
                }
            };
            reader.sender.send(Err(stop)).ok();
        });
        Self {
            received,
            _reading: AbortOnDropHandle::new(reading),
        }
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Result<Received, Stop> {
        let ended = || Failure::internal("the stream of WAL has ended").into();
        self.received.recv().await.unwrap_or_else(|| Err(ended()))
    }
}

struct Reader {
    address: Address,
    position: Position,
    room: Arc<Semaphore>,
    sender: mpsc::UnboundedSender<Result<Received, Stop>>,
}

impl Reader {
    async fn read_on_one_connection(&mut self) -> Result<(), Stop> {
        drop(self.take_room(BUFFER_BYTES / 2).await?);
        let (client, _) = self.address.connect().await?;
        let started = client.start_replication(self.position).await;
        let mut copy = started.map_err(|error| self.stop(&error))?;
        loop {
            let wal = match copy.next().await.map_err(|error| self.stop(&error))? {
                WalEvent::Data(wal) => wal,
                WalEvent::EndOfTimeline => return self.go_to_next_timeline(),
            };
            let room = self.take_room(wal.len() as u32);
            let Ok(room) = tokio::time::timeout(WAIT_FOR_ROOM, room).await else {
                return Ok(());
            };
            let start = self.position;
            self.position.lsn = start.lsn + wal.len() as u64;
            let received = Received {
                start,
                wal,
                _room: room?,
            };
            self.sender.send(Ok(received)).ok();
        }
    }

    async fn take_room(&self, bytes: u32) -> Result<OwnedSemaphorePermit, Failure> {
        let room = self
            .room
            .clone()
            .acquire_many_owned(bytes.min(BUFFER_BYTES));
        room.await.map_err(Failure::internal)
    }

    fn go_to_next_timeline(&mut self) -> Result<(), Stop> {
        let history = &self.address.history;
        let size = self.address.identity.wal_segment_bytes;
        let timeline = self.position.timeline;
        let fork = history
            .end_of(timeline)
            .filter(|_| timeline != history.timeline);
        let fork = fork.ok_or_else(source::has_moved)?;
        self.position = Position {
            timeline: history.timeline_of_segment(fork, size),
            lsn: size.segment_start(fork),
        };
        Ok(())
    }

    fn stop(&self, error: &Error) -> Stop {
        if error.is_removed_wal() {
            Stop::Removed(self.position.lsn)
        } else {
            error.failure("stream the WAL").into()
        }
    }
}
