//! Adds the rows of a backup whose keys the live tables lack.

mod loader;
mod sources;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::future::LocalBoxFuture;
use pg_core::sync::lock;
use pg_core::{Failure, Reason, Result, text};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Database;

use self::loader::Loader;
use self::sources::Sources;
use self::wanted::Wanted;
use super::contents::Contents;
use super::environment::set_lc_monetary;
use super::live_rows::{self, Action, ForeignKey, LiveRows, RowWork, Table, Tally, Tense};
use super::masking::DatabaseMask;
use super::request::Request;
use crate::postgres::Session;
use crate::tracker::Tracker;

/// Returns the number of rows that were added, and what became of each table's.
pub async fn run(
    request: &Request,
    backup: &Arc<BackupReader>,
    source: &Database,
    name: &str,
    mask: Option<&DatabaseMask>,
    tracker: &Tracker,
) -> Result<(i64, Vec<String>)> {
    let fetching = Contents::fetch(backup, source, request, mask);
    let work = MissingRows {
        contents: tracker.unless_stopped(fetching).await?,
        tracker,
        changes: Mutex::default(),
    };
    let rows = live_rows::in_one_transaction(request, name, &work, tracker).await?;
    let changes = std::mem::take(&mut *lock(&work.changes));
    Ok((rows, changes))
}

struct MissingRows<'a> {
    contents: Contents<'a>,
    tracker: &'a Tracker,
    changes: Mutex<Vec<String>>,
}

impl RowWork for MissingRows<'_> {
    fn run<'a>(&'a self, session: &'a Arc<Session>) -> LocalBoxFuture<'a, Result<i64>> {
        Box::pin(self.add(session))
    }
}

impl MissingRows<'_> {
    async fn add(&self, session: &Arc<Session>) -> Result<i64> {
        if let Some(locale) = &self.contents.database.lc_monetary {
            set_lc_monetary(session, locale).await?;
        }
        self.tracker.reset();
        self.tracker.step("looking for missing rows");
        let mut rows = LiveRows::begin(session, &[], self.tracker).await?;
        let sources = Sources::find(session, &self.contents).await?;
        for (cause, hint) in &sources.obstacles {
            self.refuse_or_warn(cause.clone(), hint)?;
        }
        let mut loaders = self.load_the_chosen(&mut rows, &sources).await?;
        if self.contents.options.with_children {
            self.load_the_children(&mut rows, &sources, &mut loaders)
                .await?;
        }
        rows.survey().await?;
        let (tallies, tense) = if self.contents.options.plan {
            (rows.predict().await?, Tense::Plan)
        } else {
            (self.insert(&rows).await?, Tense::Done)
        };
        let mut changes = Vec::from_iter(tallies.iter().map(|tally| tally.sentence(tense)));
        if changes.is_empty() {
            changes.push("No such row is missing.".into());
        }
        *lock(&self.changes) = changes;
        Ok(tallies.iter().map(|tally| tally.changed).sum())
    }

    async fn load_the_chosen<'s>(
        &'s self,
        rows: &mut LiveRows<'_>,
        sources: &'s Sources<'s>,
    ) -> Result<BTreeMap<u32, Loader<'s>>> {
        let conditions = &self.contents.options.conditions;
        let mut loaders = BTreeMap::new();
        let mut matching = 0;
        for &oid in &sources.chosen_tables() {
            let mut loader = self.loader(rows, sources, oid).await?;
            let table = loader.batch.table.clone();
            if table.key().is_none() {
                let cause = format!(
                    "table {} has no primary key, so nothing tells which rows it lacks",
                    table.name
                );
                self.refuse_or_warn(cause, "get all its rows with --table T --into NAME")?;
                continue;
            }
            wanted::refuse_masked_columns(&table, conditions, loader.parts)?;
            let wanted = Wanted::with_values(rows.session, &table, conditions).await?;
            matching += loader
                .load(rows.session, &wanted, |source| source.is_chosen)
                .await?
                .matching;
            if loader.has_other_masks(rows.session).await? {
                return Err(has_other_masks(&table));
            }
            loaders.insert(oid, loader);
        }
        if matching == 0 && !conditions.is_empty() {
            return Err(Failure::new(
                Reason::NoMatch,
                "the backup has no row with those values",
                "check the values; if the row is newer or was lost earlier, choose another backup",
            ));
        }
        Ok(loaders)
    }

    /// A table is read again whenever one of its parents has gained rows.
    async fn load_the_children<'s>(
        &'s self,
        rows: &mut LiveRows<'_>,
        sources: &'s Sources<'s>,
        loaders: &mut BTreeMap<u32, Loader<'s>>,
    ) -> Result<()> {
        if self.contents.backup.manifest.partial {
            self.tracker
                .warn("the backup is partial, so it may lack some children".into());
        }
        let mut grown = BTreeSet::from_iter(
            loaders
                .iter()
                .filter(|(_, one)| one.rows > 0)
                .map(|(oid, _)| *oid),
        );
        while !grown.is_empty() {
            let keys = rows
                .foreign_keys
                .iter()
                .filter(|key| grown.contains(&key.parent));
            let children = BTreeSet::from_iter(keys.map(|key| key.child));
            grown.clear();
            for oid in children {
                if let Some(name) = sources.without_rows.get(&oid) {
                    let cause =
                        format!("the backup has none of the rows of {name}, which may be children");
                    self.refuse_or_warn(cause, "choose another backup")?;
                }
                if !sources.has(oid) {
                    continue;
                }
                let mut loader = match loaders.remove(&oid) {
                    Some(loader) => loader,
                    None => self.loader(rows, sources, oid).await?,
                };
                let table = &loader.batch.table;
                let has_rows = |parent: u32| {
                    loaders.get(&parent).is_some_and(|one| one.rows > 0) || parent == oid
                };
                let may_be_there = |key: &ForeignKey| {
                    key.child == oid && key.orphans_children && has_rows(key.parent)
                };
                if table.key().is_none() && rows.foreign_keys.iter().any(may_be_there) {
                    let cause = format!(
                        "table {} has no primary key, and keeps the children of a deleted row, \
                         so they would be there twice",
                        table.name
                    );
                    self.refuse_or_warn(cause, "leave out --with-children")?;
                    continue;
                }
                let wanted = Wanted::children(rows, &loader.batch.table);
                if loader.load(rows.session, &wanted, |_| true).await?.missing > 0 {
                    grown.insert(oid);
                }
                loaders.insert(oid, loader);
            }
        }
        Ok(())
    }

    async fn loader<'s>(
        &'s self,
        rows: &mut LiveRows<'_>,
        sources: &'s Sources<'s>,
        oid: u32,
    ) -> Result<Loader<'s>> {
        let Some(mut table) = Table::lock_and_read(rows.session, oid).await? else {
            return Err(Failure::new(
                Reason::ConcurrentChange,
                "a table was dropped meanwhile",
                "try again",
            ));
        };
        let parts = sources.of(oid);
        let is_in_the_backup = |name: &String| parts.iter().all(|part| part.columns.contains(name));
        let mut gone = Vec::from_iter(parts.iter().take(1).flat_map(|part| &part.columns));
        gone.retain(|name| table.column(name).is_none());
        if !gone.is_empty() {
            self.tracker.warn(format!(
                "table {} no longer has the columns {}, so their values are left out",
                table.name,
                text::some_quoted(gone)
            ));
        }
        table
            .columns
            .retain(|column| is_in_the_backup(&column.name));
        let batch = rows.add(&Arc::new(table), Action::Insert).await?;
        Ok(Loader {
            contents: &self.contents,
            tracker: self.tracker,
            batch,
            parts,
            rows: 0,
            has_a_live_key: false,
        })
    }

    async fn insert(&self, rows: &LiveRows<'_>) -> Result<Vec<Tally>> {
        let hint = "add the tables of their parents with --table, or narrow them with --where";
        let (tallies, refusal) = rows.apply().await.map_err(|failure| match failure.reason {
            Reason::CannotUndo => Failure::new(Reason::DatabaseError, failure.cause, hint),
            _ => failure,
        })?;
        for tally in tallies.iter().filter(|tally| tally.stay > 0) {
            let why = refusal
                .as_deref()
                .unwrap_or("another row has just taken its key");
            let cause = format!(
                "{} of {} cannot be added: {why}",
                text::count(tally.stay, "row"),
                tally.table
            );
            self.refuse_or_warn(cause, hint)?;
        }
        for batch in &rows.batches {
            rows.move_sequences_past(batch).await?;
        }
        Ok(tallies)
    }

    fn refuse_or_warn(&self, cause: String, hint: &str) -> Result<()> {
        if !self.contents.options.keep_going {
            let hint = format!("{hint}; to add all other rows, use --keep-going");
            return Err(Failure::new(
                Reason::DatabaseError,
                format!("{cause}; nothing was changed"),
                hint,
            ));
        }
        self.tracker.warn(cause);
        Ok(())
    }
}

fn has_other_masks(table: &Table) -> Failure {
    Failure::new(
        Reason::MaskRejected,
        format!(
            "the key of {} is masked, and no live row has one of the backup's, so all its rows would \
             be added a second time; nothing was changed",
            table.name
        ),
        "the live rows came from another backup, or with other rules or another key; get the backup's \
         rows beside them with --table T --into NAME",
    )
}
