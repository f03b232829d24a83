//! `kubectl pg backup`.

mod contents;
mod copy;
mod create;
mod delete;
mod describe;
pub mod latest;
pub mod list;
pub mod missing_databases;
pub mod retention;
pub mod template;

use kube::ResourceExt;
use pg_api::verification::Depth;
use pg_api::{Backup, Restore};
use serde_json::json;

use crate::error::{Error, Result, retry_on_conflict};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::run::logs::LogFlags;
use crate::run::start::{LimitFlags, StartFlags, generated_name};
use crate::{output, run};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a backup, and show its progress. After Ctrl-C, the backup continues.
    Create(Box<create::Create>),
    /// List the backups, oldest first.
    #[command(visible_aliases = ["ls", "get"])]
    List(list::List),
    /// Verify a backup: restore it into a temporary server, and compare the data.
    #[command(after_help = "Example:\n  kubectl pg backup verify latest")]
    Verify(Verify),
    /// Copy a backup to another store, and check every hash. The database is not read.
    Copy(copy::Copy),
    /// Pin a backup, so that nothing deletes it.
    #[command(after_help = "Example:\n  kubectl pg backup keep latest")]
    Keep(Keep),
    /// Delete backups and their data in the bucket.
    Delete(delete::Delete),
    /// Show the details of a backup.
    #[command(after_help = "Example:\n  kubectl pg backup describe before-migration")]
    Describe(BackupName),
    /// List a backup's tables with their rows and sizes, and its other objects.
    #[command(after_help = "Example:\n  kubectl pg backup contents latest")]
    Contents(BackupName),
    /// Show the objects and row counts that differ between two backups.
    #[command(after_help = "Example:\n  kubectl pg backup diff before-migration latest")]
    Diff(contents::Diff),
    /// Print the log of a backup's Job.
    #[command(after_help = "Example:\n  kubectl pg backup logs -f before-migration")]
    Logs {
        #[command(flatten)]
        backup: BackupName,
        #[command(flatten)]
        flags: LogFlags,
    },
    /// Show a backup's progress until it ends. The exit code is 0 only if it succeeds.
    #[command(after_help = "Example:\n  kubectl pg backup follow before-migration")]
    Follow(BackupName),
    /// Stop a backup, and remove what it has written. A finished backup cannot be cancelled.
    #[command(after_help = "Example:\n  kubectl pg backup cancel before-migration")]
    Cancel {
        /// The name of a backup that is waiting or running.
        #[arg(value_parser = object_name)]
        name: String,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List(list) => list.run(session).await,
            Self::Verify(verify) => verify.run(session).await,
            Self::Copy(copy) => copy.run(session).await,
            Self::Keep(keep) => keep.run(session).await,
            Self::Delete(delete) => delete.run(session).await,
            Self::Describe(backup) => {
                run::describe::print(session, &backup.get(session).await?).await
            }
            Self::Contents(backup) => contents::print(session, &backup.get(session).await?).await,
            Self::Diff(diff) => diff.run(session).await,
            Self::Logs { backup, flags } => flags.print(session, backup.get(session).await?).await,
            Self::Follow(backup) => run::follow::run(session, backup.get(session).await?).await,
            Self::Cancel { name } => {
                let backup = latest::get(session, &name).await?;
                run::cancel::request(session, &backup).await
            }
        }
    }
}

#[derive(clap::Args)]
pub struct BackupName {
    /// The backup's name, or `latest` for the newest good backup.
    #[arg(value_parser = object_name)]
    name: String,
}

impl BackupName {
    async fn get(&self, session: &Session) -> Result<Backup> {
        latest::get(session, &self.name).await
    }
}

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    backup: BackupName,
    /// Check only the hashes of its files, and do not restore it.
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    start: StartFlags,
}

impl Verify {
    async fn run(self, session: &Session) -> Result {
        let backup = self.backup.get(session).await?;
        // This fails if the backup has no data to verify.
        backup.restorable_url()?;
        let name = generated_name(&format!("{}-verify", backup.spec.connection));
        let depth = if self.quick {
            Depth::Quick
        } else {
            Depth::Full
        };
        let verification = Restore::verifying(&backup, &name, depth, self.limits.settings());
        self.start.submit(session, verification).await
    }
}

#[derive(clap::Args)]
pub struct Keep {
    #[command(flatten)]
    backup: BackupName,
    /// Remove the pin.
    #[arg(long)]
    release: bool,
}

impl Keep {
    async fn run(self, session: &Session) -> Result {
        let backup = retry_on_conflict(async || self.patch(session).await).await?;
        let outcome = if self.release {
            "is no longer pinned"
        } else {
            "is pinned"
        };
        output::changed(session, &backup, outcome)
    }

    async fn patch(&self, session: &Session) -> Result<Backup> {
        let backup = self.backup.get(session).await?;
        if backup.metadata.deletion_timestamp.is_some() {
            let cause = format!("backup {:?} is being deleted", backup.name_any());
            return Err(Error::new(cause, "choose another backup"));
        }
        let patch = json!({
            "metadata": {"resourceVersion": backup.resource_version()},
            "spec": {"keep": !self.release},
        });
        session.patch(&backup, patch).await
    }
}
