//! The settings that `kubectl pg store set` changes. Another bucket would be another store.

use k8s_openapi::api::core::v1::LocalObjectReference;
use pg_api::BackupStore;
use pg_api::encryption::ServerSide;
use pg_core::store::{Addressing, StoreMode};
use serde_json::json;

use crate::error::Result;
use crate::policy;
use crate::set::{Settable, Setting};

impl Settable for BackupStore {
    type Flags = super::Add;

    fn settings() -> Vec<Setting> {
        vec![
            Setting::one::<String>("endpoint", "endpoint"),
            Setting::one::<String>("account", "account"),
            Setting::one::<String>("region", "region"),
            Setting::secret("secret", "secret"),
            Setting::one::<String>("service-account", "serviceAccountName"),
            Setting::one::<StoreMode>("mode", "mode"),
            Setting::one::<i64>("minimum-age", "minimumAgeSeconds"),
            Setting::list::<String>("import-from", "importFrom"),
            Setting::one::<i64>("sync-every", "syncIntervalSeconds"),
            Setting::new("recipient", "encryption.recipients", |matches, id| {
                let keys = matches.get_many::<String>(id).into_iter().flatten();
                json!(Vec::from_iter(keys.map(|key| key.trim())))
            }),
            Setting::secret("identity-secret", "encryption.identity"),
            Setting::one::<ServerSide>("sse", "encryption.serverSide"),
            Setting::one::<String>("kms-key-id", "encryption.kmsKeyId"),
            Setting::new("storage-class", "storageClass", |matches, id| {
                json!(
                    matches
                        .get_one::<String>(id)
                        .map(|class| class.to_uppercase())
                )
            }),
            Setting::secret("ca-secret", "ca"),
            Setting::one::<String>("proxy", "proxy"),
            Setting::one::<Addressing>("addressing", "addressing"),
            Setting::list::<LocalObjectReference>("image-pull-secret", "pod.imagePullSecrets"),
        ]
    }

    fn admit(&self, before: &Self) -> Result<Option<String>> {
        policy::refuse_change(before)?;
        self.spec.validate()?;
        let encrypts = |store: &Self| !store.spec.encryption.recipients.is_empty();
        let stops_encrypting = encrypts(before) && !encrypts(self);
        Ok(stops_encrypting.then(|| "New backups and WAL will NOT BE ENCRYPTED.".into()))
    }
}
