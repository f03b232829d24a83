//! A client of either service.

use std::time::Duration;

use pg_core::store::{Provider, StoreUrl};
use pg_core::{Failure, Reason, Result};

use super::azure::AzureClient;
use super::location::Location;
use super::s3::S3Client;

pub enum Client {
    S3(S3Client),
    Azure(AzureClient),
}

impl Client {
    pub async fn from_environment(provider: Provider, patience: Duration) -> Result<Self> {
        Ok(match provider {
            Provider::S3 => Self::S3(S3Client::from_environment(patience).await?),
            Provider::Azure => Self::Azure(AzureClient::from_environment(patience)?),
        })
    }

    pub fn location(&self, url: &StoreUrl) -> Result<Location> {
        match (self, url.provider) {
            (Self::S3(client), Provider::S3) => Ok(client.location(url)),
            (Self::Azure(client), Provider::Azure) => Ok(client.location(url)),
            _ => Err(Failure::new(
                Reason::InvalidConfiguration,
                format!("{url} is at another provider than its store is now"),
                "add a store with the old settings, and sync it",
            )),
        }
    }
}
