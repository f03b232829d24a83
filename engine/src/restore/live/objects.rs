//! Creates a backup's objects in a live database, one entry at a time.

use pg_core::{Failure, Reason, Result};
use pg_repository::format::outline::{Ids, Outline};
use pg_repository::format::toc::Entry;
use tokio_postgres::error::SqlState;

use super::attempt::attempt;
use super::{script, sequences};
use crate::postgres::Session;
use crate::postgres::errors::{self, Doing};
use crate::restore::context::Context;
use crate::restore::plan::{Addition, OnRefusal};

const DUPLICATE: [SqlState; 4] = [
    SqlState::DUPLICATE_TABLE,
    SqlState::DUPLICATE_OBJECT,
    SqlState::DUPLICATE_FUNCTION,
    SqlState::DUPLICATE_SCHEMA,
];

/// No backup creates the schema `public`. It records only how that schema differs from the one in a
/// new database, which these statements describe.
const PUBLIC_RIGHTS: &str =
    "GRANT USAGE ON SCHEMA public TO PUBLIC; ALTER SCHEMA public OWNER TO pg_database_owner";
const PUBLIC_RIGHTS_BEFORE_15: &str = "GRANT ALL ON SCHEMA public TO PUBLIC";
const PUBLIC_COMMENT: &str = "COMMENT ON SCHEMA public IS 'standard public schema'";

pub struct Objects<'a> {
    context: Context<'a>,
    session: &'a Session,
    addition: &'a Addition,
    outline: &'a Outline<'a>,
    tablespaces: Vec<String>,
    /// The objects that this restore has created, or fails without.
    created: Ids,
    /// The statements that attach partitions from before PostgreSQL 14, each with its entry.
    waiting_attachments: Vec<(&'a Entry, String)>,
}

impl<'a> Objects<'a> {
    pub async fn new(
        context: Context<'a>,
        addition: &'a Addition,
        outline: &'a Outline<'a>,
    ) -> Result<Self> {
        let session = &context.claim.session;
        Ok(Self {
            context,
            session,
            addition,
            outline,
            tablespaces: session.tablespaces().await?,
            created: addition.required.clone(),
            waiting_attachments: Vec::new(),
        })
    }

    pub async fn create_public_if_needed(&mut self) -> Result<()> {
        let is_in_public = |id: &i32| self.outline.entry(*id).schema() == b"public";
        if !self.addition.order.before_rows.iter().any(is_in_public) {
            return Ok(());
        }
        let refusal = attempt(self.session, "CREATE SCHEMA public").await?;
        if refusal.is_some() {
            return Ok(());
        }
        let rights = match self.context.contents.backup.manifest.server.major {
            ..15 => PUBLIC_RIGHTS_BEFORE_15,
            _ => PUBLIC_RIGHTS,
        };
        attempt(self.session, rights).await?;
        attempt(self.session, PUBLIC_COMMENT).await?;
        let about_public = self.outline.objects().filter(|one| is_about_public(one));
        self.created.extend(about_public.map(|entry| entry.id));
        Ok(())
    }

    pub async fn create(&mut self, entries: &[i32], step: &str) -> Result<()> {
        let tracker = self.context.tracker;
        tracker.step_of(step, entries.len());
        for &id in entries {
            tracker.item_done();
            self.create_one(self.outline.entry(id)).await?;
        }
        Ok(())
    }

    async fn create_one(&mut self, entry: &'a Entry) -> Result<()> {
        let head = self.outline.head(entry.id);
        let is_of_a_live_sequence = entry.is("SEQUENCE SET") && !self.created.contains(&head);
        if is_of_a_live_sequence && !self.addition.required.is_empty() {
            sequences::warn_if_behind(self.context, entry).await?;
        }
        if self.would_change_a_live_object(entry) || self.is_installed_extension(entry).await? {
            return Ok(());
        }
        let definition = self.definition(entry).await?;
        let script = script::for_entry(self.context, entry, &definition, &self.tablespaces).await?;
        let refusal = attempt(self.session, &script).await;
        match refusal.map_err(|failure| failure.within(&entry.label()))? {
            Some(error) => self.handle_refusal(entry, &error),
            None => {
                self.created.insert(head);
                Ok(())
            }
        }
    }

    /// True for a grant, comment or other part of an object that this restore did not create.
    fn would_change_a_live_object(&self, entry: &Entry) -> bool {
        let is_created = |id: &i32| self.created.contains(id);
        if entry.is("DEFAULT ACL") && !entry.dependencies.iter().any(is_created) {
            return true;
        }
        let head = self.outline.head(entry.id);
        let is_part_of_an_object = head != entry.id || is_about_public(entry);
        is_part_of_an_object && !is_created(&head)
    }

    /// An extension's statement has IF NOT EXISTS, so its success does not show that it is new.
    async fn is_installed_extension(&self, entry: &Entry) -> Result<bool> {
        if !entry.is("EXTENSION") {
            return Ok(false);
        }
        let query = "SELECT extname::text FROM pg_extension";
        let installed = self.session.texts(query, "list the extensions").await?;
        let contents = self.context.contents;
        Ok(installed.contains(&contents.text(self.session, entry.tag()).await?))
    }

    /// A partition is attached to a live parent only after its rows are loaded. Otherwise the
    /// parent's triggers would change those rows.
    async fn definition(&mut self, entry: &'a Entry) -> Result<String> {
        let contents = self.context.contents;
        let definition = contents.text(self.session, entry.definition()).await?;
        if !entry.is("TABLE") || !self.addition.joining.contains(&entry.id) {
            return Ok(definition);
        }
        let (definition, attach) = script::split_off_attach(&definition);
        if let Some(attach) = attach {
            self.waiting_attachments.push((entry, attach));
        }
        Ok(definition)
    }

    pub async fn attach_old_partitions(&self) -> Result<()> {
        for (entry, statement) in &self.waiting_attachments {
            let action = format!("attach {}", entry.label());
            self.session.batch_execute(statement).await.doing(&action)?;
        }
        Ok(())
    }

    fn handle_refusal(&self, entry: &Entry, error: &tokio_postgres::Error) -> Result<()> {
        let tracker = self.context.tracker;
        let label = entry.label();
        let head = self.outline.head(entry.id);
        let is_duplicate = error.code().is_some_and(|code| DUPLICATE.contains(code));
        match self.addition.on_refusal(entry.id, head, is_duplicate) {
            OnRefusal::Fail => {
                let failure = errors::failure(&format!("restore {label}"), error);
                if !is_duplicate {
                    return Err(failure);
                }
                let hint = "rename what has that name, or use --into NAME or --database NAME";
                return Err(Failure::new(Reason::TargetNotEmpty, failure.cause, hint));
            }
            OnRefusal::WarnStillThere => tracker.warn(format!(
                "{label} is still there, and so does not refer to the restored table"
            )),
            OnRefusal::WarnNotPutBack => {
                let cause = errors::words(error);
                tracker.warn(format!("could not put back {label}: {cause}"));
            }
            OnRefusal::Ignore => {}
        }
        Ok(())
    }

    pub fn has_created_any(&self, objects: &Ids) -> bool {
        !self.created.is_disjoint(objects)
    }

    /// The names, quoted for SQL, of what has been created of these kinds.
    pub async fn created_names(&self, kinds: &[&str]) -> Result<Vec<String>> {
        let is_created = |entry: &Entry| self.created.contains(&self.outline.head(entry.id));
        let ids: Ids = self
            .context
            .contents
            .entries()
            .filter(|entry| entry.is_any(kinds) && is_created(entry))
            .map(|entry| entry.id)
            .collect();
        self.names(&ids).await
    }

    /// The names of relations, quoted for SQL.
    pub async fn names(&self, relations: &Ids) -> Result<Vec<String>> {
        let contents = self.context.contents;
        let mut names = Vec::new();
        for &id in relations {
            let entry = self.outline.entry(id);
            names.push(contents.qualified_name(self.session, entry).await?);
        }
        Ok(names)
    }
}

/// True for the entry of the schema `public`, and for its grants and its comment.
fn is_about_public(entry: &Entry) -> bool {
    if entry.is("SCHEMA") {
        entry.tag() == b"public"
    } else {
        entry.tag() == b"SCHEMA public"
    }
}
