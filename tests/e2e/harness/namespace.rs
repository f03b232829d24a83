//! A namespace of a test's own, at the `restricted` Pod Security level.

use http::Method;
use serde_json::{Value, json};

use super::api::{self, try_get};
use super::bucket::Bucket;
use super::pod::Pod;
use super::postgres::{PASSWORD, Postgres};
use super::process::{Cmd, run};
use super::testbed::{NODE, state_path, testbed, unique};
use super::values::{condition, text};
use super::wait::{wait_for, wait_until};

const API_VERSION: &str = "kubectl-pg.dev/v1alpha1";

pub struct Namespace {
    pub name: String,
}

/// A backup that has succeeded.
pub struct Backup {
    /// The name of its object.
    pub name: String,
    /// The URL of its folder.
    pub url: String,
}

impl Namespace {
    pub fn new() -> Self {
        let name = unique("test");
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let object = json!({"metadata": {"name": name, "labels": labels}});
        api::send(Method::POST, "/api/v1/namespaces", Some(&object)).unwrap();
        Self { name }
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

    /// A script that runs with a kubeconfig whose context names this namespace.
    pub fn shell(&self, script: &str) -> Cmd {
        let config = std::fs::read_to_string(testbed("KUBECONFIG")).unwrap();
        let context = format!("user: admin, namespace: {}}}", self.name);
        let file = state_path(&format!("kubeconfig-{}", self.name));
        std::fs::write(&file, config.replace("user: admin}", &context)).unwrap();
        run("bash -e").env("KUBECONFIG", file).input(script)
    }

    pub fn apply(&self, object: Value) -> Cmd {
        self.kubectl("apply -f -").input(object.to_string())
    }

    /// Applies one of our kinds.
    pub fn put(&self, kind: &str, name: &str, spec: Value) -> Cmd {
        self.apply(json!({
            "apiVersion": API_VERSION,
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }))
    }

    /// A merge patch of the spec.
    pub fn patch(&self, object: &str, spec: Value) -> Cmd {
        self.kubectl("patch --type merge")
            .arg(object)
            .arg("-p")
            .arg(json!({"spec": spec}).to_string())
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        try_get(&self.name, object).unwrap()
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind)["items"].as_array().unwrap().clone()
    }

    /// The names of the objects of a kind, sorted.
    pub fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind)
            .iter()
            .map(|object| text(&object["metadata"]["name"]).into())
            .collect()
    }

    /// Runs a plugin command that makes or follows a backup, which must succeed.
    #[track_caller]
    pub fn taken(&self, words: &str) -> Backup {
        let backup = self.pg(words).words("-o json").json();
        Backup {
            name: text(&backup["metadata"]["name"]).into(),
            url: text(&backup["status"]["url"]).into(),
        }
    }

    pub fn secret(&self, name: &str, values: Value) {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name},
            "stringData": values,
        });
        api::apply(&self.name, &format!("secret/{name}"), &secret);
    }

    pub fn limit_range(&self, rule: Value) {
        self.apply(json!({
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": {"name": "limits"},
            "spec": {"limits": [rule]},
        }))
        .ok();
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
            json!({
                "host": NODE,
                "port": port,
                "dbname": database,
                "username": role,
                "password": PASSWORD,
            }),
        );
    }

    /// Adds a connection, and a Secret of the same name.
    pub fn connection(&self, name: &str, server: &Postgres, database: &str, flags: &str) {
        self.login(name, server, "postgres", database);
        self.pg(&format!(
            "connection add {name} --secret {name} --no-check {flags}"
        ))
        .ok();
        self.never_check("pgconnection", "PostgresConnection", name);
    }

    /// Turns off the automatic checks. A test can then change the settings, and still sees only
    /// the Jobs that it asks for.
    fn never_check(&self, short_name: &str, kind: &str, name: &str) {
        let metadata =
            json!({"name": name, "annotations": {"kubectl-pg.dev/skip-check": "always"}});
        let object = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata});
        api::apply(&self.name, &format!("{short_name}/{name}"), &object);
    }

    /// A Secret with S3 keys.
    pub fn keys(&self, name: &str, id: &str, key: &str) {
        self.secret(
            name,
            json!({"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": key}),
        );
    }

    /// A Secret with the keys of MinIO's root user.
    pub fn root_keys(&self, name: &str) {
        self.keys(
            name,
            &testbed("AWS_ACCESS_KEY_ID"),
            &testbed("AWS_SECRET_ACCESS_KEY"),
        );
    }

    /// Adds a store, and a Secret of the same name.
    pub fn store(&self, name: &str, url: &str, flags: &str) {
        self.root_keys(name);
        let endpoint = testbed("AWS_ENDPOINT_URL");
        self.pg(&format!(
            "store add {name} --url {url} --endpoint {endpoint} --secret {name} --no-check {flags}"
        ))
        .ok();
        self.never_check("pgstore", "BackupStore", name);
    }

    /// Gives one of our roles to the user of the same name, and waits until it is in effect.
    pub fn grant(&self, role: &str) {
        self.kubectl(&format!(
            "create rolebinding {role} --clusterrole kubectl-pg-{role} --user {role}"
        ))
        .ok();
        wait_until("the role", || {
            self.pg("backup list --as").arg(role).succeeds()
        });
    }

    /// Waits until `holds` is true of the object, and gives the object.
    #[track_caller]
    pub fn wait_for(&self, object: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{object}: {what}"), || {
            try_get(&self.name, object).ok().filter(&holds)
        })
    }

    /// Waits until a condition has this reason, and gives its message.
    #[track_caller]
    pub fn wait_for_condition(&self, object: &str, kind: &str, reason: &str) -> String {
        let found = self.wait_for(object, reason, |found| {
            condition(found, kind)["reason"] == reason
        });
        text(&condition(&found, kind)["message"]).into()
    }

    /// Waits until the `Ready` condition has this reason, and gives its message. It fails at once
    /// if a run ends with another reason.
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

    /// Waits until the archive's status says that this time can be recovered, and gives its windows.
    #[track_caller]
    pub fn wait_for_window(&self, archive: &str, time: &str) -> Vec<Value> {
        let parse = |time: &str| chrono::DateTime::parse_from_rfc3339(time).unwrap();
        let windows = |found: &Value| {
            found["status"]["archiver"]["windows"]
                .as_array()
                .cloned()
                .unwrap_or_default()
        };
        let has_it = |window: &Value| {
            (parse(text(&window["from"]))..=parse(text(&window["to"]))).contains(&parse(time))
        };
        let archive = format!("pgarchive/{archive}");
        windows(&self.wait_for(&archive, time, |found| windows(found).iter().any(has_it)))
    }

    #[track_caller]
    pub fn wait_for_step(&self, run: &str, step: &str) -> Value {
        self.wait_for(run, step, |found| {
            found["status"]["progress"]["step"] == step
        })
    }

    #[track_caller]
    pub fn wait_for_finalizer(&self, object: &str) {
        self.wait_for(object, "the finalizer", |found| {
            found["metadata"]["finalizers"].is_array()
        });
    }

    /// All that its objects, its events and its pods' logs say. Secrets are left out.
    pub fn all_that_is_shown(&self) -> String {
        let mut shown = self.kubectl("get pg,jobs,pods,events -o json").ok().out;
        for pod in self.names("pods") {
            // A chore's pod may have gone since.
            shown += &self.kubectl("logs --all-containers").arg(pod).finish().out;
        }
        shown
    }

    /// Waits for the running pod of a backup or a restore.
    pub fn pod_of(&self, run: &str) -> Pod {
        let run = self.get(run);
        let pods = format!(
            "pods -l kubectl-pg.dev/run-uid={}",
            text(&run["metadata"]["uid"])
        );
        wait_for("a running pod", || {
            self.list(&pods)
                .into_iter()
                .map(Pod::from)
                .find(Pod::is_running)
        })
    }

    /// A Service that spreads connections over servers on the node. Gives its address.
    pub fn service(&self, name: &str, servers: &[&Postgres]) -> String {
        let spec = json!({"ports": [{"name": "pg", "port": 5432}]});
        self.apply(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name},
            "spec": spec,
        }))
        .ok();
        for server in servers {
            self.apply(json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {
                    "name": format!("{name}-{}", server.port),
                    "labels": {"kubernetes.io/service-name": name},
                },
                "addressType": "IPv4",
                "ports": [{"name": "pg", "port": server.port}],
                "endpoints": [{"addresses": [NODE]}],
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
        // A test may have deleted it already.
        let path = format!("/api/v1/namespaces/{}", self.name);
        api::send(Method::DELETE, &path, None).ok();
    }
}
