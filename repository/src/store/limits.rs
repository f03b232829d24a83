//! How long a store's requests are waited for.

use std::time::Duration;

use pg_core::retry::Retry;
use pg_core::{Failure, Reason};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How often a body may break off at the same byte.
pub(super) const BODY_TRIES: usize = 10;
/// How often a request may meet silence before the service is taken to be slow, and not cut off.
const SHORT_WAITS: u32 = 2;
/// How many times as long a slow service is waited for.
const LONG_WAIT_FACTOR: u32 = 4;

/// How long a request may stand still, and how long it is tried again.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub retry: Retry,
    pub silence: Duration,
}

impl Limits {
    pub const IMPATIENT: Self = Self {
        retry: Retry::for_up_to(Duration::from_secs(8)).at_least(2),
        silence: Duration::from_secs(10),
    };

    pub fn with_patience(patience: Duration) -> Self {
        Self {
            retry: Retry::for_up_to(patience).at_least(3),
            silence: (patience / 6).clamp(Duration::from_secs(2), Duration::from_secs(30)),
        }
    }

    /// The limit for a request that has met silence this many times before.
    pub fn silence_after(self, silent_tries: u32) -> Duration {
        if silent_tries < SHORT_WAITS {
            self.silence
        } else {
            self.silence * LONG_WAIT_FACTOR
        }
    }
}

pub(super) fn is_transient(failure: &Failure) -> bool {
    failure.reason == Reason::StoreUnreachable
}
