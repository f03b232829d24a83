//! The bundle for the Operator Lifecycle Manager, in its `registry+v1` format.

use k8s_openapi::api::rbac::v1::PolicyRule;
use pg_api::names::{CONTROLLER, SYSTEM_NAMESPACE};
use serde_json::{Value, json};

use crate::metadata::VERSION;
use crate::options::InstallOptions;
use crate::yaml::to_yaml;
use crate::{controller, rbac};

const ANNOTATIONS: [(&str, &str); 6] = [
    ("mediatype.v1", "registry+v1"),
    ("manifests.v1", "manifests/"),
    ("metadata.v1", "metadata/"),
    ("package.v1", "kubectl-pg"),
    ("channels.v1", "alpha"),
    ("channel.default.v1", "alpha"),
];

const INSTALL_MODES: [&str; 4] = [
    "OwnNamespace",
    "SingleNamespace",
    "MultiNamespace",
    "AllNamespaces",
];

/// Each file's path within the bundle, and its content.
pub fn files() -> Result<Vec<(String, String)>, String> {
    let mut annotations = json!({});
    let mut containerfile = String::from("FROM scratch\n");
    for (key, value) in ANNOTATIONS {
        let key = format!("operators.operatorframework.io.bundle.{key}");
        containerfile += &format!("LABEL {key}={value}\n");
        annotations[key] = json!(value);
    }
    containerfile += "COPY manifests /manifests/\nCOPY metadata /metadata/\n";
    let annotations = to_yaml(&[json!({"annotations": annotations})])?;
    let mut files = vec![
        ("Containerfile".into(), containerfile),
        ("metadata/annotations.yaml".into(), annotations),
    ];
    // Each file of a bundle holds one object.
    for object in objects() {
        files.push((manifest_path(&object), to_yaml(&[object])?));
    }
    Ok(files)
}

fn objects() -> Vec<Value> {
    let mut service = controller::service();
    if let Some(metadata) = service["metadata"].as_object_mut() {
        metadata.remove("namespace");
    }
    let mut objects = vec![cluster_service_version(), service];
    objects.extend(pg_api::crd::all());
    objects.extend(rbac::user_roles(false));
    objects
}

fn manifest_path(object: &Value) -> String {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let short_name = name.split('.').next().unwrap_or_default();
    let kind = object["kind"].as_str().unwrap_or_default();
    format!("manifests/{short_name}.{kind}.yaml").to_lowercase()
}

fn cluster_service_version() -> Value {
    let options = InstallOptions::of_generated_files();
    let deployment = controller::deployment(&options);
    let description = format!(
        "Backs up PostgreSQL to S3, and restores it. \
         Install it in the namespace {SYSTEM_NAMESPACE}."
    );
    let install_modes =
        INSTALL_MODES.map(|mode| json!({"type": mode, "supported": mode == "AllNamespaces"}));
    let owned: Vec<_> = pg_api::crd::all().iter().map(owned_crd).collect();
    let permissions = |rules| json!([{"serviceAccountName": CONTROLLER, "rules": rules}]);
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {
            "name": format!("kubectl-pg.v{VERSION}"),
            "annotations": {
                "categories": "Database",
                "containerImage": options.image,
                "operatorframework.io/suggested-namespace": SYSTEM_NAMESPACE,
            },
        },
        "spec": {
            "displayName": "kubectl pg",
            "description": description,
            "version": VERSION,
            "maturity": "alpha",
            "minKubeVersion": "1.31.0",
            "provider": {"name": "kubectl pg"},
            "installModes": install_modes,
            "customresourcedefinitions": {"owned": owned},
            "install": {
                "strategy": "deployment",
                "spec": {
                    "permissions": permissions(rbac::leader_rules()),
                    "clusterPermissions": permissions(cluster_wide_rules()),
                    "deployments": [{
                        "name": CONTROLLER,
                        "label": deployment["metadata"]["labels"],
                        "spec": deployment["spec"],
                    }],
                },
            },
        },
    })
}

fn owned_crd(crd: &Value) -> Value {
    let kind = &crd["spec"]["names"]["kind"];
    let version = &crd["spec"]["versions"][0];
    json!({
        "name": crd["metadata"]["name"],
        "kind": kind,
        "displayName": kind,
        "version": version["name"],
        "description": version["schema"]["openAPIV3Schema"]["description"],
    })
}

fn cluster_wide_rules() -> Vec<PolicyRule> {
    [rbac::watch_rules(false), rbac::policy_rules()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundle_has_the_crds_the_permissions_and_the_deployment_of_a_plain_installation() {
        let mut bundle: Vec<Value> = Vec::new();
        for (path, text) in files().unwrap() {
            if path.starts_with("manifests/") {
                bundle.push(serde_saphyr::from_str(&text).unwrap());
            }
        }
        let spec = &bundle[0]["spec"];
        let service = &bundle[1];
        let install = &spec["install"]["spec"];
        let mut owned = spec["customresourcedefinitions"]["owned"]
            .as_array()
            .unwrap()
            .iter();
        for object in crate::objects(&InstallOptions::of_generated_files()) {
            let name = object["metadata"]["name"].as_str().unwrap();
            match object["kind"].as_str().unwrap() {
                "CustomResourceDefinition" => {
                    assert!(bundle.contains(&object), "{name}");
                    assert_eq!(owned.next().unwrap()["name"], name);
                }
                "ClusterRole" if name == "kubectl-pg-controller" => {
                    assert_eq!(install["clusterPermissions"][0]["rules"], object["rules"]);
                }
                "ClusterRole" => assert!(bundle.contains(&object), "{name}"),
                "Role" => assert_eq!(install["permissions"][0]["rules"], object["rules"]),
                "Deployment" => assert_eq!(install["deployments"][0]["spec"], object["spec"]),
                "Service" => assert_eq!(service["spec"], object["spec"]),
                // These are not part of a bundle.
                "Namespace" | "ServiceAccount" | "RoleBinding" | "ClusterRoleBinding" => {}
                kind => panic!("the bundle has no {kind}"),
            }
        }
        assert_eq!(owned.next(), None);
    }
}
