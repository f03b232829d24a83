//! From PostgreSQL's errors to a reason, a cause and a hint.

use std::error::Error as _;

use pg_api::{Failure, Reason, text};
use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use super::Server;

pub const SEE_SERVER_LOG: &str = "the server's log has more";
pub const SERVER_GONE: &str =
    "check that the server is up and that nothing on the way ends long connections, then try again";
pub const STANDBY_CONFLICT: &str =
    "on the standby, turn on hot_standby_feedback and raise max_standby_streaming_delay, or back up the primary";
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
        None | Some("57P01" | "57P02" | "57P03") if error.is_closed() || !is_ours(error) => {
            (Reason::DatabaseUnreachable, SERVER_GONE)
        }
        Some("42501") => (Reason::PermissionDenied, "grant the role what the message names, or log in as another"),
        Some(_) if words(error).contains("conflict with recovery") => (Reason::ConcurrentChange, STANDBY_CONFLICT),
        Some("55P03" | "40P01" | "40001") => (Reason::ConcurrentChange, BUSY_SCHEMA),
        Some("53100") => (Reason::DatabaseError, "give the server more disk space"),
        _ => {
            (Reason::DatabaseError, error.as_db_error().and_then(|reported| reported.hint()).unwrap_or(SEE_SERVER_LOG))
        }
    };
    Failure::new(reason, format!("cannot {action}: {}", words(error)), hint)
}

/// An error of the client library that no broken connection caused.
fn is_ours(error: &Error) -> bool {
    error.code().is_none() && !error.source().is_some_and(|source| source.is::<std::io::Error>())
}

pub fn is_tls(error: &Error) -> bool {
    error.to_string().contains("TLS")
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

pub fn login(server: &Server, username: &str, password: &str, error: &Error) -> Failure {
    let root = text::root_cause(error);
    let (reason, hint) = match error.code().map(SqlState::code) {
        Some("28P01") if password.ends_with(['\n', '\r']) => {
            (Reason::AuthenticationFailed, "the password ends in a newline; if that is not meant, store it without one")
        }
        Some("28P01") => (Reason::AuthenticationFailed, "check the username and the password"),
        None if root == "password missing" => {
            (Reason::AuthenticationFailed, "give a password: the server asks for one")
        }
        // A pooler gives all its refusals one code.
        Some("08P01") if root.contains("does not exist") || root.contains("no such database") => {
            (Reason::DatabaseNotFound, "check the database's name")
        }
        Some("08P01") if root.contains("authentication") => {
            (Reason::AuthenticationFailed, "check the username and the password")
        }
        Some("28000") => (Reason::AuthenticationFailed, "check the role, the server's pg_hba.conf and the TLS mode"),
        Some("3D000") => (Reason::DatabaseNotFound, "check the database's name"),
        Some("42501") => (Reason::PermissionDenied, "GRANT CONNECT on the database to the role"),
        Some("53300") => (Reason::DatabaseError, "close idle sessions, or raise the limit on connections"),
        None if is_tls(error) => {
            (Reason::InvalidConfiguration, "check the TLS mode, the CA, and the name in the server's certificate")
        }
        None | Some("57P03") => return unreachable(server, &words(error)),
        Some(_) => (Reason::DatabaseError, SEE_SERVER_LOG),
    };
    Failure::new(reason, format!("cannot log in to {} as {username:?}: {}", server.address(), words(error)), hint)
}
