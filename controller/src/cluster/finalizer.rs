//! The finalizer that deletes a cluster's volumes and passwords, if its deletion policy says so.

use kube::ResourceExt;
use pg_api::backup::DeletionPolicy;
use pg_api::{PostgresCluster, names};

use super::{secrets, volumes};
use crate::context::Context;
use crate::error::Result;
use crate::options::Options;

pub fn is_present(cluster: &PostgresCluster) -> bool {
    cluster.finalizers().contains(&names::FINALIZER.to_owned())
}

/// A controller that watches only some namespaces adds no finalizer. It loses its Role when a
/// namespace is deleted, and could then never remove the finalizer.
pub fn is_wanted(cluster: &PostgresCluster, options: &Options) -> bool {
    deletes_data(cluster) && (is_present(cluster) || options.watches_all_namespaces())
}

fn deletes_data(cluster: &PostgresCluster) -> bool {
    cluster.spec.deletion_policy == DeletionPolicy::Delete
}

/// For a cluster that is being deleted.
pub async fn finalize(cluster: &PostgresCluster, context: &Context) -> Result {
    if !is_present(cluster) {
        return Ok(());
    }
    if deletes_data(cluster) {
        // Kubernetes keeps each claim until its pod is gone, and deletes the pods with the cluster.
        for claim in volumes::claims(cluster, context) {
            context.delete(claim.as_ref()).await?;
        }
        secrets::delete_passwords(cluster, context).await?;
    }
    context.set_finalizer(cluster, false).await
}
