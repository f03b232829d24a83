//! How far a run has come.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// What the executor is doing, in words for people.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub step: String,
    /// The database being worked on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// The table that was started most recently.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// Rows moved so far.
    pub rows: i64,
    /// Bytes moved so far, before compression.
    pub bytes: i64,
    /// An estimate of `bytes` at the end. 0 while it is unknown.
    pub total_bytes: i64,
    /// In a step that moves no rows, such as building indexes: how many of its items are done.
    pub items: i64,
    /// How many items the step has. 0 if it is measured in bytes.
    pub total_items: i64,
    /// Set while another session waits for a lock that this run holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocking: Option<String>,
}

impl Progress {
    /// The step and its subject, such as `copying rows (public.orders)`.
    pub fn activity(&self) -> String {
        match self.table.as_ref().or(self.database.as_ref()) {
            Some(subject) => text::printable(&format!("{} ({subject})", self.step)),
            None => text::printable(&self.step),
        }
    }

    /// One line for a log.
    pub fn line(&self) -> String {
        let activity = self.activity();
        if self.total_items > 0 {
            let done = text::number(self.items);
            let total = text::number(self.total_items);
            return format!("{activity}: {done} of {total}");
        }
        if self.bytes == 0 {
            return activity;
        }
        let done = text::size(self.bytes);
        let total = text::size(self.total_bytes);
        if self.rows == 0 {
            return format!("{activity}: {done} of about {total}");
        }
        let rows = text::count(self.rows, "row");
        format!("{activity}: {done} of about {total}, {rows}")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Commit {
    /// The database's name.
    pub database: String,
    /// The transaction's id.
    pub transaction: String,
    /// The OID of a database or a table that exists once the transaction has committed.
    pub witness: i64,
    /// The rows that it restores.
    pub rows: i64,
    /// The rows that the server refused, with `keepGoing`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_rows: Option<i64>,
    /// The size of the restored data in the bucket.
    pub bytes: i64,
    /// The new name of the database that it replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_as: Option<String>,
}
