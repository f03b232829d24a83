//! The pipeline that loads rows:
//!
//! ```text
//! source ──batches──▶ stages ──text──▶ COPY
//! ```
//!
//! `source` reads batches of rows ahead. Each session takes one batch at a time, passes its text
//! through the `stages`, and sends it to the server in `copy`. So several sessions can load one
//! table together.

mod batch;
mod copy;
mod source;
mod stages;

use std::cmp::Reverse;
use std::sync::Arc;

use pg_core::Result;
use pg_repository::format::layout;
use tokio::sync::{Mutex, mpsc};

use self::batch::Batch;
pub use self::batch::Load;
use super::contents::Contents;
use super::context::Context;
use super::plan::Target;
use crate::postgres::Session;
use crate::tracker::Tracker;
use crate::workers;

/// The tables that have rows to load, each with pg_dump's own COPY statement.
pub async fn loads<'a>(contents: &Contents<'a>, session: &Session) -> Result<Vec<Load<'a>>> {
    let statements = contents.toc.copy_statements();
    let mut loads = Vec::new();
    for table in contents.tables() {
        let Some(first_chunk) = table.chunks().next() else {
            continue;
        };
        let file = layout::chunk_in_toc(first_chunk.file);
        let statement = statements.get(file.as_bytes()).copied().unwrap_or_default();
        let statement = contents.text(session, statement).await?;
        loads.push(Load { table, statement });
    }
    Ok(loads)
}

pub async fn load(
    context: Context<'_>,
    loads: Vec<Load<'_>>,
    sessions: &[Arc<Session>],
) -> Result<()> {
    context.tracker.step("loading rows");
    let (of_extensions, mut of_users): (Vec<_>, Vec<_>) =
        loads.into_iter().partition(|load| load.table.extension);
    of_users.sort_by_cached_key(|load| Reverse(load.text_bytes()));
    run_pipeline(context, &of_users, sessions).await?;
    // An extension's tables have their foreign keys already. pg_dump has put the tables in an order
    // that satisfies those keys, and a single session keeps that order.
    run_pipeline(context, &of_extensions, &sessions[..1]).await
}

async fn run_pipeline(
    context: Context<'_>,
    loads: &[Load<'_>],
    sessions: &[Arc<Session>],
) -> Result<()> {
    let (sender, receiver) = mpsc::unbounded_channel();
    let receiver = Arc::new(Mutex::new(receiver));
    let loaders = sessions.iter().map(|session| {
        let loader = Loader {
            session: session.clone(),
            batches: receiver.clone(),
            tracker: context.tracker.clone(),
            target: context.claim.target,
        };
        loader.run()
    });
    tokio::try_join!(
        source::read_backup(context.contents, loads, sessions.len(), sender),
        workers::all(loaders)
    )?;
    Ok(())
}

/// One session's end of the pipeline.
struct Loader {
    session: Arc<Session>,
    batches: Arc<Mutex<mpsc::UnboundedReceiver<Batch>>>,
    tracker: Arc<Tracker>,
    target: Target,
}

impl Loader {
    async fn run(self) -> Result<()> {
        while let Some(mut batch) = self.next_batch().await {
            let text = batch.text().await?;
            self.tracker.table(&batch.destination.table);
            let stages = stages::for_batch(&batch, &self.tracker);
            copy::run(&self.session, self.target, &batch.destination, text, stages).await?;
        }
        Ok(())
    }

    async fn next_batch(&self) -> Option<Batch> {
        self.batches.lock().await.recv().await
    }
}
