//! When an instance must keep its volume.

use pg_api::cluster::{ClusterStatus, Member};
use pg_core::text;

pub struct Refusal {
    pub cause: String,
    /// The verb of `cluster` that helps, with its flags.
    pub command: &'static str,
}

/// Only a primary that serves is sure to have every commit that the volume has.
pub fn refusal(status: &ClusterStatus, instance: &str) -> Option<Refusal> {
    let refuse = |cause: &str, command| {
        Some(Refusal {
            cause: cause.into(),
            command,
        })
    };
    let members = &status.members;
    let Some(member) = members.iter().find(|member| member.name == instance) else {
        let names = Vec::from_iter(members.iter().map(|member| &member.name));
        let cause = format!(
            "the cluster has only the instances {}",
            text::some_of(&names)
        );
        return refuse(&cause, "describe");
    };
    if members.len() == 1 {
        return refuse(
            "it is the only instance, so add a replica first",
            "scale --instances 2",
        );
    }
    if status.primary.as_deref() == Some(instance) {
        return refuse(
            "it is the primary, so make another the primary first",
            "promote",
        );
    }
    let is_serving =
        |member: &Member| Some(&member.name) == status.primary.as_ref() && member.ready;
    if !members.iter().any(is_serving) {
        return refuse(
            "no primary is serving, so its volume may have the only copy of some commits",
            "describe",
        );
    }
    if !member.ready && member.lag_bytes.is_some() {
        return refuse(
            "its pod is not ready, but its server still acknowledges commits; if its node is lost, power the node off first",
            "describe",
        );
    }
    if member.ready && members.iter().any(|other| !other.ready) {
        return refuse(
            "it works, and another instance does not, so commits may depend on it",
            "describe",
        );
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const WORKING: (bool, Option<i64>) = (true, Some(0));
    const DOWN: (bool, Option<i64>) = (false, None);
    const WITHOUT_A_KUBELET: (bool, Option<i64>) = (false, Some(0));

    /// Each state says if the instance is ready, and its lag. `db-0` is the primary.
    fn cause(states: &[(bool, Option<i64>)], instance: &str) -> String {
        let member = |(ordinal, &(ready, lag))| json!({"name": format!("db-{ordinal}"), "role": "", "ready": ready, "lagBytes": lag});
        let members = Vec::from_iter(states.iter().enumerate().map(member));
        let status = ClusterStatus {
            primary: Some("db-0".into()),
            members: from_value(json!(members)).unwrap(),
            ..Default::default()
        };
        refusal(&status, instance).map_or("none".into(), |refusal| refusal.cause)
    }

    #[test]
    fn a_volume_that_commits_may_depend_on_is_kept() {
        assert!(
            cause(&[WORKING, WITHOUT_A_KUBELET, WORKING], "db-1").contains("still acknowledges")
        );
        assert_eq!(cause(&[WORKING, WORKING, WORKING], "db-1"), "none");
        assert_eq!(cause(&[WORKING, DOWN, DOWN], "db-1"), "none");
        assert!(cause(&[WORKING, WORKING, WORKING], "db-0").contains("it is the primary"));
        assert!(cause(&[DOWN, DOWN, WORKING], "db-1").contains("no primary is serving"));
        assert!(cause(&[WORKING, WORKING, DOWN], "db-1").contains("may depend on it"));
        assert!(cause(&[WORKING, WORKING, DOWN, DOWN], "db-1").contains("may depend on it"));
    }
}
