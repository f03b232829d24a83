//! Explains why a pod failed or cannot start, from its status and its Events.

use std::collections::BTreeSet;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Event, Pod};
use kube::ResourceExt;
use pg_core::{Failure, Reason};

use crate::lifecycle;

fn pod_failed(cause: String) -> Failure {
    Failure::new(Reason::PodFailed, cause, "make a new run")
}

/// Why a pod has ended, or is lost, without reporting a result.
pub fn pod_failure(pod: &Pod) -> Failure {
    let name = pod.name_any();
    if let Some(message) = disruption_message(pod) {
        return pod_failed(format!("pod {name} was stopped: {message}"));
    }
    if lifecycle::is_terminating(pod) {
        return pod_failed(format!("pod {name} was deleted before it finished"));
    }
    match lifecycle::executor_exit(pod) {
        Some(exit) => exit_failure(&name, exit),
        None => pod_failed(format!("pod {name} ended before the executor ran")),
    }
}

fn disruption_message(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    conditions
        .find(|condition| condition.type_ == "DisruptionTarget" && condition.status == "True")
        .and_then(|condition| condition.message.as_deref())
        .or(status.message.as_deref())
}

fn exit_failure(pod: &str, exit: &ContainerStateTerminated) -> Failure {
    if lifecycle::is_out_of_memory(exit) {
        return Failure::new(
            Reason::OutOfMemory,
            format!("pod {pod} was killed for using more memory than its limit"),
            "raise spec.pod.resources.limits.memory in the store, or use fewer --jobs",
        );
    }
    let message = exit.message.as_deref().unwrap_or_default().trim();
    // An executor that cannot reach the API server writes its failure to the termination message.
    if let Ok(failure) = serde_json::from_str(message) {
        return failure;
    }
    let code = exit.exit_code;
    let mut cause = format!("pod {pod} ended with exit code {code} and reported no result");
    if let Some(last_line) = message.lines().last() {
        cause = format!("{cause}: {last_line}");
    }
    let hint = format!("read its log: kubectl logs {pod}");
    Failure::new(Reason::PodFailed, cause, hint)
}

/// The failure of a Job that has finished, and has no pod left.
pub fn pod_deleted(job: &Job) -> Failure {
    let name = job.name_any();
    pod_failed(format!(
        "the pod of Job {name} was deleted before it finished"
    ))
}

/// Why a pod cannot start, or cannot be created. `warnings` are newest first. They are the pod's
/// or, if there is no pod, its owner's.
pub fn obstacle(pod: Option<&Pod>, warnings: &[Event]) -> Option<Failure> {
    pod.and_then(pg_api::pod::obstacle)
        .or_else(|| warnings.iter().find_map(|event| from_warning(event, pod)))
}

fn from_warning(event: &Event, pod: Option<&Pod>) -> Option<Failure> {
    let message = event.message.as_deref()?;
    let stuck = || {
        let name = event.involved_object.name.as_deref().unwrap_or_default();
        Failure::new(
            Reason::PodStuck,
            format!("the pod cannot start: {message}"),
            format!("kubectl describe pod {name}"),
        )
    };
    match event.reason.as_deref()? {
        "FailedMount" => Some(missing_secret(event, message, pod).unwrap_or_else(stuck)),
        "FailedCreatePodSandBox" => Some(stuck()),
        "FailedCreate" => Some(rejection(message)),
        _ => None,
    }
}

/// Kubernetes reports a missing Secret or key only in the text of an Event.
fn missing_secret(event: &Event, message: &str, pod: Option<&Pod>) -> Option<Failure> {
    if let Some((_, key)) = message.rsplit_once("references non-existent secret key: ") {
        return Some(Failure::new(
            Reason::SecretNotFound,
            format!("{} has no key {key:?}", secrets_needing_key(pod, key)),
            "add that key, or name another in the connection or the store and make a new run",
        ));
    }
    let (_, rest) = message.split_once("secret \"")?;
    let secret = rest.strip_suffix("\" not found")?;
    let namespace = event.namespace().unwrap_or_default();
    Some(Failure::new(
        Reason::SecretNotFound,
        format!("there is no Secret {secret:?} in namespace {namespace:?}"),
        "create it, or correct its name in the connection or the store and make a new run",
    ))
}

/// Names the Secrets from which the pod requires this key, for a message.
fn secrets_needing_key(pod: Option<&Pod>, key: &str) -> String {
    let volumes = pod.and_then(|pod| pod.spec.as_ref()?.volumes.as_deref());
    let names: BTreeSet<_> = volumes
        .unwrap_or_default()
        .iter()
        .filter_map(|volume| volume.projected.as_ref()?.sources.as_ref())
        .flatten()
        .filter_map(|source| source.secret.as_ref())
        .filter(|secret| secret.optional != Some(true))
        .filter(|secret| secret.items.iter().flatten().any(|item| item.key == key))
        .map(|secret| format!("{:?}", secret.name))
        .collect();
    if names.is_empty() {
        return "a Secret".into();
    }
    format!("Secret {}", Vec::from_iter(names).join(" or "))
}

/// The API server refused to create a Job or its pod, with this message.
pub fn rejection(message: &str) -> Failure {
    let cause = format!("Kubernetes refused the Job or its pod: {message}");
    if message.contains("quota") {
        let hint =
            "raise the namespace's ResourceQuota, or fit the store's spec.pod.resources to it";
        return Failure::new(Reason::QuotaExceeded, cause, hint);
    }
    let hint = "check the store's spec.pod and spec.serviceAccountName, and the namespace's \
                admission rules";
    Failure::new(Reason::JobRejected, cause, hint)
}
