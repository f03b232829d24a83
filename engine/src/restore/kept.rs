//! A new database that has all its rows, and waits for `--keep-going`. It stays under its scratch
//! name, with a record of how it was built.

use pg_core::options::RestoreOptions;
use pg_core::{Failure, Result, names};
use serde_json::json;

use super::context::Context;
use super::mark;
use super::plan::verdict::Outcome;
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};

const ACTION: &str = "look at the unfinished database";

/// A crash empties the unlogged tables, so those that have rows are recorded.
const CREATE: &str = "
    CREATE SCHEMA kubectl_pg_unfinished;
    CREATE TABLE kubectl_pg_unfinished.built (fingerprint text, outcome bytea, unlogged oid[])";
const SAVE: &str = "
    INSERT INTO kubectl_pg_unfinished.built VALUES ($1, $2, ARRAY(
        SELECT oid FROM pg_class
        WHERE relpersistence = 'u' AND relkind = 'r' AND pg_relation_size(oid) > 0))";
const HAS_RECORD: &str = "SELECT to_regclass('kubectl_pg_unfinished.built') IS NOT NULL";
const READ: &str = "
    SELECT outcome FROM kubectl_pg_unfinished.built
    WHERE fingerprint = $1
      AND NOT EXISTS (SELECT FROM unnest(unlogged) id WHERE pg_relation_size(id) = 0)";
const DROP: &str = "DROP TABLE kubectl_pg_unfinished.built; DROP SCHEMA kubectl_pg_unfinished";

/// The database lacks some of its guards, so only superusers may connect while it waits.
pub async fn save(context: Context<'_>, outcome: &Outcome) -> Result<()> {
    let action = "keep the unfinished database";
    let outcome = serde_json::to_vec(outcome).map_err(Failure::internal)?;
    let session = context.claim.open_worker().await?;
    mark::without_event_triggers(&session, CREATE, action).await?;
    let saving = session
        .execute(SAVE, &[&fingerprint(context), &outcome])
        .await;
    saving.doing(action)?;
    limit_connections(context, 0).await
}

/// If the same restore has left its database, this takes the record out of it, and returns how the
/// work had ended.
pub async fn take(context: Context<'_>) -> Result<Option<Outcome>> {
    let query = "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1 AND datconnlimit = 0)";
    let claim = context.claim;
    if !claim
        .session
        .is_true(query, &[&claim.working_name()], ACTION)
        .await?
    {
        return Ok(None);
    }
    limit_connections(context, -1).await?;
    let session = claim.open_worker().await?;
    let Some(outcome) = read(context, &session).await? else {
        return Ok(None);
    };
    mark::without_event_triggers(&session, DROP, ACTION).await?;
    Ok(Some(outcome))
}

async fn read(context: Context<'_>, session: &Session) -> Result<Option<Outcome>> {
    if !session.is_true(HAS_RECORD, &[], ACTION).await? {
        return Ok(None);
    }
    let row = session.query_opt(READ, &[&fingerprint(context)]).await;
    let row = row.doing(ACTION)?;
    Ok(row.and_then(|row| serde_json::from_slice(row.get("outcome")).ok()))
}

async fn limit_connections(context: Context<'_>, limit: i32) -> Result<()> {
    let claim = context.claim;
    let database = sql::identifier(&claim.working_name());
    let statement = format!("ALTER DATABASE {database} CONNECTION LIMIT {limit}");
    claim.session.batch_execute(&statement).await.doing(ACTION)
}

/// It is the same for two restores that build the same database.
fn fingerprint(context: Context<'_>) -> String {
    let contents = context.contents;
    let options = RestoreOptions {
        keep_going: false,
        replace: false,
        ..contents.options.clone()
    };
    let database = contents.database;
    let mut identity = vec![
        json!(database.snapshot_at),
        json!(database.toc.sha256),
        json!(options),
    ];
    identity.extend(contents.mask.map(|mask| json!(mask.fingerprint)));
    names::digest(&json!(identity).to_string(), 32)
}

/// Adds to a failure what has become of the database.
pub fn explain(failure: Failure, context: Context<'_>) -> Failure {
    let name = context.claim.working_name();
    let hint = format!(
        "{}\nthe loaded rows wait in database {name}, so the same restore with --keep-going does \
         not load them again; any other restore into {:?} drops that database",
        failure.hint, context.claim.name
    );
    failure.with_hint(hint)
}
