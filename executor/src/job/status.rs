//! A Backup's status, from what the bucket says. Nothing there is trusted to be short.

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use pg_api::backup::{BackupStatus, DatabaseSummary, TableSummary};
use pg_api::run::RunStatus;
use pg_api::store::S3Url;
use pg_api::text;

use crate::format::manifest::{Database, Manifest, Table};

/// Keeps an object far below the size that the API server takes.
const MAX_DATABASES: usize = 1000;
const LARGEST_TABLES: usize = 10;

pub fn time(moment: DateTime<Utc>) -> Time {
    Time(Timestamp::from_second(moment.timestamp().clamp(0, 1 << 37)).unwrap_or_default())
}

pub fn summary(url: &S3Url, manifest: &Manifest) -> String {
    format!("backed up {} ({}) to {url}", text::count(manifest.rows(), "row"), text::size(manifest.bytes()))
}

/// Without a phase or conditions.
pub fn of_manifest(url: &S3Url, manifest: &Manifest) -> BackupStatus {
    let short = |text: &String| text::clip(text, 100);
    let mut largest = Vec::from_iter(
        manifest
            .databases
            .iter()
            .flat_map(|database| database.tables.iter().map(move |table| (table.bytes(), &database.name, table))),
    );
    largest.sort_by_key(|&(bytes, ..)| std::cmp::Reverse(bytes));
    largest.truncate(LARGEST_TABLES);
    let summary = |&(bytes, _, table): &(i64, _, &Table)| TableSummary {
        name: text::clip(&table.label(), 130),
        rows: table.rows(),
        bytes,
    };
    let database = |database: &Database| DatabaseSummary {
        snapshot_at: Some(time(database.snapshot_at)),
        largest_tables: largest.iter().filter(|(_, of, _)| **of == database.name).map(summary).collect(),
        name: database.name.clone(),
        oid: database.oid.into(),
        tables: database.tables.len() as i64,
        rows: database.rows(),
        bytes: database.bytes(),
    };
    BackupStatus {
        run: RunStatus {
            started_at: Some(time(manifest.started.started_at)),
            completed_at: Some(time(manifest.completed_at)),
            warnings: manifest.warnings.iter().take(21).map(|warning| text::clip(warning, 1003)).collect(),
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
        installation: manifest.started.origin.as_ref().map(|origin| short(&origin.installation)),
        partial: manifest.partial,
        encrypted: manifest.is_encrypted(),
        kept_in_bucket: None,
        kept_generation: None,
        verified: None,
        databases: manifest.databases.iter().take(MAX_DATABASES).map(database).collect(),
    }
}
