//! Statements that a live database may refuse, without ending the restore's transaction.

use pg_core::{Failure, Reason, Result};
use tokio_postgres::error::SqlState;

use crate::postgres::Session;
use crate::postgres::errors::{self, Doing};

const ACTION: &str = "restore the schema";

/// Gives the server's lasting refusal, after which the transaction goes on. An error that may pass is a failure, so
/// that nothing is left out for it.
pub async fn attempt(session: &Session, script: &str) -> Result<Option<tokio_postgres::Error>> {
    let mut refusal = in_a_savepoint(session, script).await?;
    // A catalog row that another session has just changed gives this code. So do some extensions' lasting errors.
    if refusal
        .as_ref()
        .is_some_and(|error| error.code() == Some(&SqlState::INTERNAL_ERROR))
    {
        refusal = in_a_savepoint(session, script).await?;
    }
    match refusal {
        Some(error) if errors::may_pass(&error) => Err(match errors::passing(ACTION, &error) {
            failure @ Failure { reason: Reason::ConcurrentChange, .. } => {
                failure.with_hint("nothing was restored: let the transactions that lock the tables end, and try again")
            }
            failure => failure,
        }),
        refusal => Ok(refusal),
    }
}

async fn in_a_savepoint(session: &Session, script: &str) -> Result<Option<tokio_postgres::Error>> {
    session
        .batch_execute("SAVEPOINT entry")
        .await
        .doing(ACTION)?;
    let refusal = session.batch_execute(script).await.err();
    let end = if refusal.is_some() {
        "ROLLBACK TO entry; RELEASE entry"
    } else {
        "RELEASE entry"
    };
    session.batch_execute(end).await.doing(ACTION)?;
    Ok(refusal)
}
