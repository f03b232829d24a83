//! Reconciles a PostgresCluster.
//!
//! The instances elect their primary themselves. The controller creates their objects, points the
//! Services at the elected primary, restarts outdated pods, and reports the status.

mod archive;
mod certificate;
mod configuration;
mod connection;
mod drift;
mod finalizer;
mod first_restore;
mod image;
mod instance;

mod members;
mod metadata;
mod objects;
mod obstacle;
mod predecessor;
mod progress;
mod recovery;
mod report;
mod restart;
mod rollout;
mod routing;
mod schedule;
mod secrets;
mod stateful_set;
mod status;
mod supporting_objects;
mod template;
mod trial;
mod volumes;

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::PostgresCluster;
use pg_api::cluster::Member;
use pg_api::cluster::record::{Board, Record};
use pg_api::object::is_owned_by;
use pg_core::Failure;

use self::instance::Instance;
use self::progress::Progress;
use self::stateful_set::StatefulSetState;
use self::status::{Activity, ClusterFacts};
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::pull_secret;

pub async fn reconcile(cluster: &PostgresCluster, context: &Context) -> Result<Action> {
    if cluster.metadata.deletion_timestamp.is_some() {
        finalizer::finalize(cluster, context).await?;
        return Ok(Action::await_change());
    }
    let wants_finalizer = finalizer::is_wanted(cluster, &context.options);
    if finalizer::is_present(cluster) != wants_finalizer {
        context.set_finalizer(cluster, wants_finalizer).await?;
        return Ok(Action::await_change());
    }

    let leases = own_leases(cluster, context);
    if leases.is_empty()
        && let Some(failure) = predecessor::leftover(cluster, context)
    {
        return wait_without_instances(cluster, Some(failure), context).await;
    }
    let cluster = &with_defaults(cluster, context).await?;
    match Box::pin(recovery::start_or_poll(cluster, context)).await {
        Ok(Progress::Done) => {}
        Ok(Progress::InProgress) => return wait_without_instances(cluster, None, context).await,
        Err(ReconcileError::Problem(failure)) => {
            return wait_without_instances(cluster, Some(failure), context).await;
        }
        Err(ReconcileError::Api(error)) => return Err(error),
    }
    let observed = Observed::new(cluster, &leases, context);
    let steps = run_steps(cluster, &observed, context).await?;

    let obstacle = if observed.all_are_ready() {
        None
    } else {
        obstacle::find(cluster, &observed.instances, context).await?
    };
    let facts = ClusterFacts {
        board: &observed.board,
        instances: &observed.instances,
        obstacle,
        problem: steps.problem,
        activity: steps.activity,
    };
    let mut status = status::next(cluster, &facts, Timestamp::now());
    status.image = Some(cluster.spec.image());
    status.last_backup = connection::last_backup(cluster, context);
    let has_its_data = steps.is_restored && observed.record().is_some();
    status.restored = cluster.spec.begins_with_data() && (status.restored || has_its_data);
    report::write(cluster, &status, context).await
}

/// A copy whose `spec.pod` has the defaults that depend on more than the spec. It is never stored.
async fn with_defaults(cluster: &PostgresCluster, context: &Context) -> Result<PostgresCluster> {
    let set = stateful_set::existing(cluster, context);
    let claims = volumes::claims(cluster, context);
    let mut complete = cluster.clone();
    complete.spec.pod.image = Some(image::choose(cluster, set.as_deref(), &claims));
    let namespace = cluster.namespace().unwrap_or_default();
    let account = cluster.name_any() + metadata::suffix::ACCOUNT;
    pull_secret::add(&mut complete.spec.pod, &namespace, &account, context).await?;
    Ok(complete)
}

fn own_leases(cluster: &PostgresCluster, context: &Context) -> Vec<Arc<Lease>> {
    metadata::lease_names(cluster)
        .iter()
        .filter_map(|name| context.caches.leases.named(cluster, name))
        .filter(|lease| is_owned_by(lease.as_ref(), cluster))
        .collect()
}

/// It waits for the problem to end, or else for its recovery.
async fn wait_without_instances(
    cluster: &PostgresCluster,
    problem: Option<Failure>,
    context: &Context,
) -> Result<Action> {
    let names = cluster.wanted().into_iter();
    let instances: Vec<_> = names.map(|name| Instance { name, pod: None }).collect();
    let facts = ClusterFacts {
        board: &Board::default(),
        instances: &instances,
        obstacle: None,
        activity: problem.is_none().then_some(Activity::Recovering),
        problem,
    };
    let status = status::next(cluster, &facts, Timestamp::now());
    report::write(cluster, &status, context).await
}

/// What the caches show of a cluster at the start of a reconcile.
struct Observed {
    /// What the instances have written to their Leases.
    board: Board,
    claims: Vec<Arc<PersistentVolumeClaim>>,
    /// How many pods there should be.
    pod_count: i32,
    /// The instances, and the status of each, by ordinal.
    instances: Vec<Instance>,
    members: Vec<Member>,
}

impl Observed {
    fn new(cluster: &PostgresCluster, leases: &[Arc<Lease>], context: &Context) -> Self {
        let find_lease = |name: &str| {
            let lease = leases.iter().find(|lease| lease.name_any() == name)?;
            Some(lease.as_ref())
        };
        let board = Board::of(&cluster.name_any(), find_lease).unwrap_or_default();
        let claims = volumes::claims(cluster, context);
        let claim_names: Vec<_> = claims.iter().map(|claim| claim.name_any()).collect();
        let record = board.record.as_ref();
        let pod_count = rollout::pod_count(cluster.spec.instances, record, &claim_names);
        let instances = instance::first(pod_count, cluster, &context.caches);
        Self {
            members: members::of(&board, &instances),
            board,
            claims,
            pod_count,
            instances,
        }
    }

    fn record(&self) -> Option<&Record> {
        self.board.record.as_ref()
    }

    fn all_are_ready(&self) -> bool {
        self.members.iter().all(|member| member.ready)
    }

    fn can_commit(&self) -> bool {
        self.record()
            .is_none_or(|record| members::has_quorum(&self.members, &record.quorum))
    }
}

/// What the status needs to know about the steps of a reconcile.
struct StepResults {
    problem: Option<Failure>,
    activity: Option<Activity>,
    /// True if the cluster needs no first restore, or that restore has succeeded.
    is_restored: bool,
}

/// A problem in one step does not prevent the others. The Services come first, because clients
/// depend on them. Large futures are boxed to keep them off the stack.
async fn run_steps(
    cluster: &PostgresCluster,
    observed: &Observed,
    context: &Context,
) -> Result<StepResults> {
    let instances = &observed.instances;
    let mut problem = FirstProblem::default();

    let routed = routing::route(cluster, observed.record(), instances, context).await;
    let is_routed = problem.keep(routed)?.is_some();

    let applied = Box::pin(apply_objects(cluster, observed, is_routed, context)).await;
    let stateful_set = problem.keep(applied)?;

    // A new spec that is refused, or still on trial, does not delay the rollout of the one before.
    let mut restarts = None;
    if is_routed && stateful_set != Some(StatefulSetState::Changing) {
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
    let activity = if stateful_set == Some(StatefulSetState::OnTrial) {
        Some(Activity::TryingConfiguration)
    } else if !is_up_to_date {
        Some(Activity::Restarting)
    } else if !is_restored {
        Some(Activity::Restoring)
    } else {
        None
    };
    Ok(StepResults {
        problem: problem.0,
        activity,
        is_restored,
    })
}

async fn apply_objects(
    cluster: &PostgresCluster,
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
    stateful_set::ensure(cluster, observed.pod_count, existing.as_deref(), context).await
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
