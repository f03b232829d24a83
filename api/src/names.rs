//! The names and labels that the parts agree on.

use sha2::{Digest, Sha256};

pub const GROUP: &str = "kubectl-pg.dev";
pub const SYSTEM_NAMESPACE: &str = "kubectl-pg-system";
pub const CONTROLLER: &str = "pg-controller";
/// The Jobs' default service account, and the ClusterRole that it is bound to.
pub const EXECUTOR_ACCOUNT: &str = "kubectl-pg-executor";
pub const EXECUTOR_CONTAINER: &str = "executor";
/// Stands for a connection's newest good backup, so no Backup may have this name.
pub const LATEST: &str = "latest";

pub const LABEL_MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGED_BY: &str = "kubectl-pg";
/// On a run's Job and pod: `backup` or `restore`.
pub const LABEL_RUN_KIND: &str = "kubectl-pg.dev/run-kind";
/// On a run's Job and pod: the run's UID.
pub const LABEL_RUN_UID: &str = "kubectl-pg.dev/run-uid";
/// On a run's Job and pod: the run's name, which can be too long for a label.
pub const ANNOTATION_RUN_NAME: &str = "kubectl-pg.dev/run-name";

/// A Job's name becomes a label on its pods, and labels end at 63 characters.
pub const LABEL_LENGTH: usize = 63;

pub(crate) const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const SECRET_KEY: &str = r"^[-_a-zA-Z0-9][-._a-zA-Z0-9]*$|^\.[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";

/// The first `length` hex digits of the text's SHA-256.
pub fn digest(text: &str, length: usize) -> String {
    let mut digits = hex::encode(Sha256::digest(text));
    digits.truncate(length);
    digits
}

/// An object name of at most `limit` characters. Names that are cut stay distinct through a hash.
pub fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.into();
    }
    let start = &name[..name.floor_char_boundary(limit.saturating_sub(9))];
    format!("{}-{}", start.trim_end_matches(['-', '.']), digest(name, 8))
}

/// The UID keeps a run apart from a deleted one of the same name, whose Job may still be there.
pub fn job(noun: &str, name: &str, uid: &str) -> String {
    let suffix = format!("-{noun}-{}", digest(uid, 5));
    shorten(&name.replace('.', "-"), LABEL_LENGTH - suffix.len()) + &suffix
}

/// Whether Kubernetes takes this as the name of an object.
pub fn is_object_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_give_valid_and_distinct_job_names() {
        let long = "a.".repeat(126);
        let [first, second] = ["x", "y"].map(|end| job("restore", &format!("{long}{end}"), "uid"));
        assert_ne!(first, second);
        assert!(first.len() <= LABEL_LENGTH && is_object_name(&first), "{first}");
    }

    #[test]
    fn a_run_made_again_under_its_name_gets_another_job() {
        assert!(job("backup", "nightly", "1").starts_with("nightly-backup-"));
        assert_ne!(job("backup", "nightly", "1"), job("backup", "nightly", "2"));
    }

    #[test]
    fn object_names_follow_the_rules_of_kubernetes() {
        assert!(is_object_name("a-1.b"));
        assert!(!["", "A", "a_b", "-a", "a.", "a/b"].into_iter().any(is_object_name));
    }
}
