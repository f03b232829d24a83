//! A question that only the bucket can answer. A Restore asks it, and changes nothing.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use pg_core::contents::Item;
use pg_core::event::Event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.contents), has(self.history), has(self.tables)].exists_one(asked, asked)",
    "message": "ask for one of contents, history and tables"
}]))]
pub struct Inspection {
    /// List the objects of a logical backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<ContentsQuery>,
    /// List the events in the archive that a base backup belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryQuery>,
    /// Describe the tables of a logical backup, for a draft of masking rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<TablesQuery>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TablesQuery {
    /// The database that has them.
    #[schemars(length(min = 1, max = 63))]
    pub database: String,
    /// How many bytes of the answer to pass over.
    #[serde(default)]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub offset: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ContentsQuery {
    /// How many objects to pass over. A status has room for only some thousand.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub offset: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryQuery {
    /// The time of the oldest commit to list. By default, all are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<MicroTime>,
    /// List every transaction that changed a table with this name or pattern, however small.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 300))]
    pub table: Option<String>,
    /// The fewest deleted and updated rows that make a transaction an event. By default, 1000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub min_rows: Option<i32>,
    /// The time from which on a running archiver vouches for the index of events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub indexed_since: Option<MicroTime>,
    /// List each run of a routine job, and not only the newest few.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// Read the WAL even where the index has the answer, and write the index again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebuild: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Findings {
    /// The backup's objects, from the offset on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contents: Vec<Item>,
    /// The events, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// The description of the tables, from the offset on. Only the plugin can read it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tables: String,
    /// How many further objects, bytes, or older events did not fit.
    pub more: i64,
}
