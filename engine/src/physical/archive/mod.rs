//! Archives a server's WAL until it is told to stop.
//!
//! The bucket says where to resume, and never the slot. Each connection begins by finding the lineage
//! that the server continues, so a failover needs nothing special.

mod proofs;
mod resume;
pub(super) mod state;
mod uploader;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use pg_core::{Failure, Reason, Result, retry};
use pg_repository::ConnectionFolder;
use pg_repository::encryption::Recipients;
use pg_repository::format::physical::{Inventory, Lsn};
use pg_repository::physical::{Gap, LineageFolder};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, timeout, timeout_at};

use self::resume::Resume;
pub use self::state::{State, Stretch};
use self::uploader::Uploader;
use super::events::indexer::{self, Indexer, Origin};
use super::lineage::{self, Found, Writer};
use super::slot::{Lifetime, Slot};
use super::source::Source;
use super::stream::{Stop, WalStream};
use crate::postgres::{Server, Session};
use crate::tracker::Tracker;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const MEASURE_EVERY: Duration = Duration::from_secs(5);
/// A server that is slow to tell its position must not delay the upload of what it has sent.
const WAIT_FOR_A_PROOF: Duration = Duration::from_millis(250);
/// Shorter than a pod's termination grace period.
const TIME_FOR_THE_LAST_UPLOAD: Duration = Duration::from_secs(10);

pub struct Request {
    pub server: Server,
    pub parent: ConnectionFolder,
    pub recipients: Recipients,
    /// False in an append-only store.
    pub may_delete: bool,
    pub slot: String,
    pub upload_every: Duration,
    pub allows_unbounded_slot: bool,
    /// A transaction that deletes or updates this many rows is an event.
    /// With `None`, there is no index.
    pub event_rows: Option<i64>,
    pub state: watch::Sender<State>,
}

/// Returns the URL of the lineage that it wrote to last. Until WAL has first been received, any failure
/// ends it, because the cause is more likely a mistake than an outage. After that none does.
pub async fn run(request: &Request, tracker: &Tracker) -> Result<String> {
    let indexer = request.event_rows.map(|min_rows| {
        Indexer::start(indexer::Settings {
            min_rows,
            recipients: request.recipients.clone(),
            state: request.state.clone(),
        })
    });
    let mut archiver = Archiver {
        request,
        indexer: indexer.as_ref(),
        tracker,
        lineage: None,
        last_complaint: None,
    };
    let mut pauses = retry::pauses(FIRST_PAUSE, LONGEST_PAUSE);
    loop {
        let Err(failure) = Box::pin(archiver.archive_on_one_connection()).await;
        if archiver.last_complaint.is_none() {
            pauses = retry::pauses(FIRST_PAUSE, LONGEST_PAUSE);
        }
        match &archiver.lineage {
            None => return Err(failure),
            Some(url) if failure.reason == Reason::Interrupted => return Ok(url.clone()),
            Some(_) => archiver.complain(&failure),
        }
        let pause = tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE));
        let pausing = async {
            pause.await;
            Ok(())
        };
        // The next connection notices a request to stop.
        tracker.unless_stopped(pausing).await.ok();
    }
}

struct Archiver<'a> {
    request: &'a Request,
    indexer: Option<&'a Indexer>,
    tracker: &'a Tracker,
    /// The URL of the lineage, once WAL for it has been received.
    lineage: Option<String>,
    last_complaint: Option<String>,
}

/// What one connection works with.
struct Connection<'a> {
    source: &'a Source,
    slot: Slot<'a>,
    lineage: LineageFolder,
}

impl Archiver<'_> {
    fn complain(&mut self, failure: &Failure) {
        let state = &self.request.state;
        state.send_modify(|state| state.problem = Some(failure.clone()));
        if self.last_complaint.as_ref() != Some(&failure.cause) {
            let Failure { cause, hint, .. } = failure;
            self.tracker.say(&format!(
                "not archiving, and trying again: {cause} (hint: {hint})"
            ));
            self.last_complaint = Some(cause.clone());
        }
    }

    async fn archive_on_one_connection(&mut self) -> Result<Infallible> {
        let source = self.tracker.unless_stopped(self.connect()).await?;
        let request = self.request;
        tokio::select! {
            result = self.archive(&source) => result,
            never = measure(request, &source) => match never {},
        }
    }

    async fn archive(&mut self, source: &Source) -> Result<Infallible> {
        let Self {
            request, tracker, ..
        } = *self;
        let (connection, inventory, kept_from) =
            tracker.unless_stopped(self.prepare(source)).await?;
        let history = &source.history;
        let size = source.size();
        let mut resume = Resume::find(&inventory, history, size, kept_from);
        let has_wal = !inventory.wal.is_empty();
        let has_bases = !inventory.bases.is_empty();
        drop(inventory);
        let origin = Arc::new(Origin {
            address: source.address(),
            lineage: connection.lineage.clone(),
        });
        loop {
            let mut uploader = Uploader::new(request, &origin, self.indexer, resume, tracker);
            let removed = match self.follow(&connection, &mut uploader).await {
                Stop::Removed(lsn) => lsn,
                Stop::Failed(failure) => return Err(failure),
            };
            let kept_from = tracker.unless_stopped(connection.slot.hold()).await?;
            resume = Resume::after_a_gap(history, size, kept_from);
            if resume.start.lsn <= removed {
                return Err(Stop::Removed(removed).into());
            }
            if has_wal || uploader.has_stored() {
                self.note_gap();
            }
            if has_wal || has_bases || uploader.has_stored() {
                let gap = self.record_gap(&connection, uploader.stored(), resume.start.lsn);
                tracker.unless_stopped(gap).await?;
            }
        }
    }

    async fn connect(&self) -> Result<Source> {
        let server = &self.request.server;
        let session = Session::first(server, &server.database).await?;
        let source = Source::examine(server, session).await?;
        if !source.has_unbounded_slots || self.request.allows_unbounded_slot {
            return Ok(source);
        }
        // A slot that exists would fill the disk all the sooner if it were not moved on.
        if !self.slot(&source).exists().await? {
            return Err(unbounded_slots());
        }
        let Failure { cause, hint, .. } = unbounded_slots();
        self.tracker.warn(format!("{cause}; {hint}"));
        Ok(source)
    }

    fn slot<'a>(&self, source: &'a Source) -> Slot<'a>
    where
        Self: 'a,
    {
        Slot {
            session: &source.session,
            name: &self.request.slot,
            lifetime: Lifetime::Lasting,
        }
    }

    /// Also returns the position from which the server keeps its WAL. The slot comes last, so that a
    /// store that does not work leaves none behind.
    async fn prepare<'a>(&self, source: &'a Source) -> Result<(Connection<'a>, Inventory, Lsn)>
    where
        Self: 'a,
    {
        let request = self.request;
        let finding =
            lineage::find_or_create(&request.parent, source, Writer::Archiver, self.tracker);
        let Found {
            lineage,
            inventory,
            follows_a_gap,
        } = finding.await?;
        if follows_a_gap {
            self.note_gap();
        }
        for timeline in source.history.timelines().skip(1) {
            let history = source.history.up_to(timeline);
            if let Some(history) = history.filter(|_| !inventory.histories.contains_key(&timeline))
            {
                lineage.put_history(&history).await?;
            }
        }
        let slot = self.slot(source);
        let kept_from = slot.hold().await?;
        let connection = Connection {
            source,
            slot,
            lineage,
        };
        Ok((connection, inventory, kept_from))
    }

    /// Whatever ends the stream, what has been received is stored first. The server may be gone for good.
    async fn follow(&mut self, connection: &Connection<'_>, uploader: &mut Uploader<'_>) -> Stop {
        let tracker = self.tracker;
        let source = connection.source;
        let mut stream = WalStream::start(source.address(), uploader.start());
        let streaming = async {
            let stop = self.stream(connection, uploader, &mut stream).await;
            uploader.store_the_rest().await?;
            Ok(stop)
        };
        let interruption = match tracker.unless_stopped(streaming).await {
            Ok(stop) => return stop,
            Err(failure) => failure,
        };
        let last_upload = async {
            catch_up(source, uploader, &mut stream).await.ok();
            uploader.store_the_rest().await
        };
        timeout(TIME_FOR_THE_LAST_UPLOAD, last_upload).await.ok();
        interruption.into()
    }

    async fn stream(
        &mut self,
        connection: &Connection<'_>,
        uploader: &mut Uploader<'_>,
        stream: &mut WalStream,
    ) -> Stop {
        let mut ticks = tokio::time::interval(self.request.upload_every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_announced = false;
        loop {
            let step = async {
                tokio::select! {
                    biased;
                    _ = ticks.tick() => {
                        catch_up(connection.source, uploader, stream).await?;
                        uploader.store_what_is_due().await?;
                        uploader.tell_the_lag();
                    }
                    received = stream.next() => uploader.take(&received?).await?,
                }
                if let Some(lsn) = uploader.take_slot_position() {
                    connection.slot.advance(lsn).await?;
                }
                Ok(())
            };
            if let Err(stop) = step.await {
                return stop;
            }
            if !is_announced && uploader.has_stored() {
                is_announced = true;
                self.announce(connection);
            }
        }
    }

    fn announce(&mut self, connection: &Connection<'_>) {
        let url = connection.lineage.to_string();
        let timeline = connection.source.history.timeline;
        self.tracker
            .say(&format!("archiving timeline {timeline} to {url}"));
        self.lineage = Some(url);
        self.last_complaint = None;
    }

    fn note_gap(&self) {
        let state = &self.request.state;
        state.send_modify(|state| state.last_gap_at = Some(Utc::now()));
    }

    async fn record_gap(&self, connection: &Connection<'_>, from: Lsn, to: Lsn) -> Result<()> {
        let gap = Gap {
            from,
            to,
            found_at: Utc::now(),
        };
        connection.lineage.record_gap(&gap).await?;
        self.tracker.warn(format!(
            "the archive has a GAP: the server removed its WAL from {from} to {to} before it was \
             stored. Nothing after that can be recovered until you take a new base backup"
        ));
        Ok(())
    }
}

/// This goes on while the store is away, which is when the slot grows.
async fn measure(request: &Request, source: &Source) -> Infallible {
    let slot = Slot {
        session: &source.session,
        name: &request.slot,
        lifetime: Lifetime::Lasting,
    };
    loop {
        if let Ok(Some(kept)) = slot.kept_wal().await {
            request.state.send_modify(|state| {
                let stored = state.stretch.as_ref().map(|stretch| stretch.end);
                state.slot_bytes = kept.end - kept.start;
                state.lag_bytes = kept.end - stored.unwrap_or(kept.start);
            });
        }
        tokio::time::sleep(MEASURE_EVERY).await;
    }
}

/// Ends archiving for good. It is no error if the server has no such slot.
pub async fn drop_slot(server: &Server, name: &str) -> Result<()> {
    let session = Session::first(server, &server.database).await?;
    let slot = Slot {
        session: &session,
        name,
        lifetime: Lifetime::Lasting,
    };
    slot.remove().await
}

fn unbounded_slots() -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        "the server keeps WAL for a slot without any limit, so its disk would fill up if archiving \
         stopped",
        "set max_slot_wal_keep_size to what the disk can spare, as with ALTER SYSTEM SET \
         max_slot_wal_keep_size = '10GB'; or accept the risk with --allow-unbounded-slot",
    )
}

/// Asks the server how far its WAL is, and waits a moment for that much to arrive.
async fn catch_up(
    source: &Source,
    uploader: &mut Uploader<'_>,
    stream: &mut WalStream,
) -> Result<(), Stop> {
    let deadline = Instant::now() + WAIT_FOR_A_PROOF;
    let Ok(proof) = timeout_at(deadline, source.proof()).await else {
        return Ok(());
    };
    let proof = match proof {
        Ok(Some(proof)) => proof,
        Ok(None) => return Ok(()),
        Err(failure) => {
            take_until(Lsn::MAX, deadline, uploader, stream).await?;
            return Err(failure.into());
        }
    };
    let is_cut_off = timeout_at(deadline, source.is_cut_off()).await;
    uploader.add_proof(proof, matches!(is_cut_off, Ok(Ok(true))));
    take_until(proof.lsn, deadline, uploader, stream).await
}

async fn take_until(
    lsn: Lsn,
    deadline: Instant,
    uploader: &mut Uploader<'_>,
    stream: &mut WalStream,
) -> Result<(), Stop> {
    while uploader.received() < lsn && Instant::now() < deadline {
        if let Ok(received) = timeout_at(deadline, stream.next()).await {
            uploader.take(&received?).await?;
        }
    }
    Ok(())
}
