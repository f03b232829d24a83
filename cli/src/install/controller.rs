//! The installed controller: what its Deployment says, and waiting for its pods to start or stop.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use pg_api::names::{CONTROLLER, SYSTEM_NAMESPACE};
use pg_core::{Reason, text};
use pg_manifests::{InstallOptions, NAME_LABEL, VERSION_LABEL};
use serde_json::json;

use crate::error::{Error, Result};
use crate::kubernetes::Session;

const POLL_INTERVAL: Duration = Duration::from_millis(300);
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Controller {
    pub options: InstallOptions,
    pub version: String,
    pub ready_pods: i64,
}

impl Controller {
    /// `None` if it is not installed.
    pub async fn read(session: &Session) -> Result<Option<Self>> {
        let deployments = Api::<Deployment>::namespaced(session.client()?, SYSTEM_NAMESPACE);
        let Some(deployment) = deployments.get_opt(CONTROLLER).await? else {
            return Ok(None);
        };
        let version = deployment.labels().get(VERSION_LABEL).cloned();
        let ready_pods = deployment
            .status
            .as_ref()
            .and_then(|status| status.ready_replicas);
        Ok(Some(Self {
            options: InstallOptions::of_deployment(&json!(deployment)),
            version: version.unwrap_or("unknown".into()),
            ready_pods: ready_pods.unwrap_or(0).into(),
        }))
    }
}

/// Waits for the Deployment's rollout. It fails early if a pod with the new image cannot start.
pub async fn wait_until_running(session: &Session, image: &str, timeout_seconds: i64) -> Result {
    let deployments = Api::<Deployment>::namespaced(session.client()?, SYSTEM_NAMESPACE);
    let pods = Api::<Pod>::namespaced(session.client()?, SYSTEM_NAMESPACE);
    let started = Instant::now();
    while !is_rolled_out(&deployments.get(CONTROLLER).await?) {
        let list = pods.list(&pod_selector()).await?;
        let failure = list
            .iter()
            .filter(|pod| has_image(pod, image))
            .find_map(pg_api::pod::obstacle);
        let has_timed_out = started.elapsed().as_secs() >= timeout_seconds.unsigned_abs();
        // An autoscaler may still add a node for an unschedulable pod.
        if let Some(failure) = failure
            && (has_timed_out || failure.reason != Reason::Unschedulable)
        {
            let cause = format!("the controller cannot start: {}", failure.cause);
            return Err(Error::new(cause, failure.hint));
        }
        if has_timed_out {
            let timeout = text::duration(timeout_seconds);
            return Err(Error::new(
                format!("the controller did not start within {timeout}"),
                format!("kubectl get events -n {SYSTEM_NAMESPACE}"),
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

pub async fn wait_until_stopped(session: &Session) -> Result {
    let pods = Api::<Pod>::namespaced(session.client()?, SYSTEM_NAMESPACE);
    let started = Instant::now();
    while !pods.list_metadata(&pod_selector()).await?.items.is_empty() {
        if started.elapsed() >= STOP_TIMEOUT {
            return Err(Error::new(
                "the controller's pods are still there, so the CRDs were kept",
                "run this command again when the pods are gone",
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn pod_selector() -> ListParams {
    ListParams::default().labels(&format!("{NAME_LABEL}={CONTROLLER}"))
}

fn has_image(pod: &Pod, image: &str) -> bool {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.any(|container| container.image.as_deref() == Some(image))
}

fn is_rolled_out(deployment: &Deployment) -> bool {
    let desired = deployment.spec.as_ref().and_then(|spec| spec.replicas);
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation == deployment.metadata.generation
            && status.replicas == desired
            && status.updated_replicas == desired
            && status.available_replicas == desired
    })
}
