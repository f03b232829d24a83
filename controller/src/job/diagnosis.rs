//! Why a Job's pod is stuck or dead, read from what Kubernetes says of it.

use std::collections::BTreeSet;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Event, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::{Failure, Reason, names};

use crate::context::{Context, Result};
use crate::events;

const AGAIN: &str = "make a new run";

fn executor(pod: &Pod) -> Option<&ContainerState> {
    let mut containers = pod.status.as_ref()?.container_statuses.iter().flatten();
    containers
        .find(|container| container.name == names::EXECUTOR_CONTAINER)?
        .state
        .as_ref()
}

fn has_ended(pod: &Pod) -> bool {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
        || executor(pod).is_some_and(|state| state.terminated.is_some())
}

pub fn has_started(pod: &Pod) -> bool {
    executor(pod).is_some_and(|state| state.running.is_some())
}

/// Whether the executor can no longer report. A pod on a lost node stays terminating for ever, so one that is well
/// past its grace period counts too.
pub fn is_over(pod: &Pod, now: Timestamp) -> bool {
    let overdue = |due: Timestamp| now.duration_since(due) > SignedDuration::from_secs(30);
    has_ended(pod)
        || pod
            .metadata
            .deletion_timestamp
            .as_ref()
            .is_some_and(|time| overdue(time.0))
}

/// Why a pod that is over wrote no result.
pub fn death(pod: &Pod) -> Failure {
    let (name, status) = (pod.name_any(), pod.status.clone().unwrap_or_default());
    let disruption = status
        .conditions
        .iter()
        .flatten()
        .find(|c| c.type_ == "DisruptionTarget" && c.status == "True");
    if let Some(message) = disruption
        .and_then(|condition| condition.message.as_ref())
        .or(status.message.as_ref())
    {
        return Failure::new(
            Reason::PodFailed,
            format!("pod {name} was stopped: {message}"),
            AGAIN,
        );
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return Failure::new(
            Reason::PodFailed,
            format!("pod {name} was deleted before it finished"),
            AGAIN,
        );
    }
    match ending(pod) {
        Some(terminated) => exit(&name, terminated),
        None => Failure::new(
            Reason::PodFailed,
            format!("pod {name} ended before the executor ran"),
            AGAIN,
        ),
    }
}

fn exit(pod: &str, terminated: &ContainerStateTerminated) -> Failure {
    if terminated.reason.as_deref() == Some("OOMKilled") {
        return Failure::new(
            Reason::OutOfMemory,
            format!("pod {pod} was killed for using more memory than its limit"),
            "raise spec.pod.resources.limits.memory in the store, or use fewer --jobs",
        );
    }
    let words = terminated.message.as_deref().unwrap_or_default().trim();
    // An executor that cannot reach the API server leaves its failure here.
    serde_json::from_str(words).unwrap_or_else(|_| {
        let last_line = words
            .lines()
            .last()
            .map(|line| format!(": {line}"))
            .unwrap_or_default();
        let cause = format!(
            "pod {pod} ended with exit code {} and reported no result{last_line}",
            terminated.exit_code
        );
        Failure::new(
            Reason::PodFailed,
            cause,
            format!("read its log: kubectl logs {pod}"),
        )
    })
}

/// How the executor ended, if it has.
pub fn ending(pod: &Pod) -> Option<&ContainerStateTerminated> {
    executor(pod)?.terminated.as_ref()
}

/// Whether a pod that is over was struck from outside, so that its Job starts another. Memory that did not suffice
/// once will not the next time, and a pod on a lost node may still be at work.
pub fn was_struck(pod: &Pod) -> bool {
    let is_its_own_fault = |end: &ContainerStateTerminated| {
        end.exit_code <= 2 || end.reason.as_deref() == Some("OOMKilled")
    };
    has_ended(pod) && !ending(pod).is_some_and(is_its_own_fault)
}

pub fn is_finished(job: &Job) -> bool {
    let mut conditions = job
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|c| matches!(c.type_.as_str(), "Failed" | "Complete") && c.status == "True")
}

/// Why a Job with no pod left has given up, if it has.
pub fn abandonment(job: &Job) -> Option<Failure> {
    let cause = format!(
        "the pod of Job {} was deleted before it finished",
        job.name_any()
    );
    is_finished(job).then(|| Failure::new(Reason::PodFailed, cause, AGAIN))
}

/// What keeps a Job's executor from starting. Only Events tell of some of it.
pub async fn inspect(context: &Context, job: &Job, pod: Option<&Pod>) -> Result<Option<Failure>> {
    let warnings = match pod {
        Some(pod) if has_started(pod) || has_ended(pod) => return Ok(None),
        Some(pod) => events::warnings(context, pod).await?,
        None => events::warnings(context, job).await?,
    };
    Ok(obstacle(pod, &warnings))
}

/// Why a pod does not start, or a Job has none. `warnings` are the pod's or else the Job's, newest first.
pub fn obstacle(pod: Option<&Pod>, warnings: &[Event]) -> Option<Failure> {
    pod.and_then(pg_api::pod::obstacle)
        .or_else(|| warnings.iter().find_map(|event| from_warning(event, pod)))
}

/// In words, the Secret from which the pod must have this key.
fn secret_with_key(pod: Option<&Pod>, key: &str) -> String {
    let volumes = pod
        .and_then(|pod| pod.spec.as_ref()?.volumes.as_ref())
        .into_iter()
        .flatten();
    let sources = volumes
        .filter_map(|volume| volume.projected.as_ref()?.sources.as_ref())
        .flatten();
    let secrets = sources
        .filter_map(|source| source.secret.as_ref())
        .filter(|secret| secret.optional != Some(true));
    let with_key =
        secrets.filter(|secret| secret.items.iter().flatten().any(|item| item.key == key));
    let names = BTreeSet::from_iter(with_key.map(|secret| format!("{:?}", secret.name)));
    if names.is_empty() {
        "a Secret".into()
    } else {
        format!("Secret {}", Vec::from_iter(names).join(" or "))
    }
}

/// Kubernetes tells of these obstacles only in words. Any words that are not known still give an obstacle.
fn from_warning(event: &Event, pod: Option<&Pod>) -> Option<Failure> {
    let message = event.message.as_deref()?;
    let missing_secret = message
        .split_once("secret \"")
        .and_then(|(_, rest)| rest.strip_suffix("\" not found"));
    let missing_key = message
        .rsplit_once("references non-existent secret key: ")
        .map(|(_, key)| key);
    match (event.reason.as_deref()?, missing_secret) {
        ("FailedMount", _) if let Some(key) = missing_key => Some(Failure::new(
            Reason::SecretNotFound,
            format!("{} has no key {key:?}", secret_with_key(pod, key)),
            "add that key, or name another in the connection or the store and make a new run",
        )),
        ("FailedMount", Some(secret)) => Some(Failure::new(
            Reason::SecretNotFound,
            format!(
                "there is no Secret {secret:?} in namespace {:?}",
                event.namespace().unwrap_or_default()
            ),
            "create it, or correct its name in the connection or the store and make a new run",
        )),
        ("FailedCreate", _) => Some(refusal(message)),
        ("FailedMount" | "FailedCreatePodSandBox", _) => Some(Failure::new(
            Reason::PodStuck,
            format!("the pod cannot start: {message}"),
            format!(
                "kubectl describe pod {}",
                event.involved_object.name.as_deref().unwrap_or_default()
            ),
        )),
        _ => None,
    }
}

/// The API server would not make the Job or its pod.
pub fn refusal(message: &str) -> Failure {
    let (reason, hint) = if message.contains("quota") {
        (
            Reason::QuotaExceeded,
            "raise the namespace's ResourceQuota, or fit the store's spec.pod.resources to it",
        )
    } else {
        (
            Reason::JobRejected,
            "check the store's spec.pod and spec.serviceAccountName, and the namespace's admission rules",
        )
    };
    Failure::new(
        reason,
        format!("Kubernetes refused the Job or its pod: {message}"),
        hint,
    )
}
