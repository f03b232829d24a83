//! How far a replica is behind. Some WAL is always in transit. If that counted as lag, the
//! cluster's status would change all the time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A replica that has replayed all WAL older than this counts as caught up.
const IN_TRANSIT: Duration = Duration::from_secs(3);

/// The primary's recent flush positions, oldest first.
#[derive(Default)]
pub struct FlushHistory {
    samples: VecDeque<Sample>,
}

struct Sample {
    at: Instant,
    flushed: u64,
}

impl FlushHistory {
    /// Of the samples that are older than [`IN_TRANSIT`], only the newest is kept.
    pub fn add(&mut self, now: Instant, flushed: u64) {
        self.samples.push_back(Sample { at: now, flushed });
        let is_old = |sample: &Sample| now - sample.at >= IN_TRANSIT;
        while self.samples.get(1).is_some_and(is_old) {
            self.samples.pop_front();
        }
    }

    /// The lag in bytes. WAL from before the first sample has no known age, so it counts as old.
    pub fn lag(&self, replayed: u64) -> Option<u64> {
        let oldest = self.samples.front()?;
        let newest = self.samples.back()?;
        if replayed >= oldest.flushed {
            return Some(0);
        }
        Some(newest.flushed.saturating_sub(replayed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wal_counts_as_lag_once_some_of_it_is_three_seconds_old() {
        let start = Instant::now();
        let mut history = FlushHistory::default();
        assert_eq!(history.lag(0), None);

        let mut lags_of_moving_replica = Vec::new();
        let mut lags_of_stuck_replica = Vec::new();
        for second in 0..6 {
            let flushed = 1000 + second * 100;
            history.add(start + Duration::from_secs(second), flushed);
            lags_of_moving_replica.push(history.lag(flushed - 50).unwrap());
            lags_of_stuck_replica.push(history.lag(1050).unwrap());
        }
        assert_eq!(lags_of_moving_replica, [50, 0, 0, 0, 0, 0]);
        assert_eq!(lags_of_stuck_replica, [0, 0, 0, 0, 350, 450]);
        assert_eq!(history.samples.len(), 4);
    }
}
