//! The roles and databases that a cluster's spec asks for.

use std::collections::BTreeMap;

use pg_core::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PostgresClusterSpec;
use super::names::APP_ROLE;
use crate::names::{OBJECT_NAME, spec_digest};

/// PostgreSQL would cut a longer name.
const MAX_NAME_BYTES: usize = 63;
const OUR_PREFIX: &str = "kubectl_pg_";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Role {
    /// A Secret with the key `password`. With it the role may log in, and without it a new role may
    /// not. Naming another Secret restarts the instances one by one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub password_secret: Option<String>,
    /// Roles that it is granted, such as `pg_read_all_data`. None is ever revoked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub member_of: Vec<String>,
    /// How many sessions it may have at once. -1 is no limit. Without this, its limit stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1))]
    pub connection_limit: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Database {
    /// The role that owns it. Without this, `app` owns a new database, and another keeps its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Extensions to create in it, with those that they need. None is ever dropped or updated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub extensions: Vec<String>,
}

/// The primary reports this once it has applied them. `None` if the spec has none.
pub fn digest(spec: &PostgresClusterSpec) -> Option<String> {
    let has_any = !spec.roles.is_empty() || !spec.databases.is_empty();
    has_any.then(|| spec_digest(&(&spec.roles, &spec.databases)))
}

pub fn validate(
    roles: &BTreeMap<String, Role>,
    databases: &BTreeMap<String, Database>,
) -> Result<(), Failure> {
    for (name, role) in roles {
        let is_reserved = ["postgres", APP_ROLE, "public", "none"].contains(&name.as_str())
            || name.starts_with("pg_")
            || name.starts_with(OUR_PREFIX);
        check_name("roles", name, is_reserved)?;
        for granted in &role.member_of {
            check_name("roles", granted, granted.starts_with(OUR_PREFIX))?;
        }
    }
    for (name, database) in databases {
        let is_reserved = name == "template0" || name.starts_with(OUR_PREFIX);
        check_name("databases", name, is_reserved)?;
        for other in database.owner.iter().chain(&database.extensions) {
            check_name("databases", other, other.starts_with(OUR_PREFIX))?;
        }
    }
    Ok(())
}

fn check_name(field: &str, name: &str, is_reserved: bool) -> Result<(), Failure> {
    let why = if is_reserved {
        "belongs to PostgreSQL or to the cluster"
    } else if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        "must have from 1 to 63 bytes, and no zero byte"
    } else if name.trim() != name {
        "begins or ends with a space"
    } else {
        return Ok(());
    };
    Err(Failure::new(
        Reason::InvalidConfiguration,
        format!("the name {name:?} in spec.{field} {why}"),
        "remove it from the spec; SQL can change a role that the spec may not have",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clusters_own_roles_and_names_that_would_be_cut_are_refused() {
        let with_role = |name: &str| {
            let roles = BTreeMap::from([(name.to_owned(), Role::default())]);
            validate(&roles, &BTreeMap::new())
        };
        for name in [
            "postgres",
            "app",
            "pg_x",
            "kubectl_pg_restore",
            "",
            " a",
            &"é".repeat(32),
        ] {
            assert!(with_role(name).is_err(), "{name}");
        }
        with_role("Bill's \"app\"").unwrap();
    }
}
