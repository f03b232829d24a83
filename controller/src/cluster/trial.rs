//! The Job that tries a new configuration on an empty server, before any instance is restarted.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, LimitRange, Pod, PodTemplateSpec};
use kube::ResourceExt;
use pg_api::cluster::names::{CONTAINER, MAJOR_VARIABLE};
use pg_api::object::is_owned_by;
use pg_api::{PostgresCluster, names};
use pg_core::{Failure, Reason, text};

use super::progress::Progress;
use super::{obstacle, side_job, template};
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::job::pod::variable;
use crate::lifecycle;

/// How long a finished Job stays. A failed trial is repeated after that.
const TTL_SECONDS: i32 = 120;

/// Starts or polls the Job that tests the spec's configuration. The result is "done" if the test has
/// passed, and an error if it has failed or cannot run.
pub async fn start_or_poll(
    cluster: &PostgresCluster,
    major_of_the_data: u32,
    context: &Context,
) -> Result<Progress, ReconcileError> {
    let limit_ranges = context.caches.limit_ranges.in_namespace_of(cluster);
    let wanted = build(
        cluster,
        major_of_the_data,
        &limit_ranges,
        &context.options.executor_image,
    )
    .map_err(Failure::internal)?;
    let name = wanted.name_any();
    delete_all_except(Some(&name), cluster, context).await?;
    let Some(job) = context.caches.jobs.named(cluster, &name) else {
        context.apply(&wanted).await?;
        return Ok(Progress::InProgress);
    };
    let pod = context.caches.pod_of(&job);
    let pod = pod.as_deref();
    let failure = match pod.and_then(|pod| lifecycle::container_exit(pod, CONTAINER)) {
        Some(exit) if exit.exit_code == 0 => return Ok(Progress::Done),
        Some(exit) => Some(exit_failure(exit, &name)),
        None if pod.is_some_and(lifecycle::is_evicted_by_a_taint) => {
            // The Job would wait for its pod for ever. The next one runs on another node.
            context.delete(job.as_ref()).await?;
            None
        }
        None => failure_without_exit(&job, pod, context).await?,
    };
    match failure {
        Some(failure) => Err(failure
            .within("the new configuration is not applied")
            .into()),
        None => Ok(Progress::InProgress),
    }
}

/// Deletes the cluster's trial Jobs, except the one called `kept`.
pub async fn delete_all_except(
    kept: Option<&str>,
    cluster: &PostgresCluster,
    context: &Context,
) -> Result {
    for job in context.caches.jobs.in_namespace_of(cluster) {
        let is_a_trial = is_owned_by(job.as_ref(), cluster) && !side_job::is_of_an_upgrade(&job);
        if is_a_trial && job.metadata.name.as_deref() != kept {
            context.delete(job.as_ref()).await?;
        }
    }
    Ok(())
}

/// Why the server's container was stopped or cannot start, if that is so.
async fn failure_without_exit(
    job: &Job,
    pod: Option<&Pod>,
    context: &Context,
) -> Result<Option<Failure>> {
    let name = job.name_any();
    let has_no_live_pod = pod.is_none_or(|pod| lifecycle::phase(pod) == Some("Failed"));
    if lifecycle::is_finished(job) && has_no_live_pod {
        return Ok(Some(pod_failed("the pod that tries it was stopped", &name)));
    }
    let hint = format!(
        "check the cluster's version and pod, or: kubectl describe pods -l job-name={name}"
    );
    let obstacle = obstacle::of_side_job(job, pod, context).await?;
    Ok(obstacle.map(|obstacle| obstacle.with_hint(hint)))
}

fn pod_failed(cause: &str, job: &str) -> Failure {
    let hint = format!("it is tried again in two minutes, or after: kubectl delete job {job}");
    Failure::new(Reason::PodFailed, cause, hint)
}

fn exit_failure(exit: &ContainerStateTerminated, job: &str) -> Failure {
    if lifecycle::is_out_of_memory(exit) {
        return Failure::new(
            Reason::OutOfMemory,
            "an empty server runs out of memory with it",
            "raise the memory limit in spec.pod.resources, or lower shared_buffers",
        );
    }
    // Exit code 1 means that the configuration is at fault.
    let code = exit.exit_code;
    if code != 1 {
        let cause = format!("the pod that tries it ended with exit code {code}");
        return pod_failed(&cause, job);
    }
    let message = text::clip(exit.message.as_deref().unwrap_or_default().trim(), 500);
    Failure::new(
        Reason::InvalidConfiguration,
        format!("an empty server fails with it: {message}"),
        format!(
            "correct spec.parameters (cluster set --unset parameter.NAME removes one), the image or the tlsSecret; for the server's log: \
             kubectl logs job/{job}"
        ),
    )
}

fn build(
    cluster: &PostgresCluster,
    major_of_the_data: u32,
    limit_ranges: &[Arc<LimitRange>],
    own_image: &str,
) -> serde_json::Result<Job> {
    let template = pod_template(cluster, major_of_the_data, limit_ranges, own_image);
    // The template contains the cluster's UID, so the name is unique to the cluster too.
    let id = serde_json::to_string(&template)?;
    let name = names::job("trial", &cluster.name_any(), &id);
    let mut job = side_job::job(cluster, name, template);
    job.spec.get_or_insert_default().ttl_seconds_after_finished = Some(TTL_SECONDS);
    Ok(job)
}

/// An instance's pod without its data and its passwords.
fn pod_template(
    cluster: &PostgresCluster,
    major_of_the_data: u32,
    limit_ranges: &[Arc<LimitRange>],
    own_image: &str,
) -> PodTemplateSpec {
    let mut template = side_job::pod_template(cluster, limit_ranges, own_image, "try");
    let pod = template.spec.get_or_insert_default();
    pod.automount_service_account_token = Some(false);
    // It has no data to save.
    pod.termination_grace_period_seconds = Some(1);

    let volumes = pod.volumes.get_or_insert_default();
    volumes.retain(|volume| volume.empty_dir.is_some() || volume.name == template::TLS_VOLUME);
    for server in &mut pod.containers {
        let mounts = server.volume_mounts.get_or_insert_default();
        mounts.retain(|mount| volumes.iter().any(|volume| volume.name == mount.name));
        let major = variable(MAJOR_VARIABLE, major_of_the_data.to_string());
        server.env.get_or_insert_default().push(major);
    }
    template
}
