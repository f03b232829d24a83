//! Asks the target what a plan needs to know. This changes nothing.

use std::collections::BTreeSet;

use pg_core::Result;
use pg_repository::format::outline::{Ids, Outline, RELATIONS};

use super::claim::Claim;
use super::contents::Contents;
use super::mark;
use super::plan::{Choice, Facts, Name, Names, Plan, Target, extensions};
use crate::postgres::Session;
use crate::postgres::errors::Doing;

const EXISTING_RELATIONS: &str = "
    SELECT given.schema, given.name FROM unnest($1::text[], $2::text[]) AS given (schema, name)
    JOIN pg_namespace n ON n.nspname = given.schema::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = given.name::name";

const INSTALLED: &str = "SELECT extname::text FROM pg_extension";
const AVAILABLE: &str = "SELECT name::text FROM pg_available_extensions";

pub async fn plan(claim: &Claim, contents: &Contents<'_>) -> Result<Plan> {
    let options = contents.options;
    if !options.is_part() {
        return Ok(Plan::whole(&contents.toc, options));
    }
    let outline = Outline::new(&contents.toc);
    let names = decode_names(&claim.session, contents, &outline).await?;
    let choice = Choice::new(&outline, &names, options)?;
    let mut facts = Facts {
        target: claim.target,
        database: claim.name.clone(),
        holds_unfinished_restore: false,
        existing: BTreeSet::new(),
        installed: Ids::new(),
        available: Ids::new(),
        backup_has_large_objects: contents.database.large_objects.is_some(),
    };
    if claim.target == Target::Live {
        facts.holds_unfinished_restore = mark::exists(&claim.session).await?;
        facts.existing = existing(&claim.session, &choice.relations_to_create()).await?;
        facts.installed = extensions_of(&claim.session, contents, INSTALLED).await?;
        facts.available = extensions_of(&claim.session, contents, AVAILABLE).await?;
    }
    Plan::part(&contents.toc, &outline, &choice, &facts, options)
}

pub async fn decode_names(
    session: &Session,
    contents: &Contents<'_>,
    outline: &Outline<'_>,
) -> Result<Names> {
    let mut names = Names::default();
    for entry in outline.objects() {
        let schema = if entry.is("SCHEMA") {
            entry.tag()
        } else {
            entry.schema()
        };
        let schema = contents.text(session, schema).await?;
        names.add_to_schema(entry.id, &schema);
        if entry.is_any(RELATIONS) {
            let name = contents.text(session, entry.tag()).await?;
            names.add_relation(entry.id, Name { schema, name });
        }
    }
    Ok(names)
}

async fn extensions_of(session: &Session, contents: &Contents<'_>, query: &str) -> Result<Ids> {
    let names = session.texts(query, "list the extensions").await?;
    let entries = names
        .iter()
        .filter_map(|name| extensions::find(&contents.toc, name));
    Ok(entries.map(|entry| entry.id).collect())
}

async fn existing(session: &Session, relations: &[&Name]) -> Result<BTreeSet<Name>> {
    let schemas: Vec<_> = relations.iter().map(|one| &one.schema).collect();
    let names: Vec<_> = relations.iter().map(|one| &one.name).collect();
    let rows = session
        .query(EXISTING_RELATIONS, &[&schemas, &names])
        .await
        .doing("look for a table")?;
    Ok(rows
        .iter()
        .map(|row| Name::new(row.get("schema"), row.get("name")))
        .collect())
}
