//! Takes the step that `step` decides on. Nothing here waits for a run.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::{
    Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule,
};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::ListParams;
use kube::runtime::controller::Action;
use pg_api::condition::Readiness;
use pg_api::run::RunStatus;
use pg_api::{Failure, Phase, Reason, Run, names};

use super::resolve::Resolve;
use super::step::{self, Step, next_step};
use crate::context::{Context, Result};
use crate::job::{self, Unmade, diagnosis, history};
use crate::{events, queue};

/// For each connection and kind of run.
const FAILURES_KEPT: usize = 10;
/// How many pods that are killed or evicted a run outlives.
const RETRIES: i32 = 3;

pub async fn reconcile<R: Resolve>(run: &R, context: &Context) -> Result<Action> {
    let (mut job, now) = (
        context.caches.jobs.named(run, &run.job_name()),
        Timestamp::now(),
    );
    if run.phase().is_final() {
        if is_fresh(run, now) {
            announce_result(context, run).await;
            forget_old_failures(context, run).await?;
        }
        return if let Some(job) = job {
            history::tidy(context, &job).await
        } else {
            Ok(Action::await_change())
        };
    }
    if run.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let mut pod = job.as_ref().and_then(|job| context.caches.pod_of(job));
    let mut step = next_step(run, job.as_deref(), pod.as_deref(), now);
    // A cache lags, and a failure cannot be taken back. Making a Job twice does no harm, as its name is the same.
    if matches!(step, Step::Fail(_)) {
        (job, pod) = live(context, run).await?;
        step = next_step(run, job.as_deref(), pod.as_deref(), now);
    }
    let until_deadline = Duration::try_from(run.deadline().duration_since(now)).unwrap_or_default();
    let patience = match step {
        Step::Leave => until_deadline,
        // Events are not watched. Most obstacles show in a run's first moments.
        _ if now.duration_since(run.created_at()) < SignedDuration::from_mins(2) => {
            Duration::from_secs(2)
        }
        _ => Duration::from_secs(15),
    };
    match (step, job) {
        (Step::Start, _) => start(context, run).await?,
        (Step::Inspect, Some(job)) => {
            let obstacle = diagnosis::inspect(context, &job, pod.as_deref()).await?;
            report(
                context,
                run,
                run.phase(),
                obstacle.map_or(Readiness::Starting, Readiness::Problem),
                true,
            )
            .await?
        }
        (Step::Stop, Some(job)) => context.delete(&*job, false).await?,
        (Step::Fail(failure), job) => {
            report(
                context,
                run,
                Phase::Failed,
                Readiness::Problem(failure),
                job.is_some(),
            )
            .await?
        }
        _ => {}
    }
    Ok(Action::requeue(patience))
}

async fn live(context: &Context, run: &impl Run) -> Result<(Option<Arc<Job>>, Option<Arc<Pod>>)> {
    let job = context.beside::<Job>(run).get_opt(&run.job_name()).await?;
    let selector = format!("{}={}", names::LABEL_RUN_UID, run.uid().unwrap_or_default());
    let pods = context
        .beside::<Pod>(run)
        .list(&ListParams::default().labels(&selector))
        .await?;
    Ok((
        job.map(Arc::new),
        pods.items
            .into_iter()
            .max_by_key(ResourceExt::creation_timestamp)
            .map(Arc::new),
    ))
}

async fn start(context: &Context, run: &impl Resolve) -> Result {
    match create_job(context, run).await {
        Ok(()) => {
            events::publish(
                context,
                run,
                "JobCreated",
                &format!("created Job {}", run.job_name()),
            )
            .await;
            report(context, run, Phase::Pending, Readiness::Starting, true).await
        }
        Err(Unmade::Problem(failure)) => {
            let phase = if step::is_worth_waiting_for(failure.reason) {
                Phase::Pending
            } else {
                Phase::Failed
            };
            report(context, run, phase, Readiness::Problem(failure), false).await
        }
        Err(Unmade::Api(error)) => Err(error),
    }
}

async fn create_job<R: Resolve>(context: &Context, run: &R) -> Result<(), Unmade> {
    // Another controller's or an earlier reconcile's Job, made from settings that may have changed since.
    if context
        .beside::<Job>(run)
        .get_metadata_opt(&run.job_name())
        .await?
        .is_some()
    {
        return Ok(());
    }
    let (task, place) = (run.resolve(context).await?, run.place(&context.caches));
    let mut metadata = job::metadata(run.job_name(), R::NOUN, run, run);
    let lane = names::digest(&place.lane, 16);
    metadata.labels.get_or_insert_default().extend([
        (names::LABEL_RUN_UID.into(), task.uid.clone()),
        (names::LABEL_LANE.into(), lane),
    ]);
    let ahead = queue::ahead_of(run, &R::cache(&context.caches).beside(run), &context.caches);
    job::create(context, &task, (metadata, job_spec(run)), place, &ahead).await
}

fn job_spec(run: &impl Run) -> JobSpec {
    let failed_by_itself = PodFailurePolicyOnExitCodesRequirement {
        container_name: Some(names::EXECUTOR_CONTAINER.into()),
        operator: "In".into(),
        values: vec![1, 2],
    };
    let rule = PodFailurePolicyRule {
        action: "FailJob".into(),
        on_exit_codes: Some(failed_by_itself),
        on_pod_conditions: None,
    };
    JobSpec {
        backoff_limit: Some(RETRIES),
        pod_failure_policy: Some(PodFailurePolicy { rules: vec![rule] }),
        // Never two executors at once.
        pod_replacement_policy: Some("Failed".into()),
        // The controller ends a run at its deadline. This does so when the controller is away.
        active_deadline_seconds: Some(run.settings().deadline_seconds),
        ..Default::default()
    }
}

/// Writes status, unless it says this already.
pub async fn report(
    context: &Context,
    run: &impl Run,
    phase: Phase,
    readiness: Readiness,
    has_job: bool,
) -> Result {
    let (before, now) = (
        run.run_status().cloned().unwrap_or_default(),
        Timestamp::now(),
    );
    let ready = readiness.condition(&before.conditions, run.meta().generation, now);
    let job = before.job.clone().or(has_job.then(|| run.job_name()));
    if before.phase == Some(phase) && run.ready() == Some(&ready) && before.job == job {
        return Ok(());
    }
    let completed_at = phase.is_final().then_some(Time(now));
    let status = RunStatus {
        phase: Some(phase),
        conditions: vec![ready],
        job,
        completed_at,
        ..Default::default()
    };
    context.apply_status(run, "", &status).await?;
    if let Readiness::Problem(Failure { reason, cause, .. }) = &readiness
        && !phase.is_final()
        && *reason != Reason::Queued
    {
        events::publish(context, run, &reason.to_string(), cause).await;
    }
    Ok(())
}

/// Only a fresh result is news, and no import is, or each restart of the controller would repeat all of history.
fn is_fresh(run: &impl Run, now: Timestamp) -> bool {
    let status = run
        .run_status()
        .filter(|status| status.job.is_some() || run.phase() == Phase::Failed);
    status
        .and_then(|status| status.completed_at.as_ref())
        .is_some_and(|time| now.duration_since(time.0) < SignedDuration::from_mins(5))
}

async fn announce_result(context: &Context, run: &impl Run) {
    if let Some(ready) = run.ready() {
        events::publish(
            context,
            run,
            &ready.reason,
            Failure::split_message(&ready.message).0,
        )
        .await;
    }
}

/// Only those that the plugin made. Whatever applied one of the others would apply it again, and so run it again.
async fn forget_old_failures<R: Resolve>(context: &Context, run: &R) -> Result {
    let is_ours = |run: &R| {
        run.phase() == Phase::Failed
            && run
                .labels()
                .get(names::LABEL_MANAGED_BY)
                .is_some_and(|by| by == names::MANAGED_BY)
    };
    let mut failed = if is_ours(run) {
        R::cache(&context.caches).beside(run)
    } else {
        Vec::new()
    };
    failed.retain(|other| {
        is_ours(other) && other.place(&context.caches).lane == run.place(&context.caches).lane
    });
    failed.sort_by_key(|other| std::cmp::Reverse((other.created_at(), other.name_any())));
    for old in failed.iter().skip(FAILURES_KEPT) {
        context.delete(&**old, false).await?;
    }
    Ok(())
}
