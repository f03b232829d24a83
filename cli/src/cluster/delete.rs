//! `kubectl pg cluster delete`.

use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::backup::DeletionPolicy;
use serde_json::json;

use crate::error::{Result, until_not_overtaken};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::prompt::Consent;
use crate::watch::Watch;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kubectl pg cluster delete shop")]
pub struct Delete {
    /// The cluster's name.
    #[arg(value_parser = object_name)]
    name: String,
    /// Delete its volumes and passwords too. Its backups stay.
    #[arg(long)]
    delete_data: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result {
        let name = &self.name;
        let cluster: PostgresCluster = session.get(name).await?;
        let is_doomed = self.delete_data || cluster.spec.deletion_policy == DeletionPolicy::Delete;
        let last = cluster
            .status
            .as_ref()
            .and_then(|status| status.last_backup.as_ref());
        let backup = last.map_or("It has NO BACKUP.".into(), |last| {
            format!(
                "Its last backup is {} old.",
                output::age(Some(last.at.clone()))
            )
        });
        let data = if is_doomed {
            "DELETES ITS VOLUMES, for good"
        } else {
            "keeps its volumes and passwords"
        };
        self.consent.require(
            session,
            &format!("This stops cluster {name:?}, and {data}. {backup}"),
        )?;
        if is_doomed {
            let doom = async || {
                let now: PostgresCluster = session.get(name).await?;
                let mut patch = pg_api::object::doom(&now);
                patch["metadata"]["uid"] = json!(cluster.uid());
                session.change(&now, patch).await
            };
            until_not_overtaken(doom).await?;
        }
        session.delete(&cluster).await?;
        if !session.is_dry_run() {
            Watch::new(session, cluster.clone())?
                .until("deleting", |_| false)
                .await?;
        }
        let what = if is_doomed {
            "deleted, with its volumes"
        } else {
            "deleted; a new cluster of its name takes up its volumes"
        };
        output::changed(session, &cluster, what)
    }
}
