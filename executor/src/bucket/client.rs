//! Setting up the S3 client, from a store's spec or from the environment.

use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{
    Builder, Credentials, IdentityCache, RequestChecksumCalculation, ResponseChecksumValidation,
    StalledStreamProtectionConfig,
};
use pg_api::store::{AccessKeys, BackupStoreSpec, check_endpoint, default_region};
use pg_api::task::mounts;

use super::S3;
use crate::Result;
use crate::secret::MountedSecret;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

impl S3 {
    /// From the usual `AWS_*` variables and files.
    pub async fn from_environment() -> Result<Self> {
        // The default chain would end by asking the instance metadata address.
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new())
            .or_else(Region::new(default_region()));
        let shared = aws_config::defaults(BehaviorVersion::latest()).region(region).load().await;
        let own_endpoint = std::env::var("AWS_ENDPOINT_URL_S3").ok();
        Self::new(Builder::from(&shared), own_endpoint.as_deref().or(shared.endpoint_url()))
    }

    pub async fn for_store(store: &BackupStoreSpec) -> Result<Self> {
        let region = Region::new(store.region.clone());
        let config = match &store.secret {
            Some(secret) => {
                let keys =
                    MountedKeys { secret: MountedSecret::new(&secret.name, mounts::STORE), keys: secret.keys.clone() };
                keys.read()?;
                let config = Builder::new().behavior_version(BehaviorVersion::latest()).region(region);
                config.credentials_provider(keys).identity_cache(IdentityCache::no_cache())
            }
            None => Builder::from(&aws_config::defaults(BehaviorVersion::latest()).region(region).load().await),
        };
        Self::new(config, store.endpoint.as_deref())
    }

    fn new(config: Builder, endpoint: Option<&str>) -> Result<Self> {
        let limits = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_attempt_timeout(Duration::from_secs(300));
        let mut config = config
            .retry_config(RetryConfig::standard().with_max_attempts(8))
            .timeout_config(limits.build())
            .stalled_stream_protection(
                StalledStreamProtectionConfig::enabled().grace_period(Duration::from_secs(30)).build(),
            )
            // Several S3-compatible stores refuse the newer checksum headers. The signature covers each body's
            // SHA-256 on the way in, and our own hashes do on the way out.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        if let Some(endpoint) = endpoint {
            check_endpoint(endpoint)?;
            config = config.endpoint_url(endpoint).force_path_style(true);
        }
        Ok(Self { client: aws_sdk_s3::Client::from_conf(config.build()), endpoint: endpoint.unwrap_or("AWS").into() })
    }
}

/// Read for each request, so that rotated keys are picked up.
#[derive(Debug)]
struct MountedKeys {
    secret: MountedSecret,
    keys: AccessKeys,
}

impl MountedKeys {
    fn read(&self) -> Result<Credentials> {
        let (id, key) =
            (self.secret.required(&self.keys.access_key_id)?, self.secret.required(&self.keys.secret_access_key)?);
        let token = self.secret.optional(&self.keys.session_token)?.map(|token| token.trim().to_owned());
        Ok(Credentials::new(id.trim(), key.trim(), token.filter(|token| !token.is_empty()), None, "Secret"))
    }
}

impl ProvideCredentials for MountedKeys {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::ready(self.read().map_err(CredentialsError::provider_error))
    }
}
