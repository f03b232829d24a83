//! A Restore's Job.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use pg_api::restore::{RestoreSpec, RestoreStatus};
use pg_api::task::Task;
use pg_api::{Restore, replaced};
use serde_json::{Value, json};

use super::login;
use super::report::{Reporter, Success};
use crate::Result;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::restore::{self, Restored};
use crate::tracker::Tracker;

pub async fn run(task: &Task, url: &str, spec: &RestoreSpec, tracker: &Arc<Tracker>) -> Result<()> {
    let reporter = Reporter::<Restore>::begin(task, tracker).await?;
    let work = async {
        if !reporter.journal.is_taking_over {
            spec.admit_start(Timestamp::now())?;
        }
        let request = restore::Request {
            source: Source::Bucket(S3::for_store(&task.store).await?, url.parse()?),
            server: login::for_restore(&task.connection)?,
            databases: spec.choice(),
            manner: spec.manner.clone(),
            roles: task.connection.restore.roles,
            jobs: spec.run.jobs.map(|jobs| jobs as usize),
            identities: super::identities(&task.store)?,
            journal: reporter.journal.clone(),
            asked_at: replaced::asked_at(spec.start_before.as_ref().map(|limit| limit.0), Timestamp::now()),
        };
        let restored = restore::run(request, tracker).await?;
        Ok(Success { summary: restored.summary(&spec.manner), status: status(url, restored) })
    };
    reporter.during(tracker, Box::pin(work)).await
}

pub fn status(url: &str, restored: Restored) -> Value {
    let Restored { databases, rows, bytes, kept_as, earlier_copies, .. } = restored;
    json!(RestoreStatus {
        url: Some(url.into()),
        rows: Some(rows),
        bytes: Some(bytes),
        databases,
        kept_as,
        dropped: earlier_copies.dropped,
        ..Default::default()
    })
}
