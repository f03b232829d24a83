//! `kubectl pg cluster`: the commands for a PostgresCluster.

mod create;
mod delete;
mod describe;
mod name;
mod promote;
mod psql;
mod recovery;
mod replace;
mod set;
mod upgrade;
mod wait;

use k8s_openapi::jiff::Timestamp;
use pg_api::PostgresCluster;
use pg_api::cluster::names::ANNOTATION_RESTART;
use pg_api::cluster::{ClusterStatus, MAX_INSTANCES};
use serde_json::json;

use self::name::ClusterName;
use self::wait::{Subject, WaitFlag, is_ready};
use crate::error::{Error, Result};
use crate::flags::number_in;
use crate::kubernetes::Session;
use crate::output::list::ListFlags;
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a cluster, and wait until it is ready. After Ctrl-C, the work continues.
    Create(Box<create::Create>),
    /// List the clusters.
    #[command(visible_aliases = ["ls", "get"])]
    List(ListFlags),
    /// Show the details of a cluster and its instances.
    #[command(after_help = "Example:\n  kubectl pg cluster describe shop")]
    Describe(ClusterName),
    /// Change some settings of a cluster, and wait until it is ready. The others stay.
    #[command(
        after_help = "Examples:\n  kubectl pg cluster set shop --archive --keep-for \
             14d\n  kubectl pg cluster set shop --parameter work_mem=64MB --unset parameter.jit"
    )]
    Set(set::SetCluster),
    /// Change the number of instances. If that removes the primary, a replica is promoted first.
    #[command(after_help = "Example:\n  kubectl pg cluster scale shop --instances 5")]
    Scale(Scale),
    /// Make a replica the primary, without losing a commit.
    Promote(promote::Promote),
    /// Restart the instances one by one, with the primary last.
    #[command(after_help = "Example:\n  kubectl pg cluster restart shop")]
    Restart(Restart),
    /// Discard a replica's volume and clone it anew, as when its node is gone for good.
    Replace(replace::Replace),
    /// Move to a newer major version, under the same name. It checks and backs up first.
    Upgrade(upgrade::Upgrade),
    /// Open psql on the primary, as the superuser.
    Psql(psql::Psql),
    /// Delete a cluster. Its volumes and passwords stay, and a new cluster of that name uses them.
    Delete(delete::Delete),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        self.dispatch(session).await.map_err(|error| match error {
            Error::NotInstalled => Error::new(
                "PostgresCluster is not installed in this Kubernetes cluster",
                "kubectl pg install --backups-only=false",
            ),
            other => other,
        })
    }

    async fn dispatch(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List(list) => list.run::<PostgresCluster>(session, |_| true).await,
            Self::Describe(cluster) => describe::print(session, &cluster.get(session).await?).await,
            Self::Set(set) => set.run(session).await,
            Self::Scale(scale) => scale.run(session).await,
            Self::Promote(promote) => promote.run(session).await,
            Self::Restart(restart) => restart.run(session).await,
            Self::Replace(replace) => replace.run(session).await,
            Self::Upgrade(upgrade) => upgrade.run(session).await,
            Self::Psql(psql) => psql.run(session).await,
            Self::Delete(delete) => delete.run(session).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Scale {
    #[command(flatten)]
    cluster: ClusterName,
    /// The number of instances, from 1 to 5.
    #[arg(long, alias = "replicas", value_name = "N")]
    #[arg(value_parser = number_in(1..=MAX_INSTANCES))]
    instances: i32,
    #[command(flatten)]
    wait: WaitFlag,
}

impl Scale {
    async fn run(self, session: &Session) -> Result {
        let cluster = self.cluster.get(session).await?;
        let patch = json!({"spec": {"instances": self.instances}});
        let cluster = session.patch(&cluster, patch).await?;
        if self.instances < 3 {
            terminal::warn("with fewer than three instances, losing the primary can lose commits");
        }
        let is_done =
            |status: &ClusterStatus| status.instances == self.instances && is_ready(status);
        self.wait
            .wait_and_report(session, cluster, Subject::Spec, "scaled", is_done)
            .await
    }
}

#[derive(clap::Args)]
pub struct Restart {
    #[command(flatten)]
    cluster: ClusterName,
    #[command(flatten)]
    wait: WaitFlag,
}

impl Restart {
    async fn run(self, session: &Session) -> Result {
        let cluster = self.cluster.get(session).await?;
        let now = Timestamp::now().to_string();
        let cluster = session.annotate(&cluster, ANNOTATION_RESTART, &now).await?;
        // An annotation does not change the generation, so the status before the restart looks like
        // the one after it. The restart is done when the cluster is ready after it was not ready.
        let mut has_begun = false;
        let is_done = |status: &ClusterStatus| {
            if !is_ready(status) {
                has_begun = true;
            }
            has_begun && is_ready(status)
        };
        self.wait
            .wait_and_report(session, cluster, Subject::Spec, "restarted", is_done)
            .await
    }
}
