//! The executor in a Job: it takes its task from the environment, and reports to Kubernetes.

mod api_server;
mod archive;
mod backup;
mod base;
mod checks;
mod chore;
mod context;
mod copy;
mod inspect;
mod login;
mod mask;
mod notify;
mod recover;
mod report;
mod restore;
mod restore_from_archive;
mod secret;
mod status;
mod store;
mod sync;
mod verdict;
mod verify;

use std::sync::Arc;
use std::time::Duration;

use pg_api::task::{self, Task, Work};
use pg_core::{Failure, Reason, Result, text};
use pg_engine::tracker::Tracker;
use serde_json::json;

use self::context::Context;

/// Kubernetes copies this file into the pod's status, where the controller finds it.
const TERMINATION_LOG: &str = "/dev/termination-log";

pub async fn run(patience: Duration) -> Result<()> {
    let tracker = Arc::new(Tracker::default());
    let work = async {
        let context = Context {
            task: read_task()?,
            tracker: tracker.clone(),
            patience,
        };
        carry_out(&context).await
    };
    let result = tracker.watch(Box::pin(work)).await;
    if let Err(failure) = &result {
        let cause = text::clip(&failure.cause, 1200);
        let hint = text::clip(&failure.hint, 600);
        let brief = Failure::new(failure.reason, cause, hint);
        std::fs::write(TERMINATION_LOG, json!(brief).to_string()).ok();
    }
    result
}

fn read_task() -> Result<Task> {
    let masked = std::env::var(task::MASKED_VARIABLE);
    let json = masked
        .or_else(|_| std::env::var(task::VARIABLE))
        .unwrap_or_default();
    serde_json::from_str(&json).map_err(|error| {
        Failure::new(
            Reason::InvalidConfiguration,
            format!("cannot read the task in {}: {error}", task::VARIABLE),
            "use the same release for the Jobs' image as for the controller's",
        )
    })
}

async fn carry_out(context: &Context) -> Result<()> {
    match &context.task.work {
        Work::Backup(spec) => backup::run(context, spec).await,
        Work::Copy { url, from, spec } => copy::run(context, url, from, spec).await,
        Work::Restore { url, spec } | Work::Plan { url, spec } => {
            restore::run(context, url, spec).await
        }
        Work::RestoreFromArchive {
            url,
            connection,
            spec,
            ..
        } => restore_from_archive::run(context, url, connection, spec).await,
        Work::Inspect { url, inspection } => inspect::run(context, url, inspection).await,
        Work::Verify {
            backup,
            url,
            depth,
            jobs,
            method,
            ..
        } => verify::run(context, backup, url, *method, *depth, *jobs).await,
        Work::Recover(recover) => recover::run(context, recover).await,
        Work::Archive(archive) => archive::run(context, archive).await,
        Work::Chore(chore) => {
            let work = Box::pin(chore::run(context, chore));
            let mut done = context.tracker.unless_stopped(work).await?;
            context.tracker.say(&done.summary);
            done.summary = text::clip(&done.summary, 1200);
            std::fs::write(TERMINATION_LOG, json!(done).to_string()).map_err(Failure::internal)
        }
    }
}
