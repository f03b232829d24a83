//! Builds the Kubernetes objects that a cluster consists of, except for its Secrets.

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, Service, ServiceAccount, ServicePort, ServiceSpec,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pg_api::cluster::names::{AGENT_PORT, ANNOTATION_MEMORY_DEFAULTS, DATA_VOLUME, LABEL_ROLE};
use pg_api::rbac::rule;
use pg_api::{PostgresCluster, names};

use super::metadata::{self, suffix};
use super::template::{self, POSTGRES_PORT};
use crate::account;
use crate::job::pod::claim_spec;

/// On a claim, and on the StatefulSet's template for claims.
pub const ANNOTATION_DEBIAN_RELEASE: &str = "kubectl-pg.dev/debian-release";

/// On the StatefulSet, while it has the new image and a major upgrade may still fail: the old image. The
/// old major version follows this.
pub const ANNOTATION_OLD_IMAGE: &str = "kubectl-pg.dev/image-of-";

/// The instances write the rest of a Lease.
pub fn lease(cluster: &PostgresCluster, name: String) -> Lease {
    Lease {
        metadata: metadata::named(cluster, name),
        spec: None,
    }
}

pub fn service_account(cluster: &PostgresCluster) -> ServiceAccount {
    ServiceAccount {
        metadata: metadata::with_suffix(cluster, suffix::ACCOUNT),
        ..Default::default()
    }
}

pub fn role(cluster: &PostgresCluster) -> Role {
    let read_own_cluster = PolicyRule {
        resource_names: Some(vec![cluster.name_any()]),
        ..rule(names::GROUP, &["postgresclusters"], &["get"])
    };
    let list_leases = rule("coordination.k8s.io", &["leases"], &["list"]);
    let write_own_leases = PolicyRule {
        resource_names: Some(metadata::lease_names(cluster)),
        ..rule("coordination.k8s.io", &["leases"], &["patch"])
    };
    Role {
        metadata: metadata::with_suffix(cluster, suffix::ACCOUNT),
        rules: Some(vec![read_own_cluster, list_leases, write_own_leases]),
    }
}

pub fn role_binding(cluster: &PostgresCluster) -> RoleBinding {
    let name = cluster.name_any() + suffix::ACCOUNT;
    account::role_binding(metadata::named(cluster, name.clone()), &name, &name)
}

pub fn services(cluster: &PostgresCluster, primary: &str) -> [Service; 3] {
    // This Service selects the primary by its pod's name. So it moves to a new primary in one
    // write, and does not wait for a readiness probe.
    let mut read_write = service_spec(cluster);
    let selector = read_write.selector.get_or_insert_default();
    selector.insert("statefulset.kubernetes.io/pod-name".into(), primary.into());
    read_write.publish_not_ready_addresses = Some(true);

    // In a cluster without replicas, this one leads to the primary.
    let mut read_only = service_spec(cluster);
    if cluster.spec.instances > 1 {
        let selector = read_only.selector.get_or_insert_default();
        selector.insert(LABEL_ROLE.into(), "replica".into());
    }

    let mut headless = service_spec(cluster);
    headless.cluster_ip = Some("None".into());
    headless.publish_not_ready_addresses = Some(true);
    headless.ports.get_or_insert_default().push(agent_port());

    let service = |suffix, spec| Service {
        metadata: metadata::with_suffix(cluster, suffix),
        spec: Some(spec),
        status: None,
    };
    [
        service(suffix::READ_WRITE_SERVICE, read_write),
        service(suffix::READ_ONLY_SERVICE, read_only),
        service(suffix::HEADLESS_SERVICE, headless),
    ]
}

/// A service mesh carries traffic between pods only on the ports of a Service. As plain TCP, a
/// request for a promise is neither retried nor sent to another pod.
fn agent_port() -> ServicePort {
    ServicePort {
        name: Some("agent".into()),
        port: AGENT_PORT.into(),
        target_port: Some(IntOrString::Int(AGENT_PORT.into())),
        protocol: Some("TCP".into()),
        app_protocol: Some("tcp".into()),
        ..Default::default()
    }
}

/// Selects all of the cluster's instances.
fn service_spec(cluster: &PostgresCluster) -> ServiceSpec {
    let port = ServicePort {
        name: Some("postgres".into()),
        port: POSTGRES_PORT,
        target_port: Some(IntOrString::Int(POSTGRES_PORT)),
        protocol: Some("TCP".into()),
        ..Default::default()
    };
    ServiceSpec {
        selector: Some(metadata::pod_labels(cluster)),
        ports: Some(vec![port]),
        ..Default::default()
    }
}

pub fn disruption_budget(cluster: &PostgresCluster) -> PodDisruptionBudget {
    PodDisruptionBudget {
        metadata: metadata::named(cluster, cluster.name_any()),
        spec: Some(PodDisruptionBudgetSpec {
            max_unavailable: Some(IntOrString::Int(1)),
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
            selector: Some(metadata::pod_selector(cluster)),
            min_available: None,
        }),
        status: None,
    }
}

/// A claim template cannot be changed. So for a StatefulSet that exists, these must be what it was
/// created with.
#[derive(Clone, Copy)]
pub struct ClaimSettings<'a> {
    pub size: &'a str,
    pub debian_release: Option<&'a str>,
}

/// It has the name of the template.
pub fn claim(cluster: &PostgresCluster, settings: ClaimSettings) -> PersistentVolumeClaim {
    let storage_class = cluster.spec.storage_class_name.clone();
    let metadata = metadata::named(cluster, cluster.name_any());
    let mut annotations = metadata.annotations.unwrap_or_default();
    if let Some(release) = settings.debian_release {
        annotations.insert(ANNOTATION_DEBIAN_RELEASE.into(), release.into());
    }
    PersistentVolumeClaim {
        metadata: ObjectMeta {
            name: Some(DATA_VOLUME.into()),
            annotations: Some(annotations),
            ..Default::default()
        },
        spec: Some(claim_spec(settings.size, storage_class)),
        status: None,
    }
}

pub fn stateful_set(
    cluster: &PostgresCluster,
    replicas: i32,
    claim: ClaimSettings,
    own_image: &str,
) -> StatefulSet {
    let mut metadata = metadata::named(cluster, cluster.name_any());
    let mut recorded = cluster.annotations().clone();
    recorded.retain(|key, _| {
        key == ANNOTATION_MEMORY_DEFAULTS || key.starts_with(ANNOTATION_OLD_IMAGE)
    });
    metadata
        .annotations
        .get_or_insert_default()
        .extend(recorded);
    let spec = StatefulSetSpec {
        replicas: Some(replicas),
        service_name: Some(cluster.name_any() + suffix::HEADLESS_SERVICE),
        // The instances can start in any order.
        pod_management_policy: Some("Parallel".into()),
        // The controller restarts the pods itself, so that the primary is last.
        update_strategy: Some(StatefulSetUpdateStrategy {
            type_: Some("OnDelete".into()),
            rolling_update: None,
        }),
        selector: metadata::pod_selector(cluster),
        template: template::build(cluster, own_image),
        volume_claim_templates: Some(vec![self::claim(cluster, claim)]),
        ..Default::default()
    };
    StatefulSet {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

pub fn claim_template(set: &StatefulSet) -> Option<&PersistentVolumeClaim> {
    set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()
}
