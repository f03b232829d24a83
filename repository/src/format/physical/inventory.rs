//! What a lineage holds, and which moments can be recovered from it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::base::BaseManifest;
use super::chain::Chain;
use super::history::History;
use super::wal_object::WalObject;

#[derive(Default)]
pub struct Inventory {
    /// The archive's WAL. That of the base backups is not among it.
    pub wal: Vec<WalObject>,
    /// By their timelines.
    pub histories: BTreeMap<u32, History>,
    pub bases: Vec<Base>,
    /// Why a folder that has a manifest is not among the bases.
    pub complaints: Vec<String>,
}

pub struct Base {
    /// The name of its folder.
    pub name: String,
    pub manifest: BaseManifest,
    pub is_pinned: bool,
}

/// The moments between two times, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
}

impl Window {
    pub fn contains(self, time: DateTime<Utc>) -> bool {
        (self.from..=self.to).contains(&time)
    }

    /// In order, with those that overlap joined.
    pub fn joined(windows: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut windows = Vec::from_iter(windows);
        windows.sort_by_key(|window| window.from);
        let mut joined: Vec<Self> = Vec::new();
        for window in windows {
            match joined.last_mut() {
                Some(last) if window.from <= last.to => last.to = last.to.max(window.to),
                _ => joined.push(window),
            }
        }
        joined
    }
}

/// A base backup, and the archived WAL that follows it.
#[derive(Clone)]
pub struct Route<'a> {
    pub base: &'a Base,
    pub history: History,
    pub chain: Chain<'a>,
}

impl Route<'_> {
    pub fn window(&self) -> Window {
        let from = self.base.manifest.consistent_at;
        let to = self.chain.complete_until().map_or(from, |to| to.max(from));
        Window { from, to }
    }
}

impl Inventory {
    pub fn history(&self, timeline: u32) -> Option<History> {
        match timeline {
            1 => Some(History::first()),
            _ => self.histories.get(&timeline).cloned(),
        }
    }

    /// The history that the server was on when it was last heard of. The highest timeline may be a
    /// stray one.
    pub fn newest_history(&self) -> Option<History> {
        let has_history = |object: &&WalObject| {
            object.timeline == 1 || self.histories.contains_key(&object.timeline)
        };
        let objects = self.wal.iter().filter(has_history);
        let newest = objects.max_by_key(|object| (object.complete_until, object.timeline))?;
        self.history(newest.timeline)
    }

    /// One for each base backup. One that does not lie on this history has no WAL to follow it.
    pub fn routes(&self, history: Option<&History>) -> Vec<Route<'_>> {
        let route = |base| self.route(base, history);
        self.bases.iter().map(route).collect()
    }

    fn route<'a>(&'a self, base: &'a Base, history: Option<&History>) -> Route<'a> {
        let own = &base.manifest.history;
        let end = base.manifest.end;
        let has_the_base = |history: &&History| {
            history.descends_from(own) && history.end_of(own.timeline) >= Some(end)
        };
        let (history, wal) = match history.filter(has_the_base) {
            Some(history) => (history, &self.wal[..]),
            None => (own, &[][..]),
        };
        let fork = history.end_of(own.timeline).unwrap_or(end);
        let own_wal_end = base.manifest.own_chain().end.min(fork).max(end);
        Route {
            base,
            history: history.clone(),
            chain: Chain::follow(wal, history, own_wal_end),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inventory(bases: &[(u64, i64)], wal: &[(u32, u64, u64, i64)]) -> Inventory {
        let base = |&(end, second): &(u64, i64)| Base {
            is_pinned: false,
            name: second.to_string(),
            manifest: BaseManifest::sample(end, second),
        };
        let object = |&(timeline, start, end, second): &(u32, u64, u64, i64)| {
            WalObject::sample(timeline, start, end, second)
        };
        Inventory {
            bases: bases.iter().map(base).collect(),
            wal: wal.iter().map(object).collect(),
            ..Default::default()
        }
    }

    fn windows(inventory: &Inventory) -> Vec<(i64, i64)> {
        let routes = inventory.routes(inventory.newest_history().as_ref());
        let windows = Window::joined(routes.iter().map(Route::window));
        let seconds = |window: &Window| (window.from.timestamp(), window.to.timestamp());
        windows.iter().map(seconds).collect()
    }

    #[test]
    fn after_a_gap_nothing_is_recoverable_until_the_next_base_backup() {
        let wal = [(1, 0, 30, 3), (1, 30, 40, 4), (1, 50, 90, 9)];
        let bases = [(10, 1), (20, 2), (45, 5), (70, 7)];
        assert_eq!(windows(&inventory(&bases, &wal)), [(1, 4), (5, 5), (7, 9)]);
    }

    #[test]
    fn a_stray_timeline_changes_nothing_and_a_base_beyond_a_fork_stands_alone() {
        let mut inventory = inventory(&[(10, 1), (28, 3)], &[(1, 0, 30, 4)]);
        let second = History::parse(2, "1\t0/14\tfailover").unwrap();
        inventory.histories.insert(2, second);
        assert_eq!(windows(&inventory), [(1, 4)]);
        inventory.wal.push(WalObject::sample(2, 0, 40, 6));
        let routes = inventory.routes(inventory.newest_history().as_ref());
        assert_eq!(routes[0].window().to.timestamp(), 6);
        assert!(routes[1].chain.links.is_empty());
    }
}
