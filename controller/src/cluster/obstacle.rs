//! Finds out why a cluster's pod cannot start. Some reasons appear only in Events.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_core::{Failure, Reason};

use super::instance::Instance;
use crate::context::Context;
use crate::error::Result;
use crate::{diagnosis, events, lifecycle};

const TIME_TO_START: Duration = Duration::from_secs(20);

pub fn has_had_time_to_start(pod: &Pod) -> bool {
    lifecycle::is_older_than(pod, TIME_TO_START)
}

/// False for an obstacle that a new pod often overcomes by itself, such as an unbound volume.
fn is_worth_reporting(obstacle: &Failure, pod: Option<&Pod>) -> bool {
    obstacle.reason == Reason::ImagePullFailed || pod.is_none_or(has_had_time_to_start)
}

/// Why the pod of a trial or of an upgrade does not start.
pub async fn of_side_job(
    job: &Job,
    pod: Option<&Pod>,
    context: &Context,
) -> Result<Option<Failure>> {
    if pod.is_some_and(|pod| !lifecycle::is_pending(pod)) {
        return Ok(None);
    }
    let obstacle = events::find_obstacle(context, job, pod).await?;
    Ok(obstacle.filter(|obstacle| is_worth_reporting(obstacle, pod)))
}

/// The obstacle of the first instance that has one.
pub async fn find(
    cluster: &PostgresCluster,
    instances: &[Instance],
    context: &Context,
) -> Result<Option<Failure>> {
    for instance in instances {
        let pod = instance.pod();
        let warnings = warnings(cluster, pod, context).await?;
        if let Some(obstacle) = diagnosis::obstacle(pod, &warnings)
            && is_worth_reporting(&obstacle, pod)
        {
            let mut hint = format!(
                "check the cluster's version, storageClassName, tlsSecret and pod, or: \
                 kubectl describe pods -l {LABEL_CLUSTER}={}",
                cluster.name_any()
            );
            if let Some(pod) = pod
                && obstacle.reason == Reason::ImagePullFailed
            {
                hint = format!("{}. Otherwise {hint}", pg_api::pod::pull_secret_hint(pod));
            }
            return Ok(Some(obstacle.with_hint(hint)));
        }
    }
    Ok(None)
}

/// The warnings of a pending pod or, if there is no pod, the recent ones of the StatefulSet.
async fn warnings(
    cluster: &PostgresCluster,
    pod: Option<&Pod>,
    context: &Context,
) -> Result<Vec<Event>> {
    let sets = &context.caches.stateful_sets;
    match pod {
        Some(pod) if lifecycle::is_pending(pod) => events::warnings(context, pod).await,
        None if let Some(set) = sets.named(cluster, &cluster.name_any()) => {
            let mut warnings = events::warnings(context, set.as_ref()).await?;
            warnings
                .retain(|warning| events::is_recent(warning) && !waits_for_a_new_claim(warning));
            Ok(warnings)
        }
        _ => Ok(Vec::new()),
    }
}

/// An instance that is replaced gets its pod once its old claim is gone. Only the text says so.
fn waits_for_a_new_claim(warning: &Event) -> bool {
    let message = warning.message.as_deref().unwrap_or_default();
    message.ends_with("is being deleted")
}
