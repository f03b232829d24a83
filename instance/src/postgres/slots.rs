//! The replication slots that a primary keeps for the other instances, and a standby's copies of the
//! archivers' slots.

use std::collections::{BTreeMap, BTreeSet};

use pg_api::cluster::record::Record;
use pg_core::names::ARCHIVE_SLOT_PREFIX;
use tokio_postgres::types::PgLsn;

use crate::replication::{SLOT_PREFIX, slot_name};

/// One slot for each other instance that the spec asks for, or that the record still names.
pub fn of_primary(me: &str, wanted: &[String], record: &Record) -> BTreeSet<String> {
    wanted
        .iter()
        .map(String::as_str)
        .chain(record.members())
        .filter(|name| *name != me)
        .map(|name| slot_name(name, record.term))
        .collect()
}

/// The SQL that makes these slots, and drops the other inactive ones of instances. A slot that has
/// lost its WAL is made again.
pub fn sql_to_keep(slots: BTreeSet<String>) -> String {
    let wanted = format!("'{{{}}}'::name[]", Vec::from_iter(slots).join(","));
    format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
         WHERE starts_with(slot_name, '{SLOT_PREFIX}') AND NOT active
           AND NOT starts_with(slot_name, '{ARCHIVE_SLOT_PREFIX}')
           AND (slot_name <> ALL ({wanted}) OR wal_status = 'lost');
         SELECT pg_create_physical_replication_slot(name, true) FROM unnest({wanted}) AS name
         WHERE name NOT IN (SELECT slot_name FROM pg_replication_slots)"
    )
}

/// The SQL that gives a standby the primary's slots of archivers. After a failover it then has the WAL
/// that the archiver has not stored yet. A slot cannot go back, or past what has been replayed.
pub fn sql_to_copy(slots: &BTreeMap<String, u64>) -> String {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let mut names = Vec::new();
    let mut positions = Vec::new();
    for (name, &position) in slots {
        if name.starts_with(ARCHIVE_SLOT_PREFIX) && name.bytes().all(is_allowed) {
            names.push(name.as_str());
            positions.push(PgLsn::from(position).to_string());
        }
    }
    let names = format!("'{{{}}}'::name[]", names.join(","));
    let positions = format!("'{{{}}}'::pg_lsn[]", positions.join(","));
    format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
         WHERE starts_with(slot_name, '{ARCHIVE_SLOT_PREFIX}') AND NOT active
           AND (slot_name <> ALL ({names}) OR wal_status = 'lost');
         SELECT pg_create_physical_replication_slot(name, true) FROM unnest({names}) AS name
         WHERE name NOT IN (SELECT slot_name FROM pg_replication_slots);
         SELECT pg_replication_slot_advance(slot_name, lsn)
         FROM pg_replication_slots JOIN unnest({names}, {positions}) AS copy (slot_name, lsn) USING (slot_name)
         WHERE NOT active AND restart_lsn < least(lsn, pg_last_wal_replay_lsn())"
    )
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::record::{Epoch, Quorum};

    use super::*;

    #[test]
    fn a_replica_that_is_being_removed_keeps_its_slot_while_the_record_names_it() {
        let record = Record {
            term: 7,
            epochs: vec![Epoch {
                primary: "db-0".into(),
                ..Default::default()
            }],
            quorum: Quorum::of(["db-1".into(), "db-2".into()].into()),
            ..Default::default()
        };
        let slots = of_primary("db-0", &["db-0".into(), "db-1".into()], &record);
        assert_eq!(Vec::from_iter(slots), ["kubectl_pg_1_7", "kubectl_pg_2_7"]);
    }
}
