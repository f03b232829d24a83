//! What a cluster's instances tell each other, and the controller, through Leases. docs/failover.md has the protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{MAX_INSTANCES, names};

/// Who is the primary, and what any other must have to become it. It changes only by compare-and-swap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// It grows with each change.
    pub revision: u64,
    /// It grows each time that the place falls vacant.
    pub term: u64,
    pub holder: Option<Holder>,
    pub system_identifier: String,
    /// The UID of the PostgresCluster that ran initdb. A later one of the same name has only taken up the volumes.
    pub founder: String,
    /// The recent primaries, oldest first. There is at least one.
    pub epochs: Vec<Epoch>,
    pub quorum: Quorum,
    pub quorum_state: QuorumState,
    /// Set where the last primary gave up its place itself.
    pub resignation: Option<Resignation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub name: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub term: u64,
    pub primary: String,
    pub timeline: u32,
    /// Where its WAL leaves that of the epoch before.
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
    /// For a while they may not have, and the quorum is not yet known to have caught up. No election may count on it.
    Lapsed,
    /// The record is from an earlier release, whose primary does not check.
    #[default]
    #[serde(other)]
    Unchecked,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resignation {
    /// After a clean stop: whoever has WAL beyond this has all of it.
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
    /// With the primary, a majority has each commit. A lone replica is not waited for, or losing it would stop all writes.
    pub fn of(replicas: BTreeSet<String>) -> Self {
        Self {
            acks: if replicas.len() < 2 {
                0
            } else {
                replicas.len().div_ceil(2)
            },
            replicas,
        }
    }

    /// How many replicas must be in sight for one of them to have every acknowledged commit.
    pub fn needed(&self) -> usize {
        (self.replicas.len() + 1).saturating_sub(self.acks)
    }
}

impl Record {
    /// The instance that last could commit.
    pub fn last_primary(&self) -> &str {
        self.epochs.last().map_or("", |epoch| &epoch.primary)
    }

    /// The holder, once its promotion is on record.
    pub fn serving(&self) -> Option<&Holder> {
        self.holder.as_ref().filter(|_| {
            self.epochs
                .last()
                .is_some_and(|epoch| epoch.term == self.term)
        })
    }

    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.quorum
            .replicas
            .iter()
            .map(String::as_str)
            .chain([self.last_primary()])
    }

    /// The same position, under the epoch that wrote its last byte. `None` where that history is not on record.
    pub fn locate(&self, position: Position) -> Option<Position> {
        let known = &self.epochs[..=self
            .epochs
            .iter()
            .position(|epoch| epoch.term == position.term)?];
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
    /// Set once it can receive no more WAL in this term, and so can acknowledge none.
    pub position: Option<Position>,
    /// Set where the Lease has no record and this instance takes no writes.
    pub recollection: Option<Recollection>,
    /// A replica that has for a while been unable to reach the primary.
    pub is_adrift: bool,
    pub address: String,
    /// The rest is for people, and for the controller. This is the UID of its pod.
    pub pod: String,
    pub is_primary: bool,
    pub version: Option<String>,
    pub timeline: Option<u32>,
    pub message: Option<String>,
    /// Set where the message is of a failure. Decisions use this, and never the message.
    pub fault: Option<Fault>,
    /// From the primary: each replica that streams, with the bytes that it has yet to replay.
    pub lags: BTreeMap<String, u64>,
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
    /// Also one that only a later release knows.
    #[serde(other)]
    Other,
}

impl Fault {
    /// True if the server cannot run until a person changes something.
    pub fn prevents_start(self) -> bool {
        matches!(self, Self::Initdb | Self::Start | Self::Secret)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recollection {
    pub has_data: bool,
    /// The copy on its volume.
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
    /// `None` where the primary's Lease is missing or cannot be read.
    pub fn of<'a>(cluster: &str, lease: impl Fn(&str) -> Option<&'a Lease>) -> Option<Self> {
        let (main, state) = (
            lease(&names::primary_lease(cluster))?,
            |lease: &'a Lease| lease.annotations().get(names::ANNOTATION_STATE),
        );
        let (uid, version) = (main.uid()?, main.resource_version()?);
        let report = |ordinal| {
            let report: Report =
                serde_json::from_str(state(lease(&names::report_lease(cluster, ordinal))?)?)
                    .ok()?;
            (report.lease == uid).then(|| (names::instance(cluster, ordinal), report))
        };
        let (record, reports) = (
            state(main)
                .map(|json| serde_json::from_str(json))
                .transpose()
                .ok()?,
            (0..MAX_INSTANCES).filter_map(report).collect(),
        );
        Some(Self {
            uid,
            version,
            record,
            reports,
        })
    }
}

/// A person's wish for a primary, written `INSTANCE@TERM`, with `!` at the end for force. It lapses with its term.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub instance: String,
    pub term: u64,
    /// To take a vacant place, though commits may be lost.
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
        write!(
            f,
            "{}@{}{}",
            self.instance,
            self.term,
            if self.is_forced { "!" } else { "" }
        )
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
