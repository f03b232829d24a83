//! `backup logs` and `restore logs`: the log of a run's executor.

use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use pg_api::{Phase, names};
use pg_core::{Failure, text};
use tokio::time::sleep;

use super::RunKind;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An executor can report that it is running before the kubelet knows. Until the kubelet knows, it
/// refuses requests for the log.
const KUBELET_LAG: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct LogFlags {
    /// Keep printing until the pod ends.
    #[arg(long, short)]
    follow: bool,
}

impl LogFlags {
    pub async fn print<R: RunKind>(self, session: &Session, mut run: R) -> Result {
        let pods = session.api::<Pod>()?;
        while self.follow && run.phase() == Phase::Pending && run.problem().is_none() {
            sleep(POLL_INTERVAL).await;
            run = session.get(&run.name_any()).await?;
        }
        match newest_pod(&pods, &run).await? {
            Some(pod) if run.phase() != Phase::Pending => self.print_pod(&pods, &pod).await,
            _ => Err(no_log(session, &run)),
        }
    }

    pub async fn print_pod(self, pods: &Api<Pod>, pod: &Pod) -> Result {
        let params = LogParams {
            container: Some(names::EXECUTOR_CONTAINER.into()),
            follow: self.follow,
            ..Default::default()
        };
        let started = Instant::now();
        let may_retry = || is_starting(pod) && started.elapsed() < KUBELET_LAG;
        let name = pod.name_any();
        let mut lines = loop {
            match pods.log_stream(&name, &params).await {
                Err(kube::Error::Api(status)) if status.code == 400 && may_retry() => {
                    sleep(POLL_INTERVAL).await;
                }
                stream => break stream?.lines(),
            }
        };
        while let Some(line) = lines.next().await {
            let line = line.map_err(|error| {
                Error::new(format!("the log was interrupted: {error}"), "try again")
            })?;
            output::print(&text::printable(&line))?;
        }
        Ok(())
    }
}

pub async fn newest_pod(pods: &Api<Pod>, run: &impl ResourceExt) -> Result<Option<Pod>> {
    let uid = run.uid().unwrap_or_default();
    let selector = format!("{}={uid}", names::LABEL_RUN_UID);
    let list = pods.list(&ListParams::default().labels(&selector)).await?;
    Ok(list.into_iter().max_by_key(ResourceExt::creation_timestamp))
}

fn is_starting(pod: &Pod) -> bool {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    phase == Some("Pending") && pg_api::pod::obstacle(pod).is_none()
}

fn no_log<R: RunKind>(session: &Session, run: &R) -> Error {
    let has_started = run
        .run_status()
        .is_some_and(|status| status.started_at.is_some());
    let cause = if has_started {
        "its pod is gone"
    } else if let Some(ready) = run.ready() {
        let (cause, _hint) = Failure::split_message(&ready.message);
        cause
    } else {
        "it has not started"
    };
    let noun = R::NOUN;
    let name = run.name_any();
    Error::new(
        format!("{noun} {name:?} has no log: {cause}"),
        session.command(&format!("{noun} describe {name}")),
    )
}
