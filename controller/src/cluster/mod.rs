//! Reconciles a PostgresCluster.
//!
//! The instances elect their primary themselves. The controller creates their objects, points the
//! Services at the elected primary, restarts outdated pods, and reports the status.

mod archive;
mod certificate;
mod configuration;
mod connection;
mod declared;
mod drift;
mod finalizer;
mod first_restore;
mod image;
mod instance;

mod members;
mod metadata;
mod objects;
mod observed;
mod obstacle;
mod parameters;
mod predecessor;
mod progress;
mod recovery;
mod report;
mod restart;
mod rollout;
mod routing;
mod schedule;
mod secrets;
mod side_job;
mod stateful_set;
mod status;
mod steps;
mod supporting_objects;
mod template;
mod trial;
mod upgrade;
mod volumes;

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use pg_api::PostgresCluster;
use pg_api::cluster::record::Board;
use pg_api::object::is_owned_by;
use pg_core::Failure;

use self::instance::Instance;
use self::observed::Observed;
use self::progress::Progress;
use self::status::{Activity, ClusterFacts};
use self::upgrade::Upgrade;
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
    let has_own_image = cluster.spec.pod.image.is_some();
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
    let set = stateful_set::existing(cluster, context);
    let upgrade = Upgrade::of(cluster, has_own_image, observed.record(), set.as_deref());
    let for_now = upgrade
        .as_ref()
        .map(|upgrade| upgrade.cluster_for_now(observed.record(), context));
    let cluster = for_now.as_ref().unwrap_or(cluster);
    let steps = Box::pin(steps::run(cluster, upgrade.as_ref(), &observed, context)).await?;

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
    status.image = Some(upgrade.map_or_else(|| cluster.spec.image(), |upgrade| upgrade.old_image));
    status.parameters = parameters::to_reload(set.as_deref(), &observed.instances);
    status.last_backup = connection::last_backup(cluster, context);
    let has_its_data = steps.is_restored && observed.record().is_some();
    status.restored = cluster.spec.begins_with_data() && (status.restored || has_its_data);
    report::write(cluster, &status, context).await
}

/// A copy whose spec has the defaults that depend on more than the spec. It is never stored.
async fn with_defaults(cluster: &PostgresCluster, context: &Context) -> Result<PostgresCluster> {
    let set = stateful_set::existing(cluster, context);
    let claims = volumes::claims(cluster, context);
    let mut complete = cluster.clone();
    complete.spec.pod.image = Some(image::choose(cluster, set.as_deref(), &claims));
    parameters::add_memory_defaults(&mut complete, set.as_deref());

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
