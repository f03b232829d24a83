//! The queries that a verification runs on the restored data.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    /// What a failure calls it.
    #[schemars(length(min = 1, max = 100))]
    pub name: String,
    /// Such as SELECT max(placed_at) > now() - interval '2 days' FROM orders.
    #[schemars(length(min = 1, max = 2000))]
    pub sql: String,
    /// The database to run it in, where the backup has that one. By default, each of the backup's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub database: Option<String>,
}
