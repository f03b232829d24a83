//! A transaction pooler lends one backend to many clients. What we or pg_dump set there, such as an empty
//! `search_path`, would stay behind for the application.

use pg_core::{Failure, Reason, Result};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::Server;
use super::errors::Doing;

const BEGIN: &str = "BEGIN;";
const BACKEND: &str = "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_postmaster_start_time()";

/// While one client holds a backend in a transaction, a pooler must give the other a different one. So over these
/// turns one of them gets a backend that is not its first, or both get the same.
pub async fn require_own_sessions(server: &Server, own: &Client, other: &Client) -> Result<()> {
    let (clients, mut backends) = ([own, other], [None, None]);
    for (who, before) in [
        (0, ""),
        (1, BEGIN),
        (0, ""),
        (1, "COMMIT;"),
        (1, ""),
        (0, ""),
    ] {
        let answers = clients[who]
            .simple_query(&format!("{before}{BACKEND}"))
            .await;
        // A pooler in statement mode refuses to begin a transaction.
        if before == BEGIN
            && answers
                .as_ref()
                .is_err_and(|error| error.code() == Some(&SqlState::PROTOCOL_VIOLATION))
        {
            return Err(refusal(server));
        }
        let backend =
            answers
                .doing("look at the session")?
                .iter()
                .find_map(|answer| match answer {
                    SimpleQueryMessage::Row(row) => {
                        Some(format!("{} {}", row.get(0)?, row.get(1)?))
                    }
                    _ => None,
                });
        if backend == backends[1 - who]
            || *backends[who].get_or_insert(backend.clone().unwrap_or_default())
                != backend.unwrap_or_default()
        {
            other.batch_execute("ROLLBACK").await.ok();
            return Err(refusal(server));
        }
    }
    Ok(())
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
