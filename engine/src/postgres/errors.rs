//! From PostgreSQL's errors to a reason, a cause and a hint.

use std::error::Error as _;

use pg_core::{Failure, Reason};
use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use super::Server;

pub const SEE_SERVER_LOG: &str = "the server's log has more";
pub const SERVER_GONE: &str =
    "check that the server is up and that nothing on the way ends long connections, then try again";
pub const STANDBY_CONFLICT: &str = "on the standby, turn on hot_standby_feedback and raise max_standby_streaming_delay, or back up the primary";
pub const BUSY_SCHEMA: &str = "try again when no migration is running";

pub trait Doing<T> {
    /// Turns an error into "cannot ACTION: what the server said".
    fn doing(self, action: &str) -> Result<T, Failure>;
}

impl<T> Doing<T> for Result<T, Error> {
    fn doing(self, action: &str) -> Result<T, Failure> {
        self.map_err(|error| failure(action, &error))
    }
}

/// An error's detail and context can quote rows, so only its message is passed on.
pub fn words(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(reported), _) => reported.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

pub fn failure(action: &str, error: &Error) -> Failure {
    let (reason, hint) = match error.code().map(SqlState::code) {
        None if !is_from_the_library(error) => (Reason::DatabaseUnreachable, SERVER_GONE),
        Some("57P01" | "57P02" | "57P03") => (Reason::DatabaseUnreachable, SERVER_GONE),
        Some("42501") => (
            Reason::PermissionDenied,
            "grant the role what the message names, or log in as another",
        ),
        Some("55P03" | "40P01" | "40001" | "57P04") => {
            let hint = if words(error).contains("conflict with recovery") {
                STANDBY_CONFLICT
            } else {
                BUSY_SCHEMA
            };
            (Reason::ConcurrentChange, hint)
        }
        Some("53100") => (Reason::DatabaseError, "give the server more disk space"),
        _ => (
            Reason::DatabaseError,
            error
                .as_db_error()
                .and_then(|reported| reported.hint())
                .unwrap_or(SEE_SERVER_LOG),
        ),
    };
    Failure::new(reason, format!("cannot {action}: {}", words(error)), hint)
}

/// An error of the client library that no broken connection caused.
pub fn is_from_the_library(error: &Error) -> bool {
    error.code().is_none()
        && !error.is_closed()
        && !error
            .source()
            .is_some_and(|source| source.is::<std::io::Error>())
}

/// Whether the same statement may succeed later. Such an error is never a reason to leave something out.
pub fn may_pass(error: &Error) -> bool {
    // Two sessions that create the same object at once collide in a catalog's index.
    let is_collision = error.code() == Some(&SqlState::UNIQUE_VIOLATION)
        && error
            .as_db_error()
            .is_some_and(|reported| reported.schema() == Some("pg_catalog"));
    is_collision || error.code().is_none_or(|state| code_may_pass(state.code()))
}

fn code_may_pass(code: &str) -> bool {
    match code {
        // A lock that is not available, and an object that is in use.
        "55P03" | "55006" => true,
        // A missing file, such as an extension's.
        "58P01" => false,
        // Connections, rollbacks, resources, an operator's intervention and the system.
        _ => matches!(code.get(..2), Some("08" | "40" | "53" | "57" | "58")),
    }
}

/// The failure for an error that `may_pass`. It starts the run over, unless the server lacks disk or memory.
pub fn passing(action: &str, error: &Error) -> Failure {
    let failure = failure(action, error);
    let lacks_resources = error
        .code()
        .is_some_and(|state| state.code().starts_with("53"));
    if failure.reason == Reason::DatabaseError && !lacks_resources {
        return Failure {
            reason: Reason::ConcurrentChange,
            ..failure
        };
    }
    failure
}

pub fn unreachable(server: &Server, why: &str) -> Failure {
    Failure::new(
        Reason::DatabaseUnreachable,
        format!("cannot reach PostgreSQL at {}: {why}", server.address()),
        "check the host and port, that the server is up, and that no firewall or NetworkPolicy is in the way",
    )
}

pub fn landed_elsewhere(server: &Server) -> Failure {
    Failure::new(
        Reason::ConcurrentChange,
        format!(
            "connections to {} keep reaching another server, or one that has restarted since the run began",
            server.address()
        ),
        "use an address that leads to one server, or to only a few",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_about_the_moment_may_pass() {
        for code in [
            "55P03", "55006", "40P01", "40001", "57014", "57P01", "53100", "53200", "58030",
            "08006",
        ] {
            assert!(code_may_pass(code), "{code}");
        }
        for code in [
            "23503", "42P01", "42501", "22012", "55000", "58P01", "P0001",
        ] {
            assert!(!code_may_pass(code), "{code}");
        }
    }
}
