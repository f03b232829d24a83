//! A Backup's Job.

use pg_api::Backup;
use pg_api::backup::{BackupSpec, Method};
use pg_core::Result;
use pg_core::store::StoreMode;
use pg_engine::backup;
use pg_repository::ConnectionFolder;
use pg_repository::encryption::Recipients;
use pg_repository::format::manifest::Origin;
use pg_repository::physical::LineageFolder;
use pg_repository::removal::Sweep;
use serde_json::json;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::Store;
use super::{base, login, status};

pub async fn run(context: &Context, spec: &BackupSpec) -> Result<()> {
    let Context { task, tracker, .. } = context;
    let reporter = Reporter::<Backup>::begin(task, tracker).await?;
    let store = Store::open(context).await;
    let parent = store.map(|store| store.catalog.connection(&task.namespace, &spec.connection));
    let work = async {
        let parent = parent.clone()?;
        let origin = origin(context, spec);
        let is_taking_over = reporter.is_taking_over();
        match spec.method {
            Method::Logical => back_up(context, spec, origin, parent, is_taking_over).await,
            Method::Physical => base::back_up(context, spec, origin, parent, is_taking_over).await,
        }
    };
    let result = reporter.during(tracker, Box::pin(work)).await;

    if let Ok(parent) = parent
        && !reporter.is_cut_off()
    {
        sweep_after(context, spec.method, parent, &result).await;
    }
    result
}

/// The result is already reported, so nobody waits for the sweep.
pub async fn sweep_after(
    context: &Context,
    method: Method,
    parent: ConnectionFolder,
    result: &Result<()>,
) {
    if context.task.store.mode == StoreMode::ReadWrite
        && let Err(failure) = sweep(context, method, parent).await
        && result.is_ok()
    {
        let tracker = &context.tracker;
        tracker.say(&format!("cannot look for dead attempts: {}", failure.cause));
    }
}

async fn back_up(
    context: &Context,
    spec: &BackupSpec,
    origin: Origin,
    parent: ConnectionFolder,
    is_taking_over: bool,
) -> Result<Success> {
    let Context { task, tracker, .. } = context;
    // An earlier pod may have died after it wrote its manifest, and before it reported that.
    let finished = if is_taking_over {
        let search = parent.find_finished(&task.name, &task.uid);
        tracker.unless_stopped(search).await?
    } else {
        None
    };
    let (folder, manifest) = match finished {
        Some(finished) => finished,
        None => backup::run(request(context, spec, origin, parent)?, tracker).await?,
    };
    Ok(Success {
        summary: status::summary(&folder, &manifest),
        status: json!(status::of_manifest(&folder, &manifest)),
    })
}

pub fn origin(context: &Context, spec: &BackupSpec) -> Origin {
    let task = &context.task;
    Origin {
        installation: task.installation.clone(),
        namespace: task.namespace.clone(),
        name: task.name.clone(),
        uid: task.uid.clone(),
        spec: json!(spec),
    }
}

fn request(
    context: &Context,
    spec: &BackupSpec,
    origin: Origin,
    parent: ConnectionFolder,
) -> Result<backup::Request> {
    let task = &context.task;
    Ok(backup::Request {
        server: login::for_backup(context)?,
        replicas: task.connection.replicas.clone(),
        selection: spec.selection.clone(),
        parent,
        name: task.name.clone(),
        origin: Some(origin),
        may_delete: task.store.mode == StoreMode::ReadWrite,
        jobs: spec.run.jobs.map(|jobs| jobs as usize),
        reading: spec.reading.clone(),
        recipients: Recipients::parse(&task.store.encryption.recipients)?,
        rows_of: None,
    })
}

async fn sweep(context: &Context, method: Method, parent: ConnectionFolder) -> Result<()> {
    let Context { task, tracker, .. } = context;
    let sweep = Sweep {
        installation: &task.installation,
        run_uid: &task.uid,
    };
    let parents = match method {
        Method::Logical => vec![parent],
        Method::Physical => {
            let lineages = tracker.unless_stopped(parent.lineages()).await?;
            lineages.iter().map(LineageFolder::bases).collect()
        }
    };
    for parent in &parents {
        for folder in tracker.unless_stopped(sweep.run(parent)).await? {
            tracker.say(&format!("removed the dead attempt {folder}"));
        }
    }
    Ok(())
}
