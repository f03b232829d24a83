//! Refusing a pooler that shares one backend between many clients. What we or pg_dump set in such
//! a backend, such as an empty `search_path`, would stay there and affect the application.

use pg_core::{Failure, Reason, Result};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::Server;
use super::errors::Doing;

const BEGIN: &str = "BEGIN;";
const BACKEND: &str = "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_postmaster_start_time()";

#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Own,
    Other,
}

/// Which client asks for its backend, and what it runs before that.
///
/// While one client holds a backend in a transaction, a pooler must give the other client a
/// different one. So during these steps either a client's backend changes, or both get the same.
const STEPS: [(Sender, &str); 6] = [
    (Sender::Own, ""),
    (Sender::Other, BEGIN),
    (Sender::Own, ""),
    (Sender::Other, "COMMIT;"),
    (Sender::Other, ""),
    (Sender::Own, ""),
];

/// Fails unless each of the two clients has a backend to itself.
pub async fn require_own_sessions(server: &Server, own: &Client, other: &Client) -> Result<()> {
    let mut backends = Vec::new();
    for (sender, prefix) in STEPS {
        let client = match sender {
            Sender::Own => own,
            Sender::Other => other,
        };
        let answers = client.simple_query(&format!("{prefix}{BACKEND}")).await;
        // A pooler in statement mode refuses to begin a transaction.
        if prefix == BEGIN
            && let Err(error) = &answers
            && error.code() == Some(&SqlState::PROTOCOL_VIOLATION)
        {
            return Err(refusal(server));
        }
        let answers = answers.doing("look at the session")?;
        let backend = answers.iter().find_map(backend_id).unwrap_or_default();
        if shows_sharing(&backends, sender, &backend) {
            other.batch_execute("ROLLBACK").await.ok();
            return Err(refusal(server));
        }
        backends.push((sender, backend));
    }
    Ok(())
}

fn backend_id(answer: &SimpleQueryMessage) -> Option<String> {
    let SimpleQueryMessage::Row(row) = answer else {
        return None;
    };
    let pid = row.get("pg_backend_pid")?;
    let server_start = row.get("pg_postmaster_start_time")?;
    Some(format!("{pid} {server_start}"))
}

/// True if the sender had another backend before, or the other client had this one.
fn shows_sharing(earlier: &[(Sender, String)], sender: Sender, backend: &str) -> bool {
    earlier.iter().any(|(earlier_sender, earlier_backend)| {
        if *earlier_sender == sender {
            earlier_backend != backend
        } else {
            earlier_backend == backend
        }
    })
}

fn refusal(server: &Server) -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        format!(
            "{} is a pooler that shares sessions between clients",
            server.address()
        ),
        "connect to the server itself, or to a pool in session mode",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_that_changes_or_serves_both_clients_is_shared() {
        let earlier = [(Sender::Own, "1".to_owned())];
        assert!(!shows_sharing(&earlier, Sender::Own, "1"));
        assert!(!shows_sharing(&earlier, Sender::Other, "2"));
        assert!(shows_sharing(&earlier, Sender::Own, "2"));
        assert!(shows_sharing(&earlier, Sender::Other, "1"));
    }
}
