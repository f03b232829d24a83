//! Deletes the Jobs of runs that have ended. The newest ones stay, so that their logs can be read.

use std::cmp::Reverse;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::names::LABEL_LANE;

use crate::context::Context;
use crate::error::Result;
use crate::{child, lifecycle};

/// For each lane: the backups, the restores or the verifications of one connection.
const JOBS_KEPT: usize = 5;
/// How long a pod may keep running after its executor has exited. The sidecar of a service mesh
/// would keep it running for ever.
const SIDECAR_TIMEOUT: SignedDuration = SignedDuration::from_secs(20);

/// `job` belongs to a run that has ended.
pub async fn clean_up(context: &Context, job: &Job) -> Result<Action> {
    if let Some(lane) = child::label(job, LABEL_LANE) {
        let mut finished = context.caches.jobs.in_namespace_of(job);
        finished.retain(|other| {
            child::label(other.as_ref(), LABEL_LANE) == Some(lane) && lifecycle::is_finished(other)
        });
        finished.sort_by_key(|other| Reverse((other.creation_timestamp(), other.name_any())));
        for old in finished.iter().skip(JOBS_KEPT) {
            if old.metadata.deletion_timestamp.is_none() {
                context.delete(old.as_ref()).await?;
            }
        }
    }
    let time_left = delete_if_only_sidecars_run(context, job).await?;
    Ok(time_left.map_or_else(Action::await_change, Action::requeue))
}

/// Deletes a Job whose pod keeps running after its executor has exited. If it is too early for
/// that, it returns the time that is left.
pub async fn delete_if_only_sidecars_run(context: &Context, job: &Job) -> Result<Option<Duration>> {
    let Some(pod) = context.caches.pod_of(job) else {
        return Ok(None);
    };
    if lifecycle::is_finished(job) || lifecycle::phase(&pod) != Some("Running") {
        return Ok(None);
    }
    let exit = lifecycle::executor_exit(&pod);
    let Some(exited_at) = exit.and_then(|exit| exit.finished_at.as_ref()) else {
        return Ok(None);
    };
    let time_left = SIDECAR_TIMEOUT - Timestamp::now().duration_since(exited_at.0);
    if time_left.is_negative() {
        context.delete(job).await?;
        return Ok(None);
    }
    Ok(Some(time_left.unsigned_abs()))
}
