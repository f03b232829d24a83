//! The controller. It runs Backups and Restores as Jobs, schedules as CronJobs and archives as
//! Deployments, checks connections and stores, applies policies, and makes and updates the objects
//! of each cluster.
//!
//! `watches` fills the `caches`, `wakeups` chooses the objects that a change concerns, and
//! `reconciler` passes each of them to the module for its kind.

mod account;
mod archive;
mod backup;
mod caches;
mod child;
mod chore;
mod cluster;
mod context;
mod diagnosis;
mod error;
mod events;
mod job;
mod leader;
mod lifecycle;
mod manifest;
mod metrics;
mod notification;
mod options;
mod policy;
mod pull_secret;
mod queue;
mod reconciler;
mod resync;
mod run;
mod schedule;
mod server;
mod settings;
mod unreadable;
mod wakeups;
mod watches;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::client::ClientBuilder;
use kube::{Api, Client, Config, ResourceExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tower::limit::RateLimitLayer;
use tracing_subscriber::EnvFilter;

use crate::context::Shared;
use crate::error::FatalError;
use crate::options::Options;

/// How long running reconciles get to finish after SIGTERM. Every step is idempotent, so it does no
/// harm to interrupt one.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    start_logging();
    match serve(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("stopping: {error}");
            ExitCode::FAILURE
        }
    }
}

fn start_logging() {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,pg_controller=info".into());
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_current_span(false)
        .with_span_list(false)
        .with_env_filter(filter)
        .init();
}

async fn serve(mut options: Options) -> Result<(), FatalError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let config = Config::infer().await?;
    let rate_limit = RateLimitLayer::new(options.max_requests, Duration::from_secs(1));
    let client = ClientBuilder::try_from(config.clone())?
        .with_layer(&rate_limit)
        .build();
    let installation = match &options.installation {
        Some(id) => id.clone(),
        None => namespace_uid(&client, &config.default_namespace).await?,
    };
    if options.executor_image.is_empty() {
        options.executor_image = own_image(&client).await?;
    }
    let shared = Arc::new(Shared::new(client, options, installation));
    server::start(shared.options.listen, shared.metrics.clone()).await?;

    // The election has its own client, so that renewing the Lease never waits for the rate limit.
    let election = leader::Election::join(config, shared.options.lease_seconds).await?;
    let stop = CancellationToken::new();
    let mut work = std::pin::pin!(election.while_leading(&stop, lead(&shared, &stop)));
    let result = tokio::select! {
        result = &mut work => result,
        _ = terminate.recv() => {
            stop.cancel();
            tokio::time::timeout(SHUTDOWN_TIMEOUT, work).await.unwrap_or(Ok(()))
        }
    };
    election.resign().await;
    result
}

async fn namespace_uid(client: &Client, name: &str) -> Result<String, FatalError> {
    let namespace = Api::<Namespace>::all(client.clone()).get(name).await?;
    Ok(namespace.uid().unwrap_or_default())
}

/// The image that this controller runs from.
async fn own_image(client: &Client) -> Result<String, FatalError> {
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let pod = pods.get(&std::env::var("HOSTNAME")?).await?;
    let containers = pod.spec.unwrap_or_default().containers;
    let image = containers
        .into_iter()
        .find(|container| container.name == "controller")
        .and_then(|container| container.image);
    image.ok_or_else(|| "cannot find the controller's own image: set --executor-image".into())
}

/// The leader's work: reconciling every watched namespace until `stop`.
async fn lead(shared: &Arc<Shared>, stop: &CancellationToken) {
    let watch = &shared.options.watch;
    tracing::info!(
        installation = shared.installation,
        image = shared.options.executor_image,
        ?watch,
        "leading"
    );
    shared.metrics.mark_as_leader();
    if shared.options.watches_all_namespaces() {
        reconciler::run_all(shared, None, stop).await;
    } else {
        let scopes = watch
            .iter()
            .map(|namespace| reconciler::run_all(shared, Some(namespace), stop));
        join_all(scopes).await;
    }
}
