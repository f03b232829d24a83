//! The Job that recovers a new cluster's first volume.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use pg_api::Restore;
use pg_api::cluster::names::on_volume::{DATA, RECOVERED, UNFINISHED};
use pg_api::task::{Recover, mounts};
use pg_core::store::StoreMode;
use pg_core::{Failure, Reason, Result};
use pg_engine::physical::recover::{Extent, Recovered, Request, Until, Wish};
use pg_engine::physical::throwaway::{self, Shell};
use pg_engine::physical::times;

use pg_repository::physical::{BaseReader, LineageFolder};
use serde_json::json;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::{self, Store};
use super::verdict::Recorder;

pub async fn run(context: &Context, recover: &Recover) -> Result<()> {
    let reporter = Reporter::<Restore>::begin(&context.task, &context.tracker).await?;
    let work = Box::pin(fill_the_volume(context, recover));
    reporter.during(&context.tracker, work).await
}

async fn fill_the_volume(context: &Context, recover: &Recover) -> Result<Success> {
    let Context { task, tracker, .. } = context;
    if on_volume(DATA).exists() {
        return Err(Failure::new(
            Reason::TargetNotEmpty,
            format!(
                "volume {:?} has a server's data, and a recovery never overwrites any",
                recover.claim
            ),
            "give the new cluster another name",
        ));
    }
    remove_an_earlier_attempt().map_err(cannot_write)?;
    let store = Store::open(context).await?;
    let base = store.folder_at(&recover.url)?;
    let lineage = LineageFolder::of_base(&base).await?;
    let source = match base.lineage() {
        Some((_, connection)) if recover.takes_any_base => connection,
        _ => base.as_source(),
    };
    let wish = Wish {
        until: Until::of(recover.wanted.moment()?),
        timeline: recover.wanted.timeline.map(i32::unsigned_abs),
        ..Default::default()
    };
    let request = Request {
        source,
        folder: data_folder(),
        wish,
        extent: Extent::Whole,
        identities: store::identities(&task.store)?,
        jobs: None,
        marks_damage: may_mark_damage(context, &store, &recover.url),
    };
    let chosen = OnceLock::new();
    let admit = |base: &BaseReader| {
        if lineage
            .as_ref()
            .is_some_and(|meant| meant.identity != base.manifest.server)
        {
            return Err(of_another_server());
        }
        chosen.get_or_init(|| base.folder.to_string());
        Ok(())
    };
    let result = throwaway::recover_for_a_cluster(&request, &shell(context), admit, tracker).await;
    if let Err(failure) = &result
        && failure.reason == Reason::BackupDamaged
        && let Some(url) = chosen.get()
    {
        let recorder = Recorder {
            context,
            catalog: &store.catalog,
            backup: &recover.backup,
            url,
        };
        recorder.record_damage(failure).await;
    }
    let recovered = result?;
    mark_as_recovered(&recover.cluster_uid).map_err(cannot_write)?;
    Ok(Success {
        summary: format!("recovered up to {}", describe_end(&recovered)),
        status: json!({"url": recovered.base.to_string()}),
    })
}

fn of_another_server() -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        "at that moment, another server was archived in this folder",
        "run kubectl pg store sync, and name the base backup that you mean with --from-backup",
    )
}

/// Only in this namespace's own folder.
pub fn may_mark_damage(context: &Context, store: &Store, url: &str) -> bool {
    let task = &context.task;
    let own_folder = store.catalog.folder_in_namespace(&task.namespace, url);
    own_folder.is_ok() && task.store.mode != StoreMode::ReadOnly
}

pub fn describe_end(recovered: &Recovered) -> String {
    match recovered.last_commit {
        Some(time) => format!("the commit at {}", times::in_utc(time)),
        None => format!(
            "the base backup of {}",
            times::in_utc(recovered.consistent_at)
        ),
    }
}

pub fn data_folder() -> PathBuf {
    on_volume(UNFINISHED)
}

pub fn shell(context: &Context) -> Shell {
    Shell::new(
        mounts::SCRIPTS.into(),
        mounts::RESULTS.into(),
        data_folder(),
        context.patience,
    )
}

fn on_volume(name: &str) -> PathBuf {
    Path::new(mounts::SCRATCH).join(name)
}

fn remove_an_earlier_attempt() -> io::Result<()> {
    let unless_missing = |result: io::Result<()>| match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    };
    unless_missing(fs::remove_file(on_volume(RECOVERED)))?;
    unless_missing(fs::remove_dir_all(data_folder()))
}

/// The server has had the volume, so this follows no link that it may have left there.
fn mark_as_recovered(cluster_uid: &str) -> io::Result<()> {
    let mut file = File::create_new(on_volume(RECOVERED))?;
    io::Write::write_all(&mut file, cluster_uid.as_bytes())?;
    file.sync_all()?;
    File::open(mounts::SCRATCH)?.sync_all()
}

fn cannot_write(error: io::Error) -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        format!("cannot write to the volume: {error}"),
        "check the volume's size, and that the cluster's user may write to it",
    )
}
