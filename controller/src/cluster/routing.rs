//! Points a cluster's Services at its primary and its replicas.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use pg_api::PostgresCluster;
use pg_api::cluster::names::{self, LABEL_ROLE};
use pg_api::cluster::record::Record;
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
    record: Option<&Record>,
    instances: &[Instance],
    context: &Context,
) -> Result<(), ReconcileError> {
    let primary = primary(cluster, record);
    let cache = Some(&context.caches.services);
    for service in objects::services(cluster, &primary) {
        drift::ensure(context, cluster, cache, &Manifest::of(&service)).await?;
    }
    for instance in instances {
        if let Some(pod) = instance.pod()
            && metadata::is_labelled_for(pod, cluster)
        {
            let is_primary = instance.name == primary;
            let role = if is_primary { PRIMARY } else { REPLICA };
            set_role_label(pod, role, context).await?;
        }
    }
    Ok(())
}

/// The instance that gets the writes. During an election that is still the last primary.
fn primary(cluster: &PostgresCluster, record: Option<&Record>) -> String {
    if let Some(record) = record {
        return match &record.holder {
            Some(holder) => holder.name.clone(),
            None => record.last_primary().into(),
        };
    }
    let reported = cluster.status.as_ref();
    let reported = reported.and_then(|status| status.primary.clone());
    reported.unwrap_or_else(|| names::instance(&cluster.name_any(), 0))
}

async fn set_role_label(pod: &Pod, role: &str, context: &Context) -> Result {
    if child::label(pod, LABEL_ROLE) == Some(role) {
        return Ok(());
    }
    let patch = Patch::Merge(json!({"metadata": {"labels": {LABEL_ROLE: role}}}));
    let pods = context.api::<Pod>(pod);
    pods.patch(&pod.name_any(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}
