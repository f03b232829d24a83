//! What follows the end of a run: an Event with its result, and the deletion of old objects.

use std::cmp::Reverse;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::{Phase, Run, names};
use pg_core::Failure;

use super::resolve::Resolve;
use crate::context::Context;
use crate::error::Result;
use crate::job::history;
use crate::{child, events};

/// For each lane: the backups, the restores or the verifications of one connection.
const FAILURES_KEPT: usize = 10;
const RECENT: SignedDuration = SignedDuration::from_mins(5);

pub async fn reconcile(run: &impl Resolve, context: &Context) -> Result<Action> {
    if has_just_ended(run, Timestamp::now()) {
        publish_result(run, context).await;
        delete_old_failures(run, context).await?;
    }
    match context.caches.jobs.named(run, &run.job_name()) {
        Some(job) => history::clean_up(context, &job).await,
        None => Ok(Action::await_change()),
    }
}

/// False for an old run, or each restart of the controller would publish every result again. Also
/// false for an import, which has succeeded without a Job.
fn has_just_ended(run: &impl Run, now: Timestamp) -> bool {
    let Some(status) = run.run_status() else {
        return false;
    };
    let is_import = status.job.is_none() && run.phase() != Phase::Failed;
    let completed_at = status.completed_at.as_ref();
    !is_import && completed_at.is_some_and(|time| now.duration_since(time.0) < RECENT)
}

async fn publish_result(run: &impl Run, context: &Context) {
    if let Some(ready) = run.ready() {
        let (summary, _hint) = Failure::split_message(&ready.message);
        events::publish(context, run, &ready.reason, summary).await;
    }
}

/// Deletes only runs that the plugin created. A GitOps tool would create its deleted run again, and
/// so start it again.
async fn delete_old_failures<R: Resolve>(run: &R, context: &Context) -> Result {
    if !is_failed_run_of_plugin(run) {
        return Ok(());
    }
    let caches = &context.caches;
    let lane = run.slot(caches).lane;
    let mut failed = R::cache(caches).in_namespace_of(run);
    failed
        .retain(|other| is_failed_run_of_plugin(other.as_ref()) && other.slot(caches).lane == lane);
    failed.sort_by_key(|other| Reverse((other.created_at(), other.name_any())));
    for old in failed.iter().skip(FAILURES_KEPT) {
        context.delete(old.as_ref()).await?;
    }
    Ok(())
}

fn is_failed_run_of_plugin(run: &impl Run) -> bool {
    run.phase() == Phase::Failed
        && child::label(run, names::LABEL_MANAGED_BY) == Some(names::MANAGED_BY)
}
