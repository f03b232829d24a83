//! The RBAC objects: the controller's permissions, and the roles for users.

use k8s_openapi::api::rbac::v1::PolicyRule;
use pg_api::names::{CONTROLLER, CREATOR_ACCOUNT, EXECUTOR_ACCOUNT, GROUP, SYSTEM_NAMESPACE};
use pg_api::rbac::rule;
use serde_json::{Value, json};

use crate::metadata::metadata;

const RBAC: &str = "rbac.authorization.k8s.io";
const CONTROLLER_ROLE: &str = "kubectl-pg-controller";
const SETTINGS: &[&str] = &["postgresconnections", "backupstores"];
const WORK: &[&str] = &["backups", "restores", "backupschedules", "walarchives"];
const CLUSTERS: &str = "postgresclusters";
const POLICIES: &str = "backuppolicies";
const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["create", "update", "patch", "delete"];

/// Limits a rule to the objects of these names.
fn named(rule: PolicyRule, names: &[&str]) -> PolicyRule {
    PolicyRule {
        resource_names: Some(names.iter().map(ToString::to_string).collect()),
        ..rule
    }
}

/// A Role, or a ClusterRole if there is no namespace.
fn role(name: &str, namespace: Option<&str>, rules: &[PolicyRule]) -> Value {
    let kind = if namespace.is_some() {
        "Role"
    } else {
        "ClusterRole"
    };
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": kind,
        "metadata": metadata(name, namespace),
        "rules": rules,
    })
}

/// A role, and its binding to the controller's ServiceAccount.
fn role_for_controller(name: &str, namespace: Option<&str>, rules: &[PolicyRule]) -> Vec<Value> {
    let role = role(name, namespace, rules);
    let binding = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": format!("{}Binding", role["kind"].as_str().unwrap_or_default()),
        "metadata": metadata(name, namespace),
        "roleRef": {"apiGroup": RBAC, "kind": role["kind"], "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": CONTROLLER, "namespace": SYSTEM_NAMESPACE}],
    });
    vec![role, binding]
}

/// What the controller needs for backups and restores. Kubernetes lets it grant only what it has,
/// so this includes all that it grants to Jobs.
fn backup_rules() -> Vec<PolicyRule> {
    let resources = [SETTINGS, WORK].concat();
    let subresources = |subresource: &str, verb| {
        let paths: Vec<_> = resources
            .iter()
            .map(|resource| format!("{resource}/{subresource}"))
            .collect();
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        rule(GROUP, &paths, &[verb])
    };
    let accounts = [EXECUTOR_ACCOUNT, CREATOR_ACCOUNT];
    vec![
        rule(GROUP, &resources, READ),
        rule(GROUP, &["backups"], &["create", "patch", "delete"]),
        rule(GROUP, &["restores"], &["create", "delete"]),
        // An archive has a finalizer, a schedule for its base backups, and a Deployment.
        rule(GROUP, &["walarchives"], &["patch"]),
        rule(GROUP, &["backupschedules"], &["create", "patch", "delete"]),
        rule(
            "apps",
            &["deployments"],
            &["get", "list", "watch", "create", "patch", "delete"],
        ),
        subresources("status", "patch"),
        // Needed for an owner reference that blocks its owner's deletion.
        subresources("finalizers", "update"),
        rule(
            "batch",
            &["jobs", "cronjobs"],
            &["get", "list", "watch", "create", "patch", "delete"],
        ),
        rule("", &["pods", "limitranges"], &["list", "watch"]),
        // Only Events show that a Secret cannot be mounted, or that a quota refused a pod.
        rule("", &["events"], &["list", "create"]),
        // A pod that gets the installation's pull Secret must also name those of its account.
        rule("", &["serviceaccounts"], &["get"]),
        named(
            rule("", &["serviceaccounts"], &["create", "patch"]),
            &accounts,
        ),
        named(
            rule(RBAC, &["roles"], &["get", "create", "patch"]),
            &accounts,
        ),
        rule(RBAC, &["rolebindings"], &["create", "patch"]),
    ]
}

/// What the controller also needs for PostgresClusters, including all that it grants to instances.
fn cluster_rules() -> Vec<PolicyRule> {
    // Setting an object's owner needs the right to delete it.
    let watch_and_manage: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
    let manage: &[&str] = &["get", "create", "patch", "delete"];
    vec![
        rule(GROUP, &[CLUSTERS], &["get", "list", "watch", "patch"]),
        rule(GROUP, &["postgresclusters/status"], &["patch"]),
        rule(GROUP, &["postgresclusters/finalizers"], &["update"]),
        rule(
            GROUP,
            &["postgresconnections", "walarchives", "restores"],
            manage,
        ),
        rule("apps", &["statefulsets"], watch_and_manage),
        rule("coordination.k8s.io", &["leases"], watch_and_manage),
        rule("", &["services"], watch_and_manage),
        rule("policy", &["poddisruptionbudgets"], manage),
        rule("", &["serviceaccounts"], manage),
        rule(RBAC, &["roles", "rolebindings"], manage),
        rule("", &["persistentvolumeclaims"], watch_and_manage),
        rule("", &["pods"], &["patch", "delete"]),
        // Neither verb reveals the content of a Secret.
        rule("", &["secrets"], &["create", "delete"]),
    ]
}

/// What a controller that watches all namespaces also needs, for BackupPolicies.
pub fn policy_rules() -> Vec<PolicyRule> {
    vec![
        rule(GROUP, &[POLICIES], READ),
        rule(GROUP, &["backuppolicies/status"], &["patch"]),
        rule("", &["namespaces"], &["list", "watch"]),
        rule(GROUP, &["backupstores"], &["create", "patch"]),
        rule(GROUP, &["walarchives"], &["create", "delete"]),
    ]
}

/// What the controller needs in each namespace that it watches.
pub fn watch_rules(backups_only: bool) -> Vec<PolicyRule> {
    let mut rules = backup_rules();
    if !backups_only {
        rules.extend(cluster_rules());
    }
    rules
}

/// What the controller needs in its own namespace, mainly for leader election.
pub fn leader_rules() -> Vec<PolicyRule> {
    let leases = |verbs| rule("coordination.k8s.io", &["leases"], verbs);
    vec![
        leases(&["create"]),
        named(leases(&["get", "update", "patch"]), &[CONTROLLER]),
        // The namespace's UID is the installation's ID.
        named(rule("", &["namespaces"], &["get"]), &[SYSTEM_NAMESPACE]),
        // The controller reads its own pod to learn its image.
        rule("", &["pods"], &["get"]),
    ]
}

/// The controller's ServiceAccount, and its role in its own namespace.
pub fn system_namespace_objects() -> Vec<Value> {
    let namespace = Some(SYSTEM_NAMESPACE);
    let mut objects = vec![json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": metadata(CONTROLLER, namespace),
    })];
    objects.extend(role_for_controller(
        "kubectl-pg-leader",
        namespace,
        &leader_rules(),
    ));
    objects
}

/// The controller's role and binding for one watched namespace, or for all namespaces.
pub fn watch_role(namespace: Option<&str>, backups_only: bool) -> Vec<Value> {
    let mut rules = watch_rules(backups_only);
    if namespace.is_none() {
        rules.extend(policy_rules());
    }
    role_for_controller(CONTROLLER_ROLE, namespace, &rules)
}

/// All RBAC objects of the controller. If `watch` lists namespaces, it gets no ClusterRole.
pub fn controller_objects(watch: &[String], backups_only: bool) -> Vec<Value> {
    let mut objects = system_namespace_objects();
    if watch.is_empty() {
        objects.extend(watch_role(None, backups_only));
    }
    for namespace in watch {
        objects.extend(watch_role(Some(namespace), backups_only));
    }
    objects
}

/// The ClusterRoles that an admin can bind to users. None allows reading pods or their logs,
/// because RBAC cannot limit that to our own pods.
pub fn user_roles(backups_only: bool) -> Vec<Value> {
    let clusters: &[&str] = if backups_only {
        &[]
    } else {
        &[CLUSTERS, "postgresclusters/scale"]
    };
    let viewer = vec![
        rule(
            GROUP,
            &[SETTINGS, WORK, clusters, &[POLICIES]].concat(),
            READ,
        ),
        rule("", &["events"], &["list"]),
    ];
    let mut operator = viewer.clone();
    operator.push(rule(GROUP, WORK, WRITE));
    let mut admin = operator.clone();
    // Policies are cluster-wide, so a binding in a namespace gives no right to them.
    admin.push(rule(
        GROUP,
        &[SETTINGS, clusters, &[POLICIES]].concat(),
        WRITE,
    ));
    vec![
        role("kubectl-pg-viewer", None, &viewer),
        role("kubectl-pg-operator", None, &operator),
        role("kubectl-pg-admin", None, &admin),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_roles(backups_only: bool) -> String {
        json!([
            controller_objects(&[], backups_only),
            user_roles(backups_only)
        ])
        .to_string()
    }

    #[test]
    fn no_role_has_a_wildcard_or_can_read_a_secret() {
        assert!(!all_roles(false).contains('*'));
        let mut about_secrets = cluster_rules();
        about_secrets.retain(|rule| json!(rule).to_string().contains("secrets"));
        assert_eq!(
            about_secrets,
            [rule("", &["secrets"], &["create", "delete"])]
        );
    }

    #[test]
    fn an_installation_for_backups_only_has_no_permissions_for_clusters() {
        let roles = all_roles(true);
        assert!(roles.contains("backups/status"));
        for resource in ["secrets", CLUSTERS, "statefulsets"] {
            assert!(!roles.contains(resource), "{resource}");
        }
    }

    #[test]
    fn a_controller_that_watches_a_list_has_no_cluster_role() {
        let objects = controller_objects(&["a".into()], false);
        assert!(!json!(objects).to_string().contains("ClusterRole"));
    }
}
