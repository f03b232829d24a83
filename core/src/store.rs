//! Where a store is, and what may be done in it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, Reason};

/// A folder in a bucket, written `s3://BUCKET/KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Url {
    pub bucket: String,
    /// With no slash at either end. Empty for the top of the bucket.
    pub key: String,
}

impl S3Url {
    pub fn new(bucket: &str, key: &str) -> Result<Self, Failure> {
        let invalid =
            |cause: String, hint| Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        if bucket.is_empty()
            || !bucket
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        {
            return invalid(
                "the bucket's name is not valid".into(),
                "it has only letters, digits, '-', '.' and '_'",
            );
        }
        let key = key.trim_matches('/');
        let is_bad =
            |part: &str| matches!(part, "" | "." | "..") || part.chars().any(char::is_control);
        if !key.is_empty() && key.split('/').any(is_bad) {
            return invalid(
                format!("the prefix {key:?} is not a plain path"),
                "leave out '//', '.' and '..'",
            );
        }
        Ok(Self {
            bucket: bucket.into(),
            key: key.into(),
        })
    }

    pub fn join(&self, path: &str) -> Self {
        let key = if self.key.is_empty() {
            path.into()
        } else {
            format!("{}/{path}", self.key)
        };
        Self {
            bucket: self.bucket.clone(),
            key,
        }
    }
}

impl FromStr for S3Url {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let Some(rest) = text.strip_prefix("s3://") else {
            let hint =
                "write s3://BUCKET or s3://BUCKET/PREFIX; a service's own address is its endpoint";
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                "the URL does not start with s3://",
                hint,
            ));
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        Self::new(bucket, key)
    }
}

impl fmt::Display for S3Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "s3://{}{}{}",
            self.bucket,
            if self.key.is_empty() { "" } else { "/" },
            self.key
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Provider {
    #[default]
    S3,
    Azure,
}

impl Provider {
    pub fn is_s3(&self) -> bool {
        *self == Self::S3
    }

    fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3://",
            Self::Azure => "az://",
        }
    }
}

/// A folder in any kind of store: `s3://BUCKET/KEY`, or `az://CONTAINER/KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreUrl {
    pub provider: Provider,
    /// In Azure, the container.
    pub bucket: String,
    /// With no slash at either end. Empty for the top of the bucket.
    pub key: String,
}

impl StoreUrl {
    pub fn new(provider: Provider, bucket: &str, key: &str) -> Result<Self, Failure> {
        if provider == Provider::Azure && (bucket.contains('?') || key.contains('?')) {
            return Err(has_a_query("URL"));
        }
        let S3Url { bucket, key } = S3Url::new(bucket, key)?;
        Ok(Self {
            provider,
            bucket,
            key,
        })
    }
}

impl FromStr for StoreUrl {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        for provider in [Provider::S3, Provider::Azure] {
            if let Some(rest) = text.strip_prefix(provider.scheme()) {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                return Self::new(provider, bucket, key);
            }
        }
        Err(Failure::new(
            Reason::InvalidConfiguration,
            "the URL does not start with s3:// or az://",
            "write s3://BUCKET/PREFIX or az://CONTAINER/PREFIX; a service's own address is its \
             endpoint",
        ))
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.key.is_empty() { "" } else { "/" };
        let scheme = self.provider.scheme();
        write!(f, "{scheme}{}{slash}{}", self.bucket, self.key)
    }
}

/// The value is never repeated, because Azure's portal shows a SAS token as the end of a URL.
fn has_a_query(subject: &str) -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        format!("the {subject} has a '?' in it"),
        "leave out all from there on; a SAS token belongs in the Secret's AZURE_STORAGE_SAS_TOKEN",
    )
}

pub fn check_endpoint(endpoint: &str) -> Result<(), Failure> {
    let cause = match url::Url::parse(endpoint) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            "the endpoint has a login in it"
        }
        Ok(url) if url.query().is_some() => return Err(has_a_query("endpoint")),
        Ok(url) if matches!(url.scheme(), "http" | "https") && endpoint.trim() == endpoint => {
            return Ok(());
        }
        _ => "the endpoint is not an http:// or https:// URL",
    };
    Err(Failure::new(
        Reason::InvalidConfiguration,
        cause,
        "write it as https://HOST or http://HOST:PORT",
    ))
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
pub enum Addressing {
    Path,
    VirtualHost,
}

pub fn default_region() -> String {
    "us-east-1".into()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sas_token_in_an_address_is_refused_and_not_repeated() {
        let failures = [
            "az://box/pg?sv=1&sig=hid//den"
                .parse::<StoreUrl>()
                .unwrap_err(),
            "az://box?sv=1&sig=hidden".parse::<StoreUrl>().unwrap_err(),
            check_endpoint("https://a.blob.core.windows.net/?sv=1&sig=hidden").unwrap_err(),
        ];
        for failure in failures {
            let message = failure.to_string();
            assert!(
                message.contains("SAS token") && !message.contains("hid"),
                "{message}"
            );
        }
    }
}
