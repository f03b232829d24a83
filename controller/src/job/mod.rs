//! The Job of a run.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, PodSpec, PodTemplateSpec, ResourceRequirements, SecretVolumeSource,
    Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use pg_api::store::{Amount, Resources};
use pg_api::task::{self, Task, Work, mounts};
use pg_api::{Run, names, pod};

/// Time for an executor that is told to stop to remove its half-made database or folder.
const GRACE_SECONDS: i64 = 60;

pub fn build<R: Run>(run: &R, task: &Task, default_image: &str) -> Job {
    let metadata = ObjectMeta {
        labels: Some(BTreeMap::from([
            (names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into()),
            (names::LABEL_RUN_KIND.into(), R::NOUN.into()),
            (names::LABEL_RUN_UID.into(), task.uid.clone()),
        ])),
        annotations: Some([(names::ANNOTATION_RUN_NAME.into(), task.name.clone())].into()),
        ..Default::default()
    };
    let owner = run.controller_owner_ref(&()).map(|o| OwnerReference { block_owner_deletion: Some(true), ..o });
    Job {
        metadata: ObjectMeta {
            name: Some(run.job_name()),
            namespace: Some(task.namespace.clone()),
            owner_references: Some(owner.into_iter().collect()),
            ..metadata.clone()
        },
        spec: Some(JobSpec {
            backoff_limit: Some(0),
            // The controller ends a run at its deadline. This does so when the controller is away.
            active_deadline_seconds: Some(run.settings().deadline_seconds),
            template: PodTemplateSpec { metadata: Some(metadata), spec: Some(pod_spec(task, default_image)) },
            ..Default::default()
        }),
        status: None,
    }
}

fn pod_spec(task: &Task, default_image: &str) -> PodSpec {
    let settings = &task.store.pod;
    let (volumes, volume_mounts) = volumes(task).into_iter().unzip();
    PodSpec {
        restart_policy: Some("Never".into()),
        service_account_name: Some(
            task.store.service_account_name.as_deref().unwrap_or(names::EXECUTOR_ACCOUNT).into(),
        ),
        automount_service_account_token: Some(true),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        node_selector: Some([("kubernetes.io/os".into(), "linux".into())].into()),
        security_context: Some(pod::pod_security()),
        volumes: Some(volumes),
        containers: vec![Container {
            name: names::EXECUTOR_CONTAINER.into(),
            image: Some(settings.image.as_deref().unwrap_or(default_image).into()),
            command: Some(vec!["pg-executor".into(), "job".into()]),
            env: Some(vec![EnvVar { name: task::VARIABLE.into(), value: Some(task.to_variable()), value_from: None }]),
            resources: Some(resources(&settings.resources.clone().unwrap_or_default())),
            security_context: Some(pod::container_security()),
            volume_mounts: Some(volume_mounts),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..Default::default()
        }],
        ..Default::default()
    }
}

fn volumes(task: &Task) -> Vec<(Volume, VolumeMount)> {
    let connection = &task.connection;
    let restore_login = connection.restore.secret.as_ref().filter(|_| matches!(task.work, Work::Restore { .. }));
    let secrets = [
        ("connection", mounts::CONNECTION, Some(&connection.secret.name)),
        ("restore-login", mounts::RESTORE_LOGIN, restore_login.map(|secret| &secret.name)),
        ("connection-ca", mounts::CONNECTION_CA, connection.tls.ca.as_ref().map(|secret| &secret.name)),
        ("store", mounts::STORE, task.store.secret.as_ref().map(|secret| &secret.name)),
    ];
    let mounted = |name: &str, path: &str, volume: Volume| {
        let read_only = volume.secret.is_some().then_some(true);
        let mount = VolumeMount { name: name.into(), mount_path: path.into(), read_only, ..Default::default() };
        (Volume { name: name.into(), ..volume }, mount)
    };
    let secrets = secrets.into_iter().filter_map(|(name, path, secret)| {
        let source = SecretVolumeSource { secret_name: Some(secret?.clone()), ..Default::default() };
        Some(mounted(name, path, Volume { secret: Some(source), ..Default::default() }))
    });
    // pg_restore reads the table of contents from a file. Rows never go here.
    let memory = EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None };
    secrets.chain([mounted("tmp", "/tmp", Volume { empty_dir: Some(memory), ..Default::default() })]).collect()
}

/// A default is used only where the admin said nothing of that resource, so a request never exceeds its limit.
fn resources(given: &Resources) -> ResourceRequirements {
    let quantities = |amounts: &BTreeMap<String, Amount>| -> BTreeMap<String, Quantity> {
        let text = |amount: &Amount| match amount {
            Amount::Int(number) => number.to_string(),
            Amount::String(text) => text.clone(),
        };
        amounts.iter().map(|(name, amount)| (name.clone(), Quantity(text(amount)))).collect()
    };
    let (mut requests, mut limits) = (quantities(&given.requests), quantities(&given.limits));
    let or = |given: Option<&Quantity>, default: &str| given.cloned().unwrap_or(Quantity(default.into()));
    let memory_limit = or(requests.get("memory"), "512Mi");
    requests.entry("cpu".into()).or_insert(or(limits.get("cpu"), "100m"));
    requests.entry("memory".into()).or_insert(or(limits.get("memory"), "128Mi"));
    limits.entry("memory".into()).or_insert(memory_limit);
    ResourceRequirements { requests: Some(requests), limits: Some(limits), claims: None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_always_has_requests_and_a_memory_limit_that_fit_together() {
        let filled = |given| json!(resources(&serde_json::from_value(given).unwrap()));
        assert_eq!(
            filled(json!({})),
            json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}})
        );
        assert_eq!(
            filled(json!({"limits": {"cpu": 2, "memory": "64Mi"}})),
            json!({"requests": {"cpu": "2", "memory": "64Mi"}, "limits": {"cpu": "2", "memory": "64Mi"}})
        );
        assert_eq!(filled(json!({"requests": {"memory": "2Gi"}}))["limits"], json!({"memory": "2Gi"}));
    }

    #[test]
    fn the_restore_login_is_mounted_only_for_restores() {
        let connection = json!({"secret": {"name": "reader"}, "restore": {"secret": {"name": "writer"}}});
        let secrets = |work| {
            let task = Task {
                namespace: "n".into(),
                name: "r".into(),
                uid: "u".into(),
                installation: "i".into(),
                connection: serde_json::from_value(connection.clone()).unwrap(),
                store: Default::default(),
                work,
            };
            volumes(&task).into_iter().filter_map(|(volume, _)| volume.secret?.secret_name).collect::<Vec<_>>()
        };
        assert_eq!(secrets(Work::Backup(Default::default())), ["reader"]);
        assert_eq!(
            secrets(Work::Restore { url: String::new(), databases: Default::default(), jobs: None }),
            ["reader", "writer"]
        );
    }
}
