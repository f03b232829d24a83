//! The times that all instances of a cluster must agree on.

use std::time::Duration;

/// After a renewal or a promise, the primary may serve for this long. It is less than the Lease's
/// length, because clocks run at different rates and killing the server takes time.
pub fn serving_time(lease: Duration) -> Duration {
    lease * 3 / 4
}

/// How often the primary renews the Lease and asks for promises.
pub const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// After this long without streaming, a replica and the primary count as disconnected.
pub const DISCONNECTED: Duration = Duration::from_secs(4);
