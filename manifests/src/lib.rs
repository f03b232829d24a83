//! The objects that install the controller: the one source of `kubectl pg install` and of the files in `manifests/`.

pub mod chart;
pub mod olm;
pub mod rbac;
pub mod reference;

use pg_api::names::{self, CONTROLLER, SYSTEM_NAMESPACE};
use serde_json::{Value, json};

/// Selects the controller's pods.
pub const CONTROLLER_LABEL: (&str, &str) = ("app.kubernetes.io/name", CONTROLLER);
pub const VERSION_LABEL: &str = "app.kubernetes.io/version";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// No image is published under this name. Each way of installing has its own means to give the real one.
pub const PLACEHOLDER_IMAGE: &str = concat!("localhost/kubectl-pg:", env!("CARGO_PKG_VERSION"));
/// On all that is installed.
pub const PART_OF: (&str, &str) = ("app.kubernetes.io/part-of", names::MANAGED_BY);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub image: String,
    /// The namespaces to watch. With none, all are.
    pub watch: Vec<String>,
    pub installation: Option<String>,
    pub max_jobs: Option<u16>,
    pub image_pull_secret: Option<String>,
    /// Without PostgresCluster and the rights that it needs.
    pub backups_only: bool,
}

impl Settings {
    fn arguments(&self) -> Vec<String> {
        let flags = [
            (
                "watch",
                Some(self.watch.join(",")).filter(|list| !list.is_empty()),
            ),
            ("installation", self.installation.clone()),
            ("max-jobs", self.max_jobs.map(|count| count.to_string())),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)))
            .chain(self.backups_only.then(|| "--backups-only".into()))
            .collect()
    }

    /// Those that a Deployment was made from.
    pub fn of_deployment(deployment: &Value) -> Self {
        let pod = &deployment["spec"]["template"]["spec"];
        let arguments = pod["containers"][0]["args"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let value = |flag| {
            arguments.iter().find_map(|word| {
                Some(
                    word.as_str()?
                        .strip_prefix(&format!("--{flag}="))?
                        .to_owned(),
                )
            })
        };
        Self {
            image: pod["containers"][0]["image"]
                .as_str()
                .unwrap_or_default()
                .into(),
            watch: value("watch")
                .iter()
                .flat_map(|list| list.split(','))
                .map(Into::into)
                .collect(),
            installation: value("installation"),
            max_jobs: value("max-jobs").and_then(|count| count.parse().ok()),
            backups_only: arguments.iter().any(|word| word == "--backups-only"),
            image_pull_secret: pod["imagePullSecrets"][0]["name"].as_str().map(Into::into),
        }
    }
}

/// Everything, in an order in which it can be applied.
pub fn objects(settings: &Settings) -> Vec<Value> {
    let Settings {
        watch,
        backups_only,
        ..
    } = settings;
    let definitions = if *backups_only {
        pg_api::crd::of_backups()
    } else {
        pg_api::crd::all()
    };
    [
        definitions,
        vec![namespace()],
        rbac::of_people(*backups_only),
        rbac::of_controller(watch, *backups_only),
        workload(settings),
    ]
    .concat()
}

/// A stream of YAML documents.
pub fn to_yaml(objects: &[Value]) -> Result<String, String> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    Ok(documents.map_err(|error| error.to_string())?.join("---\n"))
}

fn metadata(name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "labels": {PART_OF.0: PART_OF.1}});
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

/// The Service of the metrics, and the Deployment.
pub fn workload(settings: &Settings) -> Vec<Value> {
    let (labels, mut metadata) = (
        json!({CONTROLLER_LABEL.0: CONTROLLER_LABEL.1}),
        metadata(CONTROLLER, Some(SYSTEM_NAMESPACE)),
    );
    metadata["labels"][VERSION_LABEL] = json!(VERSION);
    let probe = |path, seconds| json!({"httpGet": {"path": path, "port": "metrics"}, "periodSeconds": seconds, "timeoutSeconds": 5});
    let apart = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels}});
    let mut pod = json!({
        "serviceAccountName": CONTROLLER,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "topologySpreadConstraints": [apart],
        "securityContext": pg_api::pod::pod_security(),
        "containers": [{
            "name": "controller",
            "image": settings.image,
            "command": [CONTROLLER],
            "args": settings.arguments(),
            "ports": [{"name": "metrics", "containerPort": 8080}],
            "livenessProbe": probe("/healthz", 20),
            "readinessProbe": probe("/readyz", 3),
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
            "securityContext": pg_api::pod::container_security(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }],
    });
    if let Some(name) = &settings.image_pull_secret {
        pod["imagePullSecrets"] = json!([{"name": name}]);
    }
    let service = json!({"selector": labels, "ports": [{"name": "metrics", "port": 8080, "targetPort": "metrics"}]});
    let deployment = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    vec![
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_can_read_back_what_was_installed() {
        let (installation, image_pull_secret) = (Some("x".into()), Some("pull".into()));
        let settings = Settings {
            image: "i".into(),
            watch: vec!["a".into(), "b".into()],
            installation,
            max_jobs: Some(3),
            backups_only: true,
            image_pull_secret,
        };
        assert_eq!(Settings::of_deployment(&workload(&settings)[1]), settings);
    }
}
