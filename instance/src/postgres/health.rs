//! Whether the server is doing its job, and whether its pod is ready.

use std::time::Duration;

use super::state::Postgres;
use crate::protocol::{Mode, ServerState};

/// A server that has not answered for this long is not ready. It is longer than one probe may take.
pub const MAX_SILENCE: Duration = Duration::from_secs(4);

impl Postgres {
    /// True if the server is the primary, or streams from it.
    pub fn is_steady(&self) -> bool {
        self.program.is_writing_or_streaming() && has_a_role(&self.server)
    }

    pub fn is_ready(&self) -> bool {
        self.config.lets_clients_in && is_responsive(&self.server)
    }
}

fn has_a_role(server: &ServerState) -> bool {
    server.mode != Mode::Stopping && (server.accepts_clients || server.following.is_some())
}

/// A replica needs no primary for this, so that reads go on during a failover.
fn is_responsive(server: &ServerState) -> bool {
    matches!(server.mode, Mode::Standby | Mode::Primary) && server.silent_for < MAX_SILENCE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_without_a_primary_stays_ready_for_as_long_as_it_answers() {
        let mut server = ServerState {
            mode: Mode::Standby,
            ..Default::default()
        };
        assert!(is_responsive(&server));
        assert!(!has_a_role(&server));

        server.silent_for = MAX_SILENCE;
        assert!(!is_responsive(&server));
    }

    #[test]
    fn a_primary_that_is_stopping_is_neither_ready_nor_steady() {
        let server = ServerState {
            mode: Mode::Stopping,
            accepts_clients: true,
            ..Default::default()
        };
        assert!(!is_responsive(&server));
        assert!(!has_a_role(&server));
    }
}
