//! `kubectl pg connection`.

pub mod complete_filter;
mod describe;
mod detect;
mod mask;
mod mask_draft;
pub mod notifications;
pub mod secret;
mod set;

use clap::builder::NonEmptyStringValueParser;
use kube::ResourceExt;
use pg_api::WalArchive;
use pg_api::connection::{
    AllowRestore, CaSecret, LoginKeys, LoginSecret, PostgresConnectionSpec, Replication,
    RestorePolicy, Tls,
};
use pg_api::mask::Mask;
use pg_api::verification::Verification;
use pg_api::{BackupStore, PostgresConnection};
use pg_core::options::{Check, MissingRoles};
use pg_core::postgres_url::SslMode;
use pg_core::text;

use self::secret::{KeyFlags, SecretContents};
use crate::error::Error;
use crate::error::Result;
use crate::flags::{number_in, object_name, one_of};
use crate::kubernetes::Scope;
use crate::kubernetes::Session;
use crate::output::list::ListFlags;
use crate::policy;
use crate::set::Set;
use crate::settings;
use crate::settings::add::AddFlags;
use crate::settings::check;
use crate::settings::delete::Delete;

/// A check is named after the start of its query.
const CHECK_NAME_LENGTH: usize = 60;

const EXAMPLES: &str = "\
Examples:
  # The Secret comes from an operator or a Helm chart, or has DATABASE_URL or PG* keys
  kubectl pg connection add db --secret db-app

  # The Secret has only a username and a password
  kubectl pg connection add db --secret db --host db.example.com --database shop

  # Production's backups may replace staging's database, and staging needs no backups
  kubectl pg connection add staging --secret staging --restore-from prod \\
    --allow-restore Replace --overdue-after 0";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a connection to a server, and check it. Each backup and restore reads the settings that
    /// have no flag from the Secret.
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List the connections.
    #[command(visible_aliases = ["ls", "get"])]
    List(ListFlags),
    /// Show the settings of a connection, and the result of its last check.
    Describe {
        /// The connection's name [default: the only one]
        name: Option<String>,
    },
    /// Change some settings of a connection, and check it. The others stay.
    #[command(after_help = "Example:\n  kubectl pg connection set db --allow-restore Rows")]
    Set(Set<PostgresConnection>),
    /// Log in from a Job, and check that every table can be read.
    #[command(after_help = "Example:\n  kubectl pg connection check db")]
    Check {
        /// The connection's name [default: the only one]
        name: Option<String>,
    },
    /// Print a draft of masking rules, from the tables of a backup.
    MaskDraft(mask_draft::MaskDraft),
    /// Delete a connection. Its database and its backups stay.
    #[command(after_help = "Example:\n  kubectl pg connection delete old")]
    Delete(Delete),
}

#[derive(clap::Args)]
pub struct Add {
    /// The connection's name, which also names its folder in the bucket.
    #[arg(value_parser = object_name)]
    name: String,
    /// The Secret that has the password, and any other setting that you do not give as a flag.
    #[arg(long, value_parser = object_name)]
    secret: String,
    /// The server's DNS name or IP address.
    #[arg(long)]
    host: Option<String>,
    /// The server's port.
    #[arg(long, value_parser = number_in(1..=u16::MAX))]
    port: Option<u16>,
    /// The database to back up.
    #[arg(long)]
    database: Option<String>,
    /// The role to log in as.
    #[arg(long)]
    username: Option<String>,
    /// How to use TLS, with the same meaning as libpq's sslmode.
    #[arg(long, value_name = "MODE", default_value_t)]
    #[arg(value_parser = one_of::<SslMode>(), ignore_case = true)]
    sslmode: SslMode,
    /// A Secret whose ca.crt signed the server's certificate.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    ca_secret: Option<String>,
    /// A Secret whose tls.crt and tls.key identify the client.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    client_certificate_secret: Option<String>,
    /// The image that verifies backups. It needs the server's extensions [default: postgres:MAJOR]
    #[arg(long, value_name = "IMAGE")]
    verify_image: Option<String>,
    /// The user ID of that image's postgres user. With 0, the platform chooses the ID, as OpenShift
    /// requires.
    #[arg(long, value_name = "ID", default_value_t = Verification::default().run_as_user)]
    #[arg(value_parser = number_in(0..=i64::from(i32::MAX)))]
    verify_run_as_user: i64,
    /// A query that must return true in each verification. It can be repeated.
    #[arg(long, value_name = "SQL")]
    verify_check: Vec<String>,
    /// Report a problem if the newest good backup is older than this. 0 means that no backup is
    /// needed [default: 26h, or longer if the schedules run less often than daily]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    overdue_after: Option<i64>,
    /// A backup filter that leaves out nothing of value, such as exclude-table-data=log. A backup
    /// that leaves out no more than this counts as complete. It can be repeated.
    #[arg(long, value_name = "FILTER=PATTERN")]
    #[arg(value_parser = complete_filter::parse, allow_hyphen_values = true)]
    complete_filter: Vec<complete_filter::Pattern>,
    /// What restores may do on this server.
    #[arg(long, value_name = "WHAT", default_value_t)]
    #[arg(value_parser = one_of::<AllowRestore>(), ignore_case = true)]
    allow_restore: AllowRestore,
    /// The connections whose backups may be restored here [default: this one]
    #[arg(long, value_name = "CONNECTIONS", value_delimiter = ',', value_parser = object_name)]
    restore_from: Vec<String>,
    /// A Secret with a separate username and password for restores.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    restore_secret: Option<String>,
    /// A Secret with the username and password of a role with REPLICATION. It allows base backups and
    /// an archive, and can read every database of the server.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    replication_secret: Option<String>,
    /// How a restore creates roles that this server does not have.
    #[arg(long, value_name = "HOW", default_value_t)]
    #[arg(value_parser = one_of::<MissingRoles>(), ignore_case = true)]
    restore_roles: MissingRoles,
    /// A YAML file of rules that mask personal data in every restore into this connection.
    #[arg(long, value_name = "FILE", requires = "mask_key_secret")]
    mask: Option<String>,
    /// A Secret with the key of those rules: at least 16 random bytes.
    #[arg(long, value_name = "SECRET", value_parser = object_name, requires = "mask")]
    mask_key_secret: Option<String>,
    /// A Secret that says whom to tell about failures: a URL for Slack's JSON in its key webhook, a
    /// Healthchecks URL in its key ping, or both.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    notify_secret: Option<String>,
    /// Keep every policy from backing it up. The policy's status shows the reason.
    #[arg(long, value_name = "REASON", value_parser = NonEmptyStringValueParser::new())]
    opt_out: Option<String>,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    flags: AddFlags,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Add(add) => add.run(session).await,
            Self::List(list) => list.run::<PostgresConnection>(session, |_| true).await,
            Self::Describe { name } => {
                settings::describe::print(session, name.as_deref(), describe::fields).await
            }
            Self::Set(set) => set::run(set, session).await,
            Self::Check { name } => {
                check::run::<PostgresConnection>(session, name.as_deref()).await
            }
            Self::MaskDraft(draft) => draft.run(session).await,
            Self::Delete(delete) => delete.run::<PostgresConnection>(session).await,
        }
    }
}

impl Add {
    async fn run(self, session: &Session) -> Result {
        let mut spec = self.spec();
        spec.validate()?;
        spec.restore.mask = self.checked_mask(session).await?;
        if spec.replication.is_none()
            && self.flags.overwrite.is_given()
            && !session.is_client_dry_run()
        {
            refuse_if_archived(session, &self.name).await?;
        }
        if let Some(secret) = SecretContents::read(session, &self.secret).await {
            detect::fill_in(&mut spec, &secret, &self.keys)?;
        }
        notifications::check_secret(session, self.notify_secret.as_deref()).await?;
        let for_replication = spec
            .replication
            .iter_mut()
            .map(|replication| &mut replication.secret);
        for login in spec.restore.secret.iter_mut().chain(for_replication) {
            if let Some(secret) = SecretContents::read(session, &login.name).await {
                login.keys = secret.login_keys(&KeyFlags::default());
            }
        }
        let next = if !session.is_dry_run() && session.has_none::<BackupStore>().await {
            match policy::of_namespace(session).await {
                Some(name) => session.command_in(None, &format!("policy describe {name}")),
                None => session.create_command::<BackupStore>(),
            }
        } else {
            session.command(&format!("backup create --connection {}", self.name))
        };
        let connection = PostgresConnection::new(&self.name, spec);
        self.flags
            .add(session, connection, Some(&self.secret), &next)
            .await
    }

    async fn checked_mask(&self, session: &Session) -> Result<Option<Mask>> {
        let (Some(file), Some(secret)) = (&self.mask, &self.mask_key_secret) else {
            if self.flags.overwrite.is_given() && !session.is_client_dry_run() {
                mask::refuse_if_masked(session, &self.name).await?;
            }
            return Ok(None);
        };
        let mut checked = mask::of_file(file)?;
        checked.key_secret = secret.clone();
        mask::check_key(session, secret).await?;
        mask::require_support(session).await?;
        Ok(Some(checked))
    }

    fn spec(&self) -> PostgresConnectionSpec {
        let checks = self.verify_check.iter().map(|sql| check_of(sql));

        PostgresConnectionSpec {
            host: self.host.clone(),
            replicas: Vec::new(),
            port: self.port.map(Into::into),
            database: self.database.clone(),
            username: self.username.clone(),
            secret: LoginSecret {
                name: self.secret.clone(),
                keys: self.keys.applied_to(LoginKeys::default()),
            },
            tls: Tls {
                mode: self.sslmode,
                ca: self.ca_secret.clone().map(|name| CaSecret {
                    name,
                    key: CaSecret::default_key(),
                }),
                client_certificate_secret: self.client_certificate_secret.clone(),
            },
            replication: self.replication_secret.clone().map(|name| Replication {
                secret: LoginSecret {
                    name,
                    keys: LoginKeys::default(),
                },
                ..Default::default()
            }),
            notify_secret: self.notify_secret.clone(),
            opt_out: self.opt_out.clone(),
            overdue_after_seconds: self.overdue_after,
            complete_filter: complete_filter::of(&self.complete_filter),
            verification: Verification {
                image: self.verify_image.clone(),
                run_as_user: self.verify_run_as_user,
                checks: checks.collect(),
                ..Default::default()
            },
            restore: RestorePolicy {
                allow: self.allow_restore,
                from: self.restore_from.clone(),
                roles: self.restore_roles,
                mask: None,
                secret: self.restore_secret.clone().map(|name| LoginSecret {
                    name,
                    keys: LoginKeys::default(),
                }),
            },
        }
    }
}

fn check_of(sql: &str) -> Check {
    Check {
        name: text::clip(sql, CHECK_NAME_LENGTH),
        sql: sql.into(),
        database: None,
    }
}

/// Without its login for replication, the archive would stop.
async fn refuse_if_archived(session: &Session, connection: &str) -> Result {
    let archives = session
        .list_if_installed::<WalArchive>(Scope::Namespace)
        .await?;
    let Some(archive) = archives
        .iter()
        .find(|archive| archive.spec.connection == connection)
    else {
        return Ok(());
    };
    Err(Error::new(
        format!(
            "this would remove the replication login, and so stop archive {:?}",
            archive.name_any()
        ),
        "give --replication-secret again, or delete the archive first",
    ))
}
