//! The times that all instances of a cluster must agree on.

use std::time::Duration;

/// After a renewal of the Lease, or after a promise, no replica promotes for this long.
pub const LEASE_DURATION: Duration = Duration::from_secs(8);
/// After a renewal or a promise, the primary may serve for this long. It is less than
/// [`LEASE_DURATION`], because clocks run at different rates and killing the server takes time.
pub const SERVING_TIME: Duration = Duration::from_secs(6);
/// How often the primary renews the Lease and asks for promises.
pub const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// After this long without streaming, a replica and the primary count as disconnected.
pub const DISCONNECTED: Duration = Duration::from_secs(4);
