//! Clearing away the Jobs of runs that have ended. The newest stay, for their logs.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::names;

use super::diagnosis;
use crate::context::{Context, Result};

/// For each connection, and each of backups, restores and verifications.
const JOBS_KEPT: usize = 5;
/// A mesh's sidecar keeps a pod running for ever after its executor has ended.
const LINGERING: SignedDuration = SignedDuration::from_secs(20);

/// `job` is that of a run that has ended.
pub async fn tidy(context: &Context, job: &Job) -> Result<Action> {
    let lane = job.labels().get(names::LABEL_LANE);
    let mut finished = context.caches.jobs.beside(job);
    finished.retain(|other| {
        other.labels().get(names::LABEL_LANE) == lane && diagnosis::is_finished(other)
    });
    finished.sort_by_key(|other| std::cmp::Reverse((other.creation_timestamp(), other.name_any())));
    let is_there = |old: &&Arc<Job>| lane.is_some() && old.metadata.deletion_timestamp.is_none();
    for old in finished.iter().skip(JOBS_KEPT).filter(is_there) {
        context.delete(&**old, false).await?;
    }
    Ok(end_if_lingering(context, job)
        .await?
        .map_or_else(Action::await_change, Action::requeue))
}

/// Gives the time after which to look again, if there is a reason to.
pub async fn end_if_lingering(context: &Context, job: &Job) -> Result<Option<Duration>> {
    let pod = context
        .caches
        .pod_of(job)
        .filter(|_| !diagnosis::is_finished(job));
    let running = pod.filter(|pod| {
        pod.status
            .as_ref()
            .is_some_and(|status| status.phase.as_deref() == Some("Running"))
    });
    let Some(ended) = running.and_then(|pod| diagnosis::ending(&pod)?.finished_at.clone()) else {
        return Ok(None);
    };
    match Duration::try_from(LINGERING - Timestamp::now().duration_since(ended.0)) {
        Ok(left) => Ok(Some(left)),
        Err(_) => context.delete(job, false).await.map(|()| None),
    }
}
