//! Adds missing objects to a live database. It is one transaction, so everything appears at once or
//! nothing does. Rows go only into tables that this transaction has created.

mod event_triggers;
mod loads;
mod members;
mod needs;
mod new_tables;
mod outcome;
mod public_schema;
mod references;
mod repairs;
mod sequences;

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::outline::Ids;

use super::context::Context;
use super::journal::BEGIN_DURABLY;
use super::objects::{Creator, Worker};
use super::plan::{Addition, Name, Step, StepMaker, order};
use super::rows::{Loaded, Loader};
use super::{default_privileges, environment, objects};
use crate::postgres::errors::Doing;

const BEGIN: &str = "begin the restore";
const BUILDING: &str = "building indexes and constraints";

/// The application queues behind any lock that we wait for, so the wait is bounded. The server also
/// checks that we are still there, if it can.
pub const SET_UP: &str = "
    SET lock_timeout = '10s';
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
    commit(context).await
}

/// Begins the transaction, in the claim's session.
pub async fn begin(context: Context<'_>) -> Result<Worker> {
    let session = &context.claim.session;
    environment::enter(context, session).await?;
    let script = format!("{SET_UP}; {BEGIN_DURABLY}");
    session.batch_execute(&script).await.doing(BEGIN)?;
    Ok(worker(context))
}

pub async fn commit(context: Context<'_>) -> Result<()> {
    // After an error, COMMIT alone would roll back in silence.
    let committing = context.claim.session.batch_execute("SELECT; COMMIT");
    committing.await.doing("finish the restore")
}

fn worker(context: Context<'_>) -> Worker {
    Worker {
        session: context.claim.session.clone(),
        is_in_transaction: true,
    }
}

async fn all_but_the_commit(context: Context<'_>, addition: &Addition) -> Result<()> {
    let order = &addition.order;
    let mut tables = names(context, &addition.required).await?;
    let loads = loads::into_new_tables(context, addition, &tables).await?;
    let mut adder = Adder {
        context,
        addition,
        maker: context.step_maker().await?,
        creator: Creator::new(context),
        worker: begin(context).await?,
        repairs: Ids::new(),
        repaired: Vec::new(),
        held_back: Vec::new(),
        with_own_privileges: Ids::new(),
    };

    let mut changed_rows = 0;
    if let Some(work) = context.row_work {
        changed_rows = work.run(&context.claim.session).await?;
    }
    let about_public = public_schema::create_if_needed(context, addition).await?;
    adder.creator.created.extend(about_public);
    let steps = addition.steps(&adder.maker, &order.before_rows);
    adder.create(steps, "creating the schema").await?;
    adder.stop_if_a_table_is_missing().await?;
    if let Some(copy) = &addition.copy {
        new_tables::create_copy(context, copy).await?;
        tables.push(copy.name.in_sql());
    }
    let copy = addition.copy.as_ref().map(|copy| &copy.name);
    adder.take_back_default_privileges(copy).await?;
    new_tables::warn_of_publications(context, &tables).await?;

    let workers = [adder.worker.clone()];
    let mut loader = Loader::new(context, &adder.creator, loads, Some(&tables));
    loader.load_most(&workers).await?;
    let mut loaded = loader.load_the_rest(&workers).await?;
    let (objects, rest) = order::split_at_grants(context.outline, &order.after_rows);
    let mut steps = std::mem::take(&mut loaded.dropped_checks);
    steps.extend(addition.steps(&adder.maker, &objects));
    adder.create(steps, BUILDING).await?;
    adder.take_back_default_privileges(None).await?;
    adder
        .create(addition.steps(&adder.maker, &rest), BUILDING)
        .await?;
    analyze(context, addition, &tables).await?;

    // From here on, the application may have to wait for our locks.
    let live_members = repairs::run(&mut adder).await?;
    adder.mind_the_sequences(&tables).await?;
    let steps = addition.last_steps(&adder.maker, &live_members);
    adder.create(steps, "checking foreign keys").await?;
    event_triggers::warn_of_changes(context, addition).await?;
    needs::warn_of_missing_tables(context, &adder.creator.created).await?;

    if tables.is_empty() && adder.creator.done.is_empty() {
        return Err(adder.nothing_is_missing().await);
    }
    adder.judge(loaded).await?;
    record_in_journal(context, tables.first(), changed_rows).await
}

struct Adder<'a> {
    context: Context<'a>,
    addition: &'a Addition,
    maker: StepMaker<'a>,
    creator: Creator<'a>,
    worker: Worker,
    /// The entries that `repairs` has tried, and the labels of what it has put back.
    repairs: Ids,
    repaired: Vec<String>,
    held_back: Vec<(Step, &'static str)>,
    /// The created entries that no longer have the database's default privileges.
    with_own_privileges: Ids,
}

impl Adder<'_> {
    async fn create(&mut self, steps: Vec<Step>, name_of_step: &str) -> Result<()> {
        let context = self.context;
        context.tracker.step_of(name_of_step, steps.len());
        self.creator.run(steps, &self.worker).await?;
        let required = &self.addition.required;
        let may_fall_back = |step: &Step| {
            context.contents.options.keep_going
                || required.contains(&context.outline.head(step.entry))
        };
        self.creator.settle(&self.worker, may_fall_back).await
    }

    async fn stop_if_a_table_is_missing(&self) -> Result<()> {
        let is_missing = |&table: &i32| self.creator.is_missing(table);
        if self.addition.required.iter().any(is_missing) {
            self.judge(Loaded::default()).await?;
        }
        Ok(())
    }

    /// Fails if the work must not be committed.
    async fn judge(&self, loaded: Loaded) -> Result<()> {
        let context = self.context;
        let mut outcome = outcome::of(self).await?;
        outcome.problems.extend(loaded.problems);
        objects::problems::report(&outcome, context.tracker, "put back");
        if let Some(objection) = outcome.objection(context.contents.options, context.claim.target) {
            return Err(objection);
        }
        context.tracker.objects.set_created(outcome.created);
        Ok(())
    }

    async fn nothing_is_missing(&self) -> Failure {
        let context = self.context;
        let outcome = match outcome::of(self).await {
            Ok(outcome) => outcome,
            Err(failure) => return failure,
        };
        objects::problems::report(&outcome, context.tracker, "put back");
        if !outcome.problems.is_empty() {
            let lacking = outcome.problems.iter().map(|one| &one.skipped.object);
            return Failure::new(
                Reason::DatabaseError,
                format!(
                    "database {:?} has all of those tables, and what else it lacks cannot be put \
                     back: {}",
                    context.claim.name,
                    text::some_of(&Vec::from_iter(lacking))
                ),
                "the warnings give the cause for each, and the log has its SQL",
            );
        }
        Failure::new(
            Reason::TargetNotEmpty,
            format!(
                "database {:?} has all of those tables, and their rows are never overwritten",
                context.claim.name
            ),
            "use --table T --into NAME, or --database NAME",
        )
    }

    fn created_of_kinds(&self, kinds: &[&str]) -> Ids {
        let mut created = self.creator.created.clone();
        created.retain(|&id| self.context.outline.entry(id).is_any(kinds));
        created
    }

    /// For the objects that have been created since the last call.
    async fn take_back_default_privileges(&mut self, copy: Option<&Name>) -> Result<()> {
        let new = &self.creator.created - &self.with_own_privileges;
        self.with_own_privileges.extend(&new);
        default_privileges::take_back(self.context, &self.worker.session, &new, copy).await
    }

    async fn mind_the_sequences(&self, tables: &[String]) -> Result<()> {
        let context = self.context;
        for &id in &self.addition.order.after_rows {
            let entry = context.outline.entry(id);
            let is_live = !self.creator.created.contains(&context.outline.head(id));
            if entry.is("SEQUENCE SET") && is_live && !self.addition.required.is_empty() {
                sequences::warn_if_behind(context, entry).await?;
            }
        }
        let created = names(context, &self.created_of_kinds(&["SEQUENCE"])).await?;
        if created.is_empty() {
            return Ok(());
        }
        sequences::move_past_live_values(context, &created, tables).await?;
        if context.contents.backup.manifest.partial {
            context.tracker.warn(format!(
                "the backup does not know the tables that its filter left out; if any of them holds \
                 values of {}, move the sequence past those with setval before new rows are written",
                text::some_of(&created)
            ));
        }
        Ok(())
    }
}

/// The names of relations, quoted for SQL.
async fn names(context: Context<'_>, relations: &Ids) -> Result<Vec<String>> {
    let session = &context.claim.session;
    let mut names = Vec::new();
    for &id in relations {
        let entry = context.outline.entry(id);
        names.push(context.contents.qualified_name(session, entry).await?);
    }
    Ok(names)
}

/// ANALYZE of a partitioned table covers its partitions.
async fn analyze(context: Context<'_>, addition: &Addition, tables: &[String]) -> Result<()> {
    context.tracker.step("analyzing");
    let outline = context.outline;
    let mut partitions = Ids::new();
    for &table in &addition.required {
        let has_parent = outline
            .parents(table)
            .iter()
            .any(|id| addition.required.contains(id));
        if !has_parent {
            partitions.extend(&outline.with_children(&[table].into(), true) - &[table].into());
        }
    }
    let roots = match addition.copy {
        Some(_) => tables.to_vec(),
        None => names(context, &(&addition.required - &partitions)).await?,
    };
    for table in roots {
        worker(context).attempt(&format!("ANALYZE {table}")).await?;
    }
    Ok(())
}

async fn record_in_journal(
    context: Context<'_>,
    new_table: Option<&String>,
    changed_rows: i64,
) -> Result<()> {
    let session = &context.claim.session;
    let row = session.query_one(WITNESS, &[&new_table]).await;
    let witness = row.doing(BEGIN)?.get(0);
    let mut commit = context.contents.commit(&context.claim.name, witness);
    commit.rows += changed_rows;
    context.journal.record(session, commit).await
}
