//! What a cluster's instances tell each other, and the controller, through Leases. docs/failover.md
//! has the protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::names::{self, MAX_INSTANCES};
use super::upgrade::{Handover, Upgraded};

pub const DEFAULT_LEASE_SECONDS: i32 = 8;
/// With less, the primary would have to stop after one late renewal.
pub const LEASE_SECONDS: RangeInclusive<i32> = 3..=60;

/// Which instance is the primary, and what another must have to replace it. It changes only by
/// compare-and-swap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// It increases with each change.
    pub revision: u64,
    /// It increases each time that the Lease is given up or expires.
    pub term: u64,
    pub holder: Option<Holder>,
    pub system_identifier: String,
    /// The UID of the PostgresCluster that ran initdb. A later one with the same name has only
    /// reused the volumes.
    pub founder: String,
    /// The recent primaries, oldest first. There is at least one.
    pub epochs: Vec<Epoch>,
    pub quorum: Quorum,
    pub quorum_state: QuorumState,
    /// It is set if the last primary gave up the Lease itself.
    pub resignation: Option<Resignation>,
    /// `None` for the default, which is all that an earlier release knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_seconds: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// The last major upgrade that was completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgraded: Option<Box<Upgraded>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub name: String,
    pub address: String,
}

/// The time in which one instance was the primary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub term: u64,
    pub primary: String,
    pub timeline: u32,
    /// The position at which its WAL branches off from that of the epoch before.
    pub fork: u64,
}

/// Each acknowledged commit of the last epoch is on at least `acks` of the `replicas`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quorum {
    pub replicas: BTreeSet<String>,
    pub acks: usize,
}

/// Whether the primary's commits have really waited for the quorum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QuorumState {
    InForce,
    /// For a while, commits may not have waited, and the quorum is not yet known to have caught up.
    /// No election may rely on it.
    Lapsed,
    /// The record is from an earlier release, whose primary does not check its quorum.
    #[default]
    #[serde(other)]
    Unchecked,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resignation {
    /// After a clean shutdown, the position of the shutdown checkpoint. An instance with WAL past
    /// it has all the WAL.
    pub floor: Option<u64>,
    pub successor: Option<String>,
}

/// How far an instance's WAL goes: up to `lsn`, in the history that the primary of `term` had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub term: u64,
    pub lsn: u64,
}

impl Quorum {
    /// Together with the primary, a majority of the instances has each commit. Commits do not wait
    /// for a lone replica, because losing it would stop all writes.
    pub fn of(replicas: BTreeSet<String>) -> Self {
        let acks = match replicas.len() {
            0 | 1 => 0,
            count => count.div_ceil(2),
        };
        Self { replicas, acks }
    }

    /// How many replicas must report, so that one of them is sure to have every acknowledged
    /// commit.
    pub fn needed(&self) -> usize {
        (self.replicas.len() + 1).saturating_sub(self.acks)
    }
}

impl Record {
    /// After a renewal of this record, no replica promotes for this long.
    pub fn lease(&self) -> Duration {
        let seconds = self.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS);
        Duration::from_secs(seconds.unsigned_abs().into())
    }

    /// True for data that this cluster had before a major upgrade.
    pub fn has_superseded(&self, system_identifier: &str) -> bool {
        let mut former = self
            .upgraded
            .iter()
            .flat_map(|upgraded| &upgraded.former_system_identifiers);
        former.any(|former| former == system_identifier)
    }

    /// The data that waits for its instance, while an upgrade's Job holds the Lease.
    pub fn prepared_upgrade(&self) -> Option<&Upgraded> {
        match &self.handover {
            Some(Handover::Prepared(upgraded)) => Some(upgraded),
            _ => None,
        }
    }

    /// The last instance that could commit.
    pub fn last_primary(&self) -> &str {
        self.epochs.last().map_or("", |epoch| &epoch.primary)
    }

    /// The holder, once its promotion is in the record.
    pub fn serving(&self) -> Option<&Holder> {
        if self.epochs.last()?.term != self.term {
            return None;
        }
        self.holder.as_ref()
    }

    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.quorum
            .replicas
            .iter()
            .map(String::as_str)
            .chain([self.last_primary()])
    }

    /// The same position, with the term of the epoch that wrote its last byte. `None` if its
    /// history is not in the record.
    pub fn locate(&self, position: Position) -> Option<Position> {
        let index = self
            .epochs
            .iter()
            .position(|epoch| epoch.term == position.term)?;
        let known = &self.epochs[..=index];
        let epoch = known
            .iter()
            .rfind(|epoch| epoch.fork < position.lsn)
            .or(known.first())?;
        Some(Position {
            term: epoch.term,
            ..position
        })
    }
}

/// What an instance says of itself, on a Lease of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The UID of the primary's Lease that this is about.
    pub lease: String,
    pub term: u64,
    /// It is set once the instance can receive no more WAL in this term, and so can acknowledge no
    /// commit.
    pub position: Option<Position>,
    /// What is on its volume. It is set if the Lease has no record and the instance takes no
    /// writes.
    pub recollection: Option<Recollection>,
    /// True for a replica that has been unable to stream from the primary for some time.
    pub is_adrift: bool,
    /// False for an instance of an earlier release, which takes the Lease's length for the default.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub heeds_lease_seconds: bool,
    pub address: String,
    /// The UID of its pod. This field and those after it are only for people and for the
    /// controller.
    pub pod: String,
    pub is_primary: bool,
    pub version: Option<String>,
    pub timeline: Option<u32>,
    pub message: Option<String>,
    /// It is set if the message is about a failure. Decisions use this, and never the message.
    pub fault: Option<Fault>,
    /// Only the primary sets this: each replica that streams, with the bytes that it has not
    /// replayed yet.
    pub lags: BTreeMap<String, u64>,
    /// Only the primary sets this: the slots of archivers, each with the position from which it keeps
    /// WAL. The replicas copy them, so that a failover leaves no gap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive_slots: Option<BTreeMap<String, u64>>,
    /// The digest of the parameters that its server was last told to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<String>,
    /// Only the primary sets this: what became of the spec's roles and databases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared: Option<Applied>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    /// It is from [`super::declared::digest`].
    pub digest: String,
    pub error: Option<String>,
}

/// What has failed in an instance. It keeps trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    Initdb,
    /// The server does not start.
    Start,
    Clone,
    Rewind,
    /// A Secret lacks a key.
    Secret,
    /// The server runs, and its slots, roles or settings cannot be brought up to date.
    Upkeep,
    /// Any other fault, including one that only a later release knows.
    #[serde(other)]
    Other,
}

impl Fault {
    /// True if the server cannot run until a person changes something.
    pub fn prevents_start(self) -> bool {
        matches!(self, Self::Initdb | Self::Start | Self::Secret)
    }
}

/// What is on an instance's volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recollection {
    pub has_data: bool,
    /// The copy of the record on the volume.
    pub record: Option<Record>,
}

/// A cluster's Leases, as they were at one moment.
#[derive(Clone, Debug, Default)]
pub struct Board {
    pub uid: String,
    pub version: String,
    pub record: Option<Record>,
    pub reports: BTreeMap<String, Report>,
}

impl Board {
    /// `None` if the primary's Lease is missing or cannot be parsed.
    pub fn of<'a>(cluster: &str, lease: impl Fn(&str) -> Option<&'a Lease>) -> Option<Self> {
        let primary_lease = lease(&names::primary_lease(cluster))?;
        let uid = primary_lease.uid()?;
        let version = primary_lease.resource_version()?;
        let record = match primary_lease.annotations().get(names::ANNOTATION_STATE) {
            Some(json) => Some(serde_json::from_str(json).ok()?),
            None => None,
        };
        let mut reports = BTreeMap::new();
        for ordinal in 0..MAX_INSTANCES {
            let report = lease(&names::report_lease(cluster, ordinal)).and_then(report_on);
            // A report about an earlier Lease of the same name does not count.
            if let Some(report) = report
                && report.lease == uid
            {
                reports.insert(names::instance(cluster, ordinal), report);
            }
        }
        Some(Self {
            uid,
            version,
            record,
            reports,
        })
    }

    /// Those of the primary, if it serves and has reported them.
    pub fn archive_slots(&self) -> Option<&BTreeMap<String, u64>> {
        let record = self.record.as_ref()?;
        let report = self.reports.get(&record.serving()?.name)?;
        report
            .archive_slots
            .as_ref()
            .filter(|_| report.term == record.term)
    }
}

fn report_on(lease: &Lease) -> Option<Report> {
    let json = lease.annotations().get(names::ANNOTATION_STATE)?;
    serde_json::from_str(json).ok()
}

/// A person's request to promote an instance. It is written `INSTANCE@TERM`, with `!` at the end if
/// it is forced. It expires with its term.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub instance: String,
    pub term: u64,
    /// The instance takes a Lease that nobody holds, even if commits may be lost.
    pub is_forced: bool,
}

impl Request {
    pub fn parse(text: &str) -> Option<Self> {
        let (instance, term) = text.trim_end_matches('!').split_once('@')?;
        Some(Self {
            instance: instance.into(),
            term: term.parse().ok()?,
            is_forced: text.ends_with('!'),
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let force = if self.is_forced { "!" } else { "" };
        write!(f, "{}@{}{force}", self.instance, self.term)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_and_reports_of_other_releases_are_read() {
        let earlier: Record =
            serde_json::from_str(r#"{"term": 3, "quorum": {"replicas": [], "acks": 0}}"#).unwrap();
        assert_eq!(earlier.quorum_state, QuorumState::Unchecked);
        let earlier: Report =
            serde_json::from_str(r#"{"term": 3, "message": "initdb failed: no"}"#).unwrap();
        assert_eq!(earlier.fault, None);
        let later: Report = serde_json::from_str(r#"{"fault": "Meteor", "more": 1}"#).unwrap();
        assert_eq!(later.fault, Some(Fault::Other));
    }
}
