//! From a BackupStore's spec and its mounted Secrets to a store of the repository.

use pg_api::store::{BackupStoreSpec, KeysSecret};
use pg_api::task::mounts;
use pg_core::Result;
use pg_core::credential::Credential;
use pg_repository::encryption::Identities;
use pg_repository::store::s3::{AccessKey, S3Client, S3Settings};
use pg_repository::{BackupFolder, Catalog};

use super::context::Context;
use super::secret::MountedSecret;

pub struct Store {
    client: S3Client,
    pub catalog: Catalog,
}

impl Store {
    /// It sends no request yet.
    pub async fn open(context: &Context) -> Result<Self> {
        let spec = &context.task.store;
        let root = spec.url()?;
        let client = S3Client::from_settings(settings(spec)?, context.patience).await?;
        let catalog = Catalog::new(client.location(&root));
        Ok(Self { client, catalog })
    }

    /// A folder to read. It is outside of the catalog if the store's bucket or prefix has changed
    /// since the backup was taken.
    pub fn folder_at(&self, url: &str) -> Result<BackupFolder> {
        Ok(BackupFolder::new(self.client.location(&url.parse()?)))
    }
}

fn settings(spec: &BackupStoreSpec) -> Result<S3Settings> {
    let ca = match &spec.ca {
        Some(ca) => Some(MountedSecret::new(&ca.name, mounts::STORE_CA).required(&ca.key)?),
        None => None,
    };
    Ok(S3Settings {
        endpoint: spec.endpoint.clone(),
        addressing: spec.addressing,
        region: spec.region.clone(),
        ca,
        proxy: spec.proxy.clone(),
        access_key: spec.secret.as_ref().map(access_key),
        server_side_encryption: spec.encryption.server_side.map(|kind| kind.to_string()),
        kms_key_id: spec.encryption.kms_key_id.clone(),
        storage_class: spec.storage_class.clone(),
    })
}

fn access_key(named: &KeysSecret) -> AccessKey {
    let secret = MountedSecret::new(&named.name, mounts::STORE);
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
