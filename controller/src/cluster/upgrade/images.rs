//! Giving the instances the image that the record asks for, without the waits of an ordinary rollout.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use pg_api::PostgresCluster;
use pg_api::cluster::record::Record;

use crate::cluster::configuration::Configuration;
use crate::cluster::instance::{self, Instance};
use crate::cluster::stateful_set;
use crate::context::Context;
use crate::error::Result;
use crate::lifecycle;

/// True if the StatefulSet must follow the record to another major version, or back from one. It cannot
/// wait for a trial, because nobody can write meanwhile.
pub fn changes_the_image(
    cluster: &PostgresCluster,
    is_upgrading: bool,
    record: Option<&Record>,
    set: Option<&StatefulSet>,
) -> bool {
    let in_use = set.and_then(Configuration::of_stateful_set);
    let has_another_image = in_use.is_some_and(|in_use| in_use.image() != cluster.spec.image());
    let is_just_upgraded = record.is_some_and(|record| instance::is_just_upgraded(cluster, record));
    has_another_image && (is_upgrading || is_just_upgraded)
}

/// Restarts the pod that is to take the upgraded data, and later those that still have the old data.
pub async fn restart_pods(
    cluster: &PostgresCluster,
    record: &Record,
    instances: &[Instance],
    context: &Context,
) -> Result {
    let image = cluster.spec.image();
    let set = stateful_set::existing(cluster, context);
    let set = set
        .as_deref()
        .filter(|set| stateful_set::observed_template_digest(set).is_some());
    let of_new_pods = set.and_then(Configuration::of_stateful_set);
    if of_new_pods.is_none_or(|configuration| configuration.image() != image) {
        return Ok(());
    }
    for pod in to_restart(record, instances, &image) {
        context.delete(pod).await?;
    }
    Ok(())
}

fn to_restart<'a>(record: &Record, instances: &'a [Instance], image: &str) -> Vec<&'a Pod> {
    let needs_the_image = |instance: &&Instance| match record.prepared_upgrade() {
        Some(prepared) => prepared.instance == instance.name,
        None => record.upgraded.is_some() && !record.members().any(|name| name == instance.name),
    };
    let has_another =
        |pod: &&Pod| Configuration::of_pod(pod).is_some_and(|own| own.image() != image);
    let pods = instances
        .iter()
        .filter(needs_the_image)
        .filter_map(Instance::pod);
    pods.filter(has_another)
        .filter(|pod| !lifecycle::is_terminating(pod))
        .collect()
}
