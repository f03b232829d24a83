//! `kubectl pg backup`.

mod create;
pub mod latest;

use kube::ResourceExt;
use pg_api::{Backup, names, text};

use crate::cluster::Cluster;
use crate::error::Result;
use crate::output::{self, Row};
use crate::run::{self, Shown};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a backup, and show its progress. Ctrl-C detaches.
    Create(create::Create),
    /// List the backups, oldest first.
    #[command(visible_aliases = ["ls", "get"])]
    List {
        /// Only those of this connection.
        #[arg(long)]
        connection: Option<String>,
    },
    #[command(flatten)]
    Shared(run::Verb),
}

impl Command {
    pub async fn run(self, cluster: &Cluster) -> Result {
        match self {
            Self::Create(create) => create.run(cluster).await,
            Self::List { connection } => {
                let mut backups = cluster.list::<Backup>().await?;
                backups.retain(|backup| connection.as_ref().is_none_or(|name| *name == backup.spec.connection));
                output::list(cluster, &backups)
            }
            Self::Shared(verb) => verb.run::<Backup>(cluster).await,
        }
    }
}

impl Row for Backup {
    const COLUMNS: &'static [&'static str] =
        &["CONNECTION", "STATUS", "SIZE", "DURATION", "AGE", "STORE", "ROWS", "URL"];
    const WIDE: usize = 3;

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        vec![
            self.spec.connection.clone(),
            run::state(self),
            status.size.unwrap_or_default().replace(' ', ""),
            run::duration(self),
            output::age(self.creation_timestamp()),
            self.spec.store.clone(),
            status.rows.map(|rows| rows.to_string()).unwrap_or_default(),
            status.url.unwrap_or_default(),
        ]
    }
}

impl Shown for Backup {
    async fn find(cluster: &Cluster, name: &str) -> Result<Self> {
        if name == names::LATEST { latest::find(cluster, None).await } else { cluster.get(name).await }
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let status = self.status.clone().unwrap_or_default();
        let identifier = status.system_identifier.map(|id| format!(", system identifier {id}")).unwrap_or_default();
        let databases = status.databases.into_iter().map(|database| {
            vec![
                database.name,
                text::count(database.tables, "table"),
                text::count(database.rows, "row"),
                text::size(database.bytes),
            ]
        });
        vec![
            ("Connection", self.spec.connection.clone()),
            ("Store", self.spec.store.clone()),
            ("URL", status.url.unwrap_or_default()),
            ("Size", status.size.unwrap_or_default()),
            ("Incremental", reuse(self).unwrap_or_default()),
            (
                "Server",
                status.server_version.map(|version| format!("PostgreSQL {version}{identifier}")).unwrap_or_default(),
            ),
            ("Databases", output::table(databases.collect())),
        ]
    }

    async fn afterword(&self, cluster: &Cluster) {
        if let Some(reuse) = reuse(self) {
            eprintln!("Incremental: {}", text::printable(&reuse));
        }
        if let Ok(backups) = cluster.list().await {
            latest::warn_of_a_new_server(&backups, self, false);
        }
        eprintln!(
            "To restore it: {}",
            cluster.command(&format!("restore create --backup {} --database NAME", self.name_any()))
        );
    }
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
