//! The transactions that finish a restore's databases. Each is noted before it commits, so whoever takes over from
//! a lost connection or a dead pod can ask the server whether it did.

use std::time::Duration;

use pg_core::progress::Commit;
use pg_core::{Failure, Reason, Result};
use tokio::sync::watch;

use super::existing;
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session};

const WITNESS: &str = "SELECT $1::int8::oid IN (SELECT oid FROM pg_class UNION ALL SELECT oid FROM pg_database WHERE datname = current_database())";

#[derive(Default)]
pub struct Journal {
    /// Whether an earlier pod of the same run had begun.
    pub is_taking_over: bool,
    pub commits: watch::Sender<Vec<Commit>>,
    /// How many of them are in the run's status. `None` where there is no run.
    pub saved: watch::Sender<Option<usize>>,
}

impl Journal {
    pub fn of_run(is_taking_over: bool, commits: Vec<Commit>) -> Self {
        Self {
            is_taking_over,
            saved: watch::Sender::new(Some(commits.len())),
            commits: watch::Sender::new(commits),
        }
    }

    /// Notes the session's transaction, and returns once that is safe.
    pub async fn note(&self, session: &Session, commit: Commit) -> Result<()> {
        let transaction = session
            .texts("SELECT pg_current_xact_id()::text", "finish the restore")
            .await?
            .concat();
        self.commits.send_modify(|commits| {
            commits.push(Commit {
                transaction,
                ..commit
            })
        });
        let count = self.commits.borrow().len();
        self.saved
            .subscribe()
            .wait_for(|saved| saved.is_none_or(|saved| saved >= count))
            .await
            .map(drop)
            .map_err(Failure::internal)
    }

    pub fn last(&self, database: &str) -> Option<Commit> {
        self.commits
            .borrow()
            .iter()
            .rfind(|commit| commit.database == database)
            .cloned()
    }

    pub async fn has_committed(&self, server: &Server, database: &str) -> Result<bool> {
        let Some(Commit {
            transaction,
            witness,
            kept_as,
            ..
        }) = self.last(database)
        else {
            return Ok(false);
        };
        let session = match Session::patiently(server, database).await {
            Err(failure) if failure.reason == Reason::DatabaseNotFound => return Ok(false),
            session => session?,
        };
        loop {
            let outcome = match session
                .query_one("SELECT pg_xact_status($1::text::xid8)", &[&transaction])
                .await
            {
                // A crash can forget a transaction's id, or give it to another. The witness and the mark then decide.
                Err(error) if error.as_db_error().is_some() => None,
                row => row
                    .doing("ask whether the restore had finished")?
                    .get::<_, Option<String>>(0),
            };
            match outcome.as_deref() {
                Some("in progress") => tokio::time::sleep(Duration::from_millis(500)).await,
                // To replace a database twice would drop the real one, so there the witness alone decides.
                said if said == Some("committed") || kept_as.is_some() => {
                    let is_there = session
                        .query_one(WITNESS, &[&witness])
                        .await
                        .doing("ask whether the restore had finished")?;
                    return Ok(is_there.get(0) && !existing::is_marked(&session).await?);
                }
                _ => return Ok(false),
            }
        }
    }
}
