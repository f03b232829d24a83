//! Setting up an S3 client, from a store's settings or from the environment.

use std::sync::Arc;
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
    SharedHttpClient, StalledStreamProtectionConfig,
};
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use openssl::x509::X509;
use pg_core::credential::Credential;
use pg_core::store::{Addressing, check_endpoint, default_region};
use pg_core::{Failure, Reason, Result};

use super::client::{S3Client, WriteOptions};
use crate::store::limits::{CONNECT_TIMEOUT, Limits};

/// A cloud's identity agent is on the node, at one of these addresses, where no proxy can reach it.
const NEVER_BY_PROXY: &str = "169.254.0.0/16,fd00:ec2::/32";

pub struct S3Settings {
    /// `None` for AWS.
    pub endpoint: Option<String>,
    pub addressing: Option<Addressing>,
    pub region: String,
    /// Certificates in PEM, which are trusted as well as the public authorities.
    pub ca: Option<String>,
    pub proxy: Option<String>,
    /// Without one, the SDK looks for a cloud identity.
    pub access_key: Option<AccessKey>,
    /// `AES256` or `aws:kms`.
    pub server_side_encryption: Option<String>,
    pub kms_key_id: Option<String>,
    pub storage_class: Option<String>,
}

/// Read for each request, so that rotated keys are picked up.
#[derive(Debug)]
pub struct AccessKey {
    pub id: Credential,
    pub secret: Credential,
    /// Empty if there is none.
    pub session_token: Credential,
}

impl S3Client {
    /// From the usual `AWS_*` and proxy variables, and the AWS files.
    pub async fn from_environment(patience: Duration) -> Result<Self> {
        // The default chain would end by asking the instance metadata address.
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new())
            .or_else(Region::new(default_region()));
        let mut trusted = TrustStore::default();
        if let Some(file) = std::env::var_os("AWS_CA_BUNDLE") {
            let pem = std::fs::read_to_string(file).unwrap_or_default();
            trust(&mut trusted, &pem, "AWS_CA_BUNDLE")?;
        }
        let http = http_client(trusted, ProxyConfig::from_env(), patience)?;
        let loader = aws_config::defaults(BehaviorVersion::latest());
        let shared = loader.region(region).http_client(http).load().await;
        let s3_endpoint = std::env::var("AWS_ENDPOINT_URL_S3").ok();
        let endpoint = s3_endpoint.as_deref().or(shared.endpoint_url());
        Self::build(Builder::from(&shared), endpoint, None, patience)
    }

    pub async fn from_settings(settings: S3Settings, patience: Duration) -> Result<Self> {
        let proxy = match &settings.proxy {
            Some(url) => ProxyConfig::all(url)
                .map_err(Failure::internal)?
                .no_proxy(NEVER_BY_PROXY),
            None => ProxyConfig::from_env(),
        };
        let mut trusted = TrustStore::default();
        if let Some(pem) = &settings.ca {
            trust(&mut trusted, pem, "the store's CA")?;
        }
        let http = http_client(trusted, proxy, patience)?;
        let region = Region::new(settings.region);
        let config = match settings.access_key {
            Some(access_key) => {
                // A key that cannot be read has a clearer message here than within a request.
                access_key.read()?;
                Builder::new()
                    .behavior_version(BehaviorVersion::latest())
                    .region(region)
                    .http_client(http)
                    .credentials_provider(access_key)
                    .identity_cache(IdentityCache::no_cache())
            }
            None => {
                let loader = aws_config::defaults(BehaviorVersion::latest());
                let shared = loader.region(region).http_client(http).load().await;
                Builder::from(&shared)
            }
        };
        let endpoint = settings.endpoint.as_deref();
        let mut client = Self::build(config, endpoint, settings.addressing, patience)?;
        client.write_options = WriteOptions {
            server_side_encryption: settings.server_side_encryption.as_deref().map(Into::into),
            kms_key_id: settings.kms_key_id,
            storage_class: settings.storage_class.as_deref().map(Into::into),
        };
        Ok(client)
    }

    fn build(
        config: Builder,
        endpoint: Option<&str>,
        addressing: Option<Addressing>,
        patience: Duration,
    ) -> Result<Self> {
        if let Some(endpoint) = endpoint {
            check_endpoint(endpoint)?;
        }
        let is_path_style = match addressing {
            Some(addressing) => addressing == Addressing::Path,
            None => endpoint.is_some(),
        };
        let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT);
        let limits = Limits::with_patience(patience);
        // For an upload, the SDK stops watching once the body is sent. So `silence` watches those.
        let stalls = StalledStreamProtectionConfig::enabled()
            .upload_enabled(false)
            .grace_period(limits.silence);
        let mut config = config
            // The SDK's own retries draw on a budget, which an outage uses up.
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts.build())
            .stalled_stream_protection(stalls.build())
            .force_path_style(is_path_style)
            // Several S3-compatible stores refuse the newer checksum headers. The signature covers
            // the SHA-256 of each body that we send, and our own hashes cover what we read.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        config.set_endpoint_url(endpoint.map(Into::into));
        Ok(Self {
            sdk: aws_sdk_s3::Client::from_conf(config.build()),
            endpoint: endpoint.unwrap_or("AWS").into(),
            limits,
            write_options: WriteOptions::default(),
            wants_md5: Arc::default(),
        })
    }
}

/// `source` says where the certificates are from, for a message.
fn trust(trusted: &mut TrustStore, pem: &str, source: &str) -> Result<()> {
    // The SDK panics on PEM that it cannot read, so it gets only what OpenSSL has written.
    let certificates = X509::stack_from_pem(pem.as_bytes()).unwrap_or_default();
    if certificates.is_empty() {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!("{source} has no certificate in PEM"),
            "check what it holds",
        ));
    }
    for certificate in certificates {
        trusted.add_pem_certificate(certificate.to_pem().map_err(Failure::internal)?);
    }
    Ok(())
}

fn http_client(
    trusted: TrustStore,
    proxy: ProxyConfig,
    patience: Duration,
) -> Result<SharedHttpClient> {
    // When one connection turns out to be half-open, the idle ones may be too. They have expired by
    // the time that the request is sent again.
    let idle_timeout = Limits::with_patience(patience).silence / 2;
    let context = TlsContext::builder()
        .with_trust_store(trusted)
        .build()
        .map_err(Failure::internal)?;
    let client = aws_smithy_http_client::Builder::new().build_with_connector_fn(
        move |settings, components| {
            let mut builder = Connector::builder()
                .proxy_config(proxy.clone())
                .pool_idle_timeout(idle_timeout);
            builder.set_connector_settings(settings.cloned());
            builder.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            builder
                .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                .tls_context(context.clone())
                .build()
        },
    );
    Ok(client)
}

impl AccessKey {
    fn read(&self) -> Result<Credentials> {
        let id = self.id.read()?;
        let secret = self.secret.read()?;
        let session_token = match self.session_token.read()?.trim() {
            "" => None,
            token => Some(token.to_owned()),
        };
        Ok(Credentials::new(
            id.trim(),
            secret.trim(),
            session_token,
            None,
            "Secret",
        ))
    }
}

impl ProvideCredentials for AccessKey {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::ready(self.read().map_err(CredentialsError::provider_error))
    }
}
