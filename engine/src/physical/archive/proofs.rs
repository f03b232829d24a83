//! Up to which time the stored WAL is complete. Silence does not show that nothing has happened, so
//! the server is asked for its clock and its position.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use pg_repository::format::physical::Lsn;

use crate::physical::source::Proof;

/// When the WAL stands still, the pauses between heartbeats grow from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const GROWTH: u32 = 4;

pub struct Proofs {
    /// Those whose position has not been stored yet.
    waiting: VecDeque<Proof>,
    reached: Proof,
    /// The time that the last object claims.
    claimed: DateTime<Utc>,
    pause: Duration,
    next_heartbeat: Instant,
}

impl Proofs {
    pub fn new(stored: Option<Proof>, now: Instant) -> Self {
        Self {
            waiting: stored.into_iter().collect(),
            reached: Proof {
                time: DateTime::UNIX_EPOCH,
                lsn: Lsn(0),
            },
            claimed: DateTime::UNIX_EPOCH,
            pause: Duration::ZERO,
            next_heartbeat: now,
        }
    }

    pub fn add(&mut self, proof: Proof) {
        self.waiting.push_back(proof);
    }

    /// The time up to which the WAL before `end` is complete.
    pub fn time_at(&mut self, end: Lsn) -> DateTime<Utc> {
        while let Some(proof) = self.waiting.pop_front_if(|proof| proof.lsn <= end) {
            if proof.time > self.reached.time {
                self.reached = proof;
            }
        }
        self.reached.time
    }

    /// True if the WAL before `end` has all that the server had at its last answer.
    pub fn are_all_reached(&mut self, end: Lsn) -> bool {
        self.time_at(end);
        self.waiting.is_empty()
    }

    /// True if an object without bytes should tell a later time.
    pub fn is_heartbeat_due(&mut self, end: Lsn, now: Instant) -> bool {
        self.time_at(end) > self.claimed && now >= self.next_heartbeat
    }

    /// The next heartbeat is due as soon as there is a later time to tell.
    pub fn end_pause(&mut self) {
        self.next_heartbeat -= self.pause;
        self.pause = Duration::ZERO;
    }

    /// Call this when an object that ends here has been stored.
    pub fn note_upload(&mut self, end: Lsn, is_heartbeat: bool, now: Instant) {
        self.claimed = self.reached.time;
        self.pause = if self.reached.lsn < end {
            // The object may have commits that are later than the time that it claims.
            Duration::ZERO
        } else if is_heartbeat {
            (self.pause * GROWTH).clamp(FIRST_PAUSE, LONGEST_PAUSE)
        } else {
            FIRST_PAUSE
        };
        self.next_heartbeat = now + self.pause;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proof(second: u64, lsn: u64) -> Proof {
        Proof {
            time: DateTime::UNIX_EPOCH + Duration::from_secs(second),
            lsn: Lsn(lsn),
        }
    }

    #[test]
    fn a_time_counts_only_once_its_position_is_stored() {
        let mut proofs = Proofs::new(Some(proof(1, 10)), Instant::now());
        proofs.add(proof(2, 20));
        proofs.add(proof(3, 30));
        let seconds = [9, 10, 29, 30].map(|end| proofs.time_at(Lsn(end)).timestamp());
        assert_eq!(seconds, [0, 1, 2, 3]);
    }

    #[test]
    fn an_idle_server_gets_a_heartbeat_at_once_and_then_ever_more_rarely() {
        let start = Instant::now();
        let mut proofs = Proofs::new(None, start);
        proofs.note_upload(Lsn(10), false, start);
        let mut heartbeats = Vec::new();
        for second in 1..1000 {
            let now = start + Duration::from_secs(second);
            proofs.add(proof(second, 10));
            if proofs.is_heartbeat_due(Lsn(10), now) {
                proofs.note_upload(Lsn(10), true, now);
                heartbeats.push(second);
            }
        }
        assert_eq!(heartbeats, [1, 5, 21, 85, 341, 641, 941]);
    }
}
