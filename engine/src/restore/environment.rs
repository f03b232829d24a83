//! Gives a restore's sessions the settings that the database's own sessions had.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use pg_core::{Reason, Result};

use super::context::Context;
use super::objects::Worker;
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};

const ACTION: &str = "set up the session";

/// Our sessions start in UTC, which is right only for reading.
const BASICS: &str = "RESET TimeZone; SET check_function_bodies = off";

/// `shared_buffers` is the only sign of how much memory the server has, so `$1` workers share that
/// much. None gets less than the server's or the database's own setting.
const MEMORY_FOR_AN_INDEX: &str = "
    SELECT set_config(name, greatest(setting::int8, reset_val::int8, least(
               pg_size_bytes(current_setting('shared_buffers')) / $1, 1 << 30) / 1024)::text, false)
    FROM pg_settings WHERE name = 'maintenance_work_mem'";

/// Opens sessions in a database that is being built.
pub async fn open_workers(context: Context<'_>, count: usize) -> Result<Vec<Worker>> {
    try_join_all((0..count).map(|_| open_worker(context))).await
}

pub async fn open_worker(context: Context<'_>) -> Result<Worker> {
    let session = context.claim.open_worker().await?;
    enter(context, &session).await?;
    let workers = context.workers as i64;
    let sizing = session.execute(MEMORY_FOR_AN_INDEX, &[&workers]).await;
    sizing.doing(ACTION)?;
    let no_waiting = session.batch_execute("SET synchronous_commit = off").await;
    no_waiting.doing(ACTION)?;
    Ok(Worker {
        session: Arc::new(session),
        is_in_transaction: false,
    })
}

/// The session must not be in a transaction.
pub async fn enter(context: Context<'_>, session: &Session) -> Result<()> {
    let contents = context.contents;
    // This entry says how the string literals of the other entries are to be read.
    let entries = &contents.toc.entries;
    let strings = entries.iter().find(|entry| entry.is("STDSTRINGS"));
    let strings = strings.map(|entry| entry.definition()).unwrap_or_default();
    let script = format!("{BASICS}; {}", contents.text(session, strings).await?);
    session.batch_execute(&script).await.doing(ACTION)?;

    let settings = &contents.environment.settings;
    let set = async |(name, value): (&String, &String)| {
        let statement = format!("SET {} TO {value}", sql::identifier(name));
        session.batch_execute(&statement).await
    };
    let results = join_all(settings.iter().map(set)).await;
    for (name, result) in settings.keys().zip(results) {
        match result {
            Err(error) if errors::may_pass(&error) => return Err(errors::passing(ACTION, &error)),
            Err(error) if name == "timezone" => context.tracker.warn(format!(
                "the rows are loaded in another time zone than the source's: {}",
                errors::words(&error)
            )),
            // The database's own settings are applied at the end, with a warning if one fails.
            _ => {}
        }
    }
    match &contents.database.lc_monetary {
        Some(locale) => set_lc_monetary(session, locale).await,
        None => Ok(()),
    }
}

pub async fn set_lc_monetary(session: &Session, locale: &str) -> Result<()> {
    let query = "SELECT set_config('lc_monetary', $1, false)";
    let Err(error) = session.execute(query, &[&locale]).await else {
        return Ok(());
    };
    let failure = errors::failure("set lc_monetary", &error);
    if failure.reason != Reason::DatabaseError {
        return Err(failure);
    }
    Err(failure.with_hint("the backup has money values in that locale: install it on the server"))
}
