//! Connections and stores: whether their settings are valid, and their checks and syncs.

mod check;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::condition::{
    self, Address, Answered, CHECKED, READY, SYNCED, SettingsStatus, Statement,
};
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Chore, Done, Task, Work};
use pg_api::{BackupStore, Failure, PostgresConnection, names};

use crate::chore::{Errand, LOOK_AGAIN, State};
use crate::context::{Context, Object, Result};

pub async fn connection(connection: &PostgresConnection, context: &Context) -> Result<Action> {
    let mut draft = Draft::new(
        connection,
        connection.status.as_ref(),
        connection.spec.validate(),
    );
    // Its pod should be placed, labelled and pulled as those of backups are.
    let store = context
        .caches
        .stores
        .beside(connection)
        .into_iter()
        .min_by_key(|store| store.name_any());
    let store = BackupStoreSpec {
        pod: store
            .map(|store| store.spec.pod.clone())
            .unwrap_or_default(),
        ..Default::default()
    };
    let task = Task {
        connection: connection.spec.clone(),
        ..context.task(connection, &store, Work::Chore(Chore::CheckConnection))
    };
    draft.status.address = Some(address(connection, draft.now));
    let wait = draft
        .check("connection", &connection.spec, task, context)
        .await?;
    draft.write(wait, context).await
}

fn address(connection: &PostgresConnection, now: Timestamp) -> Address {
    Address {
        digest: connection.spec.address_digest(),
        since: Time(connection.address_changed_at().min(now)),
    }
}

pub async fn store(store: &BackupStore, context: &Context) -> Result<Action> {
    let mut draft = Draft::new(store, store.status.as_ref(), store.spec.validate());
    let checking = draft
        .check(
            "store",
            &store.spec,
            context.task(store, &store.spec, Work::Chore(Chore::CheckStore)),
            context,
        )
        .await?;
    let asked = store
        .annotations()
        .get(names::ANNOTATION_SYNC)
        .cloned()
        .unwrap_or_default();
    let wait = match until_due(
        &asked,
        draft.status.sync.as_ref(),
        store.spec.sync_interval_seconds,
        draft.now,
    ) {
        Some(Duration::ZERO) => {
            match sync(store, &asked, draft.status.sync.as_ref(), context).await? {
                State::UnderWay => Some(LOOK_AGAIN),
                State::Over(result) => {
                    // A sync of the namespace's own folder knows more than the check before it.
                    if result.is_ok() && !asked.contains('/') {
                        draft.status.contents = None;
                    }
                    draft.answer(SYNCED, result);
                    draft.status.sync = Some(Answered {
                        request: asked,
                        at: Time(draft.now),
                    });
                    None
                }
            }
        }
        later => later,
    };
    draft
        .write(checking.into_iter().chain(wait).min(), context)
        .await
}

/// `None` while nothing asks for it.
fn until_due(
    asked: &str,
    last: Option<&Answered>,
    interval: Option<i64>,
    now: Timestamp,
) -> Option<Duration> {
    if !asked.is_empty() && last.is_none_or(|last| last.request != asked) {
        return Some(Duration::ZERO);
    }
    let due = last.map_or(0, |last| last.at.0.as_second()) + interval?;
    Some(Duration::from_secs(
        (due - now.as_second()).max(0).unsigned_abs(),
    ))
}

async fn sync(
    store: &BackupStore,
    asked: &str,
    last: Option<&Answered>,
    context: &Context,
) -> Result<State> {
    let is_new = last.is_none_or(|last| last.request != asked);
    let namespaces = match asked.split_once('/').filter(|_| is_new) {
        Some((_, only)) => vec![only.to_owned()],
        None => store
            .namespace()
            .into_iter()
            .chain(store.spec.import_from.clone())
            .collect(),
    };
    if let Err(failure) = store.spec.validate().and(
        namespaces
            .iter()
            .try_for_each(|name| store.admit_import(name)),
    ) {
        return Ok(State::Over(Err(failure)));
    }
    let request = &format!("{asked}/{:?}", last.map(|last| last.at.0));
    let task = context.task(store, &store.spec, Work::Chore(Chore::Sync { namespaces }));
    Errand {
        noun: "store",
        subject: store,
        owner: store,
        request,
        task,
    }
    .drive(context)
    .await
}

/// A status that is being brought up to date.
struct Draft<'a, K> {
    object: &'a K,
    before: SettingsStatus,
    status: SettingsStatus,
    validity: Result<(), Failure>,
    is_being_checked: bool,
    now: Timestamp,
}

impl<'a, K: Object> Draft<'a, K> {
    fn new(object: &'a K, before: Option<&SettingsStatus>, validity: Result<(), Failure>) -> Self {
        let before = before.cloned().unwrap_or_default();
        let mut status = before.clone();
        // A check of other settings says nothing of these.
        status.conditions.retain(|said| {
            said.type_ != CHECKED || said.observed_generation == object.meta().generation
        });
        if condition::find(&status.conditions, CHECKED).is_none() {
            status.contents = None;
        }
        Self {
            object,
            before,
            status,
            validity,
            is_being_checked: false,
            now: Timestamp::now(),
        }
    }

    /// Takes the next step in a check that is due, and says when to look again.
    async fn check(
        &mut self,
        noun: &str,
        spec: &(impl serde::Serialize + Sync),
        task: Task,
        context: &Context,
    ) -> Result<Option<Duration>> {
        let object = self.object;
        let asked = object
            .annotations()
            .get(names::ANNOTATION_CHECK)
            .cloned()
            .unwrap_or_default();
        let is_automatic = self.validity.is_ok() && check::is_automatic(object, spec);
        let wait = check::until_due(&asked, &self.status, is_automatic, self.now);
        let last_check = self.status.check.as_ref().map(|last| last.at.0);
        let request = &format!("{asked}/{:?}/{last_check:?}", object.meta().generation);
        let errand = Errand {
            noun,
            subject: object,
            owner: object,
            request,
            task,
        };
        errand.cancel_others(context).await?;
        if wait != Some(Duration::ZERO) {
            return Ok(wait);
        }
        let result = match self.validity.clone() {
            Ok(()) => match errand.drive(context).await? {
                State::UnderWay => {
                    self.is_being_checked = true;
                    return Ok(Some(LOOK_AGAIN));
                }
                State::Over(result) => result,
            },
            Err(failure) => Err(failure),
        };
        let done = result.as_ref().ok();
        self.status.logical_slots = done.map(|done| done.slots.clone()).unwrap_or_default();
        self.status.server = done.and_then(|done| done.server.as_deref().cloned());
        self.status.contents = done.and_then(|done| done.contents.clone());
        // Only a retry that fails in the same way keeps the time at which the failure began.
        let is_a_retry = self
            .status
            .check
            .as_ref()
            .is_some_and(|last| last.request == asked);
        let reason = result
            .as_ref()
            .err()
            .map(|failure| failure.reason.to_string());
        self.status.conditions.retain(|said| {
            said.type_ != CHECKED || is_a_retry && Some(&said.reason) == reason.as_ref()
        });
        self.status.check = Some(Answered {
            request: asked,
            at: Time(self.now),
        });
        self.answer(CHECKED, result);
        // Writing the status brings about the next reconcile, which plans a retry.
        Ok(None)
    }

    fn answer(&mut self, kind: &str, result: Result<Done, Failure>) {
        let statement = result.map_or_else(
            |failure| Statement::denied(kind, &failure),
            |done| Statement::new(kind, Some(true), "Succeeded", done.summary),
        );
        self.set(statement);
    }

    fn set(&mut self, statement: Statement) {
        let conditions = &mut self.status.conditions;
        let new = statement.condition(conditions, self.object.meta().generation, self.now);
        match conditions.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) => *old = new,
            None if new.type_ == READY => conditions.insert(0, new),
            None => conditions.push(new),
        }
    }

    async fn write(mut self, wait: Option<Duration>, context: &Context) -> Result<Action> {
        self.set(check::readiness(
            &self.validity,
            &self.status,
            self.is_being_checked,
        ));
        if self.status != self.before {
            context.apply_status(self.object, "", &self.status).await?;
        }
        Ok(wait.map_or_else(Action::await_change, Action::requeue))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sync_is_due_for_each_new_request_and_after_each_interval() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let last = Answered {
            request: "a".into(),
            at: Time(at(100)),
        };
        let due = |asked, last, interval| {
            until_due(asked, last, interval, at(130)).map(|wait| wait.as_secs())
        };
        assert_eq!(
            [due("", None, None), due("a", Some(&last), None)],
            [None, None]
        );
        assert_eq!(
            [
                due("a", None, None),
                due("b", Some(&last), Some(60)),
                due("", None, Some(60))
            ],
            [Some(0); 3]
        );
        assert_eq!(due("a", Some(&last), Some(60)), Some(30));
    }
}
