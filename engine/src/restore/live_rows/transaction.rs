//! The one transaction in which live rows change, if the restore has no other.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use pg_core::options::RestoreOptions;
use pg_core::progress::Commit;
use pg_core::{Failure, Reason, Result};

use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::postgres::session;
use crate::restore::claim::Claim;
use crate::restore::journal::BEGIN_DURABLY;
use crate::restore::live::SET_UP;
use crate::restore::plan::Target;
use crate::restore::request::Request;
use crate::tracker::Tracker;

const MAX_TRIES: u32 = 4;
const FINISH: &str = "finish the restore";

pub trait RowWork {
    /// Runs within the session's transaction, and returns the number of rows that it changed. It is
    /// called again if that transaction fails.
    fn run<'a>(&'a self, session: &'a Arc<Session>) -> LocalBoxFuture<'a, Result<i64>>;
}

/// Returns the number of rows that were changed. A plan is rolled back.
pub async fn in_one_transaction(
    request: &Request,
    database: &str,
    work: &dyn RowWork,
    tracker: &Tracker,
) -> Result<i64> {
    let journal = &request.journal;
    let mut tries = u32::from(journal.is_taking_over);
    loop {
        if tracker
            .unless_stopped(journal.has_committed(&request.server, database))
            .await?
        {
            return Ok(journal.last(database).unwrap_or_default().rows);
        }
        let result = attempt(request, database, work, tries > 0, tracker).await;
        tries += 1;
        let transient = [Reason::DatabaseUnreachable, Reason::ConcurrentChange];
        match result {
            Err(failure) if transient.contains(&failure.reason) && tries < MAX_TRIES => {
                tracker.warn(format!("started over: {}", failure.cause));
            }
            // The server may have committed, and only its answer was lost.
            Err(_) if journal.has_committed(&request.server, database).await? => {}
            Err(failure) if failure.reason == Reason::ConcurrentChange => {
                let hint = "nothing was changed: let the transactions that lock the tables end, \
                     and try again";
                return Err(failure.with_hint(hint));
            }
            result => return result,
        }
    }
}

async fn attempt(
    request: &Request,
    database: &str,
    work: &dyn RowWork,
    is_retry: bool,
    tracker: &Tracker,
) -> Result<i64> {
    let all_but_the_commit = async {
        let claim = claim(request, database, is_retry).await?;
        let session = &claim.session;
        session
            .batch_execute(&format!("{SET_UP}; {BEGIN_DURABLY}"))
            .await
            .doing("begin the restore")?;
        let rows = work.run(session).await?;
        if !request.options.plan {
            let query = "SELECT oid FROM pg_database WHERE datname = current_database()";
            let witness: u32 = session.query_one(query, &[]).await.doing(FINISH)?.get(0);
            let commit = Commit {
                database: database.into(),
                witness: witness.into(),
                rows,
                ..Default::default()
            };
            request.journal.record(session, commit).await?;
        }
        Ok((claim, rows))
    };
    let (claim, rows) = tracker.unless_stopped(Box::pin(all_but_the_commit)).await?;
    tracker.step("finishing");
    // After an error, COMMIT alone would roll back in silence.
    let end = if request.options.plan {
        "ROLLBACK"
    } else {
        "SELECT; COMMIT"
    };
    claim.session.batch_execute(end).await.doing(FINISH)?;
    claim.release().await.ok();
    Ok(rows)
}

async fn claim(request: &Request, database: &str, is_retry: bool) -> Result<Claim> {
    let server = &request.server;
    // The session of a try that died may hold the claim for a little longer.
    let transient: &[Reason] = if is_retry {
        &[Reason::DatabaseUnreachable, Reason::TargetBusy]
    } else {
        &[]
    };
    let in_place = RestoreOptions::default();
    let claim = session::retry(server.patience, transient, || {
        Claim::take(server, database, &in_place)
    })
    .await?;
    if claim.target == Target::New {
        return Err(Failure::new(
            Reason::DatabaseNotFound,
            format!("there is no database {database:?} to put the rows in"),
            "restore the whole database first",
        ));
    }
    Ok(claim)
}
