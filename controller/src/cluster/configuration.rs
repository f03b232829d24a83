//! The part of a cluster's spec that can keep PostgreSQL from starting.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use pg_api::PostgresCluster;
use pg_api::cluster::Setup;
use pg_api::cluster::names::{CONTAINER, SETUP_VARIABLE};
use pg_api::cluster::parameters::{self, Parameters};

use super::{metadata, template};

#[derive(Debug, PartialEq)]
pub struct Configuration {
    image: String,
    parameters: Parameters,
    tls_secret: String,
}

impl Configuration {
    pub fn of_spec(cluster: &PostgresCluster) -> Self {
        Self {
            image: cluster.spec.image(),
            parameters: cluster.spec.parameters.clone(),
            tls_secret: metadata::tls_secret_name(cluster),
        }
    }

    pub fn of_stateful_set(set: &StatefulSet) -> Option<Self> {
        Self::of_pod_spec(set.spec.as_ref()?.template.spec.as_ref()?)
    }

    pub fn of_pod(pod: &Pod) -> Option<Self> {
        Self::of_pod_spec(pod.spec.as_ref()?)
    }

    fn of_pod_spec(pod: &PodSpec) -> Option<Self> {
        let server = pod
            .containers
            .iter()
            .find(|container| container.name == CONTAINER)?;
        let variable = server
            .env
            .iter()
            .flatten()
            .find(|variable| variable.name == SETUP_VARIABLE)?;
        let setup: Setup = serde_json::from_str(variable.value.as_ref()?).ok()?;
        let tls = pod
            .volumes
            .iter()
            .flatten()
            .find(|volume| volume.name == template::TLS_VOLUME)?;
        Some(Self {
            image: server.image.clone()?,
            parameters: setup.parameters,
            tls_secret: tls.secret.as_ref()?.secret_name.clone()?,
        })
    }

    pub fn image(&self) -> &str {
        &self.image
    }

    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    pub fn set_all_but_the_image(&self, cluster: &mut PostgresCluster) {
        cluster.spec.parameters = self.parameters.clone();
        cluster.spec.tls_secret = Some(self.tls_secret.clone());
    }

    /// True if it has a parameter that this release refuses, but an earlier release allowed.
    pub fn is_unsafe(&self, instances: i32) -> bool {
        self.parameters
            .iter()
            .any(|(name, value)| parameters::check_for(instances, name, value).is_err())
    }

    /// A copy of the cluster that has this configuration, without its unsafe parameters.
    pub fn without_unsafe_parameters(
        &self,
        cluster: &PostgresCluster,
        instances: i32,
    ) -> PostgresCluster {
        let mut safe = cluster.clone();
        safe.spec.pod.image = Some(self.image.clone());
        self.set_all_but_the_image(&mut safe);
        let is_safe = |name: &String, value: &mut String| {
            parameters::check_for(instances, name, value).is_ok()
        };
        safe.spec.parameters.retain(is_safe);
        safe
    }
}

pub fn has_unsafe_parameter(pod: &Pod) -> bool {
    let configuration = Configuration::of_pod(pod);
    configuration
        .is_some_and(|configuration| parameters::check_all(&configuration.parameters).is_err())
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::PostgresClusterSpec;

    use super::super::objects;
    use super::*;

    fn cluster(parameters: &[(&str, &str)]) -> PostgresCluster {
        let parameters = parameters
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        PostgresCluster::new(
            "db",
            PostgresClusterSpec {
                version: "18".into(),
                parameters,
                ..Default::default()
            },
        )
    }

    fn built(cluster: &PostgresCluster) -> Configuration {
        let claim = objects::ClaimSettings {
            size: "1Gi",
            debian_release: None,
        };
        let set = objects::stateful_set(cluster, 3, claim, "ours");
        Configuration::of_stateful_set(&set).unwrap()
    }

    #[test]
    fn a_stateful_set_gives_back_the_configuration_that_it_was_made_from() {
        let cluster = cluster(&[("application_name", "$(x)")]);
        assert_eq!(built(&cluster), Configuration::of_spec(&cluster));
    }

    #[test]
    fn taking_out_an_unsafe_parameter_that_was_already_left_out_restarts_nothing() {
        let stored = cluster(&[("max_wal_senders", "0"), ("work_mem", "8MB")]);
        assert!(built(&stored).is_unsafe(3));
        let safe = built(&stored).without_unsafe_parameters(&stored, 3);
        assert_eq!(
            template::build(&safe, "ours"),
            template::build(&cluster(&[("work_mem", "8MB")]), "ours")
        );
    }
}
