//! The names, labels and owner of a cluster's objects.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pg_api::PostgresCluster;
use pg_api::cluster::MAX_INSTANCES;
use pg_api::cluster::names::{self, LABEL_CLUSTER};
use pg_api::names::LABEL_RUN_KIND;

use crate::child::{self, parent};

/// What follows the cluster's name in the name of each object.
pub mod suffix {
    pub const READ_WRITE_SERVICE: &str = "-rw";
    pub const READ_ONLY_SERVICE: &str = "-ro";
    pub const HEADLESS_SERVICE: &str = "-pods";
    /// The ServiceAccount, its Role and its RoleBinding.
    pub const ACCOUNT: &str = "-pg-instance";
    pub const APP_SECRET: &str = "-app";
    pub const SUPERUSER_SECRET: &str = "-superuser";
    pub const TLS_SECRET: &str = "-tls";
}

/// An object with this metadata is deleted with the cluster, and a change to it wakes the cluster.
pub fn named(cluster: &PostgresCluster, name: String) -> ObjectMeta {
    let mut metadata = child::metadata(name, parent::CLUSTER, cluster, cluster);
    let labels = metadata.labels.get_or_insert_default();
    labels.insert(LABEL_CLUSTER.into(), cluster.name_any());
    metadata
}

pub fn with_suffix(cluster: &PostgresCluster, suffix: &str) -> ObjectMeta {
    named(cluster, cluster.name_any() + suffix)
}

/// True if the object has this cluster's name in its cluster label.
pub fn is_labelled_for(object: &impl ResourceExt, cluster: &PostgresCluster) -> bool {
    object.labels().get(LABEL_CLUSTER) == cluster.metadata.name.as_ref()
}

/// The labels that select the cluster's instances.
pub fn pod_labels(cluster: &PostgresCluster) -> BTreeMap<String, String> {
    BTreeMap::from([
        (LABEL_CLUSTER.into(), cluster.name_any()),
        (LABEL_RUN_KIND.into(), parent::CLUSTER.into()),
    ])
}

pub fn pod_selector(cluster: &PostgresCluster) -> LabelSelector {
    LabelSelector {
        match_labels: Some(pod_labels(cluster)),
        match_expressions: None,
    }
}

/// The DNS name of the Service with this suffix.
pub fn host(cluster: &PostgresCluster, suffix: &str) -> String {
    let namespace = cluster.namespace().unwrap_or_default();
    format!("{}{suffix}.{namespace}.svc", cluster.name_any())
}

pub fn tls_secret_name(cluster: &PostgresCluster) -> String {
    match &cluster.spec.tls_secret {
        Some(name) => name.clone(),
        None => cluster.name_any() + suffix::TLS_SECRET,
    }
}

/// One Lease for each instance that the cluster could have, and the primary's Lease.
pub fn lease_names(cluster: &PostgresCluster) -> Vec<String> {
    let name = cluster.name_any();
    (0..MAX_INSTANCES)
        .map(|ordinal| names::report_lease(&name, ordinal))
        .chain([names::primary_lease(&name)])
        .collect()
}
