//! The objects that a cluster is made of, apart from its Secrets.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::ResourceExt;
use pg_api::cluster::names::{
    self as ours, AGENT_PORT, ANNOTATION_RESTART, CONTAINER, LABEL_CLUSTER, LABEL_ROLE, mounts,
};
use pg_api::cluster::{AntiAffinity, MAX_INSTANCES, Setup};
use pg_api::roles::rule;
use pg_api::{PostgresCluster, names, pod, task};
use serde_json::{Value, json};

use crate::job;

/// On a pod: a hash of all that it was made from.
pub const ANNOTATION_TEMPLATE: &str = "kubectl-pg.dev/template";
const VOLUME: &str = "kubectl-pg";
pub const TLS_VOLUME: &str = "tls";
const RESTORE_VOLUME: &str = "restore";
const PROGRAM: &str = "/kubectl-pg/pg-instance";

/// Changes to what has this wake the cluster, and it goes with the cluster.
pub fn metadata(cluster: &PostgresCluster, name: String) -> Value {
    let mut metadata = json!(job::metadata(name, "cluster", cluster, cluster));
    metadata["labels"][LABEL_CLUSTER] = json!(cluster.name_any());
    metadata
}

fn named(cluster: &PostgresCluster, suffix: &str) -> Value {
    metadata(cluster, cluster.name_any() + suffix)
}

fn selector(cluster: &PostgresCluster) -> Value {
    json!({LABEL_CLUSTER: cluster.name_any(), names::LABEL_RUN_KIND: "cluster"})
}

/// The DNS name of one of its Services, by the end of that one's name.
pub fn host(cluster: &PostgresCluster, suffix: &str) -> String {
    format!(
        "{}{suffix}.{}.svc",
        cluster.name_any(),
        cluster.namespace().unwrap_or_default()
    )
}

pub fn tls_secret(cluster: &PostgresCluster) -> String {
    cluster
        .spec
        .tls_secret
        .clone()
        .unwrap_or(cluster.name_any() + "-tls")
}

pub fn leases(cluster: &PostgresCluster) -> Vec<String> {
    let name = &cluster.name_any();
    (0..MAX_INSTANCES)
        .map(|ordinal| ours::report_lease(name, ordinal))
        .chain([ours::primary_lease(name)])
        .collect()
}

/// The instances' ServiceAccount, Role and RoleBinding.
pub fn access(cluster: &PostgresCluster) -> [Value; 3] {
    let (metadata, only) = (named(cluster, "-pg-instance"), |rule, names| PolicyRule {
        resource_names: Some(names),
        ..rule
    });
    let rules = [
        only(
            rule(names::GROUP, &["postgresclusters"], &["get"]),
            vec![cluster.name_any()],
        ),
        rule("coordination.k8s.io", &["leases"], &["list"]),
        only(
            rule("coordination.k8s.io", &["leases"], &["patch"]),
            leases(cluster),
        ),
    ];
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": metadata["name"]});
    let subject = json!({"kind": "ServiceAccount", "name": metadata["name"], "namespace": metadata["namespace"]});
    [
        json!({"metadata": metadata}),
        json!({"metadata": metadata, "rules": rules}),
        json!({"metadata": metadata, "roleRef": role, "subjects": [subject]}),
    ]
}

/// `NAME-rw` leads to one pod by its name, so that it moves in one write, and does not wait for a probe.
pub fn services(cluster: &PostgresCluster, primary: &str) -> [Value; 3] {
    let service = |suffix, also: Option<(&str, &str)>, mut spec: Value| {
        (spec["selector"], spec["ports"]) = (
            selector(cluster),
            json!([{"name": "postgres", "port": 5432, "targetPort": 5432, "protocol": "TCP"}]),
        );
        if let Some((label, value)) = also {
            spec["selector"][label] = json!(value);
        }
        json!({"metadata": named(cluster, suffix), "spec": spec})
    };
    [
        service(
            "-rw",
            Some(("statefulset.kubernetes.io/pod-name", primary)),
            json!({"publishNotReadyAddresses": true}),
        ),
        service(
            "-ro",
            (cluster.spec.instances > 1).then_some((LABEL_ROLE, "replica")),
            json!({}),
        ),
        service(
            "-pods",
            None,
            json!({"clusterIP": "None", "publishNotReadyAddresses": true}),
        ),
    ]
}

pub fn disruption_budget(cluster: &PostgresCluster) -> Value {
    let spec = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": selector(cluster)}});
    json!({"metadata": named(cluster, ""), "spec": spec})
}

/// A StatefulSet's claim template can never change, so it keeps the `size` that it was made with.
pub fn stateful_set(
    cluster: &PostgresCluster,
    replicas: i32,
    size: &str,
    own_image: &str,
) -> Value {
    let metadata = named(cluster, "");
    let claim = json!({
        "metadata": {"name": VOLUME, "annotations": metadata["annotations"]},
        "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": cluster.spec.storage_class_name, "resources": {"requests": {"storage": size}}},
    });
    json!({"metadata": metadata, "spec": {
        "replicas": replicas,
        "serviceName": cluster.name_any() + "-pods",
        // The instances find their own order, and the controller restarts them with the primary last.
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},
        "selector": {"matchLabels": selector(cluster)},
        "template": template(cluster, own_image),
        "volumeClaimTemplates": [claim],
    }})
}

pub fn template(cluster: &PostgresCluster, own_image: &str) -> Value {
    let (name, spec, user) = (
        cluster.name_any(),
        &cluster.spec,
        Some(cluster.spec.run_as_user.unwrap_or(999)).filter(|&id| id > 0),
    );
    let own = job::metadata(String::new(), "cluster", cluster, cluster);
    let mut template = json!(job::pod::template(&spec.pod, &own, Default::default()));
    template["metadata"]["labels"][LABEL_CLUSTER] = json!(name);
    let in_memory = |volume| json!({"name": volume, "emptyDir": {"medium": "Memory"}});
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": selector(cluster)}});
    let pod = &mut template["spec"];
    (pod["restartPolicy"], pod["serviceAccountName"]) =
        (json!("Always"), json!(format!("{name}-pg-instance")));
    let security = &mut pod["securityContext"];
    (
        security["runAsUser"],
        security["runAsGroup"],
        security["fsGroup"],
    ) = (json!(user), json!(user), json!(user));
    security["fsGroupChangePolicy"] = json!("OnRootMismatch");
    pod["affinity"]["podAntiAffinity"] = match spec.anti_affinity {
        AntiAffinity::Preferred => {
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]})
        }
        AntiAffinity::Required => {
            json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]})
        }
    };
    pod["volumes"] = json!([
        {"name": "program", "emptyDir": {}}, in_memory("run"), in_memory("shm"), {"name": "tmp", "emptyDir": {}},
        secret("app", &format!("{name}-app"), &["password", "dbname"]),
        secret("superuser", &format!("{name}-superuser"), &["password", ours::REPLICATION_PASSWORD]),
        secret(RESTORE_VOLUME, &ours::restore_secret(&name), &["password"]),
        secret(TLS_VOLUME, &tls_secret(cluster), &tls_keys(cluster)),
    ]);
    let server = server(cluster);
    pod["initContainers"] = json!([{
        "name": "copy-pg-instance", "image": own_image, "command": ["pg-instance", "copy-to", PROGRAM],
        "resources": server["resources"], "securityContext": server["securityContext"],
        "volumeMounts": [{"name": "program", "mountPath": "/kubectl-pg"}],
    }]);
    pod["containers"] = json!([server]);
    let digest = names::digest(
        &json!([template, cluster.annotations().get(ANNOTATION_RESTART)]).to_string(),
        16,
    );
    template["metadata"]["annotations"][ANNOTATION_TEMPLATE] = json!(digest);
    template
}

/// Only these keys are mounted. They are optional so that the pod starts, and the instance says which one is missing.
fn secret(volume: &str, name: &str, keys: &[&str]) -> Value {
    let items = Vec::from_iter(keys.iter().map(|key| json!({"key": key, "path": key})));
    json!({"name": volume, "secret": {"secretName": name, "items": items, "optional": true, "defaultMode": 0o440}})
}

/// The certificate, its key, and any other file of the Secret that a parameter such as ssl_ca_file names.
fn tls_keys(cluster: &PostgresCluster) -> Vec<&str> {
    let folder = format!("{}/", mounts::TLS);
    let named = cluster
        .spec
        .parameters
        .values()
        .filter_map(|value| value.strip_prefix(&folder));
    let is_a_key = |key: &&str| {
        key.starts_with(char::is_alphanumeric)
            && key
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
    };
    let keys = BTreeSet::from_iter(
        ["tls.crt", "tls.key"]
            .into_iter()
            .chain(named.filter(is_a_key)),
    );
    keys.into_iter().collect()
}

/// False for the pod of an earlier release, which does not make the role of restores.
pub fn has_restore_login(pod: &Pod) -> bool {
    pod.spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten())
        .any(|volume| volume.name == RESTORE_VOLUME)
}

fn server(cluster: &PostgresCluster) -> Value {
    let spec = &cluster.spec;
    let setup = Setup {
        cluster: cluster.name_any(),
        uid: cluster.uid().unwrap_or_default(),
        database: spec
            .from_backup
            .is_none()
            .then(|| spec.database.clone().unwrap_or(ours::APP_ROLE.into())),
        parameters: spec.parameters.clone(),
    };
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let probe = |path, seconds| json!({"httpGet": {"path": path, "port": AGENT_PORT}, "periodSeconds": seconds, "timeoutSeconds": 3});
    let mounts = [
        (VOLUME, mounts::VOLUME),
        ("program", "/kubectl-pg"),
        ("run", mounts::RUN),
        ("shm", "/dev/shm"),
        ("tmp", "/tmp"),
        ("app", mounts::APP),
        ("superuser", mounts::SUPERUSER),
        (RESTORE_VOLUME, mounts::RESTORE),
        (TLS_VOLUME, mounts::TLS),
    ];
    json!({
        "name": CONTAINER,
        "image": spec.image(),
        "command": [PROGRAM],
        "env": [
            {"name": ours::SETUP_VARIABLE, "value": task::to_variable(&setup)},
            {"name": "PGHOST", "value": mounts::RUN}, {"name": "PGUSER", "value": "postgres"},
            field("POD_NAME", "metadata.name"), field("POD_UID", "metadata.uid"), field("POD_IP", "status.podIP"),
        ],
        "ports": [{"name": "postgres", "containerPort": 5432}, {"name": "agent", "containerPort": AGENT_PORT}],
        "readinessProbe": probe("/readyz", 1),
        "livenessProbe": probe("/healthz", 20),
        "resources": job::pod::resources(spec.pod.resources.as_ref(), ["256Mi", "1Gi"]),
        "securityContext": pod::container_security(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts.map(|(name, path)| json!({"name": name, "mountPath": path})),
    })
}

/// Who a restore into the cluster logs in as.
#[derive(Debug, PartialEq)]
pub enum RestoreLogin<'a> {
    /// The superuser, who fills a new cluster with a backup of this connection and all its roles.
    FirstRestore(&'a str),
    /// The role that is no superuser.
    Limited,
    /// Whom the admin has chosen, or else the superuser.
    Unmanaged,
}

/// What it leaves out, such as `restore.allow`, is the admin's to set.
pub fn connection(cluster: &PostgresCluster, login: &RestoreLogin) -> Value {
    let (name, spec) = (cluster.name_any(), &cluster.spec);
    let replicas = cluster
        .wanted()
        .into_iter()
        .rev()
        .filter(|_| spec.instances > 1)
        .map(|pod| format!("{pod}.{}", host(cluster, "-pods")));
    let mut connection = json!({
        "host": host(cluster, "-rw"),
        "replicas": Some(Vec::from_iter(replicas)).filter(|all| !all.is_empty()),
        "secret": {"name": format!("{name}-superuser")},
        "tls": if spec.tls_secret.is_some() { json!({"mode": "require"}) } else { json!({"mode": "verify-full", "ca": {"name": tls_secret(cluster)}}) },
        "verification": {"image": spec.image(), "runAsUser": spec.run_as_user},
    });
    connection["restore"] = match login {
        RestoreLogin::FirstRestore(source) => json!({"from": [name, source], "roles": "Whole"}),
        RestoreLogin::Limited => json!({"secret": {"name": ours::restore_secret(&name)}}),
        RestoreLogin::Unmanaged => Value::Null,
    };
    json!({"metadata": named(cluster, ""), "spec": connection})
}

pub fn schedule(cluster: &PostgresCluster, cron: &str, store: &str) -> Value {
    let backup = json!({"connection": cluster.name_any(), "store": store, "allDatabases": true, "incremental": true});
    json!({"metadata": named(cluster, ""), "spec": {"cron": cron, "backup": backup, "retention": cluster.spec.backup_retention}})
}
