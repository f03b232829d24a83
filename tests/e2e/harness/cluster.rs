//! A PostgresCluster of a test's own.

use serde_json::{Value, json};

use super::namespace::Namespace;
use super::pod::Pod;
use super::process::Cmd;
use super::session::Session;
use super::values::{condition, text};
use super::wait::wait_for;

pub struct Cluster<'a> {
    pub namespace: &'a Namespace,
    pub name: &'a str,
    /// `pgcluster/NAME`, for kubectl.
    pub object: String,
}

impl<'a> Cluster<'a> {
    pub fn named(namespace: &'a Namespace, name: &'a str) -> Self {
        Self {
            namespace,
            name,
            object: format!("pgcluster/{name}"),
        }
    }

    /// It is ready when this returns.
    #[track_caller]
    pub fn create(namespace: &'a Namespace, name: &'a str, flags: &str) -> Self {
        let cluster = Self::named(namespace, name);
        cluster
            .pg("create")
            .words("--storage-size 1Gi")
            .words(flags)
            .ok();
        cluster
    }

    /// A verb of `kubectl pg cluster`, on this one.
    pub fn pg(&self, verb: &str) -> Cmd {
        self.namespace.pg("cluster").arg(verb).arg(self.name)
    }

    pub fn status(&self) -> Value {
        self.namespace.get(&self.object)["status"].take()
    }

    pub fn term(&self) -> i64 {
        self.status()["term"].as_i64().unwrap()
    }

    /// What the instances have agreed on, in the primary's Lease.
    pub fn record(&self) -> Value {
        let lease = self
            .namespace
            .get(&format!("lease/{}-pg-primary", self.name));
        let state = &lease["metadata"]["annotations"]["kubectl-pg.dev/state"];
        serde_json::from_str(text(state)).unwrap()
    }

    /// Waits until the pod of a Job runs. `job` is `trial`, `check-upgrade` or `upgrade`.
    #[track_caller]
    pub fn running_pod_of(&self, job: &str) -> Pod {
        let prefix = format!("{}-{job}-", self.name);
        wait_for("the Job's pod", || {
            let mut pods = self.namespace.list("pods").into_iter().map(Pod::from);
            pods.find(|pod| {
                pod.name().starts_with(&prefix) && pod.is_running() && !pod.is_terminating()
            })
        })
    }

    /// Waits until it is ready for its current spec, in this term or a later one. Gives its status.
    #[track_caller]
    pub fn healthy_from(&self, term: i64) -> Value {
        let is_healthy = |found: &Value| {
            let ready = condition(found, "Ready");
            ready["status"] == "True"
                && ready["observedGeneration"] == found["metadata"]["generation"]
                && found["status"]["term"].as_i64() >= Some(term)
        };
        let mut found = self
            .namespace
            .wait_for(&self.object, "full health", is_healthy);
        found["status"].take()
    }

    /// Waits for a primary that can commit, in this term or a later one.
    #[track_caller]
    pub fn writable_from(&self, term: i64) {
        self.namespace
            .wait_for(&self.object, "a new primary", |found| {
                condition(found, "Writable")["status"] == "True"
                    && found["status"]["term"].as_i64() >= Some(term)
            });
    }

    pub fn pods(&self) -> Vec<Pod> {
        let pods = format!(
            "pods -l kubectl-pg.dev/cluster={},statefulset.kubernetes.io/pod-name",
            self.name
        );
        self.namespace
            .list(&pods)
            .into_iter()
            .map(Pod::from)
            .collect()
    }

    pub fn primary_and_replicas(&self) -> (Pod, Vec<Pod>) {
        let mut pods = self.pods();
        let primary = self.status()["primary"].take();
        let position = pods.iter().position(|pod| primary == pod.name()).unwrap();
        let primary = pods.remove(position);
        (primary, pods)
    }

    /// The address of the Service `rw` or `ro`.
    pub fn service(&self, which: &str) -> String {
        let service = self
            .namespace
            .get(&format!("service/{}-{which}", self.name));
        text(&service["spec"]["clusterIP"]).into()
    }

    /// A value of the Secret `app`, `superuser` or `tls`.
    pub fn secret(&self, which: &str, key: &str) -> String {
        let secret = self.namespace.get(&format!("secret/{}-{which}", self.name));
        let bytes = openssl::base64::decode_block(text(&secret["data"][key])).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// The URI in one of its Secrets, with an address in place of the host name. Only pods can
    /// look that name up.
    pub fn url(&self, secret: &str, address: &str) -> String {
        self.secret(secret, "uri")
            .replace(&self.secret(secret, "host"), address)
    }

    /// Logs in as an application does, once the Service leads to a primary.
    #[track_caller]
    pub fn session(&self) -> Session {
        let url = self.url("app", &self.service("rw"));
        wait_for("the primary", || {
            let mut session = Session::encrypted(&url).ok()?;
            let is_primary = session.try_sql("SELECT pg_is_in_recovery()").ok()? == "f";
            is_primary.then_some(session)
        })
    }

    /// Runs a query directly on an instance, as the application. Gives `None` if that fails.
    pub fn try_sql_on(&self, pod: &Pod, query: &str) -> Option<String> {
        let address = pod.object["status"]["podIP"].as_str()?;
        let mut session = Session::encrypted(&self.url("app", address)).ok()?;
        session.try_sql(query).ok()
    }

    pub fn superuser(&self, pod: &Pod) -> Session {
        let url = self.url("superuser", pod.address());
        wait_for("the instance", || Session::encrypted(&url).ok())
    }

    /// Patches `spec.parameters`, and waits until `Ready` refuses them with these words.
    #[track_caller]
    pub fn assert_refuses(&self, parameters: Value, words: &str) {
        self.namespace
            .patch(&self.object, json!({"parameters": parameters}))
            .ok();
        self.namespace.wait_for(&self.object, words, |found| {
            let ready = condition(found, "Ready");
            ready["reason"] == "InvalidConfiguration" && text(&ready["message"]).contains(words)
        });
    }

    /// The folder on the node that is an instance's volume.
    pub fn volume(&self, pod: &Pod) -> String {
        let claim = self
            .namespace
            .get(&format!("pvc/kubectl-pg-{}", pod.name()));
        let name = text(&claim["spec"]["volumeName"]);
        let volume = self.namespace.get(&format!("pv/{name}"));
        text(&volume["spec"]["local"]["path"]).into()
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.pg("describe").finish().out);
            let logs = format!(
                "logs -l kubectl-pg.dev/cluster={} -c postgres --prefix --tail 60",
                self.name
            );
            eprintln!("{}", self.namespace.kubectl(&logs).finish().out);
        }
    }
}
