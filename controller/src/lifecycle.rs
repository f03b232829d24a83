//! Whether a Job or a pod has started, is ready or has ended, according to its status.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pg_api::names::EXECUTOR_CONTAINER;

/// A pod on a lost node stays `Terminating` for ever. It counts as gone this long after the end of
/// its grace period. The API server then refuses its token, so it can no longer write a status, and a
/// restore in it can no longer commit.
const LOST_POD_TIMEOUT: SignedDuration = SignedDuration::from_secs(75);

pub fn is_older_than(object: &impl ResourceExt, age: Duration) -> bool {
    let created = object.creation_timestamp();
    created.is_some_and(|created| created.0 + age < Timestamp::now())
}

pub fn is_finished(job: &Job) -> bool {
    let conditions = job.status.iter().flat_map(|status| &status.conditions);
    conditions.flatten().any(|condition| {
        matches!(condition.type_.as_str(), "Failed" | "Complete") && condition.status == "True"
    })
}

pub fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub fn is_pending(pod: &Pod) -> bool {
    phase(pod) == Some("Pending")
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

pub fn is_ready(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    let says_ready = conditions
        .flatten()
        .any(|condition| condition.type_ == "Ready" && condition.status == "True");
    says_ready && !is_terminating(pod)
}

fn container_state<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerState> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    let container = containers.iter().find(|container| container.name == name)?;
    container.state.as_ref()
}

/// How the container exited, if it has.
pub fn container_exit<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStateTerminated> {
    container_state(pod, name)?.terminated.as_ref()
}

pub fn executor_exit(pod: &Pod) -> Option<&ContainerStateTerminated> {
    container_exit(pod, EXECUTOR_CONTAINER)
}

pub fn is_out_of_memory(exit: &ContainerStateTerminated) -> bool {
    exit.reason.as_deref() == Some("OOMKilled")
}

/// `None` unless it is running.
pub fn executor_started_at(pod: &Pod) -> Option<Timestamp> {
    let running = container_state(pod, EXECUTOR_CONTAINER)?.running.as_ref()?;
    Some(running.started_at.as_ref()?.0)
}

pub fn is_executor_running(pod: &Pod) -> bool {
    container_state(pod, EXECUTOR_CONTAINER).is_some_and(|state| state.running.is_some())
}

/// True if the pod or its executor has ended.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Failed" | "Succeeded")) || executor_exit(pod).is_some()
}

/// True if the executor can no longer report anything.
pub fn has_ended_or_is_lost(pod: &Pod, now: Timestamp) -> bool {
    let grace_period_end = pod.metadata.deletion_timestamp.as_ref();
    let is_lost = grace_period_end.is_some_and(|end| now.duration_since(end.0) > LOST_POD_TIMEOUT);
    has_ended(pod) || is_lost
}

/// True if Kubernetes deletes the pod for a taint of its node, as it does when a node is lost.
pub fn is_evicted_by_a_taint(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    conditions
        .flatten()
        .any(|condition| condition.reason.as_deref() == Some("DeletionByTaintManager"))
}

/// True if Kubernetes has evicted the pod, and its node has never confirmed that it ended.
pub fn is_on_a_lost_node(pod: &Pod, now: Timestamp) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    let was_evicted = conditions
        .flatten()
        .any(|condition| condition.type_ == "DisruptionTarget" && condition.status == "True");
    was_evicted && !has_ended(pod) && has_ended_or_is_lost(pod, now)
}

/// True if the pod was killed or evicted, so that another pod should take over its work.
///
/// A pod that ran out of memory does not count, because the next one would too. Neither does a pod
/// on a lost node, because its Job never replaces it.
pub fn was_disrupted(pod: &Pod) -> bool {
    let ended_by_itself =
        executor_exit(pod).is_some_and(|exit| exit.exit_code <= 2 || is_out_of_memory(exit));
    has_ended(pod) && !ended_by_itself
}
