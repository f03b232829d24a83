//! The status of a Backup or a Restore that has succeeded. Any text from the bucket is clipped,
//! since nothing limits its length there.

use std::cmp::Reverse;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use pg_api::backup::{BackupStatus, BaseSummary, DatabaseSummary, TableSummary};
use pg_api::restore::RestoreStatus;
use pg_api::run::RunStatus;
use pg_core::options::{Filter, MAX_PATTERN_LENGTH, MAX_PATTERNS, Selection};
use pg_core::skipped::Skipped;
use pg_core::text;
use pg_engine::physical::times;
use pg_engine::restore::Restored;
use pg_repository::BackupFolder;
use pg_repository::format::manifest::{Database, Manifest, Started, Table};
use pg_repository::format::physical::BaseManifest;

/// These keep a Backup far below the size that the API server accepts.
const MAX_DATABASES: usize = 1000;
pub const MAX_OTHER_DATABASES: usize = 100;
const LARGEST_TABLES: usize = 10;
const MAX_OBJECTS: usize = 200;
const MAX_SQL_BYTES: usize = 2000;

pub fn time(moment: DateTime<Utc>) -> Time {
    // Up to about the year 6300. Kubernetes accepts no year with five digits.
    let seconds = moment.timestamp().clamp(0, 1 << 37);
    Time(Timestamp::from_second(seconds).unwrap_or_default())
}

pub fn exact_time(moment: DateTime<Utc>) -> MicroTime {
    let microseconds = Duration::from_micros(moment.timestamp_subsec_micros().into());
    MicroTime(time(moment).0 + microseconds)
}

pub fn moment_of(time: &MicroTime) -> DateTime<Utc> {
    std::time::SystemTime::from(time.0).into()
}

pub fn summary(folder: &BackupFolder, manifest: &Manifest) -> String {
    let rows = text::count(manifest.rows(), "row");
    let size = text::size(manifest.bytes());
    format!("backed up {rows} ({size}) to {folder}")
}

/// It has no phase and no conditions yet.
pub fn of_manifest(folder: &BackupFolder, manifest: &Manifest) -> BackupStatus {
    let short = |text: &String| text::clip(text, 100);
    let server = &manifest.server;
    let selection = selection(manifest);
    let connection_database = connection_database(manifest, selection.as_ref());
    let filter = selection.map(|selection| selection.filter);
    let other_databases = server
        .other_databases
        .as_ref()
        .map(|names| names.iter().take(MAX_OTHER_DATABASES).map(short).collect());
    BackupStatus {
        run: of_run(&manifest.started, manifest.completed_at, &manifest.warnings),
        url: Some(folder.to_string()),
        rows: Some(manifest.rows()),
        bytes: Some(manifest.bytes()),
        size: Some(text::size(manifest.bytes())),
        reused_bytes: Some(manifest.reused_bytes()),
        reuse: manifest.reuse.as_ref().map(|reuse| text::clip(reuse, 1000)),
        server_version: Some(short(&server.version)),
        system_identifier: server.system_identifier.as_ref().map(short),
        wal_position: server.wal_position,
        connection_database: connection_database.map(short),
        other_databases,
        filter: filter.filter(|filter| !filter.is_empty() && fits_the_schema(filter)),
        installation: manifest
            .started
            .installation()
            .map(|id| text::clip(id, 100)),
        partial: manifest.partial,
        encrypted: manifest.is_encrypted(),
        kept_in_bucket: None,
        kept_generation: None,
        shared_verdict_at: None,
        verified: None,
        base: None,
        databases: database_summaries(manifest, connection_database),
    }
}

fn of_run(started: &Started, completed_at: DateTime<Utc>, warnings: &[String]) -> RunStatus {
    // As many, and as long, as an executor writes: 20 and a last line, of 1000 bytes and "...".
    let warnings = warnings
        .iter()
        .take(21)
        .map(|warning| text::clip(warning, 1003));
    RunStatus {
        started_at: Some(time(started.started_at)),
        completed_at: Some(time(completed_at)),
        warnings: warnings.collect(),
        ..Default::default()
    }
}

pub fn summary_of_base(folder: &BackupFolder, manifest: &BaseManifest) -> String {
    let moment = times::in_utc(manifest.consistent_at);
    let size = text::size(manifest.bytes());
    format!("copied the server as of {moment} ({size}) to {folder}")
}

/// It has no phase and no conditions yet.
pub fn of_base(folder: &BackupFolder, manifest: &BaseManifest) -> BackupStatus {
    let short = |text: &str| text::clip(text, 100);
    let contents = &manifest.contents;
    let database = |(name, oid): (&String, &u32)| DatabaseSummary {
        name: short(name),
        oid: (*oid).into(),
        ..Default::default()
    };
    let base = BaseSummary {
        lineage: folder.lineage().map(|(name, _)| name).unwrap_or_default(),
        timeline: manifest.history.timeline.into(),
        consistent_at: exact_time(manifest.consistent_at),
    };
    BackupStatus {
        run: of_run(&manifest.started, manifest.completed_at, &manifest.warnings),
        url: Some(folder.to_string()),
        bytes: Some(manifest.bytes()),
        size: Some(text::size(manifest.bytes())),
        server_version: Some(short(&contents.server_version)),
        system_identifier: Some(short(&manifest.server.system_identifier)),
        wal_position: Some(manifest.end.0.cast_signed()),
        connection_database: contents.connection_database.as_deref().map(short),
        installation: manifest.started.installation().map(short),
        encrypted: manifest.is_encrypted(),
        base: Some(base),
        databases: contents
            .databases
            .iter()
            .take(MAX_DATABASES)
            .map(database)
            .collect(),
        ..Default::default()
    }
}

/// The connection's own database is listed even beyond the limit.
fn database_summaries(
    manifest: &Manifest,
    connection_database: Option<&String>,
) -> Vec<DatabaseSummary> {
    let largest = largest_tables(manifest);
    let mut summaries = Vec::new();
    for (index, database) in manifest.databases.iter().enumerate() {
        if index >= MAX_DATABASES && Some(&database.name) != connection_database {
            continue;
        }
        let own_largest = largest.iter().filter(|(of, _)| of.name == database.name);
        summaries.push(DatabaseSummary {
            name: database.name.clone(),
            oid: database.oid.into(),
            snapshot_at: Some(time(database.snapshot_at)),
            tables: database.tables.len() as i64,
            rows: database.rows(),
            bytes: database.bytes(),
            largest_tables: own_largest.map(|(_, table)| table_summary(table)).collect(),
        });
    }
    summaries
}

/// Of all databases together.
fn largest_tables(manifest: &Manifest) -> Vec<(&Database, &Table)> {
    let mut tables = Vec::new();
    for database in &manifest.databases {
        tables.extend(database.tables.iter().map(|table| (database, table)));
    }
    tables.sort_by_cached_key(|(_, table)| Reverse(table.bytes()));
    tables.truncate(LARGEST_TABLES);
    tables
}

fn table_summary(table: &Table) -> TableSummary {
    TableSummary {
        name: text::clip(&table.label(), 130),
        rows: table.rows(),
        bytes: table.bytes(),
    }
}

/// What its Backup asked for, if it had one.
fn selection(manifest: &Manifest) -> Option<Selection> {
    let origin = manifest.started.origin.as_ref()?;
    serde_json::from_value(origin.spec.clone()).ok()
}

fn connection_database<'a>(
    manifest: &'a Manifest,
    selection: Option<&Selection>,
) -> Option<&'a String> {
    if let Some(recorded) = &manifest.server.connection_database {
        return Some(recorded);
    }
    // Not every manifest records it. A backup that named no database has only the connection's.
    let selection = selection?;
    if selection.all_databases || !selection.databases.is_empty() {
        return None;
    }
    manifest.databases.first().map(|database| &database.name)
}

fn fits_the_schema(filter: &Filter) -> bool {
    let fits = |pattern: &String| (1..=MAX_PATTERN_LENGTH).contains(&pattern.chars().count());
    filter
        .by_flag()
        .iter()
        .all(|(_, patterns)| patterns.len() <= MAX_PATTERNS && patterns.iter().all(fits))
}

pub fn of_restore(url: &str, restored: Restored) -> RestoreStatus {
    RestoreStatus {
        url: Some(url.into()),
        rows: Some(restored.rows),
        bytes: Some(restored.bytes),
        databases: restored.databases,
        kept_as: restored.kept_as,
        dropped: restored.earlier_copies.dropped,
        changes: first_lines(&restored.changes),
        ..Default::default()
    }
}

fn first_lines(changes: &[String]) -> Vec<String> {
    let first = changes.iter().take(MAX_OBJECTS);
    let mut lines = Vec::from_iter(first.map(|line| text::clip(line, 1500)));
    if changes.len() > lines.len() {
        let more = text::count((changes.len() - lines.len()) as i64, "more line");
        lines.push(format!("The restore's log has {more}."));
    }
    lines
}

/// Only the lists of objects are set.
pub fn of_objects(created: Vec<String>, skipped: Vec<Skipped>) -> RestoreStatus {
    let shorten = |object: Skipped| Skipped {
        object: text::clip(&object.object, 300),
        cause: text::clip(&object.cause, 700),
        // Half of a statement must not be run.
        sql: match object.sql.len() {
            ..=MAX_SQL_BYTES => object.sql,
            _ => "-- It is too long for this place. The restore's log has it.".into(),
        },
        ..object
    };
    let created = created.iter().take(MAX_OBJECTS);
    RestoreStatus {
        created: created.map(|label| text::clip(label, 300)).collect(),
        skipped: skipped.into_iter().take(MAX_OBJECTS).map(shorten).collect(),
        ..Default::default()
    }
}
