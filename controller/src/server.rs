//! `/metrics`, `/healthz` and `/readyz`.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::metrics::Metrics;

pub async fn start(address: SocketAddr, metrics: Arc<Metrics>) -> std::io::Result<()> {
    let listener = match TcpListener::bind(address).await {
        // A node may have no IPv6 at all.
        Err(_) if address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }?;
    let routes = axum::Router::new()
        .route("/healthz", get("ok"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    tokio::spawn(axum::serve(listener, routes.with_state(metrics)).into_future());
    Ok(())
}

/// The leader is ready once its caches are filled. A replica that waits for the Lease is always
/// ready, because a rolling upgrade could not finish otherwise.
async fn ready(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    if metrics.is_loading() {
        (StatusCode::SERVICE_UNAVAILABLE, "reading the cluster")
    } else {
        (StatusCode::OK, "ok")
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], metrics.render())
}
