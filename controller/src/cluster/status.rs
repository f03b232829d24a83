//! What a cluster's status should say.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::cluster::record::{Board, Fault, Quorum, QuorumState, Record, Report};
use pg_api::cluster::{ClusterStatus, Member, SYNCHRONOUS, WRITABLE};
use pg_api::condition::{READY, Statement};
use pg_api::{Failure, PostgresCluster, Reason, text};

use super::configuration;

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
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|said| said.type_ == "Ready" && said.status == "True")
}

/// A report counts only if it is of this term, and from the pod that is there now.
fn report_of<'a>(board: &'a Board, (name, pod): &(String, Option<Arc<Pod>>)) -> Option<&'a Report> {
    let term = board.record.as_ref().map_or(0, |record| record.term);
    board.reports.get(name).filter(|report| {
        report.term == term && pod.as_ref().and_then(|pod| pod.uid()).as_ref() == Some(&report.pod)
    })
}

pub fn members(board: &Board, pods: &[(String, Option<Arc<Pod>>)]) -> Vec<Member> {
    let primary = board
        .record
        .as_ref()
        .and_then(Record::serving)
        .map(|holder| &holder.name);
    let of_primary = pods
        .iter()
        .find(|(name, _)| Some(name) == primary)
        .and_then(|one| report_of(board, one))
        .filter(|report| report.is_primary);
    let member = |one: &(String, Option<Arc<Pod>>)| {
        let ((name, pod), report) = (one, report_of(board, one));
        let (is_primary, lag) = (
            Some(name) == primary,
            of_primary.and_then(|report| report.lags.get(name)),
        );
        let is_up = pod.as_deref().is_some_and(is_ready)
            && report.is_some_and(|report| report.timeline.is_some());
        let ready = is_up
            && if is_primary {
                of_primary.is_some()
            } else {
                lag.is_some()
            };
        let why = || match pod {
            None => "it has no pod".into(),
            Some(pod) if pod.metadata.deletion_timestamp.is_some() => {
                "its pod is being deleted".into()
            }
            Some(pod) => pg_api::pod::obstacle(pod)
                .map(|failure| failure.cause)
                .or(report.and_then(|report| report.message.clone()))
                .unwrap_or_else(|| {
                    if is_ready(pod) {
                        "it is not streaming from a primary"
                    } else {
                        "its pod is not ready"
                    }
                    .into()
                }),
        };
        let is_staying = pod
            .as_ref()
            .is_some_and(|pod| pod.metadata.deletion_timestamp.is_none());
        let fault = report
            .and_then(|report| report.fault)
            .filter(|_| is_staying);
        Member {
            name: name.clone(),
            role: if is_primary { "primary" } else { "replica" }.into(),
            ready,
            timeline: report.and_then(|report| report.timeline).map(Into::into),
            lag_bytes: lag.and_then(|&bytes| bytes.try_into().ok()),
            wal_end: report.and_then(|report| report.position).map(|end| {
                format!(
                    "{:X}/{:08X} of term {}",
                    end.lsn >> 32,
                    end.lsn as u32,
                    end.term
                )
            }),
            message: (!ready || fault.is_some()).then(|| text::clip(&why(), 500)),
            fault,
        }
    };
    pods.iter().map(member).collect()
}

/// True if enough replicas stream for the primary's commits to be acknowledged.
pub fn has_quorum(members: &[Member], quorum: &Quorum) -> bool {
    let streaming = members.iter().filter(|member| member.lag_bytes.is_some());
    streaming
        .filter(|member| quorum.replicas.contains(&member.name))
        .count()
        >= quorum.acks
}

/// Why the record's quorum may not be what the primary's commits have waited for.
fn doubt(seen: &Seen) -> Option<&'static str> {
    let record = seen
        .board
        .record
        .as_ref()
        .filter(|record| record.quorum.acks > 0)?;
    let primary = seen
        .pods
        .iter()
        .find(|(name, _)| name == record.last_primary());
    if primary
        .and_then(|(_, pod)| pod.as_deref())
        .is_some_and(configuration::runs_unsafely)
    {
        return Some(
            "the primary still runs with a parameter that is not safe, so a failover can lose commits",
        );
    }
    (record.quorum_state == QuorumState::Lapsed).then_some(
        "synchronous_standby_names was changed on the primary, so some commits may be on no replica; until the \
         replicas have caught up, a failover waits for the primary",
    )
}

pub fn next(cluster: &PostgresCluster, seen: &Seen, now: Timestamp) -> ClusterStatus {
    let (members, record, name) = (
        members(seen.board, seen.pods),
        seen.board.record.as_ref(),
        cluster.name_any(),
    );
    let unwell = members
        .iter()
        .filter_map(|member| Some(format!("{}: {}", member.name, member.message.as_ref()?)));
    let (unwell, describe) = (
        Vec::from_iter(unwell).join("; "),
        format!("kubectl pg cluster describe {name}"),
    );
    let (primary, quorum) = (
        members.iter().find(|member| member.role == "primary"),
        record
            .map(|record| record.quorum.clone())
            .unwrap_or_default(),
    );
    let unwritable = match primary {
        Some(Member { ready: true, .. }) if has_quorum(&members, &quorum) => None,
        Some(Member { ready: true, .. }) => Some(Failure::new(
            Reason::NoQuorum,
            format!(
                "commits wait for {}: {unwell}",
                text::count(quorum.acks as i64, "replica")
            ),
            &describe,
        )),
        _ => Some(Failure::new(
            Reason::NoPrimary,
            format!("no primary is serving: {unwell}"),
            &describe,
        )),
    };
    let is_settled = members.len() == cluster.wanted().len()
        && quorum.replicas.len() + 1 == members.len()
        && quorum == Quorum::of(quorum.replicas.clone());
    let has_fault = members.iter().any(|member| member.fault.is_some());
    let is_new = record.is_none_or(|record| record.term == 1 && !is_settled) && !has_fault;
    let lacks_a_secret = members
        .iter()
        .any(|member| member.fault == Some(Fault::Secret));
    let doubt = doubt(seen);
    let busy = |reason, message: &str| Statement::new(READY, Some(false), reason, message);
    let ready = match (
        seen.obstacle.as_ref().or(seen.problem.as_ref()),
        &unwritable,
        &seen.work,
    ) {
        (Some(failure), ..) if unwritable.is_none() || is_new || seen.obstacle.is_some() => {
            Statement::denied(READY, failure)
        }
        _ if lacks_a_secret => {
            let hint =
                "create the Secret or add the key; for tls.crt and tls.key, check spec.tlsSecret";
            Statement::denied(READY, &Failure::new(Reason::SecretNotFound, &unwell, hint))
        }
        _ if is_new && !unwell.is_empty() => busy("Starting", &unwell),
        (_, Some(failure), _) => Statement::denied(READY, failure),
        (.., Some((reason, message))) if !has_fault => busy(
            reason,
            &if unwell.is_empty() {
                message.clone()
            } else {
                format!("{message}; {unwell}")
            },
        ),
        _ if !unwell.is_empty() => {
            Statement::denied(READY, &Failure::new(Reason::Degraded, &unwell, &describe))
        }
        _ if doubt.is_some() => Statement::denied(
            READY,
            &Failure::new(Reason::Degraded, doubt.unwrap_or_default(), &describe),
        ),
        _ if !is_settled => busy(
            "Scaling",
            "the primary is changing which replicas its commits wait for",
        ),
        _ => Statement::new(
            READY,
            Some(true),
            "Healthy",
            format!("{} ready", text::count(members.len() as i64, "instance")),
        ),
    };
    let writable = unwritable.map_or(
        Statement::new(WRITABLE, Some(true), "Serving", "the primary can commit"),
        |failure| Statement::denied(WRITABLE, &failure),
    );
    let synchronous = match (quorum.acks, quorum.replicas.len()) {
        _ if doubt.is_some() => Statement::new(
            SYNCHRONOUS,
            Some(false),
            "QuorumLapsed",
            doubt.unwrap_or_default(),
        ),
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
        _ if record.is_some_and(|record| record.quorum_state == QuorumState::Unchecked) => {
            Statement::new(
                SYNCHRONOUS,
                None,
                "Quorum",
                "commits should wait for the replicas, but the primary has not yet confirmed that they do",
            )
        }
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

#[cfg(test)]
mod tests {
    use pg_api::cluster::PostgresClusterSpec;
    use pg_api::cluster::record::{Epoch, Holder};
    use pg_api::condition;
    use serde_json::json;

    use super::super::objects;
    use super::*;

    const NAMES: [&str; 3] = ["db-0", "db-1", "db-2"];

    /// Three instances that are well, with db-0 as their primary.
    fn board() -> Board {
        let record = Record {
            term: 1,
            holder: Some(Holder {
                name: "db-0".into(),
                address: String::new(),
            }),
            epochs: vec![Epoch {
                term: 1,
                primary: "db-0".into(),
                timeline: 1,
                fork: 0,
            }],
            quorum: Quorum::of(["db-1".into(), "db-2".into()].into()),
            quorum_state: QuorumState::InForce,
            ..Default::default()
        };
        let report = |name: &str| Report {
            term: 1,
            pod: name.into(),
            timeline: Some(1),
            is_primary: name == "db-0",
            lags: [("db-1".into(), 0), ("db-2".into(), 0)].into(),
            ..Default::default()
        };
        Board {
            record: Some(record),
            reports: NAMES.map(|name| (name.into(), report(name))).into(),
            ..Default::default()
        }
    }

    /// The reasons of Ready and of Synchronous, where the pods have these parameters.
    fn reasons(
        board: &Board,
        parameters: &[(&str, &str)],
        work: Option<&'static str>,
    ) -> [String; 2] {
        let parameters = parameters
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        let cluster = PostgresCluster::new(
            "db",
            PostgresClusterSpec {
                instances: 3,
                parameters,
                ..Default::default()
            },
        );
        let pod = |name: &str| {
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            let pod = json!({"metadata": {"uid": name}, "spec": objects::template(&cluster, "")["spec"], "status": status});
            (
                name.to_owned(),
                Some(Arc::new(serde_json::from_value(pod).unwrap())),
            )
        };
        let work = work.map(|reason| (reason, String::new()));
        let seen = Seen {
            board,
            pods: &NAMES.map(pod),
            obstacle: None,
            problem: None,
            work,
        };
        let status = next(&cluster, &seen, Timestamp::UNIX_EPOCH);
        [READY, SYNCHRONOUS].map(|kind| {
            condition::find(&status.conditions, kind)
                .unwrap()
                .reason
                .clone()
        })
    }

    #[test]
    fn it_says_that_a_failover_loses_nothing_only_while_the_quorum_is_in_force() {
        let mut board = board();
        assert_eq!(reasons(&board, &[], None), ["Healthy", "Quorum"]);
        assert_eq!(
            reasons(&board, &[("max_wal_senders", "0")], None),
            ["Degraded", "QuorumLapsed"]
        );
        board.record.as_mut().unwrap().quorum_state = QuorumState::Lapsed;
        assert_eq!(reasons(&board, &[], None), ["Degraded", "QuorumLapsed"]);
    }

    #[test]
    fn an_instances_fault_decides_the_state_and_its_words_do_not() {
        let ready_with = |fault, message: &str| {
            let mut board = board();
            let report = board.reports.get_mut("db-2").unwrap();
            *report = Report {
                timeline: None,
                fault,
                message: Some(message.into()),
                ..report.clone()
            };
            reasons(&board, &[], Some("Updating"))[0].clone()
        };
        assert_eq!(
            ready_with(None, "starting the server failed: or so it says"),
            "Updating"
        );
        assert_eq!(ready_with(Some(Fault::Start), "any words"), "Degraded");
        assert_eq!(
            ready_with(Some(Fault::Secret), "any words"),
            "SecretNotFound"
        );
    }
}
