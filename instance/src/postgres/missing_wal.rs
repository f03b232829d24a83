//! Finding out why a standby does not stream. If the primary lacks the WAL that it needs, only a
//! clone can help.

use std::io::Read;
use std::time::{Duration, Instant};

use pg_api::cluster::record::Record;

use super::program::elapsed;
use super::scripts;
use super::segments::{self, CloneReason, Segment, StandbyWal};
use super::state::Postgres;
use crate::log::log;
use crate::protocol::Mode;
use crate::volume::{self, DATA};

const QUERY_INTERVAL: Duration = Duration::from_secs(2);
const OLDEST_SEGMENT: &str = "SELECT name FROM pg_ls_dir('pg_wal', false, false) AS name
                              WHERE name ~ '^[0-9A-F]{24}$' AND NOT pg_is_in_recovery()
                              ORDER BY substr(name, 9) COLLATE \"C\" LIMIT 1";

impl Postgres {
    pub(super) fn check_for_missing_wal(&mut self, record: &Record) {
        let Some(primary) = record.serving() else {
            return;
        };
        let should_stream =
            self.server.mode == Mode::Standby && self.server.following == Some(record.term);
        if !should_stream || self.program.is_writing_or_streaming() {
            return;
        }
        let program = &mut self.program;
        if let Some(query) = program.segment_query.take_if(|query| query.is_finished()) {
            if let Ok(Some(oldest_of_primary)) = query.join() {
                self.compare_wal(oldest_of_primary, record);
            }
            return;
        }
        let now = Instant::now();
        let is_due = elapsed(program.segment_queried_at, now) >= QUERY_INTERVAL;
        if is_due && program.segment_query.is_none() {
            // The query may wait for a primary that is gone, so it gets a thread of its own.
            let address = primary.address.clone();
            program.segment_query = Some(std::thread::spawn(move || oldest_segment(&address)));
            program.segment_queried_at = Some(now);
        }
    }

    fn compare_wal(&mut self, oldest_of_primary: Segment, record: &Record) {
        let Ok(segments) = segments::written(&volume::path(DATA).join("pg_wal")) else {
            return;
        };
        let status = self.program.status.as_ref();
        let own = StandbyWal {
            segments,
            end: status.and_then(|status| status.current_wal_end),
            replayed: status.map(|status| status.replayed),
        };
        let Some(reason) = segments::reason_to_clone(&own, oldest_of_primary, record) else {
            return;
        };
        log(match reason {
            CloneReason::WalRemoved => "the primary no longer has the WAL that this replica needs",
            CloneReason::Diverged => "this replica has replayed WAL that the primary does not have",
        });
        self.server.needs_clone = true;
    }
}

fn oldest_segment(primary_address: &str) -> Option<Segment> {
    let mut child = scripts::query(primary_address, OLDEST_SEGMENT)
        .spawn()
        .ok()?;
    let mut answer = String::new();
    let has_answer = match child.stdout.take() {
        Some(mut output) => output.read_to_string(&mut answer).is_ok(),
        None => false,
    };
    // This can fail, because the agent reaps every child and may have been first.
    child.wait().ok();
    if !has_answer {
        return None;
    }
    Segment::of_name(answer.trim())
}
