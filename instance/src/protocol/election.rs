//! Who may take a vacant place, and how a Lease that has no record gets one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pg_api::cluster::record::{Epoch, Position, QuorumState, Record, Resignation};
use pg_api::text;

use super::{Action, View};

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
        view.own_report()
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
        None if !view.disk.has_data => Action::Initdb,
        None if view.disk.term == 0 => Action::Wait(Some(
            "its volume has data that no cluster of ours wrote".into(),
        )),
        None => Action::Write(Record {
            revision: 1,
            term: 1,
            holder: Some(view.me.clone()),
            system_identifier: view.disk.system_identifier.clone(),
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

#[cfg(test)]
mod tests {
    use pg_api::cluster::record::{Holder, Quorum, Request};

    use super::super::{ServerState, VolumeState};
    use super::*;

    /// After how many seconds `me` takes the place that db-0 has handed to db-1. Both replicas have all its WAL.
    fn wait(me: &str, asked_for: Option<&str>) -> Option<u64> {
        let wanted = ["db-0", "db-1", "db-2"].map(String::from);
        let record = Record {
            term: 2,
            epochs: vec![Epoch {
                term: 1,
                primary: "db-0".into(),
                timeline: 1,
                fork: 0,
            }],
            quorum: Quorum::of(wanted[1..].iter().cloned().collect()),
            resignation: Some(Resignation {
                floor: Some(100),
                successor: Some("db-1".into()),
            }),
            ..Default::default()
        };
        let request = asked_for.map(|name| Request {
            instance: name.into(),
            term: 1,
            is_forced: false,
        });
        (0..60).find(|&second| {
            let view = View {
                me: &Holder {
                    name: me.into(),
                    address: String::new(),
                },
                cluster: "uid",
                wanted: &wanted,
                request: request.as_ref(),
                is_terminating: false,
                record: Some(&record),
                reports: &BTreeMap::new(),
                unchanged_for: Duration::from_secs(second),
                term_for: Duration::from_secs(second),
                has_promised: false,
                primary_term: None,
                may_serve: false,
                disk: &VolumeState::default(),
                server: &ServerState::default(),
            };
            matches!(
                stand(&view, &record, Position { term: 1, lsn: 200 }),
                Action::Write(_)
            )
        })
    }

    #[test]
    fn the_successor_goes_first_and_is_waited_for_longer_where_a_person_chose_it() {
        assert_eq!(
            [wait("db-1", None), wait("db-1", Some("db-1"))],
            [Some(0); 2]
        );
        assert_eq!(
            [None, Some("db-2"), Some("db-1")].map(|asked_for| wait("db-2", asked_for)),
            [5, 5, 15].map(Some)
        );
    }
}
