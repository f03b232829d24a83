//! What the controller tells an executor to do. It is fixed when the Job is made, and holds no credential.

use serde::{Deserialize, Serialize};

use crate::backup::BackupSpec;
use crate::connection::PostgresConnectionSpec;
use crate::restore::Choice;
use crate::store::BackupStoreSpec;

/// The environment variable that carries the task, as JSON.
pub const VARIABLE: &str = "PG_EXECUTOR_TASK";

/// Where a Job's Secrets are mounted.
pub mod mounts {
    pub const CONNECTION: &str = "/var/run/kubectl-pg/connection";
    pub const RESTORE_LOGIN: &str = "/var/run/kubectl-pg/restore-login";
    pub const CONNECTION_CA: &str = "/var/run/kubectl-pg/connection-ca";
    pub const STORE: &str = "/var/run/kubectl-pg/store";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Tells this cluster's backups from those of another that shares the bucket.
    pub installation: String,
    pub connection: PostgresConnectionSpec,
    pub store: BackupStoreSpec,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Backup(BackupSpec),
    Restore { url: String, databases: Choice, jobs: Option<i32> },
}

impl Task {
    /// The kubelet expands `$(NAME)` and `$$` in a variable's value, so every `$` is written as a JSON escape.
    pub fn to_variable(&self) -> String {
        serde_json::json!(self).to_string().replace('$', r"\u0024")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_dollars_gives_the_kubelet_nothing_to_expand() {
        let task = Task {
            namespace: "n".into(),
            name: "b".into(),
            uid: "u".into(),
            installation: "i".into(),
            connection: Default::default(),
            store: Default::default(),
            work: Work::Backup(BackupSpec { databases: vec![r"$(HOME) $$ \$".into()], ..Default::default() }),
        };
        assert!(!task.to_variable().contains('$'));
        assert_eq!(serde_json::from_str::<Task>(&task.to_variable()).unwrap(), task);
    }
}
