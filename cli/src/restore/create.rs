//! `kubectl pg restore create`.

use kube::ResourceExt;
use pg_api::restore::{RestoreSpec, Source, Target};
use pg_api::{Backup, BackupStore, PostgresConnection, Reason, Restore, Run, names};

use crate::backup::latest;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::{output, run};

const EXAMPLES: &str = "\
Examples:
  # Beside the live database, to look at or copy from
  kubectl pg restore create --backup latest --database copy

  # The database is gone or empty: bring it back under its own name
  kubectl pg restore create --backup latest

  # Into another server, whose connection has --restore-from prod
  kubectl pg restore create --backup latest --from prod --to staging";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The restore's name [default: the target connection's, and the time]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// The backup's name, or `latest` for the newest good one.
    #[arg(long, value_parser = object_name)]
    backup: String,
    /// The connection that the backup is of. `latest` needs it where there are several.
    #[arg(long, value_name = "CONNECTION", value_parser = object_name)]
    from: Option<String>,
    /// The connection to restore into [default: the backup's own]
    #[arg(long, value_name = "CONNECTION", value_parser = object_name)]
    to: Option<String>,
    /// The database to make, or to fill where it is empty [default: the name it had]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// Which of the backup's databases, where it has several.
    #[arg(long, value_name = "NAME")]
    source_database: Option<String>,
    /// Restore every database of the backup, each under its own name.
    #[arg(long, conflicts_with_all = ["database", "source_database"])]
    all_databases: bool,
    #[command(flatten)]
    limits: run::Limits,
    #[command(flatten)]
    start: run::Start,
}

impl Create {
    pub async fn run(self, cluster: &Cluster) -> Result {
        let backup = self.backup(cluster).await?;
        let target = self.to.unwrap_or(backup.spec.connection.clone());
        cluster.get::<PostgresConnection>(&target).await?.admit_restore(&backup.spec.connection)?;
        cluster.get::<BackupStore>(&backup.spec.store).await?;
        let name = self.name.unwrap_or_else(|| run::generated_name(&format!("{target}-restore")));
        let spec = RestoreSpec {
            source: Source {
                backup: backup.name_any(),
                database: self.source_database,
                all_databases: self.all_databases,
            },
            target: Target { connection: Some(target), database: self.database, verify: None },
            run: self.limits.settings(),
        };
        match backup.restorable_url() {
            // The restore waits for it.
            Err(failure) if failure.reason == Reason::BackupNotReady => {}
            Err(failure) => return Err(failure.into()),
            Ok(_) => {
                let databases = backup.status.iter().flat_map(|status| &status.databases);
                spec.choice().resolve(&databases.map(|database| database.name.as_str()).collect::<Vec<_>>())?;
            }
        }
        self.start.submit(cluster, Restore::new(&name, spec)).await
    }

    async fn backup(&self, cluster: &Cluster) -> Result<Backup> {
        if self.backup == names::LATEST {
            let backup = latest::find(cluster, self.from.as_deref()).await?;
            let age = output::age(backup.run_status().and_then(|status| status.started_at.clone()));
            eprintln!("latest is backup {:?}, taken {age} ago", backup.name_any());
            return Ok(backup);
        }
        let backup: Backup = cluster.get(&self.backup).await?;
        match self.from.as_ref().filter(|from| **from != backup.spec.connection) {
            Some(from) => Err(Error::new(
                format!("backup {:?} is of connection {:?}, not of {from:?}", self.backup, backup.spec.connection),
                "leave out --from, or name another backup",
            )),
            None => Ok(backup),
        }
    }
}
