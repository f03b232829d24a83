//! `kubectl pg backup create`.

use kube::ResourceExt;
use pg_api::backup::BackupSpec;
use pg_api::connection::check_database_name;
use pg_api::reading::Reading;
use pg_api::{Backup, BackupStore, PostgresConnection};

use crate::cluster::Cluster;
use crate::error::Result;
use crate::flags::{DryRun, object_name};
use crate::run;

const EXAMPLES: &str = "\
Examples:
  # The namespace has one connection and one store
  kubectl pg backup create

  kubectl pg backup create before-migration --connection db --store s3
  kubectl pg backup create --all-databases --incremental --max-rate 50MB";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The backup's name [default: the connection's, and the time]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// The connection to back up [default: the only one]
    #[arg(long, value_parser = object_name)]
    connection: Option<String>,
    /// The store to write to [default: the only one]
    #[arg(long, value_parser = object_name)]
    store: Option<String>,
    /// A database to back up. It can be repeated [default: the connection's]
    #[arg(long, value_name = "NAME")]
    database: Vec<String>,
    /// Back up every database of the server.
    #[arg(long, conflicts_with = "database")]
    all_databases: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    start: run::Start,
}

impl Create {
    pub async fn run(self, cluster: &Cluster) -> Result {
        self.database.iter().try_for_each(|name| check_database_name(name))?;
        let (connection, store) = self.references(cluster).await?;
        let name = self.name.unwrap_or_else(|| run::generated_name(&connection));
        let spec = BackupSpec {
            connection,
            store,
            databases: self.database,
            all_databases: self.all_databases,
            reading: self.reading,
            run: self.start.settings(),
        };
        self.start.submit(cluster, Backup::new(&name, spec)).await
    }

    async fn references(&self, cluster: &Cluster) -> Result<(String, String)> {
        if let (DryRun::Client, Some(connection), Some(store)) = (cluster.flags.dry_run, &self.connection, &self.store)
        {
            return Ok((connection.clone(), store.clone()));
        }
        let connection = cluster.choose::<PostgresConnection>(self.connection.as_deref(), "--connection").await?;
        let store = cluster.choose::<BackupStore>(self.store.as_deref(), "--store").await?;
        store.admit_backup()?;
        Ok((connection.name_any(), store.name_any()))
    }
}
