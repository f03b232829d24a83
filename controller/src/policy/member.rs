//! Decides what a policy's status says of each connection.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, READY, Statement, UP_TO_DATE};
use pg_api::policy::{Member, MemberState, PolicyStatus};
use pg_api::protection::Protection;
use pg_api::{BackupPolicy, BackupSchedule, PostgresConnection};
use pg_core::{Failure, Reason, text};

use super::plan::{Tenant, named};

const MAX_LISTED: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 300;

/// `problem` is why its objects could not be applied.
pub fn of(
    policy: &BackupPolicy,
    tenant: &Tenant,
    connection: &PostgresConnection,
    problem: Option<Failure>,
) -> Member {
    let member = |state, reason: &str, message: &str| Member {
        namespace: connection.namespace().unwrap_or_default(),
        name: connection.name_any(),
        state,
        reason: reason.into(),
        message: text::clip(message, MAX_MESSAGE_BYTES),
    };
    if let Some(reason) = &connection.spec.opt_out {
        return member(MemberState::OptedOut, reason, "");
    }
    let name = policy.name_for(connection);
    let schedule = named(&tenant.schedules, &name);
    let of_schedule = schedule.map_or(&[][..], BackupSchedule::conditions);
    let archive = named(&tenant.archives, &name).filter(|archive| policy.has_made(*archive));
    let of_archive = archive.map_or(&[][..], |archive| archive.conditions());
    let reported = of_schedule
        .iter()
        .chain(of_archive)
        .find_map(condition::failure);
    if let Some(failure) = problem.or(reported) {
        return member(
            MemberState::Failing,
            &failure.reason.to_string(),
            &failure.cause,
        );
    }

    let Some(schedule) = schedule.filter(|_| condition::is_true(of_schedule, UP_TO_DATE)) else {
        let up_to_date = condition::find(of_schedule, UP_TO_DATE);
        return member(
            MemberState::Pending,
            up_to_date.map_or("Starting", |found| &found.reason),
            "",
        );
    };
    if !is_protected(tenant, connection, schedule) {
        let message = "no backup of the policy protects it: the policy has a filter, its store has \
                       moved, or the connection points at another database now";
        return member(
            MemberState::Failing,
            &Reason::BackupMissed.to_string(),
            message,
        );
    }
    if archive.is_some() && !condition::is_true(of_archive, READY) {
        return member(MemberState::Pending, "Starting", "");
    }
    member(MemberState::Covered, "", "")
}

/// A schedule can succeed each night with a filter, or with a database that was replaced since.
fn is_protected(
    tenant: &Tenant,
    connection: &PostgresConnection,
    schedule: &BackupSchedule,
) -> bool {
    let protection = Protection::of(
        connection,
        tenant.backups.iter().copied(),
        Some(&tenant.stores),
    );
    let mut counted = protection.history.0.iter();
    counted.any(|backup| backup.is_good() && schedule.has_made(backup))
}

pub fn status(
    policy: &BackupPolicy,
    namespaces: usize,
    mut members: Vec<Member>,
    now: Timestamp,
) -> PolicyStatus {
    members.sort_by(|a, b| (a.state, &a.namespace, &a.name).cmp(&(b.state, &b.namespace, &b.name)));
    let count = |state| {
        members
            .iter()
            .filter(|member| member.state == state)
            .count() as i32
    };
    let ready = Statement::new(READY, Some(true), "Configured", "the policy is applied");
    PolicyStatus {
        conditions: conditions(policy, ready, now),
        namespaces: namespaces as i32,
        covered: count(MemberState::Covered),
        pending: count(MemberState::Pending),
        failing: count(MemberState::Failing),
        opted_out: count(MemberState::OptedOut),
        connections: members.into_iter().take(MAX_LISTED).collect(),
    }
}

/// It lists nobody, since nothing keeps such a list up to date.
pub fn status_of_invalid(policy: &BackupPolicy, failure: &Failure, now: Timestamp) -> PolicyStatus {
    PolicyStatus {
        conditions: conditions(policy, Statement::denied(READY, failure), now),
        ..Default::default()
    }
}

fn conditions(policy: &BackupPolicy, ready: Statement, now: Timestamp) -> Vec<Condition> {
    vec![ready.condition(policy.conditions(), policy.metadata.generation, now)]
}
