//! The servers of operators. One is found by its own object, or else by the labels of its Services.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::DynamicObject;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::names::GROUP;
use serde_json::Value;

use super::server::{SOME_DATABASE, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operator {
    CloudNativePg,
    Zalando,
    Percona,
    Crunchy,
    StackGres,
    Ours,
}

impl Operator {
    /// Percona comes before Crunchy, because it has one of Crunchy's objects for each of its own.
    pub const ALL: [Self; 6] = [
        Self::CloudNativePg,
        Self::Zalando,
        Self::Percona,
        Self::Crunchy,
        Self::StackGres,
        Self::Ours,
    ];

    /// The group, the kind and the plural of its object.
    pub fn resource(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::CloudNativePg => ("postgresql.cnpg.io", "Cluster", "clusters"),
            Self::Zalando => ("acid.zalan.do", "postgresql", "postgresqls"),
            Self::Percona => ("pgv2.percona.com", "PerconaPGCluster", "perconapgclusters"),
            Self::Crunchy => (
                "postgres-operator.crunchydata.com",
                "PostgresCluster",
                "postgresclusters",
            ),
            Self::StackGres => ("stackgres.io", "SGCluster", "sgclusters"),
            Self::Ours => (GROUP, "PostgresCluster", "postgresclusters"),
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::CloudNativePg => "CloudNativePG",
            Self::Zalando => "Zalando",
            Self::Percona => "Percona",
            Self::Crunchy => "Crunchy",
            Self::StackGres => "StackGres",
            Self::Ours => "PostgresCluster",
        }
    }

    /// What follows a server's name in the names of its Services.
    fn service_suffixes(self) -> &'static [&'static str] {
        match self {
            Self::CloudNativePg => &["-rw", "-ro", "-r", "-any"],
            Self::Zalando => &["", "-repl", "-pooler", "-pooler-repl"],
            Self::Percona | Self::Crunchy => {
                &["-primary", "-ha", "-replicas", "-pgbouncer", "-pods"]
            }
            Self::StackGres => &["", "-primary", "-replicas"],
            Self::Ours => &["-rw", "-ro"],
        }
    }

    /// The operator and the name of the server that a Service's labels point at.
    fn of_service(service: &Service) -> Option<(Self, &str)> {
        let label = |key: &str| service.labels().get(key).map(String::as_str);
        let is_of_percona = label("pgv2.percona.com/version").is_some()
            || label("app.kubernetes.io/managed-by") == Some("percona-postgresql-operator");
        let of_crunchy = label("postgres-operator.crunchydata.com/cluster");
        let is_of_zalando = matches!(label("application"), Some("spilo" | "db-connection-pooler"));
        let is_of_stackgres = label("app") == Some("StackGresCluster");
        let names = [
            (Self::CloudNativePg, label("cnpg.io/cluster")),
            (
                Self::Zalando,
                label("cluster-name").filter(|_| is_of_zalando),
            ),
            (Self::Percona, of_crunchy.filter(|_| is_of_percona)),
            (Self::Crunchy, of_crunchy),
            (Self::StackGres, label("stackgres.io/cluster-name")),
            (
                Self::StackGres,
                label("cluster-name").filter(|_| is_of_stackgres),
            ),
            (Self::Ours, label(LABEL_CLUSTER)),
        ];
        names
            .into_iter()
            .find_map(|(operator, name)| Some((operator, name?)))
    }

    /// Only what `connection add` does not find out from the Secret. `spec` may be null.
    fn flags(self, name: &str, spec: &Value) -> Vec<(&'static str, String)> {
        let or_else = |value: &Value, default: String| value.as_str().map_or(default, Into::into);
        let (secret, database) = match self {
            Self::CloudNativePg => return flags_of_cloudnative_pg(name, spec),
            Self::Zalando => {
                let keys = |field: &str| spec[field].as_object()?.keys().next().cloned();
                let database = keys("databases").or_else(|| keys("preparedDatabases"));
                let secret = format!("postgres.{name}.credentials.postgresql.acid.zalan.do");
                (secret, Some(database.unwrap_or(SOME_DATABASE.into())))
            }
            Self::Percona | Self::Crunchy => {
                let users = spec["users"].as_array().map_or(&[][..], Vec::as_slice);
                let with_a_database = users.iter().find(|user| user["databases"][0].is_string());
                let user = with_a_database.or(users.first()).unwrap_or(&Value::Null);
                let usual = format!("{name}-pguser-{}", or_else(&user["name"], name.into()));
                let lacks_database = !users.is_empty() && with_a_database.is_none();
                (
                    or_else(&user["secretName"], usual),
                    lacks_database.then(|| SOME_DATABASE.into()),
                )
            }
            Self::StackGres => (name.into(), Some(SOME_DATABASE.into())),
            Self::Ours => (format!("{name}-app"), None),
        };
        let mut flags = vec![("secret", secret)];
        flags.extend(database.map(|database| ("database", database)));
        flags
    }
}

/// A Secret that the user has made has only a username and a password.
fn flags_of_cloudnative_pg(name: &str, spec: &Value) -> Vec<(&'static str, String)> {
    let mut ways_to_start = spec["bootstrap"]
        .as_object()
        .into_iter()
        .flat_map(|ways| ways.values());
    let Some(start) = ways_to_start.find(|start| start["secret"]["name"].is_string()) else {
        return vec![("secret", format!("{name}-app"))];
    };
    vec![
        (
            "secret",
            start["secret"]["name"].as_str().unwrap_or_default().into(),
        ),
        ("host", format!("{name}-rw")),
        (
            "database",
            start["database"].as_str().unwrap_or("app").into(),
        ),
    ]
}

pub fn servers(resources: &[(Operator, DynamicObject)], services: &[Service]) -> Vec<Server> {
    let mut found = BTreeMap::new();
    let mut add = |operator: Operator,
                   namespace: String,
                   name: &str,
                   spec: &Value,
                   service: Option<&Service>| {
        let family = if operator == Operator::Percona {
            Operator::Crunchy
        } else {
            operator
        };
        let server = found
            .entry((namespace.clone(), name.to_owned(), family))
            .or_insert_with(|| Server {
                namespace,
                name: name.into(),
                kind: operator.title(),
                services: Vec::from_iter(
                    operator
                        .service_suffixes()
                        .iter()
                        .map(|suffix| format!("{name}{suffix}")),
                ),
                flags: operator.flags(name, spec),
                addresses: Vec::new(),
            });
        if let Some(service) = service {
            server.add_service(service);
        }
    };
    for (operator, object) in resources {
        let namespace = object.namespace().unwrap_or_default();
        add(
            *operator,
            namespace,
            &object.name_any(),
            &object.data["spec"],
            None,
        );
    }
    for service in services {
        if let Some((operator, name)) = Operator::of_service(service) {
            add(
                operator,
                service.namespace().unwrap_or_default(),
                name,
                &Value::Null,
                Some(service),
            );
        }
    }
    let mut servers = Vec::from_iter(found.into_values());
    // A Service with no labels of the operator is still known by its name.
    for service in services {
        for server in servers
            .iter_mut()
            .filter(|server| server.has_service(service))
        {
            server.add_service(service);
        }
    }
    servers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operators_object_names_the_secret_and_the_database() {
        let flags = |operator: Operator, spec| {
            let flags = operator.flags("db", &spec).into_iter();
            Vec::from_iter(flags.map(|(flag, value)| format!("--{flag} {value}"))).join(" ")
        };
        let own_secret = serde_json::json!({"bootstrap": {"initdb": {"secret": {"name": "own"}}}});
        assert_eq!(
            flags(Operator::CloudNativePg, own_secret),
            "--secret own --host db-rw --database app"
        );
        let users =
            serde_json::json!({"users": [{"name": "a"}, {"name": "b", "databases": ["shop"]}]});
        assert_eq!(flags(Operator::Crunchy, users), "--secret db-pguser-b");
        assert_eq!(
            flags(
                Operator::Zalando,
                serde_json::json!({"databases": {"shop": "owner"}})
            ),
            "--secret postgres.db.credentials.postgresql.acid.zalan.do --database shop"
        );
        assert_eq!(flags(Operator::Ours, Value::Null), "--secret db-app");
    }
}
