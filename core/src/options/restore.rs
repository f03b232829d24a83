//! Which part of a database a restore takes, and how. These are fields of a Restore and flags of both command lines.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, Reason};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreOptions {
    /// Only these tables, each as NAME or SCHEMA.NAME. In a database that exists, they must be missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "table", value_name = "TABLE")]
    #[arg(
        help = "Only this table, as NAME or SCHEMA.NAME. In a database that exists, it must be missing. It can be repeated"
    )]
    pub tables: Vec<String>,
    /// Only these schemas. In a database that exists, what is missing of them is put back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "schema", value_name = "SCHEMA")]
    #[arg(
        help = "Only this schema. In a database that exists, what is missing of it is put back. It can be repeated"
    )]
    pub schemas: Vec<String>,
    /// Put the one table's columns and rows into a new table of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 300))]
    #[arg(long, value_name = "SCHEMA.NAME")]
    pub into: Option<String>,
    /// Take the place of the database, whose sessions are ended. It is kept under a dated name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub replace: bool,
    /// Leave every object to the role that restores.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub no_owner: bool,
    /// Restore no grants.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long, alias = "no-privileges")]
    pub no_acl: bool,
    /// Restore the definitions, and no rows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub schema_only: bool,
}

impl RestoreOptions {
    pub fn is_part(&self) -> bool {
        !self.tables.is_empty() || !self.schemas.is_empty()
    }

    pub fn validate(&self, all_databases: bool) -> Result<(), Failure> {
        let (cause, hint) =
            if self.into.is_some() && (self.tables.len() != 1 || !self.schemas.is_empty()) {
                (
                    "--into takes the rows of just one table",
                    "give one --table, and no --schema",
                )
            } else if self.replace && self.is_part() {
                (
                    "--replace is for a whole database",
                    "to get the rows of a table that is still there, use --table T --into NAME",
                )
            } else if all_databases && (self.replace || self.is_part()) {
                (
                    "--table, --schema and --replace are for one database",
                    "choose it with --source-database",
                )
            } else {
                return Ok(());
            };
        Err(Failure::new(Reason::InvalidConfiguration, cause, hint))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum MissingRoles {
    #[default]
    NoLogin,
    Whole,
}
