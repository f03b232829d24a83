//! The servers that no operator runs: those of Bitnami's chart, and any other Service on port 5432.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, PodTemplateSpec, SecretKeySelector, Service, ServicePort,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::server::{PORT, SOME_DATABASE, SOME_SECRET, Server};

/// A StatefulSet or a Deployment.
pub struct Workload {
    pub namespace: String,
    pub template: PodTemplateSpec,
}

/// What the Services of one server have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Bond<'a> {
    /// The release of Bitnami's chart, whose replicas have Services of their own.
    Release(&'a str),
    Selector(&'a BTreeMap<String, String>),
    None(String),
}

/// `known` are the servers of operators.
pub fn servers(services: &[Service], workloads: &[Workload], known: &[Server]) -> Vec<Server> {
    let mut groups: BTreeMap<_, Vec<&Service>> = BTreeMap::new();
    for service in services {
        if port(service).is_some() && !known.iter().any(|server| server.has_service(service)) {
            groups
                .entry((service.namespace(), bond(service)))
                .or_default()
                .push(service);
        }
    }
    let server_of = |((_, bond), services): ((_, Bond), _)| {
        server(services, workloads, matches!(bond, Bond::Release(_)))
    };
    groups.into_iter().filter_map(server_of).collect()
}

fn label<'a>(service: &'a Service, key: &str) -> Option<&'a str> {
    service.labels().get(key).map(String::as_str)
}

fn selector(service: &Service) -> Option<&BTreeMap<String, String>> {
    service
        .spec
        .as_ref()?
        .selector
        .as_ref()
        .filter(|selector| !selector.is_empty())
}

fn bond(service: &Service) -> Bond<'_> {
    if label(service, "app.kubernetes.io/name") == Some("postgresql")
        && let Some(release) = label(service, "app.kubernetes.io/instance")
    {
        return Bond::Release(release);
    }
    selector(service).map_or_else(|| Bond::None(service.name_any()), Bond::Selector)
}

fn port(service: &Service) -> Option<i32> {
    let is_of_postgres = |port: &&ServicePort| {
        port.port == PORT
            || port.target_port == Some(IntOrString::Int(PORT))
            || port.name.as_deref() == Some("tcp-postgresql")
    };
    let ports = service.spec.as_ref()?.ports.as_ref()?;
    ports.iter().find(is_of_postgres).map(|port| port.port)
}

fn server(
    mut services: Vec<&Service>,
    workloads: &[Workload],
    is_of_bitnami: bool,
) -> Option<Server> {
    let is_for_replicas = |service| label(service, "app.kubernetes.io/component") == Some("read");
    let is_headless = |service: &Service| {
        service
            .spec
            .as_ref()
            .and_then(|spec| spec.cluster_ip.as_deref())
            == Some("None")
    };
    services.sort_by_key(|service| {
        (
            is_for_replicas(service),
            is_headless(service),
            service.name_any(),
        )
    });
    let main = *services.first()?;
    let host = main.name_any();
    let container = container_behind(main, workloads);
    let mut server = Server {
        namespace: main.namespace().unwrap_or_default(),
        name: host.clone(),
        kind: "Service",
        ..Default::default()
    };
    let mut usual_secret = SOME_SECRET;
    if is_of_bitnami {
        usual_secret = host.strip_suffix("-primary").unwrap_or(&host);
        server.name = usual_secret.into();
        server.kind = "Bitnami";
    }
    server.flags = login(
        &container.cloned().unwrap_or_default(),
        usual_secret,
        is_of_bitnami,
    );
    server.flags.insert(1, ("host", host.clone()));
    if let Some(port) = port(main).filter(|port| *port != PORT) {
        server.flags.insert(2, ("port", port.to_string()));
    }
    for service in services {
        server.add_service(service);
    }
    Some(server)
}

/// The container that has PostgreSQL's variables, in the pods that a Service selects.
fn container_behind<'a>(service: &Service, workloads: &'a [Workload]) -> Option<&'a Container> {
    let selector = selector(service)?;
    let is_selected = |workload: &&Workload| {
        let labels = workload
            .template
            .metadata
            .as_ref()
            .and_then(|metadata| metadata.labels.as_ref());
        let has_label = |(key, value)| labels.is_some_and(|labels| labels.get(key) == Some(value));
        service.metadata.namespace.as_ref() == Some(&workload.namespace)
            && selector.iter().all(has_label)
    };
    let containers = &workloads
        .iter()
        .find(is_selected)?
        .template
        .spec
        .as_ref()?
        .containers;
    let has_variables = |container: &&Container| {
        container
            .env
            .iter()
            .flatten()
            .any(|variable| variable.name.starts_with("POSTGRES"))
    };
    containers.iter().find(has_variables).or(containers.first())
}

/// The flags for the Secret, the database and the role. A password's own value is never looked at.
fn login(
    container: &Container,
    usual_secret: &str,
    is_of_bitnami: bool,
) -> Vec<(&'static str, String)> {
    let variable = |name: &str| {
        container
            .env
            .iter()
            .flatten()
            .find(|variable| variable.name == name)
    };
    let value = |name| variable(name)?.value.clone();
    let in_secret = |name| -> Option<&SecretKeySelector> {
        variable(name)?.value_from.as_ref()?.secret_key_ref.as_ref()
    };
    let whole_secret = container
        .env_from
        .iter()
        .flatten()
        .find_map(|source| source.secret_ref.as_ref());

    let password = in_secret("POSTGRES_PASSWORD");
    let secret = password
        .map(|key| &key.name)
        .or(whole_secret.map(|secret| &secret.name));
    let mut flags = vec![(
        "secret",
        secret.map_or(usual_secret, String::as_str).to_owned(),
    )];
    let database = value("POSTGRES_DB").or_else(|| value("POSTGRES_DATABASE"));
    flags.push(("database", database.unwrap_or(SOME_DATABASE.into())));
    // `connection add` knows the chart's keys, and takes its superuser.
    if is_of_bitnami {
        return flags;
    }
    match (in_secret("POSTGRES_USER"), value("POSTGRES_USER")) {
        (Some(key), _) if Some(&key.name) == secret => {
            flags.push(("username-key", key.key.clone()))
        }
        (None, Some(role)) => flags.push(("username", role)),
        (None, None) if password.is_some() && whole_secret.is_none() => {
            flags.push(("username", "postgres".into()))
        }
        _ => {}
    }
    flags.extend(password.map(|key| ("password-key", key.key.clone())));
    flags
}
