//! The Job that answers a question from the bucket.

use pg_api::Restore;
use pg_api::inspection::{ContentsQuery, Findings, HistoryQuery, Inspection, TablesQuery};
use pg_core::event::DEFAULT_MIN_ROWS;
use pg_core::{Failure, Result, text};
use pg_engine::physical::events::search;
use pg_engine::{contents, tables};
use pg_masking::packed;
use pg_repository::BackupReader;
use serde_json::json;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::{self, Store};
use super::{recover, restore_from_archive, status};

/// These keep a Restore below the size that the API server accepts.
const ITEMS_IN_A_PAGE: usize = 2500;
const MAX_NAME_BYTES: usize = 250;
const BYTES_IN_A_PAGE: usize = 800_000;

pub async fn run(context: &Context, url: &str, inspection: &Inspection) -> Result<()> {
    let tracker = &context.tracker;
    let reporter = Reporter::<Restore>::begin(&context.task, tracker).await?;
    let work = async {
        let store = Store::open(context).await?;
        let (findings, summary) = answer(context, &store, url, inspection).await?;
        Ok(Success {
            summary,
            status: json!({"url": url, "findings": findings}),
        })
    };
    let work = tracker.unless_stopped(Box::pin(work));
    reporter.during(tracker, work).await
}

/// Also returns a summary.
async fn answer(
    context: &Context,
    store: &Store,
    url: &str,
    inspection: &Inspection,
) -> Result<(Findings, String)> {
    let listed = |count: usize, noun| format!("listed {}", text::count(count as i64, noun));
    if let Some(query) = &inspection.history {
        let findings = history(context, store, url, query).await?;
        let summary = listed(findings.events.len(), "event");
        return Ok((findings, summary));
    }
    let identities = store::identities(&context.task.store)?;
    let backup = BackupReader::open(store.folder_at(url)?)
        .await?
        .with_keys(identities);
    if let Some(query) = &inspection.tables {
        return Ok((tables(&backup, query).await?, "described the tables".into()));
    }
    let query = inspection.contents.clone().unwrap_or_default();
    let findings = contents(context, &backup, &query).await?;
    let summary = listed(findings.contents.len(), "object");
    Ok((findings, summary))
}

async fn tables(backup: &BackupReader, query: &TablesQuery) -> Result<Findings> {
    let schema = tables::of_database(backup, Some(query.database.clone())).await?;
    let whole = packed::pack(&serde_json::to_string(&schema).map_err(Failure::internal)?)?;
    let rest = whole.get(query.offset as usize..).unwrap_or_default();
    let (page, more) = rest.split_at(rest.len().min(BYTES_IN_A_PAGE));
    Ok(Findings {
        tables: page.into(),
        more: more.len() as i64,
        ..Default::default()
    })
}

async fn contents(
    context: &Context,
    backup: &BackupReader,
    query: &ContentsQuery,
) -> Result<Findings> {
    let all = contents::list(backup, &context.tracker).await?;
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
