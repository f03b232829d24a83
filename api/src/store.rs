//! BackupStore: a bucket, how to reach it, and the settings of the pods that do.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::SettingsStatus;
use crate::names::{OBJECT_NAME, SECRET_KEY};
use crate::{Failure, Reason};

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
    doc = "An S3 bucket that holds backups. Whoever can write one can read the namespace's Secrets.",
    printcolumn(name = "Bucket", type_ = "string", json_path = ".spec.bucket"),
    printcolumn(name = "Prefix", type_ = "string", json_path = ".spec.prefix"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".spec.endpoint", priority = "1"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.secret) || has(self.serviceAccountName)",
    "message": "a store needs a secret with access keys, or a serviceAccountName with a cloud identity"
}]))]
pub struct BackupStoreSpec {
    /// The bucket's name. It must exist.
    #[schemars(length(min = 1, max = 255))]
    pub bucket: String,
    /// A folder in the bucket. Backups go to PREFIX/NAMESPACE/CONNECTION/.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 400))]
    pub prefix: Option<String>,
    /// The URL of an S3-compatible service, which is addressed path-style. Leave it out for AWS.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 400))]
    pub endpoint: Option<String>,
    /// The bucket's region.
    #[serde(default = "default_region")]
    #[schemars(length(max = 63), regex(pattern = r"^[-_a-zA-Z0-9]+$"))]
    pub region: String,
    /// The Secret, in this namespace, that has the access keys. Without it the AWS SDK looks for a cloud identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<KeysSecret>,
    /// An existing service account for the Jobs, in place of the one that the controller makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub service_account_name: Option<String>,
    /// `AppendOnly` never deletes an object, not even a failed attempt's. `ReadOnly` serves restores alone.
    #[serde(default)]
    pub mode: StoreMode,
    /// Settings for the pods of the Jobs that use this store.
    #[serde(default)]
    pub pod: PodSettings,
}

pub fn default_region() -> String {
    "us-east-1".into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeysSecret {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// Which of the Secret's keys holds what.
    #[serde(default)]
    pub keys: AccessKeys,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AccessKeys {
    /// The key of the access key's id.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub access_key_id: String,
    /// The key of the secret access key.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub secret_access_key: String,
    /// The key of the session token, which the Secret need not have.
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

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum StoreMode {
    #[default]
    ReadWrite,
    AppendOnly,
    ReadOnly,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// The image to run. By default, the controller's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,
    /// By default a pod requests 100m of CPU and 128Mi of memory, and is limited to 512Mi. A memory request or
    /// limit that is given alone serves as both, and so does a CPU limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// As a container's `resources.requests`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    pub requests: BTreeMap<String, Amount>,
    /// As a container's `resources.limits`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    pub limits: BTreeMap<String, Amount>,
}

/// A Kubernetes quantity. People write `cpu: 2` as often as `cpu: "2"`.
pub type Amount = IntOrString;

fn quantities(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "object",
        "additionalProperties": {
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": i32::MAX,
            "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$"
        }
    })
}

/// A folder in a bucket, written `s3://BUCKET/KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Url {
    pub bucket: String,
    /// With no slash at either end. Empty for the top of the bucket.
    pub key: String,
}

impl S3Url {
    pub fn new(bucket: &str, key: &str) -> Result<Self, Failure> {
        let invalid = |cause: String, hint| Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        if bucket.is_empty() || !bucket.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)) {
            return invalid("the bucket's name is not valid".into(), "it has only letters, digits, '-', '.' and '_'");
        }
        let key = key.trim_matches('/');
        let is_bad = |part: &str| matches!(part, "" | "." | "..") || part.chars().any(char::is_control);
        if !key.is_empty() && key.split('/').any(is_bad) {
            return invalid(format!("the prefix {key:?} is not a plain path"), "leave out '//', '.' and '..'");
        }
        Ok(Self { bucket: bucket.into(), key: key.into() })
    }

    pub fn join(&self, path: &str) -> Self {
        let key = if self.key.is_empty() { path.into() } else { format!("{}/{path}", self.key) };
        Self { bucket: self.bucket.clone(), key }
    }
}

impl FromStr for S3Url {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let Some(rest) = text.strip_prefix("s3://") else {
            let hint = "write s3://BUCKET or s3://BUCKET/PREFIX; a service's own address is its endpoint";
            return Err(Failure::new(Reason::InvalidConfiguration, "the URL does not start with s3://", hint));
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        Self::new(bucket, key)
    }
}

impl fmt::Display for S3Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}{}{}", self.bucket, if self.key.is_empty() { "" } else { "/" }, self.key)
    }
}

pub fn check_endpoint(endpoint: &str) -> Result<(), Failure> {
    let cause = match url::Url::parse(endpoint) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => "the endpoint has a login in it",
        Ok(url) if matches!(url.scheme(), "http" | "https") && endpoint.trim() == endpoint => return Ok(()),
        _ => "the endpoint is not an http:// or https:// URL",
    };
    Err(Failure::new(Reason::InvalidConfiguration, cause, "write it as https://HOST or http://HOST:PORT"))
}

impl BackupStoreSpec {
    pub fn url(&self) -> Result<S3Url, Failure> {
        S3Url::new(&self.bucket, self.prefix.as_deref().unwrap_or_default())
    }

    pub fn validate(&self) -> Result<(), Failure> {
        self.url()?;
        self.endpoint.as_deref().map_or(Ok(()), check_endpoint)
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_slash_does_not_change_a_url() {
        for (typed, meant) in [("s3://b", "s3://b/x"), ("s3://b/", "s3://b/x"), ("s3://b/p/q/", "s3://b/p/q/x")] {
            assert_eq!(typed.parse::<S3Url>().unwrap().join("x").to_string(), meant);
        }
    }

    #[test]
    fn a_url_that_could_leave_its_folder_is_refused() {
        for (url, cause) in
            [("b/p", "s3://"), ("s3://", "bucket"), ("s3://b/../c", "plain path"), ("s3://k:s@b", "bucket")]
        {
            assert!(url.parse::<S3Url>().unwrap_err().cause.contains(cause), "{url}");
        }
    }

    #[test]
    fn an_endpoint_needs_a_scheme_and_has_no_login() {
        assert!(check_endpoint("http://minio:9000").is_ok());
        assert!(check_endpoint("minio:9000").unwrap_err().cause.contains("http://"));
        assert_eq!(check_endpoint("https://key:secret@minio").unwrap_err().cause, "the endpoint has a login in it");
    }
}
