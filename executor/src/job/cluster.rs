//! Requests to the API server, which may be away for a while.

use std::time::{Duration, Instant};

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use pg_api::run::status_patch;
use pg_api::task::Task;
use pg_api::{Failure, Reason, Run, text};
use serde::Serialize;

use crate::Result;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a new role binding to take effect, and for a pod's network to come up.
pub const PATIENCE_AT_START: Duration = Duration::from_secs(20);
/// A finished backup is worth waiting out an upgrade of the control plane.
pub const PATIENCE_AT_END: Duration = Duration::from_secs(30 * 60);

pub enum Refusal {
    /// The run was deleted, or has ended without us.
    Over,
    Passing(String),
}

pub async fn api<R: Run>(task: &Task) -> Result<Api<R>> {
    Ok(Api::namespaced(
        Client::try_default().await.map_err(Failure::internal)?,
        &task.namespace,
    ))
}

/// Each `part` of a status is applied apart from the others.
pub async fn apply_status<R: Run>(
    api: &Api<R>,
    run: &R,
    part: &str,
    status: &impl Serialize,
) -> Result<(), Refusal> {
    let (params, patch) = (
        PatchParams::apply(&format!("pg-executor/{part}")).force(),
        Patch::Apply(status_patch(run, status)),
    );
    ask(api.patch_status(&run.name_any(), &params, &patch))
        .await
        .map(drop)
}

pub async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Refusal> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        // Gone, another object of the same name, or a phase that is final.
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409 | 422) => {
            Err(Refusal::Over)
        }
        Ok(Err(kube::Error::Api(status))) => Err(Refusal::Passing(status.message)),
        Ok(Err(error)) => Err(Refusal::Passing(text::root_cause(&error))),
        Err(_) => Err(Refusal::Passing("no answer".into())),
    }
}

pub async fn insist<T, F: Future<Output = Result<T, Refusal>>>(
    patience: Duration,
    request: impl Fn() -> F,
) -> Result<T> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(100));
    loop {
        match request().await {
            Ok(answer) => return Ok(answer),
            Err(Refusal::Over) => return Err(over()),
            Err(Refusal::Passing(why)) if start.elapsed() >= patience => {
                let hint = "let the Job's pod reach the Kubernetes API, and check its service account's role binding";
                return Err(Failure::new(
                    Reason::PodFailed,
                    format!("the executor cannot report to the cluster: {why}"),
                    hint,
                ));
            }
            Err(Refusal::Passing(_)) => tokio::time::sleep(pause).await,
        }
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}

pub fn over() -> Failure {
    Failure::new(
        Reason::Cancelled,
        "the run was deleted, or has already ended",
        "make a new run",
    )
}
