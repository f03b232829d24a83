//! Requests to the Kubernetes API server, which may be away for a while.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use pg_api::Object;
use pg_api::run::status_patch;
use pg_api::task::Task;
use pg_core::retry::Retry;
use pg_core::{Failure, Reason, Result, text};
use serde::Serialize;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a new role binding to take effect, and for a pod's network to come up.
pub const PATIENCE_AT_START: Duration = Duration::from_secs(20);
/// Long enough for an upgrade of the control plane. A finished backup is worth that wait.
pub const PATIENCE_AT_END: Duration = Duration::from_secs(30 * 60);

pub enum RequestError {
    /// The run was deleted, or has ended without us.
    RunEnded,
    /// The status is not valid, as none is for a run whose phase is final.
    Refused(String),
    Transient(String),
}

pub async fn api<R: Object>(task: &Task) -> Result<Api<R>> {
    let client = Client::try_default().await.map_err(Failure::internal)?;
    Ok(Api::namespaced(client, &task.namespace))
}

/// Each `part` of a status has its own field manager, so applying one leaves the others alone.
pub async fn apply_status<R: Object>(
    api: &Api<R>,
    run: &R,
    part: &str,
    status: &impl Serialize,
) -> Result<(), RequestError> {
    let params = PatchParams::apply(&format!("pg-executor/{part}")).force();
    let patch = Patch::Apply(status_patch(run, status));
    send(api.patch_status(&run.name_any(), &params, &patch)).await?;
    Ok(())
}

/// Sends a request once.
pub async fn send<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, RequestError> {
    let Ok(result) = tokio::time::timeout(REQUEST_TIMEOUT, request).await else {
        return Err(RequestError::Transient("no answer".into()));
    };
    result.map_err(|error| match error {
        // The object is gone, or another one has its name.
        kube::Error::Api(status) if matches!(status.code, 404 | 409) => RequestError::RunEnded,
        kube::Error::Api(status) if status.code == 422 => RequestError::Refused(status.message),
        kube::Error::Api(status) => RequestError::Transient(status.message),
        error => RequestError::Transient(text::root_cause(&error)),
    })
}

pub async fn retry<T, F>(patience: Duration, request: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T, RequestError>>,
{
    let is_transient = |error: &RequestError| matches!(error, RequestError::Transient(_));
    match Retry::for_up_to(patience).run(is_transient, request).await {
        Ok(answer) => Ok(answer),
        Err(RequestError::RunEnded) => Err(run_ended()),
        Err(RequestError::Refused(why)) => Err(Failure {
            cause: format!("the run has already ended, or its status is not accepted: {why}"),
            ..run_ended()
        }),
        Err(RequestError::Transient(why)) => Err(Failure::new(
            Reason::PodFailed,
            format!("the executor cannot report to the cluster: {why}"),
            "let the Job's pod reach the Kubernetes API, and check its service account's role \
             binding",
        )),
    }
}

pub fn run_ended() -> Failure {
    Failure::new(
        Reason::Cancelled,
        "the run was deleted, or has already ended",
        "make a new run",
    )
}
