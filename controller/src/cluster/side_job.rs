//! A Job whose pod is like an instance's, and runs beside the instances.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Container, LimitRange, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use pg_api::PostgresCluster;
use pg_api::cluster::names::LABEL_CLUSTER;

use super::template;
use crate::child::{self, parent};
use crate::job::{limit_range, pod};

/// On the Jobs of a major upgrade: which attempt they belong to.
pub const LABEL_UPGRADE: &str = "kubectl-pg.dev/upgrade";

/// Someone waits for the Job's result, and Kubernetes has already waited before it calls a node lost.
const SECONDS_ON_A_LOST_NODE: i64 = 5;

pub fn is_of_an_upgrade(job: &Job) -> bool {
    child::label(job, LABEL_UPGRADE).is_some()
}

/// Its pod is never replaced.
pub fn job(cluster: &PostgresCluster, name: String, template: PodTemplateSpec) -> Job {
    let mut metadata = child::metadata(name, parent::CLUSTER, cluster, cluster);
    // The queue ignores a Job that does not name its parent. So a stuck one blocks no other Job.
    metadata.annotations = None;
    let spec = JobSpec {
        template,
        backoff_limit: Some(0),
        ..Default::default()
    };
    Job {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

/// It lacks the label that the Services select. `command` is one of `pg-instance`.
pub fn pod_template(
    cluster: &PostgresCluster,
    limit_ranges: &[Arc<LimitRange>],
    own_image: &str,
    command: &str,
) -> PodTemplateSpec {
    let mut cluster = cluster.clone();
    pod::leave_a_lost_node(&mut cluster.spec.pod, SECONDS_ON_A_LOST_NODE);
    let mut template = template::build(&cluster, own_image);
    let metadata = template.metadata.get_or_insert_default();
    metadata
        .labels
        .get_or_insert_default()
        .remove(LABEL_CLUSTER);

    let pod = template.spec.get_or_insert_default();
    pod.restart_policy = Some("Never".into());
    pod.affinity = None;
    for container in pod.init_containers.iter_mut().flatten() {
        lower_requests(container, limit_ranges);
    }
    for server in &mut pod.containers {
        lower_requests(server, limit_ranges);
        server.args = Some(vec![command.into()]);
        server.ports = None;
        server.readiness_probe = None;
        server.liveness_probe = None;
    }
    template
}

/// It must fit on a node next to an instance, so it requests little. It keeps the limits for
/// CPU and memory, so that it runs out of memory if an instance would.
fn lower_requests(container: &mut Container, limit_ranges: &[Arc<LimitRange>]) {
    let resources = container.resources.get_or_insert_default();
    let limits = resources.limits.get_or_insert_default();
    limits.retain(|name, _| name == "cpu" || name == "memory");
    let requests = [
        ("cpu".into(), Quantity("10m".into())),
        ("memory".into(), Quantity("64Mi".into())),
    ];
    resources.requests = Some(requests.into());
    limit_range::fit(resources, limit_ranges);
}
