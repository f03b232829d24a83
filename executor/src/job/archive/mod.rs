//! The archiver's pod. It stores WAL, tells what can be recovered, and deletes the WAL that has expired.
//! Only the first of those must never stop, so it waits neither for the others nor for Kubernetes.

mod report;
mod surveyor;

use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use pg_api::WalArchive;
use pg_api::task::Archive;
use pg_core::store::StoreMode;
use pg_core::{Reason, Result};
use pg_engine::physical::archive::{self, State};
use pg_repository::ConnectionFolder;
use pg_repository::encryption::Recipients;
use tokio::sync::watch;

use self::surveyor::{Findings, Surveyor};
use super::context::Context;
use super::store::Store;
use super::{api_server, login};

const PAUSE_AFTER_A_REFUSAL: Duration = Duration::from_secs(5);

pub async fn run(context: &Context, work: &Archive) -> Result<()> {
    let api = api_server::api::<WalArchive>(&context.task).await?;
    let state = watch::Sender::new(State::default());
    let resource = watch::Sender::new(None);
    let findings = watch::Sender::new(Findings::default());
    let surveyor = Surveyor {
        context,
        work,
        state: &state,
        resource: &resource,
        findings: &findings,
    };
    tokio::select! {
        () = archive_until_stopped(context, work, &state) => Ok(()),
        never = follow_the_resource(context, &api, &resource) => match never {},
        never = surveyor.run() => match never {},
        never = report::run(context, &api, &state, &resource, &findings) => match never {},
    }
}

async fn archive_until_stopped(context: &Context, work: &Archive, state: &watch::Sender<State>) {
    let tracker = &context.tracker;
    loop {
        let failure = match Box::pin(archive(context, work, state)).await {
            Err(failure) if failure.reason != Reason::Interrupted => failure,
            _ => return,
        };
        if state.borrow().problem.as_ref() != Some(&failure) {
            tracker.say(&format!("not archiving, and trying again: {failure}"));
        }
        state.send_modify(|state| state.problem = Some(failure));
        let pause = async {
            tokio::time::sleep(PAUSE_AFTER_A_REFUSAL).await;
            Ok(())
        };
        if tracker.unless_stopped(pause).await.is_err() {
            return;
        }
    }
}

async fn archive(
    context: &Context,
    work: &Archive,
    state: &watch::Sender<State>,
) -> Result<String> {
    let store = &context.task.store;
    let request = archive::Request {
        server: login::for_replication(context)?.named("kubectl-pg archive"),
        parent: folder(context, work).await?,
        recipients: Recipients::parse(&store.encryption.recipients)?,
        may_delete: store.mode == StoreMode::ReadWrite,
        slot: work.slot.clone(),
        upload_every: Duration::from_secs(work.upload_every_seconds.unsigned_abs()),
        allows_unbounded_slot: work.allows_unbounded_slot,
        event_rows: Some(work.event_rows.into()),
        state: state.clone(),
    };
    archive::run(&request, &context.tracker).await
}

async fn folder(context: &Context, work: &Archive) -> Result<ConnectionFolder> {
    let catalog = Store::open(context).await?.catalog;
    Ok(catalog.connection(&context.task.namespace, &work.connection))
}

async fn follow_the_resource(
    context: &Context,
    api: &Api<WalArchive>,
    resource: &watch::Sender<Option<WalArchive>>,
) -> Infallible {
    let task = &context.task;
    let config = watcher::Config::default().fields(&format!("metadata.name={}", task.name));
    let mut versions = watcher(api.clone(), config)
        .default_backoff()
        .applied_objects()
        .boxed();
    while let Some(version) = versions.next().await {
        if let Ok(archive) = version
            && archive.uid().as_ref() == Some(&task.uid)
        {
            resource.send_replace(Some(archive));
        }
    }
    std::future::pending().await
}
