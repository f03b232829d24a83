//! Who may do what: the controller, and people.

use k8s_openapi::api::rbac::v1::PolicyRule;
use pg_api::names::{CONTROLLER, CREATOR_ACCOUNT, EXECUTOR_ACCOUNT, GROUP, SYSTEM_NAMESPACE};
use pg_api::roles::rule;
use serde_json::{Value, json};

use crate::metadata;

const RBAC: &str = "rbac.authorization.k8s.io";
const CONTROLLER_ROLE: &str = "kubectl-pg-controller";
const SETTINGS: [&str; 2] = ["postgresconnections", "backupstores"];
const WORK: [&str; 3] = ["backups", "restores", "backupschedules"];
const CLUSTERS: &str = "postgresclusters";
const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["create", "update", "patch", "delete"];

fn named(rule: PolicyRule, names: &[&str]) -> PolicyRule {
    PolicyRule {
        resource_names: Some(names.iter().map(ToString::to_string).collect()),
        ..rule
    }
}

/// With no namespace, a ClusterRole.
fn role(name: &str, namespace: Option<&str>, rules: &[PolicyRule]) -> Value {
    let kind = if namespace.is_some() {
        "Role"
    } else {
        "ClusterRole"
    };
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata(name, namespace), "rules": rules})
}

fn for_the_controller(name: &str, namespace: Option<&str>, rules: &[PolicyRule]) -> [Value; 2] {
    let role = role(name, namespace, rules);
    let binding = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": format!("{}Binding", role["kind"].as_str().unwrap_or_default()),
        "metadata": metadata(name, namespace),
        "roleRef": {"apiGroup": RBAC, "kind": role["kind"], "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": CONTROLLER, "namespace": SYSTEM_NAMESPACE}],
    });
    [role, binding]
}

/// What the controller needs wherever it watches. It includes all that it grants to Jobs.
pub fn to_work() -> Vec<PolicyRule> {
    let of_each = |part: &str| {
        Vec::from_iter(
            SETTINGS
                .iter()
                .chain(&WORK)
                .map(|kind| format!("{kind}/{part}")),
        )
    };
    let subresources = |part, verb| {
        rule(
            GROUP,
            &Vec::from_iter(of_each(part).iter().map(String::as_str)),
            &[verb],
        )
    };
    let accounts = [EXECUTOR_ACCOUNT, CREATOR_ACCOUNT];
    vec![
        rule(GROUP, &[&SETTINGS[..], &WORK].concat(), READ),
        rule(GROUP, &["backups"], &["create", "patch", "delete"]),
        rule(GROUP, &["restores"], &["create", "delete"]),
        subresources("status", "patch"),
        // Needed for an owner reference that blocks its owner's deletion.
        subresources("finalizers", "update"),
        rule(
            "batch",
            &["jobs", "cronjobs"],
            &["get", "list", "watch", "create", "patch", "delete"],
        ),
        rule("", &["pods"], &["list", "watch"]),
        // Only Events tell of a Secret that cannot be mounted, or of a quota that refused a pod.
        rule("", &["events"], &["list", "create"]),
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

/// What PostgresClusters need beyond that. It includes all that is granted to their instances.
pub fn to_run_clusters() -> Vec<PolicyRule> {
    // Setting an object's owner needs the right to delete it.
    let keep: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
    let repair: &[&str] = &["get", "create", "patch", "delete"];
    vec![
        rule(GROUP, &[CLUSTERS], &["get", "list", "watch", "patch"]),
        rule(GROUP, &["postgresclusters/status"], &["patch"]),
        rule(GROUP, &["postgresclusters/finalizers"], &["update"]),
        rule(
            GROUP,
            &["postgresconnections", "backupschedules", "restores"],
            repair,
        ),
        rule("apps", &["statefulsets"], keep),
        rule("coordination.k8s.io", &["leases"], keep),
        rule("", &["services"], keep),
        rule("policy", &["poddisruptionbudgets"], repair),
        rule("", &["serviceaccounts"], repair),
        rule(RBAC, &["roles", "rolebindings"], repair),
        rule(
            "",
            &["persistentvolumeclaims"],
            &["list", "watch", "patch", "delete"],
        ),
        rule("", &["pods"], &["patch", "delete"]),
        // Neither shows what a Secret holds.
        rule("", &["secrets"], &["create", "delete"]),
    ]
}

pub fn to_lead() -> Vec<PolicyRule> {
    let leases = |verbs| rule("coordination.k8s.io", &["leases"], verbs);
    // The namespace's UID is the installation's identity.
    let identity = named(rule("", &["namespaces"], &["get"]), &[SYSTEM_NAMESPACE]);
    let own_image = rule("", &["pods"], &["get"]);
    vec![
        leases(&["create"]),
        named(leases(&["get", "update", "patch"]), &[CONTROLLER]),
        identity,
        own_image,
    ]
}

/// The controller's account, and its rights in its own namespace.
pub fn at_home() -> Vec<Value> {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(CONTROLLER, Some(SYSTEM_NAMESPACE))});
    [
        &[account][..],
        &for_the_controller("kubectl-pg-leader", Some(SYSTEM_NAMESPACE), &to_lead()),
    ]
    .concat()
}

/// Its rights in one namespace, or in all.
pub fn at_work(namespace: Option<&str>, backups_only: bool) -> Vec<Value> {
    let rules = [
        to_work(),
        if backups_only {
            Vec::new()
        } else {
            to_run_clusters()
        },
    ]
    .concat();
    for_the_controller(CONTROLLER_ROLE, namespace, &rules).into()
}

/// With namespaces to watch, the controller has Roles alone.
pub fn of_controller(watch: &[String], backups_only: bool) -> Vec<Value> {
    let scopes = watch
        .iter()
        .map(|namespace| Some(namespace.as_str()))
        .chain(watch.is_empty().then_some(None));
    at_home()
        .into_iter()
        .chain(scopes.flat_map(|scope| at_work(scope, backups_only)))
        .collect()
}

/// None may read pods or their logs: that right cannot be kept to our own.
pub fn of_people(backups_only: bool) -> Vec<Value> {
    let clusters: &[&str] = if backups_only {
        &[]
    } else {
        &[CLUSTERS, "postgresclusters/scale"]
    };
    let viewer = vec![
        rule(GROUP, &[&SETTINGS[..], &WORK, clusters].concat(), READ),
        rule("", &["events"], &["list"]),
    ];
    let operator = [viewer.clone(), vec![rule(GROUP, &WORK, WRITE)]].concat();
    let admin = [
        operator.clone(),
        vec![rule(GROUP, &[&SETTINGS[..], clusters].concat(), WRITE)],
    ]
    .concat();
    vec![
        role("kubectl-pg-viewer", None, &viewer),
        role("kubectl-pg-operator", None, &operator),
        role("kubectl-pg-admin", None, &admin),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_role_has_a_wildcard_or_can_read_a_secret() {
        let roles = |backups_only| {
            json!([of_controller(&[], backups_only), of_people(backups_only)]).to_string()
        };
        assert!(roles(true).contains("backups/status") && !roles(false).contains('*'));
        assert!(
            !roles(true).contains("secrets")
                && !roles(true).contains(CLUSTERS)
                && !roles(true).contains("statefulsets")
        );
        let of_secrets = Vec::from_iter(
            to_run_clusters()
                .into_iter()
                .filter(|rule| json!(rule).to_string().contains("secrets")),
        );
        assert_eq!(of_secrets, [rule("", &["secrets"], &["create", "delete"])]);
    }

    #[test]
    fn a_controller_that_watches_a_list_has_roles_alone() {
        assert!(
            !json!(of_controller(&["a".into()], false))
                .to_string()
                .contains("ClusterRole")
        );
    }
}
