//! What an executor has mounted. Each task gets only the Secrets that it needs.

use k8s_openapi::api::core::v1::{
    ConfigMapProjection, DownwardAPIProjection, DownwardAPIVolumeFile, EmptyDirVolumeSource, ObjectFieldSelector,
    ProjectedVolumeSource, SecretVolumeSource, ServiceAccountTokenProjection, Volume, VolumeMount, VolumeProjection,
};
use pg_api::task::{Task, Work, mounts};
use pg_api::verification::Depth;

pub fn mounted(name: &str, path: &str, volume: Volume) -> (Volume, VolumeMount) {
    let read_only = (volume.secret.is_some() || volume.projected.is_some()).then_some(true);
    let mount = VolumeMount { name: name.into(), mount_path: path.into(), read_only, ..Default::default() };
    (Volume { name: name.into(), ..volume }, mount)
}

pub fn in_memory() -> Volume {
    Volume {
        empty_dir: Some(EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None }),
        ..Default::default()
    }
}

pub fn of_executor(task: &Task) -> Vec<(Volume, VolumeMount)> {
    let (store, restores) = (&task.store, matches!(task.work, Work::Restore { .. }));
    let connection = Some(&task.connection).filter(|_| task.work.logs_in());
    let decrypts = restores || matches!(task.work, Work::Verify { depth: Depth::Full, .. });
    let secrets = [
        (mounts::CONNECTION, connection.map(|c| &c.secret.name)),
        (mounts::RESTORE_LOGIN, connection.and_then(|c| Some(&c.restore.secret.as_ref()?.name)).filter(|_| restores)),
        (mounts::CONNECTION_CA, connection.and_then(|c| Some(&c.tls.ca.as_ref()?.name))),
        (mounts::CLIENT_CERTIFICATE, connection.and_then(|c| c.tls.client_certificate_secret.as_ref())),
        (mounts::STORE, store.secret.as_ref().map(|secret| &secret.name)),
        (mounts::STORE_CA, store.ca.as_ref().map(|secret| &secret.name)),
        (mounts::IDENTITY, store.encryption.identity.as_ref().map(|secret| &secret.name).filter(|_| decrypts)),
    ];
    let secrets = secrets.into_iter().filter_map(|(path, secret)| {
        let source = SecretVolumeSource { secret_name: Some(secret?.clone()), ..Default::default() };
        Some(mounted(path.rsplit('/').next()?, path, Volume { secret: Some(source), ..Default::default() }))
    });
    // pg_restore reads the table of contents from a file in /tmp. Rows never go there.
    secrets.chain([mounted("tmp", "/tmp", in_memory()), api_token()]).collect()
}

/// What Kubernetes would mount into every container of the pod, for the executor's alone.
fn api_token() -> (Volume, VolumeMount) {
    let token = ServiceAccountTokenProjection { path: "token".into(), expiration_seconds: Some(3607), audience: None };
    let authority = ConfigMapProjection { name: "kube-root-ca.crt".into(), ..Default::default() };
    let field_ref = Some(ObjectFieldSelector { field_path: "metadata.namespace".into(), api_version: None });
    let namespace = DownwardAPIVolumeFile { path: "namespace".into(), field_ref, ..Default::default() };
    let sources = vec![
        VolumeProjection { service_account_token: Some(token), ..Default::default() },
        VolumeProjection { config_map: Some(authority), ..Default::default() },
        VolumeProjection {
            downward_api: Some(DownwardAPIProjection { items: Some(vec![namespace]) }),
            ..Default::default()
        },
    ];
    let projected = Some(ProjectedVolumeSource { sources: Some(sources), default_mode: None });
    mounted("api-token", "/var/run/secrets/kubernetes.io/serviceaccount", Volume { projected, ..Default::default() })
}

#[cfg(test)]
mod tests {
    use pg_api::task::Chore;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_task_has_only_the_secrets_that_it_needs() {
        let secrets = |work| {
            let task = Task {
                namespace: "n".into(),
                name: "r".into(),
                uid: "u".into(),
                installation: "i".into(),
                connection: from_value(
                    json!({"secret": {"name": "reader"}, "restore": {"secret": {"name": "writer"}}}),
                )
                .unwrap(),
                store: from_value(json!({"bucket": "b", "encryption": {"identity": {"name": "key"}}})).unwrap(),
                work,
            };
            of_executor(&task).into_iter().filter_map(|(volume, _)| volume.secret?.secret_name).collect::<Vec<_>>()
        };
        let verify = |depth| Work::Verify { backup: "b".into(), url: String::new(), major: 18, depth, jobs: None };
        assert_eq!(secrets(Work::Backup(Default::default())), ["reader"]);
        assert_eq!(
            secrets(Work::Restore { url: String::new(), spec: Default::default() }),
            ["reader", "writer", "key"]
        );
        assert_eq!(secrets(verify(Depth::Full)), ["key"]);
        assert!(
            secrets(verify(Depth::Quick)).is_empty()
                && secrets(Work::Chore(Chore::Delete { url: String::new() })).is_empty()
        );
    }
}
