//! Taking a base backup in a Backup's Job.

use pg_api::backup::BackupSpec;
use pg_core::Result;
use pg_core::store::StoreMode;
use pg_engine::physical::base;
use pg_repository::encryption::Recipients;
use pg_repository::format::manifest::Origin;
use pg_repository::format::physical::BaseManifest;
use pg_repository::{BackupFolder, ConnectionFolder};
use serde_json::json;

use super::context::Context;
use super::report::Success;
use super::{login, status};

pub async fn back_up(
    context: &Context,
    spec: &BackupSpec,
    origin: Origin,
    parent: ConnectionFolder,
    is_taking_over: bool,
) -> Result<Success> {
    let Context { task, tracker, .. } = context;
    // An earlier pod may have died after it wrote its manifest, and before it reported that.
    let finished = if is_taking_over {
        tracker
            .unless_stopped(find_finished(&parent, &task.uid))
            .await?
    } else {
        None
    };
    let request = base::Request {
        name: task.name.clone(),
        server: login::for_replication(context)?,
        replicas: task.connection.replicas.clone(),
        connection_database: Some(login::for_backup(context)?.database),
        parent,
        origin: Some(origin),
        may_delete: task.store.mode == StoreMode::ReadWrite,
        jobs: spec.run.jobs.map(|jobs| jobs as usize),
        max_bytes_per_second: spec.reading.max_bytes_per_second,
        recipients: Recipients::parse(&task.store.encryption.recipients)?,
    };
    let (folder, manifest) = match finished {
        Some(finished) => finished,
        None => base::run(&request, tracker).await?,
    };
    Ok(Success {
        summary: status::summary_of_base(&folder, &manifest),
        status: json!(status::of_base(&folder, &manifest)),
    })
}

async fn find_finished(
    parent: &ConnectionFolder,
    uid: &str,
) -> Result<Option<(BackupFolder, BaseManifest)>> {
    for lineage in parent.lineages().await? {
        for base in lineage.inventory().await?.bases {
            let origin = base.manifest.started.origin.as_ref();
            if origin.is_some_and(|origin| origin.uid == uid) {
                return Ok(Some((lineage.base(&base.name), base.manifest)));
            }
        }
    }
    Ok(None)
}
