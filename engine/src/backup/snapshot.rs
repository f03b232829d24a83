//! One snapshot of a database, with every table locked so that the snapshot can still see its rows.
//!
//! TRUNCATE and rewriting ALTERs ignore snapshots: a table that is rewritten after the snapshot and before its lock
//! reads as empty. So the locks come first, and whatever slipped in between is checked.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use pg_core::options::Filter;
use pg_core::{Failure, Reason, Result, text};
use tokio_postgres::error::SqlState;

use super::scope::Scope;
use super::start_over;
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Server, Session, sql};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
/// A lock that never comes would hold up the run until its deadline, with nothing said.
const WAIT_FOR_LOCKS: Duration = Duration::from_secs(300);

/// The tables and sequences that pg_dump will read.
const RELATIONS: &str = "
    SELECT c.oid, n.nspname::text, c.relname::text, c.relkind = 'S',
           coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), true),
           c.relkind = 'r' AND c.relrowsecurity AND row_security_active(c.oid),
           n.oid, c.oid IN (SELECT unnest(extconfig) FROM pg_extension)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'S')
      AND (c.oid IN (SELECT unnest(extconfig) FROM pg_extension)
           OR n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
              AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'))
    ORDER BY c.oid";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
}

impl Relation {
    pub fn sql(&self) -> String {
        sql::qualified(&self.schema, &self.name)
    }

    pub fn label(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}

/// The session that holds the locks, and keeps the snapshot there for others to join.
pub struct Guard {
    pub session: Session,
    pub snapshot: String,
    pub locked: Vec<Relation>,
}

impl Guard {
    pub async fn take(session: Session, filter: &Filter) -> Result<(Self, Scope)> {
        let expected = begin_with_locks(&session, filter).await?;
        let snapshot = export(&session).await?;
        let (locked, scope) = readable_tables(&session, filter).await?;
        let known: HashSet<_> = expected.iter().map(|table| table.oid).collect();
        let newcomers: Vec<_> = locked
            .iter()
            .filter(|table| !known.contains(&table.oid))
            .cloned()
            .collect();
        lock(&session, &newcomers, "").await?;
        let guard = Self {
            session,
            snapshot,
            locked,
        };
        guard.check_locks().await?;
        check_names(&guard.session, &guard.locked).await?;
        Ok((guard, scope))
    }

    /// A guard of the same snapshot that locks only `keep`. Dropping this one then lets go of the rest, which a
    /// transaction cannot otherwise do.
    pub async fn successor(
        &self,
        server: &Server,
        database: &str,
        keep: Vec<Relation>,
    ) -> Result<Self> {
        let session = join(&self.session.postmaster, &self.snapshot, server, database).await?;
        lock(&session, &keep, "NOWAIT").await?;
        check_names(&session, &self.locked).await?;
        let successor = Self {
            snapshot: export(&session).await?,
            session,
            locked: keep,
        };
        successor.check_locks().await?;
        Ok(successor)
    }

    /// That each table is locked, and is in the file that the snapshot knows.
    pub async fn check_locks(&self) -> Result<()> {
        let query = "
            SELECT c.relname::text FROM pg_class c
            WHERE c.oid IN (SELECT unnest($1::oid[]))
              AND (c.relkind = 'r' AND c.relfilenode IS DISTINCT FROM pg_relation_filenode(c.oid)
                   OR c.oid NOT IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL))
            LIMIT 1";
        match self
            .session
            .query_opt(query, &[&oids(&self.locked)])
            .await
            .doing("check the locks")?
        {
            Some(row) => Err(start_over(format!(
                "table {:?} was rewritten as the backup began",
                row.get::<_, &str>(0)
            ))),
            None => Ok(()),
        }
    }
}

/// Waits only briefly at a time, and lets go of every lock in between. A backend that waits for a lock does not
/// notice that we have hung up, and would keep those it has.
async fn begin_with_locks(session: &Session, filter: &Filter) -> Result<Vec<Relation>> {
    let start = Instant::now();
    loop {
        let (tables, _) = readable_tables(session, filter).await?;
        session
            .batch_execute(&format!("{BEGIN}; SET LOCAL lock_timeout = '2s'"))
            .await
            .doing("begin a transaction")?;
        match lock(session, &tables, "").await {
            Err(failure)
                if failure.reason == Reason::ConcurrentChange
                    && start.elapsed() < WAIT_FOR_LOCKS =>
            {
                session
                    .batch_execute("ROLLBACK")
                    .await
                    .doing("let go of the tables")?
            }
            result => return result.map(|()| tables),
        }
    }
}

/// Another session on a guard's snapshot.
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
    let query = "SELECT name FROM unnest($1::oid[], $2::text[]) AS t (id, name)
                 WHERE to_regclass(name)::oid IS DISTINCT FROM id LIMIT 1";
    let names: Vec<_> = tables.iter().map(Relation::sql).collect();
    match session
        .query_opt(query, &[&oids(tables), &names])
        .await
        .doing("check the tables' names")?
    {
        Some(row) => Err(start_over(format!(
            "table {} was renamed during the backup",
            row.get::<_, &str>(0)
        ))),
        None => Ok(()),
    }
}

pub fn oids(tables: &[Relation]) -> Vec<u32> {
    tables.iter().map(|table| table.oid).collect()
}

pub fn is_gone(error: &tokio_postgres::Error) -> bool {
    [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME]
        .iter()
        .any(|state| error.code() == Some(state))
}

async fn export(session: &Session) -> Result<String> {
    Ok(session
        .query_one("SELECT pg_export_snapshot()", &[])
        .await
        .doing("export a snapshot")?
        .get(0))
}

/// LOCK takes no snapshot, as long as it is sent as a simple query.
async fn lock(session: &Session, tables: &[Relation], option: &str) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let list: Vec<_> = tables
        .iter()
        .map(|table| format!("ONLY {}", table.sql()))
        .collect();
    let locked = session
        .batch_execute(&format!(
            "LOCK TABLE {} IN ACCESS SHARE MODE {option}",
            list.join(", ")
        ))
        .await;
    locked.map_err(|error| match is_gone(&error) {
        true => start_over(format!(
            "a table went away as the backup began: {}",
            errors::words(&error)
        )),
        false => errors::failure("lock the tables", &error),
    })
}

/// Fails, before anything is copied, if a table or a sequence cannot be read in full.
pub async fn readable_tables(session: &Session, filter: &Filter) -> Result<(Vec<Relation>, Scope)> {
    let mut scope = Scope::read(session, filter).await?;
    let (mut tables, mut denied, mut filtered) = (Vec::new(), Vec::new(), Vec::new());
    for row in session
        .query(RELATIONS, &[])
        .await
        .doing("list the tables")?
    {
        let relation = Relation {
            oid: row.get(0),
            schema: row.get(1),
            name: row.get(2),
        };
        let (is_sequence, is_readable, is_filtered): (bool, bool, bool) =
            (row.get(3), row.get(4), row.get(5));
        // An extension's table comes with its extension, which is not known to be needed until the schema is read.
        let (schema, is_of_an_extension) = (row.get(6), row.get::<_, bool>(7));
        let comes_along = is_of_an_extension
            && is_readable
            && !is_filtered
            && !scope.excludes(schema, relation.oid);
        if !(scope.takes(schema, relation.oid) || comes_along) {
            scope
                .hidden
                .extend((!is_readable).then(|| (relation.oid, relation.sql())));
            continue;
        }
        denied.extend((!is_readable).then(|| format!("{:?}", relation.label())));
        if scope.is_rowless(relation.oid) {
            continue;
        }
        filtered.extend(is_filtered.then(|| format!("{:?}", relation.label())));
        tables.extend((!is_sequence).then_some(relation));
    }
    if tables
        .iter()
        .any(|table| table.schema == crate::reserved_names::MARK_SCHEMA)
    {
        return Err(Failure::new(
            Reason::TargetBusy,
            "the database holds a restore that has not finished, so its rows are not all there",
            "wait for that restore, or run it again if it was killed",
        ));
    }
    if denied.is_empty() && filtered.is_empty() {
        return Ok((tables, scope));
    }
    let role = sql::identifier(
        &session
            .texts("SELECT current_user::text", "read the role's name")
            .await?
            .concat(),
    );
    let (names, why, hint) = match (denied.is_empty(), session.major) {
        (true, _) => (
            filtered,
            "row security would hide rows",
            format!("ALTER ROLE {role} BYPASSRLS"),
        ),
        (false, 14..) => (
            denied,
            "permission denied",
            format!("GRANT pg_read_all_data TO {role}"),
        ),
        (false, _) => (
            denied,
            "permission denied",
            format!("GRANT SELECT on each, and USAGE on its schema, TO {role}"),
        ),
    };
    let noun = if names.len() == 1 { "table" } else { "tables" };
    Err(Failure::new(
        Reason::PermissionDenied,
        format!("cannot read {noun} {}: {why}", text::some_of(&names)),
        hint + ", or leave it out with --exclude-table",
    ))
}
