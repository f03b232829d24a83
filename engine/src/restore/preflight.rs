//! Finds what would fail, or come out differently, before any data moves.

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::manifest::Locale;

use super::claim::Claim;
use super::contents::Contents;
use super::plan::Target;
use super::targets::replace;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::tracker::Tracker;

const LOCALE: &str = "
    SELECT pg_encoding_to_char(encoding)::text AS encoding, datcollate::text, datctype::text
    FROM pg_database WHERE datname = current_database()";

pub async fn check(claim: &Claim, contents: &Contents<'_>, tracker: &Tracker) -> Result<()> {
    let manifest = &contents.backup.manifest;
    check_major(manifest.server.major, claim.session.major)?;
    check_extensions(&claim.session, contents).await?;
    if manifest.partial {
        tracker.warn("the backup is partial: a filter left out some of its tables or rows".into());
    }
    for warning in &contents.subscription_warnings {
        tracker.warn(warning.clone());
    }
    match claim.target {
        Target::New => Ok(()),
        Target::Replace => replace::warn_of_replication(claim, tracker).await,
        Target::Empty | Target::Live => {
            warn_of_another_locale(claim, &contents.database.locale, tracker).await
        }
    }
}

fn check_major(source: u32, target: u32) -> Result<()> {
    if target >= source {
        return Ok(());
    }
    Err(Failure::new(
        Reason::UnsupportedVersion,
        format!("the backup is of PostgreSQL {source}, and the target runs {target}"),
        format!("restore into PostgreSQL {source} or later"),
    ))
}

async fn check_extensions(session: &Session, contents: &Contents<'_>) -> Result<()> {
    let mut needed = Vec::new();
    for entry in contents.entries().filter(|entry| entry.is("EXTENSION")) {
        needed.push(contents.text(session, entry.tag()).await?);
    }
    if needed.is_empty() {
        return Ok(());
    }
    let query = "SELECT name::text FROM pg_available_extensions";
    let available = session.texts(query, "list the extensions").await?;
    needed.retain(|name| !available.contains(name));
    if needed.is_empty() {
        return Ok(());
    }
    let missing = text::some_of(&needed);
    Err(Failure::new(
        Reason::ExtensionMissing,
        format!("the target server lacks extensions that the backup needs: {missing}"),
        "install them on the server, or use an image that has them",
    ))
}

async fn warn_of_another_locale(claim: &Claim, source: &Locale, tracker: &Tracker) -> Result<()> {
    let row = claim
        .session
        .query_one(LOCALE, &[])
        .await
        .doing("read the database's locale")?;
    let target = Locale {
        encoding: row.get("encoding"),
        collate: row.get("datcollate"),
        ctype: row.get("datctype"),
    };
    if target != *source {
        tracker.warn(format!(
            "database {:?} has the encoding, collation and ctype {}, and the source had {}: text \
             may sort differently",
            claim.name,
            describe(&target),
            describe(source)
        ));
    }
    Ok(())
}

fn describe(locale: &Locale) -> String {
    let Locale {
        encoding,
        collate,
        ctype,
    } = locale;
    format!("{encoding}, {collate} and {ctype}")
}
