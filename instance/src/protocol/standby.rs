//! The next step of an instance that is not the primary.

use std::time::Duration;

use pg_api::cluster::record::Record;

use super::action::Action;
use super::election;
use super::server_state::{Mode, ServerState};
use super::timing::DISCONNECTED;
use super::view::View;

/// If the last primary cannot start up as a standby in this time, it runs a crash recovery.
const TIME_TO_START_UP: Duration = Duration::from_secs(20);
/// A standby that has started up, and then does not answer for this long, is killed.
const HUNG: Duration = Duration::from_secs(60);
/// A standby that has not started up this long after a failover is cloned again.
const TIME_TO_RECOVER: Duration = Duration::from_secs(600);

fn is_hung(server: &ServerState) -> bool {
    server.has_started_up && server.silent_for > HUNG
}

/// There is no primary: stop receiving WAL, find where the WAL ends, and take part in the election.
pub fn without_a_primary(view: &View, record: &Record, is_holder: bool) -> Action {
    let server = view.server;
    let is_lease_free = record.holder.is_none();
    if !view.volume.has_data {
        return Action::wait_because("its volume is empty, and there is no primary to clone");
    }
    if is_lease_free && view.must_record_lapse(record) {
        // `decide` adds the lapse to this write.
        return Action::Write(record.clone());
    }
    match server.mode {
        Mode::Down => return Action::StartStandby,
        Mode::Standby => {}
        _ => return Action::IDLE,
    }
    if is_hung(server) {
        return Action::Kill;
    }
    if server.following.is_some() {
        return Action::StopStreaming;
    }
    match view.position() {
        None if is_lease_free && needs_crash_recovery(view, record) => Action::Recover,
        None => Action::IDLE,
        Some(_) if server.wal_end.is_none() => Action::IDLE,
        Some(position) if is_holder => {
            let quorum = election::quorum_after_promotion(record, &view.me.name);
            Action::Promote(position, quorum)
        }
        Some(position) if is_lease_free => election::take_part(view, record, position),
        Some(_) => Action::IDLE,
    }
}

/// A standby does not start up while its WAL has an unfinished transaction with many
/// subtransactions. Only the primary that wrote the WAL may end that transaction.
fn needs_crash_recovery(view: &View, record: &Record) -> bool {
    let server = view.server;
    let wrote_the_wal = record
        .epochs
        .last()
        .is_some_and(|last| last.primary == view.me.name && last.term == view.volume.term);
    let is_stuck = !server.has_started_up && server.silent_for > TIME_TO_START_UP;
    wrote_the_wal && is_stuck && !server.is_recovered
}

/// Another instance is the primary: become its replica, in the cheapest way that works.
pub fn follow(view: &View, record: &Record) -> Action {
    match (view.server.mode, repair(view, record)) {
        (Mode::Down, Some(repair)) => repair,
        (Mode::Down, None) => Action::StartStandby,
        (Mode::Standby, Some(_)) => Action::Stop(None),
        (Mode::Standby, None) => keep_streaming(view, record),
        _ => Action::IDLE,
    }
}

/// The clone or the rewind that the data needs before it can follow the primary.
fn repair(view: &View, record: &Record) -> Option<Action> {
    let volume = view.volume;
    let is_in_the_history = record.epochs.iter().any(|epoch| epoch.term == volume.term);
    // The primary whose WAL it needs to start up is no longer the primary.
    let cannot_start_up = volume.awaits_first_startup && volume.term != record.term;
    let needs_clone = !volume.has_data
        || !is_in_the_history
        || volume.promotion.is_some()
        || view.server.needs_clone
        || cannot_start_up;
    if needs_clone {
        return Some(Action::Clone);
    }
    let fork = passed_fork(view, record)?;
    let replay_end = view.server.replay_end?;
    (replay_end > fork).then_some(Action::Rewind)
}

/// Where the next primary's WAL left this instance's history, if this instance has WAL past that.
fn passed_fork(view: &View, record: &Record) -> Option<u64> {
    let position = view.position()?;
    let next = record
        .epochs
        .iter()
        .find(|epoch| epoch.term > position.term)?;
    (position.lsn > next.fork).then_some(next.fork)
}

/// The next step of a running standby whose data is not known to need a repair.
fn keep_streaming(view: &View, record: &Record) -> Action {
    let server = view.server;
    let is_of_this_term = view.volume.term == record.term;
    if !is_of_this_term && server.silent_for > TIME_TO_RECOVER {
        return Action::MarkDataUnusable;
    }
    if is_hung(server) {
        return Action::Kill;
    }
    if passed_fork(view, record).is_some() {
        // pg_rewind sees only what was replayed. If replay has stopped, and not past the fork, the
        // WAL past the fork is an incomplete record. A restart discards it.
        return match server.replay_end {
            Some(_) => Action::Stop(None),
            None => Action::IDLE,
        };
    }
    // A standby that does not answer cannot say where its WAL ends.
    let may_follow_unchecked =
        has_primary_succeeded_itself(view, record) && server.silent_for > DISCONNECTED;
    let may_follow = is_of_this_term || server.wal_end.is_some() || may_follow_unchecked;
    match server.following {
        Some(term) if term != record.term => Action::StopStreaming,
        None if may_follow => Action::StartStreaming,
        _ if server.needs_restart => Action::Stop(None),
        _ => Action::IDLE,
    }
}

/// True if the primary that this instance followed last is the primary again, with no other in
/// between. That primary has all the WAL that it ever sent.
fn has_primary_succeeded_itself(view: &View, record: &Record) -> bool {
    let [.., previous, current] = &record.epochs[..] else {
        return false;
    };
    previous.term == view.volume.term && previous.primary == current.primary
}
