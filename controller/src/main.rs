//! The controller: turns resources into Jobs and CronJobs, and reports what their executors cannot.

mod account;
mod backup;
mod caches;
mod chore;
mod cluster;
mod context;
mod events;
mod job;
mod leader;
mod metrics;
mod options;
mod queue;
mod reconciler;
mod run;
mod schedule;
mod server;
mod settings;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::client::ClientBuilder;
use kube::{Api, Config, ResourceExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::context::Shared;
use crate::options::Options;

type Fatal = Box<dyn std::error::Error>;

/// For the reconciles that are under way. Every step is idempotent, so one that is cut off does no harm.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,pg_controller=info".into());
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_current_span(false)
        .with_span_list(false)
        .with_env_filter(filter)
        .init();
    match serve(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("stopping: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(mut options: Options) -> Result<(), Fatal> {
    let (mut terminate, stop) = (signal(SignalKind::terminate())?, CancellationToken::new());
    let config = Config::infer().await?;
    let limit = tower::limit::RateLimitLayer::new(options.max_requests, Duration::from_secs(1));
    let client = ClientBuilder::try_from(config.clone())?
        .with_layer(&limit)
        .build();
    let installation = match &options.installation {
        Some(id) => id.clone(),
        None => Api::<Namespace>::all(client.clone())
            .get(&config.default_namespace)
            .await?
            .uid()
            .unwrap_or_default(),
    };
    if options.executor_image.is_empty() {
        let pod = Api::<Pod>::default_namespaced(client.clone())
            .get(&std::env::var("HOSTNAME")?)
            .await?;
        let own = pod
            .spec
            .into_iter()
            .flat_map(|spec| spec.containers)
            .find(|container| container.name == "controller");
        options.executor_image = own
            .and_then(|container| container.image)
            .ok_or("give --executor-image")?;
    }
    let shared = Arc::new(Shared::new(client, options, installation));
    server::start(shared.options.listen, shared.metrics.clone()).await?;

    // The lease has a client of its own, so that its renewal never queues behind other requests.
    let election = leader::Election::join(config).await?;
    let mut work = std::pin::pin!(election.while_leading(&stop, lead(&shared, &stop)));
    let result = tokio::select! {
        result = &mut work => result,
        _ = terminate.recv() => {
            stop.cancel();
            tokio::time::timeout(TIME_TO_STOP, work).await.unwrap_or(Ok(()))
        }
    };
    election.resign().await;
    result
}

async fn lead(shared: &Arc<Shared>, stop: &CancellationToken) {
    let Options {
        watch,
        executor_image,
        ..
    } = &shared.options;
    tracing::info!(
        installation = shared.installation,
        image = executor_image,
        ?watch,
        "leading"
    );
    let scopes = if watch.is_empty() {
        vec![None]
    } else {
        watch.iter().map(|name| Some(name.as_str())).collect()
    };
    shared.metrics.lead();
    futures::future::join_all(
        scopes
            .into_iter()
            .map(|scope| reconciler::run_all(shared, scope, stop)),
    )
    .await;
}
