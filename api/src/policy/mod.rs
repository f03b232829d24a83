//! BackupPolicy: a store and a schedule for every connection in the namespaces that match.

mod objects;
mod status;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use kube::core::Selector;
use pg_core::options::{ReadOptions, Selection};
use pg_core::{Failure, Reason, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::status::{Member, MemberState, PolicyStatus};
use crate::archive::ArchiveSettings;
use crate::backup::Method;
use crate::cron::{self, Cron};
use crate::retention::Retention;
use crate::run::MAX_JOBS;
use crate::schedule::{CopyTo, default_time_zone};
use crate::store::BackupStoreSpec;
use crate::verification::Depth;

/// In a bucket's name, it stands for each namespace's name.
pub const NAMESPACE: &str = "{namespace}";
pub const MAX_SPREAD_SECONDS: i64 = 24 * 3600;
pub const DEFAULT_VERIFY_EVERY: i32 = 7;
pub const NOT_WITH_WATCH: &str = "the controller was installed with --watch, so it may not list \
                                  namespaces, and cannot apply a policy";

/// Which namespaces, and what each connection there gets.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubectl-pg.dev",
    version = "v1alpha1",
    kind = "BackupPolicy",
    plural = "backuppolicies",
    shortname = "pgpolicy",
    status = "PolicyStatus",
    doc = "Gives a store and a schedule to every connection in the namespaces that match. It is \
           cluster-wide. Deleting it keeps the stores and all backups.",
    printcolumn(name = "Covered", type_ = "integer", json_path = ".status.covered"),
    printcolumn(name = "Pending", type_ = "integer", json_path = ".status.pending"),
    printcolumn(name = "Failing", type_ = "integer", json_path = ".status.failing"),
    printcolumn(name = "Opted out", type_ = "integer", json_path = ".status.optedOut"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.store.importFrom) && !(has(self.copyStore) && has(self.copyStore.importFrom))",
    "message": "a policy has no importFrom: it would open that namespace's backups to all others"
}, {
    "rule": "!has(self.copyStore) || has(self.schedule.copyTo)",
    "message": "copyStore needs schedule.copyTo, which has its name"
}]))]
pub struct BackupPolicySpec {
    /// The labels that a namespace must have. An empty selector matches every namespace.
    pub namespace_selector: LabelSelector,
    /// The spec of the BackupStore that each namespace gets, under the policy's name. Its Secrets
    /// and its service account are those of that name in each namespace. In `bucket`, `{namespace}` stands for the
    /// namespace's name.
    pub store: BackupStoreSpec,
    /// The schedule that each connection gets, under the name POLICY-CONNECTION.
    pub schedule: PolicySchedule,
    /// A second store for each namespace, under the name in `schedule.copyTo.store`. Without it,
    /// each namespace must have a store of that name already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_store: Option<BackupStoreSpec>,
    /// If this is set, each connection that has a login for replication also gets a WalArchive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySchedule {
    /// When to back up, as in a BackupSchedule.
    #[schemars(length(min = 1, max = 200))]
    pub cron: String,
    /// The time zone of `cron`, and of the days that `retention` counts.
    #[serde(default = "default_time_zone")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
    /// Each connection starts later than `cron` says, by up to this many seconds. Its delay
    /// follows from its namespace and its name, so it stays the same.
    #[serde(default)]
    #[schemars(range(min = 0, max = MAX_SPREAD_SECONDS))]
    pub spread_seconds: i64,
    /// While this is true, no backup is started.
    #[serde(default)]
    pub suspend: bool,
    /// The settings of each Backup. It is incremental, unless `full` is true.
    #[serde(default)]
    pub backup: PolicyBackup,
    /// Which good backups to keep. With no rule, all are kept.
    #[serde(default)]
    pub retention: Retention,
    /// Verify the first backup, and then one in so many. 0 verifies none.
    #[serde(default = "default_verify_every")]
    #[schemars(range(min = 0, max = 10_000))]
    pub verify_every: i32,
    /// `Full` restores the backup. `Quick` only checks its hashes.
    #[serde(default)]
    pub verify_depth: Depth,
    /// Copy each backup to a second store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_to: Option<CopyTo>,
}

fn default_verify_every() -> i32 {
    DEFAULT_VERIFY_EVERY
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [(crate::backup::selection_rule()), {
    "rule": "!has(self.incremental) || self.incremental != (has(self.full) && self.full)",
    "message": "a policy's backups are incremental: to read every row each time, set full: true"
}]))]
pub struct PolicyBackup {
    /// Read every row each time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    /// The same as a Backup's `method`.
    #[serde(default, skip_serializing_if = "Method::is_logical")]
    pub method: Method,
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(flatten)]
    pub reading: ReadOptions,
    /// The same as a Backup's `jobs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_JOBS))]
    pub jobs: Option<i32>,
    /// The same as a Backup's `deadlineSeconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = text::MAX_SECONDS))]
    pub deadline_seconds: Option<i64>,
}

impl BackupPolicy {
    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }

    pub fn selector(&self) -> Result<Selector, Failure> {
        let selector = self.spec.namespace_selector.clone();
        selector.try_into().map_err(|error| {
            let cause = format!("the namespace selector is not valid: {error}");
            Failure::new(Reason::InvalidConfiguration, cause, "correct it")
        })
    }

    pub fn validate(&self) -> Result<(), Failure> {
        self.selector()?;
        let stores = self.stores("namespace");
        for store in &stores {
            store.spec.validate()?;
            store.admit_backup()?;
        }
        if let [first, second] = &stores[..] {
            first.admit_new_backups_copied_to(second)?;
        }
        let schedule = &self.spec.schedule;
        if schedule.copy_to.as_ref().map(|copy_to| &copy_to.store) == self.metadata.name.as_ref() {
            let cause = "the copies would go to the policy's own store";
            let hint = "give the second store another name";
            return Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        }

        let encryption = &self.spec.store.encryption;
        let restores_to_verify = schedule.verify_every > 0 && schedule.verify_depth == Depth::Full;
        if restores_to_verify && !encryption.recipients.is_empty() && encryption.identity.is_none()
        {
            let cause = "no verification could pass: the backups are encrypted, and there is no \
                         private key";
            let hint = "add --verify-quick, which checks only the hashes, or --identity-secret";
            return Err(Failure::new(Reason::InvalidConfiguration, cause, hint));
        }
        let backup = &schedule.backup;
        backup.selection.validate()?;
        backup.method.admit(&backup.selection, &backup.reading)?;
        Cron::parse(&schedule.cron, &schedule.time_zone)?;
        let longest_delay = self.spread_minutes().saturating_sub(1);
        delayed(&schedule.cron, longest_delay)?;
        if let Some(archive) = &self.spec.archive {
            archive.validate()?;
            delayed(&archive.base_cron, longest_delay)?;
        }
        Ok(())
    }

    fn spread_minutes(&self) -> u32 {
        (self.spec.schedule.spread_seconds / 60) as u32
    }
}

fn delayed(expression: &str, minutes: u32) -> Result<String, Failure> {
    cron::delayed(expression, minutes).map_err(|why| {
        Failure::new(
            Reason::InvalidConfiguration,
            format!("the cron expression {expression:?} cannot be spread: it {why}"),
            "give it one minute and an earlier hour, or make the spread shorter",
        )
    })
}
