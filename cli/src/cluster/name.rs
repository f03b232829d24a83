//! The argument that names a cluster.

use pg_api::PostgresCluster;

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
