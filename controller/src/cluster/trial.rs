//! The Job that tries a new configuration on an empty server, before any instance is stopped for it.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, EnvVar, Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pg_api::cluster::names::{CONTAINER, LABEL_CLUSTER, MAJOR_VARIABLE};
use pg_api::{Failure, PostgresCluster, Reason, names, text};

use super::objects;
use crate::context::{Context, Result};
use crate::job::{self, Unmade, diagnosis};

/// A trial that failed is made again once its Job is gone.
const KEPT_SECONDS: i32 = 120;
const SUBJECT: &str = "the new configuration is not applied";

/// Says whether the spec's configuration has passed. It is an error if it has failed, or cannot be tried.
pub async fn drive(cluster: &PostgresCluster, context: &Context) -> Result<bool, Unmade> {
    let wanted = build(cluster, &context.options.executor_image).map_err(Failure::internal)?;
    let name = wanted.name_any();
    delete_others(cluster, Some(&name), context).await?;
    let Some(job) = context.caches.jobs.named(cluster, &name) else {
        context.apply(&wanted).await?;
        return Ok(false);
    };
    let pod = context.caches.pod_of(&job);
    let failure = match pod.as_deref().and_then(ending) {
        Some(end) if end.exit_code == 0 => return Ok(true),
        Some(end) => Some(refusal(end, &name)),
        None if diagnosis::is_finished(&job) && pod.as_deref().is_none_or(has_failed) => {
            Some(Failure::new(
                Reason::PodFailed,
                "the pod that tries it was stopped",
                again(&name),
            ))
        }
        None if pod.as_deref().is_some_and(|pod| !is_pending(pod)) => None,
        None => {
            let obstacle = diagnosis::inspect(context, &job, pod.as_deref()).await?;
            let hint = format!(
                "check the cluster's version and pod, or: kubectl describe pods -l job-name={name}"
            );
            obstacle
                .filter(|failure| super::lasts(failure, pod.as_deref()))
                .map(|failure| failure.with_hint(hint))
        }
    };
    failure.map_or(Ok(false), |failure| Err(failure.within(SUBJECT).into()))
}

/// Deletes the cluster's trials, except the one of this name.
pub async fn delete_others(
    cluster: &PostgresCluster,
    kept: Option<&str>,
    context: &Context,
) -> Result {
    for job in context.caches.jobs.beside(cluster) {
        if pg_api::object::is_owned_by(&*job, cluster) && job.metadata.name.as_deref() != kept {
            context.delete(&*job, false).await?;
        }
    }
    Ok(())
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

fn is_pending(pod: &Pod) -> bool {
    phase(pod) == Some("Pending")
}

fn has_failed(pod: &Pod) -> bool {
    phase(pod) == Some("Failed")
}

fn ending(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let mut containers = pod.status.as_ref()?.container_statuses.iter().flatten();
    containers
        .find(|container| container.name == CONTAINER)?
        .state
        .as_ref()?
        .terminated
        .as_ref()
}

fn again(job: &str) -> String {
    format!("it is tried again in two minutes, or after: kubectl delete job {job}")
}

fn refusal(end: &ContainerStateTerminated, job: &str) -> Failure {
    if end.reason.as_deref() == Some("OOMKilled") {
        let hint = "raise the memory limit in spec.pod.resources, or lower shared_buffers";
        return Failure::new(
            Reason::OutOfMemory,
            "an empty server runs out of memory with it",
            hint,
        );
    }
    if end.exit_code != 1 {
        let cause = format!(
            "the pod that tries it ended with exit code {}",
            end.exit_code
        );
        return Failure::new(Reason::PodFailed, cause, again(job));
    }
    let words = text::clip(end.message.as_deref().unwrap_or_default().trim(), 500);
    Failure::new(
        Reason::InvalidConfiguration,
        format!("an empty server fails with it: {words}"),
        format!(
            "correct spec.parameters, the image or the tlsSecret; for the server's log: kubectl logs job/{job}"
        ),
    )
}

/// Its pod is an instance's, without the data, the passwords and the labels that the Services choose by.
fn build(cluster: &PostgresCluster, own_image: &str) -> serde_json::Result<Job> {
    let mut template: PodTemplateSpec =
        serde_json::from_value(objects::template(cluster, own_image))?;
    template
        .metadata
        .get_or_insert_default()
        .labels
        .get_or_insert_default()
        .remove(LABEL_CLUSTER);
    let pod = template.spec.get_or_insert_default();
    pod.restart_policy = Some("Never".into());
    pod.automount_service_account_token = Some(false);
    pod.affinity = None;
    // It has nothing to save.
    pod.termination_grace_period_seconds = Some(1);
    let volumes = pod.volumes.get_or_insert_default();
    volumes.retain(|volume| volume.secret.is_none() || volume.name == objects::TLS_VOLUME);
    for container in pod
        .containers
        .iter_mut()
        .chain(pod.init_containers.iter_mut().flatten())
    {
        let mounts = container.volume_mounts.get_or_insert_default();
        mounts.retain(|mount| volumes.iter().any(|volume| volume.name == mount.name));
        // It keeps the instance's memory limit, and must fit on a node beside it.
        let resources = container.resources.get_or_insert_default();
        resources
            .limits
            .get_or_insert_default()
            .retain(|name, _| name == "cpu" || name == "memory");
        let requests = [("cpu", "10m"), ("memory", "64Mi")];
        resources.requests = Some(
            requests
                .map(|(name, amount)| (name.into(), Quantity(amount.into())))
                .into(),
        );
    }
    let version = cluster
        .status
        .as_ref()
        .and_then(|status| status.version.as_deref());
    let major = version.and_then(|version| version.split(|c: char| !c.is_ascii_digit()).next());
    let major = major.map(|major| EnvVar {
        name: MAJOR_VARIABLE.into(),
        value: Some(major.into()),
        value_from: None,
    });
    for server in &mut pod.containers {
        server.env.get_or_insert_default().extend(major.clone());
        server.args = Some(vec!["try".into()]);
        server.ports = None;
        server.readiness_probe = None;
        server.liveness_probe = None;
    }
    // The template has the cluster's UID in it.
    let name = names::job(
        "trial",
        &cluster.name_any(),
        &serde_json::to_string(&template)?,
    );
    let spec = JobSpec {
        template,
        backoff_limit: Some(0),
        ttl_seconds_after_finished: Some(KEPT_SECONDS),
        ..Default::default()
    };
    // Without the annotation that names its subject it is no chore, so one that is stuck holds up no other Job.
    let metadata = ObjectMeta {
        annotations: None,
        ..job::metadata(name, "cluster", cluster, cluster)
    };
    Ok(Job {
        metadata,
        spec: Some(spec),
        status: None,
    })
}
