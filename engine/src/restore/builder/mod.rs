//! Fills a database that holds nothing else: the schema, the rows, the large objects, the indexes
//! and constraints, and the statistics.

mod analyze;
mod pg_restore;
mod sessions;

use std::sync::Arc;

use pg_core::Result;
use pg_repository::format::outline::Ids;

use self::pg_restore::PgRestore;
use self::sessions::WorkerSettings;
use super::context::Context;
use super::plan::Target;
use super::plan::order::{self, Order};
use super::{mark, rows};
use crate::postgres::Session;

pub async fn run(context: Context<'_>) -> Result<()> {
    let Context {
        claim,
        contents,
        workers,
        ..
    } = context;
    let settings = WorkerSettings::choose(context).await?;
    let first_session = settings.open(claim).await?;
    let order = order_entries(context, &first_session).await?;
    let pg_restore = PgRestore::prepare(context, &settings).await?;
    pg_restore.create_schema(&order.before_rows).await?;

    let mut sessions = vec![first_session];
    sessions.extend(settings.open_several(claim, workers - 1).await?);
    let sessions: Vec<_> = sessions.into_iter().map(Arc::new).collect();
    let loads = rows::loads(contents, &claim.session).await?;
    rows::load(context, loads, &sessions).await?;
    // pg_restore needs as many connections of its own.
    drop(sessions);

    if let Some(stored) = contents.large_objects() {
        pg_restore.load_large_objects(stored).await?;
    }
    pg_restore.finish_schema(&order.after_rows).await?;
    let sessions = settings.open_several(claim, workers).await?;
    analyze::all_tables(sessions, context.tracker).await
}

async fn order_entries(context: Context<'_>, session: &Session) -> Result<Order> {
    let contents = context.contents;
    let there_before = match context.claim.target {
        Target::Empty => mark::entries_there_before(session, contents).await?,
        _ => Ids::new(),
    };
    let is_superuser = session.is_superuser().await?;
    Ok(order::for_build(
        &contents.toc,
        &contents.selection,
        &there_before,
        is_superuser,
    ))
}
