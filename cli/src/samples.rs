//! Objects for unit tests, all in the namespace `shop`.

use k8s_openapi::jiff::Timestamp;
use pg_api::{Backup, BackupSchedule, BackupStore, PostgresConnection};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub fn hour(hour: i64) -> Timestamp {
    Timestamp::from_second(hour * 3600).unwrap()
}

/// An object with these fields. `changes` are merged into them, as by `kubectl patch`.
pub fn object<K: DeserializeOwned>(name: &str, mut fields: Value, changes: Value) -> K {
    fields["metadata"] = json!({"name": name, "uid": name, "namespace": "shop"});
    merge(&mut fields, changes);
    serde_json::from_value(fields).unwrap()
}

fn merge(value: &mut Value, changes: Value) {
    let Value::Object(fields) = changes else {
        *value = changes;
        return;
    };
    for (name, change) in fields {
        merge(&mut value[name], change);
    }
}

pub fn databases(name: &str, oid: i64) -> Value {
    json!([{"name": name, "oid": oid, "tables": 1, "rows": 1, "bytes": 1, "snapshotAt": hour(0)}])
}

/// A good backup of the database `app` of the connection `db`, in the store `s3`.
pub fn backup(name: &str, started_hour: i64, changes: Value) -> Backup {
    let fields = json!({
        "spec": {"connection": "db", "store": "s3"},
        "status": {
            "phase": "Succeeded",
            "startedAt": hour(started_hour),
            "url": format!("s3://b/shop/db/{name}"),
            "installation": "here",
            "systemIdentifier": "1",
            "connectionDatabase": "app",
            "databases": databases("app", 5),
        },
    });
    object(name, fields, changes)
}

/// A daily schedule for the connection `db` and the store `s3`.
pub fn schedule(name: &str, changes: Value) -> BackupSchedule {
    let spec = json!({"cron": "@daily", "backup": {"connection": "db", "store": "s3"}});
    object(name, json!({"spec": spec}), changes)
}

pub fn connection(changes: Value) -> PostgresConnection {
    object("db", json!({"spec": {"secret": {"name": "db"}}}), changes)
}

pub fn store(name: &str, changes: Value) -> BackupStore {
    object(name, json!({"spec": {"bucket": "b"}}), changes)
}

/// A list of one condition.
pub fn conditions(kind: &str, status: &str, reason: &str) -> Value {
    json!([{
        "type": kind,
        "status": status,
        "reason": reason,
        "message": "why",
        "lastTransitionTime": hour(0),
    }])
}
