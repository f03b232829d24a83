//! Writing a run's status: that it has begun, its progress, and its result.
//!
//! Rows never wait for a status to be written. Only a restore's final commit does, because its
//! journal must be saved first.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{Api, ResourceExt};
use pg_api::condition::Readiness;
use pg_api::restore::RestoreStatus;
use pg_api::run::RunStatus;
use pg_api::task::Task;
use pg_api::{Phase, Restore, Run};
use pg_core::{Failure, Reason, Result};
use pg_engine::restore::journal::Journal;
use pg_engine::tracker::Tracker;
use serde_json::{Value, json};

use super::api_server::{self, PATIENCE_AT_END, PATIENCE_AT_START, RequestError, retry, send};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub struct Success {
    pub summary: String,
    /// The fields of the status that only this kind of run has.
    pub status: Value,
}

pub struct Reporter<R> {
    api: Api<R>,
    run: R,
    started_at: Time,
    conditions: Vec<Condition>,
    /// It stays empty in a backup.
    journal: Arc<Journal>,
    is_cut_off: AtomicBool,
}

impl Reporter<Restore> {
    /// What is noted in it is saved in the Restore's status.
    pub fn journal(&self) -> Arc<Journal> {
        self.journal.clone()
    }
}

impl<R: Run> Reporter<R> {
    /// No work may start before this has succeeded, so that a run that has ended stays undone.
    pub async fn begin(task: &Task, tracker: &Tracker) -> Result<Self> {
        let api = api_server::api::<R>(task).await?;
        let work = Self::mark_running(api, task, tracker);
        match tracker.unless_stopped(work).await {
            // The API server may only be away. This reason lets the Job's next pod try again.
            Err(failure) if failure.reason == Reason::PodFailed => Err(Failure {
                reason: Reason::Interrupted,
                ..failure
            }),
            result => result,
        }
    }

    async fn mark_running(api: Api<R>, task: &Task, tracker: &Tracker) -> Result<Self> {
        let run = retry(PATIENCE_AT_START, || send(api.get(&task.name))).await?;
        let is_same_run = run.uid().as_ref() == Some(&task.uid);
        if !is_same_run || run.phase().is_final() || run.settings().cancel {
            return Err(api_server::run_ended());
        }
        let is_taking_over = run.phase() == Phase::Running;
        if is_taking_over {
            tracker.warn("an earlier pod of this run was stopped, and another took over".into());
        }
        let saved_status = json!(run)["status"].take();
        let saved: RestoreStatus = serde_json::from_value(saved_status).unwrap_or_default();
        tracker.objects.set_created(saved.created);
        tracker.objects.add_skipped(saved.skipped);
        let now = Timestamp::now();
        let running = Readiness::Running.condition(run.conditions(), run.meta().generation, now);
        let reporter = Self {
            api,
            run,
            started_at: Time(now),
            conditions: vec![running],
            journal: Arc::new(Journal::of_run(is_taking_over, saved.commits)),
            is_cut_off: AtomicBool::new(false),
        };
        let status = reporter.status(Phase::Running, Readiness::Running, tracker);
        retry(PATIENCE_AT_START, || reporter.write(&status)).await?;
        Ok(reporter)
    }

    /// True if an earlier pod of the same run had begun.
    pub fn is_taking_over(&self) -> bool {
        self.journal.is_taking_over
    }

    /// Reports progress while the work runs, and then its result.
    pub async fn during(
        &self,
        tracker: &Tracker,
        work: impl Future<Output = Result<Success>>,
    ) -> Result<()> {
        let result = tokio::select! {
            result = work => result,
            never = self.report_progress(tracker) => match never {},
        };
        match result {
            Ok(success) => self.report_success(success, tracker).await,
            // Only the controller knows why the pod was stopped, so it writes the status.
            Err(failure) if failure.reason == Reason::Interrupted => Err(failure),
            Err(failure) => {
                let problem = Readiness::Problem(failure.clone());
                let status = self.status(Phase::Failed, problem, tracker);
                // If this cannot be written, the controller finds the failure in the pod's status.
                self.write_the_result(&status).await.ok();
                Err(failure)
            }
        }
    }

    async fn report_success(&self, success: Success, tracker: &Tracker) -> Result<()> {
        tracker.say(&success.summary);
        let mut status = self.status(
            Phase::Succeeded,
            Readiness::Succeeded(success.summary),
            tracker,
        );
        if let Value::Object(own_fields) = success.status {
            for (field, value) in own_fields {
                status[field] = value;
            }
        }
        self.write_the_result(&status).await
    }

    async fn write_the_result(&self, status: &Value) -> Result<()> {
        let result = retry(PATIENCE_AT_END, || self.write(status)).await;
        let had_no_answer = result
            .as_ref()
            .is_err_and(|failure| failure.reason == Reason::PodFailed);
        self.is_cut_off.store(had_no_answer, Relaxed);
        result
    }

    /// True if the result could not be reported. The node may count as lost, so that another pod has
    /// taken over.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Relaxed)
    }

    async fn report_progress(&self, tracker: &Tracker) -> Infallible {
        let mut written = Value::Null;
        let mut commits = self.journal.commits.subscribe();
        loop {
            // A new entry in the journal is written at once, since a commit waits for it.
            tokio::time::timeout(PROGRESS_INTERVAL, commits.changed())
                .await
                .ok();
            let status = self.status(Phase::Running, Readiness::Running, tracker);
            if status == written {
                continue;
            }
            match self.write(&status).await {
                Ok(()) => written = status,
                Err(RequestError::RunEnded | RequestError::Refused(_)) => tracker.stop(),
                Err(RequestError::Transient(_)) => {}
            }
            let saved_commits = written["commits"].as_array().map_or(0, Vec::len);
            self.journal.saved.send_replace(Some(saved_commits));
        }
    }

    /// The fields that every kind of run has, and what a restore's next pod must know.
    fn status(&self, phase: Phase, readiness: Readiness, tracker: &Tracker) -> Value {
        let now = Timestamp::now();
        let ready = readiness.condition(&self.conditions, self.run.meta().generation, now);
        let mut status = json!(RunStatus {
            phase: Some(phase),
            conditions: vec![ready],
            job: Some(self.run.job_name()),
            started_at: Some(self.started_at.clone()),
            completed_at: phase.is_final().then_some(Time(now)),
            progress: (phase != Phase::Succeeded).then(|| tracker.progress()),
            warnings: tracker.warnings(),
        });
        let commits = self.journal.commits.borrow();
        if !commits.is_empty() && !phase.is_final() {
            status["commits"] = json!(*commits);
        }
        let objects = &tracker.objects;
        let lists = super::status::of_objects(objects.created(), objects.skipped());
        if let Value::Object(fields) = json!(lists) {
            for (field, value) in fields {
                status[field] = value;
            }
        }
        status
    }

    async fn write(&self, status: &Value) -> Result<(), RequestError> {
        api_server::apply_status(&self.api, &self.run, "run", status).await
    }
}
