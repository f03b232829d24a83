//! What all our pods share: the `restricted` Pod Security level, and how to tell that one cannot start.

use k8s_openapi::api::core::v1::{Capabilities, Pod, PodSecurityContext, SeccompProfile, SecurityContext};

use crate::{Failure, Reason};

/// No user id is set: the image has one, and OpenShift assigns its own.
pub fn pod_security() -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..Default::default()
    }
}

pub fn container_security() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
        ..Default::default()
    }
}

/// Why a pod does not start, as far as its own status says.
pub fn obstacle(pod: &Pod) -> Option<Failure> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
        return Some(Failure::new(
            Reason::Unschedulable,
            format!("no node can take the pod: {}", unscheduled.message.as_deref().unwrap_or_default()),
            "make room in the cluster, or lower the pod's requests (for a run, in its store's spec.pod.resources)",
        ));
    }
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let detail = waiting.message.as_deref().unwrap_or_default();
        match waiting.reason.as_deref()? {
            "ContainerCreating" | "PodInitializing" => None,
            "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => Some(Failure::new(
                Reason::ImagePullFailed,
                format!("cannot pull image {:?}: {detail}", container.image),
                "push the image where the nodes can pull it, or correct its name: it comes from \
                 `kubectl pg install --image`, or from the store's spec.pod.image",
            )),
            other => Some(Failure::new(
                Reason::PodStuck,
                format!("container {:?} cannot start: {other}: {detail}", container.name),
                format!(
                    "kubectl describe pod {} -n {}",
                    name(pod),
                    pod.metadata.namespace.as_deref().unwrap_or_default()
                ),
            )),
        }
    })
}

fn name(pod: &Pod) -> &str {
    pod.metadata.name.as_deref().unwrap_or_default()
}
