//! Lists what a logical backup holds.

use std::collections::HashMap;

use pg_core::contents::Item;
use pg_core::{Result, names};
use pg_repository::BackupReader;
use pg_repository::format::manifest::{Database, Table};
use pg_repository::format::toc::{Entry, Toc};

use crate::postgres::sql;
use crate::tracker::Tracker;

/// Sorted by database, kind and name.
pub async fn list(backup: &BackupReader, tracker: &Tracker) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    if !backup.can_read_content() {
        tracker.warn(
            "without a private key, only the tables of an encrypted backup can be listed".into(),
        );
    }
    for database in &backup.manifest.databases {
        if backup.can_read_content() {
            items.extend(of_definitions(database, &backup.toc(database).await?));
        } else {
            items.extend(database.tables.iter().map(|table| of_rows(database, table)));
        }
        items.extend(database.large_objects.iter().map(|stored| Item {
            database: database.name.clone(),
            kind: "large objects".into(),
            bytes: Some(stored.bytes),
            ..Default::default()
        }));
    }
    items.sort_by(|a, b| (&a.database, &a.kind, &a.name).cmp(&(&b.database, &b.kind, &b.name)));
    Ok(items)
}

fn of_rows(database: &Database, table: &Table) -> Item {
    Item {
        database: database.name.clone(),
        kind: "table".into(),
        name: table.label(),
        rows: Some(table.rows()),
        bytes: Some(table.bytes()),
        digest: String::new(),
    }
}

fn of_definitions(database: &Database, toc: &Toc) -> Vec<Item> {
    let mut with_rows: HashMap<_, _> = database
        .tables
        .iter()
        .map(|table| (table.oid, table))
        .collect();
    let mut items = Vec::new();
    for entry in toc.entries.iter().filter(|entry| entry.defines_something()) {
        let table = entry
            .oid()
            .filter(|_| entry.is("TABLE"))
            .and_then(|oid| with_rows.remove(&oid));
        let item = match table {
            Some(table) => of_rows(database, table),
            None => Item {
                database: database.name.clone(),
                kind: entry.kind_in_words(),
                name: entry.qualified_tag(),
                ..Default::default()
            },
        };
        items.push(Item {
            digest: digest(entry),
            ..item
        });
    }
    // An extension defines its own tables.
    items.extend(
        with_rows
            .into_values()
            .map(|table| of_rows(database, table)),
    );
    items
}

/// These have passwords, and a hash would let someone guess at those.
const WITH_CREDENTIALS: &[&str] = &["USER MAPPING", "SUBSCRIPTION"];

fn digest(entry: &Entry) -> String {
    if entry.is_any(WITH_CREDENTIALS) {
        return String::new();
    }
    names::digest(
        &sql::widen(&[entry.definition(), entry.owner()].concat()),
        8,
    )
}
