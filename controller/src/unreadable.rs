//! Tells the user about one of our objects that cannot be parsed, and so is never reconciled. The
//! schemas refuse most such values, but an object can be older than its schema. The API server also
//! takes 2000000000.5 for an integer, and a rule against that would refuse 3600.0 too.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::core::error_boundary::InvalidObject;
use kube::{Api, Client, Resource};
use pg_api::condition::{self, READY, Statement};
use pg_api::{Backup, Object, Phase, Restore, names};
use pg_core::{Failure, Reason, retry};
use serde_json::{Value, json};

use crate::context::apply_params;
use crate::error::Result;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
const ATTEMPTS: usize = 8;

pub fn failure<K: Resource<DynamicType = ()>>(invalid: &InvalidObject) -> Failure {
    let kind = K::kind(&());
    let name = invalid.metadata.name.as_deref().unwrap_or_default();
    Failure::new(
        Reason::InvalidConfiguration,
        format!("{kind} {name:?} has a value that cannot be read: {invalid}"),
        "correct that value with kubectl edit, or create the object again without it",
    )
}

/// Logs the problem, and writes it to the status in the background, so that the watch goes on.
pub fn report<K: Object>(client: &Client, invalid: &InvalidObject) {
    let failure = failure::<K>(invalid);
    let namespace = invalid.metadata.namespace.clone().unwrap_or_default();
    let name = invalid.metadata.name.clone().unwrap_or_default();
    tracing::warn!(kind = %K::kind(&()), namespace, name, "{}", failure.cause);
    if K::group(&()) != names::GROUP {
        return;
    }
    let api = Api::namespaced_with(client.clone(), &namespace, &ApiResource::erase::<K>(&()));
    tokio::spawn(async move {
        for pause in retry::pauses(FIRST_RETRY, SLOWEST_RETRY).take(ATTEMPTS) {
            match write_status::<K>(&api, &name, &failure).await {
                Ok(()) => return,
                Err(error) => tracing::warn!(namespace, name, "cannot write its status: {error}"),
            }
            tokio::time::sleep(pause).await;
        }
    });
}

async fn write_status<K: Object>(
    api: &Api<DynamicObject>,
    name: &str,
    failure: &Failure,
) -> Result {
    let Some(object) = api.get_opt(name).await? else {
        return Ok(());
    };
    let object = json!(object);
    if serde_json::from_value::<K>(object.clone()).is_ok() {
        return Ok(());
    }
    let Some(status) = next_status(&object, failure, Timestamp::now()) else {
        return Ok(());
    };
    let patch = json!({
        "apiVersion": object["apiVersion"],
        "kind": object["kind"],
        "metadata": {"name": name, "resourceVersion": object["metadata"]["resourceVersion"]},
        "status": status,
    });
    api.patch_status(name, &apply_params("unreadable"), &Patch::Apply(patch))
        .await?;
    Ok(())
}

/// `None` if the status says it already, or must stay as it is.
///
/// A run's spec cannot be corrected, so a run that has not begun fails. One that has begun keeps its
/// status, which may be the only record of a good backup.
fn next_status(object: &Value, failure: &Failure, now: Timestamp) -> Option<Value> {
    let status = &object["status"];
    let before: Vec<Condition> =
        serde_json::from_value(status["conditions"].clone()).unwrap_or_default();
    let generation = object["metadata"]["generation"].as_i64();
    let ready = Statement::denied(READY, failure).condition(&before, generation, now);
    if condition::find_ready(&before) == Some(&ready) {
        return None;
    }
    let is_run = object["kind"] == *Backup::kind(&()) || object["kind"] == *Restore::kind(&());
    if !is_run {
        return Some(json!({"conditions": [ready]}));
    }
    let is_pending = status["phase"].is_null() || status["phase"] == json!(Phase::Pending);
    let has_begun = !is_pending || !status["job"].is_null();
    (!has_begun).then(|| json!({"phase": Phase::Failed, "conditions": [ready]}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(kind: &str, status: Value) -> Option<Value> {
        let failure = Failure::new(Reason::InvalidConfiguration, "too large", "correct it");
        let object = json!({"kind": kind, "status": status});
        next_status(&object, &failure, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn only_a_run_that_has_not_begun_is_failed() {
        assert_eq!(next("Restore", Value::Null).unwrap()["phase"], "Failed");
        assert_eq!(
            next("Backup", json!({"phase": "Pending", "job": "j"})),
            None
        );
        assert_eq!(next("Backup", json!({"phase": "Succeeded"})), None);
    }

    #[test]
    fn settings_are_marked_as_not_ready_once() {
        let status = next("BackupStore", Value::Null).unwrap();
        assert_eq!(status["conditions"][0]["reason"], "InvalidConfiguration");
        assert_eq!(status.get("phase"), None);
        assert_eq!(next("BackupStore", status), None);
    }
}
