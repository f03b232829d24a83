//! How a Lease without a record gets one. The cluster is new, or its Lease was deleted, or it was
//! deleted and made again with the same volumes.

use std::collections::{BTreeMap, BTreeSet};

use pg_api::cluster::record::{Epoch, QuorumState, Recollection, Record, Resignation};
use pg_core::text;

use super::action::Action;
use super::election::next_term;
use super::view::View;

/// What each instance has reported to be on its volume.
type Volumes<'a> = BTreeMap<&'a str, Recollection>;

/// Every instance must report first, because any one of them may have the only copy of the data.
pub fn create_record(view: &View) -> Action {
    let volumes = reported_volumes(view);
    let newest_copy = volumes
        .values()
        .filter_map(|volume| volume.record.as_ref())
        .max_by_key(|record| record.revision);

    let mut awaited: BTreeSet<&str> = view.wanted.iter().map(String::as_str).collect();
    if let Some(record) = newest_copy {
        awaited.extend(record.members());
    }
    awaited.retain(|name| !volumes.contains_key(name));
    if !awaited.is_empty() {
        return Action::wait_because(waiting_for(&Vec::from_iter(awaited)));
    }
    if are_of_different_servers(&volumes, newest_copy) {
        return Action::wait_because(
            "the volumes have the data of different servers: delete the PersistentVolumeClaims \
             of those that you do not want",
        );
    }
    match newest_copy {
        Some(record) => Action::Write(rebuilt_from(record)),
        None => start_new_cluster(view, &volumes),
    }
}

fn reported_volumes<'a>(view: &View<'a>) -> Volumes<'a> {
    let mut volumes = Volumes::new();
    for (name, report) in view.reports {
        if let Some(contents) = &report.recollection {
            volumes.insert(name, contents.clone());
        }
    }
    if let Some(contents) = view.volume_contents() {
        volumes.insert(&view.me.name, contents);
    }
    volumes
}

fn waiting_for(instances: &[&str]) -> String {
    let names = text::some_of(instances);
    match instances {
        [_] => format!("waiting for {names} to report whether its volume has data"),
        _ => format!("waiting for {names} to report whether their volumes have data"),
    }
}

/// The data from before a major upgrade is no other server's.
fn are_of_different_servers(volumes: &Volumes, newest: Option<&Record>) -> bool {
    let identifiers: BTreeSet<&String> = volumes
        .values()
        .filter(|volume| volume.has_data)
        .filter_map(|volume| volume.record.as_ref())
        .map(|record| &record.system_identifier)
        .filter(|identifier| !newest.is_some_and(|record| record.has_superseded(identifier)))
        .collect();
    identifiers.len() > 1
}

/// A record that starts an election. Every instance has reported that it takes no writes, so the
/// last primary counts as having resigned.
fn rebuilt_from(copy: &Record) -> Record {
    let resignation = match copy.holder {
        None => copy.resignation.clone().unwrap_or_default(),
        Some(_) => Resignation::default(),
    };
    next_term(copy, Some(resignation))
}

/// No volume has a record. One instance runs initdb, and then writes the first record.
fn start_new_cluster(view: &View, volumes: &Volumes) -> Action {
    let first_with_data = volumes.iter().find(|(_, volume)| volume.has_data);
    let first_primary = match first_with_data {
        Some((name, _)) => Some(*name),
        None => view.wanted.first().map(String::as_str),
    };
    if first_primary != Some(&view.me.name) {
        return Action::IDLE;
    }
    if !view.volume.has_data {
        return Action::Initdb;
    }
    if view.volume.term == 0 {
        return Action::wait_because("its volume has data that no PostgresCluster wrote");
    }
    Action::Write(Record {
        revision: 1,
        term: 1,
        holder: Some(view.me.clone()),
        system_identifier: view.volume.system_identifier.clone(),
        founder: view.cluster.into(),
        epochs: vec![Epoch {
            term: 1,
            primary: view.me.name.clone(),
            timeline: view.volume.first_timeline.unwrap_or(1),
            fork: 0,
        }],
        quorum_state: QuorumState::InForce,
        ..Default::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_names_the_instances_that_have_not_reported() {
        assert_eq!(
            waiting_for(&["shop-0"]),
            "waiting for shop-0 to report whether its volume has data"
        );
        assert!(waiting_for(&["shop-0", "shop-1"]).ends_with("whether their volumes have data"));
    }
}
