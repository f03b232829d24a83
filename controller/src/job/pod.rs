//! What all our pods have in common: the admin's pod settings, security settings and resources.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, EnvVar, EnvVarSource, ObjectFieldSelector, PersistentVolumeClaimSpec, PodSpec,
    PodTemplateSpec, ResourceRequirements, Toleration, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use pg_api::names;
use pg_api::pod::{self, Amount, PodSettings, Resources};

/// The time that a stopped executor gets to remove its incomplete database or folder.
const GRACE_SECONDS: i64 = 60;

const TAINTS_OF_A_LOST_NODE: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

/// The memory of a container for which the admin has set none.
#[derive(Clone, Copy)]
pub struct DefaultMemory {
    request: &'static str,
    limit: &'static str,
}

const EXECUTOR_MEMORY: DefaultMemory = DefaultMemory {
    request: "128Mi",
    limit: "512Mi",
};
pub const SERVER_MEMORY: DefaultMemory = DefaultMemory {
    request: "256Mi",
    limit: "1Gi",
};
const API_CLIENT_MEMORY: DefaultMemory = DefaultMemory {
    request: "16Mi",
    limit: "64Mi",
};

/// The container that does a Job's work.
pub fn container(settings: &PodSettings, default_image: &str, command: &[&str]) -> Container {
    Container {
        name: names::EXECUTOR_CONTAINER.into(),
        image: Some(settings.image.as_deref().unwrap_or(default_image).into()),
        command: Some(command.iter().map(ToString::to_string).collect()),
        resources: Some(resources(settings.resources.as_ref(), EXECUTOR_MEMORY)),
        security_context: Some(pod::container_security()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Default::default()
    }
}

/// Adds the admin's settings to `spec`. `ours` has the labels and annotations that link the pod to
/// its parent.
pub fn template(settings: &PodSettings, ours: &ObjectMeta, mut spec: PodSpec) -> PodTemplateSpec {
    let our_labels = ours.labels.clone().unwrap_or_default();
    let our_annotations = ours.annotations.clone().unwrap_or_default();
    let metadata = ObjectMeta {
        labels: Some(merge(&settings.labels, our_labels)),
        annotations: Some(merge(&settings.annotations, our_annotations)),
        ..Default::default()
    };
    let linux = [("kubernetes.io/os".into(), "linux".into())].into();
    spec.restart_policy = Some("Never".into());
    spec.enable_service_links = Some(false);
    spec.termination_grace_period_seconds = Some(GRACE_SECONDS);
    spec.node_selector = Some(merge(&settings.node_selector, linux));
    spec.tolerations = none_if_empty(&settings.tolerations);
    spec.image_pull_secrets = none_if_empty(&settings.image_pull_secrets);
    spec.priority_class_name = settings.priority_class_name.clone();
    spec.security_context.get_or_insert_with(pod::pod_security);
    PodTemplateSpec {
        metadata: Some(metadata),
        spec: Some(spec),
    }
}

/// By default Kubernetes waits five minutes before it deletes the pod of a lost node. The admin's own
/// tolerations come first, and so take precedence.
pub fn leave_a_lost_node(settings: &mut PodSettings, after_seconds: i64) {
    let tolerations = TAINTS_OF_A_LOST_NODE.map(|taint| Toleration {
        key: Some(taint.into()),
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        toleration_seconds: Some(after_seconds),
        value: None,
    });
    settings.tolerations.extend(tolerations);
}

/// Our entries take precedence, and the admin cannot add keys in our API group.
fn merge(
    admins: &BTreeMap<String, String>,
    ours: BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut merged = admins.clone();
    merged.retain(|key, _| !key.starts_with(names::GROUP));
    merged.extend(ours);
    merged
}

fn none_if_empty<T: Clone>(items: &[T]) -> Option<Vec<T>> {
    (!items.is_empty()).then(|| items.to_vec())
}

pub fn variable(name: &str, value: impl Into<String>) -> EnvVar {
    EnvVar {
        name: name.into(),
        value: Some(value.into()),
        value_from: None,
    }
}

/// An environment variable whose value is a field of the pod.
pub fn field_variable(name: &str, field_path: &str) -> EnvVar {
    let field = ObjectFieldSelector {
        field_path: field_path.into(),
        api_version: None,
    };
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(EnvVarSource {
            field_ref: Some(field),
            ..Default::default()
        }),
    }
}

/// The claim for a server's data directory.
pub fn claim_spec(size: &str, storage_class: Option<String>) -> PersistentVolumeClaimSpec {
    PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        storage_class_name: storage_class,
        resources: Some(VolumeResourceRequirements {
            requests: Some([("storage".into(), Quantity(size.into()))].into()),
            limits: None,
        }),
        ..Default::default()
    }
}

/// For a container that only talks to the API server. It has a CPU limit, because a ResourceQuota
/// can require one.
pub fn api_client_resources() -> ResourceRequirements {
    let mut resources = resources(None, API_CLIENT_MEMORY);
    let requests = resources.requests.get_or_insert_default();
    requests.insert("cpu".into(), Quantity("10m".into()));
    let limits = resources.limits.get_or_insert_default();
    limits.insert("cpu".into(), Quantity("200m".into()));
    resources
}

/// A default applies only if the admin set neither a request nor a limit for that resource. So a
/// request never exceeds its limit.
pub fn resources(given: Option<&Resources>, memory: DefaultMemory) -> ResourceRequirements {
    let given = given.cloned().unwrap_or_default();
    let mut requests = quantities(&given.requests);
    let mut limits = quantities(&given.limits);
    let cpu_request = quantity_or(&limits, "cpu", "100m");
    let memory_request = quantity_or(&limits, "memory", memory.request);
    let memory_limit = quantity_or(&requests, "memory", memory.limit);
    requests.entry("cpu".into()).or_insert(cpu_request);
    requests.entry("memory".into()).or_insert(memory_request);
    limits.entry("memory".into()).or_insert(memory_limit);
    ResourceRequirements {
        requests: Some(requests),
        limits: Some(limits),
        claims: None,
    }
}

fn quantities(amounts: &BTreeMap<String, Amount>) -> BTreeMap<String, Quantity> {
    let quantity = |amount: &Amount| match amount {
        Amount::Int(number) => Quantity(number.to_string()),
        Amount::String(text) => Quantity(text.clone()),
    };
    amounts
        .iter()
        .map(|(resource, amount)| (resource.clone(), quantity(amount)))
        .collect()
}

fn quantity_or(quantities: &BTreeMap<String, Quantity>, resource: &str, default: &str) -> Quantity {
    let given = quantities.get(resource).cloned();
    given.unwrap_or_else(|| Quantity(default.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn with_defaults(given: Value) -> Value {
        let given = serde_json::from_value(given).unwrap();
        json!(resources(Some(&given), EXECUTOR_MEMORY))
    }

    #[test]
    fn a_pod_always_has_requests_and_a_memory_limit_that_fit_together() {
        assert_eq!(
            with_defaults(json!({})),
            json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}})
        );
        assert_eq!(
            with_defaults(json!({"limits": {"cpu": 2, "memory": "64Mi"}})),
            json!({
                "requests": {"cpu": "2", "memory": "64Mi"},
                "limits": {"cpu": "2", "memory": "64Mi"},
            })
        );
        assert_eq!(
            with_defaults(json!({"requests": {"memory": "2Gi"}}))["limits"],
            json!({"memory": "2Gi"})
        );
    }
}
