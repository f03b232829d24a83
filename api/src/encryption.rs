//! How a store's backups are encrypted: by the executor with age, by the S3 service, or both.

use pg_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{OBJECT_NAME, SECRET_KEY};
pub use crate::released::in_encryption::*;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Encryption {
    /// The age public keys (age1...) that new backups are encrypted with. Any one of the matching
    /// private keys can decrypt a backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(length(max = 4000), regex(pattern = "^age1[a-z0-9]+$"))
    )]
    pub recipients: Vec<String>,
    /// The Secret that has the age private keys, one on each line. Only restores and verifications
    /// can read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<IdentitySecret>,
    /// The server-side encryption to request from the S3 service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_side: Option<ServerSide>,
    /// The KMS key for `aws:kms`. By default, the account's default key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub kms_key_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IdentitySecret {
    /// The name of a Secret in this namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key in the Secret that holds the private keys. By default, all keys of the Secret are
    /// read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    pub key: Option<String>,
}

#[derive(
    Clone,
    Copy,
    Debug,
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
pub enum ServerSide {
    #[serde(rename = "AES256")]
    #[strum(serialize = "AES256")]
    S3,
    #[serde(rename = "aws:kms")]
    #[strum(serialize = "aws:kms")]
    Kms,
}

impl Encryption {
    pub fn validate(&self) -> Result<(), Failure> {
        let looks_like_a_public_key = |key: &String| key.starts_with("age1") && key.len() >= 62;
        if !self.recipients.iter().all(looks_like_a_public_key) {
            return Err(not_a_recipient());
        }
        if self.kms_key_id.is_some() && self.server_side != Some(ServerSide::Kms) {
            let cause = "a KMS key is set, but server-side encryption is not aws:kms";
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                cause,
                "set encryption.serverSide to aws:kms",
            ));
        }
        Ok(())
    }
}
