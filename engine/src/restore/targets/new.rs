//! A new database. It is built under a scratch name, and gets its own name only when it is whole.

use pg_core::{Failure, Reason, Result};
use pg_repository::format::malformed;
use pg_repository::format::toc::Entry;

use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};
use crate::reserved_names::is_our_name;
use crate::restore::claim::Claim;
use crate::restore::contents::Contents;
use crate::restore::plan::Target;
use crate::restore::{settings, subscriptions};

const OWN_ROLE: &str = "
    SELECT rolname::text, rolcreatedb OR rolsuper AS may_create
    FROM pg_roles WHERE rolname = current_user";

pub async fn check(claim: &Claim) -> Result<()> {
    let name = &claim.name;
    if is_our_name(name) {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            format!("names such as {name:?} are for unfinished restores and replaced databases"),
            "choose another",
        ));
    }
    let row = claim
        .session
        .query_one(OWN_ROLE, &[])
        .await
        .doing("read the role's rights")?;
    if row.get("may_create") {
        return Ok(());
    }
    let role: &str = row.get("rolname");
    if claim.target == Target::Replace {
        return Err(Failure::new(
            Reason::PermissionDenied,
            format!(
                "role {role:?} may not create databases, and so cannot build one beside {name:?}"
            ),
            format!("ALTER ROLE {} CREATEDB", sql::identifier(role)),
        ));
    }
    Err(Failure::new(
        Reason::PermissionDenied,
        format!("database {name:?} does not exist, and role {role:?} may not create databases"),
        format!(
            "have an admin run CREATE DATABASE {} OWNER {}, and restore again",
            sql::identifier(name),
            sql::identifier(role)
        ),
    ))
}

/// Creates the scratch database, in place of one that a killed restore left.
pub async fn create(claim: &Claim, contents: &Contents<'_>) -> Result<()> {
    let session = &claim.session;
    remove(claim).await?;
    let entries = &contents.toc.entries;
    let entry = entries.iter().find(|entry| entry.is("DATABASE"));
    let original = entry.map(Entry::definition).unwrap_or_default();
    let original = contents.text(session, original).await?;
    let tablespaces = session.tablespaces().await?;
    let statement = creation(
        &original,
        &claim.working_name(),
        session.major,
        &tablespaces,
    );
    let statement = statement.ok_or_else(|| malformed("toc.dat has no CREATE DATABASE"))?;
    if let Err(error) = session.batch_execute(&statement).await {
        let failure = errors::failure("create the database", &error);
        return Err(match failure.reason {
            Reason::DatabaseError => failure.with_hint(format!(
                "if the server lacks the source's locale, create an empty database {:?} yourself, \
                 and restore again",
                claim.name
            )),
            _ => failure,
        });
    }
    settings::set_owner_early(claim, contents).await
}

/// pg_dump's own CREATE DATABASE, which has the encoding and the locale, with another name.
fn creation(original: &str, name: &str, major: u32, tablespaces: &[String]) -> Option<String> {
    /// `CREATE DATABASE name` is three tokens.
    const FIRST_OPTION: usize = 3;
    let statement = sql::statements(original)
        .into_iter()
        .find(|statement| statement.starts_with(&["CREATE", "DATABASE"]))?;
    let mut options = statement.span(FIRST_OPTION..);
    // `TABLESPACE = name` is the last option.
    if let Some(at) = statement.position("TABLESPACE") {
        let tablespace = statement.name(at + 2).unwrap_or_default();
        if !tablespaces.contains(&tablespace) {
            options = statement.span(FIRST_OPTION..at);
        }
    }
    let mut creation = format!("CREATE DATABASE {} {options}", sql::identifier(name));
    // Before PostgreSQL 15 the provider was always libc. A newer server may default to another.
    if major >= 15 && statement.position("LOCALE_PROVIDER").is_none() {
        creation += " LOCALE_PROVIDER = libc";
    }
    Some(creation)
}

/// Drops the scratch database, if there is one.
pub async fn remove(claim: &Claim) -> Result<()> {
    claim.end_leftover_workers().await?;
    let scratch = claim.working_name();
    // A database cannot be dropped while it has a subscription.
    for name in subscriptions::names(&claim.session, &scratch).await? {
        let open = format!(
            "ALTER DATABASE {} CONNECTION LIMIT -1",
            sql::identifier(&scratch)
        );
        let opening = claim.session.batch_execute(&open).await;
        opening.doing("open the unfinished database")?;
        let session = Session::open(&claim.server, &scratch).await?;
        subscriptions::drop_and_keep_slot(&session, &name).await?;
    }
    let drop = format!("DROP DATABASE IF EXISTS {}", sql::identifier(&scratch));
    // FORCE comes second, because it needs the right to end every session, also autovacuum's.
    if claim.session.batch_execute(&drop).await.is_ok() {
        return Ok(());
    }
    claim
        .session
        .batch_execute(&format!("{drop} WITH (FORCE)"))
        .await
        .doing("drop the unfinished database")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_new_database_has_the_sources_locale_and_provider() {
        let old =
            "CREATE DATABASE \"a b\" WITH TEMPLATE = template0 ENCODING = 'LATIN1' LOCALE = 'C';\n";
        let same =
            "CREATE DATABASE \"new\" WITH TEMPLATE = template0 ENCODING = 'LATIN1' LOCALE = 'C'";
        assert_eq!(creation(old, "new", 14, &[]).unwrap(), same);
        assert_eq!(
            creation(old, "new", 18, &[]).unwrap(),
            format!("{same} LOCALE_PROVIDER = libc")
        );
        assert_eq!(creation("DROP DATABASE a;", "new", 18, &[]), None);
    }
}
