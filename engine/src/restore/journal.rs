//! The transactions that finish a restore's databases. Each is recorded before it commits. After a
//! lost connection or a dead pod, the next try can then ask the server whether it did commit.

use std::time::Duration;

use pg_core::progress::Commit;
use pg_core::{Failure, Reason, Result};
use tokio::sync::watch;

use super::mark;
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session};

const ASK: &str = "ask whether the restore had finished";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Begins a transaction that finishes a restore. Rows are loaded without waiting for the disk, and
/// this transaction's commit waits for all of them.
pub(super) const BEGIN_DURABLY: &str = "
    BEGIN;
    SELECT set_config('synchronous_commit', 'local', true)
    WHERE current_setting('synchronous_commit') = 'off'";

const HAS_WITNESS: &str = "
    SELECT $1::int8::oid IN (
        SELECT oid FROM pg_class
        UNION ALL SELECT oid FROM pg_database WHERE datname = current_database())";

#[derive(Default)]
pub struct Journal {
    /// True if an earlier pod of the same run had begun.
    pub is_taking_over: bool,
    pub commits: watch::Sender<Vec<Commit>>,
    /// How many of the commits are saved in the Restore's status. `None` outside Kubernetes.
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

    /// Records the session's transaction, and waits until the record is saved.
    pub async fn record(&self, session: &Session, mut commit: Commit) -> Result<()> {
        commit.transaction = session
            .query_one("SELECT pg_current_xact_id()::text", &[])
            .await
            .doing("finish the restore")?
            .get(0);
        self.commits.send_modify(|commits| commits.push(commit));
        let count = self.commits.borrow().len();
        let is_saved = |saved: &Option<usize>| saved.is_none_or(|saved| saved >= count);
        let mut saved = self.saved.subscribe();
        saved.wait_for(is_saved).await.map_err(Failure::internal)?;
        Ok(())
    }

    pub fn last(&self, database: &str) -> Option<Commit> {
        let commits = self.commits.borrow();
        commits
            .iter()
            .rfind(|commit| commit.database == database)
            .cloned()
    }

    pub async fn has_committed(&self, server: &Server, database: &str) -> Result<bool> {
        let Some(commit) = self.last(database) else {
            return Ok(false);
        };
        let session = match Session::patiently(server, database).await {
            Err(failure) if failure.reason == Reason::DatabaseNotFound => return Ok(false),
            session => session?,
        };
        let status = final_status(&session, &commit.transaction).await?;
        // Replacing twice would drop the original database. So for a replacement, look for the new
        // database even if the server does not know the transaction as committed.
        let is_replacement = commit.kept_as.is_some();
        if status.as_deref() != Some("committed") && !is_replacement {
            return Ok(false);
        }
        // After a crash, another transaction may have been given the same id. The witness is the OID
        // of something that the restore created, so it exists only if the restore did commit.
        let has_witness = session
            .is_true(HAS_WITNESS, &[&commit.witness], ASK)
            .await?;
        Ok(has_witness && !mark::exists(&session).await?)
    }
}

/// Waits until the transaction has ended. `None` if the server does not know it, as after a crash.
async fn final_status(session: &Session, transaction: &str) -> Result<Option<String>> {
    loop {
        let answer = session
            .query_one("SELECT pg_xact_status($1::text::xid8)", &[&transaction])
            .await;
        let status: Option<String> = match answer {
            Err(error) if error.as_db_error().is_some() => None,
            answer => answer.doing(ASK)?.get(0),
        };
        if status.as_deref() != Some("in progress") {
            return Ok(status);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
