//! Writes the status of a run while no executor is there to do so.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use pg_api::condition::Readiness;
use pg_api::run::RunStatus;
use pg_api::{Phase, Run};
use pg_core::Reason;

use crate::context::Context;
use crate::error::Result;
use crate::events;

/// Writes the status, unless it already says the same. `job` is the name of the run's Job, if that
/// exists. A name that the status already has stays.
pub async fn report(
    context: &Context,
    run: &impl Run,
    phase: Phase,
    readiness: Readiness,
    job: Option<String>,
) -> Result {
    let before = run.run_status().cloned().unwrap_or_default();
    let now = Timestamp::now();
    let ready = readiness.condition(&before.conditions, run.meta().generation, now);
    let job = before.job.clone().or(job);
    if before.phase == Some(phase) && run.ready() == Some(&ready) && before.job == job {
        return Ok(());
    }
    let status = RunStatus {
        phase: Some(phase),
        conditions: vec![ready],
        job,
        completed_at: phase.is_final().then_some(Time(now)),
        ..Default::default()
    };
    context.apply_status(run, "", &status).await?;
    if let Readiness::Problem(failure) = &readiness
        && !phase.is_final()
        && failure.reason != Reason::Queued
    {
        events::publish(context, run, &failure.reason.to_string(), &failure.cause).await;
    }
    Ok(())
}
