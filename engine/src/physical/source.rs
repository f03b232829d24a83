//! The server that is backed up or archived, as it is at one moment.

use std::time::SystemTime;

use chrono::{DateTime, Utc};
use pg_core::{Failure, Reason, Result};
use pg_repository::format::physical::{Contents, History, Identity, Lsn, SegmentSize};

use super::records;
use crate::postgres::errors::Doing;
use crate::postgres::replication::{Client, Position};
use crate::postgres::{Server, Session};

const SETTINGS: &str = "
    SELECT pg_size_bytes(current_setting('wal_segment_size')) AS segment_bytes,
           current_setting('wal_block_size')::int8 AS page_bytes,
           current_setting('max_prepared_transactions')::int AS max_prepared_transactions,
           current_setting('max_locks_per_transaction')::int AS max_locks_per_transaction,
           current_setting('max_slot_wal_keep_size') = '-1' AS has_unbounded_slots";

/// The clock is read first, so the WAL up to the position has all that was flushed by then. A standby
/// knows only the time of the last commit that it has replayed.
const PROOF: &str = "
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp()
                ELSE statement_timestamp() END AS time,
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_flush_lsn() END::text AS lsn,
           CASE WHEN NOT pg_is_in_recovery()
                THEN left(pg_walfile_name(pg_current_wal_flush_lsn()), 8) END AS timeline";

const IS_CUT_OFF: &str =
    "SELECT pg_is_in_recovery() AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver)";

const DATABASES: &str = "
    SELECT datname::text AS name, oid,
           split_part(current_setting('server_version'), ' ', 1) AS version
    FROM pg_database WHERE NOT datistemplate";

pub struct Source {
    pub server: Server,
    /// An ordinary session, for what the replication protocol cannot do.
    pub session: Session,
    pub identity: Identity,
    pub history: History,
    pub max_prepared_transactions: u32,
    pub max_locks_per_transaction: u32,
    pub has_unbounded_slots: bool,
}

/// Every commit up to `time` lies before `lsn`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proof {
    pub time: DateTime<Utc>,
    pub lsn: Lsn,
}

impl Source {
    pub async fn examine(server: &Server, session: Session) -> Result<Self> {
        let row = session.query_one(SETTINGS, &[]).await;
        let row = row.doing("read the server's settings")?;
        let segment_bytes = row.get::<_, i64>("segment_bytes").unsigned_abs();
        let has_usual_pages = row.get::<_, i64>("page_bytes").unsigned_abs() == records::PAGE_BYTES;
        let size = SegmentSize::try_from(segment_bytes).ok();
        let is_supported = has_usual_pages && records::page_magic(session.major).is_some();
        let Some(wal_segment_bytes) = size.filter(|_| is_supported) else {
            return Err(Failure::new(
                Reason::UnsupportedVersion,
                format!(
                    "cannot read the WAL of this build of PostgreSQL {}",
                    session.major
                ),
                "use PostgreSQL 13 to 18, built with the usual wal_block_size",
            ));
        };
        let mut client = Client::connect(server).await?;
        let system = client.identify().await?;
        Ok(Self {
            server: server.clone(),
            identity: Identity {
                system_identifier: system.identifier,
                major: session.major,
                wal_segment_bytes,
            },
            history: client.history(system.position.timeline).await?,
            max_prepared_transactions: row
                .get::<_, i32>("max_prepared_transactions")
                .unsigned_abs(),
            max_locks_per_transaction: row
                .get::<_, i32>("max_locks_per_transaction")
                .unsigned_abs(),
            has_unbounded_slots: row.get("has_unbounded_slots"),
            session,
        })
    }

    pub fn size(&self) -> SegmentSize {
        self.identity.wal_segment_bytes
    }

    pub fn address(&self) -> Address {
        Address {
            server: self.server.clone(),
            identity: self.identity.clone(),
            history: self.history.clone(),
        }
    }

    pub async fn is_standby(&self) -> Result<bool> {
        let query = "SELECT pg_is_in_recovery()";
        self.session.is_true(query, &[], "look at the server").await
    }

    /// True for a standby that receives nothing from a primary.
    pub async fn is_cut_off(&self) -> Result<bool> {
        let row = self.session.query_typed_one(IS_CUT_OFF, &[]).await;
        Ok(row.doing("look at the server")?.get(0))
    }

    pub async fn contents(&self) -> Result<Contents> {
        let rows = self.session.query(DATABASES, &[]).await;
        let mut contents = Contents::default();
        for row in rows.doing("list the server's databases")? {
            contents.server_version = row.get("version");
            contents.databases.insert(row.get("name"), row.get("oid"));
        }
        Ok(contents)
    }

    pub async fn clock(&self) -> Result<DateTime<Utc>> {
        let row = self
            .session
            .query_one("SELECT clock_timestamp()", &[])
            .await;
        let time: SystemTime = row.doing("read the server's clock")?.get(0);
        Ok(time.into())
    }

    /// `None` for a standby that has replayed no commit yet.
    pub async fn proof(&self) -> Result<Option<Proof>> {
        let row = self.session.query_typed_one(PROOF, &[]).await;
        let row = row.doing("read the server's position")?;
        let timeline: Option<&str> = row.get("timeline");
        if timeline.is_some_and(|own| own != format!("{:08X}", self.history.timeline)) {
            return Err(has_moved());
        }
        let time: Option<SystemTime> = row.get("time");
        let lsn = row
            .get::<_, Option<&str>>("lsn")
            .and_then(|lsn| lsn.parse().ok());
        Ok(time.zip(lsn).map(|(time, lsn)| Proof {
            time: time.into(),
            lsn,
        }))
    }
}

/// What it takes to reach the same history again.
#[derive(Clone)]
pub struct Address {
    pub server: Server,
    pub identity: Identity,
    pub history: History,
}

impl Address {
    /// Also returns how far the server's WAL can be read. After a failover, the same address leads to
    /// another server.
    pub async fn connect(&self) -> Result<(Client, Position)> {
        let mut client = Client::connect(&self.server).await?;
        let system = client.identify().await?;
        let is_the_same = system.identifier == self.identity.system_identifier
            && client.history(system.position.timeline).await? == self.history;
        if !is_the_same {
            return Err(has_moved());
        }
        Ok((client, system.position))
    }
}

pub fn has_moved() -> Failure {
    Failure::new(
        Reason::ConcurrentChange,
        "the server has gone on to another timeline, or another server has taken its address",
        "try again when the failover is over",
    )
}
