//! A Backup's status, from what the bucket says. Nothing there is trusted to be short.

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use pg_api::backup::{BackupStatus, DatabaseSummary, TableSummary};
use pg_api::run::RunStatus;
use pg_api::selection::{Filter, MAX_PATTERN_LENGTH, MAX_PATTERNS, Selection};
use pg_api::store::S3Url;
use pg_api::text;

use crate::format::manifest::{Database, Manifest, Table};

/// Keeps an object far below the size that the API server takes.
const MAX_DATABASES: usize = 1000;
pub const MAX_OTHER_DATABASES: usize = 100;
const LARGEST_TABLES: usize = 10;

pub fn time(moment: DateTime<Utc>) -> Time {
    Time(Timestamp::from_second(moment.timestamp().clamp(0, 1 << 37)).unwrap_or_default())
}

pub fn summary(url: &S3Url, manifest: &Manifest) -> String {
    format!(
        "backed up {} ({}) to {url}",
        text::count(manifest.rows(), "row"),
        text::size(manifest.bytes())
    )
}

/// Without a phase or conditions.
pub fn of_manifest(url: &S3Url, manifest: &Manifest) -> BackupStatus {
    let short = |text: &String| text::clip(text, 100);
    let mut largest = Vec::from_iter(manifest.databases.iter().flat_map(|database| {
        database
            .tables
            .iter()
            .map(move |table| (table.bytes(), &database.name, table))
    }));
    largest.sort_by_key(|&(bytes, ..)| std::cmp::Reverse(bytes));
    largest.truncate(LARGEST_TABLES);
    let summary = |&(bytes, _, table): &(i64, _, &Table)| TableSummary {
        name: text::clip(&table.label(), 130),
        rows: table.rows(),
        bytes,
    };
    let database = |database: &Database| DatabaseSummary {
        snapshot_at: Some(time(database.snapshot_at)),
        largest_tables: largest
            .iter()
            .filter(|(_, of, _)| **of == database.name)
            .map(summary)
            .collect(),
        name: database.name.clone(),
        oid: database.oid.into(),
        tables: database.tables.len() as i64,
        rows: database.rows(),
        bytes: database.bytes(),
    };
    let selection = selection(manifest);
    let connection_database = connection_database(manifest, selection.as_ref());
    let is_listed = |(index, database): &(usize, &Database)| {
        *index < MAX_DATABASES || Some(&database.name) == connection_database
    };
    let others = manifest.server.other_databases.as_ref();
    let filter = selection.map(|selection| selection.filter);
    BackupStatus {
        run: RunStatus {
            started_at: Some(time(manifest.started.started_at)),
            completed_at: Some(time(manifest.completed_at)),
            warnings: manifest
                .warnings
                .iter()
                .take(21)
                .map(|warning| text::clip(warning, 1003))
                .collect(),
            ..Default::default()
        },
        url: Some(url.to_string()),
        rows: Some(manifest.rows()),
        bytes: Some(manifest.bytes()),
        size: Some(text::size(manifest.bytes())),
        reused_bytes: Some(manifest.reused_bytes()),
        reuse: manifest.reuse.as_ref().map(|reuse| text::clip(reuse, 1000)),
        server_version: Some(short(&manifest.server.version)),
        system_identifier: manifest.server.system_identifier.as_ref().map(short),
        wal_position: manifest.server.wal_position,
        connection_database: connection_database.map(short),
        other_databases: others
            .map(|names| names.iter().take(MAX_OTHER_DATABASES).map(short).collect()),
        filter: filter.filter(|filter| !filter.is_empty() && fits_the_schema(filter)),
        installation: manifest
            .started
            .origin
            .as_ref()
            .map(|origin| short(&origin.installation)),
        partial: manifest.partial,
        encrypted: manifest.is_encrypted(),
        kept_in_bucket: None,
        kept_generation: None,
        verified: None,
        databases: manifest
            .databases
            .iter()
            .enumerate()
            .filter(is_listed)
            .map(|(_, one)| database(one))
            .collect(),
    }
}

/// What its Backup object asked for, if it had one.
fn selection(manifest: &Manifest) -> Option<Selection> {
    serde_json::from_value(manifest.started.origin.as_ref()?.spec.clone()).ok()
}

/// Where the manifest does not record it, a backup that named no database has just that one.
fn connection_database<'a>(
    manifest: &'a Manifest,
    selection: Option<&Selection>,
) -> Option<&'a String> {
    let took_the_default =
        selection.is_some_and(|asked| asked.databases.is_empty() && !asked.all_databases);
    let only = manifest
        .databases
        .first()
        .filter(|_| took_the_default)
        .map(|database| &database.name);
    manifest.server.connection_database.as_ref().or(only)
}

fn fits_the_schema(filter: &Filter) -> bool {
    let fits = |pattern: &String| (1..=MAX_PATTERN_LENGTH).contains(&pattern.chars().count());
    filter
        .by_flag()
        .iter()
        .all(|(_, patterns)| patterns.len() <= MAX_PATTERNS && patterns.iter().all(fits))
}
