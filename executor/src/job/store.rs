//! From a BackupStore's spec and its mounted Secrets to a store of the repository.

use std::time::Duration;

use pg_api::connection::CaSecret;
use pg_api::store::{BackupStoreSpec, KeysSecret};
use pg_api::task::mounts;
use pg_core::Result;
use pg_core::credential::Credential;
use pg_core::store::Provider;
use pg_repository::encryption::Identities;
use pg_repository::store::Client;
use pg_repository::store::azure::{AzureClient, AzureSettings, Variables};
use pg_repository::store::s3::{AccessKey, S3Client, S3Settings};
use pg_repository::{BackupFolder, Catalog};

use super::context::Context;
use super::secret::MountedSecret;

pub struct Store {
    client: Client,
    pub catalog: Catalog,
}

/// Where a store's Secrets are in the pod.
struct Mounts {
    keys: &'static str,
    ca: &'static str,
}

impl Store {
    /// The task's own store. It sends no request yet.
    pub async fn open(context: &Context) -> Result<Self> {
        let mounts = Mounts {
            keys: mounts::STORE,
            ca: mounts::STORE_CA,
        };
        Self::connect(&context.task.store, &mounts, context.patience).await
    }

    /// The store that a copy reads.
    pub async fn open_source(context: &Context, spec: &BackupStoreSpec) -> Result<Self> {
        let mounts = Mounts {
            keys: mounts::SOURCE_STORE,
            ca: mounts::SOURCE_STORE_CA,
        };
        Self::connect(spec, &mounts, context.patience).await
    }

    async fn connect(spec: &BackupStoreSpec, mounts: &Mounts, patience: Duration) -> Result<Self> {
        let client = match spec.provider {
            Provider::S3 => {
                let settings = s3_settings(spec, mounts)?;
                Client::S3(S3Client::from_settings(settings, patience).await?)
            }
            Provider::Azure => {
                let settings = azure_settings(spec, mounts)?;
                Client::Azure(AzureClient::from_settings(settings, patience)?)
            }
        };
        let catalog = Catalog::new(client.location(&spec.root()?)?);
        Ok(Self { client, catalog })
    }

    /// A folder to read. It is outside of the catalog if the store's bucket or prefix has changed
    /// since the backup was taken.
    pub fn folder_at(&self, url: &str) -> Result<BackupFolder> {
        Ok(BackupFolder::new(self.client.location(&url.parse()?)?))
    }
}

fn authority(spec: &BackupStoreSpec, mounts: &Mounts) -> Result<Option<String>> {
    let read = |ca: &CaSecret| MountedSecret::new(&ca.name, mounts.ca).required(&ca.key);
    spec.ca.as_ref().map(read).transpose()
}

fn azure_settings(spec: &BackupStoreSpec, mounts: &Mounts) -> Result<AzureSettings> {
    let variables = |named: &KeysSecret| {
        let secret = MountedSecret::new(&named.name, mounts.keys);
        Variables::new(format!("Secret {:?}", named.name), move |key| {
            secret.optional(key)
        })
    };
    Ok(AzureSettings {
        account: spec.account.clone(),
        endpoint: spec.endpoint.clone(),
        ca: authority(spec, mounts)?,
        proxy: spec.proxy.clone(),
        secret: spec.secret.as_ref().map(variables),
    })
}

fn s3_settings(spec: &BackupStoreSpec, mounts: &Mounts) -> Result<S3Settings> {
    Ok(S3Settings {
        endpoint: spec.endpoint.clone(),
        addressing: spec.addressing,
        region: spec.region.clone(),
        ca: authority(spec, mounts)?,
        proxy: spec.proxy.clone(),
        access_key: spec.secret.as_ref().map(|named| access_key(named, mounts)),
        server_side_encryption: spec.encryption.server_side.map(|kind| kind.to_string()),
        kms_key_id: spec.encryption.kms_key_id.clone(),
        storage_class: spec.storage_class.clone(),
    })
}

fn access_key(named: &KeysSecret, mounts: &Mounts) -> AccessKey {
    let secret = MountedSecret::new(&named.name, mounts.keys);
    let token_key = named.keys.session_token.clone();
    AccessKey {
        id: secret.credential(&named.keys.access_key_id),
        secret: secret.credential(&named.keys.secret_access_key),
        session_token: Credential::rotating(move || {
            Ok(secret.optional(&token_key)?.unwrap_or_default())
        }),
    }
}

/// The private keys that open the store's encrypted backups.
pub fn identities(spec: &BackupStoreSpec) -> Result<Identities> {
    let Some(named) = &spec.encryption.identity else {
        return Ok(Identities::default());
    };
    let secret = MountedSecret::new(&named.name, mounts::IDENTITY);
    let content = match &named.key {
        Some(key) => secret.required(key)?,
        None => {
            let keys = secret.keys();
            let values = keys.iter().filter_map(|key| secret.required(key).ok());
            values.collect::<Vec<_>>().join("\n")
        }
    };
    Identities::parse(&content, &format!("Secret {:?}", named.name))
}
