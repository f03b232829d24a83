//! What can be known to fail, or to differ, before any data moves.

use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::manifest::{Locale, Manifest};

use super::contents::Contents;
use super::target::Target;
use crate::postgres::errors::Doing;
use crate::tracker::Tracker;

pub async fn check(
    target: &Target,
    manifest: &Manifest,
    contents: &Contents<'_>,
    tracker: &Tracker,
) -> Result<()> {
    let (from, to) = (manifest.server.major, target.session.major);
    if to < from {
        let cause = format!("the backup is of PostgreSQL {from}, and the target runs {to}");
        return Err(Failure::new(
            Reason::UnsupportedVersion,
            cause,
            format!("restore into PostgreSQL {from} or later"),
        ));
    }
    check_extensions(target, contents).await?;
    if manifest.partial {
        tracker.warn("the backup is partial: a filter left out some of its tables or rows".into());
    }
    contents
        .subscriptions
        .iter()
        .for_each(|warning| tracker.warn(warning.clone()));
    if target.replaces {
        super::replace::warn_of_replication(target, tracker).await?;
    }
    if target.exists {
        warn_of_another_locale(target, &contents.database.locale, tracker).await?;
    }
    Ok(())
}

async fn check_extensions(target: &Target, contents: &Contents<'_>) -> Result<()> {
    let mut needed = Vec::new();
    for entry in contents
        .toc
        .entries
        .iter()
        .filter(|entry| entry.is("EXTENSION") && contents.takes(entry))
    {
        needed.push(contents.text(&target.session, entry.tag()).await?);
    }
    if needed.is_empty() {
        return Ok(());
    }
    let available = target
        .session
        .texts(
            "SELECT name::text FROM pg_available_extensions",
            "list the extensions",
        )
        .await?;
    needed.retain(|name| !available.contains(name));
    if needed.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "the target server lacks extensions that the backup needs: {}",
        text::some_of(&needed)
    );
    Err(Failure::new(
        Reason::ExtensionMissing,
        cause,
        "install them on the server, or use an image that has them",
    ))
}

async fn warn_of_another_locale(target: &Target, source: &Locale, tracker: &Tracker) -> Result<()> {
    let query = "SELECT pg_encoding_to_char(encoding)::text, datcollate::text, datctype::text
                 FROM pg_database WHERE datname = current_database()";
    let row = target
        .session
        .query_one(query, &[])
        .await
        .doing("read the database's locale")?;
    let found = Locale {
        encoding: row.get(0),
        collate: row.get(1),
        ctype: row.get(2),
    };
    if found != *source {
        let words = |locale: &Locale| {
            format!(
                "{}, {} and {}",
                locale.encoding, locale.collate, locale.ctype
            )
        };
        tracker.warn(format!(
            "database {:?} has the encoding, collation and ctype {}, and the source had {}: text may sort differently",
            target.name,
            words(&found),
            words(source)
        ));
    }
    Ok(())
}
