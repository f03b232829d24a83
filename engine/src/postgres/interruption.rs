//! Finding out whether a client program failed because the server ended its session. The program's
//! message cannot be trusted for that, because it can quote any text. So the server is asked.

use std::time::Duration;

use pg_core::{Failure, Reason, Result};

use super::errors::{self, Doing};
use super::{Server, Session};

/// The statistics count a session a moment after it has ended, so they are read several times.
const POLLS: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// PostgreSQL 13 does not count the sessions that were terminated.
const COUNTS: &str = "
    SELECT coalesce(sum((to_jsonb(d) ->> 'sessions_killed')::int8), 0)::int8 AS terminated,
           coalesce(sum(conflicts), 0)::int8 AS recovery_conflicts
    FROM pg_stat_database d WHERE datname = $1";

/// How many of a database's sessions the server has ended so far.
#[derive(Clone, Copy)]
struct Counts {
    terminated: i64,
    recovery_conflicts: i64,
}

pub struct Interruptions<'a> {
    /// A session on the program's server. It must not be in a transaction.
    session: &'a Session,
    server: &'a Server,
    database: String,
    before: Counts,
}

impl<'a> Interruptions<'a> {
    /// Call this before the program starts.
    pub async fn watch(session: &'a Session, server: &'a Server, database: &str) -> Result<Self> {
        let before = count(session, database).await?;
        Ok(Self {
            session,
            server,
            database: database.into(),
            before,
        })
    }

    /// If the program was interrupted, replaces its failure's reason and hint to say so.
    pub async fn explain(&self, failure: Failure) -> Failure {
        match self.find().await {
            Some((reason, hint)) => Failure::new(reason, failure.cause, hint),
            None => failure,
        }
    }

    async fn find(&self) -> Option<(Reason, &'static str)> {
        let server_gone = (Reason::DatabaseUnreachable, errors::SERVER_GONE);
        for _ in 0..POLLS {
            let Ok(now) = count(self.session, &self.database).await else {
                return Some(server_gone);
            };
            if now.recovery_conflicts > self.before.recovery_conflicts {
                return Some((Reason::ConcurrentChange, errors::STANDBY_CONFLICT));
            }
            if now.terminated > self.before.terminated {
                return Some(server_gone);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        // A server that is shutting down may keep its sessions, but refuse new ones.
        let refusal = Session::open(self.server, &self.database).await.err()?;
        (refusal.reason == Reason::DatabaseUnreachable).then_some(server_gone)
    }
}

async fn count(session: &Session, database: &str) -> Result<Counts> {
    let row = session
        .query_one(COUNTS, &[&database])
        .await
        .doing("read the database's statistics")?;
    Ok(Counts {
        terminated: row.get("terminated"),
        recovery_conflicts: row.get("recovery_conflicts"),
    })
}
