//! Watching for sessions that queue behind the backup's locks. A migration that waits there stalls every query
//! behind it, so the backup reads that table first, says so, and in the end gives way.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use pg_core::{Failure, Reason, Result, text};
use tokio::sync::watch;

use super::Attempt;
use crate::postgres::Session;
use crate::postgres::errors::Doing;

const EVERY: Duration = Duration::from_millis(200);

const WAITERS: &str = "
    SELECT l.pid, l.relation, l.relation::regclass::text FROM pg_locks l
    WHERE NOT l.granted AND l.locktype = 'relation' AND l.mode = 'AccessExclusiveLock'
      AND CASE WHEN NOT l.granted THEN $1 = ANY (pg_blocking_pids(l.pid)) END";

#[derive(Default)]
pub struct Contention {
    /// The backend that holds the locks at present.
    pub guard: watch::Sender<i32>,
    /// The tables that others wait for.
    pub tables: watch::Sender<Vec<u32>>,
}

impl Contention {
    /// Ends only to give way, or when the server cannot be asked.
    pub async fn watch<T>(&self, attempt: &Attempt, observer: &Session) -> Result<T> {
        let action = "look for sessions that wait for the backup";
        let patience = Duration::from_secs(
            attempt
                .request
                .reading
                .give_way_after_seconds
                .unsigned_abs(),
        );
        let mut since: HashMap<i32, Instant> = HashMap::new();
        loop {
            tokio::time::sleep(EVERY).await;
            let guard = *self.guard.borrow();
            let rows = observer.query(WAITERS, &[&guard]).await.doing(action)?;
            // A migration may wait for one table after another while it holds the first, so time goes by session.
            since = rows
                .iter()
                .map(|row| row.get(0))
                .map(|pid| (pid, since.get(&pid).copied().unwrap_or_else(Instant::now)))
                .collect();
            let longest = rows
                .iter()
                .map(|row| (since[&row.get(0)].elapsed(), row))
                .max_by_key(|(waited, _)| *waited);
            let whom = longest.map(|(_, row)| {
                format!(
                    "session {} waits for table {}",
                    row.get::<_, i32>(0),
                    row.get::<_, &str>(2)
                )
            });
            let limit = text::duration(patience.as_secs() as i64);
            if let Some(whom) = whom
                .as_ref()
                .filter(|_| longest.is_some_and(|(waited, _)| waited >= patience))
            {
                let hint =
                    "back up when no migration runs, or allow it more time with --give-way-after";
                return Err(Failure::new(
                    Reason::ConcurrentChange,
                    format!("gave way after {limit}: {whom}"),
                    hint,
                ));
            }
            attempt.tracker.blocking(whom.map(|whom| {
                format!("{whom}, which the backup has locked; it gives way within {limit}")
            }));
            self.tables
                .send_replace(rows.iter().map(|row| row.get(1)).collect());
        }
    }
}
