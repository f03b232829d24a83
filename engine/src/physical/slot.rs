//! The replication slot that makes the server keep WAL until it is stored. Nothing streams through it,
//! so a slow store can never hold up the server. It is moved on after an upload.

use std::ops::Range;

use pg_core::{Failure, Result};
use pg_repository::format::physical::Lsn;
use tokio_postgres::error::SqlState;

use crate::postgres::Session;
use crate::postgres::errors::{self, Doing};

/// A slot that the server has invalidated cannot be moved on.
const DROP_IF_LOST: &str = "
    SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
    WHERE slot_name = $1 AND slot_type = 'physical' AND (restart_lsn IS NULL OR wal_status = 'lost')";
const CREATE_IF_MISSING: &str = "
    SELECT pg_create_physical_replication_slot($1, true, $2)
    WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)";
const POSITION: &str = "SELECT restart_lsn::text FROM pg_replication_slots WHERE slot_name = $1";
const KEPT: &str = "
    SELECT restart_lsn::text,
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_flush_lsn() END::text
    FROM pg_replication_slots WHERE slot_name = $1 AND restart_lsn IS NOT NULL";

const DROP: &str =
    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";

/// A slot cannot go back. Moving it to where it is shows that it is in use.
const ADVANCE: &str = "
    SELECT pg_replication_slot_advance(slot_name, greatest(restart_lsn, $2::text::pg_lsn))
    FROM pg_replication_slots
    WHERE slot_name = $1 AND restart_lsn IS NOT NULL AND wal_status <> 'lost'";

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Lasting,
    /// The server drops it when the session ends.
    OfTheSession,
}

pub struct Slot<'a> {
    pub session: &'a Session,
    pub name: &'a str,
    pub lifetime: Lifetime,
}

impl Slot<'_> {
    pub async fn exists(&self) -> Result<bool> {
        let slots = self.session.query(POSITION, &[&self.name]).await;
        Ok(!slots.doing("look for the replication slot")?.is_empty())
    }

    /// Creates it if it is missing or lost. Returns the position from which the server keeps WAL.
    pub async fn hold(&self) -> Result<Lsn> {
        let Self { session, name, .. } = self;
        let action = format!("create the replication slot {name}");
        session
            .execute(DROP_IF_LOST, &[name])
            .await
            .doing(&action)?;
        let is_temporary = self.lifetime == Lifetime::OfTheSession;
        if let Err(error) = session
            .execute(CREATE_IF_MISSING, &[name, &is_temporary])
            .await
        {
            let failure = errors::failure(&action, &error);
            return Err(match error.code() {
                Some(&SqlState::CONFIGURATION_LIMIT_EXCEEDED) => failure
                    .with_hint("drop a slot that is not used, or raise max_replication_slots"),
                _ => failure,
            });
        }
        let row = session.query_one(POSITION, &[name]).await.doing(&action)?;
        let position = row.get::<_, Option<&str>>(0).unwrap_or_default();
        position.parse().map_err(Failure::internal)
    }

    /// `None` if the slot is missing or lost.
    pub async fn kept_wal(&self) -> Result<Option<Range<Lsn>>> {
        let row = self.session.query_opt(KEPT, &[&self.name]).await;
        let row = row.doing("look at the replication slot")?;
        let lsn = |column: usize| row.as_ref()?.get::<_, Option<&str>>(column)?.parse().ok();
        Ok(lsn(0).zip(lsn(1)).map(|(start, end)| start..end))
    }

    pub async fn remove(&self) -> Result<()> {
        let dropped = self.session.execute(DROP, &[&self.name]).await;
        dropped.doing("drop the replication slot")?;
        Ok(())
    }

    /// The server may now remove the WAL before this position.
    pub async fn advance(&self, to: Lsn) -> Result<()> {
        let moved = self
            .session
            .execute(ADVANCE, &[&self.name, &to.to_string()])
            .await;
        if moved.doing("advance the replication slot")? == 0 {
            self.hold().await?;
        }
        Ok(())
    }
}
