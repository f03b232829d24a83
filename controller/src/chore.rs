//! Work that is not a run. Its Job is found by its name, and answers through its pod's status.

use std::time::Duration;

use k8s_openapi::api::batch::v1::JobSpec;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::task::{Chore, Done, Task, Work};
use pg_api::{Failure, Reason, names, object};
use serde_json::json;

use crate::context::{Context, Object, Result};
use crate::job::{self, Unmade, diagnosis};
use crate::queue;

/// Events are not watched, and no turn is announced.
pub const LOOK_AGAIN: Duration = Duration::from_secs(2);
const DEADLINE_SECONDS: i64 = 3600;
const CHECK_WAITS: Duration = Duration::from_secs(60);
/// A chore that failed and is still wanted is tried again once its Job is gone.
const KEPT_SECONDS: i32 = 60;

pub enum State {
    UnderWay,
    /// With its result, or with why it failed or cannot start.
    Over(Result<Done, Failure>),
}

pub struct Errand<'a, S, O> {
    /// What commands call the subject.
    pub noun: &'a str,
    pub subject: &'a S,
    /// The Job's owner, which must outlast the work.
    pub owner: &'a O,
    /// Tells this request from others for the same subject.
    pub request: &'a str,
    pub task: Task,
}

impl<S: Object, O: Object> Errand<'_, S, O> {
    fn verb(&self) -> &str {
        if let Work::Chore(chore) = &self.task.work {
            chore.as_ref()
        } else {
            ""
        }
    }

    pub fn job_name(&self) -> String {
        names::job(
            self.verb(),
            &self.subject.name_any(),
            &format!("{}/{}", self.task.uid, self.request),
        )
    }

    /// Deletes the owner's unfinished Jobs for earlier requests of this kind. One that waits for a Secret would
    /// otherwise hold up other chores until its deadline.
    pub async fn cancel_others(&self, context: &Context) -> Result {
        let own = self.job_name();
        for job in context.caches.jobs.beside(self.subject) {
            let is_of_this_kind = job
                .labels()
                .get(names::LABEL_CHORE)
                .is_some_and(|verb| verb == self.verb());
            let is_earlier =
                is_of_this_kind && object::is_owned_by(&*job, self.owner) && job.name_any() != own;
            let has_ended = diagnosis::is_finished(&job)
                || context
                    .caches
                    .pod_of(&job)
                    .is_some_and(|pod| diagnosis::is_over(&pod, Timestamp::now()));
            if is_earlier && !has_ended && job.metadata.deletion_timestamp.is_none() {
                context.delete(&*job, false).await?;
            }
        }
        Ok(())
    }

    /// Makes the Job if there is none, and says how far it is.
    pub async fn drive(self, context: &Context) -> Result<State> {
        let name = self.job_name();
        let Some(job) = context.caches.jobs.named(self.subject, &name) else {
            let spec = JobSpec {
                backoff_limit: Some(0),
                active_deadline_seconds: Some(DEADLINE_SECONDS),
                ttl_seconds_after_finished: Some(KEPT_SECONDS),
                ..Default::default()
            };
            let mut metadata = job::metadata(name, self.noun, self.subject, self.owner);
            metadata
                .labels
                .get_or_insert_default()
                .insert(names::LABEL_CHORE.into(), self.verb().into());
            let parts = (metadata, spec);
            return match job::create(
                context,
                &self.task,
                parts,
                queue::of_chore(self.subject, &self.task.name),
                &[],
            )
            .await
            {
                Ok(())
                | Err(Unmade::Problem(Failure {
                    reason: Reason::Queued,
                    ..
                })) => Ok(State::UnderWay),
                Err(Unmade::Problem(failure)) => Ok(State::Over(Err(failure))),
                Err(Unmade::Api(error)) => Err(error),
            };
        };
        if let Some(failure) = job
            .annotations()
            .get(names::ANNOTATION_FAILURE)
            .and_then(|json| serde_json::from_str(json).ok())
        {
            return Ok(State::Over(Err(failure)));
        }
        let pod = context.caches.pod_of(&job);
        if let Some(pod) = pod
            .as_deref()
            .filter(|pod| diagnosis::is_over(pod, Timestamp::now()))
        {
            let said = diagnosis::ending(pod)
                .filter(|end| end.exit_code == 0)
                .and_then(|end| end.message.as_deref());
            let done = said.and_then(|message| serde_json::from_str::<Done>(message).ok());
            return Ok(State::Over(done.ok_or_else(|| diagnosis::death(pod))));
        }
        if let Some(failure) = diagnosis::abandonment(&job).filter(|_| pod.is_none()) {
            return Ok(State::Over(Err(failure)));
        }
        let obstacle = diagnosis::inspect(context, &job, pod.as_deref()).await?;
        // A check is asked for to hear of any obstacle.
        let is_check = matches!(
            self.task.work,
            Work::Chore(Chore::CheckStore | Chore::CheckConnection)
        );
        let is_late = is_check
            && job
                .creation_timestamp()
                .is_some_and(|time| time.0 + CHECK_WAITS < Timestamp::now());
        let Some(failure) = obstacle.filter(|failure| failure.reason.needs_a_person() || is_late)
        else {
            return Ok(State::UnderWay);
        };
        // It must not run long after it was reported to have failed. Ended, it marks the time until the next try.
        let annotations = json!({names::ANNOTATION_FAILURE: json!(failure).to_string()});
        context
            .change(&*job, json!({"metadata": {"annotations": annotations}, "spec": {"activeDeadlineSeconds": 1}}))
            .await?;
        Ok(State::Over(Err(failure)))
    }
}
