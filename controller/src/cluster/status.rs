//! What a cluster's status should say.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::cluster::record::{Board, Record, Report};
use pg_api::cluster::{ClusterStatus, Member, SYNCHRONOUS, WRITABLE};
use pg_api::condition::{READY, Statement};
use pg_api::{Failure, PostgresCluster, Reason, text};

pub struct Seen<'a> {
    pub board: &'a Board,
    /// By ordinal, the name of each instance that there should be, and its pod.
    pub pods: &'a [(String, Option<Arc<Pod>>)],
    /// What keeps a pod from starting.
    pub obstacle: Option<Failure>,
    /// What else is wrong, or under way.
    pub problem: Option<Failure>,
    pub work: Option<(&'static str, String)>,
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|said| said.type_ == "Ready" && said.status == "True")
}

/// A report counts only if it is of this term, and from the pod that is there now.
fn report_of<'a>(board: &'a Board, (name, pod): &(String, Option<Arc<Pod>>)) -> Option<&'a Report> {
    let term = board.record.as_ref().map_or(0, |record| record.term);
    board
        .reports
        .get(name)
        .filter(|report| report.term == term && pod.as_ref().and_then(|pod| pod.uid()).as_ref() == Some(&report.pod))
}

pub fn members(board: &Board, pods: &[(String, Option<Arc<Pod>>)]) -> Vec<Member> {
    let primary = board.record.as_ref().and_then(Record::serving).map(|holder| &holder.name);
    let of_primary = pods
        .iter()
        .find(|(name, _)| Some(name) == primary)
        .and_then(|one| report_of(board, one))
        .filter(|report| report.is_primary);
    let member = |one: &(String, Option<Arc<Pod>>)| {
        let ((name, pod), report) = (one, report_of(board, one));
        let (is_primary, lag) = (Some(name) == primary, of_primary.and_then(|report| report.lags.get(name)));
        let is_up = pod.as_deref().is_some_and(is_ready) && report.is_some_and(|report| report.timeline.is_some());
        let ready = is_up && if is_primary { of_primary.is_some() } else { lag.is_some() };
        let why = || match pod {
            None => "it has no pod".into(),
            Some(pod) if pod.metadata.deletion_timestamp.is_some() => "its pod is being deleted".into(),
            Some(pod) => pg_api::pod::obstacle(pod)
                .map(|failure| failure.cause)
                .or(report.and_then(|report| report.message.clone()))
                .unwrap_or_else(|| {
                    if is_ready(pod) { "it is not streaming from a primary" } else { "its pod is not ready" }.into()
                }),
        };
        Member {
            name: name.clone(),
            role: if is_primary { "primary" } else { "replica" }.into(),
            ready,
            timeline: report.and_then(|report| report.timeline).map(Into::into),
            lag_bytes: lag.and_then(|&bytes| bytes.try_into().ok()),
            wal_end: report
                .and_then(|report| report.position)
                .map(|end| format!("{:X}/{:08X} of term {}", end.lsn >> 32, end.lsn as u32, end.term)),
            message: (!ready).then(|| text::clip(&why(), 500)),
        }
    };
    pods.iter().map(member).collect()
}

pub fn next(cluster: &PostgresCluster, seen: &Seen, now: Timestamp) -> ClusterStatus {
    let (members, record, name) = (members(seen.board, seen.pods), seen.board.record.as_ref(), cluster.name_any());
    let unwell = members.iter().filter_map(|member| Some(format!("{}: {}", member.name, member.message.as_ref()?)));
    let (unwell, describe) = (Vec::from_iter(unwell).join("; "), format!("kubectl pg cluster describe {name}"));
    let (primary, quorum) = (
        members.iter().find(|member| member.role == "primary"),
        record.map(|record| record.quorum.clone()).unwrap_or_default(),
    );
    let acknowledging =
        members.iter().filter(|member| member.lag_bytes.is_some() && quorum.replicas.contains(&member.name)).count();
    let unwritable = match primary {
        Some(Member { ready: true, .. }) if acknowledging >= quorum.acks => None,
        Some(Member { ready: true, .. }) => Some(Failure::new(
            Reason::NoQuorum,
            format!("commits wait for {}: {unwell}", text::count(quorum.acks as i64, "replica")),
            &describe,
        )),
        _ => Some(Failure::new(Reason::NoPrimary, format!("no primary is serving: {unwell}"), &describe)),
    };
    let is_settled = members.len() == cluster.wanted().len()
        && quorum.replicas.len() + 1 == members.len()
        && quorum == pg_api::cluster::record::Quorum::of(quorum.replicas.clone());
    let is_new = record.is_none_or(|record| record.term == 1 && !is_settled) && !unwell.contains(" failed: ");
    let busy = |reason, message: &str| Statement::new(READY, Some(false), reason, message);
    let ready = match (seen.obstacle.as_ref().or(seen.problem.as_ref()), &unwritable, &seen.work) {
        (Some(failure), ..) if unwritable.is_none() || is_new || seen.obstacle.is_some() => {
            Statement::denied(READY, failure)
        }
        _ if is_new && !unwell.is_empty() => busy("Starting", &unwell),
        (_, Some(failure), _) => Statement::denied(READY, failure),
        (.., Some((reason, message))) if !unwell.contains(" failed: ") => {
            busy(reason, &if unwell.is_empty() { message.clone() } else { format!("{message}; {unwell}") })
        }
        _ if !unwell.is_empty() => Statement::denied(READY, &Failure::new(Reason::Degraded, &unwell, &describe)),
        _ if !is_settled => busy("Scaling", "the primary is changing which replicas its commits wait for"),
        _ => Statement::new(
            READY,
            Some(true),
            "Healthy",
            format!("{} ready", text::count(members.len() as i64, "instance")),
        ),
    };
    let writable = unwritable
        .map_or(Statement::new(WRITABLE, Some(true), "Serving", "the primary can commit"), |failure| {
            Statement::denied(WRITABLE, &failure)
        });
    let synchronous = match (quorum.acks, quorum.replicas.len()) {
        (0, 0) => Statement::new(
            SYNCHRONOUS,
            Some(false),
            "NoReplica",
            "there is no replica: losing the volume loses all since the last backup",
        ),
        (0, _) => Statement::new(
            SYNCHRONOUS,
            Some(false),
            "OneReplica",
            "commits do not wait for the one replica: a failover can lose those that it has not received",
        ),
        (acks, all) => Statement::new(
            SYNCHRONOUS,
            Some(true),
            "Quorum",
            format!("each commit waits for {acks} of {all} replicas, so a failover loses none"),
        ),
    };
    let before = cluster.status.clone().unwrap_or_default();
    ClusterStatus {
        conditions: [ready, writable, synchronous]
            .map(|said| said.condition(&before.conditions, cluster.metadata.generation, now))
            .into(),
        primary: primary.map(|member| member.name.clone()),
        term: record.map_or(0, |record| record.term as i64),
        instances: seen.pods.iter().filter(|(_, pod)| pod.is_some()).count() as i32,
        ready_instances: members.iter().filter(|member| member.ready).count() as i32,
        version: primary
            .and_then(|member| seen.board.reports.get(&member.name)?.version.as_deref())
            .map(|version| text::clip(version, 40))
            .or(before.version.clone()),
        members,
        ..before
    }
}
