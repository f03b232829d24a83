//! The instance's own session with its server, and the status that it reads there.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use pg_api::cluster::names::mounts;
use tokio_postgres::types::PgLsn;
use tokio_postgres::{Client, Config, Error, NoTls, Row};

use crate::error::Result;
use crate::replication::SEGMENT_BYTES;

const TIMEOUT: Duration = Duration::from_secs(2);
/// An open session still answers when the postmaster hangs, so no session is kept for long.
const SESSION_LIFETIME: Duration = Duration::from_secs(3);
/// They override whatever the user has configured. Nothing is logged, because some statements have
/// password verifiers.
pub const SESSION_OPTIONS: &str = "-c search_path=pg_catalog -c synchronous_commit=local \
    -c statement_timeout=0 -c lock_timeout=1s -c default_transaction_read_only=off \
    -c default_transaction_isolation=read\\ committed -c log_statement=none \
    -c log_min_error_statement=panic -c log_min_duration_statement=-1 \
    -c log_min_duration_sample=-1 -c log_transaction_sample_rate=0";

/// With no WAL senders, PostgreSQL ignores synchronous_standby_names.
pub const STATUS_QUERY: &str = "
    SELECT pg_is_in_recovery() AS is_in_recovery,
           pg_last_wal_receive_lsn() AS received,
           pg_last_wal_replay_lsn() AS replayed,
           CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS flushed,
           CASE WHEN pg_is_in_recovery()
                THEN (SELECT received_tli FROM pg_stat_wal_receiver WHERE status = 'streaming')
                ELSE ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int
           END AS timeline,
           current_setting('primary_conninfo') = ''
               AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver) AS is_detached,
           EXISTS (SELECT FROM pg_stat_activity
                   WHERE backend_type = 'startup'
                     AND wait_event = 'RecoveryRetrieveRetryInterval') AS is_out_of_wal,
           split_part(current_setting('server_version'), ' ', 1) AS version,
           CASE WHEN current_setting('max_wal_senders') = '0' THEN ''
                ELSE current_setting('synchronous_standby_names')
           END AS standby_names,
           (SELECT coalesce(array_agg(slot_name || ' ' || restart_lsn), '{}') FROM pg_replication_slots
            WHERE starts_with(slot_name, 'kubectl_pg_archive_') AND restart_lsn IS NOT NULL)
               AS archive_slots";
const REPLICAS_QUERY: &str = "
    SELECT application_name, flush_lsn, replay_lsn FROM pg_stat_replication
    WHERE usename = 'kubectl_pg_replication' AND state = 'streaming'
      AND flush_lsn IS NOT NULL AND replay_lsn IS NOT NULL
      AND application_name <> 'pg_basebackup'";

/// What the server says of itself.
#[derive(Clone, Default)]
pub struct Status {
    pub version: String,
    /// A standby has one only while it streams.
    pub timeline: Option<u32>,
    pub replayed: u64,
    /// Where a standby's WAL ends at the moment. It is known once the standby has replayed the WAL
    /// that was on its disk.
    pub current_wal_end: Option<u64>,
    /// The same position, but only if no more WAL can arrive.
    pub final_wal_end: Option<u64>,
    /// A standby has replayed all that it can, and waits for more WAL.
    pub is_out_of_wal: bool,
    /// The synchronous_standby_names that is in force.
    pub standby_names: String,
    /// `None` in recovery.
    pub flushed: Option<u64>,
    /// The replicas that stream from this server, by name.
    pub replicas: BTreeMap<String, ReplicaProgress>,
    /// The slots of archivers, each with the start of the first segment that it keeps.
    pub archive_slots: BTreeMap<String, u64>,
}

#[derive(Clone, Copy)]
pub struct ReplicaProgress {
    pub flushed: u64,
    pub replayed: u64,
}

impl Status {
    pub fn is_out_of_recovery(&self) -> bool {
        self.flushed.is_some()
    }

    async fn query(client: &Client) -> Result<Self, Error> {
        let row = client.query_typed_one(STATUS_QUERY, &[]).await?;
        let replicas = client.query_typed(REPLICAS_QUERY, &[]).await?;

        let lsn = |column: &str| row.get::<_, Option<PgLsn>>(column).map(u64::from);
        let replayed = lsn("replayed").unwrap_or_default();
        let timeline: Option<i32> = row.get("timeline");
        let is_out_of_wal: bool = row.get("is_out_of_wal");
        let is_in_recovery: bool = row.get("is_in_recovery");
        let is_detached: bool = row.get("is_detached");
        let archive_slots: Vec<&str> = row.get("archive_slots");
        let current_wal_end = match lsn("received") {
            // Streaming begins only after the WAL on disk has been replayed.
            Some(received) => Some(received.max(replayed)),
            None if is_out_of_wal => Some(replayed),
            None => None,
        };
        Ok(Self {
            version: row.get("version"),
            timeline: timeline.map(i32::unsigned_abs),
            replayed,
            current_wal_end,
            final_wal_end: if is_in_recovery && is_detached {
                current_wal_end
            } else {
                None
            },
            is_out_of_wal,
            standby_names: row.get("standby_names"),
            flushed: lsn("flushed"),
            replicas: replicas.iter().map(parse_replica).collect(),
            archive_slots: archive_slots.into_iter().filter_map(parse_slot).collect(),
        })
    }
}

/// The position is rounded down, so that it seldom changes the instance's report.
fn parse_slot(name_and_position: &str) -> Option<(String, u64)> {
    let (name, position) = name_and_position.split_once(' ')?;
    let position = u64::from(position.parse::<PgLsn>().ok()?);
    Some((name.into(), position - position % SEGMENT_BYTES))
}

fn parse_replica(row: &Row) -> (String, ReplicaProgress) {
    let progress = ReplicaProgress {
        flushed: row.get::<_, PgLsn>("flush_lsn").into(),
        replayed: row.get::<_, PgLsn>("replay_lsn").into(),
    };
    (row.get("application_name"), progress)
}

/// The result of asking the server for its status.
pub enum Answer {
    Status(Status),
    /// The server is alive but returned an error, for example because it has too many sessions.
    Refused,
    /// The server did not answer in time, or it is starting up or shutting down.
    Silent,
}

enum ProbeError {
    TimedOut,
    Failed(Error),
}

impl fmt::Display for ProbeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut => f.write_str("no answer"),
            Self::Failed(error) => f.write_str(&error_message(error)),
        }
    }
}

/// The server's own message, if the error came from the server.
pub fn error_message(error: &Error) -> String {
    match error.as_db_error() {
        Some(error) => error.message().into(),
        None => error.to_string(),
    }
}

/// The codes that begin with 57P mean that the server is starting up or shutting down.
fn comes_from_a_running_server(error: &Error) -> bool {
    error
        .code()
        .is_some_and(|state| !state.code().starts_with("57P"))
}

/// Logs in as the superuser, through the socket.
fn login(database: &str) -> Config {
    let mut config = Config::new();
    config
        .host_path(mounts::RUN)
        .user("postgres")
        .dbname(database)
        .application_name("pg-instance")
        .options(SESSION_OPTIONS);
    config
}

/// A separate session with no timeout, for work that may take longer than a turn.
pub async fn connect(database: &str) -> Result<Client, Error> {
    let (client, connection) = login(database).connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

struct Session {
    client: Client,
    opened_at: Instant,
}

impl Session {
    async fn open() -> Result<Self, Error> {
        let (client, connection) = login("postgres").connect(NoTls).await?;
        tokio::spawn(tokio::time::timeout(SESSION_LIFETIME + TIMEOUT, connection));
        Ok(Self {
            client,
            opened_at: Instant::now(),
        })
    }

    fn is_usable(&self) -> bool {
        !self.client.is_closed() && self.opened_at.elapsed() < SESSION_LIFETIME
    }
}

#[derive(Default)]
pub struct Probe {
    session: Option<Session>,
}

impl Probe {
    /// The session is kept only if the work succeeds.
    async fn with_session<T>(
        &mut self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, ProbeError> {
        let kept = self.session.take().filter(Session::is_usable);
        let attempt = async {
            let session = match kept {
                Some(session) => session,
                None => Session::open().await?,
            };
            let value = work(&session.client).await?;
            self.session = Some(session);
            Ok(value)
        };
        match tokio::time::timeout(TIMEOUT, attempt).await {
            Ok(result) => result.map_err(ProbeError::Failed),
            Err(_) => Err(ProbeError::TimedOut),
        }
    }

    pub async fn execute(&mut self, sql: &str) -> Result {
        self.with_session(async |client| client.batch_execute(sql).await)
            .await
            .map_err(|error| error.to_string().into())
    }

    /// For statements that cannot share a transaction. One timeout covers them all.
    pub async fn execute_each(&mut self, statements: &[String]) -> Result {
        let work = async |client: &Client| {
            for statement in statements {
                client.batch_execute(statement).await?;
            }
            Ok(())
        };
        self.with_session(work)
            .await
            .map_err(|error| error.to_string().into())
    }

    pub async fn status(&mut self) -> Answer {
        match self.with_session(Status::query).await {
            Ok(status) => Answer::Status(status),
            Err(ProbeError::Failed(error)) if comes_from_a_running_server(&error) => {
                Answer::Refused
            }
            Err(_) => Answer::Silent,
        }
    }
}
