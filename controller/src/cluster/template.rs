//! The pod template of a cluster's instances.
//!
//! Any change to what this module builds changes the template's digest. An upgrade of the
//! controller then restarts every instance of every cluster.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    Affinity, Container, ContainerPort, EmptyDirVolumeSource, HTTPGetAction, KeyToPath, Pod,
    PodAffinityTerm, PodAntiAffinity, PodSecurityContext, PodSpec, PodTemplateSpec, Probe,
    ProjectedVolumeSource, SecretProjection, SecretVolumeSource, Volume, VolumeMount,
    VolumeProjection, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use pg_api::cluster::names::{
    AGENT_PORT, ANNOTATION_RESTART, APP_ROLE, CONTAINER, DATA_VOLUME, DEFAULT_USER,
    REPLICATION_PASSWORD, SETUP_VARIABLE, mounts, restore_secret,
};
use pg_api::cluster::parameters::reload;
use pg_api::cluster::{AntiAffinity, Setup};
use pg_api::pod::{container_security, pod_security};
use pg_api::{PostgresCluster, names, task};
use serde_json::json;

use super::metadata::{self, suffix};
use crate::job::pod::{self, SERVER_MEMORY, field_variable, variable};

/// On a pod template and its pods: the digest of the template.
pub const ANNOTATION_TEMPLATE: &str = "kubectl-pg.dev/template";
pub const POSTGRES_PORT: i32 = 5432;

pub const TLS_VOLUME: &str = "tls";
const ROLES_VOLUME: &str = "roles";
const RESTORE_VOLUME: &str = "restore";
/// An init container copies `pg-instance` here, so that it runs in any PostgreSQL image.
const PROGRAM_VOLUME: &str = "program";
const PROGRAM_FOLDER: &str = "/kubectl-pg";
const PROGRAM: &str = "/kubectl-pg/pg-instance";

/// `own_image` is the controller's image, which has `pg-instance`.
pub fn build(cluster: &PostgresCluster, own_image: &str) -> PodTemplateSpec {
    let mut template = without_digest(cluster, own_image);
    let digest = compute_digest(cluster, own_image);
    let metadata = template.metadata.get_or_insert_default();
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(ANNOTATION_TEMPLATE.into(), digest);
    template
}

fn without_digest(cluster: &PostgresCluster, own_image: &str) -> PodTemplateSpec {
    let server = server(cluster);
    let spec = PodSpec {
        service_account_name: Some(cluster.name_any() + suffix::ACCOUNT),
        security_context: Some(security(cluster)),
        affinity: Some(affinity(cluster)),
        volumes: Some(volumes(cluster)),
        init_containers: Some(vec![copy_program(&server, own_image)]),
        containers: vec![server],
        ..Default::default()
    };
    let ours = metadata::named(cluster, cluster.name_any());
    let mut template = pod::template(&cluster.spec.pod, &ours, spec);
    template.spec.get_or_insert_default().restart_policy = Some("Always".into());

    template
}

/// The restart annotation is part of the digest, so that a new value of it restarts the pods. The
/// parameters that a server can reload are not.
pub fn compute_digest(cluster: &PostgresCluster, own_image: &str) -> String {
    let mut at_start = cluster.clone();
    at_start.spec.parameters = reload::fixed_at_start(&cluster.spec.parameters);
    let template = without_digest(&at_start, own_image);
    let restart = cluster.annotations().get(ANNOTATION_RESTART);
    names::digest(&json!([template, restart]).to_string(), 16)
}

/// The digest that [`build`] gave this template.
pub fn digest(template: &PodTemplateSpec) -> Option<&str> {
    let annotations = template.metadata.as_ref()?.annotations.as_ref()?;
    annotations.get(ANNOTATION_TEMPLATE).map(String::as_str)
}

pub fn digest_of_pod(pod: &Pod) -> Option<&str> {
    pod.annotations()
        .get(ANNOTATION_TEMPLATE)
        .map(String::as_str)
}

/// False for a pod from an earlier release, which does not create the role for restores.
pub fn has_restore_login(pod: &Pod) -> bool {
    let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes);
    volumes
        .flatten()
        .any(|volume| volume.name == RESTORE_VOLUME)
}

fn security(cluster: &PostgresCluster) -> PodSecurityContext {
    let id = cluster.spec.run_as_user.unwrap_or(DEFAULT_USER);
    // 0 leaves the choice of the user to the platform.
    let user = (id > 0).then_some(id);
    PodSecurityContext {
        run_as_user: user,
        run_as_group: user,
        fs_group: user,
        fs_group_change_policy: Some("OnRootMismatch".into()),
        ..pod_security()
    }
}

fn affinity(cluster: &PostgresCluster) -> Affinity {
    let in_the_same = |topology_key: &str| PodAffinityTerm {
        topology_key: topology_key.into(),
        label_selector: Some(metadata::pod_selector(cluster)),
        ..Default::default()
    };
    let weighted = |pod_affinity_term| WeightedPodAffinityTerm {
        weight: 100,
        pod_affinity_term,
    };

    let node = in_the_same("kubernetes.io/hostname");
    let mut preferred = vec![weighted(in_the_same("topology.kubernetes.io/zone"))];
    let mut required = None;
    match cluster.spec.anti_affinity {
        AntiAffinity::Preferred => preferred.push(weighted(node)),
        AntiAffinity::Required => required = Some(vec![node]),
    }
    let avoid = PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(preferred),
        required_during_scheduling_ignored_during_execution: required,
    };
    Affinity {
        pod_anti_affinity: Some(avoid),
        ..Default::default()
    }
}

fn volumes(cluster: &PostgresCluster) -> Vec<Volume> {
    let name = cluster.name_any();
    let app = name.clone() + suffix::APP_SECRET;
    let superuser = name.clone() + suffix::SUPERUSER_SECRET;
    let tls = metadata::tls_secret_name(cluster);
    let mut volumes = vec![
        empty_dir(PROGRAM_VOLUME, None),
        empty_dir("run", Some("Memory")),
        empty_dir("shm", Some("Memory")),
        empty_dir("tmp", None),
        secret("app", app, &["password", "dbname"]),
        secret("superuser", superuser, &["password", REPLICATION_PASSWORD]),
        secret(RESTORE_VOLUME, restore_secret(&name), &["password"]),
        secret(TLS_VOLUME, tls, &tls_keys(cluster)),
    ];
    volumes.extend(passwords_of_roles(cluster));
    volumes
}

/// Each password is in a file with the name of its Secret.
fn passwords_of_roles(cluster: &PostgresCluster) -> Option<Volume> {
    let roles = cluster.spec.roles.values();
    let secrets = BTreeSet::from_iter(roles.filter_map(|role| role.password_secret.as_ref()));
    let source = |name: &&String| {
        let password = KeyToPath {
            key: "password".into(),
            path: name.to_string(),
            mode: None,
        };
        let secret = SecretProjection {
            name: name.to_string(),
            items: Some(vec![password]),
            optional: Some(true),
        };
        VolumeProjection {
            secret: Some(secret),
            ..Default::default()
        }
    };
    (!secrets.is_empty()).then(|| Volume {
        name: ROLES_VOLUME.into(),
        projected: Some(ProjectedVolumeSource {
            sources: Some(secrets.iter().map(source).collect()),
            default_mode: Some(0o440),
        }),
        ..Default::default()
    })
}

pub fn empty_dir(name: &str, medium: Option<&str>) -> Volume {
    Volume {
        name: name.into(),
        empty_dir: Some(EmptyDirVolumeSource {
            medium: medium.map(String::from),
            size_limit: None,
        }),
        ..Default::default()
    }
}

/// Mounts only these keys. They are optional, so that the pod starts and the instance can report
/// which one is missing.
fn secret(volume: &str, secret_name: String, keys: &[&str]) -> Volume {
    let items = keys.iter().map(|&key| KeyToPath {
        key: key.into(),
        path: key.into(),
        mode: None,
    });
    Volume {
        name: volume.into(),
        secret: Some(SecretVolumeSource {
            secret_name: Some(secret_name),
            items: Some(items.collect()),
            optional: Some(true),
            default_mode: Some(0o440),
        }),
        ..Default::default()
    }
}

/// The certificate, its key, and any other file of the Secret that a parameter such as ssl_ca_file
/// names.
fn tls_keys(cluster: &PostgresCluster) -> Vec<&str> {
    let folder = format!("{}/", mounts::TLS);
    let values = cluster.spec.parameters.values();
    let files = values.filter_map(|value| value.strip_prefix(&folder));
    let mut keys = BTreeSet::from(["tls.crt", "tls.key"]);
    keys.extend(files.filter(|file| is_secret_key(file)));
    keys.into_iter().collect()
}

fn is_secret_key(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed)
}

fn copy_program(server: &Container, own_image: &str) -> Container {
    let command = ["pg-instance", "copy-to", PROGRAM];
    Container {
        name: "copy-pg-instance".into(),
        image: Some(own_image.into()),
        command: Some(command.map(String::from).into()),
        resources: server.resources.clone(),
        security_context: server.security_context.clone(),
        volume_mounts: Some(vec![mount(PROGRAM_VOLUME, PROGRAM_FOLDER)]),
        ..Default::default()
    }
}

fn server(cluster: &PostgresCluster) -> Container {
    let spec = &cluster.spec;
    Container {
        name: CONTAINER.into(),
        image: Some(spec.image()),
        command: Some(vec![PROGRAM.into()]),
        env: Some(vec![
            variable(SETUP_VARIABLE, task::to_variable(&setup(cluster))),
            variable("PGHOST", mounts::RUN),
            variable("PGUSER", "postgres"),
            field_variable("POD_NAME", "metadata.name"),
            field_variable("POD_UID", "metadata.uid"),
            field_variable("POD_IP", "status.podIP"),
        ]),
        ports: Some(vec![
            port("postgres", POSTGRES_PORT),
            port("agent", AGENT_PORT.into()),
        ]),
        readiness_probe: Some(probe("/readyz", 1)),
        liveness_probe: Some(probe("/healthz", 20)),
        resources: Some(pod::resources(spec.pod.resources.as_ref(), SERVER_MEMORY)),
        security_context: Some(container_security()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(volume_mounts(cluster)),
        ..Default::default()
    }
}

fn volume_mounts(cluster: &PostgresCluster) -> Vec<VolumeMount> {
    let mut all = vec![
        mount(DATA_VOLUME, mounts::VOLUME),
        mount(PROGRAM_VOLUME, PROGRAM_FOLDER),
        mount("run", mounts::RUN),
        mount("shm", "/dev/shm"),
        mount("tmp", "/tmp"),
        mount("app", mounts::APP),
        mount("superuser", mounts::SUPERUSER),
        mount(RESTORE_VOLUME, mounts::RESTORE),
        mount(TLS_VOLUME, mounts::TLS),
    ];
    all.extend(passwords_of_roles(cluster).map(|_| mount(ROLES_VOLUME, mounts::ROLES)));
    all
}

fn setup(cluster: &PostgresCluster) -> Setup {
    let spec = &cluster.spec;
    // A restore or a recovery brings the databases.
    let database =
        (!spec.begins_with_data()).then(|| spec.database.clone().unwrap_or(APP_ROLE.into()));
    Setup {
        cluster: cluster.name_any(),
        uid: cluster.uid().unwrap_or_default(),
        database,
        parameters: spec.parameters.clone(),
        is_recovered: spec.recovery.is_some(),
    }
}

fn port(name: &str, number: i32) -> ContainerPort {
    ContainerPort {
        name: Some(name.into()),
        container_port: number,
        ..Default::default()
    }
}

fn probe(path: &str, period_seconds: i32) -> Probe {
    Probe {
        http_get: Some(HTTPGetAction {
            path: Some(path.into()),
            port: IntOrString::Int(AGENT_PORT.into()),
            ..Default::default()
        }),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(3),
        ..Default::default()
    }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn cluster(mut spec: Value) -> PostgresCluster {
        spec["version"] = json!("18");
        spec["pod"]["image"] = json!("postgres:18");
        spec["storageSize"] = json!("1Gi");
        let metadata = json!({"name": "db", "namespace": "n", "uid": "u"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn digest_of(cluster: &PostgresCluster) -> String {
        digest(&build(cluster, "ours")).unwrap().into()
    }

    /// If this fails, an upgrade restarts the instances even if the image stays the same. Change
    /// the digests only if the pods must really change.
    #[test]
    fn the_digest_of_an_unchanged_cluster_stays_the_same() {
        let any_user = cluster(json!({"runAsUser": 0}));
        let customized = cluster(json!({
            "antiAffinity": "Required",
            "fromBackup": "b",
            "tlsSecret": "own",
            "parameters": {"work_mem": "8MB"},
            "pod": {"labels": {"team": "a"}, "resources": {"limits": {"cpu": 2}}},
        }));
        let digests = [cluster(json!({})), any_user, customized].map(|one| digest_of(&one));
        assert_eq!(
            digests,
            ["1d203b2f6bfbdfaf", "f93303a18f02c263", "724c98e8c8c1f3aa"]
        );
    }

    #[test]
    fn only_a_parameter_that_needs_a_restart_changes_the_digest() {
        let with = |parameters| digest_of(&cluster(json!({"parameters": parameters})));
        assert_eq!(with(json!({"work_mem": "8MB"})), with(json!({})));
        assert_ne!(with(json!({"max_connections": "80"})), with(json!({})));
    }

    #[test]
    fn the_restart_annotation_changes_the_digest() {
        let mut cluster = cluster(json!({}));
        let before = digest_of(&cluster);
        let annotations = cluster.annotations_mut();
        annotations.insert(ANNOTATION_RESTART.into(), "1".into());
        assert_ne!(digest_of(&cluster), before);
    }

    #[test]
    fn a_file_of_the_tls_secret_that_a_parameter_names_is_mounted() {
        let volumes = |spec| json!(volumes(&cluster(spec))).to_string();
        assert!(!volumes(json!({})).contains("ca.crt"));
        let parameters = json!({"ssl_ca_file": "/run/kubectl-pg/tls/ca.crt"});
        assert!(volumes(json!({"parameters": parameters})).contains("ca.crt"));
    }
}
