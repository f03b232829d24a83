//! The setup that most tests of the installed product begin with.

use serde_json::json;

use super::bucket::Bucket;
use super::namespace::Namespace;
use super::pod::Pod;
use super::postgres::{Postgres, noise};
use super::proxy::Gate;
use super::wait::wait_until;

/// A server whose database `app` has a table `invoices`, a bucket, and a namespace with the
/// connection `db` and the store `s3` for them.
pub struct Scene {
    pub namespace: Namespace,
    pub server: Postgres,
    pub bucket: Bucket,
}

impl Scene {
    pub fn new(megabytes: u32) -> Self {
        let server = Postgres::start(18);
        let bucket = Bucket::new();
        server.create("app", &noise("invoices", megabytes));
        Self {
            namespace: Namespace::with(&server, "app", &bucket),
            server,
            bucket,
        }
    }

    /// Makes the store's requests go through the gate.
    pub fn route_through(&self, gate: &Gate) {
        self.namespace
            .patch("pgstore/s3", json!({"endpoint": gate.proxy.endpoint}))
            .ok();
    }

    /// Runs the plugin command, waits until the gate blocks an S3 request, and returns the pod of the
    /// Backup or Restore that is named `run`.
    pub fn held(&self, gate: &Gate, run: &str, command: &str) -> Pod {
        self.route_through(gate);
        self.namespace.pg(command).arg("--no-wait").ok();
        wait_until("a request at the gate", || gate.is_reached());
        self.namespace.pod_of(run)
    }
}
