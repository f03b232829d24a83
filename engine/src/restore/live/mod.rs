//! Adds missing objects to a live database. It is one transaction, so everything appears at once or
//! nothing does. Rows go only into tables that this transaction has created.

mod attempt;
mod loads;
mod new_tables;
mod objects;
mod references;
mod script;
mod sequences;

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::outline::{Outline, RELATIONS};

use self::attempt::attempt;
use self::objects::Objects;
use super::context::Context;
use super::journal::BEGIN_DURABLY;
use super::plan::Addition;
use super::rows;
use crate::postgres::errors::Doing;

const BEGIN: &str = "begin the restore";

/// The application queues behind any lock that we wait for, so the wait is bounded. The server also
/// checks that we are still there, if it can.
const SET_UP: &str = "
    SET lock_timeout = '10s'; SET check_function_bodies = off;
    SELECT set_config(name, '2s', false) FROM pg_settings
    WHERE name = 'client_connection_check_interval'";

/// The OID of the table `$1`, or of the database if no table is restored.
const WITNESS: &str = "
    SELECT coalesce(to_regclass($1)::oid,
                    (SELECT oid FROM pg_database WHERE datname = current_database()))";

pub async fn add(context: Context<'_>, addition: &Addition) -> Result<()> {
    let work = Box::pin(all_but_the_commit(context, addition));
    context.tracker.unless_stopped(work).await?;
    context.tracker.step("finishing");
    let session = &context.claim.session;
    session
        .batch_execute("COMMIT")
        .await
        .doing("finish the restore")
}

async fn all_but_the_commit(context: Context<'_>, addition: &Addition) -> Result<()> {
    let session = &context.claim.session;
    let order = &addition.order;
    let outline = Outline::new(&context.contents.toc);
    let mut objects = Objects::new(context, addition, &outline).await?;
    let required = objects.names(&addition.required).await?;
    let loads = loads::into_new_tables(context, addition, &required).await?;

    begin(context).await?;
    objects.create_public_if_needed().await?;
    objects
        .create(&order.before_rows, "creating the schema")
        .await?;
    let mut tables = required;
    if let Some(copy) = &addition.copy {
        new_tables::create_copy(context, &outline, copy).await?;
        tables.push(copy.name.in_sql());
    }
    if tables.is_empty() && !objects.has_created_any(&addition.optional) {
        return Err(nothing_is_missing(&context.claim.name));
    }
    let mut relations = tables.clone();
    relations.extend(objects.created_names(RELATIONS).await?);
    relations.extend(objects.created_names(&["SEQUENCE"]).await?);
    new_tables::revoke_default_privileges(context, &relations).await?;
    new_tables::warn_of_publications(context, &tables).await?;
    record_in_journal(context, tables.first()).await?;

    rows::load(context, loads, std::slice::from_ref(session)).await?;
    objects
        .create(&order.after_rows, "building indexes and constraints")
        .await?;
    let new_sequences = objects.created_names(&["SEQUENCE"]).await?;
    move_sequences(context, &new_sequences, &tables).await?;
    context.tracker.step("analyzing");
    for table in &tables {
        attempt(session, &format!("ANALYZE {table}")).await?;
    }
    objects.attach_old_partitions().await?;
    objects.create(&order.last, "checking foreign keys").await
}

async fn begin(context: Context<'_>) -> Result<()> {
    let session = &context.claim.session;
    let contents = context.contents;
    let script = format!("{SET_UP}; {BEGIN_DURABLY}");
    session.batch_execute(&script).await.doing(BEGIN)?;
    if let Some(locale) = &contents.database.lc_monetary {
        session
            .execute("SELECT set_config('lc_monetary', $1, false)", &[locale])
            .await
            .doing("set lc_monetary")?;
    }
    // This entry says how the other entries' string literals are to be read.
    let entries = &contents.toc.entries;
    if let Some(entry) = entries.iter().find(|entry| entry.is("STDSTRINGS")) {
        let setting = contents.text(session, entry.definition()).await?;
        session.batch_execute(&setting).await.doing(BEGIN)?;
    }
    Ok(())
}

fn nothing_is_missing(database: &str) -> Failure {
    Failure::new(
        Reason::TargetNotEmpty,
        format!(
            "database {database:?} has all of those tables, and their rows are never overwritten"
        ),
        "use --table T --into NAME, or --database NAME",
    )
}

async fn record_in_journal(context: Context<'_>, new_table: Option<&String>) -> Result<()> {
    let session = &context.claim.session;
    let row = session.query_one(WITNESS, &[&new_table]).await;
    let witness = row.doing(BEGIN)?.get(0);
    let commit = context.contents.commit(&context.claim.name, witness);
    context.journal.record(session, commit).await
}

async fn move_sequences(context: Context<'_>, names: &[String], tables: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    sequences::move_past_live_values(context, names, tables).await?;
    if context.contents.backup.manifest.partial {
        context.tracker.warn(format!(
            "the backup does not know the tables that its filter left out; if any of them holds \
             values of {}, move the sequence past those with setval before new rows are written",
            text::some_of(names)
        ));
    }
    Ok(())
}
