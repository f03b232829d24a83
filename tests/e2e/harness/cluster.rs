//! A PostgresCluster of a test's own.

use serde_json::{Value, json};

use super::{Cmd, Namespace, Pod, Session, condition, text, wait_for};

pub struct Cluster<'a> {
    pub namespace: &'a Namespace,
    pub name: &'a str,
    /// For kubectl.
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

    /// Waits until it is all that its spec asks for, in this term or a later one, and gives its status.
    #[track_caller]
    pub fn healthy_from(&self, term: i64) -> Value {
        let is_healthy = |found: &Value| {
            let ready = condition(found, "Ready");
            ready["status"] == "True"
                && ready["observedGeneration"] == found["metadata"]["generation"]
                && found["status"]["term"].as_i64() >= Some(term)
        };
        self.namespace
            .wait_for(&self.object, "full health", is_healthy)["status"]
            .take()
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
        self.namespace.list(&pods).into_iter().map(Pod).collect()
    }

    pub fn primary_and_replicas(&self) -> (Pod, Vec<Pod>) {
        let (mut pods, status) = (self.pods(), self.status());
        (
            pods.remove(
                pods.iter()
                    .position(|pod| status["primary"] == pod.name())
                    .unwrap(),
            ),
            pods,
        )
    }

    /// The address of the Service `rw` or `ro`.
    pub fn service(&self, which: &str) -> String {
        text(
            &self
                .namespace
                .get(&format!("service/{}-{which}", self.name))["spec"]["clusterIP"],
        )
        .into()
    }

    /// A value of the Secret `app`, `superuser` or `tls`.
    pub fn secret(&self, which: &str, key: &str) -> String {
        let secret = self.namespace.get(&format!("secret/{}-{which}", self.name));
        String::from_utf8(openssl::base64::decode_block(text(&secret["data"][key])).unwrap())
            .unwrap()
    }

    /// The URI of one of its Secrets, with an address in place of the name that only pods can look up.
    pub fn url(&self, secret: &str, address: &str) -> String {
        self.secret(secret, "uri")
            .replace(&self.secret(secret, "host"), address)
    }

    /// As an application does, once the Service leads to a primary.
    #[track_caller]
    pub fn session(&self) -> Session {
        let url = self.url("app", &self.service("rw"));
        wait_for("the primary", || {
            let mut session = Session::encrypted(&url).ok()?;
            (session.try_sql("SELECT pg_is_in_recovery()").ok()? == "f").then_some(session)
        })
    }

    pub fn superuser(&self, pod: &Pod) -> Session {
        let url = self.url("superuser", pod.address());
        wait_for("the instance", || Session::encrypted(&url).ok())
    }

    /// Sets `spec.parameters` in a merge patch, and waits until `Ready` refuses them with these words.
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
        text(&self.namespace.get(&format!("pv/{}", text(&claim["spec"]["volumeName"])))["spec"]["local"]["path"]).into()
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
