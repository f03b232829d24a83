//! `kubectl pg cluster promote`.

use kube::ResourceExt;
use pg_api::cluster::ClusterStatus;
use pg_api::cluster::names::{self, ANNOTATION_PROMOTE};
use pg_api::cluster::record::Request;
use pg_api::{PostgresCluster, text};
use serde_json::json;

use super::{Patience, Which};
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::prompt::Consent;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl pg cluster promote shop\n  kubectl pg cluster promote shop shop-2"
)]
pub struct Promote {
    #[command(flatten)]
    which: Which,
    /// The replica's name or number [default: one that is caught up, or else the nearest]
    instance: Option<String>,
    /// End a failover that waits for instances which are gone for good. Commits that only they had are lost.
    #[arg(long, requires = "instance")]
    force: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    patience: Patience,
}

impl Promote {
    pub async fn run(mut self, session: &Session) -> Result {
        // An instance's name says which cluster it is of.
        if let (Some(typed), None) = (self.which.name.clone(), &self.instance) {
            let all = session.list::<PostgresCluster>().await?;
            let owner = all.iter().find(|cluster| cluster.wanted().contains(&typed));
            if let Some(owner) =
                owner.filter(|_| all.iter().all(|cluster| cluster.name_any() != typed))
            {
                (self.which.name, self.instance) = (Some(owner.name_any()), Some(typed));
            }
        }
        let cluster = self.which.find(session).await?;
        let status = cluster.status.clone().unwrap_or_default();
        let instance = self.choose(
            &cluster,
            &status,
            &session.command(&format!("cluster describe {}", cluster.name_any())),
        )?;
        if self.force {
            let what = format!(
                "This makes {instance} the primary. Commits that it lacks are LOST, and instances that have them are cloned anew."
            );
            self.consent.require(session, &what)?;
        }
        let request = Request {
            instance: instance.clone(),
            term: status.term.unsigned_abs(),
            is_forced: self.force,
        };
        let asked = session
            .change(
                &cluster,
                json!({"metadata": {"annotations": {ANNOTATION_PROMOTE: request.to_string()}}}),
            )
            .await?;
        let has_moved =
            |now: &ClusterStatus| now.primary.is_some() && (now.term > status.term || self.force);
        // After a forced one the others may never come back, so that is done once it serves.
        let is_done = |now: &PostgresCluster| {
            now.status.as_ref().is_some_and(|now| {
                has_moved(now) && (self.force || super::is_ready(&now.conditions))
            })
        };
        match self.patience.wait(session, asked, is_done).await? {
            (done, true)
                if done
                    .status
                    .as_ref()
                    .and_then(|status| status.primary.as_ref())
                    != Some(&instance) =>
            {
                Err(Error::new(
                    format!("another instance than {instance} has become the primary"),
                    "try again",
                ))
            }
            (done, has_waited) => crate::output::changed(
                session,
                &done,
                &format!(
                    "{} the primary {instance}",
                    if has_waited { "has" } else { "is to have" }
                ),
            ),
        }
    }

    fn choose(
        &self,
        cluster: &PostgresCluster,
        status: &ClusterStatus,
        describe: &str,
    ) -> Result<String> {
        let named = self.instance.as_ref().map(|typed| {
            typed.parse().map_or(typed.clone(), |ordinal| {
                names::instance(&cluster.name_any(), ordinal)
            })
        });
        let mut candidates = status
            .members
            .iter()
            .filter(|member| named.as_ref().is_none_or(|name| *name == member.name));
        let (cause, hint) = match (candidates.clone().next(), &status.primary, self.force) {
            (None, ..) => (
                format!(
                    "it has only the instances {}",
                    text::some_of(&cluster.wanted())
                ),
                describe,
            ),
            (Some(member), None, true) if member.wal_end.is_none() => (
                format!("{} has not said that it has any data", member.name),
                describe,
            ),
            (Some(member), None, true) => return Ok(member.name.clone()),
            (_, Some(primary), true) => (
                format!("{primary} still holds the Lease, so there is nothing to force"),
                "leave out --force",
            ),
            (_, None, false) => ("there is no primary to hand over".into(), describe),
            (_, Some(primary), false) if named.as_ref() == Some(primary) => (
                format!("{primary} is the primary already"),
                "name a replica",
            ),
            _ => match candidates
                .by_ref()
                .filter(|member| member.ready && member.role == "replica")
                .min_by_key(|member| member.lag_bytes)
            {
                Some(member) => return Ok(member.name.clone()),
                None => (
                    named.map_or("no replica is ready".into(), |name| {
                        format!("{name} is not ready")
                    }),
                    describe,
                ),
            },
        };
        Err(Error::new(
            format!(
                "cannot promote in cluster {:?}: {cause}",
                cluster.name_any()
            ),
            hint,
        ))
    }
}
