//! A namespace of a test's own, at the `restricted` Pod Security level.

use serde_json::{Value, json};

use super::{
    Bucket, Cmd, NODE, PASSWORD, Postgres, api, api_path, noise, run, testbed, text, unique,
    wait_for,
};

pub struct Namespace {
    pub name: String,
}

/// What `kubectl get` gives for these words.
pub fn look(namespace: &str, object: &str) -> Result<Value, String> {
    if let Some(path) = api_path(namespace, object) {
        return api("GET", &path, "");
    }
    let said = run("kubectl get -o json -n")
        .arg(namespace)
        .words(object)
        .finish();
    serde_json::from_str(&said.out)
        .ok()
        .filter(|_| said.code == Some(0))
        .ok_or(said.err)
}

impl Namespace {
    pub fn new() -> Self {
        let namespace = Self {
            name: unique("test"),
        };
        let metadata = json!({"name": namespace.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        api(
            "POST",
            "/api/v1/namespaces",
            &json!({"metadata": metadata}).to_string(),
        )
        .unwrap();
        namespace
    }

    /// With the connection `db` to this database, and the store `s3`.
    pub fn with(server: &Postgres, database: &str, bucket: &Bucket) -> Self {
        let namespace = Self::new();
        namespace.connection("db", server, database, "");
        namespace.store("s3", &bucket.url(), "");
        namespace
    }

    pub fn kubectl(&self, words: &str) -> Cmd {
        run("kubectl -n").arg(&self.name).words(words)
    }

    pub fn pg(&self, words: &str) -> Cmd {
        run("kubectl pg -n").arg(&self.name).words(words)
    }

    /// A script whose `kubectl` works in this namespace, as it does for someone whose context names it.
    pub fn shell(&self, script: &str) -> Cmd {
        let config = std::fs::read_to_string(testbed("KUBECONFIG")).unwrap();
        let file = format!("{}/kubeconfig-{}", testbed("CLUSTER_STATE"), self.name);
        std::fs::write(
            &file,
            config.replace(
                "user: admin}",
                &format!("user: admin, namespace: {}}}", self.name),
            ),
        )
        .unwrap();
        run("bash -e").env("KUBECONFIG", file).input(script)
    }

    pub fn apply(&self, object: Value) -> Cmd {
        self.kubectl("apply -f -").input(object.to_string())
    }

    /// Applies one of our kinds.
    pub fn put(&self, kind: &str, name: &str, spec: Value) -> Cmd {
        self.apply(
            json!({"apiVersion": "kubectl-pg.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
    }

    pub fn patch(&self, object: &str, spec: Value) -> Cmd {
        self.kubectl("patch --type merge")
            .arg(object)
            .arg("-p")
            .arg(json!({"spec": spec}).to_string())
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        look(&self.name, object).unwrap()
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind)["items"].as_array().unwrap().clone()
    }

    /// In order.
    pub fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind)
            .iter()
            .map(|object| text(&object["metadata"]["name"]).into())
            .collect()
    }

    /// Runs a plugin command that makes a backup, and gives the backup's name and URL.
    #[track_caller]
    pub fn taken(&self, words: &str) -> (String, String) {
        let backup = self.pg(words).words("-o json").json();
        (
            text(&backup["metadata"]["name"]).into(),
            text(&backup["status"]["url"]).into(),
        )
    }

    pub fn secret(&self, name: &str, values: Value) {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values});
        api(
            "PATCH",
            &api_path(&self.name, &format!("secret/{name}")).unwrap(),
            &secret.to_string(),
        )
        .unwrap();
    }

    pub fn patch_secret(&self, name: &str, values: Value) {
        self.kubectl("patch secret")
            .arg(name)
            .arg("-p")
            .arg(json!({"stringData": values}).to_string())
            .ok();
    }

    /// A Secret as CloudNativePG makes them.
    pub fn login(&self, name: &str, server: &Postgres, role: &str, database: &str) {
        let port = server.port.to_string();
        self.secret(
            name,
            json!({"host": NODE, "port": port, "dbname": database, "username": role, "password": PASSWORD}),
        );
    }

    /// Its Secret has the same name.
    pub fn connection(&self, name: &str, server: &Postgres, database: &str, flags: &str) {
        self.login(name, server, "postgres", database);
        self.pg(&format!(
            "connection add {name} --secret {name} --no-check {flags}"
        ))
        .ok();
        self.never_check("pgconnection", "PostgresConnection", name);
    }

    /// So that a test can change its settings, and then sees only the Jobs that it asks for.
    fn never_check(&self, short_name: &str, kind: &str, name: &str) {
        let metadata =
            json!({"name": name, "annotations": {"kubectl-pg.dev/skip-check": "always"}});
        let object =
            json!({"apiVersion": "kubectl-pg.dev/v1alpha1", "kind": kind, "metadata": metadata});
        api(
            "PATCH",
            &api_path(&self.name, &format!("{short_name}/{name}")).unwrap(),
            &object.to_string(),
        )
        .unwrap();
    }

    pub fn keys(&self, name: &str, id: &str, key: &str) {
        self.secret(
            name,
            json!({"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": key}),
        );
    }

    /// Its Secret has the same name.
    pub fn store(&self, name: &str, url: &str, flags: &str) {
        self.keys(
            name,
            &testbed("AWS_ACCESS_KEY_ID"),
            &testbed("AWS_SECRET_ACCESS_KEY"),
        );
        let endpoint = testbed("AWS_ENDPOINT_URL");
        self.pg(&format!(
            "store add {name} --url {url} --endpoint {endpoint} --secret {name} --no-check {flags}"
        ))
        .ok();
        self.never_check("pgstore", "BackupStore", name);
    }

    /// Gives the object once this holds of it.
    #[track_caller]
    pub fn wait_for(&self, object: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{object}: {what}"), || {
            look(&self.name, object).ok().filter(&holds)
        })
    }

    /// Waits until a condition has this reason, and gives its message.
    #[track_caller]
    pub fn wait_for_condition(&self, object: &str, kind: &str, reason: &str) -> String {
        text(
            &condition(
                &self.wait_for(object, reason, |found| {
                    condition(found, kind)["reason"] == reason
                }),
                kind,
            )["message"],
        )
        .into()
    }

    /// Waits until the `Ready` condition has this reason, and gives its message.
    #[track_caller]
    pub fn wait_for_reason(&self, object: &str, reason: &str) -> String {
        let is_final = |found: &Value| {
            matches!(
                found["status"]["phase"].as_str(),
                Some("Succeeded" | "Failed")
            )
        };
        let found = self.wait_for(object, reason, |found| {
            condition(found, "Ready")["reason"] == reason || is_final(found)
        });
        let ready = condition(&found, "Ready");
        assert_eq!(ready["reason"], reason, "{ready}");
        text(&ready["message"]).into()
    }

    #[track_caller]
    pub fn wait_for_step(&self, run: &str, step: &str) -> Value {
        self.wait_for(run, step, |found| {
            found["status"]["progress"]["step"] == step
        })
    }

    /// A Service that spreads connections over servers on the node. Gives its address.
    pub fn service(&self, name: &str, servers: &[&Postgres]) -> String {
        let spec = json!({"ports": [{"name": "pg", "port": 5432}]});
        self.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})).ok();
        for server in servers {
            self.apply(json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": format!("{name}-{}", server.port), "labels": {"kubernetes.io/service-name": name}},
                "ports": [{"name": "pg", "port": server.port}], "endpoints": [{"addresses": [NODE]}],
            }))
            .ok();
        }
        text(&self.get(&format!("service/{name}"))["spec"]["clusterIP"]).into()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl("get pg,jobs,pods,events").finish().out);
        }
        api("DELETE", &format!("/api/v1/namespaces/{}", self.name), "").ok();
    }
}

/// A server with a database `app` that has a table `invoices`, and a namespace that is set up for it.
pub struct Scene {
    pub namespace: Namespace,
    pub server: Postgres,
    pub bucket: Bucket,
}

impl Scene {
    pub fn new(megabytes: u32) -> Self {
        let (server, bucket) = (Postgres::start(18), Bucket::new());
        server.create("app", &noise("invoices", megabytes));
        Self {
            namespace: Namespace::with(&server, "app", &bucket),
            server,
            bucket,
        }
    }
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}
