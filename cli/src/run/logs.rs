//! The log of a run's executor.

use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};
use pg_api::{Failure, Phase, names, text};
use tokio::time::sleep;

use super::Shown;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output;

const PAUSE: Duration = Duration::from_millis(500);
/// An executor can say that it runs before its kubelet does, which until then refuses the log.
const KUBELET_LAG: Duration = Duration::from_secs(15);

pub async fn print<R: Shown>(session: &Session, run: &R, follow: bool) -> Result {
    let pods = session.api::<Pod>()?;
    let mut run = run.clone();
    while follow && run.phase() == Phase::Pending && run.problem().is_none() {
        sleep(PAUSE).await;
        run = session.get(&run.name_any()).await?;
    }
    let ours = ListParams::default().labels(&format!(
        "{}={}",
        names::LABEL_RUN_UID,
        run.uid().unwrap_or_default()
    ));
    let newest = pods
        .list(&ours)
        .await?
        .items
        .into_iter()
        .max_by_key(ResourceExt::creation_timestamp);
    let Some(pod) = newest.filter(|_| run.phase() != Phase::Pending) else {
        return Err(no_log(session, &run));
    };
    let params = LogParams {
        container: Some(names::EXECUTOR_CONTAINER.into()),
        follow,
        ..Default::default()
    };
    let is_starting = pod
        .status
        .as_ref()
        .is_some_and(|status| status.phase.as_deref() == Some("Pending"))
        && pg_api::pod::obstacle(&pod).is_none();
    let (name, patience) = (
        pod.name_any(),
        Instant::now()
            + if is_starting {
                KUBELET_LAG
            } else {
                Duration::ZERO
            },
    );
    let mut lines = loop {
        match pods.log_stream(&name, &params).await {
            Err(kube::Error::Api(status)) if status.code == 400 && Instant::now() < patience => {
                sleep(PAUSE).await
            }
            stream => break stream?.lines(),
        }
    };
    while let Some(line) = lines.next().await {
        let line =
            line.map_err(|error| Error::new(format!("the log broke off: {error}"), "try again"))?;
        output::print(&text::printable(&line))?;
    }
    Ok(())
}

fn no_log<R: Shown>(session: &Session, run: &R) -> Error {
    let name = run.name_any();
    let why = match run.ready() {
        _ if run
            .run_status()
            .is_some_and(|status| status.started_at.is_some()) =>
        {
            "its pod is gone"
        }
        Some(ready) => Failure::split_message(&ready.message).0,
        None => "it has not started",
    };
    Error::new(
        format!("{} {name:?} has no log: {why}", R::NOUN),
        session.command(&format!("{} describe {name}", R::NOUN)),
    )
}
