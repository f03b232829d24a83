//! The arguments that name a cluster and its instances.

use pg_api::PostgresCluster;
use pg_api::cluster::names;

use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;

#[derive(clap::Args)]
pub struct ClusterName {
    /// The cluster's name [default: the only one]
    #[arg(value_parser = object_name)]
    pub name: Option<String>,
}

impl ClusterName {
    pub async fn get(&self, session: &Session) -> Result<PostgresCluster> {
        session
            .named_or_only(self.name.as_deref(), "its name")
            .await
    }
}

/// An instance is typed as its name or as its number.
pub fn instance(cluster: &str, typed: &str) -> String {
    match typed.parse() {
        Ok(ordinal) => names::instance(cluster, ordinal),
        Err(_) => typed.into(),
    }
}
