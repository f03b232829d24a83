//! A Restore that only asks something: a plan, or an inspection of the bucket.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use pg_api::inspection::{Findings, Inspection};
use pg_api::restore::{RestoreSpec, Source, Target};
use pg_api::{Backup, Phase, Restore, Run, condition, names};
use pg_core::Reason;

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::run::follow::{self, WhenBlocked};
use crate::run::start::generated_name;
use crate::{output, terminal};

/// An older controller does not know that this only asks, and would restore. It refuses a Restore that
/// is too late.
pub fn harmless(mut restore: Restore) -> Restore {
    restore.spec.start_before = Some(Time(Timestamp::UNIX_EPOCH));
    restore
}

/// Returns the Restore when it has succeeded. It is deleted then, whatever its result.
pub async fn ask(session: &Session, restore: Restore) -> Result<Restore> {
    if session.is_dry_run() {
        return Err(Error::new(
            "this needs a Job, and changes nothing",
            "leave out --dry-run",
        ));
    }
    let mut restore = harmless(restore);
    restore
        .labels_mut()
        .insert(names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into());
    let restore = session.create(restore).await?;

    let mut printed = Vec::new();
    let following =
        follow::show_progress(session, restore.clone(), WhenBlocked::Fail, &mut printed);
    let answered = tokio::select! {
        answered = following => answered,
        _ = tokio::signal::ctrl_c() => Err(Error::Detached),
    };
    session.delete(&restore).await.ok();

    let answered = answered?;
    follow::print_other_warnings(&answered, &printed);
    match answered.ready().and_then(condition::failure) {
        None if answered.phase() == Phase::Succeeded => Ok(answered),
        Some(failure) if failure.reason != Reason::TooLate => Err(failure.into()),
        _ => Err(Error::new(
            "the controller is older than this plugin, and cannot answer this",
            "upgrade it: kubectl pg install --image IMAGE",
        )),
    }
}

pub async fn inspect(
    session: &Session,
    backup: &Backup,
    inspection: Inspection,
) -> Result<Findings> {
    let spec = RestoreSpec {
        source: Source {
            backup: backup.name_any(),
            ..Default::default()
        },
        target: Target {
            inspect: Some(inspection),
            ..Default::default()
        },
        ..Default::default()
    };
    let name = generated_name(&format!("{}-inspect", backup.spec.connection));
    let mut restore = Restore::new(&name, spec);
    restore.metadata.owner_references = backup.owner_ref(&()).map(|owner| vec![owner]);

    let status = ask(session, restore).await?.status.unwrap_or_default();
    Ok(status.findings.unwrap_or_default())
}

/// What a plan would do, or what a restore did to live tables.
pub fn changes(restore: &Restore) -> &[String] {
    restore
        .status
        .as_ref()
        .map_or(&[], |status| &status.changes)
}

pub fn print_plan(session: &Session, plan: &Restore) -> Result {
    if !output::is_human_readable(session) {
        return output::print_object(session, plan);
    }
    let lines = changes(plan).iter().map(|line| terminal::wrap("", line));
    output::print(&lines.collect::<String>())?;
    terminal::inform("This is only a plan. Nothing was changed.");
    Ok(())
}
