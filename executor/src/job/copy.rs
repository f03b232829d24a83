//! The Job of a Backup that is a copy of another one.

use pg_api::Backup;
use pg_api::backup::BackupSpec;
use pg_api::store::BackupStoreSpec;
use pg_api::task::Task;
use pg_core::store::StoreMode;
use pg_core::{Result, text};
use pg_engine::copy::{self, Copied};
use pg_repository::ConnectionFolder;
use pg_repository::copy::AnyManifest;
use serde_json::json;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::Store;
use super::verdict::Recorder;
use super::{backup, status};

pub async fn run(
    context: &Context,
    url: &str,
    from: &BackupStoreSpec,
    spec: &BackupSpec,
) -> Result<()> {
    let Context { task, tracker, .. } = context;
    let reporter = Reporter::<Backup>::begin(task, tracker).await?;
    let store = Store::open(context).await;
    let parent = store.map(|store| store.catalog.connection(&task.namespace, &spec.connection));
    let work = async {
        let copied = copy(context, url, from, spec, parent.clone()?).await?;
        Ok(success(context, &copied))
    };
    let result = reporter.during(tracker, Box::pin(work)).await;
    if let Ok(parent) = parent
        && !reporter.is_cut_off()
    {
        backup::sweep_after(context, spec.method, parent, &result).await;
    }
    result
}

async fn copy(
    context: &Context,
    url: &str,
    from: &BackupStoreSpec,
    spec: &BackupSpec,
    parent: ConnectionFolder,
) -> Result<Copied> {
    let source = Store::open_source(context, from).await?;
    let request = copy::Request {
        source: source.folder_at(url)?,
        parent,
        origin: Some(backup::origin(context, spec)),
        may_delete: context.task.store.mode == StoreMode::ReadWrite,
    };
    let result = copy::run(request, &context.tracker).await;
    if let Err(failure) = &result
        && failure.reason.is_damage()
    {
        let of_source = Context {
            task: Task {
                store: from.clone(),
                ..context.task.clone()
            },
            tracker: context.tracker.clone(),
            patience: context.patience,
        };
        let recorder = Recorder {
            context: &of_source,
            catalog: &source.catalog,
            backup: spec.copy_of.as_deref().unwrap_or_default(),
            url,
        };
        recorder.record_damage(failure).await;
    }
    result
}

fn success(context: &Context, copied: &Copied) -> Success {
    let Context { task, tracker, .. } = context;
    let folder = &copied.folder;
    let mut status = match &copied.manifest {
        AnyManifest::Logical(manifest) => status::of_manifest(folder, manifest),
        AnyManifest::Physical(manifest) => status::of_base(folder, manifest),
    };
    // The start stays that of the original, because the data is from that time.
    status.run.completed_at = None;
    for warning in std::mem::take(&mut status.run.warnings) {
        tracker.warn(warning);
    }
    if status.encrypted && task.store.encryption.identity.is_none() {
        tracker.warn("to restore the copy, its store needs an --identity-secret".into());
    }
    let size = text::size(copied.manifest.bytes());
    let summary = if copied.was_there {
        format!("{folder} had the copy already; its {size} match their hashes")
    } else {
        format!("copied {size} to {folder}, and checked every hash")
    };
    Success {
        summary,
        status: json!(status),
    }
}
