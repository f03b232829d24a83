//! An account key or a SAS token, under the names that Azure's own tools give them.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::azure::{AzureAccessKey, AzureCredential, split_sas};
use pg_core::{Failure, Reason, Result};

const ACCOUNT: [&str; 2] = ["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"];
const KEY: [&str; 3] = [
    "AZURE_STORAGE_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
];
const SAS_TOKEN: [&str; 2] = ["AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"];

type Lookup = dyn Fn(&str) -> Result<Option<String>> + Send + Sync;

/// The keys of a Secret, or the environment. They are read for each request, so that a rotated key
/// is picked up.
#[derive(Clone)]
pub struct Variables {
    /// Where they are, for a message.
    pub(super) source: String,
    lookup: Arc<Lookup>,
}

/// Never shows a value.
impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl Variables {
    pub fn new(
        source: String,
        lookup: impl Fn(&str) -> Result<Option<String>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            source,
            lookup: Arc::new(lookup),
        }
    }

    pub(super) fn of_environment() -> Self {
        Self::new(
            "the environment".into(),
            |name| Ok(std::env::var(name).ok()),
        )
    }

    /// The value of the first of these that has one.
    pub(super) fn first(&self, names: &[&str]) -> Result<Option<String>> {
        for name in names {
            let value = (self.lookup)(name)?.unwrap_or_default();
            if !value.trim().is_empty() {
                return Ok(Some(value.trim().into()));
            }
        }
        Ok(None)
    }

    pub(super) fn account(&self) -> Result<Option<String>> {
        self.first(&ACCOUNT)
    }

    pub(super) fn has_a_credential(&self) -> Result<bool> {
        Ok(self.first(&KEY)?.is_some() || self.first(&SAS_TOKEN)?.is_some())
    }

    pub(super) fn credential(&self) -> Result<AzureCredential> {
        let source = &self.source;
        let invalid = |cause: String, hint| Failure::new(Reason::InvalidConfiguration, cause, hint);
        if let Some(key) = self.first(&KEY)? {
            let key = AzureAccessKey::try_new(&key).map_err(|_| {
                let hint = "copy the key alone, and not the connection string";
                invalid(format!("the account key in {source} is not base64"), hint)
            })?;
            return Ok(AzureCredential::AccessKey(key));
        }
        let Some(token) = self.first(&SAS_TOKEN)? else {
            let cause = format!("{source} has neither {} nor {}", KEY[0], SAS_TOKEN[0]);
            return Err(invalid(cause, "add one of them"));
        };
        // The portal also shows the token as the end of a URL.
        let query = token.rsplit('?').next().unwrap_or_default();
        match split_sas(query) {
            Ok(pairs) if pairs.iter().any(|(name, _)| name == "sig") => {
                Ok(AzureCredential::SASToken(pairs))
            }
            _ => Err(invalid(
                format!("the SAS token in {source} has no signature"),
                "copy the whole token, which has sv= and sig= in it",
            )),
        }
    }
}

#[async_trait]
impl CredentialProvider for Variables {
    type Credential = AzureCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AzureCredential>> {
        self.credential().map(Arc::new).map_err(super::errors::wrap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credential(name: &'static str, value: &'static str) -> Result<AzureCredential> {
        let lookup = move |asked: &str| Ok((asked == name).then(|| value.to_owned()));
        Variables::new("the Secret".into(), lookup).credential()
    }

    #[test]
    fn a_token_is_taken_as_the_portal_shows_it() {
        let pairs = vec![("sv".into(), "1".into()), ("sig".into(), "a+b=".into())];
        for typed in [
            "sv=1&sig=a%2Bb%3D",
            "?sv=1&sig=a%2Bb%3D\n",
            "https://a.blob.core.windows.net/c?sv=1&sig=a%2Bb%3D",
        ] {
            let found = credential(SAS_TOKEN[0], typed).unwrap();
            assert_eq!(found, AzureCredential::SASToken(pairs.clone()), "{typed}");
        }
    }

    #[test]
    fn a_wrong_value_is_named_and_never_repeated() {
        for (name, value, cause) in [
            (KEY[0], "AccountName=a;AccountKey=hidden", "not base64"),
            (SAS_TOKEN[0], "sv=hidden", "no signature"),
            (
                "AWS_SECRET_ACCESS_KEY",
                "hidden",
                "neither AZURE_STORAGE_KEY",
            ),
        ] {
            let message = credential(name, value).unwrap_err().to_string();
            assert!(
                message.contains(cause) && !message.contains("hidden"),
                "{message}"
            );
        }
    }
}
