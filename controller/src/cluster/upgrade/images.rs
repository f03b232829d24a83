//! Giving the instances the image that the record asks for, without the waits of an ordinary rollout.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use pg_api::PostgresCluster;
use pg_api::cluster::names::CONTAINER;
use pg_api::cluster::record::Record;
use serde_json::json;

use crate::cluster::configuration::Configuration;
use crate::cluster::instance::{self, Instance};
use crate::cluster::stateful_set;
use crate::cluster::template::{self, ANNOTATION_TEMPLATE};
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

/// Restarts the instance that is to take the upgraded data, and later those that still have the old data.
pub async fn restart_pods(
    cluster: &PostgresCluster,
    record: &Record,
    instances: &[Instance],
    context: &Context,
) -> Result {
    let image = cluster.spec.image();
    let Some(set) = stateful_set::existing(cluster, context) else {
        return Ok(());
    };
    let Some(digest) = stateful_set::observed_template_digest(&set) else {
        return Ok(());
    };
    if Configuration::of_stateful_set(&set).is_none_or(|of_new_pods| of_new_pods.image() != image) {
        return Ok(());
    }
    for pod in to_restart(record, instances, &image, digest) {
        if record.prepared_upgrade().is_some() {
            change_the_image(cluster, pod, context).await?;
        } else {
            context.delete(pod).await?;
        }
    }
    Ok(())
}

/// A new pod could be placed on another node, where it would wait for the volume that the Job has
/// attached here. So the pod stays, and only its container restarts.
async fn change_the_image(cluster: &PostgresCluster, pod: &Pod, context: &Context) -> Result {
    let digest = digest_with_the_new_image(cluster, pod, &context.options.executor_image);
    let patch = json!({
        "metadata": {"uid": pod.uid(), "annotations": {ANNOTATION_TEMPLATE: digest}},
        "spec": {"containers": [{"name": CONTAINER, "image": cluster.spec.image()}]},
    });
    let pods = context.api::<Pod>(pod);
    pods.patch(
        &pod.name_any(),
        &PatchParams::default(),
        &Patch::Strategic(patch),
    )
    .await?;
    Ok(())
}

/// `None` if more than the image has changed. The pod then stays outdated, and gets an ordinary restart.
fn digest_with_the_new_image(
    cluster: &PostgresCluster,
    pod: &Pod,
    own_image: &str,
) -> Option<String> {
    let mut before = cluster.clone();
    before.spec.pod.image = Some(Configuration::of_pod(pod)?.image().into());
    let was_current = template::digest_of_pod(pod)? == template::compute_digest(&before, own_image);
    was_current.then(|| template::compute_digest(cluster, own_image))
}

/// An admission webhook may rewrite a pod's image, so a pod with the current digest is left alone.
fn to_restart<'a>(
    record: &Record,
    instances: &'a [Instance],
    image: &str,
    digest: &str,
) -> Vec<&'a Pod> {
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
        .filter(|pod| template::digest_of_pod(pod) != Some(digest))
        .filter(|pod| !lifecycle::is_terminating(pod))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use pg_api::cluster::upgrade::Upgraded;

    use super::*;

    fn cluster(image: &str) -> PostgresCluster {
        let mut cluster = PostgresCluster::new("db", Default::default());
        cluster.spec.pod.image = Some(image.into());
        cluster
    }

    fn pod_of(cluster: &PostgresCluster) -> Pod {
        serde_json::from_value(json!(template::build(cluster, "ours"))).unwrap()
    }

    #[test]
    fn a_pod_is_current_with_the_new_image_only_if_nothing_else_has_changed() {
        let pod = pod_of(&cluster("old"));
        let mut wanted = cluster("new");
        let digest = digest_with_the_new_image(&wanted, &pod, "ours");
        assert_eq!(digest.as_deref(), template::digest_of_pod(&pod_of(&wanted)));
        wanted.spec.run_as_user = Some(26);
        assert_eq!(digest_with_the_new_image(&wanted, &pod, "ours"), None);
    }

    #[test]
    fn a_new_pod_whose_image_a_webhook_has_rewritten_is_not_restarted_again() {
        let upgraded = Upgraded {
            major: 18,
            instance: "db-0".into(),
            system_identifier: "2".into(),
            former_system_identifiers: vec!["1".into()],
        };
        let record = Record {
            upgraded: Some(Box::new(upgraded)),
            ..Default::default()
        };
        let digest = template::compute_digest(&cluster("new"), "ours");
        let is_restarted = |pod: Pod| {
            let instances = [Instance {
                name: "db-1".into(),
                pod: Some(Arc::new(pod)),
            }];
            !to_restart(&record, &instances, "new", &digest).is_empty()
        };
        assert!(is_restarted(pod_of(&cluster("old"))));

        let mut rewritten = pod_of(&cluster("new"));
        rewritten.spec.as_mut().unwrap().containers[0].image = Some("mirror/new".into());
        assert!(!is_restarted(rewritten));
    }
}
