//! What an instance keeps on its volume beside the data. Every release must be able to read it.

use pg_api::cluster::record::{Position, Record};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeState {
    #[serde(skip)]
    pub has_data: bool,
    /// The system identifier of the result of a major upgrade, if the volume has one.
    #[serde(skip)]
    pub upgraded_identifier: Option<String>,
    /// The major version of this container's programs.
    #[serde(skip)]
    pub program_major: Option<u32>,
    pub system_identifier: String,
    /// The WAL on this volume is a prefix of the WAL of this term's primary.
    pub term: u64,
    /// The timeline that the data was on when it was installed. After a recovery it is not the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_timeline: Option<u32>,
    /// A promotion that is not in the record yet. Until it is, the data is in no known history.
    pub promotion: Option<Promotion>,
    /// The data was cloned or rewound, and no server has started up with it yet. It may need more
    /// WAL from the same primary before it can say where its WAL ends.
    #[serde(rename = "isUnproven")]
    pub awaits_first_startup: bool,
    /// As the primary, this instance may have acknowledged commits that its quorum lacks.
    pub has_quorum_lapsed: bool,
    /// A copy of the record, from which a deleted Lease is rebuilt.
    pub record: Option<Record>,
}

/// A promotion that was begun. It is stored as a pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, Position)", into = "(u64, Position)")]
pub struct Promotion {
    pub term: u64,
    /// Where the standby's WAL ended.
    pub from: Position,
}

impl From<(u64, Position)> for Promotion {
    fn from((term, from): (u64, Position)) -> Self {
        Self { term, from }
    }
}

impl From<Promotion> for (u64, Position) {
    fn from(promotion: Promotion) -> Self {
        (promotion.term, promotion.from)
    }
}

impl VolumeState {
    /// True if the data is from before a major upgrade.
    pub fn has_former_data(&self, record: &Record) -> bool {
        self.has_data && record.has_superseded(&self.system_identifier)
    }

    /// Notes that the WAL is a prefix of that of the record's primary.
    pub fn follow(&mut self, record: &Record) {
        self.term = record.term;
        self.has_quorum_lapsed = false;
    }

    /// Keeps a copy of the record, unless the data is that of another server.
    pub fn note_record(&mut self, record: &Record, me: &str) {
        if self.has_data && self.system_identifier != record.system_identifier {
            return;
        }
        if let Some(promotion) = self.promotion {
            let is_in_the_record = record
                .epochs
                .iter()
                .any(|epoch| epoch.term == promotion.term && epoch.primary == me);
            if is_in_the_record {
                self.term = promotion.term;
                self.promotion = None;
            }
        }
        self.record = Some(record.clone());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_file_on_the_volume_keeps_its_format() {
        let stored = json!({
            "systemIdentifier": "7",
            "term": 2,
            "promotion": [3, {"term": 2, "lsn": 100}],
            "isUnproven": true,
            "hasQuorumLapsed": true,
            "record": null,
        });
        let state: VolumeState = serde_json::from_value(stored.clone()).unwrap();
        assert!(state.awaits_first_startup);
        assert_eq!(state.promotion.unwrap().term, 3);
        assert_eq!(serde_json::to_value(&state).unwrap(), stored);
    }
}
