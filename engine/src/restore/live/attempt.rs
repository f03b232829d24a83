//! Statements that a live database may refuse, without ending the restore's transaction.

use pg_core::{Failure, Reason, Result};
use tokio_postgres::error::SqlState;

use crate::postgres::Session;
use crate::postgres::errors::{self, Doing};

const ACTION: &str = "restore the schema";

/// Returns the error if the server refuses the script for good. The transaction then goes on. A
/// transient error is a failure, so that no object is left out because of one.
pub async fn attempt(session: &Session, script: &str) -> Result<Option<tokio_postgres::Error>> {
    let mut refusal = in_a_savepoint(session, script).await?;
    // This code comes from a catalog row that another session has just changed, but also from some
    // extensions' permanent errors. A second try tells them apart.
    let code = refusal.as_ref().and_then(|error| error.code());
    if code == Some(&SqlState::INTERNAL_ERROR) {
        refusal = in_a_savepoint(session, script).await?;
    }
    match refusal {
        Some(error) if errors::may_pass(&error) => Err(transient_failure(&error)),
        refusal => Ok(refusal),
    }
}

fn transient_failure(error: &tokio_postgres::Error) -> Failure {
    let failure = errors::passing(ACTION, error);
    if failure.reason != Reason::ConcurrentChange {
        return failure;
    }
    failure.with_hint(
        "nothing was restored: let the transactions that lock the tables end, and try again",
    )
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
