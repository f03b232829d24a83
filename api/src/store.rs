//! BackupStore: a bucket, how to reach it, and the settings of the pods that use it.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{CustomResource, ResourceExt};
use pg_core::store::{Provider, StoreUrl};
use pg_core::{Failure, Reason, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::Backup;
use crate::condition::SettingsStatus;
use crate::connection::CaSecret;
use crate::encryption::Encryption;
use crate::names::{OBJECT_NAME, SECRET_KEY};
use crate::pod::PodSettings;
pub use crate::released::in_store::*;

/// The bucket and how to reach it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "BackupStore",
    namespaced,
    shortname = "pgstore",
    category = "pg",
    status = "SettingsStatus",
    doc = "An S3 bucket or an Azure container that holds backups. Anyone who can create or edit \
           one can read the namespace's Secrets.",
    printcolumn(name = "Bucket", type_ = "string", json_path = ".spec.bucket"),
    printcolumn(name = "Prefix", type_ = "string", json_path = ".spec.prefix"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(
        name = "Endpoint",
        type_ = "string",
        json_path = ".spec.endpoint",
        priority = "1"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.secret) || has(self.serviceAccountName)",
    "message": "a store needs a secret with access keys, or a serviceAccountName with a \
                cloud identity"
}]))]
pub struct BackupStoreSpec {
    /// `S3` is AWS, or any service that is compatible with it. `Azure` is Azure Blob Storage.
    #[serde(default, skip_serializing_if = "Provider::is_s3")]
    pub provider: Provider,
    /// For Azure: the storage account. By default, it is the Secret's AZURE_STORAGE_ACCOUNT.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[a-z0-9]{3,24}$"))]
    pub account: Option<String>,
    /// The name of the bucket, or of the container. It must already exist.
    #[schemars(length(min = 1, max = 255))]
    pub bucket: String,
    /// A folder in the bucket. Backups go to PREFIX/NAMESPACE/CONNECTION/.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 400))]
    pub prefix: Option<String>,
    /// The URL of the service. Leave it out for AWS, and for Azure's public cloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 400))]
    pub endpoint: Option<String>,
    /// Whether a request has the bucket's name in the path or in the host name. By default it is in
    /// the path if `endpoint` is set, and otherwise in the host name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addressing: Option<Addressing>,
    /// The Secret with the certificates, in PEM, of the private CA that signed the endpoint's
    /// certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<CaSecret>,
    /// The URL of an HTTP proxy to reach the service through.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 400))]
    pub proxy: Option<String>,
    /// The bucket's region.
    #[serde(default = "default_region")]
    #[schemars(length(max = 63), regex(pattern = r"^[-_a-zA-Z0-9]+$"))]
    pub region: String,
    /// The Secret, in this namespace, that has the access keys. For Azure it has
    /// AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Without it, the Jobs use a cloud identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<KeysSecret>,
    /// An existing service account for the Jobs, instead of the one that the controller creates.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub service_account_name: Option<String>,
    /// What may be done in the bucket. `AppendOnly` never deletes anything, not even what a failed
    /// backup has left. `ReadOnly` allows only restores.
    #[serde(default)]
    pub mode: StoreMode,
    /// No backup that is younger than this many seconds is deleted, not even on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub minimum_age_seconds: Option<i64>,
    /// How backups are encrypted.
    #[serde(default)]
    pub encryption: Encryption,
    /// The S3 storage class of the data, such as STANDARD_IA. It must be a class that can be read
    /// without a delay.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[A-Z_]+$"))]
    pub storage_class: Option<String>,
    /// Other namespaces whose backups, in this bucket and prefix, may be imported and restored in
    /// this namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        inner(length(max = 63), regex(pattern = "^[a-z0-9][-a-z0-9]*$"))
    )]
    pub import_from: Vec<String>,
    /// If this is set, the store is synced at this interval, in seconds, as with `kubectl pg store
    /// sync`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 60, max = text::MAX_SECONDS))]
    pub sync_interval_seconds: Option<i64>,
    /// Settings for the pods of the Jobs that use this store.
    #[serde(default)]
    pub pod: PodSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeysSecret {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The names of the keys in the Secret, for S3.
    #[serde(default)]
    pub keys: AccessKeys,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AccessKeys {
    /// The key that holds the access key ID.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub access_key_id: String,
    /// The key that holds the secret access key.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub secret_access_key: String,
    /// The key that holds the session token. The Secret does not need to have one.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub session_token: String,
}

impl Default for AccessKeys {
    fn default() -> Self {
        Self {
            access_key_id: "AWS_ACCESS_KEY_ID".into(),
            secret_access_key: "AWS_SECRET_ACCESS_KEY".into(),
            session_token: "AWS_SESSION_TOKEN".into(),
        }
    }
}

impl BackupStoreSpec {
    /// The folder that holds all its backups.
    pub fn root(&self) -> Result<StoreUrl, Failure> {
        let prefix = self.prefix.as_deref().unwrap_or_default();
        StoreUrl::new(self.provider, &self.bucket, prefix)
    }

    /// As [`Self::root`], for a caller that knows only S3.
    pub fn url(&self) -> Result<S3Url, Failure> {
        self.root()?.to_string().parse()
    }

    pub fn validate(&self) -> Result<(), Failure> {
        self.root()?;
        self.require_settings_of_its_provider()?;
        self.encryption.validate()?;
        if let Some(proxy) = &self.proxy {
            check_endpoint(proxy).map_err(|failure| Failure {
                cause: failure.cause.replace("endpoint", "proxy"),
                ..failure
            })?;
        }
        if let Some(endpoint) = &self.endpoint {
            check_endpoint(endpoint)?;
        }
        Ok(())
    }

    fn require_settings_of_its_provider(&self) -> Result<(), Failure> {
        let has_settings_of_s3 = self.addressing.is_some()
            || self.storage_class.is_some()
            || self.encryption.server_side.is_some();
        let (cause, hint) = match self.provider {
            Provider::S3 if self.account.is_some() => (
                "only a store in Azure has an account",
                "leave it out, or write the URL as az://CONTAINER/PREFIX",
            ),
            Provider::Azure if has_settings_of_s3 => (
                "addressing, a storage class and server-side encryption are only for S3",
                "leave them out: Azure takes the tier and the encryption from the account",
            ),
            Provider::Azure if self.secret.is_none() && self.account.is_none() => (
                "a store with a workload identity must name its storage account",
                "add --account NAME",
            ),
            _ => return Ok(()),
        };
        Err(Failure::new(Reason::InvalidConfiguration, cause, hint))
    }
}

impl BackupStore {
    pub fn admit_backup(&self) -> Result<(), Failure> {
        if self.spec.mode != StoreMode::ReadOnly {
            return Ok(());
        }
        Err(Failure::new(
            Reason::NotAllowed,
            format!("store {:?} is read-only", self.name_any()),
            "back up to another store, or have an admin change its spec.mode",
        ))
    }

    /// Fails unless the backups that `namespace` wrote may be read through this store.
    pub fn admit_import(&self, namespace: &str) -> Result<(), Failure> {
        let is_own = self.metadata.namespace.as_deref() == Some(namespace);
        if is_own
            || self
                .spec
                .import_from
                .iter()
                .any(|allowed| allowed == namespace)
        {
            return Ok(());
        }
        let name = self.name_any();
        let own_namespace = self.namespace().unwrap_or_default();
        let mut import_from = self.spec.import_from.clone();
        import_from.push(namespace.into());
        let patch = serde_json::json!({"spec": {"importFrom": import_from}});
        Err(Failure::new(
            Reason::NotAllowed,
            format!("store {name:?} does not allow backups of namespace {namespace:?}"),
            format!(
                "have an admin run: kubectl patch pgstore {name} -n {own_namespace} \
                 --type merge -p '{patch}'"
            ),
        ))
    }

    /// Fails unless `installation` may delete the data of a backup in this store. The executor
    /// checks this again, against what is recorded in the bucket.
    pub fn admit_deletion(
        &self,
        backup: &Backup,
        installation: Option<&str>,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let refuse = |cause: String, hint: &str| Err(Failure::new(Reason::NotAllowed, cause, hint));
        let store = self.name_any();
        let name = backup.name_any();
        let taken_by = backup
            .status
            .as_ref()
            .and_then(|status| status.installation.as_deref());
        let minimum = self.spec.minimum_age_seconds.unwrap_or_default();
        let age = now.duration_since(backup.started_at());
        if backup.spec.keep {
            let namespace = backup.namespace().unwrap_or_default();
            refuse(
                format!("backup {name:?} is pinned"),
                &format!(
                    "to remove the pin: kubectl pg backup keep {name} --release -n {namespace}"
                ),
            )
        } else if self.spec.mode != StoreMode::ReadWrite {
            refuse(
                format!("store {store:?} is {}", self.spec.mode),
                "let the bucket's lifecycle rules remove old backups",
            )
        } else if backup.is_foreign() {
            refuse(
                format!("backup {name:?} is in another namespace's folder"),
                "delete it from that namespace",
            )
        } else if installation.is_some() && taken_by != installation {
            Err(of_another_installation(taken_by))
        } else if minimum > 0 && age < SignedDuration::from_secs(minimum) {
            let cause = format!(
                "store {store:?} deletes nothing younger than {}",
                text::duration(minimum)
            );
            refuse(cause, "wait until the backup is that old")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_slash_does_not_change_a_url() {
        for (typed, meant) in [
            ("s3://b", "s3://b/x"),
            ("s3://b/", "s3://b/x"),
            ("s3://b/p/q/", "s3://b/p/q/x"),
        ] {
            assert_eq!(typed.parse::<S3Url>().unwrap().join("x").to_string(), meant);
        }
    }

    #[test]
    fn a_url_that_could_leave_its_folder_is_refused() {
        for (url, cause) in [
            ("b/p", "s3://"),
            ("s3://", "bucket"),
            ("s3://b/../c", "plain path"),
            ("s3://k:s@b", "bucket"),
        ] {
            assert!(
                url.parse::<S3Url>().unwrap_err().cause.contains(cause),
                "{url}"
            );
        }
    }

    #[test]
    fn an_endpoint_needs_a_scheme_and_has_no_login() {
        assert!(check_endpoint("http://minio:9000").is_ok());
        assert!(
            check_endpoint("minio:9000")
                .unwrap_err()
                .cause
                .contains("http://")
        );
        assert_eq!(
            check_endpoint("https://key:secret@minio")
                .unwrap_err()
                .cause,
            "the endpoint has a login in it"
        );
    }
}
