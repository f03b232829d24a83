//! A client of one storage account, which sends each request until the service answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use object_store::azure::{AzureCredentialProvider, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::{ClientOptions, RetryConfig};
use pg_core::store::{StoreUrl, check_endpoint};
use pg_core::{Failure, Reason, Result};

use super::credentials::Variables;
use super::errors::{self, Silence};
use super::transport::Transport;
use crate::store::limits::{CONNECT_TIMEOUT, Limits, is_transient};

#[derive(Default)]
pub struct AzureSettings {
    /// Without one, it is read from `secret`.
    pub account: Option<String>,
    /// `None` for Azure's public cloud.
    pub endpoint: Option<String>,
    /// Certificates in PEM, which are trusted as well as the public authorities.
    pub ca: Option<String>,
    pub proxy: Option<String>,
    /// It has an account key or a SAS token. Without it, the pod's workload identity is used.
    pub secret: Option<Variables>,
}

#[derive(Clone)]
pub struct AzureClient {
    http: reqwest::Client,
    pub(super) account: String,
    /// With no slash at its end.
    pub(super) endpoint: String,
    pub(super) credentials: AzureCredentialProvider,
    pub(super) limits: Limits,
}

/// One try at a request.
pub(super) struct Attempt {
    pub blobs: MicrosoftAzure,
    pub transport: Transport,
}

impl AzureClient {
    /// From the `AZURE_*` and proxy variables.
    pub fn from_environment(patience: Duration) -> Result<Self> {
        let environment = Variables::of_environment();
        let settings = AzureSettings {
            account: environment.account()?,
            endpoint: environment.first(&["AZURE_STORAGE_ENDPOINT"])?,
            secret: environment.has_a_credential()?.then_some(environment),
            ..Default::default()
        };
        Self::from_settings(settings, patience)
    }

    pub fn from_settings(settings: AzureSettings, patience: Duration) -> Result<Self> {
        let account = account(&settings)?;
        let of_public_cloud = format!("https://{account}.blob.core.windows.net");
        let endpoint = settings.endpoint.as_ref().unwrap_or(&of_public_cloud);
        check_endpoint(endpoint)?;
        let limits = Limits::with_patience(patience);
        let http = http_client(&settings, limits)?;
        let credentials = match &settings.secret {
            Some(secret) => {
                secret.credential()?;
                Arc::new(secret.clone())
            }
            None => workload_identity(&account, &http, limits)?,
        };
        Ok(Self {
            http,
            account,
            endpoint: endpoint.trim_end_matches('/').into(),
            credentials,
            limits,
        })
    }

    /// Sends a request until the service answers it, or has been away for too long.
    pub(super) async fn send<T, F>(
        &self,
        verb: &str,
        url: &StoreUrl,
        request: impl Fn(Attempt) -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let silent_tries = AtomicU32::new(0);
        let attempt = || async {
            let attempt = self.attempt(url, silent_tries.load(Ordering::Relaxed))?;
            let result = Box::pin(request(attempt)).await;
            result.map_err(|error| {
                if errors::find::<Silence>(&error).is_some() {
                    silent_tries.fetch_add(1, Ordering::Relaxed);
                }
                errors::failure(verb, url, &self.endpoint, &error)
            })
        };
        self.limits.retry.run(is_transient, attempt).await
    }

    fn attempt(&self, url: &StoreUrl, silent_tries: u32) -> Result<Attempt> {
        let transport = Transport {
            http: self.http.clone(),
            silence: self.limits.silence_after(silent_tries),
        };
        let blobs = builder(&self.account, transport.clone())
            .with_endpoint(self.endpoint.clone())
            .with_container_name(&url.bucket)
            .with_credentials(self.credentials.clone())
            .build()
            .map_err(Failure::internal)?;
        Ok(Attempt { blobs, transport })
    }
}

/// Its own retries are off, so that [`Limits`] alone say when to give up.
fn builder(account: &str, transport: Transport) -> MicrosoftAzureBuilder {
    let no_retries = RetryConfig {
        max_retries: 0,
        ..Default::default()
    };
    MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_retry(no_retries)
        .with_client_options(ClientOptions::new().with_allow_http(true))
        .with_http_connector(transport)
}

fn account(settings: &AzureSettings) -> Result<String> {
    let account = match (&settings.account, &settings.secret) {
        (None, Some(secret)) => secret.account()?,
        (given, _) => given.clone(),
    };
    // It becomes a part of a host name.
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let cause = match account {
        Some(name) if is_plain(&name) => return Ok(name),
        Some(_) => "the storage account's name has more than letters and digits",
        None => "the storage account is not named",
    };
    let hint = "give its name in AZURE_STORAGE_ACCOUNT, or in the store's --account";
    Err(Failure::new(Reason::InvalidConfiguration, cause, hint))
}

fn http_client(settings: &AzureSettings, limits: Limits) -> Result<reqwest::Client> {
    // When one connection turns out to be half-open, the idle ones may be too.
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(limits.silence / 2);
    if let Some(proxy) = &settings.proxy {
        builder = builder.proxy(reqwest::Proxy::all(proxy).map_err(Failure::internal)?);
    }
    if let Some(pem) = &settings.ca {
        let trusted = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
        if trusted.is_empty() {
            let cause = "the store's CA has no certificate in PEM";
            let hint = "check what it holds";
            return Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        }
        builder = builder.tls_certs_merge(trusted);
    }
    builder.build().map_err(Failure::internal)
}

/// From the variables that AKS gives to a pod. The metadata address is never asked.
fn workload_identity(
    account: &str,
    http: &reqwest::Client,
    limits: Limits,
) -> Result<AzureCredentialProvider> {
    let environment = Variables::of_environment();
    let required = |name: &str| {
        environment.first(&[name])?.ok_or_else(|| {
            Failure::new(
                Reason::StoreAccessDenied,
                format!("there are no Azure credentials: {name} is not set"),
                "give AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, or a service account that has \
                 a workload identity",
            )
        })
    };
    let transport = Transport {
        http: http.clone(),
        silence: limits.silence,
    };
    let authority = environment.first(&["AZURE_AUTHORITY_HOST"])?;
    let authority = authority
        .as_deref()
        .unwrap_or("https://login.microsoftonline.com");
    let store = builder(account, transport)
        .with_container_name("unused")
        .with_credential_type("workload_identity")
        .with_federated_token_file(required("AZURE_FEDERATED_TOKEN_FILE")?)
        .with_client_id(required("AZURE_CLIENT_ID")?)
        .with_tenant_id(required("AZURE_TENANT_ID")?)
        .with_authority_host(authority.trim_end_matches('/'))
        .build()
        .map_err(Failure::internal)?;
    Ok(store.credentials().clone())
}
