//! The status of each instance, from its pod and from the reports in the Leases.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use pg_api::cluster::Member;
use pg_api::cluster::record::{Board, Position, Quorum, Record, Report};
use pg_core::text;

use super::instance::Instance;
use crate::lifecycle;

/// The values of a member's role, and of a pod's role label.
pub const PRIMARY: &str = "primary";
pub const REPLICA: &str = "replica";

pub fn is_primary(member: &Member) -> bool {
    member.role == PRIMARY
}

/// True if enough replicas are streaming for the primary to commit.
pub fn has_quorum(members: &[Member], quorum: &Quorum) -> bool {
    let streaming = members.iter().filter(|member| member.lag_bytes.is_some());
    let voters = streaming.filter(|member| quorum.replicas.contains(&member.name));
    voters.count() >= quorum.acks
}

/// One member for each instance, in the same order.
pub fn of(board: &Board, instances: &[Instance]) -> Vec<Member> {
    let primary = board.record.as_ref().and_then(Record::serving);
    let is_primary = |instance: &Instance| primary.is_some_and(|it| it.name == instance.name);
    let primary_report = instances
        .iter()
        .find(|instance| is_primary(instance))
        .and_then(|instance| current_report(board, instance))
        .filter(|report| report.is_primary);
    instances
        .iter()
        .map(|instance| member(board, instance, is_primary(instance), primary_report))
        .collect()
}

/// A report counts only if it is for the current term, and from the instance's current pod.
fn current_report<'a>(board: &'a Board, instance: &Instance) -> Option<&'a Report> {
    let term = board.record.as_ref().map_or(0, |record| record.term);
    let pod_uid = instance.pod()?.uid()?;
    let report = board.reports.get(&instance.name)?;
    (report.term == term && report.pod == pod_uid).then_some(report)
}

fn member(
    board: &Board,
    instance: &Instance,
    is_primary: bool,
    primary_report: Option<&Report>,
) -> Member {
    let pod = instance.pod();
    let report = current_report(board, instance);
    let timeline = report.and_then(|report| report.timeline);
    // The primary reports a lag for each replica that streams from it.
    let lag = primary_report.and_then(|report| report.lags.get(&instance.name));
    let is_running = pod.is_some_and(lifecycle::is_ready) && timeline.is_some();
    let is_in_its_role = if is_primary {
        primary_report.is_some()
    } else {
        lag.is_some()
    };
    let ready = is_running && is_in_its_role;
    let fault = match pod {
        Some(pod) if !lifecycle::is_terminating(pod) => report.and_then(|report| report.fault),
        _ => None,
    };
    let has_problem = !ready || fault.is_some();
    Member {
        name: instance.name.clone(),
        role: if is_primary { PRIMARY } else { REPLICA }.into(),
        ready,
        timeline: timeline.map(i64::from),
        lag_bytes: lag.and_then(|&bytes| bytes.try_into().ok()),
        wal_end: report.and_then(|report| report.position).map(wal_position),
        message: has_problem.then(|| text::clip(&problem(pod, report), 500)),
        fault,
    }
}

/// The LSN is written as PostgreSQL writes it.
fn wal_position(position: Position) -> String {
    let high = position.lsn >> 32;
    let low = position.lsn & 0xFFFF_FFFF;
    format!("{high:X}/{low:08X} of term {}", position.term)
}

fn problem(pod: Option<&Pod>, report: Option<&Report>) -> String {
    let Some(pod) = pod else {
        return "it has no pod".into();
    };
    if lifecycle::is_terminating(pod) {
        return "its pod is being deleted".into();
    }
    if let Some(obstacle) = pg_api::pod::obstacle(pod) {
        return obstacle.cause;
    }
    match report.and_then(|report| report.message.clone()) {
        Some(message) => message,
        None if lifecycle::is_ready(pod) => "it is not streaming from a primary".into(),
        None => "its pod is not ready".into(),
    }
}
