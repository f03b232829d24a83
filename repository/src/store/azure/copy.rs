//! Copying a blob within its container. The copy of `object_store` takes no condition on the source,
//! and counts a copy as done that Azure has only accepted.

use std::time::Duration;

use http::{HeaderMap, Method};
use object_store::azure::AzureCredential;
use pg_core::retry::Retry;
use pg_core::{Failure, Reason, Result};

use super::container::Container;
use crate::store::interface::ETag;

/// After that, reading the rows again is the quicker way.
const TIME_TO_COPY: Duration = Duration::from_secs(60);

pub(super) async fn run(container: &Container, from: &str, etag: &str, to: &str) -> Result<ETag> {
    let begin = |attempt| async move {
        let mut source = container.address(from)?;
        let headers = |credential: &AzureCredential| {
            if let AzureCredential::SASToken(pairs) = credential {
                source.query_pairs_mut().extend_pairs(pairs);
            }
            vec![
                ("content-length", "0".into()),
                ("x-ms-copy-source", source.into()),
                ("x-ms-source-if-match", etag.into()),
            ]
        };
        container.request(&attempt, Method::PUT, to, headers).await
    };
    let accepted = container.send("copy", from, begin).await?;
    let source = container.store_url(from).to_string();
    let is_pending = |failure: &Failure| failure.reason == Reason::StoreUnreachable;
    match outcome(accepted.headers(), &source) {
        Err(failure) if is_pending(&failure) => {}
        result => return result,
    }

    let look = |attempt| async move {
        container
            .request(&attempt, Method::HEAD, to, |_| Vec::new())
            .await
    };
    let poll = || async {
        let found = container.send("look at", to, look).await?;
        outcome(found.headers(), &source)
    };
    Retry::for_up_to(TIME_TO_COPY).run(is_pending, poll).await
}

/// The new blob's ETag, once it is complete.
fn outcome(headers: &HeaderMap, source: &str) -> Result<ETag> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let status = header("x-ms-copy-status").unwrap_or("unknown");
    let reason = match status {
        "success" => return Ok(header("etag").map(String::from)),
        "pending" => Reason::StoreUnreachable,
        _ => Reason::StoreError,
    };
    let cause = format!("cannot copy {source}: the copy's status is {status}");
    Err(Failure::new(reason, cause, "check the service's health"))
}
