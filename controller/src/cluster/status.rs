//! Decides what a cluster's status says.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::record::{Board, Fault, Quorum, QuorumState, Record};
use pg_api::cluster::{ClusterStatus, Member, SYNCHRONOUS, WRITABLE, memory, names, upgrade};
use pg_api::condition::{READY, Statement};
use pg_core::{Failure, Reason, text};

use super::instance::{self, Instance};
use super::{configuration, members, parameters};

/// What the reconciler found out about a cluster.
pub struct ClusterFacts<'a> {
    pub board: &'a Board,
    /// Each instance that there should be, by ordinal.
    pub instances: &'a [Instance],
    /// Why a pod cannot start.
    pub obstacle: Option<Failure>,
    /// The first problem in a step of the reconcile.
    pub problem: Option<Failure>,
    pub activity: Option<Activity>,
}

/// Planned work that keeps a cluster from being ready.
#[derive(Clone, Copy)]
pub enum Activity {
    TryingConfiguration,
    Restarting,
    Reloading,
    ApplyingDeclared,
    WaitingToUpgrade,
    CheckingUpgrade,
    BackingUpForUpgrade,
    Upgrading,
    Restoring,
    Recovering,
}

impl Activity {
    fn reason(self) -> &'static str {
        match self {
            Self::TryingConfiguration
            | Self::Restarting
            | Self::Reloading
            | Self::ApplyingDeclared => "Updating",
            Self::WaitingToUpgrade
            | Self::CheckingUpgrade
            | Self::BackingUpForUpgrade
            | Self::Upgrading => "Upgrading",
            Self::Restoring | Self::Recovering => "Restoring",
        }
    }

    fn message(self, cluster: &PostgresCluster) -> String {
        match self {
            Self::TryingConfiguration => {
                "the new configuration is being tried on an empty server".into()
            }
            Self::Restarting => {
                "the instances are restarted one by one, with the primary last".into()
            }
            Self::Reloading => "the change is being passed to the instances".into(),
            Self::ApplyingDeclared => "the primary applies the roles and databases".into(),
            Self::WaitingToUpgrade => {
                "the upgrade waits until all instances are ready, and then goes on by itself".into()
            }
            Self::CheckingUpgrade => "checking and rehearsing the upgrade".into(),
            Self::BackingUpForUpgrade => "taking a backup before the upgrade".into(),
            Self::Upgrading => {
                "upgrading a copy of the data; writes pause at the end of that".into()
            }
            Self::Restoring | Self::Recovering => {
                let restore = names::restore(&cluster.name_any());
                format!("restoring its data (restore {restore:?})")
            }
        }
    }
}

/// `last_backup` and `restored` keep their values. The caller updates those.
pub fn next(cluster: &PostgresCluster, facts: &ClusterFacts, now: Timestamp) -> ClusterStatus {
    let health = Health::new(cluster, facts);
    let before = cluster.status.clone().unwrap_or_default();
    let generation = cluster.metadata.generation;
    let conditions = [health.ready(), health.writable(), health.synchronous()]
        .map(|statement| statement.condition(&before.conditions, generation, now));
    let primary = health.primary().map(|member| member.name.clone());
    let primary_report = primary.as_ref().and_then(|it| facts.board.reports.get(it));
    let version = primary_report.and_then(|report| report.version.as_deref());
    let version = version.map(|version| text::clip(version, 40));
    let pods = facts.instances.iter().filter_map(Instance::pod);
    let ready_members = health.members.iter().filter(|member| member.ready);
    ClusterStatus {
        conditions: conditions.into(),
        primary,
        term: health.record.map_or(0, |record| record.term as i64),
        instances: pods.count() as i32,
        ready_instances: ready_members.count() as i32,
        version: version.or(before.version),
        members: health.members,
        pending_restart: health.pending_restart,
        warnings: Vec::from_iter(memory::warning(&cluster.spec)),
        ..before
    }
}

/// What the three conditions are derived from.
struct Health<'a> {
    cluster: &'a PostgresCluster,
    facts: &'a ClusterFacts<'a>,
    record: Option<&'a Record>,
    quorum: Quorum,
    members: Vec<Member>,
    /// The messages of all members that have a problem, in one line. Empty if none has.
    member_problems: String,
    pending_restart: Vec<String>,
}

impl<'a> Health<'a> {
    fn new(cluster: &'a PostgresCluster, facts: &'a ClusterFacts<'a>) -> Self {
        let record = facts.board.record.as_ref();
        let quorum = record.map(|record| record.quorum.clone());
        let members = members::of(facts.board, facts.instances);
        let problems: Vec<_> = members
            .iter()
            .filter_map(|member| Some(format!("{}: {}", member.name, member.message.as_ref()?)))
            .collect();
        Self {
            cluster,
            facts,
            record,
            quorum: quorum.unwrap_or_default(),
            members,
            member_problems: problems.join("; "),
            pending_restart: parameters::pending_restart(cluster, facts.instances),
        }
    }

    /// The most important thing to say comes first.
    fn ready(&self) -> Statement {
        let denied = |failure: &Failure| Statement::denied(READY, failure);
        let busy = |reason, message: &str| Statement::new(READY, Some(false), reason, message);
        let problems = &self.member_problems;
        let write_failure = self.write_failure();

        if let Some(obstacle) = &self.facts.obstacle {
            return denied(obstacle);
        }
        // If a cluster that has worked cannot commit, that matters more than a problem in a step.
        if let Some(problem) = &self.facts.problem
            && (write_failure.is_none() || self.is_new())
        {
            return denied(problem);
        }
        if write_failure.is_some() && self.is_paused_for_an_upgrade() {
            return busy(
                "Upgrading",
                "writes are paused, while the new version takes over",
            );
        }
        if let Some(activity @ Activity::Recovering) = self.facts.activity {
            return busy(activity.reason(), &activity.message(self.cluster));
        }
        let mut faults = self.members.iter().filter_map(|member| member.fault);
        if faults.any(|fault| fault == Fault::Secret) {
            let hint =
                "create the Secret or add the key; for tls.crt and tls.key, check spec.tlsSecret";
            return denied(&Failure::new(Reason::SecretNotFound, problems, hint));
        }
        if self.is_new() && !problems.is_empty() {
            return busy("Starting", problems);
        }
        if let Some(failure) = &write_failure {
            return denied(failure);
        }
        if let Some(activity) = self.facts.activity
            && !self.has_fault()
        {
            let mut message = activity.message(self.cluster);
            let pending = &self.pending_restart;
            if !pending.is_empty() {
                message += &format!("; a restart is needed for {}", text::some_of(pending));
            }
            if !problems.is_empty() {
                message = format!("{message}; {problems}");
            }
            return busy(activity.reason(), &message);
        }
        if !problems.is_empty() {
            return denied(&self.failure(Reason::Degraded, problems));
        }
        if let Some(cause) = self.quorum_problem() {
            return denied(&self.failure(Reason::Degraded, cause));
        }
        if !self.is_scaled() {
            let message = "the primary is changing which replicas its commits wait for";
            return busy("Scaling", message);
        }
        let instances = text::count(self.members.len() as i64, "instance");
        Statement::new(READY, Some(true), "Healthy", format!("{instances} ready"))
    }

    fn writable(&self) -> Statement {
        match self.write_failure() {
            Some(failure) => Statement::denied(WRITABLE, &failure),
            None => Statement::new(WRITABLE, Some(true), "Serving", "the primary can commit"),
        }
    }

    fn synchronous(&self) -> Statement {
        let not_synchronous =
            |reason, message| Statement::new(SYNCHRONOUS, Some(false), reason, message);
        let acks = self.quorum.acks;
        let replicas = self.quorum.replicas.len();
        if let Some(cause) = self.quorum_problem() {
            return not_synchronous("QuorumLapsed", cause);
        }
        if acks == 0 && replicas == 0 {
            let message = "there is no replica: if the volume is lost, all changes since the last \
                           backup are lost";
            return not_synchronous("NoReplica", message);
        }
        if acks == 0 {
            let message = "commits do not wait for the one replica: a failover can lose those \
                           that it has not received";
            return not_synchronous("OneReplica", message);
        }
        let quorum_state = self.record.map(|record| record.quorum_state);
        if quorum_state == Some(QuorumState::Unchecked) {
            let message = "commits should wait for the replicas, but the primary has not yet \
                           confirmed that they do";
            return Statement::new(SYNCHRONOUS, None, "Quorum", message);
        }
        let message = format!(
            "each commit waits for {acks} of {replicas} replicas, so a failover loses none"
        );
        Statement::new(SYNCHRONOUS, Some(true), "Quorum", message)
    }

    fn primary(&self) -> Option<&Member> {
        self.members.iter().find(|it| members::is_primary(it))
    }

    /// Why the cluster cannot commit, if it cannot.
    fn write_failure(&self) -> Option<Failure> {
        let problems = &self.member_problems;
        if !self.primary().is_some_and(|primary| primary.ready) {
            let cause = format!("no primary is serving: {problems}");
            return Some(self.failure(Reason::NoPrimary, &cause));
        }
        if !members::has_quorum(&self.members, &self.quorum) {
            let replicas = text::count(self.quorum.acks as i64, "replica");
            let cause = format!("commits wait for {replicas}: {problems}");
            return Some(self.failure(Reason::NoQuorum, &cause));
        }
        None
    }

    /// Why the primary's commits may not have waited for the quorum that is in the record.
    fn quorum_problem(&self) -> Option<&'static str> {
        let record = self.record.filter(|record| record.quorum.acks > 0)?;
        let mut instances = self.facts.instances.iter();
        let primary = instances.find(|instance| instance.name == record.last_primary());
        let primary_pod = primary.and_then(Instance::pod);
        if primary_pod.is_some_and(configuration::has_unsafe_parameter) {
            return Some(
                "the primary still runs with a parameter that is not safe, so a failover can lose \
                 commits",
            );
        }
        if record.quorum_state == QuorumState::Lapsed {
            return Some(
                "synchronous_standby_names was changed on the primary, so some commits may be on \
                 no replica; until the replicas have caught up, a failover waits for the primary",
            );
        }
        None
    }

    /// True if there are as many instances as the spec asks for, and the quorum has all replicas.
    fn is_scaled(&self) -> bool {
        self.members.len() == self.cluster.wanted().len()
            && self.members.len() == self.quorum.replicas.len() + 1
            && self.quorum == Quorum::of(self.quorum.replicas.clone())
    }

    /// From the request that the primary stop, until the new version has answered.
    fn is_paused_for_an_upgrade(&self) -> bool {
        let Some(record) = self.record else {
            return false;
        };
        let resignation = record.resignation.as_ref();
        let successor = resignation.and_then(|resignation| resignation.successor.as_deref());
        let is_starting = instance::is_just_upgraded(self.cluster, record);
        record.handover.is_some()
            || successor == Some(upgrade::HOLDER)
            || (is_starting && !self.has_fault())
    }

    fn has_fault(&self) -> bool {
        self.members.iter().any(|member| member.fault.is_some())
    }

    /// True while the cluster is starting for the first time, and nothing has failed.
    fn is_new(&self) -> bool {
        let is_starting = match self.record {
            Some(record) => record.term == 1 && !self.is_scaled(),
            None => true,
        };
        is_starting && !self.has_fault()
    }

    fn failure(&self, reason: Reason, cause: &str) -> Failure {
        let hint = format!("kubectl pg cluster describe {}", self.cluster.name_any());
        Failure::new(reason, cause, hint)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use pg_api::cluster::PostgresClusterSpec;
    use pg_api::cluster::record::{Epoch, Holder, Report};
    use serde_json::json;

    use super::super::template;
    use super::*;

    const NAMES: [&str; 3] = ["db-0", "db-1", "db-2"];

    /// Three healthy instances, with db-0 as their primary.
    struct Scenario {
        cluster: PostgresCluster,
        board: Board,
        obstacle: Option<Reason>,
        problem: Option<Reason>,
        activity: Option<Activity>,
    }

    impl Scenario {
        fn new() -> Self {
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
            let spec = PostgresClusterSpec {
                instances: 3,
                ..Default::default()
            };
            Self {
                cluster: PostgresCluster::new("db", spec),
                board: Board {
                    record: Some(record),
                    reports: NAMES.map(|name| (name.into(), report(name))).into(),
                    ..Default::default()
                },
                obstacle: None,
                problem: None,
                activity: None,
            }
        }

        fn record(&mut self) -> &mut Record {
            self.board.record.as_mut().unwrap()
        }

        fn report(&mut self, instance: &str) -> &mut Report {
            self.board.reports.get_mut(instance).unwrap()
        }

        fn status(&self) -> ClusterStatus {
            let instance = |name: &str| {
                let pod = json!({
                    "metadata": {"uid": name},
                    "spec": template::build(&self.cluster, "").spec,
                    "status": {"conditions": [{"type": "Ready", "status": "True"}]},
                });
                Instance {
                    name: name.into(),
                    pod: Some(Arc::new(serde_json::from_value(pod).unwrap())),
                }
            };
            let failure = |reason| Failure::new(reason, "", "");
            let facts = ClusterFacts {
                board: &self.board,
                instances: &NAMES.map(instance),
                obstacle: self.obstacle.map(failure),
                problem: self.problem.map(failure),
                activity: self.activity,
            };
            next(&self.cluster, &facts, Timestamp::UNIX_EPOCH)
        }

        /// The reasons of Ready, Writable and Synchronous.
        fn reasons(&self) -> Vec<String> {
            let conditions = self.status().conditions.into_iter();
            conditions.map(|condition| condition.reason).collect()
        }

        fn ready_reason(&self) -> String {
            self.reasons().remove(0)
        }
    }

    #[test]
    fn it_says_that_a_failover_loses_nothing_only_while_the_quorum_is_in_force() {
        assert_eq!(Scenario::new().reasons(), ["Healthy", "Serving", "Quorum"]);
        let lapsed = ["Degraded", "Serving", "QuorumLapsed"];

        let mut scenario = Scenario::new();
        scenario.cluster.spec.parameters = [("max_wal_senders".into(), "0".into())].into();
        assert_eq!(scenario.reasons(), lapsed);

        let mut scenario = Scenario::new();
        scenario.record().quorum_state = QuorumState::Lapsed;
        assert_eq!(scenario.reasons(), lapsed);
    }

    #[test]
    fn an_instances_fault_decides_the_state_and_its_words_do_not() {
        let ready_with = |fault, message: &str| {
            let mut scenario = Scenario::new();
            scenario.activity = Some(Activity::Restarting);
            let report = scenario.report("db-2");
            report.timeline = None;
            report.fault = fault;
            report.message = Some(message.into());
            scenario.ready_reason()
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

    #[test]
    fn it_is_writable_while_a_quorum_of_replicas_streams() {
        let mut scenario = Scenario::new();
        scenario.report("db-0").lags.remove("db-2");
        assert_eq!(scenario.reasons(), ["Degraded", "Serving", "Quorum"]);
        assert_eq!(scenario.status().ready_instances, 2);
        scenario.report("db-0").lags.clear();
        assert_eq!(scenario.reasons(), ["NoQuorum", "NoQuorum", "Quorum"]);
    }

    #[test]
    fn a_report_from_an_earlier_pod_or_term_does_not_count() {
        let mut scenario = Scenario::new();
        scenario.report("db-0").pod = "earlier".into();
        assert_eq!(scenario.ready_reason(), "NoPrimary");

        let mut scenario = Scenario::new();
        scenario.report("db-0").term = 0;
        assert_eq!(scenario.ready_reason(), "NoPrimary");
    }

    #[test]
    fn a_lost_primary_hides_a_problem_in_a_step_but_not_a_pod_that_cannot_start() {
        let mut scenario = Scenario::new();
        scenario.problem = Some(Reason::StoreNotFound);
        assert_eq!(scenario.ready_reason(), "StoreNotFound");
        scenario.record().holder = None;
        assert_eq!(scenario.ready_reason(), "NoPrimary");
        scenario.obstacle = Some(Reason::Unschedulable);
        assert_eq!(scenario.ready_reason(), "Unschedulable");
    }

    #[test]
    fn a_cluster_is_starting_until_it_has_a_record_and_scaling_until_its_quorum_is_complete() {
        let mut scenario = Scenario::new();
        scenario.record().quorum = Quorum::of(["db-1".into()].into());
        assert_eq!(scenario.reasons(), ["Scaling", "Serving", "OneReplica"]);
        scenario.board.record = None;
        assert_eq!(scenario.reasons(), ["Starting", "NoPrimary", "NoReplica"]);
    }
}
