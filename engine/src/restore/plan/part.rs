//! The plan: which entries are restored, in which way, and what the user must be told.

use std::collections::BTreeSet;

use pg_core::options::RestoreOptions;
use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::outline::{Ids, Outline, PartRequest, TABLES};
use pg_repository::format::toc::{Entry, Toc};

use super::addition::Addition;
use super::choice::Choice;
use super::names::Name;
use super::selection::Selection;
use super::table_copy::TableCopy;
use super::target::Target;
use super::{extensions, order};

/// What was found out about the backup and the target.
pub struct Facts {
    pub target: Target,
    /// The name of the target database.
    pub database: String,
    pub holds_unfinished_restore: bool,
    /// Those of [`Choice::relations_to_create`] that the target has.
    pub existing: BTreeSet<Name>,
    /// The entries of the extensions that the target has.
    pub installed: Ids,
    /// Those that it could install.
    pub available: Ids,
    pub backup_has_large_objects: bool,
}

#[derive(Debug)]
pub struct Plan {
    pub selection: Selection,
    pub work: Work,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub enum Work {
    /// Fill a database that holds nothing else.
    Build,
    /// Add to a live database.
    Add(Box<Addition>),
}

impl Plan {
    pub fn whole(toc: &Toc, options: &RestoreOptions) -> Self {
        let mut selection = Selection::whole(options);
        selection.leave_out(extensions::for_later(toc, options));
        let plan = Self {
            selection,
            work: Work::Build,
            warnings: Vec::new(),
        };
        plan.without_excluded_extensions(toc, options)
    }

    pub fn leave_out(&mut self, entries: &Ids) {
        if let Work::Add(addition) = &mut self.work {
            addition.order.remove(entries);
        }
        self.selection.leave_out(entries.clone());
    }

    fn without_excluded_extensions(mut self, toc: &Toc, options: &RestoreOptions) -> Self {
        let names = &options.exclude_extensions;
        if !names.is_empty() {
            let (entries, warnings) = extensions::excluded(toc, &Outline::new(toc), names);
            self.leave_out(&entries);
            self.warnings.extend(warnings);
        }
        self
    }

    pub fn part(
        toc: &Toc,
        outline: &Outline,
        choice: &Choice,
        facts: &Facts,
        options: &RestoreOptions,
    ) -> Result<Self> {
        if facts.holds_unfinished_restore {
            return Err(Failure::new(
                Reason::TargetBusy,
                format!("database {:?} holds an unfinished restore", facts.database),
                "run that one again, or name another database",
            ));
        }
        let mut planner = Planner {
            toc,
            outline,
            choice,
            facts,
            options,
            warnings: Vec::new(),
        };
        planner.warn_of(
            &choice.hypertables,
            "left out, because TimescaleDB's tables come only with a whole database",
        );
        let plan = match (facts.target, &choice.copy) {
            (Target::Live, Some(copy)) => planner.copy_table(copy),
            (Target::Live, None) => planner.add_missing(),
            (_, None) => planner.build_part(),
            (_, Some(_)) => Err(Failure::new(
                Reason::DatabaseNotFound,
                format!(
                    "there is no database {:?} to put the table in",
                    facts.database
                ),
                "name one that exists, or leave out --into",
            )),
        };
        Ok(plan?.without_excluded_extensions(toc, options))
    }
}

struct Planner<'a> {
    toc: &'a Toc,
    outline: &'a Outline<'a>,
    choice: &'a Choice,
    facts: &'a Facts,
    options: &'a RestoreOptions,
    warnings: Vec<String>,
}

impl Planner<'_> {
    /// A new database with the chosen relations, and what they need.
    fn build_part(mut self) -> Result<Plan> {
        let chosen = &self.all_chosen() | &self.choice.read_tables();
        self.check_for_rows(&chosen)?;
        self.warn_of(
            &self.choice.read_tables(),
            "restored too, because generated columns read them",
        );
        if self.facts.backup_has_large_objects {
            self.warnings
                .push("large objects come only with a whole database".into());
        }
        let (optional, _) = self.optional_objects(&self.outline.dependents(&chosen));
        let part = self.outline.part(&PartRequest {
            chosen,
            optional,
            ..Default::default()
        });
        self.warn_of(
            &part.left_out,
            "not restored, because they depend on other tables",
        );
        self.warn_of(
            &part.hollow,
            "made without their rows, since others need them",
        );
        Ok(Plan {
            selection: self.select(&part.objects, &part.hollow),
            work: Work::Build,
            warnings: self.warnings,
        })
    }

    /// The chosen relations that a live database lacks, and what a CASCADE dropped with them.
    fn add_missing(mut self) -> Result<Plan> {
        let outline = self.outline;
        let required = self.missing_relations()?;
        self.check_for_rows(&required)?;
        let dependents = outline.dependents(&required);
        let (mut optional, publications) = self.optional_objects(&dependents);
        optional.extend(self.lost_extensions());
        self.warn_of(&publications, "not put back into their publications");

        let objects = outline.with_all_needs(&(&required | &optional), |id| outline.is_table(id));
        // An extension in a live database has its own rows.
        let installed = &objects & &self.facts.installed;
        let selection = self.select(&objects, &installed);
        self.warn_of_extension_rows(&installed);

        let is_live = |table: &i32| !required.contains(table);
        let mut joining = required.clone();
        joining.retain(|&table| outline.parents(table).iter().any(is_live));
        let addition = Addition {
            order: order::for_addition(self.toc, outline, &selection, &joining),
            required,
            optional,
            dependents,
            joining,
            schema_members: self.choice.schema_members.clone(),
            installed,
            copy: None,
        };
        Ok(Plan {
            selection,
            work: Work::Add(Box::new(addition)),
            warnings: self.warnings,
        })
    }

    /// One table's rows, in a new table of a live database.
    fn copy_table(mut self, copy: &TableCopy) -> Result<Plan> {
        let chosen = self.all_chosen();
        self.check_for_rows(&chosen)?;
        if self.facts.existing.contains(&copy.name) {
            return Err(self.table_exists(&copy.name, "give --into another name"));
        }
        let inheriting = &self.outline.with_children(&chosen, false) - &chosen;
        self.warn_of(&inheriting, "the rows of its children are not included");
        self.warn_of(
            &self.outline.read_by_generated_columns(&chosen),
            "generated columns are computed again, from the live rows of",
        );
        let selection = Selection::part(copy.entries(self.toc, self.outline), self.options);
        let addition = Addition {
            order: order::for_addition(self.toc, self.outline, &selection, &Ids::new()),
            installed: self.facts.installed.clone(),
            copy: Some(copy.clone()),
            ..Default::default()
        };
        Ok(Plan {
            selection,
            work: Work::Add(Box::new(addition)),
            warnings: self.warnings,
        })
    }

    fn all_chosen(&self) -> Ids {
        self.choice.relations.keys().copied().collect()
    }

    /// A relation that `--table` names must be missing. Any other is left as it is if it exists.
    fn missing_relations(&mut self) -> Result<Ids> {
        let mut missing = Ids::new();
        let mut still_there = Vec::new();
        for (id, name) in &self.choice.relations {
            if !self.facts.existing.contains(name) {
                missing.insert(*id);
            } else if self.choice.named.contains(id) {
                let hint = format!(
                    "put the backup's rows beside it with --into {name}_restored, or in a new \
                     database with --database NAME"
                );
                return Err(self.table_exists(name, &hint));
            } else {
                still_there.push(name.to_string());
            }
        }
        if !still_there.is_empty() {
            let names = text::some_of(&still_there);
            self.warnings.push(format!(
                "these tables already exist, so they are not restored: {names}"
            ));
        }
        let read = self.outline.read_by_generated_columns(&missing);
        let is_lost = |id: &i32| {
            let name = self.choice.read.get(id);
            name.is_some_and(|name| !self.facts.existing.contains(name))
        };
        let (lost, live): (Ids, Ids) = read.into_iter().partition(is_lost);
        self.warn_of(&lost, "restored too, because generated columns read them");
        self.warn_of(
            &live,
            "generated columns are computed again, from the live rows of",
        );
        Ok(&missing | &lost)
    }

    /// The extensions that were in the chosen schemas, or that the objects there need.
    fn lost_extensions(&self) -> Ids {
        let needed = self
            .outline
            .with_needs(&self.choice.schema_members, |_| false);
        let mut lost = &self.facts.available - &self.facts.installed;
        lost.retain(|id| {
            let schema = extensions::schema_of(self.outline.entry(*id));
            needed.contains(id)
                || schema.is_some_and(|schema| self.choice.schemas.contains(&schema))
        });
        lost
    }

    fn warn_of_extension_rows(&mut self, installed: &Ids) {
        let is_rows = |entry: &&Entry| entry.is("TABLE DATA") && entry.has_data;
        let rows = self.toc.entries.iter().filter(is_rows);
        let with_rows: Ids = rows.map(|entry| self.outline.head(entry.id)).collect();
        self.warn_of(
            &(&with_rows & installed),
            "these keep the rows that their own tables have now, and not the backup's",
        );
    }

    fn table_exists(&self, table: &Name, hint: &str) -> Failure {
        let cause = format!(
            "table {:?} exists in database {:?}, and its rows are never overwritten",
            table.to_string(),
            self.facts.database
        );
        Failure::new(Reason::TargetNotEmpty, cause, hint)
    }

    /// A filter may have left a table's rows out of the backup. That is a failure for a table that
    /// `--table` names, and a warning for any other.
    fn check_for_rows(&mut self, tables: &Ids) -> Result<()> {
        if self.options.schema_only {
            return Ok(());
        }
        let without_rows = self.outline.rowless(tables);
        let named = self.outline.with_children(&self.choice.named, true);
        if !without_rows.is_disjoint(&named) {
            let names = self.outline.labels(&without_rows);
            return Err(Failure::new(
                Reason::NoMatch,
                format!("the backup has only the definition of {names}, and none of its rows"),
                "choose another backup, or add --schema-only",
            ));
        }
        self.warn_of(&without_rows, "the backup has none of the rows of");
        Ok(())
    }

    /// Returns the objects to restore if that is possible, and the publication entries that are
    /// left out. Subscribers have the table's rows already, and would be sent them again.
    fn optional_objects(&self, dependents: &Ids) -> (Ids, Ids) {
        let mut optional = Ids::new();
        let mut publications = Ids::new();
        for &id in dependents.union(&self.choice.schema_members) {
            let entry = self.outline.entry(id);
            if entry.kind().starts_with(b"PUBLICATION") {
                publications.insert(id);
            } else if !entry.is_any(TABLES) {
                optional.insert(id);
            }
        }
        (optional, publications)
    }

    /// Every entry of these objects, apart from the rows of those in `without_rows`. TimescaleDB's
    /// rows describe its tables, which no part has.
    fn select(&mut self, objects: &Ids, without_rows: &Ids) -> Selection {
        let of_pg_cron = extensions::of_pg_cron(self.toc, self.outline);
        self.warn_of(
            &(&(objects & &of_pg_cron) - &self.facts.installed),
            "left out, because its jobs come only with a whole database",
        );
        let timescale = extensions::find(self.toc, extensions::TIMESCALE).map(|entry| entry.id);
        let is_wanted = |entry: &&Entry| {
            let head = self.outline.head(entry.id);
            let gets_no_rows = without_rows.contains(&head) || timescale == Some(head);
            let is_unwanted_rows = entry.is("TABLE DATA") && gets_no_rows;
            objects.contains(&head) && !is_unwanted_rows && !of_pg_cron.contains(&entry.id)
        };
        let wanted = self.toc.entries.iter().filter(is_wanted);
        Selection::part(wanted.map(|entry| entry.id).collect(), self.options)
    }

    fn warn_of(&mut self, objects: &Ids, message: &str) {
        if !objects.is_empty() {
            let labels = self.outline.labels(objects);
            self.warnings.push(format!("{message}: {labels}"));
        }
    }
}
