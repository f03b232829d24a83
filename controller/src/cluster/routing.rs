//! Points a cluster's Services at its primary and its replicas.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use pg_api::PostgresCluster;
use pg_api::cluster::names::{self, LABEL_ROLE};
use pg_api::cluster::record::{Board, Record};
use pg_api::cluster::upgrade::HOLDER;
use serde_json::json;

use super::instance::Instance;
use super::members::{PRIMARY, REPLICA};
use super::{drift, metadata, objects};
use crate::child;
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::manifest::Manifest;

pub async fn route(
    cluster: &PostgresCluster,
    board: &Board,
    instances: &[Instance],
    context: &Context,
) -> Result<(), ReconcileError> {
    let primary = primary(cluster, board.record.as_ref());
    let cache = Some(&context.caches.services);
    for service in objects::services(cluster, &primary) {
        drift::ensure(context, cluster, cache, &Manifest::of(&service)).await?;
    }
    for instance in instances {
        if let Some(pod) = instance.pod()
            && metadata::is_labelled_for(pod, cluster)
        {
            let role = if instance.name == primary {
                Some(PRIMARY)
            } else {
                is_known_to_follow(pod, board).then_some(REPLICA)
            };
            set_role_label(pod, role, context).await?;
        }
    }
    Ok(())
}

/// A primary on a lost node looks ready until Kubernetes notices the node. It must not get the readers.
fn is_known_to_follow(pod: &Pod, board: &Board) -> bool {
    let term = board.record.as_ref().map_or(0, |record| record.term);
    let report = board.reports.get(&pod.name_any());
    child::label(pod, LABEL_ROLE) == Some(REPLICA)
        || report.is_some_and(|report| report.term == term)
}

/// The instance that gets the writes. During an election that is still the last primary.
fn primary(cluster: &PostgresCluster, record: Option<&Record>) -> String {
    if let Some(record) = record {
        return match &record.holder {
            Some(holder) if holder.name != HOLDER => holder.name.clone(),
            _ => record.last_primary().into(),
        };
    }
    let reported = cluster.status.as_ref();
    let reported = reported.and_then(|status| status.primary.clone());
    reported.unwrap_or_else(|| names::instance(&cluster.name_any(), 0))
}

async fn set_role_label(pod: &Pod, role: Option<&str>, context: &Context) -> Result {
    if child::label(pod, LABEL_ROLE) == role {
        return Ok(());
    }
    let patch = Patch::Merge(json!({"metadata": {"labels": {LABEL_ROLE: role}}}));
    let pods = context.api::<Pod>(pod);
    pods.patch(&pod.name_any(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}
