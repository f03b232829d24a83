//! What to do next for an unfinished run, given what the cluster shows.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use pg_api::{Failure, Phase, Reason, Run, text};

use crate::job::diagnosis;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Make the Job, if all that the run refers to is there.
    Start,
    /// No executor is at work, at first or after one was struck: find out whether something is in its way.
    Inspect,
    /// The executor is at work, and speaks for itself.
    Leave,
    /// Delete the Job. The executor tidies up, and may yet report that it had finished.
    Stop,
    /// An executor is on its way out: look again soon.
    AwaitExit,
    Fail(Failure),
}

pub fn next_step(run: &impl Run, job: Option<&Job>, pod: Option<&Pod>, now: Timestamp) -> Step {
    let alive = pod.filter(|pod| !diagnosis::is_over(pod, now));
    let job = job.filter(|job| job.metadata.deletion_timestamp.is_none());
    let had_job = run.phase() == Phase::Running
        || run.run_status().is_some_and(|status| status.job.is_some());
    let ending = ending(run, now);
    let Some(job) = job else {
        return match (alive, ending) {
            (Some(_), _) => Step::AwaitExit,
            (None, Some(failure)) => Step::Fail(failure),
            (None, None) if had_job => Step::Fail(Failure::new(
                Reason::JobDeleted,
                format!("Job {} was deleted before it finished", run.job_name()),
                "make a new run",
            )),
            (None, None) => Step::Start,
        };
    };
    match (pod, alive) {
        _ if ending.is_some() => Step::Stop,
        (Some(pod), None) if diagnosis::was_struck(pod) && !diagnosis::is_finished(job) => {
            Step::Inspect
        }
        (Some(pod), None) => Step::Fail(diagnosis::death(pod)),
        (Some(pod), Some(_)) if pod.metadata.deletion_timestamp.is_some() => Step::AwaitExit,
        (None, _) if let Some(failure) = diagnosis::abandonment(job) => Step::Fail(failure),
        (Some(pod), _) if run.phase() == Phase::Running && diagnosis::has_started(pod) => {
            Step::Leave
        }
        _ => Step::Inspect,
    }
}

fn ending(run: &impl Run, now: Timestamp) -> Option<Failure> {
    if run.settings().cancel {
        return Some(Failure::new(
            Reason::Cancelled,
            "it was cancelled",
            "make a new run when you want one",
        ));
    }
    (now >= run.deadline()).then(|| {
        let cause = format!(
            "it was not done within its deadline of {}",
            text::duration(run.settings().deadline_seconds)
        );
        let obstacle = run
            .ready()
            .filter(|_| run.problem().is_some())
            .map(|ready| Failure::split_message(&ready.message));
        match obstacle {
            Some((why, hint)) => Failure::new(
                Reason::DeadlineExceeded,
                format!("{cause}: {why}"),
                hint.unwrap_or_default(),
            ),
            None => Failure::new(
                Reason::DeadlineExceeded,
                cause,
                "make a new run with a longer --deadline",
            ),
        }
    })
}

/// Problems that someone can mend while the run waits. GitOps applies things in any order.
pub fn is_worth_waiting_for(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        Queued
            | ConnectionNotFound
            | StoreNotFound
            | BackupNotFound
            | BackupNotReady
            | QuotaExceeded
            | JobRejected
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
        (run["spec"]["connection"], run["spec"]["store"]) = (json!("c"), json!("s"));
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
        let (cancelled, alive) = (
            running(json!({"cancel": true})),
            pod(json!({}), json!({"running": {}})),
        );
        assert_eq!(
            step(&running(json!({})), true, Some(&alive), 1),
            Step::Leave
        );
        assert_eq!(step(&cancelled, true, Some(&alive), 1), Step::Stop);
        assert_eq!(step(&cancelled, false, Some(&alive), 1), Step::AwaitExit);
        assert_eq!(
            failure(step(&cancelled, false, None, 1)).reason,
            Reason::Cancelled
        );
    }

    #[test]
    fn a_pod_on_a_lost_node_is_given_up() {
        let lost = pod(
            json!({"deletionTimestamp": "1970-01-01T00:01:00Z"}),
            json!({"running": {}}),
        );
        assert_eq!(
            step(&running(json!({})), true, Some(&lost), 70),
            Step::AwaitExit
        );
        assert_eq!(
            failure(step(&running(json!({})), true, Some(&lost), 100)).reason,
            Reason::PodFailed
        );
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
        let spent: Job =
            from_value(json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}))
                .unwrap();
        let last = next_step(
            &running(json!({})),
            Some(&spent),
            Some(&killed),
            Timestamp::UNIX_EPOCH,
        );
        assert!(failure(last).cause.contains("exit code 137"));
    }

    #[test]
    fn a_missed_deadline_keeps_the_cause_of_the_wait() {
        let ready = json!({"type": "Ready", "status": "False", "reason": "StoreNotFound", "message": "no store\nhint: add it",
            "lastTransitionTime": "1970-01-01T00:00:00Z"});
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
