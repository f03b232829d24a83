//! `kubectl pg backup`.

pub mod create;
mod delete;
pub mod lacking;
pub mod latest;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::{DatabaseSummary, TableSummary};
use pg_api::condition::{self, VERIFIED};
use pg_api::coverage::Extent;
use pg_api::verification::Depth;
use pg_api::{Backup, BackupSchedule, BackupStore, Restore, Run, names, stock, text};
use serde_json::json;

use crate::error::{Error, Result, until_not_overtaken};
use crate::kubernetes::Session;
use crate::output::{self, Row};
use crate::run::{self, Shown};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a backup, and show its progress. Ctrl-C detaches.
    Create(Box<create::Create>),
    /// List the backups, oldest first.
    #[command(visible_aliases = ["ls", "get"])]
    List {
        /// Only those of this connection.
        #[arg(long)]
        connection: Option<String>,
    },
    /// Prove a backup by restoring it into a throwaway server, and comparing.
    #[command(after_help = "Example:\n  kubectl pg backup verify latest")]
    Verify {
        #[command(flatten)]
        backup: run::Named,
        /// Only check the hashes.
        #[arg(long)]
        quick: bool,
        #[command(flatten)]
        limits: run::Limits,
        #[command(flatten)]
        start: run::Start,
    },
    /// Pin a backup, so that nothing deletes it.
    #[command(after_help = "Example:\n  kubectl pg backup keep latest")]
    Keep {
        #[command(flatten)]
        backup: run::Named,
        /// Take the pin away.
        #[arg(long)]
        release: bool,
    },
    /// Delete backups and their data in the bucket.
    Delete(delete::Delete),
    #[command(flatten)]
    Shared(run::Verb),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List { connection } => {
                let mut backups = session.list::<Backup>().await?;
                backups.retain(|backup| {
                    connection
                        .as_ref()
                        .is_none_or(|name| *name == backup.spec.connection)
                });
                output::list(session, &backups)
            }
            Self::Verify {
                backup,
                quick,
                limits,
                start,
            } => {
                let backup = Backup::find(session, &backup.name).await?;
                backup.restorable_url()?;
                let (name, depth) = (
                    run::generated_name(&format!("{}-verify", backup.spec.connection)),
                    if quick { Depth::Quick } else { Depth::Full },
                );
                start
                    .submit(
                        session,
                        Restore::verifying(&backup, &name, depth, limits.settings()),
                    )
                    .await
            }
            Self::Keep { backup, release } => {
                let kept =
                    until_not_overtaken(async || keep(session, &backup.name, !release).await)
                        .await?;
                output::changed(
                    session,
                    &kept,
                    if release {
                        "is no longer pinned"
                    } else {
                        "will be kept"
                    },
                )
            }
            Self::Delete(delete) => delete.run(session).await,
            Self::Shared(verb) => verb.run::<Backup>(session).await,
        }
    }
}

async fn keep(session: &Session, name: &str, keep: bool) -> Result<Backup> {
    let backup = Backup::find(session, name).await?;
    if backup.metadata.deletion_timestamp.is_some() {
        return Err(Error::new(
            format!("backup {:?} is being deleted", backup.name_any()),
            "keep another",
        ));
    }
    let patch =
        json!({"metadata": {"resourceVersion": backup.resource_version()}, "spec": {"keep": keep}});
    session.change(&backup, patch).await
}

impl Row for Backup {
    const COLUMNS: &'static [&'static str] = &[
        "CONNECTION",
        "STATUS",
        "SIZE",
        "VERIFIED",
        "DURATION",
        "AGE",
        "STORE",
        "ROWS",
        "URL",
    ];
    const WIDE: usize = 3;

    fn moment(&self) -> Option<Timestamp> {
        Some(self.started_at())
    }

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        vec![
            self.source(),
            run::state(self) + if self.is_partial() { ":Partial" } else { "" },
            status.size.unwrap_or_default().replace(' ', ""),
            verified(self),
            run::duration(self),
            output::age(Some(Time(self.started_at()))),
            self.spec.store.clone(),
            status.rows.map(|rows| rows.to_string()).unwrap_or_default(),
            status.url.unwrap_or_default(),
        ]
    }
}

impl Shown for Backup {
    async fn find(session: &Session, name: &str) -> Result<Self> {
        if name == names::LATEST {
            latest::find(session, &Default::default()).await
        } else {
            session.get(name).await
        }
    }

    async fn details(&self, session: &Session) -> Vec<(&'static str, String)> {
        let status = self.status.clone().unwrap_or_default();
        let identifier = status
            .system_identifier
            .map(|id| format!(", system identifier {id}"))
            .unwrap_or_default();
        let mut largest = Vec::from_iter(
            status
                .databases
                .iter()
                .flat_map(|db| db.largest_tables.iter().map(move |table| (db, table))),
        );
        largest.sort_by_key(|(_, table)| std::cmp::Reverse(table.bytes));
        let row = |(database, table): (&DatabaseSummary, &TableSummary)| {
            let of = (status.databases.len() > 1).then(|| database.name.clone());
            of.into_iter()
                .chain([
                    table.name.clone(),
                    text::count(table.rows, "row"),
                    text::size(table.bytes),
                ])
                .collect()
        };
        let largest = output::table(largest.into_iter().map(row).collect());
        let partial = match Extent::of(self) {
            Extent::Whole => String::new(),
            Extent::Filtered(filter) => filter.flags(),
            Extent::UnknownPart => "yes".into(),
        };
        let databases = status.databases.into_iter().map(|database| {
            vec![
                database.name,
                text::count(database.tables, "table"),
                text::count(database.rows, "row"),
                text::size(database.bytes),
            ]
        });
        vec![
            ("Connection", self.source()),
            ("Store", self.spec.store.clone()),
            ("URL", status.url.unwrap_or_default()),
            (
                "Size",
                status
                    .size
                    .map(|size| size + if status.encrypted { ", encrypted" } else { "" })
                    .unwrap_or_default(),
            ),
            ("Taken", output::moment(status.run.started_at)),
            ("Schedule", self.spec.schedule.clone().unwrap_or_default()),
            ("Kept", why_kept(session, self).await),
            (
                "Verified",
                match condition::find(self.conditions(), VERIFIED) {
                    Some(said) => format!(
                        "{}, {} ago: {}",
                        verified(self),
                        output::age(Some(said.last_transition_time.clone())),
                        said.message
                    ),
                    None => self
                        .restorable_url()
                        .map(|_| "never".into())
                        .unwrap_or_default(),
                },
            ),
            (
                "Restores in",
                status
                    .verified
                    .map(|last| text::duration(last.restore_seconds))
                    .unwrap_or_default(),
            ),
            ("Incremental", reuse(self).unwrap_or_default()),
            (
                "Server",
                status
                    .server_version
                    .map(|version| format!("PostgreSQL {version}{identifier}"))
                    .unwrap_or_default(),
            ),
            ("Partial", partial),
            ("Databases", output::table(databases.collect())),
            ("Not in it", text::some_quoted(self.other_databases())),
            ("Largest", largest),
        ]
    }

    async fn appendix(&self, session: &Session) -> String {
        let store = session.get::<BackupStore>(&self.spec.store).await.ok();
        let commands = stock::commands(self, store.as_ref().map(|store| &store.spec));
        let key = if self.status.as_ref().is_some_and(|status| status.encrypted) {
            " KEY to the age key's file, and"
        } else {
            ""
        };
        let heading = format!(
            "\nTo restore it: {}\nOr without kubectl pg, set{key} PGHOST and PGUSER to a server that has its roles:\n",
            restore_command(session, self)
        );
        if commands.is_empty() {
            String::new()
        } else {
            heading
                + &commands
                    .iter()
                    .map(|line| format!("  {line}\n"))
                    .collect::<String>()
        }
    }

    async fn afterword(&self, session: &Session) {
        if let Some(reuse) = reuse(self) {
            eprintln!("Incremental: {}", text::printable(&reuse));
        }
        if let Ok(backups) = session.list().await {
            latest::warn_of_a_new_server(&backups, self, false);
        }
        eprintln!("To restore it: {}", restore_command(session, self));
    }
}

fn restore_command(session: &Session, backup: &Backup) -> String {
    session.command(&format!(
        "restore create --backup {} --database NAME",
        backup.name_any()
    ))
}

pub fn verified(backup: &Backup) -> String {
    let word = |said: &Condition| match said.status.as_str() {
        "True" => "yes",
        "False" => "FAILED",
        _ => "hashes",
    };
    condition::find(backup.conditions(), VERIFIED)
        .map(word)
        .unwrap_or_default()
        .into()
}

async fn why_kept(session: &Session, backup: &Backup) -> String {
    if backup.restorable_url().is_err() {
        return String::new();
    }
    let plan = async {
        let schedule: BackupSchedule = session.get(backup.spec.schedule.as_ref()?).await.ok()?;
        let plan = crate::schedule::describe::retention(session, &schedule)
            .await
            .ok()?;
        plan.into_iter()
            .find(|(other, _)| other.uid() == backup.uid())
            .map(|(_, why)| why)
    };
    plan.await.unwrap_or(
        if backup.spec.keep {
            "marked keep"
        } else {
            "until it is deleted: no schedule prunes it"
        }
        .into(),
    )
}

fn reuse(backup: &Backup) -> Option<String> {
    let status = backup.status.as_ref()?;
    Some(format!(
        "{} of {} copied within S3; {}",
        text::size(status.reused_bytes?),
        status.size.as_ref()?,
        status.reuse.as_ref()?
    ))
}
