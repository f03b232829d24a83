//! What a backup holds, as `backup contents` lists it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Item {
    /// The database that it is in.
    pub database: String,
    /// Such as `table`, `index` or `view`.
    pub kind: String,
    /// Its name, after that of its schema.
    pub name: String,
    /// A table's rows, if the backup has those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    /// The size of those rows in the bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// A hash of its definition and its owner.
    pub digest: String,
}
