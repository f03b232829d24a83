//! Making a namespace's Backups agree with the bucket, which is the truth. A sync never writes to
//! the bucket.

mod import;
mod known;

use std::collections::{BTreeSet, HashMap};

use chrono::DateTime;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::Api;
use pg_api::backup::{self, Method};
use pg_api::condition::Readiness;
use pg_api::{Backup, Run};
use pg_core::{Failure, Reason, Result, text};
use pg_engine::physical::{survey, times};
use pg_repository::Catalog;
use serde_json::json;

use self::import::{Found, Importer};
use self::known::KnownBackups;
use super::api_server::{self, PATIENCE_AT_START, retry};
use super::context::Context;
use super::store::Store;

const FOLDERS_AT_ONCE: usize = 16;
const WINDOWS_SHOWN: usize = 3;

/// Returns a summary in one sentence.
pub async fn run(context: &Context, namespaces: &[String]) -> Result<String> {
    let Context { task, tracker, .. } = context;
    let catalog = Store::open(context).await?.catalog;
    let api = api_server::api::<Backup>(task).await?;
    // The Backups are listed first. One that has succeeded by then has its manifest in the bucket
    // when that is listed, so it is never taken for gone.
    let known = KnownBackups::list(&api, &catalog, &task.name).await?;
    let mut paths = Vec::new();
    let mut base_paths = Vec::new();
    for namespace in namespaces {
        paths.extend(catalog.folder_paths(namespace).await?);
        base_paths.extend(catalog.base_paths(namespace).await?);
    }

    paths.extend(base_paths.iter().cloned());
    tracker.step_of("reading the bucket", paths.len());
    let importer = &Importer {
        context,
        catalog: &catalog,
        api: &api,
        known: &known,
    };
    let method_of = |path| {
        if base_paths.contains(path) {
            Method::Physical
        } else {
            Method::Logical
        }
    };
    let found: HashMap<&str, Found> = futures::stream::iter(&paths)
        .map(|path| (path, method_of(path)))
        .map(|(path, method)| async move {
            let found = importer.look_at(path, method).await?;
            tracker.item_done();
            Ok::<_, Failure>((path.as_str(), found))
        })
        .buffer_unordered(FOLDERS_AT_ONCE)
        .try_collect()
        .await?;

    let mut newly_gone = 0;
    for (path, backup) in &known.by_folder {
        let namespace = path.split('/').next().unwrap_or_default();
        let was_looked_for =
            backup.spec.store == task.name && namespaces.iter().any(|listed| listed == namespace);
        let is_missing = matches!(found.get(path.as_str()), None | Some(Found::NoBackup));
        let is_marked = backup.problem() == Some(Reason::BackupGone);
        let is_being_deleted = backup.metadata.deletion_timestamp.is_some();
        if !was_looked_for || !is_missing || is_marked || is_being_deleted {
            continue;
        }
        match mark_gone(&api, backup, &catalog.folder(path).to_string()).await {
            Ok(()) => newly_gone += 1,
            // The Backup was deleted meanwhile, with its data.
            Err(failure) if failure.reason == Reason::Cancelled => {}
            Err(failure) => return Err(failure),
        }
    }
    let summary = summary(context, &catalog, namespaces, &found, newly_gone).await?;
    Ok(summary + &describe_archives(&catalog, &base_paths).await?)
}

/// Without a running archiver, nothing else tells which times can be recovered.
async fn describe_archives(catalog: &Catalog, base_paths: &[String]) -> Result<String> {
    let mut connections = BTreeSet::new();
    for path in base_paths {
        let mut parts = path.split('/');
        connections.extend(parts.next().zip(parts.next()));
    }
    let mut description = String::new();
    for (namespace, connection) in connections {
        let folder = catalog.connection(namespace, connection);
        let windows = survey::run(&folder, None, DateTime::UNIX_EPOCH)
            .await?
            .windows();
        let last_ones = &windows[windows.len().saturating_sub(WINDOWS_SHOWN)..];
        if !last_ones.is_empty() {
            let times = times::of_windows(last_ones);
            description += &format!("; {namespace}/{connection} is recoverable {times}");
        }
    }
    Ok(description)
}

/// The phase stays as it is, because the folder may be found again.
async fn mark_gone(api: &Api<Backup>, backup: &Backup, url: &str) -> Result<()> {
    let gone = Readiness::Problem(backup::gone(url));
    let condition = gone.condition(
        backup.conditions(),
        backup.metadata.generation,
        Timestamp::now(),
    );
    let status = json!({"phase": backup.phase(), "conditions": [condition]});
    let apply = || api_server::apply_status(api, backup, "sync", &status);
    retry(PATIENCE_AT_START, apply).await
}

async fn summary(
    context: &Context,
    catalog: &Catalog,
    namespaces: &[String],
    found: &HashMap<&str, Found>,
    newly_gone: usize,
) -> Result<String> {
    let count = |kind| found.values().filter(|found| **found == kind).count() as i64;
    let imported = count(Found::Imported);
    let total = count(Found::Known) + imported;
    let mut summary = format!(
        "found {} of namespace {}: {} imported, {newly_gone} no longer in the bucket",
        text::count(total, "backup"),
        namespaces.join(" or "),
        text::number(imported)
    );
    if let Some(first) = context.tracker.warnings().first() {
        summary += &format!("; {} left out, such as {first}", count(Found::Unreadable));
    } else if total == 0
        // Keys that are confined to one namespace may not list the others.
        && let Ok(folders) = catalog.top_folders().await
        && !folders.is_empty()
    {
        let folders = text::some_of(&folders);
        summary += &format!("; {catalog} has the folders: {folders}");
    }
    Ok(summary)
}
