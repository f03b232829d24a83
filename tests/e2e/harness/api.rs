//! Requests to the API server, for setting up and for polling. Starting kubectl for each of them
//! would keep a core busy.

use std::sync::LazyLock;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::Client;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::process::run;
use super::wait::{patience, record};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static CLIENT: LazyLock<Client> =
    LazyLock::new(|| RUNTIME.block_on(Client::try_default()).unwrap());

/// The API group and the plural of a kind, by the name that the tests give to kubectl.
fn resource(kind: &str) -> Option<(&'static str, &'static str)> {
    const OURS: &str = "apis/kubectl-pg.dev/v1alpha1";
    Some(match kind {
        "pgbackup" => (OURS, "backups"),
        "pgrestore" => (OURS, "restores"),
        "pgschedule" => (OURS, "backupschedules"),
        "pgstore" => (OURS, "backupstores"),
        "pgconnection" => (OURS, "postgresconnections"),
        "pgarchive" => (OURS, "walarchives"),
        "pgcluster" => (OURS, "postgresclusters"),
        "cronjob" | "cronjobs" => ("apis/batch/v1", "cronjobs"),
        "job" | "jobs" => ("apis/batch/v1", "jobs"),
        "lease" | "leases" => ("apis/coordination.k8s.io/v1", "leases"),
        "sts" => ("apis/apps/v1", "statefulsets"),
        "pod" | "pods" => ("api/v1", "pods"),
        "pvc" => ("api/v1", "persistentvolumeclaims"),
        "secret" | "secrets" => ("api/v1", "secrets"),
        "service" => ("api/v1", "services"),
        _ => return None,
    })
}

/// The path of `KIND`, `KIND/NAME` or `KIND -l SELECTOR`. Other words are left to kubectl.
fn path(namespace: &str, object: &str) -> Option<String> {
    let (kind, rest) = if let Some((kind, selector)) = object.split_once(" -l ") {
        (kind, format!("?labelSelector={selector}"))
    } else if let Some((kind, name)) = object.split_once('/') {
        (kind, format!("/{name}"))
    } else {
        (object, String::new())
    };
    if rest.contains(' ') {
        return None;
    }
    let (group, plural) = resource(kind)?;
    Some(format!("/{group}/namespaces/{namespace}/{plural}{rest}"))
}

/// What `kubectl get` gives for these words.
pub fn try_get(namespace: &str, object: &str) -> Result<Value, String> {
    if let Some(path) = path(namespace, object) {
        return send(Method::GET, &path, None);
    }
    let answer = run("kubectl get -o json -n")
        .arg(namespace)
        .words(object)
        .finish();
    match answer.code {
        Some(0) => Ok(answer.json()),
        _ => Err(answer.err),
    }
}

/// A server-side apply of the object `KIND/NAME`.
pub fn apply(namespace: &str, object: &str, content: &Value) {
    let path = path(namespace, object).unwrap() + "?fieldManager=test&force=true";
    send(Method::PATCH, &path, Some(content)).unwrap();
}

pub fn send(method: Method, path: &str, body: Option<&Value>) -> Result<Value, String> {
    let question = format!("{method} {path}");
    let content_type = match method {
        Method::PATCH => "application/apply-patch+yaml",
        _ => "application/json",
    };
    let body = body.map(Value::to_string).unwrap_or_default();
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(CONTENT_TYPE, content_type)
        .body(body.into_bytes())
        .unwrap();
    let client = &*CLIENT;
    let answer = RUNTIME
        .block_on(async { tokio::time::timeout(patience(), client.request_text(request)).await })
        .unwrap_or_else(|_| panic!("{question} got no answer"));
    match answer {
        Ok(content) => {
            record(&question, &content);
            Ok(serde_json::from_str(&content).unwrap())
        }
        Err(error) => {
            record(&question, &error);
            Err(format!("{question}: {error}"))
        }
    }
}
