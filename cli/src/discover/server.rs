//! A PostgreSQL server that was found.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

pub const PORT: i32 = 5432;
/// These stand for what the API does not tell.
pub const SOME_DATABASE: &str = "DATABASE";
pub const SOME_SECRET: &str = "SECRET";

#[derive(Debug, Default)]
pub struct Server {
    pub namespace: String,
    pub name: String,
    /// Who runs it.
    pub kind: &'static str,
    /// The names of its Services.
    pub services: Vec<String>,
    /// Other ways to reach it: IP addresses, and names outside of Kubernetes.
    pub addresses: Vec<String>,
    /// The flags of `connection add`, with their values.
    pub flags: Vec<(&'static str, String)>,
}

impl Server {
    pub fn add_service(&mut self, service: &Service) {
        let name = service.name_any();
        if !self.services.contains(&name) {
            self.services.push(name);
        }
        let spec = service.spec.clone().unwrap_or_default();
        self.addresses
            .extend(spec.cluster_ip.into_iter().chain(spec.external_name));
        let balancer = service
            .status
            .clone()
            .and_then(|status| status.load_balancer);
        for ingress in balancer
            .and_then(|balancer| balancer.ingress)
            .unwrap_or_default()
        {
            self.addresses
                .extend(ingress.ip.into_iter().chain(ingress.hostname));
        }
    }

    pub fn has_service(&self, service: &Service) -> bool {
        service.metadata.namespace.as_ref() == Some(&self.namespace)
            && self.services.contains(&service.name_any())
    }

    pub fn secret(&self) -> Option<&str> {
        let (_, name) = self.flags.iter().find(|(flag, _)| *flag == "secret")?;
        Some(name)
    }
}
