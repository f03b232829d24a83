//! What the pods of all Jobs have in common: the store's settings, and one container that does the work.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodTemplateSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use pg_api::names;
use pg_api::pod::{self, Amount, PodSettings, Resources};

/// Time for an executor that is told to stop to remove its half-made database or folder.
const GRACE_SECONDS: i64 = 60;

pub fn container(settings: &PodSettings, default_image: &str, command: &[&str]) -> Container {
    Container {
        name: names::EXECUTOR_CONTAINER.into(),
        image: Some(settings.image.as_deref().unwrap_or(default_image).into()),
        command: Some(command.iter().map(ToString::to_string).collect()),
        resources: Some(resources(settings.resources.as_ref(), ["128Mi", "512Mi"])),
        security_context: Some(pod::container_security()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Default::default()
    }
}

/// `ours` has the labels and annotations that lead back to what the pod is for.
pub fn template(settings: &PodSettings, ours: &ObjectMeta, spec: PodSpec) -> PodTemplateSpec {
    let over = |theirs: &BTreeMap<String, String>, ours: &Option<BTreeMap<_, _>>| {
        let is_free = |(key, _): &(String, String)| !key.starts_with(names::GROUP);
        Some(
            theirs
                .clone()
                .into_iter()
                .filter(is_free)
                .chain(ours.clone().unwrap_or_default())
                .collect(),
        )
    };
    let metadata = ObjectMeta {
        labels: over(&settings.labels, &ours.labels),
        annotations: over(&settings.annotations, &ours.annotations),
        ..Default::default()
    };
    let spec = PodSpec {
        restart_policy: Some("Never".into()),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        node_selector: over(
            &settings.node_selector,
            &Some([("kubernetes.io/os".into(), "linux".into())].into()),
        ),
        tolerations: Some(settings.tolerations.clone()).filter(|all| !all.is_empty()),
        image_pull_secrets: Some(settings.image_pull_secrets.clone()).filter(|all| !all.is_empty()),
        priority_class_name: settings.priority_class_name.clone(),
        security_context: spec
            .security_context
            .clone()
            .or_else(|| Some(pod::pod_security())),
        ..spec
    };
    PodTemplateSpec {
        metadata: Some(metadata),
        spec: Some(spec),
    }
}

/// For a container that only talks to the API server.
pub fn small() -> ResourceRequirements {
    let mut small = resources(None, ["16Mi", "64Mi"]);
    small
        .requests
        .get_or_insert_default()
        .insert("cpu".into(), Quantity("10m".into()));
    small
}

/// A default is used only where the admin said nothing of that resource, so a request never exceeds its limit.
pub fn resources(given: Option<&Resources>, [request, limit]: [&str; 2]) -> ResourceRequirements {
    let given = &given.cloned().unwrap_or_default();
    let quantities = |amounts: &BTreeMap<String, Amount>| -> BTreeMap<String, Quantity> {
        let text = |amount: &Amount| match amount {
            Amount::Int(number) => number.to_string(),
            Amount::String(text) => text.clone(),
        };
        amounts
            .iter()
            .map(|(name, amount)| (name.clone(), Quantity(text(amount))))
            .collect()
    };
    let (mut requests, mut limits) = (quantities(&given.requests), quantities(&given.limits));
    let or = |given: Option<&Quantity>, default: &str| {
        given.cloned().unwrap_or(Quantity(default.into()))
    };
    let memory_limit = or(requests.get("memory"), limit);
    requests
        .entry("cpu".into())
        .or_insert(or(limits.get("cpu"), "100m"));
    requests
        .entry("memory".into())
        .or_insert(or(limits.get("memory"), request));
    limits.entry("memory".into()).or_insert(memory_limit);
    ResourceRequirements {
        requests: Some(requests),
        limits: Some(limits),
        claims: None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_always_has_requests_and_a_memory_limit_that_fit_together() {
        let filled = |given| {
            json!(resources(
                Some(&serde_json::from_value(given).unwrap()),
                ["128Mi", "512Mi"]
            ))
        };
        assert_eq!(
            filled(json!({})),
            json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}})
        );
        assert_eq!(
            filled(json!({"limits": {"cpu": 2, "memory": "64Mi"}})),
            json!({"requests": {"cpu": "2", "memory": "64Mi"}, "limits": {"cpu": "2", "memory": "64Mi"}})
        );
        assert_eq!(
            filled(json!({"requests": {"memory": "2Gi"}}))["limits"],
            json!({"memory": "2Gi"})
        );
    }
}
