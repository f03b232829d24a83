//! Which part of a database a restore takes, and how it restores that part.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, Reason};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreOptions {
    /// Restore only these tables, each as NAME or SCHEMA.NAME. The target database must not have
    /// them. With * or ? it is a pattern, and the matching tables that are missing are restored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "table", value_name = "TABLE")]
    #[arg(
        help = "Restore only this table, as NAME or SCHEMA.NAME, or the missing ones that match a \
                pattern with * or ?. Can be repeated"
    )]
    pub tables: Vec<String>,
    /// Restore only these schemas. If the target database exists, the objects that it lacks are
    /// added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "schema", value_name = "SCHEMA")]
    #[arg(
        help = "Restore only this schema. If the target database exists, the objects that it lacks \
                are added. Can be repeated"
    )]
    pub schemas: Vec<String>,
    /// Restore the columns and rows of one table into a new table with this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 300))]
    #[arg(long, value_name = "SCHEMA.NAME")]
    pub into: Option<String>,
    /// Replace the existing database. Its sessions are ended, and it is kept under a name with the
    /// date in it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub replace: bool,
    /// Do not restore owners: the role that restores owns every object.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub no_owner: bool,
    /// Do not restore grants.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long, alias = "no-privileges")]
    pub no_acl: bool,
    /// Restore only the definitions, without rows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub schema_only: bool,
    /// Succeed even if a unique index, constraint, trigger or policy cannot be created. The result
    /// lists each one, with the SQL that finishes it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub keep_going: bool,
    /// Leave out these extensions, and the rows of their own tables.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 63)))]
    #[arg(long = "exclude-extension", value_name = "EXTENSION")]
    #[arg(help = "Leave out this extension, and the rows of its own tables. Can be repeated")]
    pub exclude_extensions: Vec<String>,
    /// Add the rows whose keys the live tables lack. No row that is there is changed. The
    /// connection must allow `Rows`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub missing_rows: bool,
    /// With `missingRows`, take only the rows that have these values. Several values of one column
    /// are alternatives.
    #[serde(rename = "where", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = parse_condition)]
    #[arg(help = "With --missing-rows, take only the rows that have this value. Can be repeated")]
    pub conditions: Vec<RowCondition>,
    /// With `missingRows`, also add the rows that refer to those by foreign keys.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(
        long,
        help = "With --missing-rows, also add the rows that refer to those by foreign keys"
    )]
    pub with_children: bool,
    /// Only say what the restore would create, change and skip.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[arg(long)]
    pub plan: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RowCondition {
    /// The column's name.
    #[schemars(length(min = 1, max = 130))]
    pub column: String,
    /// The value, as PostgreSQL prints it. It is never read as SQL.
    #[schemars(length(max = 1000))]
    pub value: String,
}

fn parse_condition(typed: &str) -> Result<RowCondition, &'static str> {
    const HOW: &str = "write COLUMN=VALUE, as in id=42; it is not SQL, and has no other operator";
    let (column, value) = typed.split_once('=').ok_or(HOW)?;
    if column.trim().is_empty() || column.ends_with(['<', '>', '!']) {
        return Err(HOW);
    }
    // In `name = Ada`, the space after the sign is no part of the value.
    let value = if column.ends_with(' ') {
        value.trim_start()
    } else {
        value
    };
    Ok(RowCondition {
        column: column.trim().into(),
        value: value.into(),
    })
}

impl RestoreOptions {
    pub fn is_part(&self) -> bool {
        !self.tables.is_empty() || !self.schemas.is_empty()
    }

    pub fn validate(&self, all_databases: bool) -> Result<(), Failure> {
        let invalid = |cause, hint| Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        let is_one_table = self.tables.len() == 1 && self.schemas.is_empty();
        if self.into.is_some() && !is_one_table {
            return invalid(
                "--into takes the rows of just one table",
                "give one --table, and no --schema",
            );
        }
        if !self.missing_rows && (self.with_children || !self.conditions.is_empty()) {
            return invalid(
                "--where and --with-children choose among missing rows",
                "add --missing-rows",
            );
        }
        if self.missing_rows && !self.is_part() {
            return invalid(
                "--missing-rows needs to know which tables",
                "add --table or --schema",
            );
        }
        if self.missing_rows && (self.into.is_some() || self.schema_only) {
            return invalid(
                "--missing-rows adds rows to the live tables",
                "leave out --into and --schema-only",
            );
        }
        if self.replace && self.is_part() {
            return invalid(
                "--replace is for a whole database",
                "to get the rows of a table that is still there, use --table T --into NAME",
            );
        }
        if all_databases && (self.replace || self.is_part()) {
            return invalid(
                "--table, --schema and --replace are for one database",
                "choose it with --source-database",
            );
        }
        Ok(())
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
