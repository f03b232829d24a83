//! The instance's own session with its server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pg_api::cluster::names::{APP_ROLE, REPLICATION_PASSWORD, RESTORE_ROLE, mounts};
use tokio_postgres::types::PgLsn;
use tokio_postgres::{Client, Config, NoTls};

use crate::config::{REPLICATION_ROLE, SLOT_PREFIX};
use crate::{Result, roles, secrets};

const TIMEOUT: Duration = Duration::from_secs(2);
/// A session goes on answering under a postmaster that hangs, so none is kept for long.
const SESSION: Duration = Duration::from_secs(3);
pub const OPTIONS: &str = "-c search_path=pg_catalog -c synchronous_commit=local -c statement_timeout=0 -c lock_timeout=1s \
                       -c default_transaction_read_only=off -c default_transaction_isolation=read\\ committed -c log_statement=none \
                       -c log_min_error_statement=panic -c log_min_duration_statement=-1 \
                       -c log_min_duration_sample=-1 -c log_transaction_sample_rate=0";

/// With no WAL senders, PostgreSQL ignores synchronous_standby_names.
pub const STATE: &str = "
    SELECT pg_is_in_recovery(), pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn(),
           CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END,
           CASE WHEN pg_is_in_recovery() THEN (SELECT received_tli FROM pg_stat_wal_receiver WHERE status = 'streaming')
                ELSE ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int END,
           current_setting('primary_conninfo') = '' AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver),
           EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup' AND wait_event = 'RecoveryRetrieveRetryInterval'),
           split_part(current_setting('server_version'), ' ', 1),
           CASE WHEN current_setting('max_wal_senders') = '0' THEN '' ELSE current_setting('synchronous_standby_names') END";
const REPLICAS: &str = "
    SELECT application_name, flush_lsn, replay_lsn FROM pg_stat_replication
    WHERE usename = 'kubectl_pg_replication' AND state = 'streaming' AND flush_lsn IS NOT NULL AND replay_lsn IS NOT NULL
      AND application_name <> 'pg_basebackup'";

/// What the server says of itself.
#[derive(Clone, Default)]
pub struct State {
    pub version: String,
    /// Of a standby, only while it streams.
    pub timeline: Option<u32>,
    pub replayed: u64,
    /// Where a standby's WAL ends, if no more can arrive.
    pub end: Option<u64>,
    /// Where a standby's WAL ends for now, if it has replayed all that it had before it asked for more.
    pub reached: Option<u64>,
    pub is_out_of_wal: bool,
    /// The synchronous_standby_names that is in force.
    pub standby_names: String,
    /// `None` in recovery.
    pub flushed: Option<u64>,
    /// What each replica that streams has flushed and replayed.
    pub replicas: BTreeMap<String, (u64, u64)>,
}

#[derive(Default)]
pub struct Probe {
    session: Option<(Client, Instant)>,
}

/// As the superuser, through the socket.
fn login(database: &str) -> Config {
    let mut config = Config::new();
    config
        .host_path(mounts::RUN)
        .user("postgres")
        .dbname(database)
        .application_name("pg-instance")
        .options(OPTIONS);
    config
}

/// For work that may take longer than a turn.
pub async fn connect(database: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = login(database).connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub fn words(error: &tokio_postgres::Error) -> String {
    error
        .as_db_error()
        .map_or(error.to_string(), |said| said.message().into())
}

impl Probe {
    async fn with<T>(
        &mut self,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Option<tokio_postgres::Error>> {
        let kept = self
            .session
            .take()
            .filter(|(client, since)| !client.is_closed() && since.elapsed() < SESSION);
        let ask = async {
            let session = match kept {
                Some(session) => session,
                None => {
                    let (client, connection) = login("postgres").connect(NoTls).await?;
                    tokio::spawn(tokio::time::timeout(SESSION + TIMEOUT, connection));
                    (client, Instant::now())
                }
            };
            let answer = work(&session.0).await?;
            self.session = Some(session);
            Ok(answer)
        };
        tokio::time::timeout(TIMEOUT, ask)
            .await
            .map_err(|_| None)?
            .map_err(Some)
    }

    pub async fn run(&mut self, script: &str) -> Result {
        Ok(self
            .with(async |client| client.batch_execute(script).await)
            .await
            .map_err(|error| error.map_or("no answer".into(), |error| words(&error)))?)
    }

    /// `Err(true)` where the server is alive, and has only refused the session, as when it has too many.
    pub async fn state(&mut self) -> Result<State, bool> {
        let read = async |client: &Client| {
            let (row, replicas) = (
                client.query_typed_one(STATE, &[]).await?,
                client.query_typed(REPLICAS, &[]).await?,
            );
            let lsn = |column| row.get::<_, Option<PgLsn>>(column).map(u64::from);
            let (received, replayed) = (lsn(1), lsn(2).unwrap_or_default());
            // Streaming begins only after the WAL on disk is replayed. Without it, replay must have run out.
            let reached = (received.is_some() || row.get(6))
                .then(|| replayed.max(received.unwrap_or_default()));
            let is_final = row.get(0) && row.get(5);
            let of_replica = |row: &tokio_postgres::Row| {
                (
                    row.get(0),
                    (row.get::<_, PgLsn>(1).into(), row.get::<_, PgLsn>(2).into()),
                )
            };
            Ok(State {
                version: row.get(7),
                timeline: row.get::<_, Option<i32>>(4).map(i32::unsigned_abs),
                replayed,
                end: reached.filter(|_| is_final),
                reached,
                standby_names: row.get(8),
                is_out_of_wal: row.get(6),
                flushed: lsn(3),
                replicas: replicas.iter().map(of_replica).collect(),
            })
        };
        self.with(read).await.map_err(|error| {
            error.is_some_and(|error| {
                error
                    .code()
                    .is_some_and(|code| !code.code().starts_with("57P"))
            })
        })
    }

    /// A query, or a backup's locks, can hold up replay for as long as max_standby_streaming_delay.
    pub async fn end_sessions(&mut self) -> Result {
        self.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()").await
    }

    /// Makes our slots just these. One that has lost its WAL is made anew.
    pub async fn keep_slots(&mut self, slots: &[String]) -> Result {
        let wanted = format!("'{{{}}}'::name[]", slots.join(","));
        self.run(&format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
             WHERE starts_with(slot_name, '{SLOT_PREFIX}') AND NOT active AND (slot_name <> ALL ({wanted}) OR wal_status = 'lost');
             SELECT pg_create_physical_replication_slot(name, true) FROM unnest({wanted}) AS name
             WHERE name NOT IN (SELECT slot_name FROM pg_replication_slots)"
        ))
        .await
    }

    /// Only verifiers reach the server. An `app` that has been dropped stays so.
    pub async fn set_passwords(&mut self, passwords: &Passwords) -> Result {
        let statement = |(role, password): &(&str, String)| {
            let verifier = postgres_protocol::password::scram_sha_256(password.as_bytes());
            format!(
                "DO $do$ BEGIN ALTER ROLE {role} PASSWORD '{verifier}'; EXCEPTION WHEN undefined_object THEN END $do$;"
            )
        };
        self.run(
            &(roles::create_restore_role() + &passwords.iter().map(statement).collect::<String>()),
        )
        .await
    }
}

pub type Passwords = Vec<(&'static str, String)>;

/// As the Secrets have them now.
pub fn passwords() -> Result<Passwords> {
    let all = [
        ("postgres", mounts::SUPERUSER, "password"),
        (REPLICATION_ROLE, mounts::SUPERUSER, REPLICATION_PASSWORD),
        (APP_ROLE, mounts::APP, "password"),
    ];
    let mut passwords = Passwords::new();
    for (role, folder, key) in all {
        passwords.push((role, secrets::read(folder, key)?));
    }
    // Only restores need this one, so the server does not wait for it.
    passwords.extend(
        secrets::read(mounts::RESTORE, "password")
            .ok()
            .map(|password| (RESTORE_ROLE, password)),
    );
    Ok(passwords)
}
