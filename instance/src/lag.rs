//! How far a replica is behind. Some WAL is always on its way, and to report that would write a status for ever.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A replica that has replayed all that is older than this counts as caught up.
const ON_ITS_WAY: Duration = Duration::from_secs(3);

/// Where the primary's WAL has ended lately, oldest first.
#[derive(Default)]
pub struct Trail(VecDeque<(Instant, u64)>);

impl Trail {
    pub fn note(&mut self, now: Instant, flushed: u64) {
        self.0.push_back((now, flushed));
        while self
            .0
            .get(1)
            .is_some_and(|(then, _)| now - *then >= ON_ITS_WAY)
        {
            self.0.pop_front();
        }
    }

    /// In bytes. WAL from before the first note is of no known age, and counts.
    pub fn lag(&self, replayed: u64) -> Option<u64> {
        let ((_, due), (_, flushed)) = (*self.0.front()?, *self.0.back()?);
        Some(if replayed < due {
            flushed.saturating_sub(replayed)
        } else {
            0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wal_counts_as_lag_once_some_of_it_is_three_seconds_old() {
        let (mut trail, start) = (Trail::default(), Instant::now());
        assert_eq!(trail.lag(0), None);
        let lags = [0, 1, 2, 3, 4, 5].map(|second| {
            trail.note(start + Duration::from_secs(second), 1000 + second * 100);
            [trail.lag(950 + second * 100), trail.lag(1050)].map(Option::unwrap)
        });
        assert_eq!(lags, [[50, 0], [0, 0], [0, 0], [0, 0], [0, 350], [0, 450]]);
        assert_eq!(trail.0.len(), 4);
    }
}
