//! The Job in which an executor carries out a task.

pub mod history;
pub mod limit_range;
pub mod pod;
mod throwaway_server;
mod volumes;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec, PodTemplateSpec};
use kube::api::ObjectMeta;
use pg_api::pod::PodSettings;
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Chore, Task, Work};
use pg_api::{Object, names};

use self::throwaway_server::ThrowawayServer;
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::queue::Slot;
use crate::{account, pull_secret};

/// These ask Karpenter and the Cluster Autoscaler not to evict a pod in order to remove its node.
const DO_NOT_EVICT: [(&str, &str); 2] = [
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

/// Without these, EKS and AKS give the store's cloud identity to every container.
const SKIP_CONTAINERS: [&str; 2] = [
    "eks.amazonaws.com/skip-containers",
    "azure.workload.identity/skip-containers",
];
const USE_AZURE_IDENTITY: &str = "azure.workload.identity/use";

/// A run that is moved starts over, so it waits for a node that may only be restarting its kubelet.
const SECONDS_ON_A_LOST_NODE: i64 = 60;

pub struct NewJob<'a> {
    pub task: &'a Task,
    pub metadata: ObjectMeta,
    /// Without the pod template, which is built from the task.
    pub spec: JobSpec,
}

/// Creates the Job if the queue admits it. `ahead` has the slots that older runs are waiting for.
pub async fn create(
    context: &Context,
    new_job: NewJob<'_>,
    slot: Slot,
    ahead: &[Slot],
) -> Result<(), ReconcileError> {
    let task = new_job.task;
    let settings = pod_settings(task, context).await?;
    let job = build(new_job, settings, &context.options.executor_image);
    context.queue.admit(&job, slot, ahead)?;
    if let Err(error) = apply_with_account(context, task, &job).await {
        context.queue.release(&job);
        return Err(error.into());
    }
    Ok(())
}

pub async fn pod_settings(task: &Task, context: &Context) -> Result<PodSettings> {
    let mut settings = task.store.pod.clone();
    pull_secret::add(&mut settings, &task.namespace, account_name(task), context).await?;
    Ok(settings)
}

/// `workload` is the Job or the Deployment whose pod carries out the task.
pub async fn apply_with_account(context: &Context, task: &Task, workload: &impl Object) -> Result {
    account::ensure(context, &task.namespace, role(task), task.service_account()).await?;
    context.apply(workload).await?;
    Ok(())
}

/// The name of the Role that the task needs, and of its default service account.
fn role(task: &Task) -> &'static str {
    match task.work {
        Work::Chore(Chore::Sync { .. }) => names::CREATOR_ACCOUNT,
        _ => names::EXECUTOR_ACCOUNT,
    }
}

fn account_name(task: &Task) -> &str {
    task.service_account().unwrap_or(role(task))
}

fn build(new_job: NewJob, mut settings: PodSettings, default_image: &str) -> Job {
    let task = new_job.task;
    if !matches!(task.work, Work::Chore(_)) {
        protect_from_autoscalers(&mut settings);
    }
    pod::leave_a_lost_node(&mut settings, SECONDS_ON_A_LOST_NODE);
    let template = pod_template(task, &settings, new_job.metadata.clone(), default_image);
    Job {
        metadata: new_job.metadata,
        spec: Some(JobSpec {
            template,
            ..new_job.spec
        }),
        status: None,
    }
}

pub fn pod_template(
    task: &Task,
    settings: &PodSettings,
    mut metadata: ObjectMeta,
    default_image: &str,
) -> PodTemplateSpec {
    let (volumes, mounts) = volumes::of_executor(task).into_iter().unzip();
    let executor = Container {
        env: Some(environment(task)),
        volume_mounts: Some(mounts),
        ..pod::container(settings, default_image, &["pg-executor", "job"])
    };
    let mut pod_spec = PodSpec {
        service_account_name: Some(account_name(task).into()),
        automount_service_account_token: Some(false),
        volumes: Some(volumes),
        containers: vec![executor],
        ..Default::default()
    };
    if let Some(server) = ThrowawayServer::of(task) {
        server.add_to(&mut pod_spec);
        let annotations = metadata.annotations.get_or_insert_default();
        for key in SKIP_CONTAINERS {
            annotations.insert(key.into(), throwaway_server::CONTAINER.into());
        }
    }
    let needs_azure_identity =
        |store: &&BackupStoreSpec| !store.provider.is_s3() && store.secret.is_none();
    if task.stores().iter().any(needs_azure_identity) {
        let labels = metadata.labels.get_or_insert_default();
        labels.insert(USE_AZURE_IDENTITY.into(), "true".into());
    }
    pod::template(settings, &metadata, pod_spec)
}

fn environment(task: &Task) -> Vec<EnvVar> {
    let mut variables = vec![pod::variable(task.variable_name(), task.to_variable())];
    // The C library would keep the large buffers of each step, though the next one cannot use them.
    if matches!(task.work, Work::RestoreFromArchive { .. }) {
        variables.push(pod::variable("MALLOC_MMAP_THRESHOLD_", "1048576"));
    }
    variables
}

/// A run that is evicted starts over. The admin's own value for an annotation stays.
fn protect_from_autoscalers(settings: &mut PodSettings) {
    for (key, value) in DO_NOT_EVICT {
        let annotation = settings.annotations.entry(key.into());
        annotation.or_insert(value.into());
    }
}
