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
    SharedHttpClient, StalledStreamProtectionConfig,
};
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use openssl::x509::X509;
use pg_api::store::{AccessKeys, Addressing, BackupStoreSpec, check_endpoint, default_region};
use pg_api::task::mounts;
use pg_api::{Failure, Reason};

use super::S3;
use crate::Result;
use crate::secret::MountedSecret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

impl S3 {
    /// From the usual `AWS_*` and proxy variables, and the AWS files.
    pub async fn from_environment() -> Result<Self> {
        // The default chain would end by asking the instance metadata address.
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new())
            .or_else(Region::new(default_region()));
        let bundle = std::env::var_os("AWS_CA_BUNDLE")
            .map(|file| std::fs::read_to_string(file).unwrap_or_default());
        let http = http_client(
            bundle.as_deref().map(|pem| (pem, "AWS_CA_BUNDLE")),
            ProxyConfig::from_env(),
        )?;
        let shared = aws_config::defaults(BehaviorVersion::latest())
            .region(region)
            .http_client(http)
            .load()
            .await;
        let own_endpoint = std::env::var("AWS_ENDPOINT_URL_S3").ok();
        Self::new(
            Builder::from(&shared),
            own_endpoint.as_deref().or(shared.endpoint_url()),
            None,
        )
    }

    pub async fn for_store(store: &BackupStoreSpec) -> Result<Self> {
        let region = Region::new(store.region.clone());
        let ca = store
            .ca
            .as_ref()
            .map(|ca| MountedSecret::new(&ca.name, mounts::STORE_CA).required(&ca.key))
            .transpose()?;
        // A pod's identity agent is on the node, at one of these addresses.
        let direct = |proxy: ProxyConfig| proxy.no_proxy("169.254.0.0/16,fd00:ec2::/32");
        let proxy = store
            .proxy
            .as_deref()
            .map_or(Ok(ProxyConfig::from_env()), |url| {
                ProxyConfig::all(url).map(direct)
            });
        let http = http_client(
            ca.as_deref().map(|pem| (pem, "the store's CA")),
            proxy.map_err(Failure::internal)?,
        )?;
        let config = match &store.secret {
            Some(secret) => {
                let keys = MountedKeys {
                    secret: MountedSecret::new(&secret.name, mounts::STORE),
                    keys: secret.keys.clone(),
                };
                keys.read()?;
                let config = Builder::new()
                    .behavior_version(BehaviorVersion::latest())
                    .region(region)
                    .http_client(http);
                config
                    .credentials_provider(keys)
                    .identity_cache(IdentityCache::no_cache())
            }
            None => Builder::from(
                &aws_config::defaults(BehaviorVersion::latest())
                    .region(region)
                    .http_client(http)
                    .load()
                    .await,
            ),
        };
        Ok(Self {
            server_side: store
                .encryption
                .server_side
                .map(|kind| kind.to_string().as_str().into()),
            kms_key: store.encryption.kms_key_id.clone(),
            storage_class: store.storage_class.as_deref().map(Into::into),
            ..Self::new(config, store.endpoint.as_deref(), store.addressing)?
        })
    }

    fn new(
        config: Builder,
        endpoint: Option<&str>,
        addressing: Option<Addressing>,
    ) -> Result<Self> {
        endpoint.map_or(Ok(()), check_endpoint)?;
        let mut config = config
            .retry_config(RetryConfig::disabled())
            .timeout_config(
                TimeoutConfig::builder()
                    .connect_timeout(CONNECT_TIMEOUT)
                    .build(),
            )
            .stalled_stream_protection(
                StalledStreamProtectionConfig::enabled()
                    .grace_period(Duration::from_secs(30))
                    .build(),
            )
            .force_path_style(
                addressing.map_or(endpoint.is_some(), |style| style == Addressing::Path),
            )
            // Several S3-compatible stores refuse the newer checksum headers. The signature covers each body's
            // SHA-256 on the way in, and our own hashes do on the way out.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        config.set_endpoint_url(endpoint.map(Into::into));
        let (client, endpoint) = (
            aws_sdk_s3::Client::from_conf(config.build()),
            endpoint.unwrap_or("AWS").into(),
        );
        let (server_side, kms_key, storage_class, wants_md5) = Default::default();
        Ok(Self {
            client,
            endpoint,
            is_patient: true,
            server_side,
            kms_key,
            storage_class,
            wants_md5,
        })
    }
}

/// `authority` is PEM that is trusted beside the public authorities, and where it is from.
fn http_client(authority: Option<(&str, &str)>, proxy: ProxyConfig) -> Result<SharedHttpClient> {
    let mut trusted = TrustStore::default();
    if let Some((pem, source)) = authority {
        // The SDK panics on PEM that it cannot read, so it gets only what OpenSSL has written.
        let certificates = X509::stack_from_pem(pem.as_bytes())
            .ok()
            .filter(|found| !found.is_empty())
            .ok_or_else(|| {
                Failure::new(
                    Reason::InvalidConfiguration,
                    format!("{source} has no certificate in PEM"),
                    "check what it holds",
                )
            })?;
        for certificate in certificates {
            trusted.add_pem_certificate(certificate.to_pem().map_err(Failure::internal)?);
        }
    }
    let context = TlsContext::builder()
        .with_trust_store(trusted)
        .build()
        .map_err(Failure::internal)?;
    Ok(
        aws_smithy_http_client::Builder::new().build_with_connector_fn(
            move |settings, components| {
                let mut builder = Connector::builder().proxy_config(proxy.clone());
                builder.set_connector_settings(settings.cloned());
                builder.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
                builder
                    .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                    .tls_context(context.clone())
                    .build()
            },
        ),
    )
}

/// Read for each request, so that rotated keys are picked up.
#[derive(Debug)]
struct MountedKeys {
    secret: MountedSecret,
    keys: AccessKeys,
}

impl MountedKeys {
    fn read(&self) -> Result<Credentials> {
        let (id, key) = (
            self.secret.required(&self.keys.access_key_id)?,
            self.secret.required(&self.keys.secret_access_key)?,
        );
        let token = self
            .secret
            .optional(&self.keys.session_token)?
            .map(|token| token.trim().to_owned());
        Ok(Credentials::new(
            id.trim(),
            key.trim(),
            token.filter(|token| !token.is_empty()),
            None,
            "Secret",
        ))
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
