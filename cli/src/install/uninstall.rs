//! `kubectl pg uninstall`.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use pg_api::names::{FINALIZER, SYSTEM_NAMESPACE};
use pg_api::{Backup, text};
use pg_manifests::{CONTROLLER_LABEL, Settings};
use serde_json::{Value, json};

use super::Installed;
use super::objects::remove;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output;
use crate::prompt::Consent;

const HELP: &str = "\
Examples:
  kubectl pg uninstall
  kubectl pg uninstall --delete-crds

Nothing in a bucket is ever touched. The namespace kubectl-pg-system stays, since its UID marks this installation's backups.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Uninstall {
    /// Also delete the definitions, and with them every connection, store, schedule, Backup and Restore object.
    #[arg(long)]
    delete_crds: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Uninstall {
    pub async fn run(self, session: &Session) -> Result {
        let settings = Installed::read(session)
            .await?
            .map(|installed| installed.settings)
            .unwrap_or_default();
        let of_kind = |object: &Value, kind| object["kind"] == kind;
        let (definitions, rest): (Vec<_>, Vec<_>) = pg_manifests::objects(&Settings {
            backups_only: false,
            ..settings.clone()
        })
        .into_iter()
        .partition(|object| of_kind(object, "CustomResourceDefinition"));
        if self.delete_crds {
            refuse_with_clusters(session, "--delete-crds would stop them").await?;
            let backups = text::count(
                session.list_in::<Backup>(true).await?.len() as i64,
                "Backup object",
            );
            let what = format!(
                "This deletes every connection, store, schedule and Restore in the cluster, and {backups}.\nThe data in the buckets stays."
            );
            self.consent.require(session, &what)?;
        }
        if !crate::cluster::list_if_installed(session, true)
            .await?
            .is_empty()
        {
            self.consent.require(
                session,
                "There are PostgresClusters. They keep running, but after a failover NAME-rw will NOT MOVE.",
            )?;
        }
        remove_all(
            session,
            rest.iter()
                .rev()
                .filter(|object| !of_kind(object, "Namespace")),
        )
        .await?;
        if self.delete_crds {
            if !session.is_dry_run() {
                await_the_controllers_end(session).await?;
                release_backups(session).await?;
            }
            remove_all(session, definitions.iter()).await?;
        } else if !session.is_dry_run() {
            eprintln!(
                "The definitions, the objects and all data stay. NO BACKUP RUNS until: kubectl pg install --image {}",
                settings.image
            );
        }
        Ok(())
    }
}

pub async fn refuse_with_clusters(session: &Session, why: &str) -> Result {
    match crate::cluster::list_if_installed(session, true)
        .await?
        .len()
    {
        0 => Ok(()),
        count => Err(Error::new(
            format!("there are PostgresClusters ({count}), and {why}"),
            "delete them first: kubectl pg cluster list -A",
        )),
    }
}

async fn remove_all(session: &Session, objects: impl Iterator<Item = &Value>) -> Result {
    for object in objects {
        remove(session, object).await?;
        output::print(&format!(
            "{} deleted{}",
            output::reference(object),
            output::dry_run_note(session)
        ))?;
    }
    Ok(())
}

/// It would take the going of the Backups for a wish to delete their data.
async fn await_the_controllers_end(session: &Session) -> Result {
    let pods = Api::<Pod>::namespaced(session.client()?, SYSTEM_NAMESPACE);
    let ours =
        ListParams::default().labels(&format!("{}={}", CONTROLLER_LABEL.0, CONTROLLER_LABEL.1));
    for _ in 0..400 {
        if pods.list_metadata(&ours).await?.items.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    Err(Error::new(
        "the controller's pods are still there, so the definitions were kept",
        "run this again once they are gone",
    ))
}

async fn release_backups(session: &Session) -> Result {
    let all = Api::<Backup>::all(session.client()?)
        .list_metadata(&ListParams::default())
        .await?;
    for backup in all
        .iter()
        .filter(|backup| backup.finalizers().iter().any(|name| name == FINALIZER))
    {
        let api =
            Api::<Backup>::namespaced(session.client()?, &backup.namespace().unwrap_or_default());
        let patch = json!({"metadata": {"finalizers": pg_api::object::finalizers_with_ours(backup, false)}});
        api.patch(
            &backup.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        )
        .await?;
    }
    Ok(())
}
