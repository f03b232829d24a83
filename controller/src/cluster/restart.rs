//! Restarts the outdated pods of a cluster, in the order that `rollout` decides.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::Member;
use pg_api::cluster::record::Fault;

use super::instance::Instance;
use super::progress::Progress;
use super::rollout::{self, InstanceState};
use super::{configuration, members, obstacle, stateful_set, template};
use crate::context::Context;
use crate::error::ReconcileError;
use crate::{events, lifecycle};

/// Deletes the next outdated pod, if that is safe now. It is done when no pod is outdated.
pub async fn next_pod(
    cluster: &PostgresCluster,
    instances: &[Instance],
    members: &[Member],
    can_commit: bool,
    context: &Context,
) -> Result<Progress, ReconcileError> {
    let set = stateful_set::existing(cluster, context);
    let digest = set.as_deref();
    let Some(digest) = digest.and_then(stateful_set::observed_template_digest) else {
        return Ok(Progress::Done);
    };
    let states: Vec<_> = instances
        .iter()
        .zip(members)
        .map(|(instance, member)| state(instance.pod(), member, digest))
        .collect();
    if let Some(ordinal) = rollout::next_to_restart(&states, can_commit)
        && let Some(pod) = instances[ordinal].pod()
    {
        context.delete(pod).await?;
        let message = format!("restarting {} to bring it up to date", pod.name_any());
        let pod_uid = pod.uid().unwrap_or_default();
        events::publish_occurrence(context, cluster, &pod_uid, "Restarting", &message).await;
    }
    if states.iter().any(|state| state.is_outdated) {
        Ok(Progress::InProgress)
    } else {
        Ok(Progress::Done)
    }
}

fn state(pod: Option<&Pod>, member: &Member, wanted_digest: &str) -> InstanceState {
    let is_outdated = |pod: &Pod| template::digest_of_pod(pod) != Some(wanted_digest);
    let is_stuck = |pod| lifecycle::is_pending(pod) || pg_api::pod::obstacle(pod).is_some();
    InstanceState {
        is_primary: members::is_primary(member),
        is_ready: member.ready,
        is_outdated: pod.is_some_and(is_outdated),
        accepts_clients: pod.is_some_and(lifecycle::is_ready),
        cannot_start: pod.is_some_and(is_stuck) || member.fault.is_some_and(Fault::prevents_start),
        is_missing: pod.is_none_or(lifecycle::is_terminating),
        is_unsafe: pod.is_some_and(configuration::has_unsafe_parameter),
        has_had_time_to_start: pod.is_some_and(obstacle::has_had_time_to_start),
    }
}
