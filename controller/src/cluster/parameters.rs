//! A cluster's parameters: their defaults, and how far a change of them has reached the instances.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::memory;
use pg_api::cluster::names::ANNOTATION_MEMORY_DEFAULTS;
use pg_api::cluster::parameters::{Parameters, reload};
use pg_api::cluster::record::Board;
use pg_api::names::spec_digest;

use super::configuration::Configuration;
use super::instance::Instance;
use super::{stateful_set, template};

/// A cluster that began without these defaults keeps PostgreSQL's, unless it is annotated.
pub fn add_memory_defaults(cluster: &mut PostgresCluster, set: Option<&StatefulSet>) {
    let own = cluster.annotations().get(ANNOTATION_MEMORY_DEFAULTS);
    let recorded = set.and_then(|set| set.annotations().get(ANNOTATION_MEMORY_DEFAULTS));
    let has_defaults = own
        .or(recorded)
        .map_or(set.is_none(), |value| value == "true");
    if has_defaults {
        cluster.spec.parameters = memory::with_defaults(&cluster.spec);
        let annotations = cluster.annotations_mut();
        annotations.insert(ANNOTATION_MEMORY_DEFAULTS.into(), "true".into());
    }
}

/// Those of the StatefulSet, which have passed their trial. `None` while a pod is outdated, because
/// they may need its new image or files.
pub fn to_reload(set: Option<&StatefulSet>, instances: &[Instance]) -> Option<Parameters> {
    let digest = stateful_set::observed_template_digest(set?)?;
    let mut pods = instances.iter().filter_map(Instance::pod);
    let are_all_current = pods.all(|pod| template::digest_of_pod(pod) == Some(digest));
    let configuration = Configuration::of_stateful_set(set?).filter(|_| are_all_current)?;
    Some(configuration.parameters().clone())
}

pub fn are_reloaded(parameters: &Parameters, board: &Board, instances: &[Instance]) -> bool {
    let digest = spec_digest(parameters);
    instances.iter().all(|instance| {
        let reported = board.reports.get(&instance.name);
        let reported = reported.and_then(|report| report.parameters.as_ref());
        reported.is_none_or(|reported| *reported == digest)
    })
}

pub fn pending_restart(cluster: &PostgresCluster, instances: &[Instance]) -> Vec<String> {
    let pods = instances.iter().filter_map(Instance::pod);
    let mut names = BTreeSet::new();
    for at_start in pods.filter_map(Configuration::of_pod) {
        names.extend(reload::pending_restart(
            at_start.parameters(),
            &cluster.spec.parameters,
        ));
    }
    names.into_iter().collect()
}
