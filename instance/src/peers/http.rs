//! The instance's HTTP server. It answers the kubelet's probes, the primary's requests for a
//! promise, and Prometheus.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use pg_api::cluster::names::AGENT_PORT;
use pg_core::sync::lock;
use tokio::net::TcpListener;

use super::promises;
use super::shared::Shared;
use crate::error::Result;
use crate::metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The kubelet restarts an agent that has not taken a turn for this long.
const STUCK: Duration = Duration::from_secs(60);

/// Listens on every address of the same IP family as the pod's.
pub async fn start(pod_address: &str, shared: Arc<Shared>) -> Result {
    let any_address: IpAddr = if pod_address.contains(':') {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    };
    let listener = TcpListener::bind((any_address, AGENT_PORT)).await?;
    let routes = Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .route(
            "/metrics",
            get(async || ([(CONTENT_TYPE, OPEN_METRICS)], metrics::render().await)),
        )
        .route(promises::ROUTE, get(promise))
        .with_state(shared);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn liveness(State(shared): State<Arc<Shared>>) -> StatusCode {
    probe_status(shared.now() < *lock(&shared.last_turn) + STUCK)
}

async fn readiness(State(shared): State<Arc<Shared>>) -> StatusCode {
    probe_status(shared.is_ready.load(SeqCst))
}

fn probe_status(has_passed: bool) -> StatusCode {
    if has_passed {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

async fn promise(
    State(shared): State<Arc<Shared>>,
    Path((term, token)): Path<(u64, String)>,
) -> Result<String, StatusCode> {
    promises::give(&shared, term, &token).ok_or(StatusCode::CONFLICT)
}
