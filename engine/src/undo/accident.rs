//! Reads from the archive's WAL all that one transaction did. The index of events plays no part.

use std::collections::HashSet;
use std::ops::ControlFlow;

use pg_core::{Failure, Reason, Result, event, text};
use pg_repository::ConnectionFolder;
use pg_repository::encryption::Identities;
use pg_repository::format::physical::Lsn;

use super::versions::Versions;
use crate::physical::events::scan::Scan;
use crate::physical::events::{Effect, Transaction};
use crate::physical::recover::choice::Archive;
use crate::physical::recover::{Archives, Until, Wish};
use crate::physical::times;
use crate::tracker::Tracker;

pub struct Accident {
    pub transaction: Transaction,
    /// Its own id, and those of its subtransactions that were not rolled back.
    pub xids: Vec<u32>,
    pub versions: Versions,
    /// The tables that it inserted into, updated or deleted from, and that were there before.
    pub written_tables: Vec<u32>,
    pub system_identifier: String,
    /// The timeline that the archive is on. `None` if it has gone on to another lineage.
    pub timeline: Option<u32>,
}

pub async fn read(
    source: &ConnectionFolder,
    commit: Lsn,
    identities: &Identities,
    tracker: &Tracker,
) -> Result<Accident> {
    tracker.step("reading the archive");
    let mut wish = Wish {
        until: Until::Before(commit),
        ..Default::default()
    };
    let archives = Archives::read(source, &mut wish.until).await?;
    loop {
        let choice = match archives.choose(wish) {
            Err(failure) if wish.base_ends_by.is_some() => {
                return Err(Failure {
                    cause: "the transaction began before the oldest base backup that leads to it"
                        .into(),
                    ..failure
                });
            }
            choice => choice?,
        };
        let scan = Scan {
            base: archives.base_of(&choice),
            choice: &choice,
            identities,
            tracker,
        };
        let mut accident = follow(&scan, commit, read_xids(&scan, commit).await?).await?;
        if accident.transaction.began_unseen {
            wish.base_ends_by = Some(Lsn(scan.base.manifest.end.0 - 1));
            continue;
        }
        let last_heard = |archive: &Archive| {
            archive
                .inventory
                .wal
                .iter()
                .map(|one| one.complete_until)
                .max()
        };
        if archives
            .all
            .iter()
            .all(|other| last_heard(other) <= last_heard(choice.archive))
        {
            accident.timeline = Some(choice.route.history.timeline);
        }
        return Ok(accident);
    }
}

async fn read_xids(scan: &Scan<'_>, commit: Lsn) -> Result<Vec<u32>> {
    let mut ending = None;
    let reading = scan.run(commit, |record| {
        ending = record
            .ending(scan.base.manifest.server.major)
            .filter(|_| record.start == commit);
        ControlFlow::Break(())
    });
    reading.await?;
    ending
        .filter(|ending| ending.is_commit)
        .map(|ending| ending.xids)
        .ok_or_else(|| no_such_event(commit))
}

fn no_such_event(commit: Lsn) -> Failure {
    Failure::new(
        Reason::NoMatch,
        format!("the archive has no event {}", event::id(commit.0)),
        "check the ID, and that it is of this connection; a failover may also have lost the transaction",
    )
}

async fn follow(scan: &Scan<'_>, commit: Lsn, xids: Vec<u32>) -> Result<Accident> {
    let server = &scan.base.manifest.server;
    let is_own = HashSet::<_>::from_iter(xids.iter().copied());
    let mut follower = scan.follower(i64::MAX).await?;
    let mut versions = Versions::default();
    let mut written_tables = Vec::new();
    let mut transaction = None;
    let following = scan.run(scan.base.manifest.start, |record| {
        if record.start == commit {
            written_tables.extend(
                versions
                    .files()
                    .iter()
                    .filter_map(|file| follower.relation_in(*file)),
            );
            follower.min_rows = 0;
            transaction = follower.look_at(record);
            return ControlFlow::Break(());
        }
        follower.look_at(record);
        if record.may_be_about_rows() && is_own.contains(&record.xid()) {
            let changes = record
                .parts(server.major)
                .and_then(|parts| record.row_changes(&parts));
            for change in changes
                .iter()
                .flatten()
                .filter(|change| !follower.is_not_of_a_table(change.file))
            {
                versions.add(change, record.xid());
            }
        }
        ControlFlow::Continue(())
    });
    following.await?;
    Ok(Accident {
        transaction: transaction.ok_or_else(|| no_such_event(commit))?,
        xids,
        versions,
        written_tables,
        system_identifier: server.system_identifier.clone(),
        timeline: None,
    })
}

pub fn cannot_undo(cause: impl Into<String>) -> Failure {
    Failure::new(Reason::CannotUndo, cause, "")
}

impl Accident {
    pub fn id(&self) -> String {
        event::id(self.transaction.commit.0)
    }

    pub fn heading(&self) -> String {
        let transaction = &self.transaction;
        let kind = transaction
            .event(0)
            .map_or("transaction".into(), |event| event.kind.to_string());
        format!(
            "Event {} is the {kind} of {} in database {:?}.",
            self.id(),
            times::in_utc(transaction.time),
            transaction.database
        )
    }

    pub fn refuse_if_inexact(&self) -> Result<()> {
        let transaction = &self.transaction;
        if transaction.has_unknown || self.versions.has_too_many_files() {
            return Err(cannot_undo(
                "the WAL does not show all that the transaction did",
            ));
        }
        if let Some(one) = transaction
            .effects
            .iter()
            .find(|one| one.effect == Effect::Rewritten)
        {
            return Err(cannot_undo(format!(
                "the transaction has written all rows of {} anew, and that cannot be undone exactly",
                one.root.label()
            )));
        }
        if transaction.event(0).is_none() {
            return Err(no_such_event(transaction.commit));
        }
        Ok(())
    }

    pub fn is_dropped(&self, table: u32) -> bool {
        self.transaction
            .effects
            .iter()
            .any(|one| one.table.oid == table && one.effect == Effect::Dropped)
    }

    /// The tables that it changed, and that are still there.
    pub fn tables_to_read(&self) -> Vec<u32> {
        let mut tables = self.written_tables.clone();
        tables.extend(self.transaction.effects.iter().map(|one| one.table.oid));
        tables.retain(|table| !self.is_dropped(*table));
        tables
    }

    pub fn changes_live_tables(&self) -> bool {
        !self.tables_to_read().is_empty()
    }

    pub fn warn_of_what_stays(&self, tracker: &Tracker) {
        let transaction = &self.transaction;
        let created = Vec::from_iter(transaction.created_tables.iter().map(|table| table.label()));
        let is_about_rows = |effect| matches!(effect, Effect::Deleted(_) | Effect::Updated(_));
        let has_only_rows = transaction
            .effects
            .iter()
            .all(|one| is_about_rows(one.effect));
        let views = Vec::from_iter(transaction.dropped_views.iter().map(|view| view.label()));
        if !views.is_empty()
            && !transaction
                .effects
                .iter()
                .any(|one| one.effect == Effect::Dropped)
        {
            tracker.warn(format!(
                "the transaction also dropped {}, and that is NOT put back",
                text::some_of(&views)
            ));
        }
        if !created.is_empty() {
            tracker.warn(format!(
                "the transaction also created {}, and that stays",
                text::some_of(&created)
            ));
        } else if transaction.changes_catalogs && has_only_rows && !transaction.drops_database {
            tracker.warn(
                "the transaction also changed definitions or large objects, and those \
                 stay as they are"
                    .into(),
            );
        }
    }
}
