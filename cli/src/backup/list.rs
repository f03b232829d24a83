//! `kubectl pg backup list`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use pg_api::condition::{self, VERIFIED};
use pg_api::{Backup, Run};

use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::describe;
use crate::output::list::{self, Row};
use crate::run;

#[derive(clap::Args)]
pub struct List {
    /// List only the backups of this connection.
    #[arg(long)]
    connection: Option<String>,
}

impl List {
    pub async fn run(self, session: &Session) -> Result {
        let mut backups = session.list::<Backup>().await?;
        if let Some(connection) = self.connection {
            backups.retain(|backup| backup.spec.connection == connection);
        }
        list::print(session, backups)
    }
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
