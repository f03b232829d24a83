//! A cluster's PersistentVolumeClaims, and their expansion.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_core::{Failure, Reason, text};
use serde_json::json;

use super::metadata;
use crate::context::Context;
use crate::error::ReconcileError;

/// This includes the claims that an earlier cluster of the same name has left.
pub fn claims(cluster: &PostgresCluster, context: &Context) -> Vec<Arc<PersistentVolumeClaim>> {
    let mut claims = context.caches.claims.in_namespace_of(cluster);
    claims.retain(|claim| metadata::is_labelled_for(claim.as_ref(), cluster));
    claims
}

pub fn requested_size(claim: &PersistentVolumeClaim) -> Option<&str> {
    let requests = claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?;
    Some(&requests.get("storage")?.0)
}

/// Requests `spec.storageSize` for each claim that is smaller.
pub async fn expand(
    cluster: &PostgresCluster,
    claims: &[Arc<PersistentVolumeClaim>],
    context: &Context,
) -> Result<(), ReconcileError> {
    let size = &cluster.spec.storage_size;
    for claim in claims {
        if !needs_expansion(claim, cluster) {
            continue;
        }
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        match context.merge_patch(claim.as_ref(), patch).await {
            Ok(_) => {}
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 422) => {
                let name = claim.name_any();
                let cause = format!("volume {name:?} cannot grow to {size}: {}", status.message);
                let hint = "set allowVolumeExpansion on its storage class, or make a new cluster \
                            from a backup";
                return Err(Failure::new(Reason::VolumeNotGrown, cause, hint).into());
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Kubernetes expands only a claim that is bound.
fn needs_expansion(claim: &PersistentVolumeClaim, cluster: &PostgresCluster) -> bool {
    let status = claim.status.as_ref();
    let is_bound = status.is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let bytes = requested_size(claim).and_then(|size| text::parse_size(size).ok());
    is_bound && bytes.is_some_and(|bytes| bytes < cluster.spec.storage_bytes())
}
