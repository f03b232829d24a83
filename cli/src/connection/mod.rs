//! `kubectl pg connection`.

pub mod complete_filter;
mod detect;

use kube::ResourceExt;
use pg_api::connection::{
    AllowRestore, CaSecret, LoginKeys, LoginSecret, MissingRoles, PostgresConnectionSpec,
    RestorePolicy, SslMode, Tls,
};
use pg_api::verification::{Check, Verification};
use pg_api::{BackupStore, PostgresConnection, text};

use self::detect::{Keys, Seen};
use crate::check::{self, Adding};
use crate::error::Result;
use crate::flags::{object_name, one_of};
use crate::kubernetes::Session;
use crate::output::{self, Row};
use crate::removal;

const EXAMPLES: &str = "\
Examples:
  # A Secret of an operator or a chart, or with DATABASE_URL or PG* keys
  kubectl pg connection add db --secret db-app

  # The Secret has only a login
  kubectl pg connection add db --secret db --host db.example.com --database shop

  # Staging takes production's backups, and needs none of its own
  kubectl pg connection add staging --secret staging --restore-from prod \\
    --allow-restore Replace --overdue-after 0";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a server, and check it. What no flag gives is read from the Secret, by each run.
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List the connections.
    #[command(visible_aliases = ["ls", "get"])]
    List,
    /// Log in from a Job, and see that every table can be read.
    #[command(after_help = "Example:\n  kubectl pg connection check db")]
    Check {
        /// The connection's name [default: the only one]
        name: Option<String>,
    },
    /// Delete a connection. Its database and its backups stay.
    #[command(after_help = "Example:\n  kubectl pg connection delete old")]
    Delete(removal::Delete),
}

#[derive(clap::Args)]
pub struct Add {
    /// The connection's name, which also names its folder in the bucket.
    #[arg(value_parser = object_name)]
    name: String,
    /// The Secret that has the password, and whatever else no flag gives.
    #[arg(long, value_parser = object_name)]
    secret: String,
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
    /// A backup filter that leaves out nothing of value, such as exclude-table-data=log. Backups that are filtered
    /// no further count as complete. It can be repeated.
    #[arg(long, value_name = "FILTER=PATTERN", value_parser = complete_filter::parse, allow_hyphen_values = true)]
    complete_filter: Vec<complete_filter::Pattern>,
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
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    adding: Adding,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Add(add) => add.run(session).await,
            Self::Check { name } => {
                check::run::<PostgresConnection>(session, name.as_deref()).await
            }
            Self::Delete(delete) => {
                delete
                    .run::<PostgresConnection>(session, |[connection, _]| connection)
                    .await
            }
            Self::List => output::list(session, &session.list::<PostgresConnection>().await?),
        }
    }
}

impl Add {
    async fn run(self, session: &Session) -> Result {
        let mut spec = self.build();
        spec.validate()?;
        if let Some(seen) = Seen::read(session, &self.secret).await {
            seen.complete(&mut spec, &self.keys)?;
        }
        if let Some(login) = &mut spec.restore.secret
            && let Some(seen) = Seen::read(session, &login.name).await
        {
            login.keys = seen.keys(&Keys::default());
        }
        let lacks_store = !session.is_dry_run()
            && session
                .list::<BackupStore>()
                .await
                .is_ok_and(|all| all.is_empty());
        let backup = session.command(&format!("backup create --connection {}", self.name));
        let next = if lacks_store {
            session.to_make::<BackupStore>()
        } else {
            backup
        };
        self.adding
            .add(
                session,
                PostgresConnection::new(&self.name, spec),
                Some(&self.secret),
                &next,
            )
            .await
    }

    fn build(&self) -> PostgresConnectionSpec {
        PostgresConnectionSpec {
            host: self.host.clone(),
            replicas: Vec::new(),
            port: self.port.map(Into::into),
            database: self.database.clone(),
            username: self.username.clone(),
            secret: LoginSecret {
                name: self.secret.clone(),
                keys: self.keys.or(LoginKeys::default()),
            },
            tls: Tls {
                mode: self.sslmode,
                ca: self.ca_secret.clone().map(|name| CaSecret {
                    name,
                    key: CaSecret::default_key(),
                }),
                client_certificate_secret: self.client_certificate_secret.clone(),
            },
            overdue_after_seconds: self.overdue_after,
            complete_filter: complete_filter::of(&self.complete_filter),
            verification: Verification {
                image: self.verify_image.clone(),
                checks: self
                    .verify_check
                    .iter()
                    .map(|sql| Check {
                        name: text::clip(sql, 60),
                        sql: sql.clone(),
                        database: None,
                    })
                    .collect(),
                ..Default::default()
            },
            restore: RestorePolicy {
                allow: self.allow_restore,
                from: self.restore_from.clone(),
                roles: self.restore_roles,
                secret: self.restore_secret.clone().map(|name| LoginSecret {
                    name,
                    keys: LoginKeys::default(),
                }),
            },
        }
    }
}

impl Row for PostgresConnection {
    const COLUMNS: &'static [&'static str] = &[
        "HOST", "DATABASE", "SECRET", "RESTORE", "STATE", "AGE", "USERNAME", "TLS",
    ];
    const WIDE: usize = 2;

    fn cells(&self) -> Vec<String> {
        let (spec, or_secret) = (&self.spec, |given: &Option<String>| {
            given.clone().unwrap_or("<secret>".into())
        });
        vec![
            or_secret(&spec.host),
            or_secret(&spec.database),
            spec.secret.name.clone(),
            spec.restore.allow.to_string(),
            check::state(self),
            output::age(self.creation_timestamp()),
            or_secret(&spec.username),
            spec.tls.mode.to_string(),
        ]
    }
}
