//! The objects that install the controller: the one source of `kubectl pg install` and of the files in `manifests/`.

use pg_api::names::{self, CONTROLLER, EXECUTOR_ACCOUNT, GROUP, SYSTEM_NAMESPACE};
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io";
const CONTROLLER_ROLE: &str = "kubectl-pg-controller";
/// Selects the controller's pods.
pub const CONTROLLER_LABEL: (&str, &str) = ("app.kubernetes.io/name", CONTROLLER);

/// Everything, in an order in which it can be applied.
pub fn objects(image: &str) -> Vec<Value> {
    [pg_api::crd::all(), vec![namespace()], rbac(), vec![deployment(image)]].concat()
}

/// A stream of YAML documents.
pub fn to_yaml(objects: &[Value]) -> Result<String, String> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    Ok(documents.map_err(|error| error.to_string())?.join("---\n"))
}

fn metadata(name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "labels": {"app.kubernetes.io/part-of": names::MANAGED_BY}});
    if let Some(namespace) = namespace {
        metadata["namespace"] = json!(namespace);
    }
    metadata
}

pub fn namespace() -> Value {
    let mut metadata = metadata(SYSTEM_NAMESPACE, None);
    metadata["labels"]["pod-security.kubernetes.io/enforce"] = json!("restricted");
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn named_rule(group: &str, resource: &str, name: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": verbs})
}

fn cluster_role(name: &str, rules: &[Value]) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata(name, None), "rules": rules})
}

pub fn rbac() -> Vec<Value> {
    let run_status = rule(GROUP, &["backups/status", "restores/status"], &["patch"]);
    let controller = [
        rule(GROUP, &["postgresconnections", "backupstores", "backups", "restores"], &["get", "list", "watch"]),
        rule(GROUP, &["postgresconnections/status", "backupstores/status"], &["patch"]),
        run_status.clone(),
        // Needed for an owner reference that blocks its owner's deletion.
        rule(GROUP, &["backups/finalizers", "restores/finalizers"], &["update"]),
        rule("batch", &["jobs"], &["get", "list", "watch", "create", "patch", "delete"]),
        rule("", &["pods"], &["list", "watch"]),
        // Only Events tell of a Secret that cannot be mounted, or of a quota that refused a pod.
        rule("", &["events"], &["list", "create"]),
        named_rule("", "serviceaccounts", EXECUTOR_ACCOUNT, &["create", "patch"]),
        rule(RBAC, &["rolebindings"], &["create", "patch"]),
        named_rule(RBAC, "clusterroles", EXECUTOR_ACCOUNT, &["bind"]),
        // Its UID is the installation's identity.
        named_rule("", "namespaces", "kube-system", &["get"]),
    ];
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(CONTROLLER, Some(SYSTEM_NAMESPACE))}),
        cluster_role(CONTROLLER_ROLE, &controller),
        cluster_role(EXECUTOR_ACCOUNT, &[rule(GROUP, &["backups", "restores"], &["get"]), run_status]),
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": metadata(CONTROLLER_ROLE, None),
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": CONTROLLER_ROLE},
            "subjects": [{"kind": "ServiceAccount", "name": CONTROLLER, "namespace": SYSTEM_NAMESPACE}],
        }),
    ]
}

pub fn deployment(image: &str) -> Value {
    let labels = json!({CONTROLLER_LABEL.0: CONTROLLER_LABEL.1});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(CONTROLLER, Some(SYSTEM_NAMESPACE)),
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "serviceAccountName": CONTROLLER,
                    "nodeSelector": {"kubernetes.io/os": "linux"},
                    "securityContext": pg_api::pod::pod_security(),
                    "containers": [{
                        "name": "controller",
                        "image": image,
                        "command": [CONTROLLER],
                        "args": [format!("--executor-image={image}")],
                        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
                        "securityContext": pg_api::pod::container_security(),
                        "terminationMessagePolicy": "FallbackToLogsOnError",
                    }],
                },
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_role_has_a_wildcard_or_can_read_a_secret() {
        let roles = json!(rbac()).to_string();
        assert!(roles.contains("backups/status"));
        assert!(!roles.contains('*') && !roles.contains("secrets"), "{roles}");
    }
}
