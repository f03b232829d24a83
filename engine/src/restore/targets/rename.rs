//! Renames a database that may have sessions.

use std::time::Duration;

use pg_core::{Failure, Reason, Result};
use tokio_postgres::error::SqlState;

use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};
use crate::restore::claim::Claim;

/// A database without sessions is renamed within this time, and needs no second connection.
const FIRST_WAIT: Duration = Duration::from_millis(20);
const REPEAT_INTERVAL: Duration = Duration::from_millis(100);

/// Ends those sessions in a database that this role may end.
const END_SESSIONS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity a JOIN pg_roles r ON r.oid = a.usesysid
    WHERE datname = $1
      AND (current_setting('is_superuser')::bool
           OR NOT r.rolsuper
              AND (pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE')))";

/// Runs in the claim's transaction. The statement first takes a lock, which keeps new sessions out
/// until that transaction ends. It then waits five seconds for the old sessions, and a second
/// connection ends them meanwhile.
pub async fn rename(claim: &Claim, from: &str, to: &str) -> Result<()> {
    let action = format!("rename database {from:?}");
    let own_database: String = claim
        .session
        .query_one("SELECT current_database()::text", &[])
        .await
        .doing(&action)?
        .get(0);
    let keep_ending_sessions = async {
        tokio::time::sleep(FIRST_WAIT).await;
        let postmaster = &claim.session.postmaster;
        let other = Session::open_on(postmaster, &claim.server, &own_database).await?;
        loop {
            other.execute(END_SESSIONS, &[&from]).await.doing(&action)?;
            tokio::time::sleep(REPEAT_INTERVAL).await;
        }
    };
    let statement = format!(
        "ALTER DATABASE {} RENAME TO {}",
        sql::identifier(from),
        sql::identifier(to)
    );
    tokio::select! {
        failed = keep_ending_sessions => failed,
        renamed = claim.session.batch_execute(&statement) => {
            renamed.map_err(|error| explain(&action, &error))
        }
    }
}

fn explain(action: &str, error: &tokio_postgres::Error) -> Failure {
    let failure = errors::failure(action, error);
    if error.code() != Some(&SqlState::OBJECT_IN_USE) {
        return failure;
    }
    let hint = "end its sessions and prepared transactions, or GRANT pg_signal_backend to the role \
                that restores";
    Failure::new(Reason::TargetBusy, failure.cause, hint)
}
