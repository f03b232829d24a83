//! Jobs for chores: work that is not a Backup or a Restore, such as a check, a sync or a deletion.
//!
//! A chore has no resource of its own. Its Job is found by name, and its result is the termination
//! message of its pod.

use std::time::Duration;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::object::is_owned_by;
use pg_api::task::{Chore, Done, Task, Work};
use pg_api::{Object, names};
use pg_core::{Failure, Reason};
use serde_json::json;

use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::job::{self, NewJob};
use crate::queue::Slot;
use crate::{child, diagnosis, events, lifecycle};

/// How often to look at a chore that is in progress. Nothing triggers a reconcile when its pod gets
/// a warning Event, or when its lane in the queue becomes free.
pub const POLL_INTERVAL: Duration = Duration::from_secs(2);
const DEADLINE_SECONDS: i64 = 3600;
/// A check fails if its pod still cannot start after this time.
const CHECK_START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a finished Job stays. A failed chore that is still needed is retried after that.
const TTL_SECONDS: i32 = 60;

pub enum ChoreState {
    InProgress,
    Succeeded(Done),
    /// It failed, or it cannot start.
    Failed(Failure),
}

pub struct ChoreJob<'a, P, O> {
    pub parent_kind: &'a str,
    /// The object that the chore is for.
    pub parent: &'a P,
    /// The Job's owner, which must exist until the work is done.
    pub owner: &'a O,
    /// Distinguishes this request from others for the same parent. It goes into the Job's name.
    pub request_id: String,
    pub task: Task,
}

impl<P: Object, O: Object> ChoreJob<'_, P, O> {
    /// The kind of chore, such as `delete` or `check-store`.
    fn verb(&self) -> &str {
        match &self.task.work {
            Work::Chore(chore) => chore.as_ref(),
            _ => "",
        }
    }

    fn name(&self) -> String {
        let id = format!("{}/{}", self.task.uid, self.request_id);
        names::job(self.verb(), &self.parent.name_any(), &id)
    }

    pub fn exists(&self, context: &Context) -> bool {
        let job = context.caches.jobs.named(self.parent, &self.name());
        job.is_some()
    }

    /// Deletes the owner's unfinished Jobs for earlier requests of this kind. A Job that waits for
    /// a Secret would otherwise block other chores until its deadline.
    pub async fn cancel_earlier_requests(&self, context: &Context) -> Result {
        let own_name = self.name();
        for job in context.caches.jobs.in_namespace_of(self.parent) {
            let job = job.as_ref();
            let is_earlier_request = child::label(job, names::LABEL_CHORE) == Some(self.verb())
                && is_owned_by(job, self.owner)
                && job.name_any() != own_name;
            if is_earlier_request && is_active(job, context) {
                context.delete(job).await?;
            }
        }
        Ok(())
    }

    /// Creates the Job if it does not exist, and returns its state.
    pub async fn start_or_poll(&self, context: &Context) -> Result<ChoreState> {
        match context.caches.jobs.named(self.parent, &self.name()) {
            Some(job) => self.poll(&job, context).await,
            None => self.start(context).await,
        }
    }

    async fn start(&self, context: &Context) -> Result<ChoreState> {
        let mut metadata = child::metadata(self.name(), self.parent_kind, self.parent, self.owner);
        let labels = metadata.labels.get_or_insert_default();
        labels.insert(names::LABEL_CHORE.into(), self.verb().into());
        let new_job = NewJob {
            task: &self.task,
            metadata,
            spec: JobSpec {
                backoff_limit: Some(0),
                active_deadline_seconds: Some(DEADLINE_SECONDS),
                ttl_seconds_after_finished: Some(TTL_SECONDS),
                ..Default::default()
            },
        };
        let slot = Slot::for_chore(self.parent, &self.task.name);
        match job::create(context, new_job, slot, &[]).await {
            Ok(()) => Ok(ChoreState::InProgress),
            Err(ReconcileError::Problem(failure)) if failure.reason == Reason::Queued => {
                Ok(ChoreState::InProgress)
            }
            Err(ReconcileError::Problem(failure)) => Ok(ChoreState::Failed(failure)),
            Err(ReconcileError::Api(error)) => Err(error),
        }
    }

    async fn poll(&self, job: &Job, context: &Context) -> Result<ChoreState> {
        if let Some(failure) = recorded_failure(job) {
            return Ok(ChoreState::Failed(failure));
        }
        let pod = context.caches.pod_of(job);
        match pod.as_deref() {
            Some(pod) if lifecycle::has_ended_or_is_lost(pod, Timestamp::now()) => {
                return Ok(result_of(pod));
            }
            None if lifecycle::is_finished(job) => {
                return Ok(ChoreState::Failed(diagnosis::pod_deleted(job)));
            }
            _ => {}
        }
        match events::find_obstacle(context, job, pod.as_deref()).await? {
            Some(obstacle) if obstacle.reason.needs_a_person() || self.is_overdue_check(job) => {
                abort(job, &obstacle, context).await?;
                Ok(ChoreState::Failed(obstacle))
            }
            _ => Ok(ChoreState::InProgress),
        }
    }

    /// A check exists to find problems, so it also reports an obstacle that could pass by itself. So
    /// does a notice, which is of no use unless it is sent soon.
    fn is_overdue_check(&self, job: &Job) -> bool {
        let is_check = matches!(
            self.task.work,
            Work::Chore(Chore::CheckStore | Chore::CheckConnection | Chore::Notify { .. })
        );
        is_check && lifecycle::is_older_than(job, CHECK_START_TIMEOUT)
    }
}

fn is_active(job: &Job, context: &Context) -> bool {
    if lifecycle::is_finished(job) || job.metadata.deletion_timestamp.is_some() {
        return false;
    }
    let pod = context.caches.pod_of(job);
    !pod.is_some_and(|pod| lifecycle::has_ended_or_is_lost(&pod, Timestamp::now()))
}

fn result_of(pod: &Pod) -> ChoreState {
    let done = lifecycle::executor_exit(pod)
        .filter(|exit| exit.exit_code == 0)
        .and_then(|exit| exit.message.as_deref())
        .and_then(|message| serde_json::from_str(message).ok());
    match done {
        Some(done) => ChoreState::Succeeded(done),
        None => ChoreState::Failed(diagnosis::pod_failure(pod)),
    }
}

/// Ends the Job, so that it cannot run after it was reported as failed. The Job is not deleted: it
/// records the failure, and its time to live is the delay before the next attempt.
async fn abort(job: &Job, failure: &Failure, context: &Context) -> Result {
    let patch = json!({
        "metadata": {"annotations": {names::ANNOTATION_FAILURE: json!(failure).to_string()}},
        "spec": {"activeDeadlineSeconds": 1},
    });
    context.merge_patch(job, patch).await?;
    Ok(())
}

/// The failure that [`abort`] recorded.
fn recorded_failure(job: &Job) -> Option<Failure> {
    let json = job.annotations().get(names::ANNOTATION_FAILURE)?;
    serde_json::from_str(json).ok()
}
