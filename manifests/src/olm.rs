//! The bundle for the Operator Lifecycle Manager, in its `registry+v1` format.

use pg_api::names::{CONTROLLER, SYSTEM_NAMESPACE};
use serde_json::{Value, json};

use crate::{PLACEHOLDER_IMAGE, Settings, VERSION, rbac, to_yaml, workload};

const ANNOTATIONS: [(&str, &str); 6] = [
    ("mediatype.v1", "registry+v1"),
    ("manifests.v1", "manifests/"),
    ("metadata.v1", "metadata/"),
    ("package.v1", "kubectl-pg"),
    ("channels.v1", "alpha"),
    ("channel.default.v1", "alpha"),
];

/// Paths within the bundle, and their content.
pub fn files() -> Result<Vec<(String, String)>, String> {
    let annotations = ANNOTATIONS.map(|(key, value)| {
        (
            format!("operators.operatorframework.io.bundle.{key}"),
            value,
        )
    });
    let labels: String = annotations
        .iter()
        .map(|(key, value)| format!("LABEL {key}={value}\n"))
        .collect();
    let annotations = Value::from_iter(annotations);
    let mut files = vec![
        (
            "Containerfile".into(),
            format!("FROM scratch\n{labels}COPY manifests /manifests/\nCOPY metadata /metadata/\n"),
        ),
        (
            "metadata/annotations.yaml".into(),
            to_yaml(&[json!({"annotations": annotations})])?,
        ),
    ];
    let mut workload = workload(&Settings {
        image: PLACEHOLDER_IMAGE.into(),
        ..Default::default()
    });
    workload[0]["metadata"]
        .as_object_mut()
        .map(|metadata| metadata.remove("namespace"));
    // A file of a bundle has one object.
    for object in [
        vec![service_version(&workload[1]), workload[0].clone()],
        pg_api::crd::all(),
        rbac::of_people(false),
    ]
    .concat()
    {
        let [name, kind] = [&object["metadata"]["name"], &object["kind"]]
            .map(|word| word.as_str().unwrap_or_default().to_lowercase());
        files.push((
            format!(
                "manifests/{}.{kind}.yaml",
                name.split('.').next().unwrap_or_default()
            ),
            to_yaml(&[object])?,
        ));
    }
    Ok(files)
}

fn service_version(deployment: &Value) -> Value {
    let owned = |crd: &Value| {
        let (kind, version) = (&crd["spec"]["names"]["kind"], &crd["spec"]["versions"][0]);
        json!({"name": crd["metadata"]["name"], "kind": kind, "displayName": kind, "version": version["name"],
            "description": version["schema"]["openAPIV3Schema"]["description"]})
    };
    let modes = [
        "OwnNamespace",
        "SingleNamespace",
        "MultiNamespace",
        "AllNamespaces",
    ];
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": format!("kubectl-pg.v{VERSION}"), "annotations": {
            "categories": "Database", "containerImage": PLACEHOLDER_IMAGE, "operatorframework.io/suggested-namespace": SYSTEM_NAMESPACE,
        }},
        "spec": {
            "displayName": "kubectl pg",
            "description": format!("Backs up PostgreSQL to S3, and restores it. Install it in the namespace {SYSTEM_NAMESPACE}."),
            "version": VERSION,
            "maturity": "alpha",
            "minKubeVersion": "1.31.0",
            "provider": {"name": "kubectl pg"},
            "installModes": modes.map(|mode| json!({"type": mode, "supported": mode == "AllNamespaces"})),
            "customresourcedefinitions": {"owned": Vec::from_iter(pg_api::crd::all().iter().map(owned))},
            "install": {"strategy": "deployment", "spec": {
                "permissions": [{"serviceAccountName": CONTROLLER, "rules": rbac::to_lead()}],
                "clusterPermissions": [{"serviceAccountName": CONTROLLER, "rules": ([rbac::to_work(), rbac::to_run_clusters()].concat())}],
                "deployments": [{"name": CONTROLLER, "label": deployment["metadata"]["labels"], "spec": deployment["spec"]}],
            }},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundle_has_the_definitions_the_rights_and_the_deployment_of_a_plain_installation() {
        let files = files().unwrap();
        let manifests = files
            .iter()
            .filter(|(path, _)| path.starts_with("manifests/"));
        let bundle = Vec::from_iter(
            manifests.map(|(_, text)| serde_saphyr::from_str::<Value>(text).unwrap()),
        );
        let (spec, install) = (&bundle[0]["spec"], &bundle[0]["spec"]["install"]["spec"]);
        let mut owned = spec["customresourcedefinitions"]["owned"]
            .as_array()
            .unwrap()
            .iter();
        for object in crate::objects(&Settings {
            image: PLACEHOLDER_IMAGE.into(),
            ..Default::default()
        }) {
            match (
                object["kind"].as_str().unwrap(),
                object["metadata"]["name"].as_str().unwrap(),
            ) {
                ("CustomResourceDefinition", name) => {
                    assert!(bundle.contains(&object) && owned.next().unwrap()["name"] == name)
                }
                ("ClusterRole", "kubectl-pg-controller") => {
                    assert_eq!(install["clusterPermissions"][0]["rules"], object["rules"])
                }
                ("ClusterRole", name) => assert!(bundle.contains(&object), "{name}"),
                ("Role", _) => assert_eq!(install["permissions"][0]["rules"], object["rules"]),
                ("Deployment", _) => assert_eq!(install["deployments"][0]["spec"], object["spec"]),
                ("Service", _) => assert_eq!(bundle[1]["spec"], object["spec"]),
                (kind, _) => assert!(
                    [
                        "Namespace",
                        "ServiceAccount",
                        "RoleBinding",
                        "ClusterRoleBinding"
                    ]
                    .contains(&kind),
                    "{kind}"
                ),
            }
        }
        assert_eq!(owned.next(), None);
    }
}
