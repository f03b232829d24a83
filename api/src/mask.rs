//! The masking rules of a connection. Every restore into it is masked with them.

use pg_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::OBJECT_NAME;

/// A larger file is stored compressed.
pub const MAX_PLAIN_BYTES: usize = 64 << 10;
/// The API server takes no object of more than 1.5 MiB.
pub const MAX_COMPRESSED_BYTES: usize = 1200 << 10;
const KEY_IN_THE_SECRET: &str = "key";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.rules) != has(self.compressedRules)",
    "message": "give either rules or compressedRules"
}]))]
pub struct Mask {
    /// The name of a Secret with at least 16 random bytes, in its only key or in the key `key`. The
    /// same key always gives the same masks.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub key_secret: String,
    /// The text of the rules file, which is YAML.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<String>,
    /// A large rules file, as `zstd -c FILE | base64` prints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compressed_rules: Option<String>,
}

impl Mask {
    /// Which of the Secret's keys holds the masking key.
    pub fn choose_key<'a>(secret: &str, keys: &'a [String]) -> Result<&'a str, Failure> {
        let named = keys.iter().find(|key| *key == KEY_IN_THE_SECRET);
        match (named, keys) {
            (Some(key), _) | (None, [key]) => Ok(key),
            _ => Err(Failure::new(
                Reason::InvalidConfiguration,
                format!("Secret {secret:?} has no key {KEY_IN_THE_SECRET:?}"),
                "put the masking key there, or into a Secret that has nothing else",
            )),
        }
    }
}
