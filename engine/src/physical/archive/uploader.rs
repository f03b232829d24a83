//! Stores the WAL that has been received: a piece every second or so, and each slice once it is whole.
//! Objects are stored one at a time and in order, so the archive never has a hole that closes later.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use pg_core::{Reason, Result};
use pg_repository::format::physical::{Lsn, WalObject};
use pg_repository::physical::LineageFolder;

use super::Request;
use super::proofs::Proofs;
use super::resume::Resume;
use super::state::Stretch;
use crate::physical::events::indexer::{Indexer, Origin};
use crate::physical::slice::Slice;
use crate::physical::source::Proof;
use crate::physical::stream::Received;
use crate::postgres::replication::Position;
use crate::tracker::Tracker;

/// A quiet server takes days to fill a slice, and a recovery has to fetch each piece. So this many are
/// merged into one.
const PIECES_TO_MERGE: usize = 64;
const PAUSE_AFTER_AN_OUTAGE: Duration = Duration::from_secs(1);

pub struct Uploader<'a> {
    request: &'a Request,
    lineage: &'a LineageFolder,
    origin: &'a Arc<Origin>,
    indexer: Option<&'a Indexer>,
    tracker: &'a Tracker,
    slice: Slice,
    /// The archive has the slice's bytes up to here.
    stored: Lsn,
    /// The slice's pieces that are not the result of merging.
    small_pieces: Vec<WalObject>,
    merged_pieces: Vec<WalObject>,
    /// Pieces whose bytes a larger object has too.
    to_delete: Vec<WalObject>,
    proofs: Proofs,
    /// The server must keep the last object that is not padding, for the next connection to compare.
    last_object_start: Option<Lsn>,
    is_slot_due: bool,
    has_stored: bool,
    /// The server has told its position since the lag was last told.
    has_new_proof: bool,
    stretch_id: u64,
}

impl<'a> Uploader<'a> {
    pub fn new(
        request: &'a Request,
        origin: &'a Arc<Origin>,
        indexer: Option<&'a Indexer>,
        resume: Resume,
        tracker: &'a Tracker,
    ) -> Self {
        let lineage = &origin.lineage;
        Self {
            request,
            lineage,
            origin,
            indexer,
            tracker,
            slice: Slice::new(resume.start, lineage.identity.wal_segment_bytes),
            stored: resume.stored,
            small_pieces: Vec::new(),
            merged_pieces: resume.pieces,
            to_delete: resume.leftovers,
            proofs: Proofs::new(resume.proof, Instant::now()),
            last_object_start: None,
            is_slot_due: false,
            has_stored: false,
            has_new_proof: false,
            stretch_id: rand::random(),
        }
    }

    pub fn start(&self) -> Position {
        self.slice.start
    }

    pub fn received(&self) -> Lsn {
        self.slice.end()
    }

    pub fn stored(&self) -> Lsn {
        self.stored
    }

    pub fn has_stored(&self) -> bool {
        self.has_stored
    }

    /// The proof of a standby that is cut off says nothing of the present.
    pub fn add_proof(&mut self, proof: Proof, is_cut_off: bool) {
        self.proofs.add(proof);
        self.has_new_proof = !is_cut_off;
    }

    pub fn tell_the_lag(&mut self) {
        let is_answered = std::mem::take(&mut self.has_new_proof);
        // A standby's own time stands still while its primary is idle.
        let time = if is_answered && self.proofs.are_all_reached(self.stored) {
            Utc::now()
        } else {
            self.proofs.time_at(self.stored)
        };
        if time > DateTime::UNIX_EPOCH {
            let state = &self.request.state;
            state.send_modify(|state| state.caught_up_at = state.caught_up_at.max(Some(time)));
        }
    }

    /// Where the slot should be moved now, if anywhere.
    pub fn take_slot_position(&mut self) -> Option<Lsn> {
        let is_due = std::mem::take(&mut self.is_slot_due);
        is_due.then(|| self.last_object_start.unwrap_or_default())
    }

    pub async fn take(&mut self, received: &Received) -> Result<()> {
        let is_on_a_new_timeline = received.start.timeline != self.slice.start.timeline;
        if is_on_a_new_timeline && received.start.lsn <= self.slice.end() {
            self.store_the_rest().await?;
            self.begin_slice(received.start);
            self.stretch_id = rand::random();
        }
        // A request to stop may have cancelled this function halfway, and so have lost some bytes.
        if received.start != self.slice.next_start() {
            return Ok(());
        }
        let mut rest = &received.wal[..];
        while !rest.is_empty() {
            rest = self.slice.fill(rest);
            if self.slice.is_whole() {
                self.store_whole_slice().await?;
            }
        }
        Ok(())
    }

    /// The bytes that are not stored yet, or else a heartbeat if it is time for one.
    pub async fn store_what_is_due(&mut self) -> Result<()> {
        let end = self.slice.end();
        let is_heartbeat_due =
            end == self.stored && self.proofs.is_heartbeat_due(end, Instant::now());
        if end > self.stored || is_heartbeat_due {
            self.store_piece().await?;
        }
        Ok(())
    }

    /// As [`Self::store_what_is_due`], for the last time on this timeline.
    pub async fn store_the_rest(&mut self) -> Result<()> {
        self.proofs.end_pause();
        self.store_what_is_due().await
    }

    async fn store_piece(&mut self) -> Result<()> {
        let merges = self.request.may_delete && self.small_pieces.len() >= PIECES_TO_MERGE;
        if !merges {
            let piece = self.store_since(self.stored).await?;
            self.small_pieces.push(piece);
            return Ok(());
        }
        let merged = self.store_since(self.small_pieces[0].start).await?;
        self.merged_pieces.push(merged);
        self.to_delete.append(&mut self.small_pieces);
        self.delete_what_is_merged().await;
        Ok(())
    }

    async fn store_whole_slice(&mut self) -> Result<()> {
        self.store_since(self.slice.start.lsn).await?;
        self.to_delete.append(&mut self.small_pieces);
        self.to_delete.append(&mut self.merged_pieces);
        self.is_slot_due = true;
        self.begin_slice(self.slice.next_start());
        self.delete_what_is_merged().await;
        Ok(())
    }

    fn begin_slice(&mut self, start: Position) {
        self.slice.begin_anew(start);
        self.stored = start.lsn;
        self.small_pieces.clear();
        self.merged_pieces.clear();
    }

    /// It waits for a store that is away, however long that takes. These bytes may be nowhere else.
    async fn store_since(&mut self, start: Lsn) -> Result<WalObject> {
        let recipients = &self.request.recipients;
        let end = self.slice.end();
        let wal = self.slice.since(start);
        let object = WalObject {
            timeline: self.slice.start.timeline,
            start,
            end,
            complete_until: self.proofs.time_at(end),
            sha256: WalObject::hash(wal),
            is_encrypted: recipients.are_any(),
        };
        while let Err(failure) = self.lineage.put_wal(&object, wal, recipients).await {
            if failure.reason != Reason::StoreUnreachable {
                return Err(failure);
            }
            self.tracker.say(&format!(
                "not archiving, and trying again: {}",
                failure.cause
            ));
            let state = &self.request.state;
            state.send_modify(|state| state.problem = Some(failure));
            tokio::time::sleep(PAUSE_AFTER_AN_OUTAGE).await;
        }
        let is_heartbeat = end == self.stored;
        self.proofs.note_upload(end, is_heartbeat, Instant::now());
        self.is_slot_due |= is_heartbeat || !self.has_stored;
        if wal.iter().any(|&byte| byte != 0) {
            self.last_object_start = Some(start);
        }
        if let Some(indexer) = self.indexer {
            indexer.add(self.origin, &object, self.slice.since(self.stored));
        }
        self.stored = end;
        self.has_stored = true;
        self.tell_of(&object);
        Ok(object)
    }

    fn tell_of(&self, object: &WalObject) {
        let stretch = Stretch {
            id: self.stretch_id,
            lineage: self.lineage.name().into(),
            timeline: object.timeline,
            end: object.end,
            complete_until: object.complete_until,
        };
        self.request.state.send_modify(|state| {
            state.stretch = Some(stretch);
            state.problem = None;
        });
    }

    /// A piece that stays behind does no harm.
    async fn delete_what_is_merged(&mut self) {
        let mut pieces = std::mem::take(&mut self.to_delete);
        pieces.retain(|piece| !piece.is_whole(self.lineage.identity.wal_segment_bytes));
        if self.request.may_delete
            && let Err(failure) = self.lineage.delete_wal(&pieces).await
        {
            let reason = failure.reason;
            let warning = format!("some merged pieces of WAL could not be deleted ({reason})");
            self.tracker.warn(warning);
        }
    }
}
