//! A connection of our own, set up so that no setting of the database or the role changes what it reads or writes.

use std::ops::Deref;
use std::time::Duration;

use pg_core::credential::Credential;
use pg_core::retry::Retry;
use pg_core::{Failure, Reason, Result};
use tokio::sync::oneshot;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::errors::{self, Doing};
use super::login::{Connected, connect};
use super::{Server, pooler};

/// A new pod's network, or a mesh's sidecar, may need a moment.
const FIRST_CONTACT: Duration = Duration::from_secs(8);

/// The timeouts come first, as one may be short enough to end the rest.
const SET_UP: &str = "
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET search_path = ''; SET standard_conforming_strings = on; SET row_security = off;
    SET default_transaction_read_only = off; SET default_transaction_isolation = 'read committed';
    SET default_transaction_deferrable = off; SET client_min_messages = warning; SET quote_all_identifiers = off;
    SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; SET extra_float_digits = 3;
    SET bytea_output = hex; SET xmloption = content; SET array_nulls = on; SET jit = off;
    SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0; SET constraint_exclusion = off;
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6;
    SELECT set_config(name, value, false)
    FROM (VALUES ('idle_session_timeout', '0'), ('transaction_timeout', '0')) AS optional (name, value)
    WHERE current_setting(name, true) IS NOT NULL;
    SELECT pg_backend_pid(), current_setting('server_version_num')::int / 10000,
           concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), inet_server_port())";

pub struct Session {
    client: Client,
    pub pid: i32,
    pub major: u32,
    /// Tells apart the servers behind one address.
    pub postmaster: String,
    _hang_up: oneshot::Sender<()>,
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Session {
    pub async fn open(server: &Server, database: &str) -> Result<Self> {
        Self::set_up(connect(server, database).await?).await
    }

    async fn set_up((client, hang_up): Connected) -> Result<Self> {
        let answers = client
            .simple_query(SET_UP)
            .await
            .doing("set up the session")?;
        let facts = answers.iter().rev().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => Some((
                row.get(0)?.parse().ok()?,
                row.get(1)?.parse().ok()?,
                row.get(2)?.into(),
            )),
            _ => None,
        });
        let (pid, major, postmaster) =
            facts.ok_or_else(|| Failure::internal("the server did not describe itself"))?;
        Ok(Self {
            client,
            pid,
            major,
            postmaster,
            _hang_up: hang_up,
        })
    }

    /// A run's first session. A server that cannot be reached gets a few seconds more, and nothing is set before
    /// the session is known to be ours alone.
    pub async fn first(server: &Server, database: &str) -> Result<Self> {
        let both =
            || async { tokio::try_join!(connect(server, database), connect(server, database)) };
        let (own, other) = retry(FIRST_CONTACT, &[Reason::DatabaseUnreachable], both).await?;
        pooler::require_own_sessions(server, &own.0, &other.0).await?;
        Self::set_up(own).await
    }

    /// For a server that has let us in before. It may be restarting, or the password may have changed a little
    /// before its Secret's file does.
    pub async fn patiently(server: &Server, database: &str) -> Result<Self> {
        let passing = [Reason::DatabaseUnreachable, Reason::AuthenticationFailed];
        let passing = if matches!(server.password, Credential::Given(_)) {
            &passing[..1]
        } else {
            &passing
        };
        retry(server.patience, passing, || Self::open(server, database)).await
    }

    /// A session on the server that `postmaster` names. A reader endpoint picks a server for each connection.
    pub async fn open_on(postmaster: &str, server: &Server, database: &str) -> Result<Self> {
        for _ in 0..super::programs::LANDING_TRIES {
            let session = Self::patiently(server, database).await?;
            if session.postmaster == postmaster {
                return Ok(session);
            }
        }
        Err(errors::landed_elsewhere(server))
    }

    /// How many more sessions this role can open in this database.
    pub async fn free_connections(&self) -> Result<usize> {
        let query = "
            SELECT least(
                current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
                    - (SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL),
                (SELECT nullif(rolconnlimit, -1) - (SELECT count(*) FROM pg_stat_activity WHERE usesysid = r.oid)
                 FROM pg_roles r WHERE rolname = session_user),
                (SELECT nullif(datconnlimit, -1) - (SELECT count(*) FROM pg_stat_activity WHERE datid = d.oid)
                 FROM pg_database d WHERE datname = current_database()))";
        let free: i64 = self
            .query_one(query, &[])
            .await
            .doing("count free connections")?
            .get(0);
        Ok(free.try_into().unwrap_or(0))
    }

    /// The first column of each row.
    pub async fn texts(&self, query: &str, doing: &str) -> Result<Vec<String>> {
        Ok(self
            .query(query, &[])
            .await
            .doing(doing)?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    /// Text of a dump that is in `encoding`. The server converts it, since only it knows all its encodings.
    pub async fn decode(&self, bytes: &[u8], encoding: &str) -> Result<String> {
        if bytes.is_ascii() || matches!(encoding, "UTF8" | "SQL_ASCII") {
            return String::from_utf8(bytes.into()).map_err(|_| {
                let cause = format!(
                    "{:?} is not valid UTF-8",
                    pg_core::text::clip(&String::from_utf8_lossy(bytes), 80)
                );
                Failure::new(
                    Reason::DatabaseError,
                    cause,
                    "in a SQL_ASCII database, rename what has such a name",
                )
            });
        }
        let row = self
            .query_one("SELECT convert($1, $2, 'UTF8')", &[&bytes, &encoding])
            .await
            .doing("convert a name")?;
        String::from_utf8(row.get(0)).map_err(Failure::internal)
    }
}

/// Tries again, for up to `patience`, after a failure that has one of these reasons.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    passing: &[Reason],
    action: impl Fn() -> F,
) -> Result<T> {
    let is_transient = |failure: &Failure| passing.contains(&failure.reason);
    Retry::for_up_to(patience).run(is_transient, action).await
}
