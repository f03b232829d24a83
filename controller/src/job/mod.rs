//! The Job that carries out a task.

pub mod diagnosis;
pub mod history;
pub mod pod;
mod throwaway;
mod volumes;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use pg_api::task::{self, Chore, Task, Work};
use pg_api::verification::Depth;
use pg_api::{Failure, Reason, names};

use crate::account;
use crate::context::{Context, Object};
use crate::queue::{self, Place};

/// Why there is no Job yet.
pub enum Unmade {
    Problem(Failure),
    Api(kube::Error),
}

impl From<Failure> for Unmade {
    fn from(failure: Failure) -> Self {
        Self::Problem(failure)
    }
}

impl From<kube::Error> for Unmade {
    fn from(error: kube::Error) -> Self {
        let is_namespace_going = |status: &kube::core::Status| {
            status
                .details
                .iter()
                .flat_map(|details| &details.causes)
                .any(|cause| cause.reason == "NamespaceTerminating")
        };
        match error {
            kube::Error::Api(status) if is_namespace_going(&status) => Failure::new(
                Reason::NotAllowed,
                "the namespace is being deleted",
                "use another namespace",
            )
            .into(),
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) => {
                diagnosis::refusal(&status.message).into()
            }
            error => Self::Api(error),
        }
    }
}

/// For something that is made for `subject`, which commands call a `noun`. Changes to it then wake the subject.
pub fn metadata(
    name: String,
    noun: &str,
    subject: &impl Object,
    owner: &impl Resource<DynamicType = ()>,
) -> ObjectMeta {
    let owner = owner.controller_owner_ref(&()).map(|owner| OwnerReference {
        block_owner_deletion: Some(true),
        ..owner
    });
    let labels = [
        (names::LABEL_MANAGED_BY, names::MANAGED_BY),
        (names::LABEL_RUN_KIND, noun),
    ];
    ObjectMeta {
        name: Some(name),
        namespace: subject.namespace(),
        owner_references: Some(owner.into_iter().collect()),
        labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
        annotations: Some([(names::ANNOTATION_RUN_NAME.into(), subject.name_any())].into()),
        ..Default::default()
    }
}

/// Makes the Job, if it is its turn. `spec` is all of the Job's but the pod.
pub async fn create(
    context: &Context,
    task: &Task,
    (metadata, spec): (ObjectMeta, JobSpec),
    place: Place,
    ahead: &[Place],
) -> Result<(), Unmade> {
    let job = build(task, metadata, spec, &context.options.executor_image);
    queue::take_turn(context, &job, place, ahead)?;
    let created = async {
        account::ensure(
            context,
            &task.namespace,
            role(task),
            task.store.service_account_name.as_deref(),
        )
        .await?;
        context.apply(&job).await
    };
    Ok(created
        .await
        .map(drop)
        .inspect_err(|_| context.turns.give_back(&job))?)
}

fn role(task: &Task) -> &'static str {
    if matches!(task.work, Work::Chore(Chore::Sync { .. })) {
        names::CREATOR_ACCOUNT
    } else {
        names::EXECUTOR_ACCOUNT
    }
}

fn build(task: &Task, metadata: ObjectMeta, spec: JobSpec, default_image: &str) -> Job {
    let (volumes, mounts) = volumes::of_executor(task).into_iter().unzip();
    let executor = Container {
        env: Some(vec![EnvVar {
            name: task::VARIABLE.into(),
            value: Some(task.to_variable()),
            value_from: None,
        }]),
        volume_mounts: Some(mounts),
        ..pod::container(&task.store.pod, default_image, &["pg-executor", "job"])
    };
    let mut pod = PodSpec {
        service_account_name: Some(
            task.store
                .service_account_name
                .as_deref()
                .unwrap_or(role(task))
                .into(),
        ),
        automount_service_account_token: Some(false),
        volumes: Some(volumes),
        containers: vec![executor],
        ..Default::default()
    };
    let mut of_pod = metadata.clone();
    if let Work::Verify {
        depth: Depth::Full,
        major,
        ..
    } = task.work
    {
        throwaway::add(&mut pod, &task.connection.verification, major);
        // EKS would give the store's cloud identity to every container.
        of_pod.annotations.get_or_insert_default().insert(
            "eks.amazonaws.com/skip-containers".into(),
            throwaway::CONTAINER.into(),
        );
    }
    Job {
        metadata,
        spec: Some(JobSpec {
            template: pod::template(&task.store.pod, &of_pod, pod),
            ..spec
        }),
        status: None,
    }
}
