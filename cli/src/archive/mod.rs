//! `kubectl pg archive`.

pub mod create;
mod delete;
pub mod describe;
pub mod moment;
mod set;
pub mod source;
pub mod wait;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use pg_api::WalArchive;
use serde_json::json;

use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::output::list::ListFlags;
use crate::run::logs::{LogFlags, newest_pod};
use crate::set::Set;
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start archiving a server, and wait until it can be recovered. After Ctrl-C, the work continues.
    Create(Box<create::Create>),
    /// List the archives.
    #[command(visible_aliases = ["ls", "get"])]
    List(ListFlags),
    /// Show which times can be recovered, and why each base backup is kept.
    #[command(after_help = "Example:\n  kubectl pg archive describe db")]
    Describe(ArchiveName),
    /// Change some settings of an archive. The others stay.
    #[command(after_help = "Example:\n  kubectl pg archive set db --keep-for 14d")]
    Set(Set<WalArchive>),
    /// Print the archiver's log.
    #[command(after_help = "Example:\n  kubectl pg archive logs -f db")]
    Logs {
        #[command(flatten)]
        archive: ArchiveName,
        #[command(flatten)]
        flags: LogFlags,
    },
    /// Pause an archive. The server keeps its WAL meanwhile, up to max_slot_wal_keep_size.
    Suspend(ArchiveName),
    /// Resume an archive. If the server has removed WAL meanwhile, a new base backup starts.
    Resume(ArchiveName),
    /// Stop archiving, and drop the replication slot. The WAL and the base backups stay.
    Delete(delete::Delete),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List(list) => list.run::<WalArchive>(session, |_| true).await,
            Self::Describe(archive) => describe::print(session, &archive.get(session).await?).await,
            Self::Set(set) => output::changed(session, &set.run(session).await?, "changed"),
            Self::Logs { archive, flags } => {
                print_log(session, &archive.get(session).await?, flags).await
            }
            Self::Suspend(archive) => set_suspended(session, archive, true).await,
            Self::Resume(archive) => set_suspended(session, archive, false).await,
            Self::Delete(delete) => delete.run(session).await,
        }
    }
}

#[derive(clap::Args)]
pub struct ArchiveName {
    /// The archive's name [default: the only one]
    #[arg(value_parser = object_name)]
    name: Option<String>,
}

impl ArchiveName {
    async fn get(&self, session: &Session) -> Result<WalArchive> {
        session
            .named_or_only(self.name.as_deref(), "its name")
            .await
    }
}

async fn print_log(session: &Session, archive: &WalArchive, flags: LogFlags) -> Result {
    let pods = session.api::<Pod>()?;
    let name = archive.name_any();
    match newest_pod(&pods, archive).await? {
        Some(pod) => flags.print_pod(&pods, &pod).await,
        None => Err(Error::new(
            format!("archive {name:?} has no pod, and so no log"),
            session.command(&format!("archive describe {name}")),
        )),
    }
}

async fn set_suspended(session: &Session, name: ArchiveName, suspend: bool) -> Result {
    let archive = name.get(session).await?;
    crate::policy::refuse_change(&archive)?;
    let archive = session
        .patch(&archive, json!({"spec": {"suspend": suspend}}))
        .await?;
    if suspend && archive.spec.allow_unbounded_slot {
        terminal::warn("the server keeps all its WAL until you resume, so its disk may FILL UP");
    }
    let outcome = if suspend { "suspended" } else { "resumed" };
    output::changed(session, &archive, outcome)
}

/// The controller would undo a change to the archive of a cluster or of a policy.
fn refuse_if_owned(archive: &WalArchive) -> Result {
    crate::policy::refuse_change(archive)?;
    let Some(owner) = archive.labels().get(pg_api::cluster::names::LABEL_CLUSTER) else {
        return Ok(());
    };
    Err(Error::new(
        format!(
            "archive {:?} is part of cluster {owner:?}",
            archive.name_any()
        ),
        format!("change it there: kubectl pg cluster set {owner} --help"),
    ))
}
