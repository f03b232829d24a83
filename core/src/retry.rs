//! The one retry policy: pauses that double, with jitter, until the caller's patience runs out.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// How long a run waits for a server or a store that answered before, and has stopped answering.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(180);

/// Pauses without end that double from `first` to `longest`. Jitter takes up to half off each, so
/// that clients which failed together do not try again together.
pub fn pauses(
    first: Duration,
    longest: Duration,
) -> impl Iterator<Item = Duration> + Send + Sync + Unpin {
    // The builder's jitter adds up to as much again.
    ExponentialBuilder::new()
        .with_min_delay(first / 2)
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times()
        .build()
}

/// When to give up on an action that keeps failing.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    patience: Duration,
    min_tries: usize,
}

impl Retry {
    /// Gives up at the first failure after `patience` has passed.
    pub const fn for_up_to(patience: Duration) -> Self {
        Self {
            patience,
            min_tries: 1,
        }
    }

    /// For an action so slow that a single try can use up the patience.
    pub const fn at_least(self, min_tries: usize) -> Self {
        Self { min_tries, ..self }
    }

    /// Runs `action` until it succeeds, or fails with an error that is not transient. When the
    /// patience runs out, the result is the last error.
    pub async fn run<T, E, F>(
        self,
        is_transient: impl FnMut(&E) -> bool,
        action: impl FnMut() -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let start = Instant::now();
        let schedule = pauses(FIRST_PAUSE, LONGEST_PAUSE)
            .zip(1..)
            .map_while(move |(pause, tries)| self.next_pause(pause, tries, start.elapsed()));
        action.retry(schedule).when(is_transient).await
    }

    /// The pause before another try, if there is to be one.
    fn next_pause(self, pause: Duration, tries: usize, elapsed: Duration) -> Option<Duration> {
        if tries < self.min_tries {
            return Some(pause);
        }
        let remaining = self.patience.checked_sub(elapsed)?;
        Some(pause.min(remaining))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn pauses_grow_up_to_the_longest() {
        let pauses = Vec::from_iter(pauses(SECOND, 8 * SECOND).take(100));
        assert!(pauses[0] <= SECOND);
        for pause in &pauses[3..] {
            assert!((4 * SECOND..=8 * SECOND).contains(pause), "{pause:?}");
        }
    }

    #[test]
    fn the_last_try_is_made_when_the_patience_runs_out() {
        let retry = Retry::for_up_to(8 * SECOND);
        assert_eq!(retry.next_pause(4 * SECOND, 5, 7 * SECOND), Some(SECOND));
        assert_eq!(retry.next_pause(4 * SECOND, 6, 9 * SECOND), None);
    }

    #[test]
    fn a_slow_action_gets_its_minimum_of_tries() {
        let retry = Retry::for_up_to(SECOND).at_least(3);
        assert_eq!(retry.next_pause(SECOND, 2, 600 * SECOND), Some(SECOND));
        assert_eq!(retry.next_pause(SECOND, 3, 900 * SECOND), None);
    }

    #[tokio::test]
    async fn only_a_transient_error_is_tried_again() {
        let tries = Cell::new(0);
        let action = || async {
            tries.set(tries.get() + 1);
            Err::<(), _>(if tries.get() < 3 { "away" } else { "denied" })
        };
        let retry = Retry::for_up_to(DEFAULT_PATIENCE);
        let result = retry.run(|error| *error == "away", action).await;
        assert_eq!(result, Err("denied"));
        assert_eq!(tries.get(), 3);
    }
}
