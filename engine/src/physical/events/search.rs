//! Lists an archive's events. Where the index has a hole, or is too coarse, the WAL is read instead.

use std::ops::ControlFlow;

use chrono::{DateTime, Utc};
use pg_core::Result;
use pg_core::event::Event;
use pg_core::patterns::Pattern;
use pg_repository::ConnectionFolder;
use pg_repository::encryption::{Identities, Recipients};
use pg_repository::format::physical::{Route, Window};
use pg_repository::physical::{IndexSpan, LineageFolder};

use super::recent::{Recent, time_of};
use super::scan::Scan;
use super::transaction::Transaction;
use crate::physical::records::Meaning;
use crate::physical::recover::choice::{Archive, Choice, LATE_FLUSH};
use crate::physical::recover::{Archives, Until};
use crate::physical::times;
use crate::tracker::Tracker;

/// They must fit a status, each with all its tables.
const MAX_EVENTS: usize = 300;
const BATCH: usize = 10_000;

pub struct Request {
    pub source: ConnectionFolder,
    pub identities: Identities,
    pub since: Option<DateTime<Utc>>,
    /// Every transaction that changed such a table is an event, and no other.
    pub table: Option<String>,
    pub min_rows: i64,
    /// From this time on, a running archiver vouches for the index.
    pub indexed_since: Option<DateTime<Utc>>,
    /// False if only the last few runs of a routine job are listed.
    pub lists_all: bool,
    pub ignores_index: bool,
    /// Whether what was read from the WAL is added to the index.
    pub may_write: bool,
}

pub async fn run(request: &Request, tracker: &Tracker) -> Result<Recent> {
    tracker.step("reading the archive");
    let archives = Archives::read(&request.source, &mut Until::Latest).await?;
    let windows = archives.choose(Default::default())?.windows;
    tracker.say(&format!("recoverable {}", times::of_windows(&windows)));
    let mut search = Search {
        request,
        archives: &archives,
        tracker,
        found: Recent::new(MAX_EVENTS, !request.lists_all),
    };
    for archive in &archives.all {
        if let Some(lineage) = &archive.lineage {
            search.in_lineage(archive, lineage).await?;
        }
    }
    Ok(search.found)
}

struct Search<'a> {
    request: &'a Request,
    archives: &'a Archives,
    tracker: &'a Tracker,
    found: Recent,
}

impl Search<'_> {
    async fn in_lineage(&mut self, archive: &Archive, lineage: &LineageFolder) -> Result<()> {
        let request = self.request;
        let inventory = &archive.inventory;
        let mut routes = inventory.routes(inventory.newest_history().as_ref());
        routes.sort_by_key(|route| route.window().from);
        let (mut indexed, covered) = self.read_index(lineage).await?;
        for (place, route) in routes.iter().enumerate() {
            let mut wanted = route.window();
            wanted.from = wanted.from.max(request.since.unwrap_or(wanted.from));
            if let Some(next) = routes.get(place + 1) {
                wanted.to = wanted.to.min(next.window().from);
            }
            if let Some(hole) = uncovered(wanted, &covered) {
                indexed.retain(|event| !hole.contains(time_of(event)));
                self.fill(archive, lineage, &routes[..=place], hole).await?;
            }
        }
        let first_moment = routes.first().map(|route| route.window().from);
        indexed.retain(|event| Some(time_of(event)) >= first_moment.max(request.since));
        self.found.add(indexed);
        Ok(())
    }

    /// Also returns the times for which the events are complete.
    async fn read_index(&self, lineage: &LineageFolder) -> Result<(Vec<Event>, Vec<Window>)> {
        let request = self.request;
        let mut events = Vec::new();
        let mut covered = Vec::new();
        if request.table.is_some() || request.ignores_index {
            return Ok((events, covered));
        }
        let mut spans = lineage.index().await?;
        spans.retain(|span| span.min_rows <= request.min_rows && Some(span.until) >= request.since);
        let mut is_whole = true;
        for span in spans {
            if span.events > 0 {
                match lineage.read_events(&span, &request.identities).await {
                    Ok(more) => events.extend(more),
                    Err(failure) if failure.reason.is_damage() => {
                        is_whole = false;
                        continue;
                    }
                    Err(failure) => return Err(failure),
                }
            }
            covered.push(Window {
                from: span.since,
                to: span.until,
            });
        }
        if let Some(from) = request.indexed_since.filter(|_| is_whole) {
            covered.push(Window {
                from,
                to: DateTime::<Utc>::MAX_UTC,
            });
        }
        events.retain(|event| event.has_at_least(request.min_rows));
        Ok((events, Window::joined(covered)))
    }

    /// The last of the routes is the shortest. A transaction that is older than its base backup needs
    /// an earlier one.
    async fn fill(
        &mut self,
        archive: &Archive,
        lineage: &LineageFolder,
        routes: &[Route<'_>],
        hole: Window,
    ) -> Result<()> {
        let mut usable = routes
            .iter()
            .rev()
            .filter(|route| route.window().to >= hole.to)
            .peekable();
        while let Some(route) = usable.next() {
            let before = self.found.clone();
            let scanned = self.scan(archive, route, hole).await?;
            if scanned.began_unseen && usable.peek().is_some() {
                self.found = before;
                continue;
            }
            if let Some(time) = scanned.incomplete_at {
                self.tracker.warn(format!(
                    "the transaction of {} cannot be read in full, so it may be missing or have too \
                     few rows",
                    times::in_utc(time)
                ));
            } else if let Some(events) = scanned.for_the_index.filter(|_| self.request.may_write) {
                self.write(lineage, route, hole, &events).await;
            }
            break;
        }
        Ok(())
    }

    async fn scan(
        &mut self,
        archive: &Archive,
        route: &Route<'_>,
        hole: Window,
    ) -> Result<Scanned> {
        let request = self.request;
        let mut route = route.clone();
        route.chain.shorten_to(hole.to + LATE_FLUSH);
        let choice = Choice {
            archive,
            route,
            time: None,
            limit: None,
            windows: Vec::new(),
            warnings: Vec::new(),
        };
        let scan = Scan {
            base: self.archives.base_of(&choice),
            choice: &choice,
            identities: &request.identities,
            tracker: self.tracker,
        };
        let pattern = request.table.as_deref().map(Pattern::new);
        let min_rows = if pattern.is_some() {
            1
        } else {
            request.min_rows
        };
        let mut follower = scan.follower(min_rows).await?;
        let mut scanned = Scanned::default();
        let mut batch = Vec::new();
        let mut has_whole_batch = pattern.is_none();
        scan.run(scan.base.manifest.start, |record| {
            let transaction = follower
                .look_at(record)
                .filter(|one| hole.contains(one.time));
            if let Some(transaction) = transaction {
                scanned.note(&transaction);
                let is_wanted = pattern
                    .as_ref()
                    .is_none_or(|pattern| changes(&transaction, pattern));
                batch.extend(transaction.event(min_rows).filter(|_| is_wanted));
            }
            if batch.len() >= BATCH {
                has_whole_batch = false;
                self.found.add(batch.drain(..));
            }
            match record.meaning() {
                Some(Meaning::Commit(time)) if time > hole.to + LATE_FLUSH => {
                    ControlFlow::Break(())
                }
                _ => ControlFlow::Continue(()),
            }
        })
        .await?;
        scanned.for_the_index = has_whole_batch.then(|| batch.clone());
        self.found.add(batch);
        Ok(scanned)
    }

    /// It is encrypted as the base backup is. If it cannot be written, the next search reads the WAL too.
    async fn write(
        &self,
        lineage: &LineageFolder,
        route: &Route<'_>,
        hole: Window,
        events: &[Event],
    ) {
        let Ok(recipients) = Recipients::parse(&route.base.manifest.recipients) else {
            return;
        };
        let is_wal_encrypted = route
            .chain
            .links
            .iter()
            .any(|link| link.object.is_encrypted);
        if is_wal_encrypted && !recipients.are_any() {
            return;
        }
        let span = IndexSpan {
            since: hole.from,
            until: hole.to,
            min_rows: self.request.min_rows,
            events: events.len(),
            is_encrypted: recipients.are_any(),
        };
        lineage.put_events(&span, events, &recipients).await.ok();
    }
}

#[derive(Default)]
struct Scanned {
    began_unseen: bool,
    incomplete_at: Option<DateTime<Utc>>,
    /// `None` if the events are not those that the index has.
    for_the_index: Option<Vec<Event>>,
}

impl Scanned {
    fn note(&mut self, transaction: &Transaction) {
        self.began_unseen |= transaction.began_unseen;
        if transaction.began_unseen || transaction.has_unknown {
            self.incomplete_at = Some(transaction.time);
        }
    }
}

fn changes(transaction: &Transaction, pattern: &Pattern) -> bool {
    let mut tables = transaction
        .effects
        .iter()
        .flat_map(|one| [&one.table, &one.root]);
    tables.any(|table| pattern.matches(&table.schema, &table.name))
}

/// From the first to the last moment of `wanted` that is not covered. `covered` is in order.
fn uncovered(mut wanted: Window, covered: &[Window]) -> Option<Window> {
    if let Some(first) = covered.iter().find(|window| window.contains(wanted.from)) {
        wanted.from = first.to;
    }
    if let Some(last) = covered.iter().find(|window| window.contains(wanted.to)) {
        wanted.to = last.from;
    }
    (wanted.from < wanted.to).then_some(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(from: i64, to: i64) -> Window {
        let time = |second| DateTime::from_timestamp(second, 0).unwrap();
        Window {
            from: time(from),
            to: time(to),
        }
    }

    #[test]
    fn only_the_time_that_the_index_lacks_is_read() {
        let covered = [window(10, 20), window(30, 40), window(50, 60)];

        assert_eq!(uncovered(window(12, 18), &covered), None);
        assert_eq!(uncovered(window(15, 55), &covered), Some(window(20, 50)));
        assert_eq!(uncovered(window(0, 70), &covered), Some(window(0, 70)));
        assert_eq!(uncovered(window(70, 65), &covered), None);
    }
}
