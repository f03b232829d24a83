//! Choosing a standby to back up from.

use std::time::Duration;

use pg_core::Result;

use super::errors::Doing;
use super::{Server, Session};
use crate::tracker::Tracker;

const TIME_TO_CATCH_UP: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

const PRIMARY_POSITION: &str = "
    SELECT (SELECT system_identifier::text FROM pg_control_system()) AS system_identifier,
           pg_current_wal_flush_lsn()::text AS lsn";

/// A standby that is not streaming may be on a timeline that a failover has abandoned.
const STANDBY_STATE: &str = "
    SELECT (SELECT system_identifier::text FROM pg_control_system()) = $1
               AND EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')
               AS follows_primary,
           pg_last_wal_replay_lsn() >= $2::text::pg_lsn AS has_replayed";

/// The end of the primary's WAL, which a standby must have replayed.
struct Position {
    system_identifier: String,
    lsn: String,
}

enum Standby {
    CaughtUp,
    NotFollowing,
}

/// The first of the hosts that has replayed all that the primary has committed so far, or else the
/// primary. If there are unlogged tables it is always the primary, since no standby has their rows.
pub async fn choose(primary: Server, hosts: &[String], tracker: &Tracker) -> Server {
    if hosts.is_empty() {
        return primary;
    }
    match has_unlogged_tables(&primary).await {
        Ok(false) => first_that_has_caught_up(primary, hosts, tracker).await,
        _ => primary,
    }
}

/// As [`choose`], for a backup that has no rows of unlogged tables in any case.
pub async fn first_that_has_caught_up(
    primary: Server,
    hosts: &[String],
    tracker: &Tracker,
) -> Server {
    if hosts.is_empty() {
        return primary;
    }
    let Ok(position) = position_to_reach(&primary).await else {
        return primary;
    };
    for host in hosts {
        let standby = Server {
            host: host.clone(),
            ..primary.clone()
        };
        let replay = wait_for_replay(&standby, &position);
        if let Ok(Ok(Standby::CaughtUp)) = tokio::time::timeout(TIME_TO_CATCH_UP, replay).await {
            tracker.say(&format!("reading from the replica {host}"));
            return standby;
        }
    }
    tracker.say("no replica has caught up, so the primary is read");
    primary
}

async fn has_unlogged_tables(primary: &Server) -> Result<bool> {
    let action = "look at the primary";
    let databases =
        "SELECT datname::text FROM pg_database WHERE datallowconn AND NOT datistemplate";
    let unlogged = "SELECT relname::text FROM pg_class WHERE relpersistence = 'u' LIMIT 1";
    let session = Session::first(primary, &primary.database).await?;
    for database in session.texts(databases, action).await? {
        let in_database = Session::open(primary, &database).await?;
        if !in_database.texts(unlogged, action).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn position_to_reach(primary: &Server) -> Result<Position> {
    let action = "look at the primary";
    let session = Session::first(primary, &primary.database).await?;
    let row = session
        .query_one(PRIMARY_POSITION, &[])
        .await
        .doing(action)?;
    Ok(Position {
        system_identifier: row.get("system_identifier"),
        lsn: row.get("lsn"),
    })
}

async fn wait_for_replay(standby: &Server, position: &Position) -> Result<Standby> {
    let session = Session::open(standby, &standby.database).await?;
    loop {
        let row = session
            .query_one(STANDBY_STATE, &[&position.system_identifier, &position.lsn])
            .await
            .doing("look at a replica")?;
        let follows_primary: bool = row.get("follows_primary");
        let has_replayed: Option<bool> = row.get("has_replayed");
        if !follows_primary {
            return Ok(Standby::NotFollowing);
        }
        if has_replayed == Some(true) {
            return Ok(Standby::CaughtUp);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
