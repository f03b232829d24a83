//! Brings the status of a connection or a store up to date, and runs its check when that is due.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::condition::{self, Answered, CHECKED, READY, SettingsStatus, Statement};
use pg_api::task::{Done, Task};
use pg_api::{Object, names};
use pg_core::Failure;

use super::check;
use crate::chore::{self, ChoreJob, ChoreState};
use crate::context::Context;
use crate::error::Result;

/// Collects the changes of one reconcile, and writes them in one request.
pub struct StatusUpdate<'a, K> {
    pub status: SettingsStatus,
    pub now: Timestamp,
    /// When a run last found something that contradicts a check from before.
    pub doubted_at: Option<Timestamp>,
    object: &'a K,
    before: SettingsStatus,
    validity: Result<(), Failure>,
    is_being_checked: bool,
}

impl<'a, K: Object> StatusUpdate<'a, K> {
    pub fn new(
        object: &'a K,
        before: Option<&SettingsStatus>,
        validity: Result<(), Failure>,
    ) -> Self {
        let before = before.cloned().unwrap_or_default();
        let mut status = before.clone();
        // A check of an earlier spec says nothing about this one.
        status.conditions.retain(|condition| {
            condition.type_ != CHECKED || condition.observed_generation == object.meta().generation
        });
        if condition::find(&status.conditions, CHECKED).is_none() {
            status.contents = None;
        }
        Self {
            status,
            now: Timestamp::now(),
            doubted_at: None,
            object,
            before,
            validity,
            is_being_checked: false,
        }
    }

    /// Starts or polls a check that is due, and records its result. Returns when to look again.
    pub async fn check_if_due(
        &mut self,
        kind: &str,
        spec: &(impl serde::Serialize + Sync),
        task: Task,
        context: &Context,
    ) -> Result<Option<Duration>> {
        let object = self.object;
        let request = object.annotations().get(names::ANNOTATION_CHECK);
        let request = request.cloned().unwrap_or_default();
        let generation = object.meta().generation;
        let last_check = self.status.check.as_ref().map(|last| last.at.0);
        let job = ChoreJob {
            parent_kind: kind,
            parent: object,
            owner: object,
            request_id: format!("{request}/{generation:?}/{last_check:?}"),
            task,
        };
        job.cancel_earlier_requests(context).await?;

        let is_automatic = self.validity.is_ok() && check::is_automatic(object, spec);
        let wait = check::until_due(&request, &self.status, is_automatic, self.now);
        let is_outdated =
            is_automatic && self.doubted_at.is_some() && self.doubted_at >= last_check;
        if wait != Some(Duration::ZERO) && !is_outdated {
            return Ok(wait);
        }
        let state = match self.validity.clone() {
            Ok(()) => job.start_or_poll(context).await?,
            Err(failure) => ChoreState::Failed(failure),
        };
        match state {
            ChoreState::InProgress => {
                self.is_being_checked = true;
                return Ok(Some(chore::POLL_INTERVAL));
            }
            ChoreState::Succeeded(done) => self.record_check(request, Ok(done)),
            ChoreState::Failed(failure) => self.record_check(request, Err(failure)),
        }
        // Writing the status triggers the next reconcile, which plans a retry if one is needed.
        Ok(None)
    }

    fn record_check(&mut self, request: String, result: Result<Done, Failure>) {
        let done = result.as_ref().ok();
        self.status.logical_slots = done.map(|done| done.slots.clone()).unwrap_or_default();
        self.status.server = done.and_then(|done| done.server.as_deref().cloned());
        self.status.contents = done.and_then(|done| done.contents.clone());
        // The condition keeps its transition time only while retries fail for the same reason.
        if !self.repeats_last_failure(&request, &result) {
            let conditions = &mut self.status.conditions;
            conditions.retain(|condition| condition.type_ != CHECKED);
        }
        self.status.check = Some(Answered {
            request,
            at: Time(self.now),
        });
        self.set_result(CHECKED, result);
    }

    fn repeats_last_failure(&self, request: &str, result: &Result<Done, Failure>) -> bool {
        let Err(failure) = result else {
            return false;
        };
        let last_check = self.status.check.as_ref();
        let is_retry = last_check.is_some_and(|last| last.request == request);
        let checked = condition::find(&self.status.conditions, CHECKED);
        is_retry && checked.is_some_and(|checked| checked.reason == failure.reason.to_string())
    }

    /// Sets the condition of this type to the result of a check or a sync.
    pub fn set_result(&mut self, condition_type: &str, result: Result<Done, Failure>) {
        self.set_condition(match result {
            Ok(done) => Statement::new(condition_type, Some(true), "Succeeded", done.summary),
            Err(failure) => Statement::denied(condition_type, &failure),
        });
    }

    fn set_condition(&mut self, statement: Statement) {
        let conditions = &mut self.status.conditions;
        let new = statement.condition(conditions, self.object.meta().generation, self.now);
        match conditions.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) => *old = new,
            None if new.type_ == READY => conditions.insert(0, new),
            None => conditions.push(new),
        }
    }

    /// Writes the status if it has changed. The next reconcile comes after `wait` at the latest.
    pub async fn write(mut self, wait: Option<Duration>, context: &Context) -> Result<Action> {
        let ready = check::readiness(&self.validity, &self.status, self.is_being_checked);
        self.set_condition(ready);
        if self.status != self.before {
            context.apply_status(self.object, "", &self.status).await?;
        }
        Ok(wait.map_or_else(Action::await_change, Action::requeue))
    }
}
