//! The permissions of the Jobs. The controller grants them in each namespace, so it must have them
//! itself.

use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::names::{CREATOR_ACCOUNT, GROUP};

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let strings = |words: &[&str]| words.iter().map(ToString::to_string).collect::<Vec<_>>();
    PolicyRule {
        api_groups: Some(strings(&[group])),
        resources: Some(strings(resources)),
        verbs: strings(verbs),
        ..Default::default()
    }
}

/// `role` is the name of one of the Jobs' two service accounts.
pub fn of_jobs(role: &str) -> Vec<PolicyRule> {
    if role == CREATOR_ACCOUNT {
        vec![
            rule(GROUP, &["backupschedules"], &["get"]),
            rule(GROUP, &["backups"], &["get", "list", "watch", "create"]),
            rule(GROUP, &["backups/status"], &["patch"]),
        ]
    } else {
        vec![
            rule(GROUP, &["backups", "restores"], &["get"]),
            rule(GROUP, &["postgresconnections"], &["get"]),
            rule(GROUP, &["backups/status", "restores/status"], &["patch"]),
            rule(GROUP, &["walarchives"], &["get", "list", "watch"]),
            rule(GROUP, &["walarchives/status"], &["patch"]),
        ]
    }
}
