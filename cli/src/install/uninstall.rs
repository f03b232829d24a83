//! `kubectl pg uninstall`.

use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use pg_api::names::FINALIZER;
use pg_api::object::finalizers_with_ours;
use pg_api::{Backup, PostgresCluster, WalArchive};
use pg_core::text;
use serde_json::{Value, json};

use super::controller::{self, Controller};
use super::objects::{self, is_crd};
use crate::error::{Error, Result};
use crate::kubernetes::{Scope, Session};
use crate::output;
use crate::prompt::Confirmation;

const HELP: &str = "\
Examples:
  kubectl pg uninstall
  kubectl pg uninstall --delete-crds

This never changes a bucket. The namespace kubectl-pg-system stays, because its UID identifies the
backups of this installation.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Uninstall {
    /// Also delete the CRDs, and with them every connection, store, schedule, Backup and Restore
    /// object.
    #[arg(long)]
    delete_crds: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Uninstall {
    pub async fn run(self, session: &Session) -> Result {
        let installed = Controller::read(session).await?;
        let mut options = installed
            .map(|installed| installed.options)
            .unwrap_or_default();
        // An earlier installation may have left the objects for clusters.
        options.backups_only = false;
        let all = pg_manifests::objects(&options);
        self.confirm(session).await?;

        for object in all.iter().rev() {
            if !is_crd(object) && object["kind"] != "Namespace" {
                delete(session, object).await?;
            }
        }
        if self.delete_crds {
            delete_crds(session, &all).await?;
        } else if !session.is_dry_run() {
            eprintln!(
                "The CRDs, your objects and all data stay. \
                 NO BACKUP RUNS until you run: kubectl pg install --image {}",
                options.image
            );
        }
        Ok(())
    }

    async fn confirm(&self, session: &Session) -> Result {
        if self.delete_crds {
            refuse_if_clusters_exist(session, "--delete-crds would stop them").await?;
            refuse_if_archives_exist(session).await?;
            let backups = session.list_in::<Backup>(Scope::AllNamespaces).await?;
            let backups = text::count(backups.len() as i64, "Backup object");
            let warning = format!(
                "This deletes every connection, store, schedule and Restore in the cluster, \
                 and {backups}.\n\
                 The data in the buckets stays."
            );
            self.confirmation.ask(session, &warning)?;
        }
        if count_clusters(session).await? > 0 {
            let warning = "There are PostgresClusters. They keep running, but after a failover \
                           the Service NAME-rw will NOT MOVE to the new primary.";
            self.confirmation.ask(session, warning)?;
        }
        Ok(())
    }
}

pub async fn refuse_if_clusters_exist(session: &Session, consequence: &str) -> Result {
    match count_clusters(session).await? {
        0 => Ok(()),
        count => Err(Error::new(
            format!("there are PostgresClusters ({count}), and {consequence}"),
            "delete them first; to list them: kubectl pg cluster list -A",
        )),
    }
}

/// Only the controller drops an archive's slot.
async fn refuse_if_archives_exist(session: &Session) -> Result {
    let archives: Vec<WalArchive> = session.list_if_installed(Scope::AllNamespaces).await?;
    match archives.len() {
        0 => Ok(()),
        count => Err(Error::new(
            format!(
                "there are archives ({count}), and --delete-crds would leave their slots on the servers"
            ),
            "delete them first; to list them: kubectl pg archive list -A",
        )),
    }
}

async fn count_clusters(session: &Session) -> Result<usize> {
    let clusters: Vec<PostgresCluster> = session.list_if_installed(Scope::AllNamespaces).await?;
    Ok(clusters.len())
}

async fn delete(session: &Session, object: &Value) -> Result {
    objects::delete(session, object).await?;
    let name = output::qualified_name(object);
    output::print(&format!("{name} deleted{}", output::dry_run_note(session)))
}

async fn delete_crds(session: &Session, all: &[Value]) -> Result {
    if !session.is_dry_run() {
        // A running controller would see that the Backups are deleted, and might delete their data.
        controller::wait_until_stopped(session).await?;
        remove_finalizers_from_backups(session).await?;
    }
    for crd in all.iter().filter(|object| is_crd(object)) {
        delete(session, crd).await?;
    }
    Ok(())
}

async fn remove_finalizers_from_backups(session: &Session) -> Result {
    let everywhere = Api::<Backup>::all(session.client()?);
    for backup in everywhere.list_metadata(&ListParams::default()).await? {
        if !backup.finalizers().iter().any(|name| name == FINALIZER) {
            continue;
        }
        let namespace = backup.namespace().unwrap_or_default();
        let api = Api::<Backup>::namespaced(session.client()?, &namespace);
        let remaining = finalizers_with_ours(&backup, false);
        let patch = Patch::Merge(json!({"metadata": {"finalizers": remaining}}));
        api.patch_metadata(&backup.name_any(), &PatchParams::default(), &patch)
            .await?;
    }
    Ok(())
}
