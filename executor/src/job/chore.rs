//! The Jobs that are not runs: checks, syncs, and marking or deleting a backup.

use pg_api::task::{Chore, Done};
use pg_core::Result;
use pg_repository::BackupFolder;
use pg_repository::removal::{Deleted, Deletion};

use super::context::Context;
use super::store::Store;
use super::{checks, sync};

pub async fn run(context: &Context, chore: &Chore) -> Result<Done> {
    let summary = match chore {
        Chore::CheckConnection => return checks::connection(context).await,
        Chore::CheckStore => return checks::store(context).await,
        Chore::Sync { namespaces } => sync::run(context, namespaces).await?,
        Chore::Keep { url, keep } => mark_kept(context, url, *keep).await?,
        Chore::Delete { url } => delete(context, url).await?,
    };
    Ok(Done::from(summary))
}

async fn mark_kept(context: &Context, url: &str, keep: bool) -> Result<String> {
    let folder = own_folder(context, url).await?;
    folder.impatient().mark_kept(keep).await?;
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
