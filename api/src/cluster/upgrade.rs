//! What the controller, the instances and the upgrade's Job tell each other during a major upgrade.
//! docs/major-upgrades.md has the steps.

use serde::{Deserialize, Serialize};

/// On a cluster: each new value tries a failed upgrade again.
pub const ANNOTATION_ATTEMPT: &str = "kubectl-pg.dev/upgrade-attempt";
/// On a cluster: the major version to which it may be upgraded with no backup before that.
pub const ANNOTATION_NO_BACKUP: &str = "kubectl-pg.dev/upgrade-without-backup";
/// For the Jobs: a [`Plan`], as JSON.
pub const PLAN_VARIABLE: &str = "PG_INSTANCE_UPGRADE";
/// The name under which the Job holds the Lease. No instance has it.
pub const HOLDER: &str = "upgrade";
/// In the Jobs: a file that names the C library of the old image.
pub const OLD_C_LIBRARY: &str = "/kubectl-pg/old-c-library";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub from: u32,
    pub to: u32,
    /// The instance whose volume gets the upgraded data.
    pub instance: String,
    pub volume_bytes: i64,
}

/// How far the Job has come. It is in the record, and ends with its term.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Handover {
    /// The primary is to stop, so that the Job can take the Lease.
    Requested,
    /// The Job holds the Lease, and waits for an instance to take the upgraded data.
    Prepared(Box<Upgraded>),
}

/// The result of pg_upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgraded {
    pub major: u32,
    /// The instance whose volume has it.
    pub instance: String,
    pub system_identifier: String,
    /// Those that the cluster's data had before this upgrade, and before earlier ones.
    pub former_system_identifiers: Vec<String>,
}

/// Where the official images have the programs of a major version.
pub fn programs_folder(major: u32) -> String {
    format!("/usr/lib/postgresql/{major}")
}

pub fn share_folder(major: u32) -> String {
    format!("/usr/share/postgresql/{major}")
}
