//! One snapshot of a database, with every table locked so that the snapshot can still see its rows.
//!
//! TRUNCATE and the forms of ALTER TABLE that rewrite a table are not MVCC-safe: a table that is
//! rewritten after the snapshot and before its lock appears empty. So the locks are taken first,
//! and a table that was created between the locks and the snapshot is checked.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use pg_core::options::Filter;
use pg_core::{Reason, Result};
use tokio_postgres::error::SqlState;

use super::attempt::start_over;
use super::relations::{Relation, oids, readable_tables};
use super::scope::Scope;
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Server, Session, sql};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
/// Without a limit, a lock that is never granted would silently block the run until its deadline.
const WAIT_FOR_LOCKS: Duration = Duration::from_secs(300);

/// A table that is not locked, or is not in the file that the snapshot knows.
const REWRITTEN_TABLE: &str = "
    SELECT c.relname::text FROM pg_class c
    WHERE c.oid IN (SELECT unnest($1::oid[]))
      AND (c.relkind = 'r' AND c.relfilenode IS DISTINCT FROM pg_relation_filenode(c.oid)
           OR c.oid NOT IN (SELECT relation FROM pg_locks
                            WHERE pid = pg_backend_pid() AND relation IS NOT NULL))
    LIMIT 1";

const RENAMED_TABLE: &str = "
    SELECT name FROM unnest($1::oid[], $2::text[]) AS t (id, name)
    WHERE to_regclass(name)::oid IS DISTINCT FROM id LIMIT 1";

/// What to do when a lock is not available at once.
enum IfLocked {
    Wait,
    NoWait,
}

/// The session that holds the locks and exports the snapshot for the workers, like the leader
/// process of a parallel pg_dump.
pub struct Leader {
    pub session: Session,
    pub snapshot: String,
    pub locked: Vec<Relation>,
}

impl Leader {
    pub async fn take(session: Session, filter: &Filter) -> Result<(Self, Scope)> {
        let expected = begin_with_locks(&session, filter).await?;
        let snapshot = export(&session).await?;
        let (locked, scope) = readable_tables(&session, filter).await?;
        let known: HashSet<_> = expected.iter().map(|table| table.oid).collect();
        let new_tables: Vec<_> = locked
            .iter()
            .filter(|table| !known.contains(&table.oid))
            .cloned()
            .collect();
        lock(&session, &new_tables, IfLocked::Wait).await?;
        let leader = Self {
            session,
            snapshot,
            locked,
        };
        leader.check_locks().await?;
        check_names(&leader.session, &leader.locked).await?;
        Ok((leader, scope))
    }

    /// A new leader on the same snapshot that locks only `keep`. Dropping the old one then releases
    /// the other locks. A transaction has no other way to release only some of its locks.
    pub async fn successor(
        &self,
        server: &Server,
        database: &str,
        keep: Vec<Relation>,
    ) -> Result<Self> {
        let session = join(&self.session.postmaster, &self.snapshot, server, database).await?;
        lock(&session, &keep, IfLocked::NoWait).await?;
        check_names(&session, &self.locked).await?;
        let successor = Self {
            snapshot: export(&session).await?,
            session,
            locked: keep,
        };
        successor.check_locks().await?;
        Ok(successor)
    }

    /// Checks that each table is locked, and is in the file that the snapshot knows.
    pub async fn check_locks(&self) -> Result<()> {
        let rewritten = self
            .session
            .query_opt(REWRITTEN_TABLE, &[&oids(&self.locked)])
            .await
            .doing("check the locks")?;
        let Some(row) = rewritten else {
            return Ok(());
        };
        let name: &str = row.get(0);
        Err(start_over(format!(
            "table {name:?} was rewritten as the backup began"
        )))
    }
}

/// Waits only briefly at a time, and releases every lock between tries. A backend that waits for a
/// lock does not notice that we have disconnected, and would keep the locks that it has.
async fn begin_with_locks(session: &Session, filter: &Filter) -> Result<Vec<Relation>> {
    let start = Instant::now();
    loop {
        let (tables, _) = readable_tables(session, filter).await?;
        session
            .batch_execute(&format!("{BEGIN}; SET LOCAL lock_timeout = '2s'"))
            .await
            .doing("begin a transaction")?;
        let Err(failure) = lock(session, &tables, IfLocked::Wait).await else {
            return Ok(tables);
        };
        let may_try_again =
            failure.reason == Reason::ConcurrentChange && start.elapsed() < WAIT_FOR_LOCKS;
        if !may_try_again {
            return Err(failure);
        }
        session
            .batch_execute("ROLLBACK")
            .await
            .doing("let go of the tables")?;
    }
}

/// Another session on a leader's snapshot.
pub async fn join(
    postmaster: &str,
    snapshot: &str,
    server: &Server,
    database: &str,
) -> Result<Session> {
    let session = Session::open_on(postmaster, server, database).await?;
    let import = format!(
        "{BEGIN}; SET TRANSACTION SNAPSHOT {}",
        sql::literal(snapshot)
    );
    session
        .batch_execute(&import)
        .await
        .doing("join the snapshot")?;
    Ok(session)
}

/// Tables are read by name, and their locks do not stop a schema from being renamed.
pub async fn check_names(session: &Session, tables: &[Relation]) -> Result<()> {
    let names: Vec<_> = tables.iter().map(Relation::sql).collect();
    let renamed = session
        .query_opt(RENAMED_TABLE, &[&oids(tables), &names])
        .await
        .doing("check the tables' names")?;
    let Some(row) = renamed else {
        return Ok(());
    };
    let name: &str = row.get(0);
    Err(start_over(format!(
        "table {name} was renamed during the backup"
    )))
}

/// True if a statement failed because its table or schema no longer exists.
pub fn is_gone(error: &tokio_postgres::Error) -> bool {
    [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME]
        .iter()
        .any(|state| error.code() == Some(state))
}

async fn export(session: &Session) -> Result<String> {
    let row = session
        .query_one("SELECT pg_export_snapshot()", &[])
        .await
        .doing("export a snapshot")?;
    Ok(row.get(0))
}

/// LOCK takes no snapshot, as long as it is sent as a simple query.
async fn lock(session: &Session, tables: &[Relation], if_locked: IfLocked) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let list: Vec<_> = tables
        .iter()
        .map(|table| format!("ONLY {}", table.sql()))
        .collect();
    let list = list.join(", ");
    let option = match if_locked {
        IfLocked::Wait => "",
        IfLocked::NoWait => "NOWAIT",
    };
    let statement = format!("LOCK TABLE {list} IN ACCESS SHARE MODE {option}");
    match session.batch_execute(&statement).await {
        Ok(()) => Ok(()),
        Err(error) if is_gone(&error) => {
            let why = errors::words(&error);
            Err(start_over(format!(
                "a table went away as the backup began: {why}"
            )))
        }
        Err(error) => Err(errors::failure("lock the tables", &error)),
    }
}
