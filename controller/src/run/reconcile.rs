//! Takes the step that `step` decides on. Nothing here waits for a run to finish.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::{
    Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule,
};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::ListParams;
use kube::runtime::controller::Action;
use pg_api::condition::Readiness;
use pg_api::object::is_owned_by;
use pg_api::{Phase, Run, names};

use super::finished;
use super::resolve::Resolve;
use super::status::report;
use super::step::{self, Step};
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::job::{self, NewJob};
use crate::{child, events, queue};

/// How many times a run's pod is replaced after it was killed or evicted.
const RETRIES: i32 = 3;
/// Events are not watched, so a run that is not running is polled. Most obstacles appear soon after
/// a run is created, so a new run is polled more often.
const NEW_RUN_AGE: SignedDuration = SignedDuration::from_mins(2);
const NEW_RUN_POLL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(15);

pub async fn reconcile<R: Resolve>(run: &R, context: &Context) -> Result<Action> {
    if run.phase().is_final() {
        return finished::reconcile(run, context).await;
    }
    if run.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let now = Timestamp::now();
    let mut workload = Workload::from_cache(run, context);
    let mut step = workload.next_step(run, now);
    // The cache may be stale, and a failure cannot be undone, so the API server must confirm it.
    // `Start` needs no confirmation: a second attempt to create the Job uses the same name.
    if matches!(step, Step::Fail(_)) {
        workload = Workload::from_api_server(run, context).await?;
        step = workload.next_step(run, now);
    }
    let wait = until_next_reconcile(run, &step, now);
    take_step(run, step, &workload, context).await?;
    Ok(Action::requeue(wait))
}

/// A run's Job and its newest pod.
struct Workload {
    job: Option<Arc<Job>>,
    pod: Option<Arc<Pod>>,
}

impl Workload {
    fn from_cache(run: &impl Run, context: &Context) -> Self {
        let job = context.caches.jobs.named(run, &run.job_name());
        let pod = job.as_ref().and_then(|job| context.caches.pod_of(job));
        Self { job, pod }
    }

    async fn from_api_server(run: &impl Run, context: &Context) -> Result<Self> {
        let job = context.api::<Job>(run).get_opt(&run.job_name()).await?;
        let selector = format!("{}={}", names::LABEL_RUN_UID, run.uid().unwrap_or_default());
        let params = ListParams::default().labels(&selector);
        let pods = context.api::<Pod>(run).list(&params).await?;
        // An earlier Job of the run may have left a pod on a lost node.
        let is_of_the_job = |pod: &Pod| job.as_ref().is_none_or(|job| is_owned_by(pod, job));
        let pods = pods.into_iter().filter(is_of_the_job);
        let pod = pods.max_by_key(ResourceExt::creation_timestamp);
        Ok(Self {
            job: job.map(Arc::new),
            pod: pod.map(Arc::new),
        })
    }

    fn next_step(&self, run: &impl Run, now: Timestamp) -> Step {
        step::next_step(run, self.job.as_deref(), self.pod.as_deref(), now)
    }
}

fn until_next_reconcile(run: &impl Run, step: &Step, now: Timestamp) -> Duration {
    if *step == Step::LeaveToExecutor {
        Duration::try_from(run.deadline().duration_since(now)).unwrap_or(Duration::ZERO)
    } else if now.duration_since(run.created_at()) < NEW_RUN_AGE {
        NEW_RUN_POLL_INTERVAL
    } else {
        POLL_INTERVAL
    }
}

async fn take_step(
    run: &impl Resolve,
    step: Step,
    workload: &Workload,
    context: &Context,
) -> Result {
    let job = workload.job.as_deref();
    let job_name = job.map(ResourceExt::name_any);
    match step {
        Step::Start => start(run, context).await,
        Step::Inspect if let Some(job) = job => {
            let obstacle = events::find_obstacle(context, job, workload.pod.as_deref()).await?;
            let readiness = obstacle.map_or(Readiness::Starting, Readiness::Problem);
            report(context, run, run.phase(), readiness, job_name).await
        }
        Step::Stop if let Some(job) = job => context.delete(job).await,
        Step::Fail(failure) => {
            let readiness = Readiness::Problem(failure);
            report(context, run, Phase::Failed, readiness, job_name).await
        }
        _ => Ok(()),
    }
}

/// A run that starts again stays `Running`, so that its next pod knows that it takes over.
async fn start(run: &impl Resolve, context: &Context) -> Result {
    match create_job(run, context).await {
        Ok(()) => {
            let job = run.job_name();
            events::publish(context, run, "JobCreated", &format!("created Job {job}")).await;
            report(context, run, run.phase(), Readiness::Starting, Some(job)).await
        }
        Err(ReconcileError::Problem(failure)) => {
            let phase = if step::is_worth_waiting_for(failure.reason) {
                run.phase()
            } else {
                Phase::Failed
            };
            report(context, run, phase, Readiness::Problem(failure), None).await
        }
        Err(ReconcileError::Api(error)) => Err(error),
    }
}

async fn create_job<R: Resolve>(run: &R, context: &Context) -> Result<(), ReconcileError> {
    // An earlier reconcile or another replica may have created the Job already. It must not be
    // applied again, because the connection or the store may have changed since.
    let jobs = context.api::<Job>(run);
    if jobs.get_metadata_opt(&run.job_name()).await?.is_some() {
        return Ok(());
    }
    let task = run.resolve(context).await?;
    let slot = run.slot(&context.caches);
    let mut metadata = child::metadata(run.job_name(), R::NOUN, run, run);
    metadata.labels.get_or_insert_default().extend([
        (names::LABEL_RUN_UID.into(), task.uid.clone()),
        (names::LABEL_LANE.into(), names::digest(&slot.lane, 16)),
    ]);
    let new_job = NewJob {
        task: &task,
        metadata,
        spec: job_spec(run),
    };
    let others = R::cache(&context.caches).in_namespace_of(run);
    let ahead = queue::ahead_of(run, &others, &context.caches);
    job::create(context, new_job, slot, &ahead).await
}

fn job_spec(run: &impl Run) -> JobSpec {
    let executor_failed = PodFailurePolicyOnExitCodesRequirement {
        container_name: Some(names::EXECUTOR_CONTAINER.into()),
        operator: "In".into(),
        values: vec![1, 2],
    };
    let rule = PodFailurePolicyRule {
        action: "FailJob".into(),
        on_exit_codes: Some(executor_failed),
        on_pod_conditions: None,
    };
    JobSpec {
        backoff_limit: Some(RETRIES),
        pod_failure_policy: Some(PodFailurePolicy { rules: vec![rule] }),
        // A pod is replaced only after it has ended, so two executors never run at once.
        pod_replacement_policy: Some("Failed".into()),
        // The controller stops a run at its deadline. This stops it if the controller is down.
        active_deadline_seconds: Some(run.settings().deadline_seconds),
        ..Default::default()
    }
}
