//! Takes the step that `step` decides on. Nothing here waits for a run.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use kube::runtime::controller::Action;
use kube::runtime::reflector::{ObjectRef, Store};
use pg_api::condition::Readiness;
use pg_api::run::RunStatus;
use pg_api::{Failure, Phase, Run, names};

use super::resolve::{Resolve, Unresolved};
use super::step::{self, Step, next_step};
use super::{diagnosis, job};
use crate::context::Context;
use crate::{account, events};

pub struct Caches {
    pub jobs: Store<Job>,
    pub pods: Store<Pod>,
}

pub async fn reconcile<R: Resolve>(
    run: Arc<R>,
    context: Arc<Context>,
    caches: Arc<Caches>,
) -> Result<Action, kube::Error> {
    let (run, context, now) = (&*run, &*context, Timestamp::now());
    if run.phase().is_final() {
        announce_result(context, run, now).await;
        return Ok(Action::await_change());
    }
    if run.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let (mut job, mut pod) = cached(run, &caches);
    let mut step = next_step(run, job.as_ref(), pod.as_ref(), now);
    // A cache lags, and these two steps cannot be taken back.
    if matches!(step, Step::Start | Step::Fail(_)) {
        (job, pod) = live(context, run).await?;
        step = next_step(run, job.as_ref(), pod.as_ref(), now);
    }
    let until_deadline = Duration::try_from(run.deadline().duration_since(now)).unwrap_or_default();
    let patience = match step {
        Step::Leave => until_deadline,
        // Events are not watched. Most obstacles show in a run's first moments.
        _ if now.duration_since(run.created_at()) < SignedDuration::from_mins(2) => Duration::from_secs(2),
        _ => Duration::from_secs(15),
    };
    match step {
        Step::Start => start(context, run).await?,
        Step::Inspect => inspect(context, run, job.as_ref(), pod.as_ref()).await?,
        Step::Stop => stop(context, run).await?,
        Step::Fail(failure) => report(context, run, Phase::Failed, Readiness::Problem(failure), job.is_some()).await?,
        Step::Leave | Step::AwaitExit => {}
    }
    Ok(Action::requeue(patience))
}

fn cached(run: &impl Run, caches: &Caches) -> (Option<Job>, Option<Pod>) {
    let job = caches.jobs.get(&ObjectRef::new(&run.job_name()).within(&run.namespace().unwrap_or_default()));
    let uid = run.uid();
    let pod = caches
        .pods
        .find(|pod| pod.namespace() == run.namespace() && pod.labels().get(names::LABEL_RUN_UID) == uid.as_ref());
    (job.as_deref().cloned(), pod.as_deref().cloned())
}

async fn live(context: &Context, run: &impl Run) -> Result<(Option<Job>, Option<Pod>), kube::Error> {
    let job = context.beside::<Job>(run).get_opt(&run.job_name()).await?;
    let selector = format!("{}={}", names::LABEL_RUN_UID, run.uid().unwrap_or_default());
    let pods = context.beside::<Pod>(run).list(&ListParams::default().labels(&selector)).await?;
    Ok((job, pods.items.into_iter().max_by_key(ResourceExt::creation_timestamp)))
}

async fn start(context: &Context, run: &impl Resolve) -> Result<(), kube::Error> {
    match create_job(context, run).await {
        Ok(()) => {
            events::publish(context, run, "JobCreated", &format!("created Job {}", run.job_name())).await;
            report(context, run, Phase::Pending, Readiness::Starting, true).await
        }
        Err(Unresolved::Problem(failure)) => {
            let phase = if step::is_worth_waiting_for(failure.reason) { Phase::Pending } else { Phase::Failed };
            report(context, run, phase, Readiness::Problem(failure), false).await
        }
        Err(Unresolved::Api(error)) => Err(error),
    }
}

async fn create_job(context: &Context, run: &impl Resolve) -> Result<(), Unresolved> {
    let task = run.resolve(context).await?;
    let created = async {
        account::ensure(context, &task.namespace, task.store.service_account_name.as_deref()).await?;
        context.apply(&job::build(run, &task, &context.executor_image)).await
    };
    match created.await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
            Err(diagnosis::refusal(&status.message).into())
        }
        Err(error) => Err(error.into()),
    }
}

async fn inspect(context: &Context, run: &impl Run, job: Option<&Job>, pod: Option<&Pod>) -> Result<(), kube::Error> {
    let warnings = match (pod, job) {
        (Some(pod), _) if diagnosis::has_started(pod) => Vec::new(),
        (Some(pod), _) => events::warnings(context, pod).await?,
        (None, Some(job)) => events::warnings(context, job).await?,
        (None, None) => Vec::new(),
    };
    let readiness = diagnosis::obstacle(pod, &warnings).map_or(Readiness::Starting, Readiness::Problem);
    report(context, run, Phase::Pending, readiness, true).await
}

async fn stop(context: &Context, run: &impl Run) -> Result<(), kube::Error> {
    match context.beside::<Job>(run).delete(&run.job_name(), &DeleteParams::background()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}

/// Writes status, unless it says this already.
async fn report(
    context: &Context,
    run: &impl Run,
    phase: Phase,
    readiness: Readiness,
    has_job: bool,
) -> Result<(), kube::Error> {
    let (before, now) = (run.run_status().cloned().unwrap_or_default(), Timestamp::now());
    let ready = readiness.condition(&before.conditions, run.meta().generation, now);
    let job = before.job.clone().or(has_job.then(|| run.job_name()));
    if before.phase == Some(phase) && run.ready() == Some(&ready) && before.job == job {
        return Ok(());
    }
    let completed_at = phase.is_final().then_some(Time(now));
    let status = RunStatus { phase: Some(phase), conditions: vec![ready], job, completed_at, ..Default::default() };
    context.apply_status(run, &status).await?;
    if let (Phase::Pending, Readiness::Problem(Failure { reason, cause, .. })) = (phase, &readiness) {
        events::publish(context, run, &reason.to_string(), cause).await;
    }
    Ok(())
}

/// Only a fresh result gets an Event, or each restart of the controller would repeat all of history.
async fn announce_result(context: &Context, run: &impl Run, now: Timestamp) {
    let completed = run.run_status().and_then(|status| status.completed_at.as_ref());
    let is_fresh = completed.is_some_and(|time| now.duration_since(time.0) < SignedDuration::from_mins(5));
    if let Some(ready) = run.ready().filter(|_| is_fresh) {
        events::publish(context, run, &ready.reason, Failure::split_message(&ready.message).0).await;
    }
}
