//! What the controller tells an executor to do. It is fixed when the Job is made, and holds no
//! credential.

use serde::{Deserialize, Serialize};

use crate::backup::{BackupSpec, Method};
use crate::cluster::recovery::Recovery;
use crate::condition::{CheckedContents, CheckedServer, Slot};
use crate::connection::PostgresConnectionSpec;
use crate::inspection::Inspection;
use crate::notification::Notice;
use crate::restore::RestoreSpec;
use crate::store::BackupStoreSpec;
use crate::verification::Depth;

/// The environment variable that carries the task, as JSON.
pub const VARIABLE: &str = "PG_EXECUTOR_TASK";
/// A masked restore has this variable instead, so that an executor from before masking cannot run
/// it.
pub const MASKED_VARIABLE: &str = "PG_EXECUTOR_MASKED_TASK";

/// The exit code of an executor that was stopped from outside. Another pod may continue its work.
pub const INTERRUPTED: u8 = 75;

/// Where a Job's Secrets are mounted.
pub mod mounts {
    pub const CONNECTION: &str = "/var/run/kubectl-pg/connection";
    pub const RESTORE_LOGIN: &str = "/var/run/kubectl-pg/restore-login";
    pub const CONNECTION_CA: &str = "/var/run/kubectl-pg/connection-ca";
    pub const CLIENT_CERTIFICATE: &str = "/var/run/kubectl-pg/client-certificate";
    pub const STORE: &str = "/var/run/kubectl-pg/store";
    pub const STORE_CA: &str = "/var/run/kubectl-pg/store-ca";
    /// The same two, for the store that a copy reads.
    pub const SOURCE_STORE: &str = "/var/run/kubectl-pg/source-store";
    pub const SOURCE_STORE_CA: &str = "/var/run/kubectl-pg/source-store-ca";
    pub const NOTIFY: &str = "/var/run/kubectl-pg/notify";
    pub const IDENTITY: &str = "/var/run/kubectl-pg/identity";
    pub const MASK_KEY: &str = "/var/run/kubectl-pg/mask-key";
    pub const REPLICATION_LOGIN: &str = "/var/run/kubectl-pg/replication-login";

    /// The volume of a throwaway server. For a base backup, the executor has it too.
    pub const SCRATCH: &str = "/scratch";
    /// Where the executor puts what it reads from that server. Only the executor has it.
    pub const STAGING: &str = "/staging";
    /// Through these, the executor has that server's container run scripts.
    pub const SCRIPTS: &str = "/var/run/kubectl-pg/scripts";
    pub const RESULTS: &str = "/var/run/kubectl-pg/results";
}

/// `name` and `uid` are those of the run, or of the object that a chore is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// It distinguishes this Kubernetes cluster's backups from those of another that shares the
    /// bucket.
    pub installation: String,
    pub connection: PostgresConnectionSpec,
    pub store: BackupStoreSpec,
    /// The connection whose masking rules apply. The executor reads them from the API server,
    /// because they may not fit into a variable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked_by: Option<String>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Backup(BackupSpec),
    /// The task's store gets the copy.
    Copy {
        /// The original's folder, and its store.
        url: String,
        from: Box<BackupStoreSpec>,
        spec: BackupSpec,
    },
    Restore {
        url: String,
        spec: RestoreSpec,
    },
    /// A restore with `plan`. An executor that does not know that field must not take it for one
    /// without.
    Plan {
        url: String,
        spec: RestoreSpec,
    },
    /// A restore as of a moment, or an undo. `url` is that of any base backup of the archive.
    RestoreFromArchive {
        url: String,
        major: u32,
        /// The name of the connection that is restored into.
        connection: String,
        spec: RestoreSpec,
    },
    Inspect {
        url: String,
        inspection: Inspection,
    },
    /// Of the task's connection, only `verification` is used.
    Verify {
        backup: String,
        url: String,
        major: u32,
        depth: Depth,
        jobs: Option<i32>,
        #[serde(default, skip_serializing_if = "Method::is_logical")]
        method: Method,
    },
    /// Of the task's connection, only `verification` is used. It describes the cluster's server.
    Recover(Recover),
    /// It runs in a Deployment, until it is stopped.
    Archive(Archive),
    Chore(Chore),
}

/// The recovery of a new cluster's first volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recover {
    /// A base backup's name, and its folder.
    pub backup: String,
    pub url: String,
    /// False if only that base backup may be used, and no other one of its connection.
    pub takes_any_base: bool,
    pub wanted: Recovery,
    pub claim: String,
    pub cluster_uid: String,
}

/// It has only what needs a new archiver when it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Archive {
    /// The connection's name.
    pub connection: String,
    pub slot: String,
    pub keep_for_seconds: i64,
    pub upload_every_seconds: i64,
    pub allows_unbounded_slot: bool,
    pub event_rows: i32,
}

/// Work that is not a run. Its result is its pod's termination message: a [`Done`], or a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::AsRefStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "kebab-case")]
pub enum Chore {
    Delete {
        url: String,
    },
    Keep {
        url: String,
        keep: bool,
    },
    /// Record a verdict that was reached on the same bytes in another store.
    Mark {
        url: String,
        reason: String,
    },
    Sync {
        namespaces: Vec<String>,
    },
    CheckStore,
    /// Of the task's store, only `pod` is used.
    CheckConnection,
    /// Of the task's store, only `pod` is used.
    DropSlot {
        slot: String,
    },
    /// Of the task's store, only `pod` is used.
    Notify {
        secret: String,
        notice: Notice,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Done {
    pub summary: String,
    #[serde(default)]
    pub slots: Vec<Slot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Box<CheckedServer>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<CheckedContents>,
}

impl From<String> for Done {
    fn from(summary: String) -> Self {
        Self {
            summary,
            slots: Vec::new(),
            server: None,
            contents: None,
        }
    }
}

impl Work {
    /// True if it needs the connection's credentials.
    pub fn logs_in(&self) -> bool {
        matches!(self, Self::Backup(_) | Self::Chore(Chore::CheckConnection))
            || self.restores()
            || self.replicates()
    }

    /// True if it needs the connection's login for restores.
    pub fn restores(&self) -> bool {
        matches!(
            self,
            Self::Restore { .. } | Self::Plan { .. } | Self::RestoreFromArchive { .. }
        )
    }

    /// True if it needs the connection's login for replication, and not its own.
    pub fn replicates(&self) -> bool {
        match self {
            Self::Backup(spec) => !spec.method.is_logical(),
            Self::Archive(_) | Self::Chore(Chore::DropSlot { .. }) => true,
            _ => false,
        }
    }

    /// True if the executor fills the data folder of a server in its pod.
    pub fn replays(&self) -> bool {
        match self {
            Self::Verify { depth, method, .. } => *depth == Depth::Full && !method.is_logical(),
            Self::Recover(_) | Self::RestoreFromArchive { .. } => true,
            _ => false,
        }
    }
}

impl Task {
    /// The stores that its pod reaches.
    pub fn stores(&self) -> Vec<&BackupStoreSpec> {
        match &self.work {
            Work::Copy { from, .. } => vec![&self.store, from],
            _ => vec![&self.store],
        }
    }

    /// The existing service account that its pod runs as. A store that has no Secret depends on it.
    pub fn service_account(&self) -> Option<&str> {
        let mut stores = self.stores();
        stores.sort_by_key(|store| store.secret.is_some());
        stores
            .iter()
            .find_map(|store| store.service_account_name.as_deref())
    }

    pub fn variable_name(&self) -> &'static str {
        match self.masked_by {
            Some(_) => MASKED_VARIABLE,
            None => VARIABLE,
        }
    }

    pub fn to_variable(&self) -> String {
        let mut task = self.clone();
        if let Some(mask) = &mut task.connection.restore.mask {
            mask.rules = None;
            mask.compressed_rules = None;
        }
        to_variable(&task)
    }
}

/// The kubelet expands `$(NAME)` and `$$` in a variable's value, so every `$` is written as a JSON
/// escape.
pub fn to_variable(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string().replace('$', r"\u0024")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_dollars_gives_the_kubelet_nothing_to_expand() {
        let task = Task {
            masked_by: None,
            namespace: "n".into(),
            name: "b".into(),
            uid: "u".into(),
            installation: "i".into(),
            connection: Default::default(),
            store: Default::default(),
            work: Work::Backup(BackupSpec {
                connection: r"$(HOME) $$ \$".into(),
                ..Default::default()
            }),
        };
        assert!(!task.to_variable().contains('$'));
        assert_eq!(
            serde_json::from_str::<Task>(&task.to_variable()).unwrap(),
            task
        );
    }
}
