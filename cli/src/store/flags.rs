//! The flags that describe a store. `store add` and `policy create` share them.

use k8s_openapi::api::core::v1::LocalObjectReference;
use pg_api::connection::CaSecret;
use pg_api::encryption::{Encryption, IdentitySecret, ServerSide};
use pg_api::pod::PodSettings;
use pg_api::store::{BackupStoreSpec, KeysSecret};
use pg_core::store::{Addressing, StoreMode, StoreUrl, default_region};
use pg_core::text;

use crate::error::Result;
use crate::flags::{object_name, object_reference, one_of};

#[derive(clap::Args)]
pub struct StoreFlags {
    /// The bucket, and optionally a folder in it. For Azure Blob Storage, az://CONTAINER/PREFIX.
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    pub url: String,
    /// The URL of the service. Leave it out for AWS, and for Azure's public cloud.
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The storage account in Azure [default: the Secret's AZURE_STORAGE_ACCOUNT]
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The bucket's region.
    #[arg(long, default_value_t = default_region())]
    region: String,
    /// The Secret that has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For Azure, it has
    /// AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN.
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
    /// An HTTP proxy to reach the service through.
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Whether requests have the bucket's name in the path or in the host name [default: Path with
    /// --endpoint, otherwise VirtualHost]
    #[arg(long, value_name = "STYLE", value_parser = one_of::<Addressing>(), ignore_case = true)]
    addressing: Option<Addressing>,
    /// A Secret for pulling the images of its Jobs, besides the installation's. It can be repeated.
    #[arg(long, value_name = "SECRET", value_parser = object_reference)]
    image_pull_secret: Vec<LocalObjectReference>,
}

impl StoreFlags {
    pub fn into_spec(self) -> Result<BackupStoreSpec> {
        let mut server_side = self.sse;
        if server_side.is_none() && self.kms_key_id.is_some() {
            server_side = Some(ServerSide::Kms);
        }
        let spec = BackupStoreSpec {
            account: self.account,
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
            ..spec_at(&self.url)?
        };
        spec.validate()?;
        Ok(spec)
    }
}

/// A spec that has only its provider, its bucket and its prefix.
pub fn spec_at(url: &str) -> Result<BackupStoreSpec> {
    let StoreUrl {
        provider,
        bucket,
        key,
    } = url.trim().parse()?;
    Ok(BackupStoreSpec {
        provider,
        bucket,
        prefix: (!key.is_empty()).then_some(key),
        ..Default::default()
    })
}
