//! A replica's promise not to promote for a while: how the primary asks, and how a replica answers.
//! Instances of different releases exchange these, so the route and the tokens must not change.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{self, Body};
use axum::http::StatusCode;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use pg_api::cluster::names::{AGENT_PORT, REPLICATION_PASSWORD, mounts};
use pg_api::cluster::record::Record;
use pg_core::sync::lock;
use pg_core::text;

use super::shared::Shared;
use crate::error::Result;
use crate::log::log;
use crate::protocol::timing::RENEW_INTERVAL;
use crate::secrets;

pub const ROUTE: &str = "/promise/{term}/{token}";
const MAX_ANSWER_BYTES: usize = 4096;
/// A replica that restarts misses a few requests, and that is not worth a line in the log.
const FAILURES_TO_LOG: u32 = 5;

/// Only an instance of this cluster can make these, and they are valid for one replica in one term, and for
/// one length of the Lease.
/// They are needed because a replica's address may have passed to another pod.
struct Tokens {
    request: String,
    promise: String,
}

impl Tokens {
    fn read(replica: &str, term: u64, lease: Duration) -> Result<Self> {
        let password = secrets::read(mounts::SUPERUSER, REPLICATION_PASSWORD)?;
        if lease == Record::default().lease() {
            return Ok(Self::new(replica, term, &password));
        }
        let replica = format!("{replica} for {} seconds", lease.as_secs());
        Ok(Self::new(&replica, term, &password))
    }

    fn new(replica: &str, term: u64, password: &str) -> Self {
        let token = |purpose: &str| {
            pg_core::names::digest(&format!("{purpose} {replica} {term} {password}"), 32)
        };
        Self {
            request: token("ask"),
            promise: token("promise"),
        }
    }
}

/// The replica's side. Returns the token that proves the promise, if it gives one.
pub fn give(shared: &Shared, term: u64, request_token: &str) -> Option<String> {
    let lease = lock(&shared.fence).lease;
    let tokens = Tokens::read(&shared.me, term, lease).ok()?;
    if request_token != tokens.request {
        return None;
    }
    let has_promised = lock(&shared.fence).promise(term, shared.now(), lease);
    has_promised.then_some(tokens.promise)
}

/// The primary's side. While the server may take writes, it asks each replica again and again.
pub async fn collect(shared: Arc<Shared>) {
    let failures = Arc::new(Mutex::new(Failures::default()));
    loop {
        tokio::time::sleep(RENEW_INTERVAL).await;
        let Some(term) = lock(&shared.fence).primary_term else {
            continue;
        };
        if !shared.may_take_writes.load(SeqCst) {
            continue;
        }
        let voters = lock(&shared.fence).voters.clone();
        let addresses = lock(&shared.addresses).clone();
        for (replica, address) in addresses {
            if !voters.contains(&replica) {
                continue;
            }
            let shared = shared.clone();
            let failures = failures.clone();
            tokio::spawn(async move {
                let result = collect_one(&shared, &replica, &address, term).await;
                let message = lock(&failures).note(&replica, &result);
                if let Some(message) = message {
                    log(&message);
                }
            });
        }
    }
}

/// For each replica, how many requests in a row have failed.
#[derive(Default)]
struct Failures(BTreeMap<String, u32>);

impl Failures {
    /// Returns a line for the log when a replica keeps failing, and when it has recovered.
    fn note(&mut self, replica: &str, result: &Result) -> Option<String> {
        let Err(error) = result else {
            let was_logged = self.0.remove(replica)? >= FAILURES_TO_LOG;
            return was_logged.then(|| format!("{replica} gives promises again"));
        };
        let count = self.0.entry(replica.into()).or_default();
        *count = count.saturating_add(1);
        (*count == FAILURES_TO_LOG).then(|| {
            format!(
                "{replica} gives no promise: {}. Until it does, an outage of the API server stops \
                 this primary. If {replica} is running, check that NetworkPolicies and the service \
                 mesh allow port {AGENT_PORT} between the instances",
                text::root_cause(error.as_ref())
            )
        })
    }
}

/// Without the promise, the primary depends on renewing the Lease.
async fn collect_one(shared: &Shared, replica: &str, ip: &str, term: u64) -> Result {
    let asked_at = shared.now();
    let address = SocketAddr::new(ip.parse()?, AGENT_PORT);
    let lease = lock(&shared.fence).lease;
    let tokens = Tokens::read(replica, term, lease)?;
    tokio::time::timeout(3 * RENEW_INTERVAL, ask(address, term, &tokens)).await??;
    lock(&shared.fence).note_promise(replica, term, asked_at, lease);
    Ok(())
}

/// Succeeds only if the replica has promised.
async fn ask(address: SocketAddr, term: u64, tokens: &Tokens) -> Result {
    // Each request has a new connection, so that a dead one cannot delay the next request.
    let client = Client::builder(TokioExecutor::new())
        .pool_max_idle_per_host(0)
        .build_http::<Body>();
    let url = format!("http://{address}/promise/{term}/{}", tokens.request);
    let response = client.get(url.parse()?).await?;
    let status = response.status();
    if status != StatusCode::OK && status != StatusCode::CONFLICT {
        return Err(format!("something other than an instance answered with {status}").into());
    }
    let answer = body::to_bytes(Body::new(response.into_body()), MAX_ANSWER_BYTES).await?;
    if answer != tokens.promise {
        return Err("the replica has not promised".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::extract::Path;
    use axum::http::Version;
    use axum::routing::get;
    use tokio::net::TcpListener;

    use super::*;

    /// A replica that answers the request of term 7 for db-1 with `answer`, and refuses any other.
    /// It refuses HTTP/1.0, as it would behind Envoy.
    async fn replica(answer: String) -> SocketAddr {
        let handler = async move |version: Version, Path((term, token)): Path<(u64, String)>| {
            if version == Version::HTTP_10 {
                Err(StatusCode::UPGRADE_REQUIRED)
            } else if term == 7 && token == Tokens::new("db-1", 7, "secret").request {
                Ok(answer)
            } else {
                Err(StatusCode::CONFLICT)
            }
        };
        serve(Router::new().route(ROUTE, get(handler))).await
    }

    async fn serve(routes: Router) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, routes).into_future());
        address
    }

    #[test]
    fn the_tokens_are_those_of_earlier_releases() {
        let tokens = Tokens::new("db-1", 7, "secret");
        assert_eq!(tokens.request, "63a4a8937f783cd547597da0f2a2b165");
        assert_eq!(tokens.promise, "5173a8b56ba351301019aba56fff6057");
    }

    #[tokio::test]
    async fn only_the_right_token_counts_as_a_promise() {
        let tokens = Tokens::new("db-1", 7, "secret");
        let willing = replica(tokens.promise.clone()).await;
        ask(willing, 7, &tokens).await.unwrap();

        let refusal = ask(willing, 8, &tokens).await.unwrap_err();
        assert_eq!(refusal.to_string(), "the replica has not promised");

        let other_pod = replica(Tokens::new("db-2", 7, "secret").promise).await;
        let wrong_token = ask(other_pod, 7, &tokens).await.unwrap_err();
        assert_eq!(wrong_token.to_string(), "the replica has not promised");
    }

    #[tokio::test]
    async fn a_mesh_that_refuses_the_requests_is_logged_once_and_so_is_the_recovery() {
        let tokens = Tokens::new("db-1", 7, "secret");
        let mesh = serve(Router::new().fallback(async || StatusCode::FORBIDDEN)).await;
        let refused = ask(mesh, 7, &tokens).await;
        let mut failures = Failures::default();
        assert_eq!(failures.note("db-1", &refused), None);
        assert_eq!(failures.note("db-1", &Ok(())), None);

        let lines: Vec<_> = (0..3 * FAILURES_TO_LOG)
            .filter_map(|_| failures.note("db-1", &refused))
            .collect();
        assert_eq!(lines.len(), 1);
        assert!(lines[0].contains("403 Forbidden"), "{}", lines[0]);
        assert!(!lines[0].contains(&tokens.request));
        let recovery = failures.note("db-1", &Ok(()));
        assert_eq!(recovery.unwrap(), "db-1 gives promises again");
    }
}
