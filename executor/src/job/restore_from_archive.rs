//! The Job of a restore as of a moment, or of an undo.

use pg_api::Restore;
use pg_api::connection::rows_are_not_allowed;
use pg_api::restore::RestoreSpec;
use pg_api::task::mounts;
use pg_core::{Reason, Result};
use pg_engine::as_of::{self, Scratch};
use pg_engine::physical::recover::Until;
use pg_engine::undo;
use pg_repository::BackupFolder;
use pg_repository::format::physical::Lsn;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::Store;
use super::{recover, restore};

pub async fn run(context: &Context, url: &str, connection: &str, spec: &RestoreSpec) -> Result<()> {
    let reporter = Reporter::<Restore>::begin(&context.task, &context.tracker).await?;
    let work = async {
        let result = Box::pin(recover_and_restore(
            context, url, connection, spec, &reporter,
        ))
        .await;
        result.map_err(|failure| match failure.reason {
            Reason::BackupDamaged => failure.with_hint(
                "run kubectl pg backup verify on that base backup, and then this again: it passes \
                 over one that has failed",
            ),
            _ => restore::offer_the_superuser(failure, &context.task),
        })
    };
    reporter.during(&context.tracker, work).await
}

async fn recover_and_restore(
    context: &Context,
    url: &str,
    connection: &str,
    spec: &RestoreSpec,
    reporter: &Reporter<Restore>,
) -> Result<Success> {
    let Context { task, tracker, .. } = context;
    let store = Store::open(context).await?;
    let archive = archive_of(store.folder_at(url)?);
    let archive_url = archive.to_string();
    let request = restore::request(context, archive, spec, reporter).await?;
    let scratch = Scratch {
        shell: recover::shell(context),
        staging: mounts::STAGING.into(),
        marks_damage: recover::may_mark_damage(context, &store, url),
    };

    let Some(commit) = spec.event()? else {
        let restored = as_of::run(request, Until::of(spec.moment()?), &scratch, tracker).await?;
        let summary = restored.summary(&spec.manner);
        return Ok(restore::success(context, &archive_url, summary, restored));
    };

    let namespace = &task.namespace;
    let may_change_rows = task.connection.restore.allow.covers_rows();
    let request = undo::Request {
        restore: request,
        commit: Lsn(commit),
        if_rows_change: (!may_change_rows).then(|| rows_are_not_allowed(connection, namespace)),
        restore_command: format!("kubectl pg restore create -n {namespace} --from {connection}"),
    };
    let undone = undo::run(request, &scratch, tracker).await?;
    Ok(restore::success(
        context,
        &archive_url,
        undone.summary,
        undone.restored,
    ))
}

/// The folder that has all lineages of the base backup's connection.
pub fn archive_of(base: BackupFolder) -> BackupFolder {
    match base.lineage() {
        Some((_, connection)) => connection.as_backup(),
        None => base,
    }
}
