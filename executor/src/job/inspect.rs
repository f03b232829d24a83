//! The Job that answers a question from the bucket.

use pg_api::Restore;
use pg_api::inspection::{ContentsQuery, Findings, HistoryQuery, Inspection};
use pg_core::event::DEFAULT_MIN_ROWS;
use pg_core::{Result, text};
use pg_engine::contents;
use pg_engine::physical::events::search;
use pg_repository::BackupReader;
use serde_json::json;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::{self, Store};
use super::{recover, restore_from_archive, status};

/// These keep a Restore below the size that the API server accepts.
const ITEMS_IN_A_PAGE: usize = 2500;
const MAX_NAME_BYTES: usize = 250;

pub async fn run(context: &Context, url: &str, inspection: &Inspection) -> Result<()> {
    let tracker = &context.tracker;
    let reporter = Reporter::<Restore>::begin(&context.task, tracker).await?;
    let work = async {
        let store = Store::open(context).await?;
        let findings = match (&inspection.history, inspection.contents.clone()) {
            (Some(query), _) => history(context, &store, url, query).await?,
            (None, query) => contents(context, &store, url, &query.unwrap_or_default()).await?,
        };

        let count = findings.events.len() + findings.contents.len();
        let noun = if inspection.history.is_some() {
            "event"
        } else {
            "object"
        };
        Ok(Success {
            summary: format!("listed {}", text::count(count as i64, noun)),
            status: json!({"url": url, "findings": findings}),
        })
    };
    let work = tracker.unless_stopped(Box::pin(work));
    reporter.during(tracker, work).await
}

async fn contents(
    context: &Context,
    store: &Store,
    url: &str,
    query: &ContentsQuery,
) -> Result<Findings> {
    let identities = store::identities(&context.task.store)?;
    let backup = BackupReader::open(store.folder_at(url)?).await?;
    let all = contents::list(&backup.with_keys(identities), &context.tracker).await?;

    let mut rest = all.into_iter().skip(query.offset as usize);
    let mut page = Vec::from_iter(rest.by_ref().take(ITEMS_IN_A_PAGE));
    for item in &mut page {
        item.name = text::clip(&item.name, MAX_NAME_BYTES);
    }
    Ok(Findings {
        contents: page,
        more: rest.count() as i64,
        ..Default::default()
    })
}

async fn history(
    context: &Context,
    store: &Store,
    url: &str,
    query: &HistoryQuery,
) -> Result<Findings> {
    let request = search::Request {
        source: restore_from_archive::archive_of(store.folder_at(url)?).as_source(),
        identities: store::identities(&context.task.store)?,
        since: query.since.as_ref().map(status::moment_of),
        table: query.table.clone(),
        min_rows: query.min_rows.unwrap_or(DEFAULT_MIN_ROWS).into(),
        indexed_since: query.indexed_since.as_ref().map(status::moment_of),
        lists_all: query.all,
        ignores_index: query.rebuild,
        may_write: recover::may_mark_damage(context, store, url),
    };
    let found = search::run(&request, &context.tracker).await?;
    Ok(Findings {
        events: found.events,
        more: found.left_out,
        ..Default::default()
    })
}
