//! `kubectl pg backup create`, and the flags that a schedule shares with it.

use kube::ResourceExt;
use pg_api::backup::BackupSpec;
use pg_api::reading::Reading;
use pg_api::schedule::Template;
use pg_api::selection::Selection;
use pg_api::{Backup, BackupStore, PostgresConnection};

use crate::error::Result;
use crate::flags::{DryRun, object_name};
use crate::kubernetes::Session;
use crate::run;

const EXAMPLES: &str = "\
Examples:
  # The namespace has one connection and one store
  kubectl pg backup create

  kubectl pg backup create before-migration --connection db --store s3 --keep
  kubectl pg backup create --all-databases --incremental --max-rate 50MB
  kubectl pg backup create --exclude-schema 'tmp_*' --exclude-table-data log";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The backup's name [default: the connection's, and the time]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    #[command(flatten)]
    what: What,
    /// Pin it, as `backup keep` does.
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    start: run::Start,
}

#[derive(clap::Args)]
pub struct What {
    /// The connection to back up [default: the only one]
    #[arg(long, value_parser = object_name)]
    connection: Option<String>,
    /// The store to write to [default: the only one]
    #[arg(long, value_parser = object_name)]
    store: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    limits: run::Limits,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        let spec = BackupSpec {
            keep: self.keep,
            ..self.what.template(session).await?.spec()
        };
        let name = self
            .name
            .unwrap_or_else(|| run::generated_name(&spec.connection));
        self.start.submit(session, Backup::new(&name, spec)).await
    }
}

impl What {
    pub async fn template(self, session: &Session) -> Result<Template> {
        self.selection.validate()?;
        let (connection, store) = self.references(session).await?;
        let Self {
            selection,
            reading,
            limits,
            ..
        } = self;
        Ok(Template {
            connection,
            store,
            selection,
            reading,
            jobs: limits.jobs,
            deadline_seconds: limits.deadline,
        })
    }

    async fn references(&self, session: &Session) -> Result<(String, String)> {
        if let (DryRun::Client, Some(connection), Some(store)) =
            (session.flags.dry_run, &self.connection, &self.store)
        {
            return Ok((connection.clone(), store.clone()));
        }
        let connection = session
            .choose::<PostgresConnection>(self.connection.as_deref(), "--connection")
            .await?;
        let store = session
            .choose::<BackupStore>(self.store.as_deref(), "--store")
            .await?;
        store.admit_backup()?;
        Ok((connection.name_any(), store.name_any()))
    }
}
