//! From PostgreSQL's errors to a reason, a cause and a hint.

use std::error::Error as _;

use pg_core::{Failure, Reason};
use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

use super::Server;

pub const REMOVE_THE_CAUSE: &str = "remove the cause that the server names, and try again";
pub const SERVER_GONE: &str = "check that the server is up and that no proxy or firewall closes \
                               long connections, then try again";
pub const STANDBY_CONFLICT: &str = "on the standby, turn on hot_standby_feedback and raise \
                                    max_standby_streaming_delay, or back up the primary";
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

/// The error's message. Its detail and context are left out, because they can quote rows.
pub fn words(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(reported), _) => reported.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

/// The failure "cannot ACTION: what the server said", with a reason and a hint for the SQLSTATE.
pub fn failure(action: &str, error: &Error) -> Failure {
    let message = words(error);
    let (reason, hint) = match error.code().map(SqlState::code) {
        None if !is_from_the_library(error) => (Reason::DatabaseUnreachable, SERVER_GONE),
        // admin_shutdown, crash_shutdown, cannot_connect_now
        Some("57P01" | "57P02" | "57P03") => (Reason::DatabaseUnreachable, SERVER_GONE),
        // insufficient_privilege
        Some("42501") => (
            Reason::PermissionDenied,
            "grant the role the privilege that the message names, or log in as another role",
        ),
        // lock_not_available, deadlock_detected, serialization_failure, database_dropped
        Some("55P03" | "40P01" | "40001" | "57P04") => {
            let hint = if message.contains("conflict with recovery") {
                STANDBY_CONFLICT
            } else {
                BUSY_SCHEMA
            };
            (Reason::ConcurrentChange, hint)
        }
        code => (Reason::DatabaseError, hint_for(code.unwrap_or_default())),
    };
    let hint = match (server_hint(error), hint) {
        (Some(servers), REMOVE_THE_CAUSE) => servers.into(),
        (Some(servers), own) => format!("{own} (the server's hint: {servers})"),
        (None, own) => own.into(),
    };
    Failure::new(reason, format!("cannot {action}: {message}"), hint)
}

/// As [`failure`], for a COPY of old rows. The server's message would quote a value that does not fit.
pub fn failure_of_copy(action: &str, error: &Error) -> Failure {
    match error.code().map(SqlState::code) {
        Some(code) if code.starts_with("22") => Failure::new(
            Reason::DatabaseError,
            format!(
                "cannot {action}: an old value does not fit its column's present type (SQLSTATE {code})"
            ),
            "get the old rows with --table T --into NAME",
        ),
        _ => failure(action, error),
    }
}

pub fn server_hint(error: &Error) -> Option<&str> {
    error.as_db_error().and_then(DbError::hint)
}

fn hint_for(code: &str) -> &'static str {
    match code {
        // disk_full
        "53100" => "give the server more disk space",
        // out_of_memory
        "53200" => "give the server more memory, or use fewer --jobs",
        // query_canceled
        "57014" => "someone or something cancelled the statement: try again",
        // undefined_file
        "58P01" => "install the extension or the file that the message names on the server",
        // io_error, data_corrupted, index_corrupted
        "58030" | "XX001" | "XX002" => {
            "the server's own files may be damaged: check its disk, and keep every older backup"
        }
        _ => REMOVE_THE_CAUSE,
    }
}

/// True if the client library raised the error, and a broken connection was not the cause.
pub fn is_from_the_library(error: &Error) -> bool {
    let is_io_error = error
        .source()
        .is_some_and(|source| source.is::<std::io::Error>());
    error.code().is_none() && !error.is_closed() && !is_io_error
}

/// True if the error is transient: the same statement may succeed later. Such an error is never a
/// reason to leave an object out.
pub fn may_pass(error: &Error) -> bool {
    let Some(state) = error.code() else {
        return true;
    };
    // Two sessions that create the same object at once collide in a catalog's index.
    let is_in_a_catalog = error.as_db_error().and_then(DbError::schema) == Some("pg_catalog");
    let is_collision = *state == SqlState::UNIQUE_VIOLATION && is_in_a_catalog;
    (is_collision && !is_duplicate(error)) || is_transient_code(state.code())
}

/// True if an object of that name exists.
pub fn is_duplicate(error: &Error) -> bool {
    const DUPLICATE: [SqlState; 4] = [
        SqlState::DUPLICATE_TABLE,
        SqlState::DUPLICATE_OBJECT,
        SqlState::DUPLICATE_FUNCTION,
        SqlState::DUPLICATE_SCHEMA,
    ];
    let Some(reported) = error.as_db_error() else {
        return false;
    };
    // For text search objects, the server leaves the check to the catalog's unique index.
    let is_of_text_search = reported.schema() == Some("pg_catalog")
        && reported
            .table()
            .is_some_and(|name| name.starts_with("pg_ts_"));
    DUPLICATE.contains(reported.code())
        || (is_of_text_search && *reported.code() == SqlState::UNIQUE_VIOLATION)
}

fn is_transient_code(code: &str) -> bool {
    match code {
        // A lock that is not available, and an object that is in use.
        "55P03" | "55006" => true,
        // A missing file, such as an extension's.
        "58P01" => false,
        // Connection exception, transaction rollback, insufficient resources, operator
        // intervention and system error.
        _ => matches!(code.get(..2), Some("08" | "40" | "53" | "57" | "58")),
    }
}

/// The failure for a transient error. It makes the run start over, unless the server lacks disk
/// space or memory.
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
        "check the host and port, that the server is up, and that no firewall or \
         NetworkPolicy blocks the connection",
    )
}

pub fn reached_another_server(server: &Server) -> Failure {
    Failure::new(
        Reason::ConcurrentChange,
        format!(
            "connections to {} keep reaching another server, or one that has restarted since the \
             run began",
            server.address()
        ),
        "use an address that leads to one server, or to only a few",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_that_can_go_away_by_themselves_are_transient() {
        for code in [
            "55P03", "55006", "40P01", "40001", "57014", "57P01", "53100", "53200", "58030",
            "08006",
        ] {
            assert!(is_transient_code(code), "{code}");
        }
        for code in [
            "23503", "42P01", "42501", "22012", "55000", "58P01", "P0001",
        ] {
            assert!(!is_transient_code(code), "{code}");
        }
    }
}
