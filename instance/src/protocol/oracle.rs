#![allow(warnings, clippy::all)]
use super::timing::*;
use super::view::View;
use super::*;
use pg_api::cluster::record::*;
use pg_core::text;
use std::collections::*;
use std::time::Duration;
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
    view.volume.has_quorum_lapsed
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
    let is_being_promoted_in = view.volume.promotion.map(|p| p.term);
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
            if view.volume.has_data
                && view.volume.term == record.term
                && server.mode == Mode::Down =>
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
                && !view.volume.has_data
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
            } else if view.volume.has_data
                && view.volume.system_identifier != record.system_identifier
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
    match (view.server.mode, &view.volume.record) {
        // Someone has deleted the Lease. While a primary may serve, nobody can have declared it expired.
        (Mode::Primary, Some(known)) if view.may_serve && view.primary_term == Some(known.term) => {
            Action::Write(known.clone())
        }
        (Mode::Primary, _) => Action::Kill,
        (Mode::DataPrepared(0), _) => Action::InstallData(1),
        (Mode::Standby, _) if view.is_terminating => Action::Stop(None),
        (Mode::Down | Mode::Standby, _) if !view.is_terminating => create_record(view),
        _ => IDLE,
    }
}

/// There is no primary: receive no more, say how far the WAL goes, and stand for election.
fn await_a_primary(view: &View, record: &Record, is_holder: bool) -> Action {
    // A standby does not open while its WAL has a transaction with many subtransactions, and only a primary can end that.
    let wrote_the_wal = record
        .epochs
        .last()
        .is_some_and(|last| last.primary == view.me.name && last.term == view.volume.term);
    let is_shut = !view.server.has_started_up
        && !view.server.is_recovered
        && view.server.silent_for > TIME_TO_OPEN;
    match (view.server.mode, view.old_position()) {
        _ if !view.volume.has_data => Action::Wait(Some(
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
        (Mode::Standby, Some(_)) if view.server.wal_end.is_none() => IDLE,
        (Mode::Standby, Some(mine)) if is_holder => Action::Promote(mine, inherited(view, record)),
        (Mode::Standby, Some(mine)) if record.holder.is_none() => stand(view, record, mine),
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
    match (view.server.timeline_start, view.volume.promotion) {
        (
            Some(TimelineStart {
                timeline,
                lsn: fork,
            }),
            Some(Promotion { from, .. }),
        ) => {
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
                    floor: server.shutdown_checkpoint,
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
        let quorum_state = if view.volume.has_quorum_lapsed {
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
        && !view.volume.has_quorum_lapsed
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
    let (volume, server) = (view.volume, view.server);
    let is_current = volume.term == record.term;
    let is_known = record.epochs.iter().any(|epoch| epoch.term == volume.term);
    let has_failed_to_open = !is_current && volume.awaits_first_startup;
    let next_fork = |mine: Position| {
        record
            .epochs
            .iter()
            .find(|epoch| epoch.term > mine.term)
            .map(|next| next.fork)
    };
    let passed_fork = view
        .old_position()
        .and_then(|mine| next_fork(mine).filter(|&fork| mine.lsn > fork));
    // A primary that has succeeded itself has all that it ever sent.
    let is_prefix = matches!(&record.epochs[..], [.., before, now] if before.term == volume.term && before.primary == now.primary);
    let repair = if !volume.has_data
        || !is_known
        || volume.promotion.is_some()
        || server.needs_clone
        || has_failed_to_open
    {
        Some(Action::Clone)
    } else {
        passed_fork
            .is_some_and(|fork| server.replay_end > Some(fork))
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
            server.replay_end.map_or(IDLE, |_| Action::Stop(None))
        }
        (Mode::Standby, None) => match server.following {
            Some(term) if term != record.term => Action::StopStreaming,
            None if is_current
                || server.wal_end.is_some()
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
/// How long one that could be promoted leaves the place to one that is preferred.
const WAIT_FOR_PREFERRED: Duration = Duration::from_secs(5);
/// Likewise for the one that a person asked for. It was streaming a moment ago, and may only have WAL to replay.
const WAIT_FOR_REQUESTED: Duration = Duration::from_secs(15);
/// How long one that may lack commits waits for a primary that is known to have been alive.
const WAIT_FOR_LAST_PRIMARY: Duration = Duration::from_secs(30);

pub fn vacated(record: &Record, resignation: Option<Resignation>) -> Record {
    Record {
        revision: record.revision + 1,
        term: record.term + 1,
        holder: None,
        resignation,
        ..record.clone()
    }
}

/// For an instance that is at `mine` and receives no more, while the place is vacant.
pub fn stand(view: &View, record: &Record, mine: Position) -> Action {
    let (me, former, quorum) = (view.me.name.as_str(), record.last_primary(), &record.quorum);
    let taken = Record {
        revision: record.revision + 1,
        holder: Some(view.me.clone()),
        ..record.clone()
    };
    if view.request.is_some_and(|request| {
        request.is_forced && request.instance == me && request.term == record.term
    }) {
        return Action::Write(taken);
    }
    let reported = view
        .reports
        .iter()
        .filter(|(_, report)| report.term == record.term);
    let mut seen: BTreeMap<_, _> = reported
        .filter_map(|(name, report)| Some((name.as_str(), report.position?)))
        .collect();
    seen.insert(me, mine);
    let is_behind = |name: &str| seen.get(name).is_some_and(|&theirs| theirs <= mine);
    let Resignation { floor, successor } = record.resignation.clone().unwrap_or_default();

    let is_member = record.members().any(|name| name == me);
    let is_current = record
        .epochs
        .last()
        .is_some_and(|epoch| epoch.term == mine.term);
    let is_outrun = quorum
        .replicas
        .iter()
        .any(|name| seen.contains_key(name.as_str()) && !is_behind(name));
    let is_former_given_up = !seen.contains_key(former) && view.term_for >= WAIT_FOR_LAST_PRIMARY;
    // After a clean stop, one that is not past the floor is known to lack WAL.
    let is_unchecked_and_short = record.quorum_state == QuorumState::Unchecked && floor.is_some();

    let has_all_of_former =
        is_current && (is_behind(former) || floor.is_some_and(|floor| mine.lsn > floor));
    let leads_the_quorum = quorum
        .replicas
        .iter()
        .filter(|name| is_behind(name))
        .count()
        >= quorum.needed();
    let may_count_on_quorum = match record.quorum_state {
        // If none of that many replicas has passed the last fork, the last primary has acknowledged nothing. It is
        // still waited for, since it would have to be cloned anew.
        QuorumState::InForce => is_current || is_former_given_up && !is_outrun,
        QuorumState::Unchecked => is_current && is_former_given_up && !is_unchecked_and_short,
        QuorumState::Lapsed => false,
    };
    let has_no_better = record.resignation.is_none() && !seen.contains_key(former) && !is_outrun;
    let has_waited = view.term_for >= WAIT_FOR_LAST_PRIMARY && !is_unchecked_and_short;
    let may_lose = is_current && quorum.acks == 0 && (has_no_better || has_waited);
    if !(is_member && (has_all_of_former || leads_the_quorum && may_count_on_quorum || may_lose)) {
        let absent = Vec::from_iter(record.members().filter(|name| !seen.contains_key(name)));
        let lapse = match record.quorum_state {
            QuorumState::Lapsed => "synchronous_standby_names was changed on the last primary, so ",
            _ => "",
        };
        let why = format!(
            "{lapse}none that is in sight is sure to have every acknowledged commit; waiting for {}",
            text::some_of(&absent)
        );
        return Action::Wait((!absent.is_empty()).then_some(why));
    }
    let is_asked_for = view
        .request
        .is_some_and(|request| successor.as_ref() == Some(&request.instance));
    let patience = if is_asked_for {
        WAIT_FOR_REQUESTED
    } else {
        WAIT_FOR_PREFERRED
    };
    // A primary that lost its place may well lose it again.
    let is_liked = successor.map_or(
        me != former || quorum.acks == 0 && floor.is_none(),
        |name| name == me,
    );
    let is_preferred = is_liked && !is_outrun && view.wanted.contains(&view.me.name);
    if is_preferred || view.term_for >= patience {
        Action::Write(taken)
    } else {
        Action::Wait(None)
    }
}

/// The Lease is blank: the cluster is new, or was deleted and made again over its volumes. Every instance must have
/// said what it has, since any one of them may hold the only copy.
pub fn create_record(view: &View) -> Action {
    let mut said: BTreeMap<_, _> = view
        .reports
        .iter()
        .filter_map(|(name, report)| Some((name.as_str(), report.recollection.clone()?)))
        .collect();
    said.extend(
        view.old_report()
            .recollection
            .map(|own| (view.me.name.as_str(), own)),
    );
    let newest = said
        .values()
        .filter_map(|one| one.record.as_ref())
        .max_by_key(|record| record.revision);
    let mut absent: BTreeSet<_> = view
        .wanted
        .iter()
        .map(String::as_str)
        .chain(newest.into_iter().flat_map(Record::members))
        .collect();
    absent.retain(|name| !said.contains_key(name));
    if !absent.is_empty() {
        return Action::Wait(Some(format!(
            "waiting to hear what is on the volumes of {}",
            text::some_of(&Vec::from_iter(absent))
        )));
    }
    let servers = said
        .values()
        .filter(|one| one.has_data)
        .filter_map(|one| Some(&one.record.as_ref()?.system_identifier));
    if servers.collect::<BTreeSet<_>>().len() > 1 {
        return Action::Wait(Some(
            "the volumes are of different servers: delete the claims of those that you do not want"
                .into(),
        ));
    }
    let founder = said
        .iter()
        .find(|(_, one)| one.has_data)
        .map(|(name, _)| *name)
        .or(view.wanted.first().map(String::as_str));
    match newest {
        Some(record) => Action::Write(vacated(
            record,
            record
                .resignation
                .clone()
                .filter(|_| record.holder.is_none())
                .or(Some(Resignation::default())),
        )),
        None if founder != Some(&view.me.name) => Action::Wait(None),
        None if !view.volume.has_data => Action::Initdb,
        None if view.volume.term == 0 => Action::Wait(Some(
            "its volume has data that no cluster of ours wrote".into(),
        )),
        None => Action::Write(Record {
            revision: 1,
            term: 1,
            holder: Some(view.me.clone()),
            system_identifier: view.volume.system_identifier.clone(),
            founder: view.cluster.into(),
            epochs: vec![Epoch {
                term: 1,
                primary: view.me.name.clone(),
                timeline: 1,
                fork: 0,
            }],
            quorum_state: QuorumState::InForce,
            ..Default::default()
        }),
    }
}

impl View<'_> {
    fn old_position(&self) -> Option<Position> {
        let (Self { volume, server, .. }, record) = (self, self.record?);
        let own = volume
            .promotion
            .map(|p| p.from)
            .or(server.wal_end.map(|lsn| Position {
                term: volume.term,
                lsn,
            }));
        record.locate(
            own.filter(|_| {
                volume.has_data && volume.system_identifier == record.system_identifier
            })?,
        )
    }

    /// The part of its report that others' decisions rest on.
    pub fn old_report(&self) -> Report {
        let is_writing = matches!(self.server.mode, Mode::Primary | Mode::Stopping);
        let recollection = Recollection {
            has_data: self.volume.has_data,
            record: self.volume.record.clone(),
        };
        Report {
            term: self.record.map_or(0, |record| record.term),
            position: self
                .old_position()
                .filter(|_| self.record.is_some_and(|record| record.serving().is_none())),
            recollection: (self.record.is_none() && !is_writing).then_some(recollection),
            is_adrift: self.server.disconnected_for >= DISCONNECTED
                && self.server.following == self.record.map(|record| record.term),
            ..Default::default()
        }
    }
}

struct G(u64);
impl G {
    fn n(&mut self, k: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 20) % k
    }
    fn b(&mut self) -> bool {
        self.n(2) == 0
    }
    fn r(&mut self, k: u64) -> bool {
        self.n(k) == 0
    }
    fn name(&mut self) -> String {
        format!("db-{}", if self.r(3) { 0 } else { self.n(4) })
    }
    fn set(&mut self) -> BTreeSet<String> {
        (0..4)
            .filter(|_| !self.r(3))
            .map(|i| format!("db-{i}"))
            .collect()
    }
    fn d(&mut self) -> Duration {
        Duration::from_secs(
            [
                0, 0, 0, 0, 0, 1, 4, 5, 8, 10, 11, 15, 20, 21, 30, 31, 60, 61, 600, 601,
            ][self.n(20) as usize],
        )
    }
    fn o<T>(&mut self, f: impl FnOnce(&mut G) -> T) -> Option<T> {
        if self.b() { Some(f(self)) } else { None }
    }
    fn t(&mut self) -> u64 {
        if self.b() { 3 } else { self.n(4) }
    }
    fn pos(&mut self) -> Position {
        Position {
            term: self.t(),
            lsn: self.n(5),
        }
    }
    fn q(&mut self) -> Quorum {
        if self.r(6) {
            return Quorum::default();
        }
        let mut s = self.set();
        if self.b() {
            s.remove("db-0");
        }
        if self.b() {
            Quorum::of(s)
        } else {
            Quorum {
                replicas: s,
                acks: self.n(3) as usize,
            }
        }
    }
    fn id(&mut self) -> String {
        if self.r(12) { "b" } else { "a" }.into()
    }
    fn rec(&mut self) -> Record {
        let mut epochs = vec![];
        for t in 1..4 {
            if !self.r(3) {
                epochs.push(Epoch {
                    term: t,
                    primary: self.name(),
                    timeline: t as u32,
                    fork: self.n(4),
                })
            }
        }
        Record {
            revision: self.n(3),
            term: if self.r(4) { 4 } else { 3 },
            holder: if self.r(3) {
                None
            } else {
                Some(Holder {
                    name: self.name(),
                    address: "x".into(),
                })
            },
            system_identifier: self.id(),
            founder: "f".into(),
            epochs,
            quorum: self.q(),
            quorum_state: [
                QuorumState::InForce,
                QuorumState::Lapsed,
                QuorumState::Unchecked,
            ][self.n(3) as usize],
            resignation: self.o(|g| Resignation {
                floor: g.o(|g| g.n(5)),
                successor: g.o(G::name),
            }),
        }
    }
}
#[test]
fn same_as_before() {
    let g = &mut G(88172645463325252);
    let mut seen = BTreeMap::<String, u64>::new();
    for _ in 0..3_000_000 {
        let me = Holder {
            name: "db-0".into(),
            address: "me".into(),
        };
        let wanted = Vec::from_iter(g.set());
        let record = if g.r(10) { None } else { Some(g.rec()) };
        let term = record.as_ref().map_or(0, |r| r.term);
        let blank = record.is_none();
        let fresh = g.b();
        let request = g.o(|g| Request {
            instance: g.name(),
            term: if g.r(4) { g.t() } else { term },
            is_forced: g.r(5),
        });
        let mut reports = BTreeMap::new();
        for i in 0..4 {
            if !g.r(4) {
                reports.insert(
                    format!("db-{i}"),
                    Report {
                        term: if g.r(6) { g.t() } else { term },
                        position: if g.r(4) { None } else { Some(g.pos()) },
                        is_adrift: g.b(),
                        recollection: if blank && !g.r(8) {
                            Some(Recollection {
                                has_data: g.b(),
                                record: if fresh { None } else { g.o(G::rec) },
                            })
                        } else {
                            None
                        },
                        ..Default::default()
                    },
                );
            }
        }
        let volume = VolumeState {
            has_data: !g.r(8),
            system_identifier: g.id(),
            term: g.t(),
            promotion: if g.r(4) {
                Some(Promotion {
                    term: if g.b() { term } else { g.t() },
                    from: g.pos(),
                })
            } else {
                None
            },
            awaits_first_startup: g.r(5),
            has_quorum_lapsed: g.r(5),
            record: if blank && !fresh { g.o(G::rec) } else { None },
        };
        let mode = match g.n(14) {
            0 | 1 => Mode::Down,
            2 => Mode::PreparingData(g.t()),
            3 => Mode::DataPrepared(g.t()),
            4 => Mode::Stopping,
            5..=8 => Mode::Primary,
            _ => Mode::Standby,
        };
        let server = ServerState {
            mode,
            silent_for: if g.b() { Duration::ZERO } else { g.d() },
            needs_restart: g.b(),
            following: if g.r(3) { Some(g.t()) } else { None },
            wal_end: if g.r(4) { None } else { Some(g.n(5)) },
            replay_end: g.o(|g| g.n(5)),
            has_started_up: g.b(),
            is_recovered: g.r(4),
            needs_clone: g.r(8),
            disconnected_for: g.d(),
            timeline_start: g.o(|g| TimelineStart {
                timeline: 9,
                lsn: g.n(5),
            }),
            accepts_clients: !g.r(4),
            quorum: match &record {
                Some(r) if g.b() => r.quorum.clone(),
                _ if g.b() => Quorum::of(wanted.iter().filter(|n| *n != "db-0").cloned().collect()),
                _ => g.q(),
            },
            is_quorum_in_force: g.b(),
            is_quorum_proved: g.b(),
            streaming: g.set(),
            quorum_missing_for: g.d(),
            stop_reason: g.o(|g| {
                if g.b() {
                    StopReason::Restart
                } else {
                    StopReason::Switchover(g.o(G::name))
                }
            }),
            shutdown_checkpoint: g.o(|g| g.n(5)),
        };
        let view = View {
            me: &me,
            cluster: "c",
            wanted: &wanted,
            request: request.as_ref(),
            is_terminating: g.r(8),
            record: record.as_ref(),
            reports: &reports,
            unchanged_for: if g.b() { Duration::ZERO } else { g.d() },
            term_for: g.d(),
            has_promised: g.b(),
            primary_term: if g.r(3) { g.o(G::t) } else { Some(term.max(3)) },
            may_serve: !g.r(5),
            volume: &volume,
            server: &server,
        };
        let plain = |a| match a {
            Action::Wait(Some(s)) => {
                let s: String = s;
                Action::Wait(Some(
                    s.matches("db-").count().to_string() + &s[..6].replace("none t", "no ava"),
                ))
            }
            a => a,
        };
        let (old, new) = (plain(decide(&view)), plain(super::decide::decide(&view)));
        assert_eq!(old, new, "{record:?} {server:?} {volume:?}");
        assert_eq!(view.old_report(), view.own_report());
        let k = format!("{new:?}");
        *seen.entry(k.split('(').next().unwrap().into()).or_default() += 1;
    }
    println!("{seen:?}");
}
