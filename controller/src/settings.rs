//! Connections and stores: whether their settings are valid, and the checks and syncs that they are asked for.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::condition::{Answered, CHECKED, READY, Readiness, SYNCED, SettingsStatus, Statement};
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Chore, Done, Task, Work};
use pg_api::{BackupStore, Failure, PostgresConnection, names};

use crate::chore::{Errand, LOOK_AGAIN, State};
use crate::context::{Context, Object, Result};

pub async fn connection(connection: &PostgresConnection, context: &Context) -> Result<Action> {
    let mut draft = Draft::new(connection, connection.status.as_ref(), connection.spec.validate());
    // Its pod should be placed, labelled and pulled as those of backups are.
    let store = context.caches.stores.beside(connection).into_iter().min_by_key(|store| store.name_any());
    let store =
        BackupStoreSpec { pod: store.map(|store| store.spec.pod.clone()).unwrap_or_default(), ..Default::default() };
    let task = Task {
        connection: connection.spec.clone(),
        ..context.task(connection, &store, Work::Chore(Chore::CheckConnection))
    };
    let wait = draft.check("connection", task, context).await?;
    draft.write(wait, context).await
}

pub async fn store(store: &BackupStore, context: &Context) -> Result<Action> {
    let mut draft = Draft::new(store, store.status.as_ref(), store.spec.validate());
    let checking =
        draft.check("store", context.task(store, &store.spec, Work::Chore(Chore::CheckStore)), context).await?;
    let asked = store.annotations().get(names::ANNOTATION_SYNC).cloned().unwrap_or_default();
    let wait = match until_due(&asked, draft.status.sync.as_ref(), store.spec.sync_interval_seconds, draft.now) {
        Some(Duration::ZERO) => match sync(store, &asked, draft.status.sync.as_ref(), context).await? {
            State::UnderWay => Some(LOOK_AGAIN),
            State::Over(result) => {
                draft.answer(SYNCED, result);
                draft.status.sync = Some(Answered { request: asked, at: Time(draft.now) });
                None
            }
        },
        later => later,
    };
    draft.write(checking.or(wait), context).await
}

/// `None` while nothing asks for it.
fn until_due(asked: &str, last: Option<&Answered>, interval: Option<i64>, now: Timestamp) -> Option<Duration> {
    if !asked.is_empty() && last.is_none_or(|last| last.request != asked) {
        return Some(Duration::ZERO);
    }
    let due = last.map_or(0, |last| last.at.0.as_second()) + interval?;
    Some(Duration::from_secs((due - now.as_second()).max(0).unsigned_abs()))
}

async fn sync(store: &BackupStore, asked: &str, last: Option<&Answered>, context: &Context) -> Result<State> {
    let is_new = last.is_none_or(|last| last.request != asked);
    let namespaces = match asked.split_once('/').filter(|_| is_new) {
        Some((_, only)) => vec![only.to_owned()],
        None => store.namespace().into_iter().chain(store.spec.import_from.clone()).collect(),
    };
    if let Err(failure) = store.spec.validate().and(namespaces.iter().try_for_each(|name| store.admit_import(name))) {
        return Ok(State::Over(Err(failure)));
    }
    let request = &format!("{asked}/{:?}", last.map(|last| last.at.0));
    let task = context.task(store, &store.spec, Work::Chore(Chore::Sync { namespaces }));
    Errand { noun: "store", subject: store, owner: store, request, task }.drive(context).await
}

/// A status that is being brought up to date.
struct Draft<'a, K> {
    object: &'a K,
    before: SettingsStatus,
    status: SettingsStatus,
    validity: Result<(), Failure>,
    now: Timestamp,
}

impl<'a, K: Object> Draft<'a, K> {
    fn new(object: &'a K, before: Option<&SettingsStatus>, validity: Result<(), Failure>) -> Self {
        let (before, now) = (before.cloned().unwrap_or_default(), Timestamp::now());
        let readiness = validity.clone().map_or_else(Readiness::Problem, |()| Readiness::Configured);
        let ready = readiness.condition(&before.conditions, object.meta().generation, now);
        let others = before.conditions.iter().filter(|other| other.type_ != READY).cloned();
        let status = SettingsStatus { conditions: [ready].into_iter().chain(others).collect(), ..before.clone() };
        Self { object, before, status, validity, now }
    }

    /// Takes the next step in a check that is asked for, and says when to look again.
    async fn check(&mut self, noun: &str, task: Task, context: &Context) -> Result<Option<Duration>> {
        let (object, asked) =
            (self.object, self.object.annotations().get(names::ANNOTATION_CHECK).cloned().unwrap_or_default());
        if until_due(&asked, self.status.check.as_ref(), None, self.now).is_none() {
            return Ok(None);
        }
        let request = &format!("{asked}/{:?}", object.meta().generation);
        let result = match self.validity.clone() {
            Ok(()) => match (Errand { noun, subject: object, owner: object, request, task }).drive(context).await? {
                State::UnderWay => return Ok(Some(LOOK_AGAIN)),
                State::Over(result) => result,
            },
            Err(failure) => Err(failure),
        };
        self.status.logical_slots = result.as_ref().map(|done| done.slots.clone()).unwrap_or_default();
        self.status.check = Some(Answered { request: asked, at: Time(self.now) });
        self.answer(CHECKED, result);
        Ok(None)
    }

    fn answer(&mut self, kind: &str, result: Result<Done, Failure>) {
        let statement = result.map_or_else(
            |failure| Statement::denied(kind, &failure),
            |done| Statement::new(kind, Some(true), "Succeeded", done.summary),
        );
        self.status.conditions.retain(|other| other.type_ != kind);
        self.status.conditions.push(statement.condition(
            &self.before.conditions,
            self.object.meta().generation,
            self.now,
        ));
    }

    async fn write(self, wait: Option<Duration>, context: &Context) -> Result<Action> {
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
        let last = Answered { request: "a".into(), at: Time(at(100)) };
        let due = |asked, last, interval| until_due(asked, last, interval, at(130)).map(|wait| wait.as_secs());
        assert_eq!([due("", None, None), due("a", Some(&last), None)], [None, None]);
        assert_eq!([due("a", None, None), due("b", Some(&last), Some(60)), due("", None, Some(60))], [Some(0); 3]);
        assert_eq!(due("a", Some(&last), Some(60)), Some(30));
    }
}
