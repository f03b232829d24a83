//! Plain requests to the API server, for setting up and for polling. Starting kubectl for each would keep a core busy.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

use openssl::ssl::{SslConnector, SslMethod};
use serde_json::Value;

use super::{NODE, PATIENCE, testbed};

/// The group, version and plural of a kind, by the name that the tests give kubectl. Others are left to kubectl.
fn resource(kind: &str) -> Option<(&'static str, &'static str)> {
    const OURS: &str = "apis/kubectl-pg.dev/v1alpha1";
    Some(match kind {
        "pgbackup" => (OURS, "backups"),
        "pgrestore" => (OURS, "restores"),
        "pgschedule" => (OURS, "backupschedules"),
        "pgstore" => (OURS, "backupstores"),
        "pgconnection" => (OURS, "postgresconnections"),
        "pgcluster" => (OURS, "postgresclusters"),
        "job" | "jobs" => ("apis/batch/v1", "jobs"),
        "lease" => ("apis/coordination.k8s.io/v1", "leases"),
        "pod" | "pods" => ("api/v1", "pods"),
        "pvc" => ("api/v1", "persistentvolumeclaims"),
        "secret" | "secrets" => ("api/v1", "secrets"),
        "service" => ("api/v1", "services"),
        _ => return None,
    })
}

/// The path of `KIND`, `KIND/NAME` or `KIND -l SELECTOR`.
pub fn api_path(namespace: &str, object: &str) -> Option<String> {
    let (kind, rest) = match (object.split_once(" -l "), object.split_once('/')) {
        (Some((kind, selector)), _) => (kind, format!("?labelSelector={selector}")),
        (None, Some((kind, name))) => (kind, format!("/{name}")),
        (None, None) => (object, String::new()),
    };
    let (group, plural) = resource(kind).filter(|_| !rest.contains(' '))?;
    Some(format!("/{group}/namespaces/{namespace}/{plural}{rest}"))
}

/// A `PATCH` is a server-side apply. The error is the whole answer.
pub fn api(method: &str, path: &str, body: &str) -> Result<Value, String> {
    static ACCESS: LazyLock<(SslConnector, String)> = LazyLock::new(|| {
        let (state, mut tls) = (
            testbed("CLUSTER_STATE"),
            SslConnector::builder(SslMethod::tls()).unwrap(),
        );
        tls.set_ca_file(format!("{state}/ca.crt")).unwrap();
        let tokens = std::fs::read_to_string(format!("{state}/tokens.csv")).unwrap();
        (tls.build(), tokens.split(',').next().unwrap().into())
    });
    let ((tls, token), mut answer) = (&*ACCESS, String::new());
    let (query, kind) = match method {
        "PATCH" => ("?fieldManager=test&force=true", "apply-patch+yaml"),
        _ => ("", "json"),
    };
    // With HTTP/1.0 the answer comes in one piece, and ends with the connection.
    let request = format!(
        "{method} {path}{query} HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Type: application/{kind}\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let socket = TcpStream::connect((NODE, 6443)).map_err(|error| error.to_string())?;
    socket
        .set_nodelay(true)
        .and(socket.set_read_timeout(Some(PATIENCE)))
        .unwrap();
    let mut stream = tls
        .connect(NODE, socket)
        .map_err(|error| error.to_string())?;
    stream
        .write_all(request.as_bytes())
        .and(stream.read_to_string(&mut answer))
        .map_err(|error| error.to_string())?;
    let content = answer
        .split_once("\r\n\r\n")
        .filter(|(head, _)| head.starts_with("HTTP/1.0 2"));
    content
        .and_then(|(_, content)| serde_json::from_str(content).ok())
        .ok_or(answer)
}
