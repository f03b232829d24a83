//! The replication slots that a primary keeps for the other instances. A standby keeps none.

use std::collections::BTreeSet;

use pg_api::cluster::record::Record;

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

/// The SQL that makes these slots, and drops the cluster's other inactive ones. A slot that has
/// lost its WAL is made again.
pub fn sql_to_keep(slots: BTreeSet<String>) -> String {
    let wanted = format!("'{{{}}}'::name[]", Vec::from_iter(slots).join(","));
    format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
         WHERE starts_with(slot_name, '{SLOT_PREFIX}') AND NOT active
           AND (slot_name <> ALL ({wanted}) OR wal_status = 'lost');
         SELECT pg_create_physical_replication_slot(name, true) FROM unnest({wanted}) AS name
         WHERE name NOT IN (SELECT slot_name FROM pg_replication_slots)"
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
