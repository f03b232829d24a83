//! Writes a cluster's status, and publishes an Event for each important change in it.

use std::time::Duration;

use kube::runtime::controller::Action;
use pg_api::cluster::ClusterStatus;
use pg_api::{PostgresCluster, condition};
use pg_core::Failure;

use crate::context::Context;
use crate::error::Result;
use crate::events;
use crate::resync::RESYNC_PERIOD;

/// How often to look at a cluster that is not ready.
const POLL_INTERVAL: Duration = Duration::from_secs(3);

pub async fn write(
    cluster: &PostgresCluster,
    status: &ClusterStatus,
    context: &Context,
) -> Result<Action> {
    if cluster.status.as_ref() != Some(status) {
        publish_changes(cluster, status, context).await;
        context.apply_status(cluster, "", status).await?;
    }
    if condition::is_true(&status.conditions, condition::READY) {
        Ok(Action::requeue(RESYNC_PERIOD))
    } else {
        Ok(Action::requeue(POLL_INTERVAL))
    }
}

async fn publish_changes(cluster: &PostgresCluster, status: &ClusterStatus, context: &Context) {
    let before = cluster.status.clone().unwrap_or_default();
    let term = status.term.to_string();
    if let Some(primary) = &status.primary
        && (before.primary != status.primary || before.term != status.term)
    {
        let message = format!("{primary} is the primary, in term {term}");
        events::publish_occurrence(context, cluster, &term, "NewPrimary", &message).await;
    }
    let ready_before = condition::find_ready(&before.conditions);
    if let Some(ready) = condition::find_ready(&status.conditions)
        && ready_before.is_none_or(|before| before.reason != ready.reason)
    {
        let occurrence = format!("{term}/{}", ready.last_transition_time.0);
        let (summary, _hint) = Failure::split_message(&ready.message);
        events::publish_occurrence(context, cluster, &occurrence, &ready.reason, summary).await;
    }
}
