//! The steps of a reconcile, in their order.

use pg_api::PostgresCluster;
use pg_api::cluster::record::Record;
use pg_core::Failure;

use super::observed::Observed;
use super::progress::Progress;
use super::stateful_set::{self, StatefulSetState};
use super::status::Activity;
use super::upgrade::{self, Upgrade};
use super::{
    archive, connection, declared, first_restore, parameters, restart, routing, schedule,
    supporting_objects, volumes,
};
use crate::context::Context;
use crate::error::{ReconcileError, Result};

/// What the status needs to know about the steps of a reconcile.
pub struct StepResults {
    pub problem: Option<Failure>,
    pub activity: Option<Activity>,
    /// True if the cluster needs no first restore, or that restore has succeeded.
    pub is_restored: bool,
}

/// A problem in one step does not prevent the others. The Services come first, because clients
/// depend on them. Large futures are boxed to keep them off the stack.
pub async fn run(
    cluster: &PostgresCluster,
    upgrade: Option<&Upgrade>,
    observed: &Observed,
    context: &Context,
) -> Result<StepResults> {
    let instances = &observed.instances;
    let mut problem = FirstProblem::default();

    let routed = routing::route(cluster, &observed.board, instances, context).await;
    let is_routed = problem.keep(routed)?.is_some();

    let applied = Box::pin(apply_objects(
        cluster, upgrade, observed, is_routed, context,
    ))
    .await;
    let stateful_set = problem.keep(applied)?;

    if let Some(record) = observed.record() {
        upgrade::restart_pods(cluster, record, instances, context).await?;
    }
    let is_handing_over = observed
        .record()
        .and_then(Record::prepared_upgrade)
        .is_some();
    let must_pods_stay =
        is_handing_over || upgrade.is_some_and(|upgrade| upgrade.is_at_work(context));
    // A new spec that is refused, or still on trial, does not delay the rollout of the one before.
    let mut restarts = None;
    if is_routed && !must_pods_stay && stateful_set != Some(StatefulSetState::Changing) {
        let can_commit = observed.can_commit();
        let result = restart::next_pod(cluster, instances, &observed.members, can_commit, context);
        restarts = problem.keep(result.await)?;
    }

    problem.keep(volumes::expand(cluster, &observed.claims, context).await)?;

    let restored = Box::pin(connect_and_restore(cluster, observed, context)).await;
    let is_restored = problem.keep(restored)? == Some(Progress::Done);

    let can_be_backed_up = is_restored && observed.all_are_ready();
    problem.keep(Box::pin(schedule::ensure(cluster, can_be_backed_up, context)).await)?;
    problem.keep(Box::pin(archive::ensure(cluster, can_be_backed_up, context)).await)?;

    let is_up_to_date =
        stateful_set == Some(StatefulSetState::Current) && restarts != Some(Progress::InProgress);
    upgrade::delete_other_jobs(upgrade, cluster, context).await?;
    let mut upgrading = None;
    if let Some(upgrade) = upgrade {
        let primary = observed
            .primary()
            .filter(|_| is_up_to_date && can_be_backed_up);
        problem.0 = problem.0.map(|earlier| upgrade.mention_in(earlier));
        upgrading = problem.keep(Box::pin(upgrade.proceed(primary, context)).await)?;
    }
    // A role's Secret reaches the pods only with their restart, which may wait for an upgrade.
    let mut declared = None;
    if is_up_to_date && is_restored && upgrade.is_none() {
        declared =
            problem.keep(declared::progress(cluster, &observed.board).map_err(Into::into))?;
    }

    let activity = if stateful_set == Some(StatefulSetState::OnTrial) {
        Some(Activity::TryingConfiguration)
    } else if stateful_set == Some(StatefulSetState::ChangingParameters) {
        Some(Activity::Reloading)
    } else if !is_up_to_date {
        Some(Activity::Restarting)
    } else if !is_restored {
        Some(Activity::Restoring)
    } else if !parameters::are_reloaded(&cluster.spec.parameters, &observed.board, instances) {
        Some(Activity::Reloading)
    } else if declared == Some(Progress::InProgress) {
        Some(Activity::ApplyingDeclared)
    } else {
        upgrading
    };
    Ok(StepResults {
        problem: problem.0,
        activity,
        is_restored,
    })
}

async fn apply_objects(
    cluster: &PostgresCluster,
    upgrade: Option<&Upgrade>,
    observed: &Observed,
    is_routed: bool,
    context: &Context,
) -> Result<StatefulSetState, ReconcileError> {
    let existing = stateful_set::existing(cluster, context);
    // If the Services of a new cluster could not be created, the name may belong to someone else.
    // The cluster must then not use their Secrets either.
    if existing.is_none() && !is_routed {
        return Ok(StatefulSetState::Changing);
    }
    supporting_objects::ensure(cluster, context).await?;
    let is_tried = upgrade::changes_the_image(
        cluster,
        upgrade.is_some(),
        observed.record(),
        existing.as_deref(),
    );
    stateful_set::ensure(cluster, observed, is_tried, existing.as_deref(), context).await
}

/// Applies the cluster's connection, and restores `spec.fromBackup` through it if that is needed.
async fn connect_and_restore(
    cluster: &PostgresCluster,
    observed: &Observed,
    context: &Context,
) -> Result<Progress, ReconcileError> {
    let claims = &observed.claims;
    let backup = first_restore::pending_backup(cluster, observed.record(), claims, context).await?;
    connection::ensure(cluster, backup.as_deref(), &observed.instances, context).await?;
    match backup {
        Some(backup) => {
            first_restore::start_or_poll(cluster, &backup, observed.all_are_ready(), context).await
        }
        None => Ok(Progress::Done),
    }
}

#[derive(Default)]
struct FirstProblem(Option<Failure>);

impl FirstProblem {
    /// Returns the value of a step, or `None` if the step had a problem. An API error is passed on.
    fn keep<T>(&mut self, result: Result<T, ReconcileError>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(ReconcileError::Problem(failure)) => {
                self.0.get_or_insert(failure);
                Ok(None)
            }
            Err(ReconcileError::Api(error)) => Err(error),
        }
    }
}
