//! `kubectl pg restore`.

mod create;
mod describe;
mod fallback;
pub mod question;
mod replace;

use kube::ResourceExt;
use pg_api::{Restore, Run, names};

use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::{Scope, Session};
use crate::output::list::ListFlags;
use crate::run;
use crate::run::logs::LogFlags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Restore a database, a schema or a table, and show the progress. After Ctrl-C, the restore
    /// continues.
    Create(Box<create::Create>),
    /// List the restores, oldest first.
    #[command(visible_aliases = ["ls", "get"])]
    List(ListFlags),
    /// Show the details of a restore.
    #[command(after_help = "Example:\n  kubectl pg restore describe undo-migration")]
    Describe(RestoreName),
    /// Print the log of a restore's Job.
    #[command(after_help = "Example:\n  kubectl pg restore logs -f undo-migration")]
    Logs {
        #[command(flatten)]
        restore: RestoreName,
        #[command(flatten)]
        flags: LogFlags,
    },
    /// Show a restore's progress until it ends. The exit code is 0 only if it succeeds.
    #[command(after_help = "Example:\n  kubectl pg restore follow undo-migration")]
    Follow(RestoreName),
    /// Stop a restore, and remove what it has written. A finished restore cannot be cancelled.
    #[command(after_help = "Example:\n  kubectl pg restore cancel undo-migration")]
    Cancel(RestoreName),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List(list) => list.run::<Restore>(session, |_| true).await,
            Self::Describe(restore) => {
                run::describe::print(session, &restore.get(session).await?).await
            }
            Self::Logs { restore, flags } => {
                flags.print(session, restore.get(session).await?).await
            }
            Self::Follow(restore) => run::follow::run(session, restore.get(session).await?).await,
            Self::Cancel(restore) => {
                run::cancel::request(session, &restore.get(session).await?).await
            }
        }
    }
}

#[derive(clap::Args)]
pub struct RestoreName {
    /// The restore's name, or `latest` for the newest restore.
    #[arg(value_parser = object_name)]
    name: String,
}

impl RestoreName {
    async fn get(&self, session: &Session) -> Result<Restore> {
        if self.name == names::LATEST {
            let restores = session.list_in::<Restore>(Scope::Namespace).await?;
            // Unlike a backup, a restore may be named `latest`. Then the user means that one.
            let named = restores
                .iter()
                .find(|restore| restore.name_any() == self.name);
            let newest = restores.iter().max_by_key(|restore| restore.created_at());
            if let Some(restore) = named.or(newest) {
                return Ok(restore.clone());
            }
        }
        session.get(&self.name).await
    }
}
