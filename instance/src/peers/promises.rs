//! A replica's promise not to promote for a while: how the primary asks, and how a replica answers.
//! Instances of different releases exchange these, so the route and the tokens must not change.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::body::{self, Body};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use pg_api::cluster::names::{AGENT_PORT, REPLICATION_PASSWORD, mounts};
use pg_core::sync::lock;

use super::shared::Shared;
use crate::error::Result;
use crate::protocol::timing::RENEW_INTERVAL;
use crate::secrets;

pub const ROUTE: &str = "/promise/{term}/{token}";
const MAX_ANSWER_BYTES: usize = 4096;

/// Only an instance of this cluster can make these, and they are valid for one replica in one term.
/// They are needed because a replica's address may have passed to another pod.
struct Tokens {
    request: String,
    promise: String,
}

impl Tokens {
    fn read(replica: &str, term: u64) -> Result<Self> {
        let password = secrets::read(mounts::SUPERUSER, REPLICATION_PASSWORD)?;
        Ok(Self::new(replica, term, &password))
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
    let tokens = Tokens::read(&shared.me, term).ok()?;
    if request_token != tokens.request {
        return None;
    }
    let has_promised = lock(&shared.fence).promise(term, shared.now());
    has_promised.then_some(tokens.promise)
}

/// The primary's side. While the server may take writes, it asks each replica again and again.
pub async fn collect(shared: Arc<Shared>) {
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
            if voters.contains(&replica) {
                tokio::spawn(collect_one(shared.clone(), replica, address, term));
            }
        }
    }
}

/// A failure needs no handling: without the promise, the primary depends on renewing the Lease.
async fn collect_one(shared: Arc<Shared>, replica: String, ip: String, term: u64) -> Result {
    let asked_at = shared.now();
    let address = SocketAddr::new(ip.parse()?, AGENT_PORT);
    let tokens = Tokens::read(&replica, term)?;
    tokio::time::timeout(3 * RENEW_INTERVAL, ask(address, term, &tokens)).await??;
    lock(&shared.fence).note_promise(&replica, term, asked_at);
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
    use axum::http::StatusCode;
    use axum::routing::get;
    use tokio::net::TcpListener;

    use super::*;

    /// A replica that answers the request of term 7 for db-1 with `answer`, and refuses any other.
    async fn replica(answer: String) -> SocketAddr {
        let handler = async move |Path((term, token)): Path<(u64, String)>| {
            if term == 7 && token == Tokens::new("db-1", 7, "secret").request {
                Ok(answer)
            } else {
                Err(StatusCode::CONFLICT)
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().route(ROUTE, get(handler))).into_future());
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
}
