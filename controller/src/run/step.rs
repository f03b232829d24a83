//! Decides what to do next for an unfinished run, from the state of its Job and its pod.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use pg_api::{Phase, Run};
use pg_core::{Failure, Reason, text};

use crate::{diagnosis, lifecycle};

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Create the Job, if everything that the run refers to exists.
    Start,
    /// No executor is running yet, or the last one was disrupted. Look for an obstacle.
    Inspect,
    /// The executor is running, and writes the status itself.
    LeaveToExecutor,
    /// Delete the Job. The executor cleans up, and may still report that it had finished. If the pod's
    /// node is lost, `Start` follows.
    Stop,
    /// The executor is shutting down. Look again soon.
    AwaitExit,
    Fail(Failure),
}

pub fn next_step(run: &impl Run, job: Option<&Job>, pod: Option<&Pod>, now: Timestamp) -> Step {
    match job {
        Some(job) if job.metadata.deletion_timestamp.is_none() => with_job(run, job, pod, now),
        _ => without_job(run, pod, now),
    }
}

fn without_job(run: &impl Run, pod: Option<&Pod>, now: Timestamp) -> Step {
    if pod.is_some_and(|pod| !lifecycle::has_ended_or_is_lost(pod, now)) {
        return Step::AwaitExit;
    }
    if let Some(failure) = reason_to_stop(run, now) {
        return Step::Fail(failure);
    }
    // The lost pod may be gone by the time that it is the run's turn again.
    let is_queued = run.problem() == Some(Reason::Queued);
    if is_queued || pod.is_some_and(|pod| lifecycle::is_on_a_lost_node(pod, now)) {
        return Step::Start;
    }
    let had_job = run.phase() == Phase::Running
        || run.run_status().is_some_and(|status| status.job.is_some());
    if had_job {
        return Step::Fail(Failure::new(
            Reason::JobDeleted,
            format!("Job {} was deleted before it finished", run.job_name()),
            "make a new run",
        ));
    }
    Step::Start
}

fn with_job(run: &impl Run, job: &Job, pod: Option<&Pod>, now: Timestamp) -> Step {
    if reason_to_stop(run, now).is_some() {
        return Step::Stop;
    }
    let Some(pod) = pod else {
        if lifecycle::is_finished(job) {
            return Step::Fail(diagnosis::pod_deleted(job));
        }
        return Step::Inspect;
    };
    if lifecycle::is_on_a_lost_node(pod, now) {
        return Step::Stop;
    }
    if lifecycle::has_ended_or_is_lost(pod, now) {
        let will_be_replaced = lifecycle::was_disrupted(pod) && !lifecycle::is_finished(job);
        if will_be_replaced {
            return Step::Inspect;
        }
        return Step::Fail(diagnosis::pod_failure(pod));
    }
    if lifecycle::is_terminating(pod) {
        return Step::AwaitExit;
    }
    if run.phase() == Phase::Running && lifecycle::is_executor_running(pod) {
        return Step::LeaveToExecutor;
    }
    Step::Inspect
}

/// The failure to report if the run was cancelled, or has passed its deadline.
fn reason_to_stop(run: &impl Run, now: Timestamp) -> Option<Failure> {
    if run.settings().cancel {
        return Some(Failure::new(
            Reason::Cancelled,
            "it was cancelled",
            "make a new run when you want one",
        ));
    }
    if now < run.deadline() {
        return None;
    }
    let deadline = text::duration(run.settings().deadline_seconds);
    let cause = format!("it was not done within its deadline of {deadline}");
    // If the run was waiting for something, that is the real cause.
    if run.problem().is_some()
        && let Some(ready) = run.ready()
    {
        let (obstacle, hint) = Failure::split_message(&ready.message);
        return Some(Failure::new(
            Reason::DeadlineExceeded,
            format!("{cause}: {obstacle}"),
            hint.unwrap_or_default(),
        ));
    }
    let hint = "make a new run with a longer --deadline";
    Some(Failure::new(Reason::DeadlineExceeded, cause, hint))
}

/// True for a problem that someone can fix while the run waits. For example, GitOps tools apply
/// objects in any order, so a store can appear after its Backup.
pub fn is_worth_waiting_for(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::Queued
            | Reason::ConnectionNotFound
            | Reason::StoreNotFound
            | Reason::BackupNotFound
            | Reason::BackupNotReady
            | Reason::QuotaExceeded
            | Reason::JobRejected
    )
}

#[cfg(test)]
mod tests {
    use pg_api::Backup;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn run(spec: Value, status: Value) -> Backup {
        let mut run = json!({
            "metadata": {"name": "b", "uid": "u", "creationTimestamp": "1970-01-01T00:00:00Z"},
            "spec": spec,
            "status": status,
        });
        run["spec"]["connection"] = json!("c");
        run["spec"]["store"] = json!("s");
        from_value(run).unwrap()
    }

    fn running(spec: Value) -> Backup {
        run(spec, json!({"phase": "Running"}))
    }

    fn pod(metadata: Value, state: Value) -> Pod {
        let executor = json!({"name": "executor", "state": state});
        from_value(json!({"metadata": metadata, "status": {"containerStatuses": [executor]}}))
            .unwrap()
    }

    fn step(run: &Backup, has_job: bool, pod: Option<&Pod>, second: i64) -> Step {
        next_step(
            run,
            has_job.then(Job::default).as_ref(),
            pod,
            Timestamp::from_second(second).unwrap(),
        )
    }

    fn failure(step: Step) -> Failure {
        match step {
            Step::Fail(failure) => failure,
            other => panic!("expected a failure, got {other:?}"),
        }
    }

    #[test]
    fn a_run_gets_one_job_and_never_a_second() {
        assert_eq!(
            step(&run(json!({}), json!({})), false, None, 1),
            Step::Start
        );
        assert_eq!(
            step(&run(json!({}), json!({})), true, None, 1),
            Step::Inspect
        );
        assert_eq!(
            failure(step(&run(json!({}), json!({"job": "j"})), false, None, 1)).reason,
            Reason::JobDeleted
        );
        assert_eq!(
            failure(step(&running(json!({})), false, None, 1)).reason,
            Reason::JobDeleted
        );
    }

    #[test]
    fn a_cancelled_run_fails_only_once_its_executor_can_no_longer_succeed() {
        let cancelled = running(json!({"cancel": true}));
        let alive = pod(json!({}), json!({"running": {}}));
        assert_eq!(
            step(&running(json!({})), true, Some(&alive), 1),
            Step::LeaveToExecutor
        );
        assert_eq!(step(&cancelled, true, Some(&alive), 1), Step::Stop);
        assert_eq!(step(&cancelled, false, Some(&alive), 1), Step::AwaitExit);
        assert_eq!(
            failure(step(&cancelled, false, None, 1)).reason,
            Reason::Cancelled
        );
    }

    #[test]
    fn a_run_whose_node_is_lost_gets_a_new_job_once_its_pod_cannot_report() {
        let mut lost = pod(
            json!({"deletionTimestamp": "1970-01-01T00:01:00Z"}),
            json!({"running": {}}),
        );
        let run = running(json!({}));
        assert_eq!(
            failure(step(&run, true, Some(&lost), 140)).reason,
            Reason::PodFailed
        );

        let evicted = json!([{"type": "DisruptionTarget", "status": "True"}]);
        lost.status.as_mut().unwrap().conditions = from_value(evicted).unwrap();
        assert_eq!(step(&run, true, Some(&lost), 130), Step::AwaitExit);
        assert_eq!(step(&run, true, Some(&lost), 140), Step::Stop);
        assert_eq!(step(&run, false, Some(&lost), 140), Step::Start);

        let cancelled = running(json!({"cancel": true}));
        assert_eq!(
            failure(step(&cancelled, false, Some(&lost), 140)).reason,
            Reason::Cancelled
        );
    }

    #[test]
    fn a_run_that_queues_for_its_second_job_gets_it_even_if_the_lost_pod_is_gone() {
        let ready = json!({
            "type": "Ready",
            "status": "False",
            "reason": "Queued",
            "message": "",
            "lastTransitionTime": "1970-01-01T00:00:00Z",
        });
        let queued = run(
            json!({}),
            json!({"phase": "Running", "job": "j", "conditions": [ready]}),
        );
        assert_eq!(step(&queued, false, None, 1), Step::Start);
    }

    #[test]
    fn a_dead_pod_gives_its_own_reason() {
        let ended = |how| {
            failure(step(
                &running(json!({})),
                true,
                Some(&pod(json!({}), json!({"terminated": how}))),
                1,
            ))
        };
        assert_eq!(
            ended(json!({"exitCode": 137, "reason": "OOMKilled"})).reason,
            Reason::OutOfMemory
        );
        assert!(
            ended(json!({"exitCode": 0}))
                .cause
                .contains("exit code 0 and reported no result")
        );
        let left = Failure::new(Reason::BucketNotFound, "cause", "hint");
        assert_eq!(
            ended(json!({"exitCode": 1, "message": json!(left).to_string()})),
            left
        );
    }

    #[test]
    fn a_pod_that_was_killed_is_replaced_until_its_job_gives_up() {
        let killed = pod(json!({}), json!({"terminated": {"exitCode": 137}}));
        assert_eq!(
            step(&running(json!({})), true, Some(&killed), 1),
            Step::Inspect
        );
        let failed_job: Job =
            from_value(json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}))
                .unwrap();
        let last = next_step(
            &running(json!({})),
            Some(&failed_job),
            Some(&killed),
            Timestamp::UNIX_EPOCH,
        );
        assert!(failure(last).cause.contains("exit code 137"));
    }

    #[test]
    fn a_missed_deadline_keeps_the_cause_of_the_wait() {
        let ready = json!({
            "type": "Ready",
            "status": "False",
            "reason": "StoreNotFound",
            "message": "no store\nhint: add it",
            "lastTransitionTime": "1970-01-01T00:00:00Z",
        });
        let waiting = run(
            json!({"deadlineSeconds": 60}),
            json!({"conditions": [ready]}),
        );
        assert_eq!(step(&waiting, false, None, 59), Step::Start);
        let expected = Failure::new(
            Reason::DeadlineExceeded,
            "it was not done within its deadline of 1m: no store",
            "add it",
        );
        assert_eq!(failure(step(&waiting, false, None, 60)), expected);
    }
}
