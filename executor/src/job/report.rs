//! Writing a run's status: that it has begun, its progress, and its result. The work never waits for any of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use pg_api::condition::Readiness;
use pg_api::run::{RunStatus, status_patch};
use pg_api::task::Task;
use pg_api::{Failure, Phase, Reason, Run, text};
use serde_json::{Value, json};

use crate::Result;
use crate::tracker::Tracker;

const EVERY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a new role binding to take effect, and for a pod's network to come up.
const PATIENCE_AT_START: Duration = Duration::from_secs(20);
/// A finished backup is worth waiting out an upgrade of the control plane.
const PATIENCE_AT_END: Duration = Duration::from_secs(30 * 60);
/// Kubernetes copies this file into the pod's status, where the controller finds it.
const TERMINATION_LOG: &str = "/dev/termination-log";

pub struct Success {
    pub summary: String,
    /// The fields of the status that are this kind's own.
    pub status: Value,
}

enum Refusal {
    /// The run was deleted, or has ended without us.
    Over,
    Passing(String),
}

struct Reporter<R> {
    api: Api<R>,
    run: R,
    started_at: Time,
    conditions: Vec<Condition>,
}

pub async fn during<R: Run>(
    task: &Task,
    tracker: &Arc<Tracker>,
    work: impl Future<Output = Result<Success>>,
) -> Result<()> {
    let result = report::<R>(task, tracker, work).await;
    if let Err(failure) = &result {
        let brief = Failure::new(failure.reason, text::clip(&failure.cause, 1200), text::clip(&failure.hint, 600));
        std::fs::write(TERMINATION_LOG, json!(brief).to_string()).ok();
    }
    result
}

async fn report<R: Run>(
    task: &Task,
    tracker: &Arc<Tracker>,
    work: impl Future<Output = Result<Success>>,
) -> Result<()> {
    let reporter = tracker.unless_stopped(Reporter::<R>::begin(task, tracker)).await?;
    let result = tokio::select! {
        result = work => result,
        never = reporter.keep_up(tracker) => match never {},
    };
    let status = match &result {
        Ok(Success { summary, status }) => {
            tracker.say(summary);
            reporter.status(Phase::Succeeded, Readiness::Succeeded(summary.clone()), status.clone(), tracker)
        }
        // Only the controller knows why we were stopped.
        Err(failure) if failure.reason == Reason::Interrupted => return Err(failure.clone()),
        Err(failure) => reporter.status(Phase::Failed, Readiness::Problem(failure.clone()), json!({}), tracker),
    };
    let written = insist(PATIENCE_AT_END, || reporter.write(&status)).await;
    result.map(drop).and(written)
}

impl<R: Run> Reporter<R> {
    /// No work may start before this has succeeded: a run that is over must stay undone.
    async fn begin(task: &Task, tracker: &Tracker) -> Result<Self> {
        let client = Client::try_default().await.map_err(Failure::internal)?;
        let api = Api::<R>::namespaced(client, &task.namespace);
        let run = insist(PATIENCE_AT_START, || ask(api.get(&task.name))).await?;
        if run.uid().as_ref() != Some(&task.uid) || run.phase().is_final() || run.settings().cancel {
            return Err(over());
        }
        let running = Readiness::Running.condition(run.conditions(), run.meta().generation, Timestamp::now());
        let reporter = Self { api, run, started_at: Time(Timestamp::now()), conditions: vec![running] };
        let status = reporter.status(Phase::Running, Readiness::Running, json!({}), tracker);
        insist(PATIENCE_AT_START, || reporter.write(&status)).await?;
        Ok(reporter)
    }

    async fn keep_up(&self, tracker: &Tracker) -> std::convert::Infallible {
        let mut written = Value::Null;
        loop {
            tokio::time::sleep(EVERY).await;
            let status = self.status(Phase::Running, Readiness::Running, json!({}), tracker);
            if status != written {
                match self.write(&status).await {
                    Ok(()) => written = status,
                    Err(Refusal::Over) => tracker.stop(),
                    Err(Refusal::Passing(_)) => {}
                }
            }
        }
    }

    fn status(&self, phase: Phase, readiness: Readiness, mut own_fields: Value, tracker: &Tracker) -> Value {
        let now = Timestamp::now();
        let shared = RunStatus {
            phase: Some(phase),
            conditions: vec![readiness.condition(&self.conditions, self.run.meta().generation, now)],
            job: Some(self.run.job_name()),
            started_at: Some(self.started_at.clone()),
            completed_at: phase.is_final().then_some(Time(now)),
            progress: (phase != Phase::Succeeded).then(|| tracker.progress()),
            warnings: tracker.warnings(),
        };
        if let (Value::Object(status), Value::Object(shared)) = (&mut own_fields, json!(shared)) {
            status.extend(shared);
        }
        own_fields
    }

    async fn write(&self, status: &Value) -> Result<(), Refusal> {
        let (params, patch) =
            (PatchParams::apply("pg-executor").force(), Patch::Apply(status_patch(&self.run, status)));
        ask(self.api.patch_status(&self.run.name_any(), &params, &patch)).await.map(drop)
    }
}

async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Refusal> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        // Gone, another object of the same name, or a phase that is final.
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409 | 422) => Err(Refusal::Over),
        Ok(Err(kube::Error::Api(status))) => Err(Refusal::Passing(status.message)),
        Ok(Err(error)) => Err(Refusal::Passing(text::root_cause(&error))),
        Err(_) => Err(Refusal::Passing("no answer".into())),
    }
}

async fn insist<T, F: Future<Output = Result<T, Refusal>>>(patience: Duration, request: impl Fn() -> F) -> Result<T> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(100));
    loop {
        match request().await {
            Ok(answer) => return Ok(answer),
            Err(Refusal::Over) => return Err(over()),
            Err(Refusal::Passing(why)) if start.elapsed() >= patience => {
                let hint = "let the Job's pod reach the Kubernetes API, and check its service account's role binding";
                return Err(Failure::new(
                    Reason::PodFailed,
                    format!("the executor cannot write the run's status: {why}"),
                    hint,
                ));
            }
            Err(Refusal::Passing(_)) => tokio::time::sleep(pause).await,
        }
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}

fn over() -> Failure {
    Failure::new(Reason::Interrupted, "the run was deleted, or has already ended", "make a new run")
}
