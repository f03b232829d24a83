//! The Jobs that are not runs: checks, syncs, notices, marking or deleting a backup, and dropping a
//! slot.

use chrono::Utc;
use pg_api::task::{Chore, Done};
use pg_core::Result;
use pg_engine::physical::archive;
use pg_engine::postgres::Server;
use pg_repository::BackupFolder;
use pg_repository::marks::Verdict;
use pg_repository::removal::{Deleted, Deletion};

use super::context::Context;
use super::store::Store;
use super::{checks, login, notify, sync};

pub async fn run(context: &Context, chore: &Chore) -> Result<Done> {
    let summary = match chore {
        Chore::CheckConnection => return checks::connection(context).await,
        Chore::CheckStore => return checks::store(context).await,
        Chore::Sync { namespaces } => sync::run(context, namespaces).await?,
        Chore::Keep { url, keep } => mark_kept(context, url, *keep).await?,
        Chore::Mark { url, reason } => mark_verdict(context, url, reason).await?,
        Chore::Delete { url } => delete(context, url).await?,
        Chore::DropSlot { slot } => drop_slot(context, slot).await?,
        Chore::Notify { secret, notice } => notify::run(context, secret, notice).await?,
    };
    Ok(Done::from(summary))
}

async fn mark_kept(context: &Context, url: &str, keep: bool) -> Result<String> {
    let folder = own_folder(context, url).await?;
    folder.impatient().mark_kept(keep).await?;
    Ok(format!("marked {url}"))
}

async fn mark_verdict(context: &Context, url: &str, reason: &str) -> Result<String> {
    let verdict = Verdict {
        at: Utc::now(),
        reason: reason.into(),
        restore_seconds: None,
        location: None,
    };
    let folder = own_folder(context, url).await?;
    folder.impatient().mark_verdict(&verdict).await?;
    Ok(format!("marked {url}"))
}

async fn delete(context: &Context, url: &str) -> Result<String> {
    let task = &context.task;
    let folder = own_folder(context, url).await?;
    let deletion = Deletion {
        installation: &task.installation,
        minimum_age_seconds: task.store.minimum_age_seconds.unwrap_or_default(),
    };
    Ok(match deletion.delete(&folder).await? {
        Deleted::Now => format!("deleted {folder}"),
        Deleted::Already => format!("{folder} was gone already"),
    })
}

async fn own_folder(context: &Context, url: &str) -> Result<BackupFolder> {
    let catalog = Store::open(context).await?.catalog;
    catalog.folder_in_namespace(&context.task.namespace, url)
}

/// A standby has the slot if someone has copied it there, and would keep its WAL too.
async fn drop_slot(context: &Context, slot: &str) -> Result<String> {
    let primary = login::for_replication(context)?;
    archive::drop_slot(&primary, slot).await?;
    let mut summary = format!("the slot {slot} is dropped");
    for host in &context.task.connection.replicas {
        let standby = Server {
            host: host.clone(),
            ..primary.clone()
        };
        if let Err(failure) = archive::drop_slot(&standby, slot).await {
            summary += &format!("; but {host} may still have it ({})", failure.reason);
        }
    }
    Ok(summary)
}
