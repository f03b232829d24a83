//! Chooses the base backup and the WAL for a recovery, or says why the moment cannot be had. Nothing is
//! downloaded before that is known.

use std::fmt::Display;
use std::time::SystemTime;

use chrono::{DateTime, TimeDelta, Utc};
use pg_core::time::Moment;
use pg_core::{Failure, Reason, Result};
use pg_repository::format::physical::{Base, Inventory, Lsn, Route, WalObject, Window};
use pg_repository::physical::LineageFolder;

use crate::physical::times;

/// With `synchronous_commit = off`, a commit is flushed up to three times `wal_writer_delay` after its
/// time, and that setting is at most 10 seconds.
pub const LATE_FLUSH: TimeDelta = TimeDelta::seconds(31);

#[derive(Clone, Copy, Debug, Default)]
pub struct Wish {
    pub until: Until,
    /// Instead of the one that the server was last on.
    pub timeline: Option<u32>,
    /// With [`Until::Before`], the base backup must have ended by here.
    pub base_ends_by: Option<Lsn>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Until {
    /// The end of the base backup if one is named, and otherwise the latest moment.
    #[default]
    NotSaid,
    Latest,
    Time(DateTime<Utc>),
    /// From the base backup that is named, as far as the archive goes towards the next one.
    NextBase,
    /// Every commit before this position.
    Before(Lsn),
}

impl Until {
    pub fn of(moment: Option<Moment>) -> Self {
        match moment {
            None => Self::NotSaid,
            Some(Moment::Latest) => Self::Latest,
            Some(Moment::At(time)) => Self::Time(SystemTime::from(time).into()),
        }
    }
}

pub struct Archive {
    /// `None` for a base backup that has been copied out of its lineage.
    pub lineage: Option<LineageFolder>,
    pub inventory: Inventory,
}

pub struct Choice<'a> {
    pub archive: &'a Archive,
    pub route: Route<'a>,
    /// No later commit is replayed.
    pub time: Option<DateTime<Utc>>,
    /// No record from here on is replayed.
    pub limit: Option<Lsn>,
    pub windows: Vec<Window>,
    pub warnings: Vec<String>,
}

struct Candidate<'a> {
    /// The place of its archive.
    place: usize,
    route: Route<'a>,
}

pub fn choose<'a>(
    archives: &'a [Archive],
    wish: Wish,
    is_base_named: bool,
    source: &impl Display,
) -> Result<Choice<'a>> {
    let mut candidates = candidates(archives, wish.timeline)?;
    let windows = Window::joined(candidates.iter().map(|one| one.route.window()));
    let Some(latest) = windows.last().map(|window| window.to) else {
        return Err(Failure::new(
            Reason::BackupNotFound,
            format!("{source} has no base backup, and WAL alone cannot be recovered"),
            "give the prefix that backup --physical wrote to, or the folder of a base backup",
        ));
    };
    let time = match wish.until {
        Until::Before(limit) => return before(limit, wish, archives, candidates, windows),
        Until::Time(time) => Some(time),
        Until::Latest | Until::NotSaid | Until::NextBase => None,
    };
    let wanted = time.unwrap_or(latest);
    candidates.retain(|one| one.route.window().contains(wanted));
    // A base that no WAL follows may be newer than one whose WAL goes further.
    candidates.sort_by_key(|one| {
        let reach = time.is_none().then_some(one.route.chain.end);
        (reach, one.route.window().from)
    });
    let Some(Candidate { place, mut route }) = candidates.pop() else {
        return Err(outside_the_windows(wanted, &windows));
    };
    if time.is_some() && candidates.iter().any(|other| other.place != place) {
        return Err(ambiguous(archives, place, &route, &candidates));
    }

    let archive = &archives[place];
    let mut warnings = Vec::new();
    if let Some(time) = time {
        route.chain.shorten_to(time + LATE_FLUSH);
    } else if wish.until == Until::NotSaid && is_base_named {
        route.chain.links.clear();
    } else {
        warnings.extend(later_wal(archives, &route));
        warnings.extend(earlier_server(archives, &route));
    }
    if !route.chain.links.is_empty() {
        warnings.extend(abandoned_wal(&archive.inventory, &route, wanted));
    }
    Ok(Choice {
        archive,
        route,
        time,
        limit: None,
        windows,
        warnings,
    })
}

/// Several lineages can have the same position. Then the one that was written to last is meant.
fn before<'a>(
    limit: Lsn,
    wish: Wish,
    archives: &'a [Archive],
    mut candidates: Vec<Candidate<'a>>,
    windows: Vec<Window>,
) -> Result<Choice<'a>> {
    let base_ends_by = wish.base_ends_by.unwrap_or(limit);
    candidates
        .retain(|one| one.route.base.manifest.end <= base_ends_by && limit < one.route.chain.end);
    let best = candidates.into_iter().max_by_key(|one| {
        let window = one.route.window();
        (window.to, window.from)
    });
    let Some(Candidate { place, route }) = best else {
        return Err(Failure::new(
            Reason::OutsideWindow,
            format!(
                "no base backup leads to the WAL at {limit}: the server is recoverable {}",
                times::of_windows(&windows)
            ),
            "check the event's ID; for an event before that time, restore from a logical backup",
        ));
    };
    Ok(Choice {
        archive: &archives[place],
        route,
        time: None,
        limit: Some(limit),
        windows,
        warnings: Vec::new(),
    })
}

/// The inventory has one base backup, and `others` are all of its lineage.
/// Also returns a warning if WAL is missing on the way.
pub fn towards_the_next_base(inventory: &Inventory, others: &[Base]) -> (Until, Option<String>) {
    let routes = inventory.routes(inventory.newest_history().as_ref());
    let window = routes.first().map(Route::window);
    let Some(window) = window.filter(|window| window.from < window.to) else {
        return (Until::NotSaid, None);
    };
    let times = others.iter().map(|base| base.manifest.consistent_at);
    let later = times.filter(|time| *time > window.from);
    let last_heard = inventory
        .wal
        .iter()
        .map(|object| object.complete_until)
        .max();
    let goal = later.chain(last_heard).min().unwrap_or(window.to);
    let warning = (window.to < goal).then(|| {
        format!(
            "the archive has a GAP after {}, so the WAL is verified only up to there",
            times::in_utc(window.to)
        )
    });
    (Until::Time(goal.min(window.to)), warning)
}

fn candidates(archives: &[Archive], timeline: Option<u32>) -> Result<Vec<Candidate<'_>>> {
    let mut candidates = Vec::new();
    for (place, Archive { inventory, .. }) in archives.iter().enumerate() {
        let history = match timeline {
            Some(timeline) => inventory.history(timeline),
            None => inventory.newest_history(),
        };
        let mut routes = inventory.routes(history.as_ref());
        routes.retain(|route| timeline.is_none_or(|timeline| route.history.timeline == timeline));
        candidates.extend(routes.into_iter().map(|route| Candidate { place, route }));
    }
    match timeline {
        Some(timeline) if candidates.is_empty() => Err(Failure::new(
            Reason::NoMatch,
            format!("no base backup leads to timeline {timeline}"),
            "leave out --timeline, to get the one that the server was last on",
        )),
        _ => Ok(candidates),
    }
}

fn outside_the_windows(time: DateTime<Utc>, windows: &[Window]) -> Failure {
    let is_after_all = windows.iter().all(|window| window.to < time);
    let hint = if is_after_all {
        "use --at latest for the last moment that the archive has; a time without an offset is \
         read as UTC"
    } else {
        "choose one of those moments; a time without an offset is read as UTC"
    };
    let cause = format!(
        "cannot recover to {}: the server is recoverable {}",
        times::in_utc_and_local_time(time),
        times::of_windows(windows)
    );
    Failure::new(Reason::OutsideWindow, cause, hint)
}

fn ambiguous(archives: &[Archive], place: usize, route: &Route, others: &[Candidate]) -> Failure {
    let url = |place: usize, route: &Route| {
        let lineage = archives[place].lineage.as_ref()?;
        Some(lineage.base(&route.base.name).to_string())
    };
    let other = others.iter().rfind(|other| other.place != place);
    let other = other.and_then(|other| url(other.place, &other.route));
    let urls = Vec::from_iter(url(place, route).into_iter().chain(other));
    Failure::new(
        Reason::InvalidConfiguration,
        "more than one server was archived here at that time",
        format!("name the base backup that you mean: {}", urls.join(" or ")),
    )
}

/// After a disaster, the latest moment may be that of an empty server with the same name.
fn earlier_server(archives: &[Archive], route: &Route) -> Option<String> {
    let server = &route.base.manifest.server.system_identifier;
    let mut others = candidates(archives, None).ok()?;
    others.retain(|other| other.route.base.manifest.server.system_identifier != *server);
    let last_moment = others.iter().map(|other| other.route.window().to).max()?;
    Some(format!(
        "ANOTHER SERVER was archived here until {}; if this one is its empty replacement, recover \
         to that time instead",
        times::in_utc(last_moment)
    ))
}

/// `latest` is not the server's last moment if there is WAL that no base backup leads to.
fn later_wal(archives: &[Archive], route: &Route) -> Option<String> {
    let all_wal = archives.iter().flat_map(|archive| &archive.inventory.wal);
    let last_heard = all_wal.map(|object| object.complete_until).max()?;
    let reached = route.window().to;
    (last_heard > reached).then(|| {
        format!(
            "this recovers only up to {}; there is WAL until {}, but a gap lies between it and the \
             base backup, or it is of another server",
            times::in_utc(reached),
            times::in_utc(last_heard)
        )
    })
}

/// The archiver may have been ahead of the standby that was promoted.
fn abandoned_wal(inventory: &Inventory, route: &Route, time: DateTime<Utc>) -> Option<String> {
    let history = &route.history;
    let is_abandoned = |object: &&WalObject| {
        let fork = history.end_of(object.timeline);
        fork.is_some_and(|fork| route.base.manifest.end <= fork && fork < object.end)
    };
    let first = inventory
        .wal
        .iter()
        .filter(is_abandoned)
        .min_by_key(|one| one.end)?;
    let timeline = first.timeline;
    let of_timeline = inventory.wal.iter().filter(|one| one.timeline == timeline);
    let before = of_timeline.filter(|one| one.end <= first.start);
    let lost_after = before.map(|one| one.complete_until).max();
    lost_after.is_none_or(|lost_after| lost_after < time).then(|| {
        format!(
            "a failover lost the last WAL of timeline {timeline}, and this recovery leaves that out \
             too; to get it instead of what came later, add --timeline {timeline}"
        )
    })
}

#[cfg(test)]
mod tests {
    use pg_repository::format::physical::{Base, BaseManifest};

    use super::*;

    /// Each byte of its WAL takes a second.
    fn archive(bases: &[u64], wal: &[(u64, u64)]) -> Archive {
        let base = |&end: &u64| Base {
            is_pinned: false,
            name: end.to_string(),
            manifest: BaseManifest::sample(end, end as i64),
        };
        let object = |&(start, end): &(u64, u64)| WalObject::sample(1, start, end, end as i64);
        Archive {
            lineage: None,
            inventory: Inventory {
                bases: bases.iter().map(base).collect(),
                wal: wal.iter().map(object).collect(),
                ..Default::default()
            },
        }
    }

    fn at(archives: &[Archive], second: Option<i64>) -> Result<Choice<'_>> {
        let time = second.and_then(|second| DateTime::from_timestamp(second, 0));
        let wish = Wish {
            until: time.map_or(Until::Latest, Until::Time),
            ..Default::default()
        };
        choose(archives, wish, false, &"s3://b")
    }

    #[test]
    fn the_newest_base_before_the_time_is_taken_with_no_more_wal_than_it_needs() {
        let archives = [archive(&[10, 20, 50], &[(0, 60), (60, 70), (70, 90)])];
        let choice = at(&archives, Some(25)).unwrap();
        assert_eq!(choice.route.base.name, "20");
        assert_eq!(choice.route.chain.links.len(), 1);
        assert_eq!(at(&archives, None).unwrap().route.base.name, "50");
    }

    #[test]
    fn a_time_before_the_base_in_a_gap_or_after_the_wal_is_refused_with_the_windows() {
        let archives = [archive(&[10, 50], &[(0, 30), (40, 60)])];
        for second in [9, 31, 49, 61] {
            let failure = at(&archives, Some(second)).err().unwrap();
            assert_eq!(failure.reason, Reason::OutsideWindow);
            assert!(
                failure
                    .cause
                    .contains("00:00:30 UTC, and from 1970-01-01 00:00:50")
            );
        }
    }

    #[test]
    fn the_latest_moment_before_a_gap_comes_with_a_warning() {
        let archives = [archive(&[10], &[(0, 30), (40, 60)])];
        assert!(at(&archives, None).unwrap().warnings[0].contains("a gap lies between"));
    }

    #[test]
    fn a_time_that_two_servers_have_is_not_guessed() {
        let archives = [archive(&[10], &[(0, 30)]), archive(&[20], &[(0, 40)])];
        assert!(at(&archives, Some(15)).is_ok());
        let failure = at(&archives, Some(25)).err().unwrap();
        assert!(failure.cause.contains("more than one server"));
    }

    #[test]
    fn the_latest_moment_of_a_replacement_names_the_server_before_it() {
        let mut archives = [archive(&[10], &[(0, 30)]), archive(&[50], &[(40, 60)])];
        let earlier = &mut archives[0].inventory.bases[0].manifest.server;
        earlier.system_identifier.push('1');
        let warnings = at(&archives, None).unwrap().warnings;
        assert!(warnings[0].contains("ANOTHER SERVER was archived here until 1970-01-01 00:00:30"));
    }

    #[test]
    fn a_verification_goes_to_the_next_base_and_tells_of_a_gap_before_it() {
        let inventory = archive(&[10], &[(0, 30), (40, 60)]).inventory;
        let second = |number| Until::Time(DateTime::from_timestamp(number, 0).unwrap());
        let next = archive(&[20], &[]).inventory.bases;
        assert_eq!(towards_the_next_base(&inventory, &next), (second(20), None));
        let (until, warning) = towards_the_next_base(&inventory, &[]);
        assert_eq!(until, second(30));
        assert!(warning.unwrap().contains("GAP after 1970-01-01 00:00:30"));
    }
}
