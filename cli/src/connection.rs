//! `kubectl pg connection`.

use kube::ResourceExt;
use pg_api::connection::{
    AllowRestore, CaSecret, LoginKeys, LoginSecret, MissingRoles, PostgresConnectionSpec, RestorePolicy, SslMode, Tls,
};
use pg_api::verification::{Check, Verification};
use pg_api::{BackupStore, PostgresConnection, text};

use crate::cluster::Cluster;
use crate::error::Result;
use crate::flags::{DryRun, object_name, one_of};
use crate::output::{self, Row};

const EXAMPLES: &str = "\
Examples:
  # The Secret has the keys host, port, dbname, username and password, as CloudNativePG's do
  kubectl pg connection add db --secret db-app

  # The Secret has only a password
  kubectl pg connection add db --secret db --password-key postgres-password \\
    --host db-postgresql --database shop --username postgres";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a server. What no flag gives is read from the Secret, by each run.
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List the connections.
    #[command(visible_aliases = ["ls", "get"])]
    List,
}

#[derive(clap::Args)]
pub struct Add {
    /// The connection's name, which also names its folder in the bucket.
    #[arg(value_parser = object_name)]
    name: String,
    /// The Secret that has the password, and by default host, port, dbname and username too.
    #[arg(long, value_parser = object_name)]
    secret: String,
    /// The Secret's key for the password [default: password]
    #[arg(long, value_name = "KEY")]
    password_key: Option<String>,
    /// The server's DNS name or IP address.
    #[arg(long)]
    host: Option<String>,
    /// The server's port.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The database to back up.
    #[arg(long)]
    database: Option<String>,
    /// The role to log in as.
    #[arg(long)]
    username: Option<String>,
    /// As libpq's sslmode.
    #[arg(long, value_name = "MODE", default_value_t, value_parser = one_of::<SslMode>(), ignore_case = true)]
    sslmode: SslMode,
    /// A Secret whose ca.crt signed the server's certificate.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    ca_secret: Option<String>,
    /// A Secret whose tls.crt and tls.key identify the client.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    client_certificate_secret: Option<String>,
    /// An image with the server's extensions, to verify backups in [default: postgres:MAJOR]
    #[arg(long, value_name = "IMAGE")]
    verify_image: Option<String>,
    /// A query that must give true in each verification. It can be repeated.
    #[arg(long, value_name = "SQL")]
    verify_check: Vec<String>,
    /// How old the newest good backup may be. 0 means that none is needed [default: 26h, or as the schedules need]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    overdue_after: Option<i64>,
    /// What restores may do here.
    #[arg(long, value_name = "WHAT", default_value_t, value_parser = one_of::<AllowRestore>(), ignore_case = true)]
    allow_restore: AllowRestore,
    /// The connections whose backups may be restored here [default: this one]
    #[arg(long, value_name = "CONNECTIONS", value_delimiter = ',', value_parser = object_name)]
    restore_from: Vec<String>,
    /// A Secret with another username and password, for restores.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    restore_secret: Option<String>,
    /// How a restore makes missing roles.
    #[arg(long, value_name = "HOW", default_value_t, value_parser = one_of::<MissingRoles>(), ignore_case = true)]
    restore_roles: MissingRoles,
}

impl Command {
    pub async fn run(self, cluster: &Cluster) -> Result {
        match self {
            Self::Add(add) => {
                let connection = add.build();
                connection.spec.validate()?;
                let connection = cluster.create(connection).await?;
                cluster.warn_if_missing(&connection.spec.secret.name).await;
                let lacks_store = cluster.flags.dry_run == DryRun::None
                    && cluster.list::<BackupStore>().await.is_ok_and(|all| all.is_empty());
                let backup = cluster.command(&format!("backup create --connection {}", connection.name_any()));
                output::created(
                    cluster,
                    &connection,
                    &if lacks_store { cluster.to_make::<BackupStore>() } else { backup },
                )
            }
            Self::List => output::list(cluster, &cluster.list::<PostgresConnection>().await?),
        }
    }
}

impl Add {
    fn build(self) -> PostgresConnection {
        let mut keys = LoginKeys::default();
        keys.password = self.password_key.unwrap_or(keys.password);
        let spec = PostgresConnectionSpec {
            host: self.host,
            port: self.port.map(Into::into),
            database: self.database,
            username: self.username,
            secret: LoginSecret { name: self.secret, keys },
            tls: Tls {
                mode: self.sslmode,
                ca: self.ca_secret.map(|name| CaSecret { name, key: CaSecret::default_key() }),
                client_certificate_secret: self.client_certificate_secret,
            },
            overdue_after_seconds: self.overdue_after,
            verification: Verification {
                image: self.verify_image,
                checks: self
                    .verify_check
                    .into_iter()
                    .map(|sql| Check { name: text::clip(&sql, 60), sql, database: None })
                    .collect(),
                ..Default::default()
            },
            restore: RestorePolicy {
                allow: self.allow_restore,
                from: self.restore_from,
                roles: self.restore_roles,
                secret: self.restore_secret.map(|name| LoginSecret { name, keys: LoginKeys::default() }),
            },
        };
        PostgresConnection::new(&self.name, spec)
    }
}

impl Row for PostgresConnection {
    const COLUMNS: &'static [&'static str] =
        &["HOST", "DATABASE", "SECRET", "RESTORE", "READY", "AGE", "USERNAME", "TLS"];
    const WIDE: usize = 2;

    fn cells(&self) -> Vec<String> {
        let (spec, or_secret) = (&self.spec, |given: &Option<String>| given.clone().unwrap_or("<secret>".into()));
        vec![
            or_secret(&spec.host),
            or_secret(&spec.database),
            spec.secret.name.clone(),
            spec.restore.allow.to_string(),
            output::readiness(self.status.as_ref().map_or(&[], |status| &status.conditions)),
            output::age(self.creation_timestamp()),
            or_secret(&spec.username),
            spec.tls.mode.to_string(),
        ]
    }
}
