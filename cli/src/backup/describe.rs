//! What `backup describe` shows, and what is printed after a backup has succeeded.

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::{BackupStatus, DatabaseSummary};
use pg_api::condition::{self, VERIFIED};
use pg_api::coverage::Extent;
use pg_api::{Backup, BackupStore, Run, stock};
use pg_core::{text, time};

use super::latest::server_change;
use super::list::verification_state;
use super::retention;
use crate::kubernetes::Session;
use crate::output::describe::{self, Field};
use crate::output::table::Table;
use crate::run::RunKind;

impl RunKind for Backup {
    fn noun_in_messages(&self) -> &'static str {
        if self.is_copy() { "copy" } else { Self::NOUN }
    }

    /// The start in a copy's status is that of its original.
    fn work_began_at(&self) -> Option<Timestamp> {
        if self.is_copy() {
            return Some(self.created_at());
        }
        Some(self.run_status()?.started_at.as_ref()?.0)
    }

    async fn description_fields(&self, session: &Session) -> Vec<Field> {
        let status = self.status.clone().unwrap_or_default();
        let restore_time = status
            .verified
            .as_ref()
            .map(|last| text::duration(last.restore_seconds));
        let partial = match Extent::of(self) {
            Extent::Whole => String::new(),
            Extent::Filtered(filter) => filter.flags(),
            Extent::UnknownPart => "yes".into(),
        };
        vec![
            ("Connection", self.source()),
            ("Store", self.spec.store.clone()),
            ("Copy of", self.spec.copy_of.clone().unwrap_or_default()),
            ("URL", status.url.clone().unwrap_or_default()),
            ("Size", size(&status)),
            (
                "Taken",
                describe::time_and_age(status.run.started_at.clone()),
            ),
            ("As of", moment(self)),
            ("Schedule", self.spec.schedule.clone().unwrap_or_default()),
            ("Kept", retention::why_kept(session, self).await),
            ("Verified", verification(self)),
            ("Restores in", restore_time.unwrap_or_default()),
            ("Incremental", reuse(self).unwrap_or_default()),
            ("Server", server(&status)),
            ("Partial", partial),
            ("Databases", databases(self, &status.databases)),
            ("Not in it", text::some_quoted(self.other_databases())),
            ("Largest", largest_tables(&status.databases)),
        ]
    }

    async fn description_footer(&self, session: &Session) -> String {
        if self.base().is_some() {
            return format!("\nTo restore it: {}\n", restore_command(session, self));
        }
        let store = session.get::<BackupStore>(&self.spec.store).await.ok();
        let commands = stock::commands(self, store.as_ref().map(|store| &store.spec));
        if commands.is_empty() {
            return String::new();
        }
        let mut footer = format!("\nTo restore it: {}\n", restore_command(session, self));
        footer += "Or without kubectl pg, set PGHOST and PGUSER for a server that has its roles, ";
        if self.status.as_ref().is_some_and(|status| status.encrypted) {
            footer += "set KEY to the age key's file, ";
        }
        footer += "and run:\n";
        for command in commands {
            footer += &format!("  {command}\n");
        }
        footer
    }

    async fn print_after_success(&self, session: &Session) {
        if let Some(reuse) = reuse(self) {
            eprintln!("Incremental: {}", text::printable(&reuse));
        }
        if !self.is_copy()
            && let Ok(backups) = session.list().await
        {
            server_change::warn_if_since_previous(self, &backups);
        }
        eprintln!("To restore it: {}", restore_command(session, self));
    }
}

fn restore_command(session: &Session, backup: &Backup) -> String {
    let name = backup.name_any();
    if backup.is_physical() {
        return session.command(&format!("cluster create NEW --from-backup {name}"));
    }
    session.command(&format!("restore create --backup {name} --database NAME"))
}

fn size(status: &BackupStatus) -> String {
    match &status.size {
        Some(size) if status.encrypted => format!("{size}, encrypted"),
        Some(size) => size.clone(),
        None => String::new(),
    }
}

fn verification(backup: &Backup) -> String {
    match condition::find(backup.conditions(), VERIFIED) {
        Some(verified) => {
            let state = verification_state(backup);
            let age = describe::age(Some(verified.last_transition_time.clone()));
            format!("{state}, {age} ago: {}", verified.message)
        }
        None if backup.restorable_url().is_ok() => "never".into(),
        None => String::new(),
    }
}

/// How much of an incremental backup was copied from the previous one.
fn reuse(backup: &Backup) -> Option<String> {
    let status = backup.status.as_ref().filter(|_| !backup.is_copy())?;
    let reused = text::size(status.reused_bytes?);
    let total = status.size.as_ref()?;
    let explanation = status.reuse.as_ref()?;
    let is_in_azure = status
        .url
        .as_ref()
        .is_some_and(|url| url.starts_with("az://"));
    let service = if is_in_azure { "Azure" } else { "S3" };
    Some(format!(
        "{reused} of {total} copied within {service}; {explanation}"
    ))
}

fn server(status: &BackupStatus) -> String {
    match (&status.server_version, &status.system_identifier) {
        (Some(version), Some(id)) => format!("PostgreSQL {version}, system identifier {id}"),
        (Some(version), None) => format!("PostgreSQL {version}"),
        (None, _) => String::new(),
    }
}

/// Empty for a logical backup.
fn moment(backup: &Backup) -> String {
    let Some(base) = backup.base() else {
        return String::new();
    };
    let time = time::in_utc(base.consistent_at.0);
    format!(
        "{time}; a base backup of timeline {}, in lineage {}",
        base.timeline, base.lineage
    )
}

fn databases(backup: &Backup, databases: &[DatabaseSummary]) -> String {
    if backup.is_physical() {
        return text::some_quoted(databases.iter().map(|database| &database.name));
    }
    let mut table = Table::default();
    for database in databases {
        table.push(vec![
            database.name.clone(),
            text::count(database.tables, "table"),
            text::count(database.rows, "row"),
            text::size(database.bytes),
        ]);
    }
    table.render()
}

/// The largest comes first. A table's database is shown only if the backup has several.
fn largest_tables(databases: &[DatabaseSummary]) -> String {
    let mut largest = Vec::new();
    for database in databases {
        largest.extend(
            database
                .largest_tables
                .iter()
                .map(|table| (database, table)),
        );
    }
    largest.sort_by_key(|(_, table)| Reverse(table.bytes));
    let mut rows = Table::default();
    for (database, table) in largest {
        let mut row = vec![
            table.name.clone(),
            text::count(table.rows, "row"),
            text::size(table.bytes),
        ];
        if databases.len() > 1 {
            row.insert(0, database.name.clone());
        }
        rows.push(row);
    }
    rows.render()
}
