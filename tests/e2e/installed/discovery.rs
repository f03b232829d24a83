//! Finding the servers that have no connection.

use serde_json::{Value, json};

use crate::harness::{Namespace, PASSWORD, Postgres, text};

fn add_service(namespace: &Namespace, name: &str, port: u16, labels: Value) {
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": labels},
        "spec": {"ports": [{"port": port}]},
    });
    namespace.apply(service).ok();
}

#[test]
fn each_kind_of_server_is_listed_until_its_command_has_been_run() {
    let namespace = Namespace::new();
    let crunchy = "postgres-operator.crunchydata.com/cluster";
    for (name, labels) in [
        ("a-rw", json!({"cnpg.io/cluster": "a"})),
        ("a-ro", json!({"cnpg.io/cluster": "a"})),
        ("b", json!({"application": "spilo", "cluster-name": "b"})),
        ("c-primary", json!({crunchy: "c"})),
        (
            "d-primary",
            json!({crunchy: "d", "pgv2.percona.com/version": "2.5.0"}),
        ),
        (
            "e",
            json!({"app": "StackGresCluster", "stackgres.io/cluster-name": "e"}),
        ),
        (
            "f",
            json!({"app.kubernetes.io/name": "postgresql", "app.kubernetes.io/instance": "f"}),
        ),
        ("g", json!({})),
    ] {
        add_service(&namespace, name, 5432, labels);
    }
    add_service(&namespace, "web", 80, json!({}));
    let discover = || namespace.pg("discover -o json").json();
    let found = discover();
    let items = found["items"].as_array().unwrap();
    let kinds = Vec::from_iter(items.iter().map(|item| text(&item["kind"])));
    let expected = [
        "CloudNativePG",
        "Zalando",
        "Crunchy",
        "Percona",
        "StackGres",
        "Bitnami",
        "Service",
    ];
    assert_eq!(kinds, expected);

    let login = json!({"host": "a-rw", "dbname": "app", "username": "app", "password": "x"});
    namespace.secret("a-app", login);
    namespace
        .shell(&format!("{} --no-check", text(&items[0]["command"])))
        .ok();
    let found = discover();
    assert_eq!(found["covered"], 1);
    assert_eq!(found["items"][0]["name"], "b");
    namespace.grant("viewer");
    namespace.pg("discover --as viewer").fails(&["services"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_command_for_a_plain_deployment_gives_a_connection_that_works() {
    let server = Postgres::start(18);
    server.create("shop", "");
    let namespace = Namespace::new();
    let labels = json!({"app": "db"});
    let password = json!({"secretKeyRef": {"name": "login", "key": "pw"}});
    let container = json!({
        "name": "postgres",
        "image": "postgres",
        "env": [
            {"name": "POSTGRES_DB", "value": "shop"},
            {"name": "POSTGRES_PASSWORD", "valueFrom": password},
        ],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    namespace
        .apply(json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "db"},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
        }))
        .ok();
    namespace.secret("login", json!({"pw": PASSWORD}));
    // The server runs on the node, and stands in for the Deployment's pod.
    namespace.service("db", &[&server]);
    namespace
        .patch("service/db", json!({"selector": labels}))
        .ok();
    let found = namespace.pg("discover -o json").json();
    namespace.shell(text(&found["items"][0]["command"])).ok();
    namespace
        .pg("discover")
        .ok()
        .says(&["1 server, 0 without a connection"]);
}
