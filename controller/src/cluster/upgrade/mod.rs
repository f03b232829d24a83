//! A major upgrade: a check, a backup, and then the Job that upgrades a copy of the data.
//!
//! The record alone says which major version the instances need. So whatever becomes of the Job or of
//! the controller, their pods end up with the image that fits the data.

mod images;
mod jobs;

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use pg_api::cluster::record::Record;
use pg_api::cluster::upgrade::{ANNOTATION_ATTEMPT, ANNOTATION_NO_BACKUP};
use pg_api::names::spec_digest;
use pg_api::{Backup, Phase, PostgresCluster, Run, condition};
use pg_core::{Failure, Reason, version};
use serde_json::json;

pub use self::images::{changes_the_image, restart_pods};
use self::jobs::Task;
use super::configuration::Configuration;
use super::instance::{self, Instance};
use super::objects::ANNOTATION_OLD_IMAGE;
use super::progress::Progress;
use super::schedule;
use super::status::Activity;
use crate::context::Context;
use crate::error::{ReconcileError, Result};

fn annotation_of_image(major: u32) -> String {
    format!("{ANNOTATION_OLD_IMAGE}{major}")
}

/// The spec asks for another major version than the data has.
pub struct Upgrade {
    from: u32,
    to: u32,
    pub old_image: String,
    has_own_image: bool,
    /// That of the StatefulSet.
    in_use: Configuration,
    /// The cluster as its spec has it.
    target: PostgresCluster,
    /// It is the same for as long as the same upgrade is asked for.
    attempt: String,
}

impl Upgrade {
    pub fn of(
        cluster: &PostgresCluster,
        has_own_image: bool,
        record: Option<&Record>,
        set: Option<&StatefulSet>,
    ) -> Option<Self> {
        let from = instance::major_of_the_data(cluster, record)?;
        let to = version::major(&cluster.spec.version).filter(|to| *to != from)?;

        let in_use = Configuration::of_stateful_set(set?)?;
        let recorded = set?.annotations().get(&annotation_of_image(from)).cloned();
        let attempt = cluster.annotations().get(ANNOTATION_ATTEMPT);
        Some(Self {
            from,
            to,
            old_image: recorded.unwrap_or_else(|| in_use.image().into()),
            in_use,
            attempt: spec_digest(&(cluster.uid(), to, cluster.spec.image(), attempt)),
            has_own_image,
            target: cluster.clone(),
        })
    }

    /// True while its second Job runs. A restart of the primary would then make it fail.
    pub fn is_at_work(&self, context: &Context) -> bool {
        jobs::is_at_work(self, Task::Upgrade, context)
    }

    /// The cluster as the instances must have it now.
    pub fn cluster_for_now(&self, record: Option<&Record>, context: &Context) -> PostgresCluster {
        let mut cluster = self.target.clone();
        let prepared = record.and_then(Record::prepared_upgrade);
        // The new version must start with what the Job has tried. A later change gets its trial afterwards.
        if prepared.is_some() || self.is_at_work(context) {
            self.in_use.set_all_but_the_image(&mut cluster);
        }
        if prepared.is_none_or(|prepared| prepared.major != self.to) {
            cluster.spec.version = self.from.to_string();
            cluster.spec.pod.image = Some(self.old_image.clone());
        } else {
            let annotations = cluster.annotations_mut();
            annotations.insert(annotation_of_image(self.from), self.old_image.clone());
        }
        cluster
    }

    /// `primary` is there if the cluster is healthy, so that a Job may start.
    pub async fn proceed(
        &self,
        primary: Option<&Instance>,
        context: &Context,
    ) -> Result<Activity, ReconcileError> {
        if self.to < self.from {
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                format!(
                    "the data is of PostgreSQL {}, and cannot go back to {}",
                    self.from, self.to
                ),
                format!("set the version to {}", self.from),
            )
            .into());
        }
        match self.next_step(primary, context).await {
            Err(ReconcileError::Problem(failure)) => Err(self.with_the_way_on(failure).into()),
            result => result,
        }
    }

    async fn next_step(
        &self,
        primary: Option<&Instance>,
        context: &Context,
    ) -> Result<Activity, ReconcileError> {
        let store = self.store_for_the_backup(context)?;
        match jobs::start_or_poll(self, Task::Check, primary, context).await? {
            None => return Ok(Activity::WaitingToUpgrade),
            Some(Progress::InProgress) => return Ok(Activity::CheckingUpgrade),
            Some(Progress::Done) => {}
        }
        if let Some(store) = store
            && self.back_up(&store, context).await? == Progress::InProgress
        {
            return Ok(Activity::BackingUpForUpgrade);
        }
        match jobs::start_or_poll(self, Task::Upgrade, primary, context).await? {
            None => Ok(Activity::WaitingToUpgrade),
            Some(_) => Ok(Activity::Upgrading),
        }
    }

    /// `None` if no backup is wanted.
    fn store_for_the_backup(&self, context: &Context) -> Result<Option<String>, Failure> {
        let cluster = &self.target;
        if cluster.annotations().get(ANNOTATION_NO_BACKUP) == Some(&self.to.to_string()) {
            return Ok(None);
        }
        let name = cluster.name_any();
        let schedule = context.caches.schedules.named(cluster, &name);
        let archive = context.caches.archives.named(cluster, &name);
        let of_schedule = schedule
            .as_ref()
            .map(|schedule| &schedule.spec.backup.store);
        let of_archive = archive.as_ref().map(|archive| &archive.spec.store);
        schedule::choose_store(cluster, of_schedule.or(of_archive), context).map(Some)
    }

    /// The Backup has no owner and no schedule, so nothing deletes it.
    async fn back_up(&self, store: &str, context: &Context) -> Result<Progress, ReconcileError> {
        let cluster = &self.target;
        // The same upgrade may be asked for again much later, and then needs a backup of its own.
        let check = jobs::existing(self, Task::Check, context).and_then(|job| job.uid());
        let suffix = &spec_digest(&check)[..5];
        let name = format!("{}-before-{}-{suffix}", cluster.name_any(), self.to);
        let Some(backup) = context.caches.backups.named(cluster, &name) else {
            let spec =
                json!({"connection": cluster.name_any(), "store": store, "allDatabases": true});
            let spec = serde_json::from_value(spec).map_err(Failure::internal)?;
            context
                .create_if_absent(cluster, &Backup::new(&name, spec))
                .await?;
            return Ok(Progress::InProgress);
        };
        let failure = backup.ready().and_then(condition::failure);
        match failure
            .filter(|failure| backup.phase() == Phase::Failed || failure.reason.needs_a_person())
        {
            Some(failure) => {
                let cause = format!("backup {name:?}: {}", failure.cause);
                let has_failed = backup.phase() == Phase::Failed;
                let reason = if has_failed {
                    Reason::UpgradeFailed
                } else {
                    failure.reason
                };
                Err(Failure::new(reason, cause, failure.hint).into())
            }
            None if backup.phase() == Phase::Succeeded => Ok(Progress::Done),
            None => Ok(Progress::InProgress),
        }
    }

    /// For a failure that is not the upgrade's own, and hides it.
    pub fn mention_in(&self, failure: Failure) -> Failure {
        let Self { to, .. } = self;
        let note = format!(
            "an upgrade to {to} is also requested, and may go on by itself; {}",
            self.how_to_stay()
        );
        let hints = Vec::from_iter(
            [&failure.hint, &note]
                .into_iter()
                .filter(|hint| !hint.is_empty())
                .cloned(),
        );
        failure.with_hint(hints.join("; "))
    }

    /// The cluster's name and namespace, as a command takes them.
    fn arguments(&self) -> String {
        let namespace = self.target.namespace().unwrap_or_default();
        format!("{} -n {namespace}", self.target.name_any())
    }

    fn how_to_stay(&self) -> String {
        let mut hint = format!(
            "to stay: kubectl pg cluster set {} --version {}",
            self.arguments(),
            self.from
        );
        if self.has_own_image {
            hint += &format!(" --image {}", self.old_image);
        }
        hint
    }

    fn with_the_way_on(&self, failure: Failure) -> Failure {
        let Self { from, to, .. } = self;
        let name = self.arguments();
        let mut hints = vec![self.how_to_stay()];
        let mut subject =
            format!("the upgrade to {to} waits, and goes on by itself once this is fixed");
        if failure.reason == Reason::UpgradeFailed {
            subject = format!("it is not upgraded to {to}, and stays on {from}");
            hints.insert(
                0,
                format!("to try again: kubectl pg cluster upgrade {name} --version {to}"),
            );
        }
        if !failure.hint.is_empty() {
            hints.insert(0, failure.hint.clone());
        }
        failure.within(&subject).with_hint(hints.join("; "))
    }
}

pub async fn delete_other_jobs(
    upgrade: Option<&Upgrade>,
    cluster: &PostgresCluster,
    context: &Context,
) -> Result {
    jobs::delete_all_except(upgrade.map(|upgrade| &upgrade.attempt), cluster, context).await
}
