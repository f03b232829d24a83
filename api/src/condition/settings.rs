//! The status of a connection or a store.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use pg_core::Failure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::statement::{CHECKED, failure, find, find_ready};
use crate::notification::Notifications;

/// Whether the settings are valid, and what their last check found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SettingsStatus {
    /// `Ready` is `Unknown` while new settings are being checked. It is `False` if they are not
    /// valid or their check has failed, and its message then gives the cause and the fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// For a store: its last sync. The result is in the `Synced` condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync: Option<Answered>,
    /// The last check. The result is in the `Checked` condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Answered>,
    /// For a connection: the server's logical replication slots, at its last check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logical_slots: Vec<Slot>,
    /// For a connection: what its last check found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<CheckedServer>,
    /// For a store: what its last check found in the namespace's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<CheckedContents>,
    /// For a connection: when its spec last changed to another server or database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// For a connection that has `notifySecret`: what has been reported. The result of the last
    /// delivery is in the `Notified` condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notifications: Option<Notifications>,
}

impl SettingsStatus {
    /// Why the settings are not valid, or why their check has failed. A check that has been failing
    /// since before `time` is ignored.
    pub fn problem_since(&self, time: Timestamp) -> Option<Failure> {
        match find(&self.conditions, CHECKED).filter(|checked| checked.status == "False") {
            Some(checked) if checked.last_transition_time.0 < time => None,
            Some(checked) => failure(checked),
            None => failure(find_ready(&self.conditions)?),
        }
    }

    /// True while the first check of the current settings runs.
    pub fn is_being_checked(&self) -> bool {
        find_ready(&self.conditions).is_none_or(|ready| ready.status == "Unknown")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckedServer {
    /// The server's system identifier, if the login may read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_identifier: Option<String>,
    /// The connection's database.
    pub database: String,
    /// The database's OID.
    pub database_oid: i64,
    /// The number of tables in the database.
    pub tables: i64,
    /// The server's other databases, except `postgres` and templates. A long list is cut short.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_databases: Vec<String>,
    /// The old databases that restores have replaced and kept under another name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced_databases: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckedContents {
    /// When the listing began.
    pub at: Time,
    /// For each connection that has a folder: the timestamp in the folder name of its newest
    /// backup.
    #[serde(default)]
    pub newest: BTreeMap<String, String>,
}

impl CheckedContents {
    /// The timestamp at the start of a backup folder's name. It sorts by time.
    pub fn time_in(folder: &str) -> &str {
        folder.split('-').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// A hash of the fields that say where the database is.
    pub digest: String,
    /// When those fields last changed.
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    /// The database that the slot belongs to.
    pub database: String,
    /// The slot's name.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Answered {
    /// The value of the annotation that requested it.
    pub request: String,
    /// When it finished.
    pub at: Time,
}
