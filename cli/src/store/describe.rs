//! How a store appears in `store list` and `store describe`.

use kube::ResourceExt;
use pg_api::BackupStore;
use pg_api::store::BackupStoreSpec;
use pg_core::text;

use crate::output::describe::{self, Field};
use crate::output::list::Row;
use crate::settings::check;

impl Row for BackupStore {
    const COLUMNS: &[&str] = &["URL", "MODE", "STATE", "AGE"];
    const WIDE_COLUMNS: &[&str] = &["ENDPOINT", "REGION", "SECRET"];
    const LEAST_USEFUL: &[&str] = &["AGE", "MODE"];

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        vec![
            spec.root().map(|url| url.to_string()).unwrap_or_default(),
            spec.mode.to_string(),
            check::state(self),
            describe::age(self.creation_timestamp()),
            spec.endpoint.clone().unwrap_or_default(),
            region(spec),
            spec.secret
                .as_ref()
                .map(|secret| secret.name.clone())
                .unwrap_or_default(),
        ]
    }
}

/// In Azure, the account has the region.
fn region(spec: &BackupStoreSpec) -> String {
    if spec.provider.is_s3() {
        spec.region.clone()
    } else {
        String::new()
    }
}

pub fn fields(store: &BackupStore) -> Vec<Field> {
    let spec = &store.spec;
    let encryption = &spec.encryption;
    let or_nothing = |value: Option<&String>| value.cloned().unwrap_or_default();
    let duration = |seconds: Option<i64>| seconds.map(text::duration).unwrap_or_default();
    let private_key = match &encryption.identity {
        Some(identity) => format!("in the Secret {}", identity.name),
        None if encryption.recipients.is_empty() => String::new(),
        None => "none, so its backups cannot be restored here".into(),
    };

    vec![
        (
            "URL",
            spec.root().map(|url| url.to_string()).unwrap_or_default(),
        ),
        ("Endpoint", or_nothing(spec.endpoint.as_ref())),
        ("Region", region(spec)),
        ("In account", or_nothing(spec.account.as_ref())),
        ("Mode", spec.mode.to_string()),
        (
            "Secret",
            or_nothing(spec.secret.as_ref().map(|secret| &secret.name)),
        ),
        ("Account", or_nothing(spec.service_account_name.as_ref())),
        ("Authority", or_nothing(spec.ca.as_ref().map(|ca| &ca.name))),
        ("Proxy", or_nothing(spec.proxy.as_ref())),
        ("Encrypts to", encryption.recipients.join("\n")),
        ("Private key", private_key),
        (
            "Server side",
            encryption
                .server_side
                .map(|kind| kind.to_string())
                .unwrap_or_default(),
        ),
        ("KMS key", or_nothing(encryption.kms_key_id.as_ref())),
        ("Class", or_nothing(spec.storage_class.as_ref())),
        ("Minimum age", duration(spec.minimum_age_seconds)),
        ("Imports", spec.import_from.join(", ")),
        ("Syncs every", duration(spec.sync_interval_seconds)),
    ]
}
