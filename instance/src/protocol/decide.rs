//! An instance's next step.

use std::time::Duration;

use pg_api::cluster::record::{Epoch, Position, Quorum, QuorumState, Record, Resignation};

use super::election::{self, vacated};
use super::{Action, DISCONNECTED, LEASE_DURATION, Mode, RENEW_INTERVAL, StopReason, View};

/// A primary that answers nothing for this long is given up.
const HUNG: Duration = Duration::from_secs(10);
const TIME_TO_STOP: Duration = Duration::from_secs(30);
const TIME_TO_OPEN: Duration = Duration::from_secs(20);
const STANDBY_HUNG: Duration = Duration::from_secs(60);
/// A standby that has not opened by then is cloned anew.
const TIME_TO_RECOVER: Duration = Duration::from_secs(600);
/// An instance that has missed more failovers than this is cloned anew.
const EPOCHS_KEPT: usize = 32;
const IDLE: Action = Action::Wait(None);

pub fn decide(view: &View) -> Action {
    match next_step(view) {
        // Whatever else it writes, and above all when it gives up its place, the others must hear of this.
        Action::Write(record) if lacks_the_lapse(view, &record) => Action::Write(Record {
            revision: record.revision + 1,
            quorum_state: QuorumState::Lapsed,
            ..record
        }),
        action => action,
    }
}

/// True if this instance may have commits that the record's quorum lacks, and the record does not say so.
fn lacks_the_lapse(view: &View, record: &Record) -> bool {
    view.disk.has_quorum_lapsed
        && record.last_primary() == view.me.name
        && record.quorum.acks > 0
        && record.quorum_state != QuorumState::Lapsed
}

fn next_step(view: &View) -> Action {
    let (server, me) = (view.server, &view.me.name);
    if server.mode == Mode::Stopping && server.silent_for > TIME_TO_STOP {
        return Action::Kill;
    }
    let Some(record) = view.record else {
        return without_a_record(view);
    };
    match server.mode {
        Mode::PreparingData(term) | Mode::DataPrepared(term)
            if term != record.term || view.is_terminating =>
        {
            return Action::Kill;
        }
        Mode::DataPrepared(term) => return Action::InstallData(term),
        _ => {}
    }
    let is_holder = record
        .holder
        .as_ref()
        .is_some_and(|holder| holder.name == *me);
    let is_being_promoted_in = view.disk.promotion.map(|(term, _)| term);
    match (is_holder, record.serving().is_some()) {
        // Its promotion was put on record by a write that it had given up for lost.
        (true, true) if server.mode == Mode::Standby => Action::Stop(None),
        (true, true) if view.primary_term == Some(record.term) => lead(view, record),
        (true, false)
            if server.mode == Mode::Primary && is_being_promoted_in == Some(record.term) =>
        {
            rise(view, record)
        }
        _ if server.mode == Mode::Primary => Action::Kill,
        // It has the volume, so whatever process held the Lease is gone.
        (true, true)
            if view.disk.has_data && view.disk.term == record.term && server.mode == Mode::Down =>
        {
            match record.quorum.replicas.is_empty() {
                true => Action::Write(Record {
                    holder: Some(view.me.clone()),
                    ..record.clone()
                }),
                false => Action::Write(vacated(record, Some(Resignation::default()))),
            }
        }
        // No replica can say so, and only a person can then choose another.
        (true, true)
            if record.quorum.replicas.is_empty()
                && !view.disk.has_data
                && view.unchanged_for >= LEASE_DURATION =>
        {
            Action::Write(vacated(record, None))
        }
        (true, true) => Action::Wait(Some(
            "it was the primary, and its volume does not have the data".into(),
        )),
        _ if view.is_terminating => {
            if server.mode == Mode::Standby {
                Action::Stop(None)
            } else {
                IDLE
            }
        }
        (_, is_served) => {
            let has_a_say = !is_served || record.quorum.replicas.contains(me);
            if record.holder.is_some()
                && view.unchanged_for >= LEASE_DURATION
                && !view.has_promised
                && has_a_say
            {
                Action::Write(vacated(record, None))
            } else if view.disk.has_data && view.disk.system_identifier != record.system_identifier
            {
                Action::Wait(Some(
                    "its volume has the data of another server, which is left as it is".into(),
                ))
            } else if is_served {
                follow(view, record)
            } else {
                await_a_primary(view, record, is_holder)
            }
        }
    }
}

fn without_a_record(view: &View) -> Action {
    match (view.server.mode, &view.disk.record) {
        // Someone has deleted the Lease. While a primary may serve, nobody can have declared it expired.
        (Mode::Primary, Some(known)) if view.may_serve && view.primary_term == Some(known.term) => {
            Action::Write(known.clone())
        }
        (Mode::Primary, _) => Action::Kill,
        (Mode::DataPrepared(0), _) => Action::InstallData(1),
        (Mode::Standby, _) if view.is_terminating => Action::Stop(None),
        (Mode::Down | Mode::Standby, _) if !view.is_terminating => election::create_record(view),
        _ => IDLE,
    }
}

/// There is no primary: receive no more, say how far the WAL goes, and stand for election.
fn await_a_primary(view: &View, record: &Record, is_holder: bool) -> Action {
    // A standby does not open while its WAL has a transaction with many subtransactions, and only a primary can end that.
    let wrote_the_wal = record
        .epochs
        .last()
        .is_some_and(|last| last.primary == view.me.name && last.term == view.disk.term);
    let is_shut = !view.server.has_started_up
        && !view.server.is_recovered
        && view.server.silent_for > TIME_TO_OPEN;
    match (view.server.mode, view.position()) {
        _ if !view.disk.has_data => Action::Wait(Some(
            "its volume is empty, and there is no primary to clone".into(),
        )),
        _ if record.holder.is_none() && lacks_the_lapse(view, record) => {
            Action::Write(record.clone())
        }
        (Mode::Down, _) => Action::StartStandby,
        (Mode::Standby, _)
            if view.server.has_started_up && view.server.silent_for > STANDBY_HUNG =>
        {
            Action::Kill
        }
        (Mode::Standby, _) if view.server.following.is_some() => Action::StopStreaming,
        (Mode::Standby, None) if wrote_the_wal && is_shut && record.holder.is_none() => {
            Action::Recover
        }
        (Mode::Standby, Some(_)) if view.server.end.is_none() => IDLE,
        (Mode::Standby, Some(mine)) if is_holder => Action::Promote(mine, inherited(view, record)),
        (Mode::Standby, Some(mine)) if record.holder.is_none() => {
            election::stand(view, record, mine)
        }
        _ => IDLE,
    }
}

/// The last primary takes the place of this one among the replicas.
fn inherited(view: &View, record: &Record) -> Quorum {
    Quorum {
        replicas: record
            .members()
            .filter(|name| *name != view.me.name)
            .map(String::from)
            .collect(),
        acks: record.quorum.acks,
    }
}

/// It holds the Lease and is being promoted. No client is let in, and no replica follows, until that is on record.
fn rise(view: &View, record: &Record) -> Action {
    match (view.server.timeline_start, view.disk.promotion) {
        (Some((timeline, fork)), Some((_, from))) => {
            let mut record = Record {
                revision: record.revision + 1,
                quorum: inherited(view, record),
                resignation: None,
                ..record.clone()
            };
            // A primary whose fork this one has not passed is left out of the history. Whoever followed it is cloned anew.
            record.epochs.retain(|epoch| epoch.term <= from.term);
            record.epochs.push(Epoch {
                term: record.term,
                primary: view.me.name.clone(),
                timeline,
                fork: fork.min(from.lsn),
            });
            record
                .epochs
                .drain(..record.epochs.len().saturating_sub(EPOCHS_KEPT));
            record.holder = Some(view.me.clone());
            Action::Write(record)
        }
        _ if view.server.silent_for > HUNG => Action::Kill,
        _ if view.unchanged_for >= RENEW_INTERVAL => Action::Write(record.clone()),
        _ => IDLE,
    }
}

fn lead(view: &View, record: &Record) -> Action {
    let (server, quorum) = (view.server, &record.quorum);
    let is_alone = quorum.replicas.is_empty();
    let adrift = view.reports.iter().filter(|(name, report)| {
        report.term == record.term && report.is_adrift && quorum.replicas.contains(*name)
    });
    let is_cut_off = server.quorum_missing_for >= DISCONNECTED && adrift.count() >= quorum.needed();
    let may_open = server.timeline_start.is_some() && server.is_quorum_in_force && view.may_serve;
    match server.mode {
        Mode::Down if is_alone && view.is_terminating => IDLE,
        Mode::Down
            if !is_alone
                && (view.is_terminating || server.stop_reason != Some(StopReason::Restart)) =>
        {
            let successor = if let Some(StopReason::Switchover(successor)) = &server.stop_reason {
                successor.clone()
            } else {
                None
            };
            Action::Write(vacated(
                record,
                Some(Resignation {
                    floor: server.floor,
                    successor,
                }),
            ))
        }
        Mode::Primary if !is_alone && (server.silent_for > HUNG || is_cut_off) => Action::Kill,
        Mode::Primary if view.is_terminating => Action::Stop(Some(StopReason::Switchover(None))),
        Mode::Down if view.may_serve && (view.unchanged_for < RENEW_INTERVAL || is_alone) => {
            Action::StartPrimary
        }
        Mode::Primary if may_open && !server.accepts_clients => Action::AcceptClients,
        _ if view.unchanged_for >= RENEW_INTERVAL
            || !view.may_serve
            || lacks_the_lapse(view, record) =>
        {
            Action::Write(record.clone())
        }
        Mode::Primary if server.accepts_clients => govern(view, record),
        _ => IDLE,
    }
}

/// What a primary that is well does: hand over when it should, and keep the quorum in step with the instances.
fn govern(view: &View, record: &Record) -> Action {
    let (server, quorum) = (view.server, &record.quorum);
    let is_fit = |name: &&String| {
        quorum.replicas.contains(*name)
            && server.streaming.contains(*name)
            && view.wanted.contains(name)
    };
    let asked_for = view
        .request
        .filter(|request| request.term == record.term)
        .map(|request| &request.instance);
    let is_leaving = !view.wanted.contains(&view.me.name);
    if let Some(successor) = asked_for
        .into_iter()
        .chain(view.wanted.iter().filter(|_| is_leaving))
        .find(is_fit)
    {
        return Action::Stop(Some(StopReason::Switchover(Some(successor.clone()))));
    }
    // A new replica joins once it streams, or commits would wait for its clone.
    let is_in = |name: &&String| {
        **name != view.me.name
            && (quorum.replicas.contains(*name) || server.streaming.contains(*name))
    };
    let mut goal = Quorum::of(view.wanted.iter().filter(is_in).cloned().collect());
    // A replica that is left as the only one can be promoted with no proof, so it must not be one that is far behind.
    if goal.acks == 0 && quorum.replicas.len() > 1 {
        goal.replicas.retain(|name| server.streaming.contains(name));
    }
    // The record must never claim more than holds. So it covers both while they change, and narrows only on proof.
    let both = Quorum {
        replicas: &quorum.replicas | &goal.replicas,
        acks: quorum.acks.min(goal.acks),
    };
    let write = |quorum| {
        Action::Write(Record {
            revision: record.revision + 1,
            quorum,
            ..record.clone()
        })
    };
    if *quorum != both {
        write(both)
    } else if server.quorum != goal {
        Action::ApplyQuorum(goal)
    } else if *quorum != goal && server.is_quorum_proved {
        let quorum_state = if view.disk.has_quorum_lapsed {
            record.quorum_state
        } else {
            QuorumState::InForce
        };
        Action::Write(Record {
            revision: record.revision + 1,
            quorum: goal,
            quorum_state,
            ..record.clone()
        })
    } else if record.quorum_state != QuorumState::InForce
        && server.is_quorum_proved
        && !view.disk.has_quorum_lapsed
    {
        Action::Write(Record {
            revision: record.revision + 1,
            quorum_state: QuorumState::InForce,
            ..record.clone()
        })
    } else if server.needs_restart
        && server.streaming.is_superset(&quorum.replicas)
        && view.term_for > DISCONNECTED
    {
        Action::Stop(Some(StopReason::Restart))
    } else {
        IDLE
    }
}

/// Another instance is the primary: become its replica, by the least that it takes.
fn follow(view: &View, record: &Record) -> Action {
    let (disk, server) = (view.disk, view.server);
    let is_current = disk.term == record.term;
    let is_known = record.epochs.iter().any(|epoch| epoch.term == disk.term);
    let has_failed_to_open = !is_current && disk.is_unproven;
    let next_fork = |mine: Position| {
        record
            .epochs
            .iter()
            .find(|epoch| epoch.term > mine.term)
            .map(|next| next.fork)
    };
    let passed_fork = view
        .position()
        .and_then(|mine| next_fork(mine).filter(|&fork| mine.lsn > fork));
    // A primary that has succeeded itself has all that it ever sent.
    let is_prefix = matches!(&record.epochs[..], [.., before, now] if before.term == disk.term && before.primary == now.primary);
    let repair = if !disk.has_data
        || !is_known
        || disk.promotion.is_some()
        || server.needs_clone
        || has_failed_to_open
    {
        Some(Action::Clone)
    } else {
        passed_fork
            .is_some_and(|fork| server.rest > Some(fork))
            .then_some(Action::Rewind)
    };
    match (server.mode, repair) {
        (Mode::Down, repair) => repair.unwrap_or(Action::StartStandby),
        (Mode::Standby, Some(_)) => Action::Stop(None),
        (Mode::Standby, None) if !is_current && server.silent_for > TIME_TO_RECOVER => {
            Action::MarkDataUnusable
        }
        (Mode::Standby, None) if server.has_started_up && server.silent_for > STANDBY_HUNG => {
            Action::Kill
        }
        // pg_rewind sees only what was replayed. If what is past the fork is no whole record, a restart forgets it.
        (Mode::Standby, None) if passed_fork.is_some() => {
            server.rest.map_or(IDLE, |_| Action::Stop(None))
        }
        (Mode::Standby, None) => match server.following {
            Some(term) if term != record.term => Action::StopStreaming,
            None if is_current
                || server.end.is_some()
                || is_prefix && server.silent_for > DISCONNECTED =>
            {
                Action::StartStreaming
            }
            _ if server.needs_restart => Action::Stop(None),
            _ => IDLE,
        },
        _ => IDLE,
    }
}
