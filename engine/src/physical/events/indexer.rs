//! Keeps the index of events while WAL is archived.
//!
//! It is a task of its own, and the archiver never waits for it. WAL that does not fit its queue is
//! fetched from the server again. Whatever goes wrong only leaves a hole in the index, which a search
//! fills from the bucket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use pg_core::event::Event;
use pg_core::{Failure, Reason, Result, retry};
use pg_repository::encryption::Recipients;
use pg_repository::format::physical::{Lsn, WalObject};
use pg_repository::physical::{IndexSpan, LineageFolder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::follower::Follower;
use super::from_server;
use super::recent::time_of;
use crate::physical::archive::state::State;
use crate::physical::records::Reader;
use crate::physical::source::Address;
use crate::physical::stream::WalStream;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::postgres::replication::Position;

const QUEUE_BYTES: usize = 16 << 20;
/// The copy of the catalogs must not take the archiver's memory.
const MAX_CATALOG_ROWS: usize = 700_000;
const MAX_UNWRITTEN_EVENTS: usize = 10_000;
/// While there are no events, the index says so this often.
const WRITE_EVERY: TimeDelta = TimeDelta::minutes(5);
const QUERY_AGAIN_AFTER: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// The server and the folder of one of the archiver's connections.
pub struct Origin {
    pub address: Address,
    pub lineage: LineageFolder,
}

/// WAL that the archive has gained.
struct Stored {
    origin: Arc<Origin>,
    start: Position,
    end: Lsn,
    complete_until: DateTime<Utc>,
    /// `None` if the queue had no room.
    wal: Option<(Vec<u8>, OwnedSemaphorePermit)>,
}

pub struct Indexer {
    queue: mpsc::UnboundedSender<Stored>,
    room: Arc<Semaphore>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub struct Settings {
    pub min_rows: i64,
    pub recipients: Recipients,
    pub state: watch::Sender<State>,
}

impl Indexer {
    pub fn start(settings: Settings) -> Self {
        let (queue, receiver) = mpsc::unbounded_channel();
        Self {
            queue,
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            _task: AbortOnDropHandle::new(tokio::spawn(index(settings, receiver))),
        }
    }

    /// `wal` is the end of the object that no earlier one has.
    pub fn add(&self, origin: &Arc<Origin>, object: &WalObject, wal: &[u8]) {
        let room = self.room.clone().try_acquire_many_owned(wal.len() as u32);
        let stored = Stored {
            origin: origin.clone(),
            start: Position {
                timeline: object.timeline,
                lsn: Lsn(object.end.0 - wal.len() as u64),
            },
            end: object.end,
            complete_until: object.complete_until,
            wal: room.ok().map(|room| (wal.to_vec(), room)),
        };
        self.queue.send(stored).ok();
    }
}

/// Whenever a pass ends, even by a panic, the status no longer vouches for the index.
struct Vouching(watch::Sender<State>);

impl Drop for Vouching {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.indexed_since = None);
    }
}

async fn index(settings: Settings, mut queue: mpsc::UnboundedReceiver<Stored>) {
    let mut pauses = retry::pauses(FIRST_PAUSE, LONGEST_PAUSE);
    let mut next = queue.recv().await;
    while let Some(first) = next {
        let began = Instant::now();
        let result = Box::pin(one_pass(&settings, first, &mut queue)).await;
        if began.elapsed() > LONGEST_PAUSE {
            pauses = retry::pauses(FIRST_PAUSE, LONGEST_PAUSE);
        }
        next = match result {
            Ok(next) => next,
            Err(failure) => {
                let problem = format!(
                    "history is not indexed, and so is slower: {}",
                    failure.cause
                );
                settings
                    .state
                    .send_modify(|state| state.index_problems = vec![problem]);
                tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
                let newest = std::iter::from_fn(|| queue.try_recv().ok()).last();
                match newest {
                    Some(newest) => Some(newest),
                    None => queue.recv().await,
                }
            }
        };
    }
}

/// Follows one timeline. Returns the first WAL that does not continue it.
async fn one_pass(
    settings: &Settings,
    first: Stored,
    queue: &mut mpsc::UnboundedReceiver<Stored>,
) -> Result<Option<Stored>> {
    let _vouching = Vouching(settings.state.clone());
    let mut pass = Pass::begin(settings, &first).await?;
    let mut stored = first;
    loop {
        pass.take(stored).await?;
        stored = match queue.recv().await {
            Some(next) if pass.is_continued_by(&next) => next,
            other => {
                pass.write().await.ok();
                return Ok(other);
            }
        };
    }
}

struct Pass<'a> {
    settings: &'a Settings,
    origin: Arc<Origin>,
    follower: Follower,
    reader: Reader,
    position: Position,
    /// What was committed before this position is an earlier pass's to tell.
    first_commit: Lsn,
    queried_at: Instant,
    needs_query: bool,
    /// No event since then has been missed.
    whole_since: DateTime<Utc>,
    /// The time that the bucket's index does not have yet, and its events.
    since: DateTime<Utc>,
    until: DateTime<Utc>,
    unwritten: Vec<Event>,
}

impl<'a> Pass<'a> {
    /// It begins with the segment, because only there is a page sure to begin.
    async fn begin(settings: &'a Settings, first: &Stored) -> Result<Self> {
        let identity = &first.origin.address.identity;
        let start = identity.wal_segment_bytes.segment_start(first.start.lsn);
        let mut follower = Follower::new(identity.major, settings.min_rows);
        let now = query(&mut follower, &first.origin, settings).await?;
        Ok(Self {
            settings,
            origin: first.origin.clone(),
            follower,
            reader: Reader::of(identity, start, start)?.seeking(),
            position: Position {
                lsn: start,
                ..first.start
            },
            first_commit: first.start.lsn,
            queried_at: Instant::now(),
            needs_query: false,
            whole_since: now,
            since: now,
            until: now,
            unwritten: Vec::new(),
        })
    }

    fn is_continued_by(&self, next: &Stored) -> bool {
        next.start == self.position && next.origin.lineage.name() == self.origin.lineage.name()
    }

    async fn take(&mut self, stored: Stored) -> Result<()> {
        self.origin = stored.origin;
        let is_heartbeat = stored.start.lsn == stored.end;
        self.fetch_until(stored.start.lsn).await?;
        if let Some((wal, _room)) = stored.wal {
            self.read(&wal)?;
        }
        self.fetch_until(stored.end).await?;
        self.until = self.until.max(stored.complete_until);
        if !self.unwritten.is_empty() || (!is_heartbeat && self.until - self.since >= WRITE_EVERY) {
            self.write().await?;
        }
        if self.needs_query && self.queried_at.elapsed() >= QUERY_AGAIN_AFTER {
            query(&mut self.follower, &self.origin, self.settings).await?;
            self.queried_at = Instant::now();
            self.needs_query = false;
        }
        self.settings
            .state
            .send_modify(|state| state.indexed_since = Some(self.whole_since));
        Ok(())
    }

    async fn fetch_until(&mut self, end: Lsn) -> Result<()> {
        if self.position.lsn >= end {
            return Ok(());
        }
        let mut stream = WalStream::start(self.origin.address.clone(), self.position);
        while self.position.lsn < end {
            let received = stream.next().await?;
            if received.start != self.position {
                return Err(crate::physical::source::has_moved());
            }
            let wanted = received.wal.len().min((end - self.position.lsn) as usize);
            self.read(&received.wal[..wanted])?;
        }
        Ok(())
    }

    fn read(&mut self, mut wal: &[u8]) -> Result<()> {
        self.position.lsn = self.position.lsn + wal.len() as u64;
        let mut events = Vec::new();
        while let Some(record) = self.reader.next(&mut wal)? {
            let transaction = self.follower.look_at(record);
            let Some(transaction) = transaction.filter(|_| record.end > self.first_commit) else {
                continue;
            };
            if transaction.began_unseen || transaction.has_unknown {
                self.whole_since = self
                    .whole_since
                    .max(transaction.time + TimeDelta::microseconds(1));
                self.needs_query |= transaction.has_unknown;
            }
            events.extend(transaction.event(self.settings.min_rows));
        }
        if !events.is_empty() {
            self.settings
                .state
                .send_modify(|state| state.recent.add(events.iter().cloned()));
            self.unwritten.extend(events);
        }
        if self.follower.catalogs.rows() > MAX_CATALOG_ROWS
            || self.unwritten.len() > MAX_UNWRITTEN_EVENTS
        {
            let cause = "the server has too many tables, or too many events at once";
            return Err(Failure::new(Reason::OutOfMemory, cause, ""));
        }
        Ok(())
    }

    async fn write(&mut self) -> Result<()> {
        let since = self.since.max(self.whole_since);
        let last_event = self.unwritten.iter().map(time_of).max();
        let span = IndexSpan {
            since,
            until: self.until.max(since).max(last_event.unwrap_or(since)),
            min_rows: self.settings.min_rows,
            events: self.unwritten.len(),
            is_encrypted: self.settings.recipients.are_any(),
        };
        let lineage = &self.origin.lineage;
        lineage
            .put_events(&span, &self.unwritten, &self.settings.recipients)
            .await?;
        self.unwritten.clear();
        self.since = span.until;
        self.until = span.until;
        Ok(())
    }
}

/// Returns the server's time.
async fn query(
    follower: &mut Follower,
    origin: &Origin,
    settings: &Settings,
) -> Result<DateTime<Utc>> {
    let server = &origin.address.server;
    let session = Session::open(server, &server.database).await?;
    let row = session.query_one("SELECT clock_timestamp()", &[]).await;
    let now: std::time::SystemTime = row.doing("read the server's clock")?.get(0);
    let failures = from_server::load(follower, server, &session).await?;
    let problem = |failure: &Failure| format!("history may be slower for {}", failure.cause);
    let problems = failures.iter().take(3).map(problem).collect();
    settings
        .state
        .send_modify(|state| state.index_problems = problems);
    Ok(now.into())
}
