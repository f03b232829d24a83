//! `kubectl pg store`.

mod sync;

use kube::ResourceExt;
use pg_api::connection::CaSecret;
use pg_api::encryption::{Encryption, IdentitySecret, ServerSide};
use pg_api::store::{Addressing, BackupStoreSpec, KeysSecret, S3Url, StoreMode, default_region};
use pg_api::{BackupStore, PostgresConnection, text};

use crate::check::{self, Adding};
use crate::error::Result;
use crate::flags::{DryRun, object_name, one_of};
use crate::kubernetes::Session;
use crate::output::{self, Row};
use crate::removal;

const EXAMPLES: &str = "\
Examples:
  kubectl pg store add s3 --url s3://my-bucket/postgres --secret s3-keys \\
    --region eu-central-1
  kubectl pg store add minio --url s3://backups --secret minio-keys \\
    --endpoint http://minio.minio.svc:9000";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a bucket, which must exist, and check it.
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List the stores.
    #[command(visible_aliases = ["ls", "get"])]
    List,
    /// Write, read, copy and delete an object from a Job, as far as the store's mode allows.
    #[command(after_help = "Example:\n  kubectl pg store check s3")]
    Check {
        /// The store's name [default: the only one]
        name: Option<String>,
    },
    /// Make the Backup objects agree with the bucket: import what is missing, and mark what is gone.
    Sync(sync::Sync),
    /// Delete a store. Nothing in its bucket is touched.
    #[command(after_help = "Example:\n  kubectl pg store delete old")]
    Delete(removal::Delete),
}

#[derive(clap::Args)]
pub struct Add {
    /// The store's name.
    #[arg(value_parser = object_name)]
    name: String,
    /// The bucket, and a folder in it if you like.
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
    /// A service account for the Jobs. With a cloud identity it takes the place of --secret.
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    service_account: Option<String>,
    /// What may be done to the bucket.
    #[arg(long, default_value_t, value_parser = one_of::<StoreMode>(), ignore_case = true)]
    mode: StoreMode,
    /// Delete no backup that is younger than this.
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    minimum_age: Option<i64>,
    /// Other namespaces whose backups in this bucket may be imported and restored here.
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',', value_parser = object_name)]
    import_from: Vec<String>,
    /// Sync this often.
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    sync_every: Option<i64>,
    /// Encrypt backups to this age public key. It can be repeated.
    #[arg(long, value_name = "AGE_KEY")]
    recipient: Vec<String>,
    /// A Secret with age private keys, for restores and verifications.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    identity_secret: Option<String>,
    /// Ask the service for its own encryption too.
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
    /// Where the bucket's name goes in a request [default: Path with an endpoint, else VirtualHost]
    #[arg(long, value_name = "STYLE", value_parser = one_of::<Addressing>(), ignore_case = true)]
    addressing: Option<Addressing>,
    #[command(flatten)]
    adding: Adding,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Add(add) => {
                let (adding, store) = (add.adding, add.build()?);
                let lacks_connection = session.flags.dry_run == DryRun::None
                    && session
                        .list::<PostgresConnection>()
                        .await
                        .is_ok_and(|all| all.is_empty());
                let next = if store.spec.mode == StoreMode::ReadOnly
                    || !store.spec.import_from.is_empty()
                {
                    session.command(&format!("store sync {}", store.name_any()))
                } else if lacks_connection {
                    session.to_make::<PostgresConnection>()
                } else {
                    session.command(&format!("backup create --store {}", store.name_any()))
                };
                let secret = store.spec.secret.as_ref().map(|secret| secret.name.clone());
                adding.add(session, store, secret.as_deref(), &next).await
            }
            Self::Check { name } => check::run::<BackupStore>(session, name.as_deref()).await,
            Self::Sync(sync) => sync.run(session).await,
            Self::Delete(delete) => delete.run::<BackupStore>(session, |[_, store]| store).await,
            Self::List => output::list(session, &session.list::<BackupStore>().await?),
        }
    }
}

impl Add {
    fn build(self) -> Result<BackupStore> {
        let S3Url { bucket, key } = self.url.trim().parse()?;
        let spec = BackupStoreSpec {
            bucket,
            prefix: Some(key).filter(|key| !key.is_empty()),
            endpoint: self.endpoint,
            region: self.region,
            secret: self.secret.map(|name| KeysSecret {
                name,
                keys: Default::default(),
            }),
            service_account_name: self.service_account,
            mode: self.mode,
            pod: Default::default(),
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
                server_side: self
                    .sse
                    .or(self.kms_key_id.as_ref().map(|_| ServerSide::Kms)),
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

impl Row for BackupStore {
    const COLUMNS: &'static [&'static str] = &[
        "URL", "MODE", "STATE", "AGE", "ENDPOINT", "REGION", "SECRET",
    ];
    const WIDE: usize = 3;

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        vec![
            spec.url().map(|url| url.to_string()).unwrap_or_default(),
            spec.mode.to_string(),
            check::state(self),
            output::age(self.creation_timestamp()),
            spec.endpoint.clone().unwrap_or_default(),
            spec.region.clone(),
            spec.secret
                .as_ref()
                .map(|secret| secret.name.clone())
                .unwrap_or_default(),
        ]
    }
}
