//! Writing a run's status: that it has begun, its progress, and its result. The data never waits for any of it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use pg_api::condition::Readiness;
use pg_api::run::RunStatus;
use pg_api::task::Task;
use pg_api::{Phase, Reason, Run};
use serde_json::{Value, json};

use super::cluster::{self, PATIENCE_AT_END, PATIENCE_AT_START, Refusal, ask, insist};
use crate::Result;
use crate::restore::journal::Journal;
use crate::tracker::Tracker;

const EVERY: Duration = Duration::from_secs(1);

pub struct Success {
    pub summary: String,
    /// The fields of the status that are this kind's own.
    pub status: Value,
}

pub struct Reporter<R> {
    api: Api<R>,
    run: R,
    started_at: Time,
    conditions: Vec<Condition>,
    pub journal: Arc<Journal>,
}

impl<R: Run> Reporter<R> {
    /// No work may start before this has succeeded: a run that is over must stay undone.
    pub async fn begin(task: &Task, tracker: &Tracker) -> Result<Self> {
        let api = cluster::api::<R>(task).await?;
        let begin = async {
            let run = insist(PATIENCE_AT_START, || ask(api.get(&task.name))).await?;
            if run.uid().as_ref() != Some(&task.uid)
                || run.phase().is_final()
                || run.settings().cancel
            {
                return Err(cluster::over());
            }
            let commits =
                serde_json::from_value(json!(run)["status"]["commits"].take()).unwrap_or_default();
            let journal = Arc::new(Journal::of_run(run.phase() == Phase::Running, commits));
            let running = Readiness::Running.condition(
                run.conditions(),
                run.meta().generation,
                Timestamp::now(),
            );
            let reporter = Self {
                api,
                run,
                started_at: Time(Timestamp::now()),
                conditions: vec![running],
                journal,
            };
            if reporter.journal.is_taking_over {
                tracker
                    .warn("an earlier pod of this run was stopped, and another took over".into());
            }
            let status = reporter.status(Phase::Running, Readiness::Running, json!({}), tracker);
            insist(PATIENCE_AT_START, || reporter.write(&status)).await?;
            Ok(reporter)
        };
        // If the cluster is only away, the Job's next pod may have more luck.
        tracker
            .unless_stopped(begin)
            .await
            .map_err(|failure| match failure.reason {
                Reason::PodFailed => pg_api::Failure {
                    reason: Reason::Interrupted,
                    ..failure
                },
                _ => failure,
            })
    }

    pub async fn during(
        &self,
        tracker: &Tracker,
        work: impl Future<Output = Result<Success>>,
    ) -> Result<()> {
        let result = tokio::select! {
            result = work => result,
            never = self.keep_up(tracker) => match never {},
        };
        let status = match &result {
            Ok(Success { summary, status }) => {
                tracker.say(summary);
                self.status(
                    Phase::Succeeded,
                    Readiness::Succeeded(summary.clone()),
                    status.clone(),
                    tracker,
                )
            }
            // Only the controller knows why we were stopped.
            Err(failure) if failure.reason == Reason::Interrupted => return Err(failure.clone()),
            Err(failure) => self.status(
                Phase::Failed,
                Readiness::Problem(failure.clone()),
                json!({}),
                tracker,
            ),
        };
        let written = insist(PATIENCE_AT_END, || self.write(&status)).await;
        result.map(drop).and(written)
    }

    async fn keep_up(&self, tracker: &Tracker) -> std::convert::Infallible {
        let (mut written, mut commits) = (Value::Null, self.journal.commits.subscribe());
        loop {
            tokio::time::timeout(EVERY, commits.changed()).await.ok();
            let status = self.status(Phase::Running, Readiness::Running, json!({}), tracker);
            if status != written {
                match self.write(&status).await {
                    Ok(()) => written = status,
                    Err(Refusal::Over) => tracker.stop(),
                    Err(Refusal::Passing(_)) => {}
                }
                self.journal
                    .saved
                    .send_replace(Some(written["commits"].as_array().map_or(0, Vec::len)));
            }
        }
    }

    fn status(
        &self,
        phase: Phase,
        readiness: Readiness,
        mut status: Value,
        tracker: &Tracker,
    ) -> Value {
        let now = Timestamp::now();
        let shared = RunStatus {
            phase: Some(phase),
            conditions: vec![readiness.condition(
                &self.conditions,
                self.run.meta().generation,
                now,
            )],
            job: Some(self.run.job_name()),
            started_at: Some(self.started_at.clone()),
            completed_at: phase.is_final().then_some(Time(now)),
            progress: (phase != Phase::Succeeded).then(|| tracker.progress()),
            warnings: tracker.warnings(),
        };
        let commits = self.journal.commits.borrow();
        if let (Value::Object(status), Value::Object(mut shared)) = (&mut status, json!(shared)) {
            shared.retain(|field, _| !status.contains_key(field));
            status.extend(shared);
            status.extend(
                (!commits.is_empty() && !phase.is_final())
                    .then(|| ("commits".into(), json!(*commits))),
            );
        }
        status
    }

    async fn write(&self, status: &Value) -> Result<(), Refusal> {
        cluster::apply_status(&self.api, &self.run, "run", status).await
    }
}
