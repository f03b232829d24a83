//! `kubectl pg cluster delete`.

use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::backup::DeletionPolicy;
use serde_json::json;

use crate::error::{Result, retry_on_conflict};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::{self, describe};
use crate::prompt::Confirmation;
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
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result {
        let cluster: PostgresCluster = session.get(&self.name).await?;
        let deletes_data =
            self.delete_data || cluster.spec.deletion_policy == DeletionPolicy::Delete;
        self.confirmation
            .ask(session, &warning(&cluster, deletes_data))?;
        if deletes_data {
            retry_on_conflict(async || mark_data_for_deletion(session, &cluster).await).await?;
        }
        session.delete(&cluster).await?;
        if !session.is_dry_run() {
            // Only the deletion of the object ends this wait.
            let watch = Watch::new(session, cluster.clone())?;
            watch.until("deleting", |_| false).await?;
        }
        let outcome = if deletes_data {
            "deleted, with its volumes"
        } else {
            "deleted; a new cluster of the same name will use its volumes"
        };
        output::changed(session, &cluster, outcome)
    }
}

fn warning(cluster: &PostgresCluster, deletes_data: bool) -> String {
    let name = cluster.name_any();
    let data = if deletes_data {
        "permanently DELETES ITS VOLUMES"
    } else {
        "keeps its volumes and passwords"
    };
    let last_backup = cluster
        .status
        .as_ref()
        .and_then(|status| status.last_backup.clone());
    let backup = match last_backup {
        Some(last) => format!("Its last backup is {} old.", describe::age(Some(last.at))),
        None => "It has NO BACKUP.".into(),
    };
    format!("This stops cluster {name:?}, and {data}. {backup}")
}

pub async fn mark_data_for_deletion(session: &Session, confirmed: &PostgresCluster) -> Result {
    let current: PostgresCluster = session.get(&confirmed.name_any()).await?;
    let mut patch = pg_api::deletion::delete_data_patch(&current);
    // The patch fails if another cluster has taken the name since the user confirmed.
    patch["metadata"]["uid"] = json!(confirmed.uid());
    session.patch(&current, patch).await?;
    Ok(())
}
