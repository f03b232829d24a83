//! Waiting for a change to a cluster to take effect.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use pg_api::cluster::record::Fault;
use pg_api::cluster::{ClusterStatus, memory};
use pg_api::{PostgresCluster, condition};
use pg_core::{Failure, Reason, text};

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::watch::{CONTROLLER_TIMEOUT, Change, Watch};
use crate::{output, terminal};

#[derive(clap::Args)]
pub struct WaitFlag {
    /// Return at once, and do not wait until the cluster is ready.
    #[arg(long)]
    no_wait: bool,
}

/// What a command changes, and so which failures end its wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Spec,
    /// An instance is promoted or replaced whatever is wrong with the spec.
    Instance,
}

impl WaitFlag {
    pub fn should_wait(&self, session: &Session) -> bool {
        !self.no_wait && !session.is_dry_run()
    }

    /// An annotation does not change the generation. So after one, the failure that the status shows is
    /// an earlier one until the status has changed.
    pub async fn past_the_last_failure(
        &self,
        session: &Session,
        cluster: PostgresCluster,
    ) -> Result<PostgresCluster> {
        let before = current_ready_condition(&cluster);
        let has_failed = before.as_ref().and_then(condition::failure).is_some();
        if !self.should_wait(session) || !has_failed {
            return Ok(cluster);
        }
        let mut watch = Watch::new(session, cluster)?;
        let change = async {
            while current_ready_condition(&watch.object) == before {
                watch.next_change().await?;
            }
            Ok::<_, Error>(())
        };
        if let Ok(result) = tokio::time::timeout(CONTROLLER_TIMEOUT, change).await {
            result?;
        }
        Ok(watch.object)
    }

    /// Waits for `is_done`, unless the flags say not to, and then reports `action`.
    pub async fn wait_and_report(
        &self,
        session: &Session,
        cluster: PostgresCluster,
        subject: Subject,
        action: &str,
        is_done: impl FnMut(&ClusterStatus) -> bool,
    ) -> Result {
        if !self.should_wait(session) {
            let mut with_defaults = cluster.spec.clone();
            with_defaults.parameters = memory::with_defaults(&cluster.spec);
            if let Some(warning) = memory::warning(&with_defaults) {
                terminal::warn(&warning);
            }
            return output::changed(session, &cluster, action);
        }
        let cluster = until(session, cluster, subject, is_done).await?;
        let mut outcome = action.to_owned();
        if let Some(primary) = primary(&cluster) {
            let ready = cluster
                .status
                .as_ref()
                .map_or(0, |status| status.ready_instances);
            let instances = text::count(ready.into(), "instance");
            outcome += &format!(": {instances} ready, and {primary} is the primary");
        }
        for warning in cluster.status.iter().flat_map(|status| &status.warnings) {
            terminal::warn(warning);
        }
        output::changed(session, &cluster, &outcome)
    }
}

pub fn is_ready(status: &ClusterStatus) -> bool {
    condition::is_true(&status.conditions, condition::READY)
}

/// True if the cluster is ready, or only its spec keeps it from that.
pub fn are_instances_ready(status: &ClusterStatus) -> bool {
    let failure = condition::find_ready(&status.conditions).and_then(condition::failure);
    let has_a_bad_spec = failure.as_ref().is_some_and(is_about_the_spec);
    let are_all_ready = status.members.iter().all(|member| member.ready);
    is_ready(status) || (has_a_bad_spec && are_all_ready)
}

pub fn primary(cluster: &PostgresCluster) -> Option<&str> {
    cluster.status.as_ref()?.primary.as_deref()
}

/// Waits until `is_done` is true of a status for the current generation. It fails on a problem that
/// only a person can fix.
pub async fn until(
    session: &Session,
    cluster: PostgresCluster,
    subject: Subject,
    mut is_done: impl FnMut(&ClusterStatus) -> bool,
) -> Result<PostgresCluster> {
    let name = cluster.name_any();
    let mut watch = Watch::new(session, cluster)?;
    loop {
        let ready = current_ready_condition(&watch.object);
        let mut step = "waiting for the controller";
        if let Some(ready) = &ready
            && let Some(status) = &watch.object.status
        {
            if is_done(status) {
                return Ok(watch.object);
            }
            let (cause, _hint) = Failure::split_message(&ready.message);
            step = match (lasting_failure(&watch.object), subject) {
                (None, _) => cause,
                (Some(failure), Subject::Instance) if is_about_the_spec(&failure) => {
                    "waiting for the instances"
                }
                (Some(failure), Subject::Instance) => {
                    let context = format!("cluster {name:?} is not ready");
                    return Err(failure.within(&context).into());
                }
                (Some(failure), Subject::Spec) => {
                    let context = format!("the spec is saved, but cluster {name:?} is not ready");
                    return Err(failure.within(&context).into());
                }
            };
        }
        watch.show_step(step);
        tokio::select! {
            change = watch.next_change() => {
                if change? == Change::Deleted {
                    return Err(Error::new(format!("cluster {name:?} was deleted"), ""));
                }
            }
            () = tokio::time::sleep(CONTROLLER_TIMEOUT), if ready.is_none() => {
                let cause = format!("the controller has not reacted to cluster {name:?}");
                return Err(Error::new(cause, session.command("doctor")));
            }
            _ = tokio::signal::ctrl_c() => {
                let describe = session.command(&format!("cluster describe {name}"));
                eprintln!("\nDetached; the work continues. To see its state: {describe}");
                return Err(Error::Detached);
            }
        }
    }
}

/// Why the cluster is not ready, if that needs a person.
pub fn lasting_failure(cluster: &PostgresCluster) -> Option<Failure> {
    let status = cluster.status.as_ref()?;
    let failure = condition::failure(&current_ready_condition(cluster)?)?;
    (!is_temporary(&failure, status)).then_some(failure)
}

/// The Ready condition, unless it is about an earlier generation.
fn current_ready_condition(cluster: &PostgresCluster) -> Option<Condition> {
    condition::find_ready(cluster.conditions())
        .filter(|ready| ready.observed_generation == cluster.metadata.generation)
        .cloned()
}

/// True if the failure may end without the help of a person.
fn is_temporary(failure: &Failure, status: &ClusterStatus) -> bool {
    let cannot_start = status
        .members
        .iter()
        .any(|member| member.fault.is_some_and(Fault::prevents_start));
    let is_temporary_reason = matches!(
        failure.reason,
        Reason::NoPrimary
            | Reason::NoQuorum
            | Reason::Degraded
            | Reason::Queued
            | Reason::Unschedulable
            | Reason::PodStuck
            | Reason::BackupNotReady
    );
    is_temporary_reason && !cannot_start
}

fn is_about_the_spec(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::UpgradeFailed | Reason::InvalidConfiguration | Reason::StoreNotFound
    )
}
