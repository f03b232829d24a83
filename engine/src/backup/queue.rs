//! Who reads which range next. Workers take the largest; the guard takes those of tables that others wait for.

use std::collections::{BTreeSet, HashMap, VecDeque};

use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Reuse it if possible, or else read it.
    BackUp,
    /// Its chunks could not be copied after all.
    Read,
    /// It is being reused. Read it too, and compare.
    Sample,
}

/// A range, by its position in the plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit {
    pub oid: u32,
    pub table: usize,
    pub range: usize,
    pub purpose: Purpose,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Read(Unit),
    /// For the guard: everything that others wait for is read. Keep only these tables locked.
    LetGo(BTreeSet<u32>),
    Finished,
}

#[derive(Default)]
pub struct Schedule {
    waiting: VecDeque<Unit>,
    /// For each table that may still have to be read: its units that are waiting, being read or being copied.
    unfinished: HashMap<u32, usize>,
    /// Someone is queued for an exclusive lock on these. No new lock on them is granted, so only the guard can read them.
    contested: BTreeSet<u32>,
    undecided: usize,
    reusable: Vec<Unit>,
    workers: usize,
}

impl Schedule {
    pub fn new(largest_first: Vec<Unit>, workers: usize) -> Self {
        let mut schedule = Self {
            undecided: largest_first.len(),
            workers,
            ..Default::default()
        };
        largest_first
            .into_iter()
            .for_each(|unit| schedule.add(unit));
        schedule
    }

    pub fn add(&mut self, unit: Unit) {
        *self.unfinished.entry(unit.oid).or_default() += 1;
        self.waiting.push_back(unit);
    }

    pub fn finish(&mut self, unit: Unit) {
        match self.unfinished.get_mut(&unit.oid) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.unfinished.remove(&unit.oid)),
        }
    }

    /// A worker could not lock the unit's table.
    pub fn hand_to_guard(&mut self, unit: Unit) {
        self.contested.insert(unit.oid);
        self.waiting.push_front(unit);
    }

    pub fn contest(&mut self, tables: BTreeSet<u32>) {
        self.contested = tables;
    }

    pub fn lose_worker(&mut self) {
        self.workers -= 1;
    }

    /// Once every range is decided, one of the reusable ones is sampled.
    pub fn decide(&mut self, unit: Unit, is_reusable: bool, random: usize) {
        self.reusable.extend(is_reusable.then_some(unit));
        self.undecided -= 1;
        if self.undecided == 0 && !self.reusable.is_empty() {
            self.add(Unit {
                purpose: Purpose::Sample,
                ..self.reusable[random % self.reusable.len()]
            });
        }
    }

    pub fn for_worker(&mut self) -> Option<Next> {
        self.take(false)
            .or_else(|| self.unfinished.is_empty().then_some(Next::Finished))
    }

    pub fn for_guard(&mut self) -> Option<Next> {
        if self.unfinished.is_empty() {
            return Some(Next::Finished);
        }
        if !self.contested.is_empty()
            && !self
                .contested
                .iter()
                .any(|oid| self.unfinished.contains_key(oid))
        {
            self.contested.clear();
            self.reusable
                .retain(|unit| self.unfinished.contains_key(&unit.oid));
            return Some(Next::LetGo(self.unfinished.keys().copied().collect()));
        }
        self.take(true).or_else(|| {
            if self.workers == 0 {
                self.take(false)
            } else {
                None
            }
        })
    }

    fn take(&mut self, contested: bool) -> Option<Next> {
        if contested && self.contested.is_empty() {
            return None;
        }
        let at = self
            .waiting
            .iter()
            .position(|unit| self.contested.contains(&unit.oid) == contested)?;
        self.waiting.remove(at).map(Next::Read)
    }
}

/// The schedule, shared by tasks that wait on it.
pub struct Queue(watch::Sender<Schedule>);

impl Queue {
    pub fn new(schedule: Schedule) -> Self {
        Self(watch::Sender::new(schedule))
    }

    pub fn change(&self, change: impl FnOnce(&mut Schedule)) {
        self.0.send_modify(change);
    }

    pub async fn next(&self, ask: fn(&mut Schedule) -> Option<Next>) -> Next {
        let mut changes = self.0.subscribe();
        loop {
            let mut next = None;
            self.0.send_if_modified(|schedule| {
                next = ask(schedule);
                false
            });
            match next {
                Some(next) => return next,
                None => changes.changed().await.ok(),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(oid: u32, range: usize) -> Unit {
        Unit {
            oid,
            table: 0,
            range,
            purpose: Purpose::BackUp,
        }
    }

    #[test]
    fn the_guard_reads_a_contested_table_first_and_then_lets_go_of_it() {
        let mut schedule = Schedule::new(vec![unit(1, 0), unit(1, 1), unit(2, 0)], 1);
        assert_eq!(schedule.for_guard(), None);
        schedule.contest([2].into());
        assert_eq!(schedule.for_guard(), Some(Next::Read(unit(2, 0))));
        assert_eq!(schedule.for_guard(), None);
        schedule.finish(unit(2, 0));
        assert_eq!(schedule.for_guard(), Some(Next::LetGo([1].into())));
        assert_eq!(schedule.for_worker(), Some(Next::Read(unit(1, 0))));
    }

    #[test]
    fn workers_pass_over_contested_tables_and_wait_until_all_is_finished() {
        let mut schedule = Schedule::new(vec![unit(1, 0), unit(2, 0)], 1);
        schedule.contest([1].into());
        assert_eq!(
            [schedule.for_worker(), schedule.for_worker()],
            [Some(Next::Read(unit(2, 0))), None]
        );
        assert_eq!(schedule.for_guard(), Some(Next::Read(unit(1, 0))));
        [1, 2]
            .into_iter()
            .for_each(|oid| schedule.finish(unit(oid, 0)));
        assert_eq!(
            [schedule.for_worker(), schedule.for_guard()],
            [Some(Next::Finished), Some(Next::Finished)]
        );
    }

    #[test]
    fn the_guard_does_the_work_when_no_worker_could_connect() {
        let mut schedule = Schedule::new(vec![unit(1, 0)], 1);
        schedule.lose_worker();
        assert_eq!(schedule.for_guard(), Some(Next::Read(unit(1, 0))));
    }

    #[test]
    fn the_sample_never_comes_from_a_table_that_was_let_go() {
        let mut schedule = Schedule::new(vec![unit(1, 0), unit(2, 0)], 2);
        assert!(schedule.for_worker().and(schedule.for_worker()).is_some());
        schedule.decide(unit(1, 0), true, 0);
        schedule.finish(unit(1, 0));
        schedule.contest([1].into());
        assert_eq!(schedule.for_guard(), Some(Next::LetGo([2].into())));
        schedule.decide(unit(2, 0), true, 0);
        assert_eq!(
            schedule.for_worker(),
            Some(Next::Read(Unit {
                purpose: Purpose::Sample,
                ..unit(2, 0)
            }))
        );
    }
}
