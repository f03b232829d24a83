//! `kubectl pg cluster promote`.

use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::names::ANNOTATION_PROMOTE;
use pg_api::cluster::record::Request as PromotionRequest;
use pg_api::cluster::{ClusterStatus, Member};
use pg_core::text;

use super::name::{self, ClusterName};
use super::wait::{self, Subject, WaitFlag};
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output;
use crate::prompt::Confirmation;

const EXAMPLES: &str = "\
Examples:
  kubectl pg cluster promote shop
  kubectl pg cluster promote shop shop-2";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Promote {
    #[command(flatten)]
    cluster: ClusterName,
    /// The replica's name or number [default: the ready replica with the least lag]
    instance: Option<String>,
    /// Finish a failover that waits for instances that will never return. Commits that only those
    /// instances had are lost.
    #[arg(long, requires = "instance")]
    force: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait: WaitFlag,
}

/// Why no instance can be promoted.
struct Refusal {
    cause: String,
    /// Without one, the user is told to describe the cluster.
    hint: Option<&'static str>,
}

impl Promote {
    pub async fn run(mut self, session: &Session) -> Result {
        self.accept_instance_as_only_argument(session).await?;
        let cluster = self.cluster.get(session).await?;
        let status = cluster.status.clone().unwrap_or_default();
        let instance = self
            .choose_instance(&cluster, &status)
            .map_err(|refusal| refusal.into_error(session, &cluster.name_any()))?;
        if self.force {
            let warning = format!(
                "This makes {instance} the primary. Commits that it does not have are LOST, \
                 and instances that have them are cloned again."
            );
            self.confirmation.ask(session, &warning)?;
        }
        let request = PromotionRequest {
            instance: instance.clone(),
            term: status.term.unsigned_abs(),
            is_forced: self.force,
        };
        let cluster = session
            .annotate(&cluster, ANNOTATION_PROMOTE, &request.to_string())
            .await?;
        if !self.wait.should_wait(session) {
            let outcome = format!("will have the primary {instance}");
            return output::changed(session, &cluster, &outcome);
        }

        let is_done = |current: &ClusterStatus| {
            let has_primary = current.primary.is_some();
            if self.force {
                // The other instances may never return, so the cluster may never be ready.
                has_primary
            } else {
                has_primary && current.term > status.term && wait::are_instances_ready(current)
            }
        };
        let cluster = wait::until(session, cluster, Subject::Instance, is_done).await?;
        if wait::primary(&cluster) != Some(&instance) {
            let cause = format!("an instance other than {instance} has become the primary");
            return Err(Error::new(cause, "try again"));
        }
        output::changed(session, &cluster, &format!("has the primary {instance}"))
    }

    /// Reads `promote shop-2` as `promote shop shop-2`, unless a cluster is named `shop-2`.
    async fn accept_instance_as_only_argument(&mut self, session: &Session) -> Result {
        let Some(typed) = self.cluster.name.clone() else {
            return Ok(());
        };
        if self.instance.is_some() {
            return Ok(());
        }
        let clusters = session.list::<PostgresCluster>().await?;
        let is_a_cluster = clusters.iter().any(|cluster| cluster.name_any() == typed);
        let owner = clusters
            .iter()
            .find(|cluster| cluster.wanted().contains(&typed));
        if !is_a_cluster && let Some(owner) = owner {
            self.cluster.name = Some(owner.name_any());
            self.instance = Some(typed);
        }
        Ok(())
    }

    fn choose_instance(
        &self,
        cluster: &PostgresCluster,
        status: &ClusterStatus,
    ) -> Result<String, Refusal> {
        let typed = self.instance.as_ref();
        let named = typed.map(|typed| name::instance(&cluster.name_any(), typed));
        let mut candidates: Vec<&Member> = status.members.iter().collect();
        if let Some(name) = &named {
            candidates.retain(|member| member.name == *name);
        }
        let Some(first) = candidates.first() else {
            let instances = text::some_of(&cluster.wanted());
            return Err(Refusal::new(format!(
                "it has only the instances {instances}"
            )));
        };
        if self.force {
            choose_by_force(first, status)
        } else {
            choose_for_switchover(&candidates, named.as_deref(), status)
        }
    }
}

fn choose_by_force(member: &Member, status: &ClusterStatus) -> Result<String, Refusal> {
    if let Some(primary) = &status.primary {
        return Err(Refusal {
            cause: format!("{primary} still holds the Lease, so there is nothing to force"),
            hint: Some("leave out --force"),
        });
    }
    let name = &member.name;
    if member.wal_end.is_none() {
        return Err(Refusal::new(format!(
            "{name} has not said that it has any data"
        )));
    }
    Ok(name.clone())
}

fn choose_for_switchover(
    candidates: &[&Member],
    named: Option<&str>,
    status: &ClusterStatus,
) -> Result<String, Refusal> {
    let Some(primary) = &status.primary else {
        return Err(Refusal::new("there is no primary to hand over".into()));
    };
    if named == Some(primary) {
        return Err(Refusal {
            cause: format!("{primary} is the primary already"),
            hint: Some("name a replica"),
        });
    }
    let least_behind = candidates
        .iter()
        .filter(|member| member.ready && member.role == "replica")
        .min_by_key(|member| member.lag_bytes);
    match (least_behind, named) {
        (Some(member), _) => Ok(member.name.clone()),
        (None, Some(name)) => Err(Refusal::new(format!("{name} is not ready"))),
        (None, None) => Err(Refusal::new("no replica is ready".into())),
    }
}

impl Refusal {
    fn new(cause: String) -> Self {
        Self { cause, hint: None }
    }

    fn into_error(self, session: &Session, cluster: &str) -> Error {
        let cause = format!("cannot promote in cluster {cluster:?}: {}", self.cause);
        match self.hint {
            Some(hint) => Error::new(cause, hint),
            None => Error::new(
                cause,
                session.command(&format!("cluster describe {cluster}")),
            ),
        }
    }
}
