//! The next step of the primary, and of an instance that is being promoted.

use std::time::Duration;

use pg_api::cluster::record::{Epoch, Position, Quorum, QuorumState, Record, Resignation};
use pg_api::cluster::upgrade::{self, Handover};

use super::action::Action;
use super::election::{next_term, quorum_after_promotion};
use super::server_state::{Mode, StopReason, TimelineStart};
use super::timing::{DISCONNECTED, RENEW_INTERVAL};
use super::view::View;

/// A primary that does not answer for this long is killed.
const HUNG: Duration = Duration::from_secs(10);
/// An instance that has missed more failovers than this is cloned again.
const EPOCHS_KEPT: usize = 32;

/// This instance holds the Lease and is being promoted. Until the promotion is in the record, no
/// client is let in and no replica follows.
pub fn finish_promotion(view: &View, record: &Record) -> Action {
    if let Some(start) = view.server.timeline_start
        && let Some(promotion) = view.volume.promotion
    {
        return Action::Write(with_new_epoch(view, record, start, promotion.from));
    }
    if view.server.silent_for > HUNG {
        return Action::Kill;
    }
    if view.unchanged_for >= RENEW_INTERVAL {
        return Action::Write(record.clone());
    }
    Action::IDLE
}

/// The record in which this instance is the primary. It was promoted at the position `from`.
fn with_new_epoch(view: &View, record: &Record, start: TimelineStart, from: Position) -> Record {
    let mut epochs = record.epochs.clone();
    // If this instance never passed a primary's fork, that primary is left out of the history.
    // Instances that followed it are cloned again.
    epochs.retain(|epoch| epoch.term <= from.term);
    epochs.push(Epoch {
        term: record.term,
        primary: view.me.name.clone(),
        timeline: start.timeline,
        fork: start.lsn.min(from.lsn),
    });
    let too_many = epochs.len().saturating_sub(EPOCHS_KEPT);
    epochs.drain(..too_many);
    Record {
        revision: record.revision + 1,
        holder: Some(view.me.clone()),
        epochs,
        quorum: quorum_after_promotion(record, &view.me.name),
        resignation: None,
        ..record.clone()
    }
}

/// This process is the primary of the record's term.
pub fn serve(view: &View, record: &Record) -> Action {
    let server = view.server;
    let is_alone = record.quorum.replicas.is_empty();
    let will_restart = !view.is_terminating && server.stop_reason == Some(StopReason::Restart);
    let is_renewal_due = view.unchanged_for >= RENEW_INTERVAL;
    let may_accept_clients =
        server.timeline_start.is_some() && server.is_quorum_in_force && view.may_serve;
    let has_stopped_for_an_upgrade = server.stop_reason == Some(for_an_upgrade());

    match server.mode {
        Mode::Down if has_stopped_for_an_upgrade => resign(view, record),
        Mode::Down if is_alone && view.is_terminating => Action::IDLE,
        Mode::Down if !is_alone && !will_restart => resign(view, record),
        Mode::Down if view.may_serve && (is_alone || !is_renewal_due) => Action::StartPrimary,
        Mode::Primary if !is_alone && (server.silent_for > HUNG || is_cut_off(view, record)) => {
            Action::Kill
        }
        Mode::Primary if view.is_terminating => Action::Stop(Some(StopReason::Switchover(None))),
        Mode::Primary if may_accept_clients && !server.accepts_clients => Action::AcceptClients,
        Mode::Primary if record.handover == Some(Handover::Requested) => {
            Action::Stop(Some(for_an_upgrade()))
        }
        _ if is_renewal_due || !view.may_serve || view.must_record_lapse(record) => {
            Action::Write(record.clone())
        }
        Mode::Primary if server.accepts_clients => manage_replicas(view, record),
        _ => Action::IDLE,
    }
}

fn for_an_upgrade() -> StopReason {
    StopReason::Switchover(Some(upgrade::HOLDER.into()))
}

/// Gives up the Lease, after the server has stopped.
fn resign(view: &View, record: &Record) -> Action {
    let successor = match &view.server.stop_reason {
        Some(StopReason::Switchover(successor)) => successor.clone(),
        Some(StopReason::Restart) | None => None,
    };
    let resignation = Resignation {
        floor: view.server.shutdown_checkpoint,
        successor,
    };
    Action::Write(next_term(record, Some(resignation)))
}

/// True if the primary cannot commit, and enough replicas to replace it say that they cannot reach
/// it.
fn is_cut_off(view: &View, record: &Record) -> bool {
    let disconnected_replicas = record
        .quorum
        .replicas
        .iter()
        .filter_map(|name| view.reports.get(name))
        .filter(|report| report.term == record.term && report.is_adrift)
        .count();
    view.server.quorum_missing_for >= DISCONNECTED
        && disconnected_replicas >= record.quorum.needed()
}

/// The work of a healthy primary: switch over when it should, and fit the quorum to the instances.
fn manage_replicas(view: &View, record: &Record) -> Action {
    if let Some(successor) = successor(view, record) {
        return Action::Stop(Some(StopReason::Switchover(Some(successor.clone()))));
    }
    if let Some(action) = change_lease(view, record) {
        return action;
    }
    if let Some(action) = change_quorum(view, record) {
        return action;
    }
    let do_all_stream = view.server.streaming.is_superset(&record.quorum.replicas);
    if view.server.needs_restart && do_all_stream && view.term_for > DISCONNECTED {
        return Action::Stop(Some(StopReason::Restart));
    }
    Action::IDLE
}

/// An instance of an earlier release would not wait out a longer Lease, so beside one it has the default.
fn change_lease(view: &View, record: &Record) -> Option<Action> {
    let replicas = view.wanted.iter().chain(&record.quorum.replicas);
    let mut reports = replicas.filter_map(|name| view.reports.get(name));
    let do_all_heed_it = reports.all(|report| report.heeds_lease_seconds);
    let lease_seconds = view.lease_seconds.filter(|_| do_all_heed_it);
    (record.lease_seconds != lease_seconds).then(|| {
        Action::Write(Record {
            revision: record.revision + 1,
            lease_seconds,
            ..record.clone()
        })
    })
}

/// The replica to switch over to: the one that a person asked for, or any one if the cluster is
/// being scaled down past the primary.
fn successor<'a>(view: &View<'a>, record: &Record) -> Option<&'a String> {
    let can_take_over = |name: &String| {
        record.quorum.replicas.contains(name)
            && view.server.streaming.contains(name)
            && view.wanted.contains(name)
    };
    if let Some(request) = view.request
        && request.term == record.term
        && can_take_over(&request.instance)
    {
        return Some(&request.instance);
    }
    if view.wanted.contains(&view.me.name) {
        return None;
    }
    view.wanted.iter().find(|name| can_take_over(name))
}

/// The next step toward the quorum that the cluster should have, if there is one.
///
/// The record must never promise more than is true. So it first widens to cover the old quorum and
/// the new. Then the server applies the new one. The record narrows only when the new quorum has
/// all earlier commits.
fn change_quorum(view: &View, record: &Record) -> Option<Action> {
    let goal = wanted_quorum(view, &record.quorum);
    let widened = Quorum {
        replicas: &record.quorum.replicas | &goal.replicas,
        acks: record.quorum.acks.min(goal.acks),
    };
    if record.quorum != widened {
        return Some(Action::Write(Record {
            revision: record.revision + 1,
            quorum: widened,
            ..record.clone()
        }));
    }
    if view.server.quorum != goal {
        return Some(Action::ApplyQuorum(goal));
    }
    if !view.server.is_quorum_proved {
        return None;
    }
    let quorum_state = if view.volume.has_quorum_lapsed {
        record.quorum_state
    } else {
        QuorumState::InForce
    };
    if record.quorum == goal && record.quorum_state == quorum_state {
        return None;
    }
    Some(Action::Write(Record {
        revision: record.revision + 1,
        quorum: goal,
        quorum_state,
        ..record.clone()
    }))
}

fn wanted_quorum(view: &View, current: &Quorum) -> Quorum {
    let streaming = &view.server.streaming;
    let replicas = view
        .wanted
        .iter()
        .filter(|name| **name != view.me.name)
        // A new replica joins only when it streams. Otherwise commits would wait for its clone.
        .filter(|name| current.replicas.contains(*name) || streaming.contains(*name))
        .cloned()
        .collect();
    let mut goal = Quorum::of(replicas);
    // A lone replica can be promoted without proof, so the one that is left must not be far behind.
    if goal.acks == 0 && current.replicas.len() > 1 {
        goal.replicas.retain(|name| streaming.contains(name));
    }
    goal
}
