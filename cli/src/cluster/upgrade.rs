//! `kubectl pg cluster upgrade`.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::cluster::ClusterStatus;
use pg_api::cluster::upgrade::{ANNOTATION_ATTEMPT, ANNOTATION_NO_BACKUP};
use pg_api::{BackupStore, PostgresCluster, condition};
use pg_core::version;
use serde_json::json;

use super::name::ClusterName;
use super::wait::{self, Subject, WaitFlag, is_ready};
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::prompt::Confirmation;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kubectl pg cluster upgrade shop --version 18")]
pub struct Upgrade {
    #[command(flatten)]
    cluster: ClusterName,
    /// The new PostgreSQL version, such as 18 or 18.1.
    #[arg(long)]
    version: String,
    /// The image of the new version. It is needed if the cluster has an image of its own.
    #[arg(long)]
    image: Option<String>,
    /// The store for the backup, which also becomes the cluster's [default: the cluster's, or the only one]
    #[arg(long, value_name = "STORE", value_parser = object_name)]
    backup_store: Option<String>,
    /// Take no backup first.
    #[arg(long, conflicts_with = "backup_store")]
    no_backup: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait: WaitFlag,
}

fn running_major(cluster: &PostgresCluster) -> Option<u32> {
    version::major(cluster.status.as_ref()?.version.as_deref()?)
}

/// For `cluster set`, which does not say what an upgrade does.
pub fn refuse_a_newer_major(before: &PostgresCluster, new_version: &str) -> Result {
    let is_newer =
        running_major(before).is_some_and(|running| version::major(new_version) > Some(running));
    if is_newer && before.spec.version != new_version {
        let namespace = before.namespace().unwrap_or_default();
        return Err(Error::new(
            format!("{new_version} is a newer major version"),
            format!(
                "kubectl pg cluster upgrade {} --version {new_version} -n {namespace}",
                before.name_any()
            ),
        ));
    }
    Ok(())
}

/// The command would end with that failure, and leave an upgrade that starts by itself.
fn refuse_while_something_else_is_wrong(cluster: &PostgresCluster, from: u32) -> Result {
    let is_first_attempt = version::major(&cluster.spec.version) == Some(from);
    match wait::lasting_failure(cluster) {
        Some(failure) if is_first_attempt => {
            let context = format!(
                "no upgrade is requested, because cluster {:?} is not ready",
                cluster.name_any()
            );
            Err(failure.within(&context).into())
        }
        _ => Ok(()),
    }
}

impl Upgrade {
    pub async fn run(self, session: &Session) -> Result {
        let cluster = self.cluster.get(session).await?;
        let (from, to) = self.majors(&cluster, session)?;
        refuse_while_something_else_is_wrong(&cluster, from)?;
        self.check_the_store(&cluster, session).await?;
        let backup = if self.no_backup {
            "NO backup is taken"
        } else {
            "A backup is taken first"
        };
        let warning = format!(
            "This upgrades cluster {:?} from PostgreSQL {from} to {to}, and there is no way back but a restore. \
             {backup}. All sessions are ended, and writes pause while pg_upgrade runs.",
            cluster.name_any()
        );
        self.confirmation.ask(session, &warning)?;

        let mut annotations = json!({ANNOTATION_NO_BACKUP: self.no_backup.then(|| to.to_string())});
        // An attempt that is running is followed, and not replaced.
        if condition::find_ready(cluster.conditions())
            .is_none_or(|ready| ready.reason != "Upgrading")
        {
            annotations[ANNOTATION_ATTEMPT] = Timestamp::now().to_string().into();
        }
        let mut spec = json!({"version": self.version});
        if let Some(image) = &self.image {
            spec["pod"] = json!({"image": image});
        }
        if let Some(store) = &self.backup_store {
            spec["backupStore"] = json!(store);
        }
        let patch = json!({"metadata": {"annotations": annotations}, "spec": spec});
        let cluster = session.patch(&cluster, patch).await?;
        let cluster = self.wait.past_the_last_failure(session, cluster).await?;

        let is_done = |status: &ClusterStatus| {
            is_ready(status) && status.version.as_deref().and_then(version::major) == Some(to)
        };
        let action = format!("upgraded to PostgreSQL {to}");
        let action = if self.wait.should_wait(session) {
            action
        } else {
            format!("will be checked, and then {action}")
        };
        self.wait
            .wait_and_report(session, cluster, Subject::Spec, &action, is_done)
            .await
    }

    fn majors(&self, cluster: &PostgresCluster, session: &Session) -> Result<(u32, u32)> {
        let name = cluster.name_any();
        let describe = || session.command(&format!("cluster describe {name}"));
        let from = running_major(cluster)
            .ok_or_else(|| Error::new(format!("cluster {name:?} has never run"), describe()))?;
        let Some(to) = version::major(&self.version).filter(|to| *to > from) else {
            return Err(Error::new(
                format!(
                    "cluster {name:?} runs PostgreSQL {from}, and {:?} is not a newer major version",
                    self.version
                ),
                format!(
                    "for another minor version: {}",
                    session.command(&format!("cluster set {name} --version {from}.MINOR"))
                ),
            ));
        };
        let is_first_attempt = version::major(&cluster.spec.version) == Some(from);
        if let Some(own) = cluster
            .spec
            .pod
            .image
            .as_ref()
            .filter(|_| self.image.is_none() && is_first_attempt)
        {
            return Err(Error::new(
                format!("cluster {name:?} has an image of its own, {own}"),
                format!("name the image of PostgreSQL {to} with --image"),
            ));
        }
        Ok((from, to))
    }

    async fn check_the_store(&self, cluster: &PostgresCluster, session: &Session) -> Result {
        let spec = &cluster.spec;
        let has_a_use_for_one = spec.backup_schedule.is_some() || spec.archive.is_some();
        if self.no_backup || (self.backup_store.is_none() && has_a_use_for_one) {
            return Ok(());
        }
        if self.backup_store.is_some()
            && has_a_use_for_one
            && self.backup_store != spec.backup_store
        {
            return Err(Error::new(
                "--backup-store would also move the cluster's schedule and archive to that store",
                "leave it out",
            ));
        }
        if session.has_none::<BackupStore>().await {
            return Err(Error::new(
                "there is no store for the backup before the upgrade",
                format!(
                    "add one with {}, or use --no-backup",
                    session.command("store add")
                ),
            ));
        }
        let name = self
            .backup_store
            .as_deref()
            .or(spec.backup_store.as_deref());
        let store: BackupStore = session.named_or_only(name, "--backup-store").await?;
        Ok(store.admit_backup()?)
    }
}
