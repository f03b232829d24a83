//! A cluster's instances, as the caches show them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::names;
use pg_api::cluster::record::Record;
use pg_core::version;

use crate::caches::Caches;

pub struct Instance {
    pub name: String,
    pub pod: Option<Arc<Pod>>,
}

impl Instance {
    pub fn pod(&self) -> Option<&Pod> {
        self.pod.as_deref()
    }
}

/// The instances with the first `count` ordinals.
pub fn first(count: i32, cluster: &PostgresCluster, caches: &Caches) -> Vec<Instance> {
    let instance = |ordinal| {
        let name = names::instance(&cluster.name_any(), ordinal);
        let pod = caches.pods.named(cluster, &name);
        Instance { name, pod }
    };
    (0..count).map(instance).collect()
}

/// The version that the cluster's primary last reported. `None` if no server has ever run.
pub fn reported_version(cluster: &PostgresCluster) -> Option<&str> {
    cluster.status.as_ref()?.version.as_deref()
}

fn reported_major(cluster: &PostgresCluster) -> Option<u32> {
    version::major(reported_version(cluster)?)
}

/// The major version that the volumes need. `None` if no server has ever run.
pub fn major_of_the_data(cluster: &PostgresCluster, record: Option<&Record>) -> Option<u32> {
    let upgraded = record.and_then(|record| record.upgraded.as_ref());
    upgraded
        .map(|upgraded| upgraded.major)
        .or_else(|| reported_major(cluster))
}

/// True from the write that completes a major upgrade, until a primary has reported the new version.
pub fn is_just_upgraded(cluster: &PostgresCluster, record: &Record) -> bool {
    let upgraded = record.upgraded.as_ref();
    upgraded.is_some_and(|upgraded| Some(upgraded.major) != reported_major(cluster))
}
