//! The two Jobs of a major upgrade, and what their pods show.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    Container, PersistentVolumeClaimVolumeSource, Pod, PodSpec, Volume, VolumeMount,
};
use kube::ResourceExt;
use pg_api::cluster::names::{self, CONTAINER, DATA_VOLUME};
use pg_api::cluster::upgrade::{OLD_C_LIBRARY, PLAN_VARIABLE, Plan, programs_folder, share_folder};
use pg_api::object::is_owned_by;
use pg_api::{PostgresCluster, task};
use pg_core::{Failure, Reason, text};

use super::Upgrade;
use crate::cluster::instance::Instance;
use crate::cluster::progress::Progress;
use crate::cluster::side_job::LABEL_UPGRADE;
use crate::cluster::{obstacle, side_job, template};
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::job::pod::variable;
use crate::lifecycle;

const COPY_CONTAINER: &str = "copy-old-programs";
const OLD_VOLUME: &str = "old-programs";

/// Some builds have the shared files inside the folder of the programs.
const COPY_OLD_PROGRAMS: &str = r#"
if [ ! -x "$1/bin/postgres" ]; then
  echo "the old image does not have PostgreSQL in $1, as the official Debian images do" >&2
  exit 1
fi
mkdir -p /old/programs /old/share
cp -RP "$1/." /old/programs
if [ -d "$2" ]; then cp -RL "$2/." /old/share; fi
getconf GNU_LIBC_VERSION >"$3""#;

#[derive(Clone, Copy)]
pub enum Task {
    Check,
    Upgrade,
}

impl Task {
    fn command(self) -> &'static str {
        match self {
            Self::Check => "check-upgrade",
            Self::Upgrade => "upgrade",
        }
    }
}

/// Deletes the Jobs of all attempts but this one.
pub async fn delete_all_except(
    attempt: Option<&String>,
    cluster: &PostgresCluster,
    context: &Context,
) -> Result {
    for job in context.caches.jobs.in_namespace_of(cluster) {
        let is_another =
            side_job::is_of_an_upgrade(&job) && job.labels().get(LABEL_UPGRADE) != attempt;
        if is_another && is_owned_by(job.as_ref(), cluster) {
            context.delete(job.as_ref()).await?;
        }
    }
    Ok(())
}

fn name(upgrade: &Upgrade, task: Task) -> String {
    pg_api::names::job(task.command(), &upgrade.target.name_any(), &upgrade.attempt)
}

pub fn existing(upgrade: &Upgrade, task: Task, context: &Context) -> Option<Arc<Job>> {
    context
        .caches
        .jobs
        .named(&upgrade.target, &name(upgrade, task))
}

/// True while the Job's pod works, or is yet to start.
pub fn is_at_work(upgrade: &Upgrade, task: Task, context: &Context) -> bool {
    let Some(job) = existing(upgrade, task, context) else {
        return false;
    };
    match context.caches.pod_of(&job) {
        Some(pod) => !has_stopped(&pod),
        None => !lifecycle::is_finished(&job),
    }
}

fn has_stopped(pod: &Pod) -> bool {
    lifecycle::has_ended(pod)
        || lifecycle::is_terminating(pod)
        || lifecycle::container_exit(pod, CONTAINER).is_some()
}

/// `None` if the Job cannot start, because there is no `primary`.
pub async fn start_or_poll(
    upgrade: &Upgrade,
    task: Task,
    primary: Option<&Instance>,
    context: &Context,
) -> Result<Option<Progress>, ReconcileError> {
    let Some(job) = existing(upgrade, task, context) else {
        let Some(primary) = primary else {
            return Ok(None);
        };
        let job = build(upgrade, task, primary, context);
        context.create_if_absent(&upgrade.target, &job).await?;
        return Ok(Some(Progress::InProgress));
    };
    let pod = context.caches.pod_of(&job);
    if has_succeeded(&job, pod.as_deref()) {
        return Ok(Some(Progress::Done));
    }
    match failure_of(&job, pod.as_deref(), context).await? {
        Some(failure) => Err(failure.into()),
        None => Ok(Some(Progress::InProgress)),
    }
}

/// The sidecar of a service mesh can keep the Job itself from ever succeeding.
fn has_succeeded(job: &Job, pod: Option<&Pod>) -> bool {
    let exit = pod.and_then(|pod| lifecycle::container_exit(pod, CONTAINER));
    let succeeded = job.status.as_ref().and_then(|status| status.succeeded);
    exit.is_some_and(|exit| exit.exit_code == 0) || succeeded > Some(0)
}

async fn failure_of(job: &Job, pod: Option<&Pod>, context: &Context) -> Result<Option<Failure>> {
    if let Some(cause) = pod.and_then(why_a_container_failed) {
        return Ok(Some(failed(cause)));
    }
    if pod.is_some_and(lifecycle::is_evicted_by_a_taint) {
        return Ok(Some(failed("the node of its Job was lost")));
    }
    if lifecycle::is_finished(job) || pod.is_some_and(lifecycle::is_terminating) {
        return Ok(Some(failed("the pod of its Job was stopped")));
    }
    obstacle::of_side_job(job, pod, context).await
}

fn why_a_container_failed(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let containers = [&status.init_container_statuses, &status.container_statuses];
    let containers = containers.into_iter().flatten().flatten();
    let mut exits =
        containers.filter_map(|container| container.state.as_ref()?.terminated.as_ref());
    let exit = exits.find(|exit| exit.exit_code != 0)?;
    Some(match &exit.message {
        _ if lifecycle::is_out_of_memory(exit) => "its Job ran out of memory; raise --memory",
        Some(message) if exit.exit_code == 1 => message,
        _ => "its Job was killed",
    })
}

fn failed(cause: &str) -> Failure {
    Failure::new(Reason::UpgradeFailed, text::clip(cause.trim(), 1200), "")
}

fn build(upgrade: &Upgrade, task: Task, primary: &Instance, context: &Context) -> Job {
    let cluster = &upgrade.target;
    let limit_ranges = context.caches.limit_ranges.in_namespace_of(cluster);
    let own_image = &context.options.executor_image;
    let mut template = side_job::pod_template(cluster, &limit_ranges, own_image, task.command());

    let pod = template.spec.get_or_insert_default();
    add_the_volume_of(primary, pod);
    add_old_programs(upgrade, pod);
    let plan = Plan {
        from: upgrade.from,
        to: upgrade.to,
        instance: primary.name.clone(),
        volume_bytes: cluster.spec.storage_bytes(),
    };
    for server in &mut pod.containers {
        let plan = variable(PLAN_VARIABLE, task::to_variable(&plan));
        server.env.get_or_insert_default().push(plan);
    }

    let mut job = side_job::job(cluster, name(upgrade, task), template);
    job.labels_mut()
        .insert(LABEL_UPGRADE.into(), upgrade.attempt.clone());
    job
}

/// Two pods can share the volume only on one node.
fn add_the_volume_of(instance: &Instance, pod: &mut PodSpec) {
    pod.node_name = instance
        .pod()
        .and_then(|pod| pod.spec.as_ref()?.node_name.clone());
    let claim = PersistentVolumeClaimVolumeSource {
        claim_name: names::claim(&instance.name),
        read_only: None,
    };
    pod.volumes.get_or_insert_default().push(Volume {
        name: DATA_VOLUME.into(),
        persistent_volume_claim: Some(claim),
        ..Default::default()
    });
}

/// They get the paths that they have in their own image.
fn add_old_programs(upgrade: &Upgrade, pod: &mut PodSpec) {
    let programs = programs_folder(upgrade.from);
    let share = share_folder(upgrade.from);
    pod.volumes
        .get_or_insert_default()
        .push(template::empty_dir(OLD_VOLUME, None));

    let init_containers = pod.init_containers.get_or_insert_default();
    let like_the_first = init_containers.first().cloned().unwrap_or_default();
    let mut mounts = like_the_first.volume_mounts.clone().unwrap_or_default();
    mounts.push(template::mount(OLD_VOLUME, "/old"));
    let command = [
        "sh",
        "-ec",
        COPY_OLD_PROGRAMS,
        "sh",
        &programs,
        &share,
        OLD_C_LIBRARY,
    ];
    init_containers.push(Container {
        name: COPY_CONTAINER.into(),
        image: Some(upgrade.old_image.clone()),
        command: Some(command.map(String::from).into()),
        volume_mounts: Some(mounts),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..like_the_first
    });

    let part = |sub_path: &str, path: &str| VolumeMount {
        sub_path: Some(sub_path.into()),
        ..template::mount(OLD_VOLUME, path)
    };
    for server in &mut pod.containers {
        let mounts = server.volume_mounts.get_or_insert_default();
        mounts.extend([part("programs", &programs), part("share", &share)]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_job_has_succeeded_when_its_own_container_has_although_a_sidecar_runs_on() {
        let with = |state| {
            let containers = json!([
                {"name": "proxy", "state": {"running": {}}},
                {"name": CONTAINER, "state": state},
            ]);
            let pod = from_value(json!({"status": {"containerStatuses": containers}})).unwrap();
            has_succeeded(&Job::default(), Some(&pod))
        };
        assert!(with(json!({"terminated": {"exitCode": 0}})));
        assert!(!with(json!({"terminated": {"exitCode": 1}})));
        assert!(!with(json!({"running": {}})));
    }
}
