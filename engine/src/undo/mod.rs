//! Takes back one transaction.
//!
//! `accident` reads from the WAL what it did. A throwaway server is recovered to just before it. What
//! was dropped comes back by an ordinary restore from there, and `rows` and `columns` change the live
//! tables, all in one transaction.

mod accident;
mod columns;
mod masking;
mod rows;
mod source;
mod transfer;
mod versions;
mod work;

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::TimeDelta;
use pg_core::options::{DatabaseChoice, RestoreOptions};
use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::physical::Lsn;

use self::accident::{Accident, cannot_undo};
use self::work::Work;
use crate::as_of::Scratch;
use crate::as_of::needs::{self, Needs};
use crate::physical::events::{Effect, Transaction};
use crate::physical::recover::Until;
use crate::physical::throwaway::Readable;
use crate::postgres::{Server, Session, sql};
use crate::restore::live_rows::{self, RowWork};
use crate::restore::masking::Scope;
use crate::restore::{self, Restored};
use crate::tracker::Tracker;

pub struct Request {
    /// Its source has the archive. Of its options, only `plan` counts.
    pub restore: restore::Request,
    /// The position of the transaction's commit.
    pub commit: Lsn,
    /// The failure if it would change a table that exists, and that is not allowed.
    pub if_rows_change: Option<Failure>,
    /// The start of the command that restores from the same archive, for hints.
    pub restore_command: String,
}

pub struct Undone {
    pub restored: Restored,
    pub summary: String,
}

pub async fn run(request: Request, scratch: &Scratch, tracker: &Arc<Tracker>) -> Result<Undone> {
    let archive = request.restore.source.as_source();
    let reading = accident::read(
        &archive,
        request.commit,
        &request.restore.identities,
        tracker,
    );
    let accident = tracker.unless_stopped(Box::pin(reading)).await?;
    let is_plan = request.restore.options.plan;
    let other_way = other_way(&accident.transaction, &request.restore_command);
    let heading = accident.heading();
    tracker.say(&heading);
    let undoing = Box::pin(undo(request, accident, scratch, tracker)).await;
    let mut restored = undoing.map_err(|failure| match failure.reason {
        Reason::CannotUndo => Failure {
            cause: format!("{}; nothing was changed", failure.cause),
            ..failure.with_hint(other_way)
        },
        Reason::TargetNotEmpty => {
            failure.with_hint(format!("it is back already, or was made anew; {other_way}"))
        }
        Reason::DatabaseError | Reason::PermissionDenied => {
            let hint = format!("{}\nor else, {other_way}", failure.hint);
            failure.with_hint(hint)
        }
        _ => failure,
    })?;
    restored.changes.insert(0, heading);
    let summary = if is_plan {
        Restored::ONLY_A_PLAN.into()
    } else {
        format!(
            "restored {} in database {}{}",
            text::count(restored.rows, "row"),
            text::some_quoted(&restored.databases),
            if restored.is_masked { ", masked" } else { "" }
        )
    };
    Ok(Undone { restored, summary })
}

async fn undo(
    request: Request,
    mut accident: Accident,
    scratch: &Scratch,
    tracker: &Arc<Tracker>,
) -> Result<Restored> {
    accident.refuse_if_inexact()?;
    if let Some(refusal) = request
        .if_rows_change
        .filter(|_| accident.changes_live_tables())
    {
        return Err(refusal);
    }
    let database = accident.transaction.database.clone();
    let mut request = request.restore;
    if !accident.transaction.drops_database {
        tracker
            .unless_stopped(require_the_database(&request.server, &database))
            .await?;
    }
    request.options = options_for_what_was_dropped(&accident.transaction, request.options.plan);
    request.databases = DatabaseChoice {
        all: false,
        source: Some(database.clone()),
        target: Some(database.clone()),
    };

    let files = async |readable: &Readable| {
        let mut needs = needs_of_restore(readable, &accident.transaction, &request.options).await?;
        if let Some(tables) = &mut needs.tables {
            let session = needs::open(&readable.server, &database).await?;
            tables.extend(needs::with_relatives(&session, accident.tables_to_read(), false).await?);
        }
        needs.files(&readable.server).await
    };
    let until = Until::Before(accident.transaction.harm_begins);
    let readable = scratch.recover(&request, until, files, tracker).await?;
    accident.warn_of_what_stays(tracker);

    let mut needs = None;
    if accident.transaction.drops_database || request.options.is_part() {
        let finding = needs_of_restore(&readable, &accident.transaction, &request.options);
        needs = Some(tracker.unless_stopped(finding).await?);
    }
    let scope = if accident.transaction.drops_database {
        Scope::Moment
    } else {
        Scope::SomeTables
    };
    request.mask = request.mask.map(|mask| mask.for_scope(scope));
    let dropped = masking::dropped_tables(&accident.transaction);
    let mut work = None;
    if accident.changes_live_tables() {
        let preparing = Work::prepare(&mut accident, &readable, request.options.plan, tracker);
        work = Some(tracker.unless_stopped(Box::pin(preparing)).await?);
    }
    let is_masked = request.mask.is_some();
    if needs.is_some() || is_masked {
        // Masking rules are checked against a backup, even if that needs none of the rows.
        let only_the_schema = schema_of(&database);
        let wanted = needs.as_ref().unwrap_or(&only_the_schema);
        request.source = scratch
            .back_up(&readable, wanted, &request, tracker)
            .await?;
    }
    let mut restored = Restored {
        databases: vec![database.clone()],
        ..Default::default()
    };
    if is_masked {
        let checking = Box::pin(masking::check(&request, &database, tracker));
        let mask = tracker.unless_stopped(checking).await?;
        let mask = mask.ok_or_else(|| Failure::internal("the backup has no database"))?;
        masking::refuse_empty_tables(&mask, &dropped)?;
        restored.note_mask(&mask);
        if let Some(work) = &mut work {
            work.mask_with(mask);
        }
    }

    let row_work = work.as_ref().map(|work| work as &dyn RowWork);
    if let Some(work) = row_work.filter(|_| request.options.plan || needs.is_none()) {
        restored.rows = live_rows::in_one_transaction(&request, &database, work, tracker).await?;
    }
    if needs.is_some() {
        restored = Box::pin(restore::run_with(request, row_work, tracker)).await?;
    }
    restored
        .changes
        .extend(work.map(Work::into_changes).unwrap_or_default());
    Ok(restored)
}

/// A restore would create it, with only the tables that were dropped.
async fn require_the_database(server: &Server, name: &str) -> Result<()> {
    match Session::open(server, name).await {
        Err(failure) if failure.reason == Reason::DatabaseNotFound => Err(cannot_undo(format!(
            "database {name:?} has been dropped or renamed since"
        ))),
        result => result.map(drop),
    }
}

async fn needs_of_restore(
    readable: &Readable,
    transaction: &Transaction,
    options: &RestoreOptions,
) -> Result<Needs> {
    if transaction.drops_database || options.is_part() {
        let databases = vec![transaction.database.clone()];
        return Needs::of_options(&readable.server, databases, options).await;
    }
    Ok(schema_of(&transaction.database))
}

fn schema_of(database: &str) -> Needs {
    Needs {
        databases: vec![database.into()],
        tables: Some(BTreeSet::new()),
    }
}

fn options_for_what_was_dropped(transaction: &Transaction, plan: bool) -> RestoreOptions {
    let dropped = transaction
        .effects
        .iter()
        .filter(|one| one.effect == Effect::Dropped);
    RestoreOptions {
        tables: dropped
            .map(|one| sql::qualified(&one.table.schema, &one.table.name))
            .collect(),
        schemas: transaction
            .dropped_schemas
            .iter()
            .map(|name| sql::identifier(name))
            .collect(),
        plan,
        ..Default::default()
    }
}

/// The hint for when the undo cannot be done.
fn other_way(transaction: &Transaction, restore_command: &str) -> String {
    let before = (transaction.time - TimeDelta::microseconds(1)).format("%FT%T%.6fZ");
    let database = text::shell_word(&transaction.database);
    let Some(first) = transaction.effects.first() else {
        return format!(
            "to get the database under another name: {restore_command} --at TIME \
             --source-database {database} --database NAME, with a time before {before}"
        );
    };
    let table = text::shell_word(&first.root.label());
    let copy = text::shell_word(&sql::qualified(
        &first.root.schema,
        &format!("{}_before", text::clip(&first.root.name, 50)),
    ));
    format!(
        "to get the old rows beside the live ones: {restore_command} --at {before} \
         --source-database {database} --table {table} --into {copy}"
    )
}
