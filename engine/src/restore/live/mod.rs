//! Adding missing tables to a live database. It is one transaction, so all of it appears at once or nothing does, and
//! rows go only into tables that this transaction has made.

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::outline::{Ids, Outline, RELATIONS};
use pg_repository::format::toc::Entry;
use tokio_postgres::error::SqlState;

use super::attempt::attempt;
use super::beside::Beside;
use super::sequences::Sequences;
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};
use crate::restore::build::Builder;
use crate::restore::journal::Journal;
use crate::restore::load::{self, Load, Loader};
use crate::restore::schema::{TABLESPACES, is_ours_to_restore};
use crate::restore::target::BEGIN_DURABLY;

/// The application queues behind whatever we wait for, and must not go on waiting once we are gone.
const SET_UP: &str = "
    SET lock_timeout = '10s'; SET check_function_bodies = off;
    SELECT set_config(name, '2s', false) FROM pg_settings WHERE name = 'client_connection_check_interval'";
const DUPLICATE: [SqlState; 4] = [
    SqlState::DUPLICATE_TABLE,
    SqlState::DUPLICATE_OBJECT,
    SqlState::DUPLICATE_FUNCTION,
    SqlState::DUPLICATE_SCHEMA,
];
/// No backup makes the schema `public`. It has only how that differs from this, a new database's.
const PUBLIC: &str =
    "GRANT USAGE ON SCHEMA public TO PUBLIC; ALTER SCHEMA public OWNER TO pg_database_owner";
const OLD_PUBLIC: &str = "GRANT ALL ON SCHEMA public TO PUBLIC";
const DEFAULT_GRANTS: &str = "
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class c, aclexplode(relacl) WHERE c.oid IN (SELECT to_regclass(unnest($1::text[]))) AND grantee <> relowner";
const PUBLICATIONS: &str = "
    SELECT DISTINCT pubname::text FROM pg_publication_tables
    WHERE (schemaname, tablename) IN (SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                                      WHERE c.oid IN (SELECT to_regclass(unnest($1::text[]))))";
const NEW_TABLE: &str = "SELECT coalesce(to_regclass($1)::oid, (SELECT oid FROM pg_database WHERE datname = current_database()))";

#[derive(Default)]
pub struct Addition {
    /// These are missing, and must come back whole.
    pub chosen: Ids,
    /// These come back if they are missing and can. Whatever else is in the part is made if it can be, as others need it.
    pub optional: Ids,
    /// Those of them that rest on the chosen ones.
    pub dependents: Ids,
    pub beside: Option<Beside>,
}

struct Adding<'a> {
    addition: &'a Addition,
    builder: &'a Builder<'a>,
    session: &'a Session,
    outline: Outline<'a>,
    made: Ids,
    tablespaces: Vec<String>,
}

impl Addition {
    pub async fn add(&self, builder: &Builder<'_>, journal: &Journal) -> Result<()> {
        let (session, outline) = (&builder.target.session, Outline::new(&builder.contents.toc));
        let tablespaces = session.texts(TABLESPACES, "list the tablespaces").await?;
        let mut adding = Adding {
            addition: self,
            builder,
            session,
            outline,
            made: self.chosen.clone(),
            tablespaces,
        };
        builder
            .tracker
            .unless_stopped(Box::pin(adding.all_but_the_commit(journal)))
            .await?;
        builder.tracker.step("finishing");
        session
            .batch_execute("COMMIT")
            .await
            .doing("finish the restore")
    }
}

impl<'a> Adding<'a> {
    async fn all_but_the_commit(&mut self, journal: &Journal) -> Result<()> {
        let (
            Builder {
                archive,
                contents,
                target,
                tracker,
                ..
            },
            session,
        ) = (self.builder, self.session);
        let (loads, action) = (self.loads().await?, "begin the restore");
        session
            .batch_execute(&format!("{SET_UP}; {BEGIN_DURABLY}"))
            .await
            .doing(action)?;
        if let Some(locale) = &contents.database.lc_monetary {
            session
                .execute("SELECT set_config('lc_monetary', $1, false)", &[locale])
                .await
                .doing("set lc_monetary")?;
        }
        for entry in contents
            .toc
            .entries
            .iter()
            .filter(|entry| entry.is("STDSTRINGS"))
        {
            session
                .batch_execute(&contents.text(session, entry.definition()).await?)
                .await
                .doing(action)?;
        }
        // What locks a live table comes last. A partition that has its indexes is attached at once.
        let (mut early, mut late, mut last) = (Vec::new(), Vec::new(), Vec::new());
        for (entry, is_early) in contents
            .toc
            .with_sections()
            .filter(|(entry, _)| contents.takes(entry) && is_ours_to_restore(entry, false))
        {
            let head = self.outline.entry(self.outline.head(entry.id));
            match self.joins_a_live_table(head.id) {
                true if entry.is("INDEX ATTACH") => {}
                true if entry.is("TABLE ATTACH") => last.push(entry),
                _ if head.is("FK CONSTRAINT") => last.push(entry),
                _ if is_early && !entry.is_grant() => early.push(entry),
                _ => late.push(entry),
            }
        }
        let is_in_public = early.iter().any(|entry| entry.schema() == b"public");
        if is_in_public && self.attempt("CREATE SCHEMA public").await?.is_none() {
            self.attempt(if archive.manifest.server.major < 15 {
                OLD_PUBLIC
            } else {
                PUBLIC
            })
            .await?;
            self.attempt("COMMENT ON SCHEMA public IS 'standard public schema'")
                .await?;
            self.made.extend(
                self.outline
                    .objects()
                    .filter(|entry| is_of_public(entry))
                    .map(|entry| entry.id),
            );
        }
        self.run(&early, "creating the schema").await?;
        let tables = self.new_tables().await?;
        if tables.is_empty() && self.made.is_disjoint(&self.addition.optional) {
            let cause = format!(
                "database {:?} has all of those tables, and their rows are never overwritten",
                target.name
            );
            return Err(Failure::new(
                Reason::TargetNotEmpty,
                cause,
                "use --table T --into NAME, or --database NAME",
            ));
        }
        self.look_after(&tables).await?;
        let witness = session
            .query_one(NEW_TABLE, &[&tables.first()])
            .await
            .doing(action)?
            .get(0);
        journal
            .note(session, contents.commit(&target.name, witness))
            .await?;
        Loader {
            archive,
            contents,
            tracker,
            is_marked: false,
        }
        .all(loads, std::slice::from_ref(&target.session))
        .await?;
        self.run(&late, "building indexes and constraints").await?;
        let sequences = self.new_sequences().await?;
        self.sequences()
            .move_past_live_values(&sequences, &tables)
            .await?;
        if archive.manifest.partial && !sequences.is_empty() {
            tracker.warn(format!(
                "the backup does not know the tables that its filter left out; if any of them holds values of {}, \
                 move the sequence past those with setval before new rows are written",
                text::some_of(&sequences)
            ));
        }
        tracker.step("analyzing");
        for table in &tables {
            self.attempt(&format!("ANALYZE {table}")).await?;
        }
        for entry in early {
            if let Some(attach) = self.definition(entry).await?.1 {
                session
                    .batch_execute(&attach)
                    .await
                    .doing(&format!("attach {}", entry.label()))?;
            }
        }
        self.run(&last, "checking foreign keys").await
    }

    /// Before 14 a partition's own entry attaches it. To a live parent that must wait, or the parent's triggers would
    /// change its rows as they load. So this gives that statement apart.
    async fn definition(&self, entry: &Entry) -> Result<(String, Option<String>)> {
        let whole = self
            .builder
            .contents
            .text(self.session, entry.definition())
            .await?;
        let statements = if entry.is("TABLE") && self.joins_a_live_table(entry.id) {
            sql::statements(&whole)
        } else {
            Vec::new()
        };
        Ok(
            match statements
                .iter()
                .find(|statement| statement.position("ATTACH").is_some())
            {
                Some(attach) => (
                    whole.replacen(attach.text(), "", 1),
                    Some(attach.text().into()),
                ),
                None => (whole.clone(), None),
            },
        )
    }

    /// A live database does things of its own to each new relation.
    async fn look_after(&self, tables: &[String]) -> Result<()> {
        let (
            Builder {
                contents, tracker, ..
            },
            session,
            action,
        ) = (self.builder, self.session, "look at the new tables");
        let mut relations = tables.to_vec();
        for entry in contents
            .toc
            .entries
            .iter()
            .filter(|entry| entry.is_any(RELATIONS) || entry.is("SEQUENCE"))
        {
            if self.made.contains(&self.outline.head(entry.id)) {
                relations.push(self.name(entry).await?);
            }
        }
        for row in session
            .query(DEFAULT_GRANTS, &[&relations])
            .await
            .doing(action)?
            .iter()
            .filter(|_| !contents.options.no_acl)
        {
            session
                .batch_execute(row.get(0))
                .await
                .doing("take back the default privileges")?;
        }
        for row in session
            .query(PUBLICATIONS, &[&tables])
            .await
            .doing(action)?
        {
            let name: &str = row.get(0);
            tracker.warn(format!(
                "publication {name:?} sends the restored rows to its subscribers, which need the table, and empty"
            ));
        }
        Ok(())
    }

    fn sequences(&self) -> Sequences<'_> {
        Sequences {
            session: self.session,
            contents: self.builder.contents,
            tracker: self.builder.tracker,
        }
    }

    async fn new_sequences(&self) -> Result<Vec<String>> {
        let contents = self.builder.contents;
        let mut names = Vec::new();
        for entry in contents
            .toc
            .entries
            .iter()
            .filter(|entry| entry.is("SEQUENCE") && contents.takes(entry))
        {
            if self.made.contains(&self.outline.head(entry.id)) {
                names.push(self.name(entry).await?);
            }
        }
        Ok(names)
    }

    fn joins_a_live_table(&self, table: i32) -> bool {
        self.outline
            .parents(table)
            .iter()
            .any(|parent| !self.addition.chosen.contains(parent))
    }

    async fn name(&self, entry: &Entry) -> Result<String> {
        let text = |bytes| self.builder.contents.text(self.session, bytes);
        Ok(sql::qualified(
            &text(entry.schema()).await?,
            &text(entry.tag()).await?,
        ))
    }

    /// Makes the table of `--into`, if that is what is asked for.
    async fn new_tables(&self) -> Result<Vec<String>> {
        let mut tables = Vec::new();
        if let Some(Beside {
            schema,
            table,
            script,
        }) = &self.addition.beside
        {
            self.attempt(&format!("CREATE SCHEMA {}", sql::identifier(schema)))
                .await?;
            self.session
                .batch_execute(script)
                .await
                .doing(&format!("create table {table}"))?;
            tables.push(table.clone());
        }
        for &id in &self.addition.chosen {
            tables.push(self.name(self.outline.entry(id)).await?);
        }
        Ok(tables)
    }

    async fn loads(&self) -> Result<Vec<Load<'a>>> {
        let (mut loads, mut own) = (
            load::statements(self.builder.contents, self.session).await?,
            Vec::new(),
        );
        for &id in &self.addition.chosen {
            own.push(self.name(self.outline.entry(id)).await?);
        }
        for (table, statement) in &mut loads {
            let tokens = sql::statements(statement);
            let destination = tokens
                .first()
                .and_then(|copy| Some(sql::qualified(&copy.name(1)?, &copy.name(3)?)));
            if let Some(beside) = &self.addition.beside {
                let columns = Some(sql::copy_columns(statement))
                    .filter(|list| !list.is_empty())
                    .map(|list| format!("({list})"));
                *statement = format!(
                    "COPY {} {} FROM stdin",
                    beside.table,
                    columns.unwrap_or_default()
                );
            } else if !destination.is_some_and(|name| own.contains(&name)) {
                let cause = format!(
                    "the rows of {:?} can be loaded only through its parent, which has live rows",
                    table.label()
                );
                return Err(Failure::new(
                    Reason::TargetNotEmpty,
                    cause,
                    "put them beside it with --into NAME",
                ));
            }
        }
        Ok(loads)
    }

    async fn run(&mut self, entries: &[&Entry], step: &str) -> Result<()> {
        let tracker = self.builder.tracker;
        tracker.step_of(step, entries.len());
        for entry in entries {
            tracker.item_done();
            let head = self.outline.head(entry.id);
            let is_a_note = head != entry.id || is_of_public(entry);
            if entry.is("SEQUENCE SET")
                && !self.made.contains(&head)
                && !self.addition.chosen.is_empty()
            {
                self.sequences()
                    .check_survivor(&self.name(entry).await?, entry)
                    .await?;
            }
            let is_of_an_old_schema = entry.is("DEFAULT ACL")
                && !entry.dependencies.iter().any(|id| self.made.contains(id));
            if is_of_an_old_schema
                || is_a_note && !self.made.contains(&head)
                || self.is_there(entry).await?
            {
                continue;
            }
            let refusal = self.attempt(&self.script(entry).await?).await;
            let Some(error) = refusal.map_err(|failure| failure.within(&entry.label()))? else {
                self.made.insert(head);
                continue;
            };
            let is_duplicate = error.code().is_some_and(|code| DUPLICATE.contains(code));
            if self.addition.chosen.contains(&head) {
                let failure = errors::failure(&format!("restore {}", entry.label()), &error);
                let hint = "rename what has that name, or use --into NAME or --database NAME";
                return Err(if is_duplicate {
                    Failure::new(Reason::TargetNotEmpty, failure.cause, hint)
                } else {
                    failure
                });
            }
            if is_duplicate && self.addition.dependents.contains(&entry.id) {
                tracker.warn(format!(
                    "{} is still there, and so does not refer to the restored table",
                    entry.label()
                ));
            } else if !is_duplicate && (self.addition.optional.contains(&head) || head != entry.id)
            {
                tracker.warn(format!(
                    "could not put back {}: {}",
                    entry.label(),
                    errors::words(&error)
                ));
            }
        }
        Ok(())
    }

    /// The statement of an extension does not fail where it exists.
    async fn is_there(&self, entry: &Entry) -> Result<bool> {
        if !entry.is("EXTENSION") {
            return Ok(false);
        }
        let installed = self
            .session
            .texts(
                "SELECT extname::text FROM pg_extension",
                "list the extensions",
            )
            .await?;
        Ok(installed.contains(
            &self
                .builder
                .contents
                .text(self.session, entry.tag())
                .await?,
        ))
    }

    /// What pg_restore would send for an entry.
    async fn script(&self, entry: &Entry) -> Result<String> {
        let (contents, mut script) = (self.builder.contents, String::new());
        let text = |bytes| contents.text(self.session, bytes);
        let tablespace =
            Some(text(entry.tablespace()).await?).filter(|name| self.tablespaces.contains(name));
        script += &format!(
            "SET default_tablespace = {};",
            sql::literal(&tablespace.unwrap_or_default())
        );
        if !entry.access_method().is_empty() {
            script += &format!(
                "SET default_table_access_method = {};",
                sql::literal(&text(entry.access_method()).await?)
            );
        }
        script += &self.definition(entry).await?.0;
        if let Some(object) = ownable(entry, &text(entry.drop_statement()).await?)
            .filter(|_| !contents.options.no_owner)
        {
            script += &format!(
                "\nALTER {object} OWNER TO {};",
                sql::identifier(&text(entry.owner()).await?)
            );
        }
        Ok(script)
    }

    async fn attempt(&self, script: &str) -> Result<Option<tokio_postgres::Error>> {
        attempt(self.session, script).await
    }
}

/// How ALTER names an object that has an owner of its own. Its DROP statement names it the same way.
fn ownable<'a>(entry: &Entry, drop: &'a str) -> Option<&'a str> {
    let has_none = entry.owner().is_empty()
        || entry.is_any(&[
            "INDEX",
            "TRIGGER",
            "RULE",
            "POLICY",
            "EXTENSION",
            "CAST",
            "TRANSFORM",
        ]);
    Some(
        drop.trim_end()
            .strip_prefix("DROP ")?
            .strip_suffix(';')?
            .trim_end_matches(" CASCADE"),
    )
    .filter(|_| !has_none)
}

fn is_of_public(entry: &Entry) -> bool {
    entry.tag()
        == if entry.is("SCHEMA") {
            &b"public"[..]
        } else {
            b"SCHEMA public"
        }
}
