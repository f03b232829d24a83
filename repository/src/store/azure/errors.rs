//! From the errors of `object_store` to a reason, a cause and a hint. Its own messages are never
//! used, because they repeat a request's URL.

use std::error::Error;
use std::fmt;

use http::HeaderValue;
use object_store::client::HttpError;
use pg_core::store::StoreUrl;
use pg_core::{Failure, Reason, text};

/// An answer that is not a success.
#[derive(Debug)]
pub(super) struct Refusal {
    status: u16,
    code: String,
    /// It came from Microsoft Entra, which gives out a workload identity's tokens.
    is_login: bool,
}

impl Refusal {
    pub fn new(status: u16, code: Option<HeaderValue>, body: &[u8], is_login: bool) -> Self {
        let body = String::from_utf8_lossy(body);
        let in_header = code.as_ref().and_then(|code| code.to_str().ok());
        let in_body = || between(&body, "<Code>", "</Code>");
        let of_login = || between(&body, "\"error_description\":\"", "\"");
        let code = in_header.or_else(in_body).or_else(of_login);
        Self {
            status,
            code: text::clip(code.unwrap_or_default(), 300),
            is_login,
        }
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(start)?;
    let (inside, _) = rest.split_once(end)?;
    Some(inside)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code.as_str() {
            "" => write!(f, "HTTP {}", self.status),
            code => f.write_str(code),
        }
    }
}

impl Error for Refusal {}

/// It has the time for which nothing moved.
#[derive(Debug)]
pub(super) struct Silence(pub String);

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing moved for {}", self.0)
    }
}

impl Error for Silence {}

pub(super) fn wrap(error: impl Error + Send + Sync + 'static) -> object_store::Error {
    object_store::Error::Generic {
        store: "Azure",
        source: Box::new(error),
    }
}

/// The error of this type among the causes.
pub(super) fn find<T: Error + 'static>(error: &object_store::Error) -> Option<&T> {
    let first: &(dyn Error + 'static) = error;
    let mut causes = std::iter::successors(Some(first), |error| (*error).source());
    causes.find_map(|cause| cause.downcast_ref())
}

/// `None` if there is no such blob. A missing container stays an error.
pub(super) fn unless_missing<T>(
    result: object_store::Result<T>,
) -> object_store::Result<Option<T>> {
    let is_missing = |refusal: &Refusal| refusal.code == "BlobNotFound";
    match result {
        Err(error) if find(&error).is_some_and(is_missing) => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn failure(
    verb: &str,
    url: &StoreUrl,
    endpoint: &str,
    error: &object_store::Error,
) -> Failure {
    if let Some(failure) = find::<Failure>(error) {
        return failure.clone();
    }
    if let Some(refusal) = find::<Refusal>(error) {
        return refused(verb, url, endpoint, refusal);
    }
    let why = text::root_cause(error);
    let is_cut_off = find::<HttpError>(error).is_some()
        || find::<reqwest::Error>(error).is_some()
        || find::<Silence>(error).is_some();
    if is_cut_off {
        return Failure::new(
            Reason::StoreUnreachable,
            format!("cannot {verb} {url}: no answer from {endpoint}: {why}"),
            "check the account's name, the endpoint and its certificate, and that no firewall or \
             NetworkPolicy is in the way",
        );
    }
    let cause = format!("cannot {verb} {url}: {why}");
    Failure::new(Reason::StoreError, cause, NOT_AZURE)
}

const NOT_AZURE: &str = "check that the endpoint is Azure's Blob service, and check the account's \
                         settings";

fn refused(verb: &str, url: &StoreUrl, endpoint: &str, refusal: &Refusal) -> Failure {
    if refusal.code == "ContainerNotFound" {
        let cause = format!("container {:?} does not exist at {endpoint}", url.bucket);
        return Failure::new(
            Reason::BucketNotFound,
            cause,
            "create it, or correct its name",
        );
    }
    let (reason, hint) = match (refusal.status, refusal.code.as_str()) {
        (408 | 429 | 500 | 502.., _) => (
            Reason::StoreUnreachable,
            "check the service's health, then try again",
        ),
        _ if refusal.is_login => (
            Reason::StoreAccessDenied,
            "check the service account's client ID, and its identity's federated credential",
        ),
        (401 | 403, _) => (
            Reason::StoreAccessDenied,
            "check the account key. A SAS token must not have expired, and must allow read, \
             write, list and delete. An identity needs the role Storage Blob Data Contributor",
        ),
        (_, "BlobArchived") => (
            Reason::StoreError,
            "the blob is in the archive tier: rehydrate the backup's blobs first, and check the \
             account's lifecycle rules",
        ),
        _ => (Reason::StoreError, NOT_AZURE),
    };
    Failure::new(reason, format!("cannot {verb} {url}: {refusal}"), hint)
}
