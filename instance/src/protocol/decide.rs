//! An instance's next step. This file finds the instance's role, and the role's file does the rest.

use std::time::Duration;

use pg_api::cluster::record::{QuorumState, Record, Resignation};

use super::action::Action;
use super::election::next_term;
use super::server_state::Mode;
use super::view::View;
use super::{bootstrap, primary, standby, upgrade};

/// A server that has not shut down after this long is killed.
const TIME_TO_STOP: Duration = Duration::from_secs(30);

pub fn decide(view: &View) -> Action {
    match next_step(view) {
        // Every write must tell the others of a lapse, above all the one that gives up the Lease.
        Action::Write(record) if view.must_record_lapse(&record) => Action::Write(Record {
            revision: record.revision + 1,
            quorum_state: QuorumState::Lapsed,
            ..record
        }),
        action => action,
    }
}

fn next_step(view: &View) -> Action {
    let server = view.server;
    if server.mode == Mode::Stopping && server.silent_for > TIME_TO_STOP {
        return Action::Kill;
    }
    let Some(record) = view.record else {
        return without_a_record(view);
    };
    if let Mode::PreparingData(term) | Mode::DataPrepared(term) = server.mode
        && (term != record.term || view.is_terminating)
    {
        return Action::Kill;
    }
    if let Mode::DataPrepared(term) = server.mode {
        return Action::InstallData(term);
    }

    if let Some(action) = upgrade::next_step(view, record) {
        return action;
    }

    let is_holder = record
        .holder
        .as_ref()
        .is_some_and(|holder| holder.name == view.me.name);
    if is_holder && record.serving().is_some() {
        return as_the_recorded_primary(view, record);
    }
    if server.mode == Mode::Primary {
        let promotion_term = view.volume.promotion.map(|promotion| promotion.term);
        if is_holder && promotion_term == Some(record.term) {
            return primary::finish_promotion(view, record);
        }
        return Action::Kill;
    }
    as_a_replica(view, record, is_holder)
}

fn without_a_record(view: &View) -> Action {
    match (view.server.mode, &view.volume.record) {
        // Someone has deleted the Lease. While a primary may serve, nobody can have declared the
        // Lease expired, so the primary's copy of the record is the newest.
        (Mode::Primary, Some(copy)) if view.may_serve && view.primary_term == Some(copy.term) => {
            Action::Write(copy.clone())
        }
        (Mode::Primary, _) => Action::Kill,
        // initdb runs before the first term.
        (Mode::DataPrepared(0), _) => Action::InstallData(1),
        (Mode::Standby, _) if view.is_terminating => Action::Stop(None),
        (Mode::Down | Mode::Standby, _) if !view.is_terminating => bootstrap::create_record(view),
        _ => Action::IDLE,
    }
}

/// The record names this instance as the primary. An earlier process may have written that.
fn as_the_recorded_primary(view: &View, record: &Record) -> Action {
    let mode = view.server.mode;
    let volume = view.volume;
    if mode == Mode::Standby {
        // The write that recorded its promotion seemed to fail, but arrived later.
        return Action::Stop(None);
    }
    if view.primary_term == Some(record.term) {
        return primary::serve(view, record);
    }
    if mode == Mode::Primary {
        return Action::Kill;
    }

    let has_replicas = !record.quorum.replicas.is_empty();
    if volume.has_data && volume.term == record.term && mode == Mode::Down {
        // This process has locked the volume, so the process that held the Lease is gone.
        if has_replicas {
            return Action::Write(next_term(record, Some(Resignation::default())));
        }
        return Action::Write(Record {
            holder: Some(view.me.clone()),
            ..record.clone()
        });
    }
    if !has_replicas && !volume.has_data && view.unchanged_for >= record.lease() {
        // There is no replica to declare the Lease expired. Only a person can choose the next
        // primary.
        return Action::Write(next_term(record, None));
    }
    Action::wait_because("it was the primary, but its volume does not have the data")
}

/// This instance is not the primary. It may hold the Lease, if it has just won an election.
fn as_a_replica(view: &View, record: &Record, is_holder: bool) -> Action {
    if view.is_terminating {
        return match view.server.mode {
            Mode::Standby => Action::Stop(None),
            _ => Action::IDLE,
        };
    }
    let has_primary = record.serving().is_some();
    let has_lease_expired = record.holder.is_some() && view.unchanged_for >= record.lease();
    // A primary asks only its quorum for promises, so no other instance may end its term.
    let may_end_the_term = !has_primary || record.quorum.replicas.contains(&view.me.name);
    if has_lease_expired && may_end_the_term && !view.has_promised {
        return Action::Write(next_term(record, None));
    }
    if view.volume.has_former_data(record) {
        return upgrade::replace_former_data(view, record);
    }
    if view.volume.has_data && view.volume.system_identifier != record.system_identifier {
        return Action::wait_because(
            "its volume has the data of another server, which is left as it is",
        );
    }
    if has_primary {
        standby::follow(view, record)
    } else {
        standby::without_a_primary(view, record, is_holder)
    }
}
