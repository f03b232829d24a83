//! A session that holds a lock on the target's name, so that no other restore works on it.

use std::sync::Arc;

use pg_core::options::RestoreOptions;
use pg_core::{Failure, Reason, Result, names};

use super::plan::Target;
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session};
use crate::reserved_names::{SCRATCH_PREFIX, is_our_name};

const APPLICATION: &str = "kubectl-pg restore";
/// `end_leftover_workers` finds the sessions of an earlier restore by this start of their names.
const WORKER_APPLICATION: &str = "kubectl-pg restore worker";

/// An advisory lock belongs to one database, and two restores may hold theirs in different
/// databases. `pg_locks` shows them all.
const LOCK: &str = "
    SELECT CASE WHEN pg_try_advisory_lock(1800433767, $1) THEN NOT EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND pid <> pg_backend_pid()
           AND classid = 1800433767 AND objid = $1::oid AND objsubid = 2) ELSE false END";

/// The server sends no keepalives while an answer is unacknowledged. Without this, it would keep the
/// lock of a pod on a lost node for a quarter of an hour.
const END_IF_UNANSWERED: &str = "SET tcp_user_timeout = '40s'";

const END_WORKERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = $1 AND application_name ^@ $2 AND usename = session_user
      AND pid <> pg_backend_pid()";

const OTHER_DATABASES: &str = "
    SELECT datname::text FROM pg_database
    WHERE datallowconn AND NOT datistemplate AND has_database_privilege(oid, 'CONNECT')
    ORDER BY oid";

pub struct Claim {
    pub server: Server,
    /// The name of the target database.
    pub name: String,
    pub target: Target,
    /// Holds the lock. It is connected to the target database if the restore works in place.
    pub session: Arc<Session>,
}

impl Claim {
    /// Changes nothing on the server.
    pub async fn take(server: &Server, name: &str, options: &RestoreOptions) -> Result<Self> {
        let server = server.named(APPLICATION);
        let (session, target) = connect(&server, name, options).await?;
        refuse_a_standby(&session, &server).await?;
        lock(&session, name).await?;
        // Only under the lock is it sure that no other restore creates the database.
        let target = if options.replace && exists(&session, name).await? {
            Target::Replace
        } else {
            target
        };
        Ok(Self {
            server,
            name: name.into(),
            target,
            session: Arc::new(session),
        })
    }

    /// For work on a database that this restore has committed. It takes no lock.
    pub async fn of_a_restored_database(server: &Server, name: &str) -> Result<Self> {
        let server = server.named(APPLICATION);
        let session = Session::patiently(&server, name).await?;
        Ok(Self {
            server,
            name: name.into(),
            target: Target::Live,
            session: Arc::new(session),
        })
    }

    /// Releases the lock at once. Closing the session would release it a moment later.
    pub async fn release(self) -> Result<()> {
        self.session
            .batch_execute("SELECT pg_advisory_unlock_all()")
            .await
            .doing("release the database")
    }

    /// The database that the rows are loaded into. A scratch name is always the same for one
    /// target, so that the next restore finds what a killed one left.
    pub fn working_name(&self) -> String {
        if self.target.is_in_place() {
            self.name.clone()
        } else {
            format!("{SCRATCH_PREFIX}{}", names::digest(&self.name, 16))
        }
    }

    /// The server, for the sessions and programs that do the work.
    pub fn worker_server(&self) -> Server {
        self.server.named(WORKER_APPLICATION)
    }

    /// Opens a worker's session in the working database.
    pub async fn open_worker(&self) -> Result<Session> {
        let postmaster = &self.session.postmaster;
        Session::open_on(postmaster, &self.worker_server(), &self.working_name()).await
    }

    /// Ends the sessions that a failed restore into this database still has, such as one that
    /// builds an index.
    pub async fn end_leftover_workers(&self) -> Result<()> {
        self.session
            .execute(END_WORKERS, &[&self.working_name(), &WORKER_APPLICATION])
            .await
            .doing("end the failed restore's sessions")?;
        Ok(())
    }
}

/// Connects to the target database if it exists and is not to be replaced, and otherwise to a
/// database from which it can be created.
pub async fn connect(
    server: &Server,
    name: &str,
    options: &RestoreOptions,
) -> Result<(Session, Target)> {
    if !options.replace {
        match Session::first(server, name).await {
            Ok(session) if options.is_part() => return Ok((session, Target::Live)),
            Ok(session) => return Ok((session, Target::Empty)),
            Err(failure) if failure.reason == Reason::DatabaseNotFound => {}
            Err(failure) => return Err(failure),
        }
    }
    let session = connect_to_another_database(server, name).await?;
    Ok((session, Target::New))
}

/// The connection's own database may be the one that was lost, so this tries several. Some providers
/// refuse the usual ones, and then the target tells which others there are.
async fn connect_to_another_database(server: &Server, name: &str) -> Result<Session> {
    let usual = [server.database.as_str(), "postgres", "template1"].map(String::from);
    let failure = match connect_to_any(server, &usual, name).await {
        Err(failure) if !is_for_every_database(&failure) => failure,
        result => return result,
    };
    let Ok(target) = Session::open(server, name).await else {
        return Err(failure.with_hint(format!(
            "create an empty database {name:?}, or let the role connect to the database postgres"
        )));
    };
    let mut others = target.texts(OTHER_DATABASES, "list the databases").await?;
    others.retain(|other| !is_our_name(other));
    drop(target);
    connect_to_any(server, &others, name).await.map_err(|_| {
        failure.with_hint(format!(
            "database {name:?} can be replaced only from a session in another one: create any \
             other database that the role may connect to, such as with CREATE DATABASE maintenance"
        ))
    })
}

async fn connect_to_any(server: &Server, databases: &[String], but_not: &str) -> Result<Session> {
    let mut last_failure = Failure::internal("there is no database to connect to");
    for database in databases.iter().filter(|database| *database != but_not) {
        last_failure = match Session::first(server, database).await {
            Err(failure) if !is_for_every_database(&failure) => failure,
            result => return result,
        };
    }
    Err(last_failure)
}

fn is_for_every_database(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::InvalidConfiguration | Reason::DatabaseUnreachable
    )
}

async fn refuse_a_standby(session: &Session, server: &Server) -> Result<()> {
    let query = "SELECT pg_is_in_recovery()";
    if !session.is_true(query, &[], "look at the server").await? {
        return Ok(());
    }
    let address = server.address();
    Err(Failure::new(
        Reason::InvalidConfiguration,
        format!("the server at {address} is a standby, and takes no writes"),
        "restore into a connection that leads to the primary",
    ))
}

async fn lock(session: &Session, name: &str) -> Result<()> {
    let key = i32::from_str_radix(&names::digest(name, 7), 16).map_err(Failure::internal)?;
    session
        .batch_execute(END_IF_UNANSWERED)
        .await
        .doing("claim the database")?;
    if session.is_true(LOCK, &[&key], "claim the database").await? {
        return Ok(());
    }
    Err(Failure::new(
        Reason::TargetBusy,
        format!("another restore into database {name:?} is running"),
        "wait for it, or restore under another name",
    ))
}

async fn exists(session: &Session, name: &str) -> Result<bool> {
    let query = "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)";
    session
        .is_true(query, &[&name], "look for the database")
        .await
}
