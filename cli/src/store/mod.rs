//! `kubectl pg store`.

mod describe;
mod set;
mod sync;

use k8s_openapi::api::core::v1::LocalObjectReference;
use kube::ResourceExt;
use pg_api::connection::CaSecret;
use pg_api::encryption::{Encryption, IdentitySecret, ServerSide};
use pg_api::pod::PodSettings;
use pg_api::store::{BackupStoreSpec, KeysSecret};
use pg_api::{BackupStore, PostgresConnection};
use pg_core::store::{Addressing, S3Url, StoreMode, default_region};
use pg_core::text;

use crate::error::Result;
use crate::flags::{object_name, object_reference, one_of};
use crate::kubernetes::Session;
use crate::output::list::ListFlags;
use crate::set::Set;
use crate::settings;
use crate::settings::add::AddFlags;
use crate::settings::check;
use crate::settings::delete::Delete;

const EXAMPLES: &str = "\
Examples:
  kubectl pg store add s3 --url s3://my-bucket/postgres --secret s3-keys \\
    --region eu-central-1
  kubectl pg store add minio --url s3://backups --secret minio-keys \\
    --endpoint http://minio.minio.svc:9000";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a store for a bucket that already exists, and check it.
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List the stores.
    #[command(visible_aliases = ["ls", "get"])]
    List(ListFlags),
    /// Show the settings of a store, and the result of its last check.
    Describe {
        /// The store's name [default: the only one]
        name: Option<String>,
    },
    /// Change some settings of a store, and check it. The others stay.
    #[command(after_help = "Example:\n  kubectl pg store set s3 --minimum-age 7d")]
    Set(Set<BackupStore>),
    /// Check from a Job that objects can be written, read, copied and deleted, as far as the
    /// store's mode allows.
    #[command(after_help = "Example:\n  kubectl pg store check s3")]
    Check {
        /// The store's name [default: the only one]
        name: Option<String>,
    },
    /// Update the Backup objects from the bucket: import backups that have no object, and mark
    /// objects whose data is gone.
    Sync(sync::Sync),
    /// Delete a store. Nothing in its bucket is touched.
    #[command(after_help = "Example:\n  kubectl pg store delete old")]
    Delete(Delete),
}

#[derive(clap::Args)]
pub struct Add {
    /// The store's name.
    #[arg(value_parser = object_name)]
    name: String,
    /// The bucket, and optionally a folder in it.
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    url: String,
    /// The URL of an S3-compatible service. Leave it out for AWS.
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The bucket's region.
    #[arg(long, default_value_t = default_region())]
    region: String,
    /// The Secret that has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[arg(long, value_parser = object_name, required_unless_present = "service_account")]
    secret: Option<String>,
    /// A service account for the Jobs. If it has a cloud identity, you need no --secret.
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    service_account: Option<String>,
    /// ReadWrite allows everything, AppendOnly never deletes, and ReadOnly only restores.
    #[arg(long, default_value_t, value_parser = one_of::<StoreMode>(), ignore_case = true)]
    mode: StoreMode,
    /// Never delete a backup that is younger than this.
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    minimum_age: Option<i64>,
    /// Other namespaces whose backups in this bucket may be imported and restored here.
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',', value_parser = object_name)]
    import_from: Vec<String>,
    /// Run `store sync` automatically at this interval.
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    sync_every: Option<i64>,
    /// Encrypt backups to this age public key. It can be repeated.
    #[arg(long, value_name = "AGE_KEY")]
    recipient: Vec<String>,
    /// A Secret with age private keys, for restores and verifications.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    identity_secret: Option<String>,
    /// Ask the S3 service for server-side encryption.
    #[arg(long, value_name = "KIND", value_parser = one_of::<ServerSide>(), ignore_case = true)]
    sse: Option<ServerSide>,
    /// The key for --sse aws:kms.
    #[arg(long, value_name = "ID")]
    kms_key_id: Option<String>,
    /// The storage class of the data, such as STANDARD_IA.
    #[arg(long, value_name = "CLASS")]
    storage_class: Option<String>,
    /// A Secret whose ca.crt signed the endpoint's certificate.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    ca_secret: Option<String>,
    /// An HTTP proxy to reach S3 through.
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Whether requests have the bucket's name in the path or in the host name [default: Path with
    /// --endpoint, otherwise VirtualHost]
    #[arg(long, value_name = "STYLE", value_parser = one_of::<Addressing>(), ignore_case = true)]
    addressing: Option<Addressing>,
    /// A Secret for pulling the images of its Jobs, besides the installation's. It can be repeated.
    #[arg(long, value_name = "SECRET", value_parser = object_reference)]
    image_pull_secret: Vec<LocalObjectReference>,
    #[command(flatten)]
    flags: AddFlags,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Add(add) => add.run(session).await,
            Self::List(list) => list.run::<BackupStore>(session, |_| true).await,
            Self::Describe { name } => {
                settings::describe::print(session, name.as_deref(), describe::fields).await
            }
            Self::Set(set) => check::report_change(session, set.run(session).await?).await,
            Self::Check { name } => check::run::<BackupStore>(session, name.as_deref()).await,
            Self::Sync(sync) => sync.run(session).await,
            Self::Delete(delete) => delete.run::<BackupStore>(session).await,
        }
    }
}

impl Add {
    async fn run(self, session: &Session) -> Result {
        let flags = self.flags;
        let store = self.into_store()?;
        let secret = store.spec.secret.as_ref().map(|secret| secret.name.clone());
        let next = next_command(session, &store).await;
        flags.add(session, store, secret.as_deref(), &next).await
    }

    fn into_store(self) -> Result<BackupStore> {
        let S3Url { bucket, key } = self.url.trim().parse()?;
        let mut server_side = self.sse;
        if server_side.is_none() && self.kms_key_id.is_some() {
            server_side = Some(ServerSide::Kms);
        }
        let spec = BackupStoreSpec {
            bucket,
            prefix: if key.is_empty() { None } else { Some(key) },
            endpoint: self.endpoint,
            region: self.region,
            secret: self.secret.map(|name| KeysSecret {
                name,
                keys: Default::default(),
            }),
            service_account_name: self.service_account,
            mode: self.mode,
            pod: PodSettings {
                image_pull_secrets: self.image_pull_secret,
                ..Default::default()
            },
            addressing: self.addressing,
            ca: self.ca_secret.map(|name| CaSecret {
                name,
                key: CaSecret::default_key(),
            }),
            proxy: self.proxy,
            minimum_age_seconds: self.minimum_age,
            encryption: Encryption {
                recipients: self.recipient.iter().map(|key| key.trim().into()).collect(),
                identity: self
                    .identity_secret
                    .map(|name| IdentitySecret { name, key: None }),
                server_side,
                kms_key_id: self.kms_key_id,
            },
            storage_class: self.storage_class.map(|class| class.to_uppercase()),
            import_from: self.import_from,
            sync_interval_seconds: self.sync_every,
        };
        spec.validate()?;
        Ok(BackupStore::new(&self.name, spec))
    }
}

/// The command to suggest after the store is added.
async fn next_command(session: &Session, store: &BackupStore) -> String {
    let name = store.name_any();
    if store.spec.mode == StoreMode::ReadOnly || !store.spec.import_from.is_empty() {
        session.command(&format!("store sync {name}"))
    } else if !session.is_dry_run() && session.has_none::<PostgresConnection>().await {
        session.create_command::<PostgresConnection>()
    } else {
        session.command(&format!("backup create --store {name}"))
    }
}
