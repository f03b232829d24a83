//! `kubectl pg backup list`.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, VERIFIED};
use pg_api::{Backup, PostgresConnection, Run};
use pg_core::text;

use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::describe;
use crate::output::list::{ListFlags, Row};
use crate::{run, terminal};

#[derive(clap::Args)]
pub struct List {
    /// List only the backups of this connection.
    #[arg(long)]
    connection: Option<String>,
    #[command(flatten)]
    flags: ListFlags,
}

impl List {
    pub async fn run(self, session: &Session) -> Result {
        if let Some(connection) = &self.connection {
            warn_if_unknown(session, connection).await?;
        }
        let is_wanted = |backup: &Backup| {
            self.connection
                .as_ref()
                .is_none_or(|name| *name == backup.spec.connection)
        };
        self.flags.run(session, is_wanted).await
    }
}

/// Backups outlive their connection.
async fn warn_if_unknown(session: &Session, name: &str) -> Result {
    let connections = session
        .list::<PostgresConnection>()
        .await
        .unwrap_or_default();
    let mut known = BTreeSet::from_iter(connections.iter().map(ResourceExt::name_any));
    if known.contains(name) {
        return Ok(());
    }
    let backups = session.list::<Backup>().await?;
    known.extend(backups.into_iter().map(|backup| backup.spec.connection));
    if !known.is_empty() && !known.contains(name) {
        terminal::warn(&format!(
            "there is no connection {name:?}, only {}",
            text::some_quoted(known)
        ));
    }
    Ok(())
}

impl Row for Backup {
    const COLUMNS: &[&str] = &[
        "CONNECTION",
        "STATUS",
        "SIZE",
        "VERIFIED",
        "DURATION",
        "AGE",
    ];
    const WIDE_COLUMNS: &[&str] = &["STORE", "ROWS", "URL"];
    const LEAST_USEFUL: &[&str] = &["DURATION", "CONNECTION", "SIZE", "VERIFIED"];

    fn sort_time(&self) -> Option<Timestamp> {
        Some(self.started_at())
    }

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        let mut state = run::state(self);
        if self.is_partial() {
            state += ":Partial";
        } else if self.is_physical() {
            state += ":Base";
        }
        if self.was_copied() {
            state += ":Copy";
        }
        vec![
            self.source(),
            state,
            status.size.unwrap_or_default().replace(' ', ""),
            verification_state(self).into(),
            run::duration(self),
            describe::age(Some(Time(self.started_at()))),
            self.spec.store.clone(),
            status.rows.map(|rows| rows.to_string()).unwrap_or_default(),
            status.url.unwrap_or_default(),
        ]
    }
}

/// The VERIFIED column.
pub fn verification_state(backup: &Backup) -> &'static str {
    let Some(verified) = condition::find(backup.conditions(), VERIFIED) else {
        return "";
    };
    match verified.status.as_str() {
        "True" => "yes",
        "False" => "FAILED",
        _ => "hashes",
    }
}
