//! One container, and the requests that `object_store` lacks or gets wrong.

use http::Method;
use object_store::ListResult;
use object_store::azure::{AzureAuthorizer, AzureCredential};
use object_store::client::{HttpRequestBody, HttpResponse, HttpService};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use pg_core::store::{Provider, StoreUrl};
use pg_core::{Failure, Result};

use super::client::{Attempt, AzureClient};
use super::errors;
use crate::store::interface;

#[derive(Clone)]
pub(super) struct Container {
    pub client: AzureClient,
    pub name: String,
}

/// `Path::from` would escape the `%` in a database's folder a second time.
pub(super) fn path(key: &str) -> Result<Path> {
    Path::parse(key).map_err(Failure::internal)
}

impl Container {
    pub fn store_url(&self, key: &str) -> StoreUrl {
        StoreUrl {
            provider: Provider::Azure,
            bucket: self.name.clone(),
            key: key.to_owned(),
        }
    }

    pub async fn send<T, F>(
        &self,
        verb: &str,
        key: &str,
        request: impl Fn(Attempt) -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.client.send(verb, &self.store_url(key), request).await
    }

    pub fn address(&self, key: &str) -> object_store::Result<reqwest::Url> {
        let mut address = reqwest::Url::parse(&self.client.endpoint).map_err(errors::wrap)?;
        if let Ok(mut segments) = address.path_segments_mut() {
            segments
                .pop_if_empty()
                .push(&self.name)
                .extend(key.split('/'));
        }
        Ok(address)
    }

    /// A request with no body, of a kind that `object_store` lacks.
    pub async fn request(
        &self,
        attempt: &Attempt,
        method: Method,
        key: &str,
        headers: impl FnOnce(&AzureCredential) -> Vec<(&'static str, String)>,
    ) -> object_store::Result<HttpResponse> {
        let credential = self.client.credentials.get_credential().await?;
        let mut request = http::Request::builder()
            .method(method)
            .uri(self.address(key)?.as_str());
        for (name, value) in headers(&credential) {
            request = request.header(name, value);
        }
        let mut request = request
            .body(HttpRequestBody::empty())
            .map_err(errors::wrap)?;
        AzureAuthorizer::new(&credential, &self.client.account).try_authorize(&mut request)?;
        attempt.transport.call(request).await.map_err(errors::wrap)
    }

    /// The paths within a folder that start with `prefix`. `paths_of` picks them from a page.
    pub async fn list(
        &self,
        folder: &str,
        prefix: &str,
        delimiter: Option<&'static str>,
        paths_of: fn(ListResult) -> Vec<Path>,
    ) -> Result<Vec<String>> {
        let folder_prefix = interface::join(folder, "");
        // `object_store` leaves out a blob whose name is the whole prefix, so less is asked for.
        let mut shorter = prefix.to_owned();
        shorter.pop();
        let asked = &format!("{folder_prefix}{shorter}");
        let mut options = PaginatedListOptions {
            delimiter: delimiter.map(Into::into),
            ..Default::default()
        };
        let mut paths = Vec::new();
        loop {
            let request = |attempt: Attempt| {
                let options = options.clone();
                async move { attempt.blobs.list_paginated(Some(asked), options).await }
            };
            let page = self.send("list", folder, request).await?;
            for found in paths_of(page.result) {
                if let Some(path) = found.as_ref().strip_prefix(&folder_prefix)
                    && path.starts_with(prefix)
                {
                    paths.push(path.to_owned());
                }
            }
            if page.page_token.is_none() {
                return Ok(paths);
            }
            options.page_token = page.page_token;
        }
    }
}
