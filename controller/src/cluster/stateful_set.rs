//! Applies a cluster's StatefulSet.
//!
//! Kubernetes can recreate a pod at any moment. So the StatefulSet never gets a configuration that
//! is invalid, or that has not passed its trial.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use pg_api::PostgresCluster;

use super::configuration::Configuration;
use super::objects::ClaimSettings;
use super::observed::Observed;
use super::progress::Progress;
use super::{drift, image, instance, objects, template, trial, volumes};
use crate::context::Context;
use crate::error::ReconcileError;
use crate::manifest::Manifest;

#[derive(Clone, Copy, PartialEq)]
pub enum StatefulSetState {
    /// It creates the pods that the spec asks for.
    Current,
    /// It does not exist yet, or Kubernetes has not yet seen its last change.
    Changing,
    /// Likewise, but the change needs no restart.
    ChangingParameters,
    /// It stays as it is until the spec's new configuration has passed its trial.
    OnTrial,
}

pub fn existing(cluster: &PostgresCluster, context: &Context) -> Option<Arc<StatefulSet>> {
    let name = cluster.name_any();
    context.caches.stateful_sets.named(cluster, &name)
}

/// `is_tried` is true if an upgrade has already run a server with the spec's configuration.
pub async fn ensure(
    cluster: &PostgresCluster,
    observed: &Observed,
    is_tried: bool,
    existing: Option<&StatefulSet>,
    context: &Context,
) -> Result<StatefulSetState, ReconcileError> {
    let pod_count = observed.pod_count;
    let cache = Some(&context.caches.stateful_sets);
    let own_image = &context.options.executor_image;
    let claim_size = existing
        .and_then(objects::claim_template)
        .and_then(volumes::requested_size);
    let debian_release =
        image::release_to_record(cluster, existing, &volumes::claims(cluster, context));
    let claim = ClaimSettings {
        size: claim_size.unwrap_or(&cluster.spec.storage_size),
        debian_release: debian_release.as_deref(),
    };
    let replicas = existing.and_then(|set| set.spec.as_ref()?.replicas);
    let replicas = replicas.unwrap_or(pod_count);
    let in_use = existing.and_then(Configuration::of_stateful_set);

    if let Some(in_use) = &in_use
        && in_use.is_unsafe(replicas)
    {
        let safe = in_use.without_unsafe_parameters(cluster, replicas);
        let wanted = objects::stateful_set(&safe, pod_count, claim, own_image);
        drift::ensure(context, cluster, cache, &Manifest::of(&wanted)).await?;
        return Ok(StatefulSetState::Changing);
    }

    cluster.spec.validate()?;
    let wanted = objects::stateful_set(cluster, pod_count, claim, own_image);
    let has_same_template = existing.and_then(template_digest) == template_digest(&wanted);

    let is_reconfigured = in_use.is_some_and(|in_use| in_use != Configuration::of_spec(cluster));
    if let Some(major) = instance::major_of_the_data(cluster, observed.record())
        && is_reconfigured
        && !is_tried
    {
        if trial::start_or_poll(cluster, major, context).await? == Progress::InProgress {
            return Ok(StatefulSetState::OnTrial);
        }
    } else {
        trial::delete_all_except(None, cluster, context).await?;
    }
    drift::ensure(context, cluster, cache, &Manifest::of(&wanted)).await?;

    let is_observed = !is_reconfigured && existing.and_then(observed_template_digest).is_some();
    Ok(match (has_same_template, is_observed) {
        (true, true) => StatefulSetState::Current,
        (true, false) => StatefulSetState::ChangingParameters,
        (false, _) => StatefulSetState::Changing,
    })
}

fn template_digest(set: &StatefulSet) -> Option<&str> {
    template::digest(&set.spec.as_ref()?.template)
}

/// The digest that a new pod gets. `None` until Kubernetes has seen the StatefulSet's last change.
pub fn observed_template_digest(set: &StatefulSet) -> Option<&str> {
    if set.status.as_ref()?.observed_generation != set.metadata.generation {
        return None;
    }
    template_digest(set)
}
