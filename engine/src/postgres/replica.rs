//! Choosing a standby to back up from.

use std::time::Duration;

use pg_core::Result;

use super::errors::Doing;
use super::{Server, Session};
use crate::tracker::Tracker;

const TIME_TO_CATCH_UP: Duration = Duration::from_secs(10);
const SERVER: &str = "(SELECT system_identifier::text FROM pg_control_system())";

/// The first of the hosts that has replayed all that the primary has committed by now, or else the primary. That is
/// also the choice where there are unlogged tables, whose rows no standby has.
pub async fn choose(primary: Server, hosts: &[String], tracker: &Tracker) -> Server {
    let Ok(Some((identifier, position))) = (async {
        if hosts.is_empty() {
            Ok(None)
        } else {
            goal(&primary).await
        }
    })
    .await
    else {
        return primary;
    };
    for host in hosts {
        let standby = Server {
            host: host.clone(),
            ..primary.clone()
        };
        if let Ok(Ok(true)) =
            tokio::time::timeout(TIME_TO_CATCH_UP, reaches(&standby, &identifier, &position)).await
        {
            tracker.say(&format!("reading from the replica {host}"));
            return standby;
        }
    }
    tracker.say("no replica has caught up, so the primary is read");
    primary
}

async fn goal(primary: &Server) -> Result<Option<(String, String)>> {
    let (session, action) = (
        Session::first(primary, &primary.database).await?,
        "look at the primary",
    );
    for database in session
        .texts(
            "SELECT datname::text FROM pg_database WHERE datallowconn AND NOT datistemplate",
            action,
        )
        .await?
    {
        let unlogged = "SELECT relname::text FROM pg_class WHERE relpersistence = 'u' LIMIT 1";
        if !Session::open(primary, &database)
            .await?
            .texts(unlogged, action)
            .await?
            .is_empty()
        {
            return Ok(None);
        }
    }
    let row = session
        .query_one(
            &format!("SELECT {SERVER}, pg_current_wal_flush_lsn()::text"),
            &[],
        )
        .await
        .doing(action)?;
    Ok(Some((row.get(0), row.get(1))))
}

async fn reaches(standby: &Server, identifier: &str, position: &str) -> Result<bool> {
    let session = Session::open(standby, &standby.database).await?;
    // One that does not stream may be on a branch that a failover has left behind.
    let query = format!(
        "SELECT {SERVER} = $1 AND EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'), pg_last_wal_replay_lsn() >= $2::text::pg_lsn"
    );
    loop {
        let row = session
            .query_one(&query, &[&identifier, &position])
            .await
            .doing("look at a replica")?;
        if !row.get::<_, bool>(0) || row.get::<_, Option<bool>>(1) == Some(true) {
            return Ok(row.get(0));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
